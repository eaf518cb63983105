"""Buffers, and memrefs as strided views of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from math import prod
from typing import NamedTuple, Protocol

import numpy as np

from tilewright.formats.dtypes import Array, DType
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.kinds import Kind
from tilewright.interpreter.core.values import Value, merged_doubt, with_rank


class Watch(Protocol):
    def access(self, cells: Array, wanted: Array | None, data: Array | None = None) -> None:
        """Told of each read and write before it happens. The mask has the shape of `cells`."""


@dataclass(eq=False)
class Buffer:
    """One allocation. Its cells are scalars of the type that it was allocated with."""

    cells: Array  # flat
    unwritten: float  # the doubt that a cell has until it is written
    written: Array = field(init=False)
    doubt: Array | None = None
    freed_by: str | None = None  # how its life ended, for the error
    is_read_only: bool = False
    cannot_free: str | None = None  # why not
    zeros: Callable[[int, DType], Array] = np.zeros  # makes the arrays that describe the cells
    watch: Watch | None = None

    def __post_init__(self) -> None:
        self.written = self.zeros(len(self.cells), np.dtype(bool))

    def doubts_for(self, value: Value) -> Array | None:
        """The cells' doubts. The array is allocated when the first doubtful value is stored."""
        if self.doubt is None and value.doubt is not None:
            self.doubt = self.zeros(len(self.cells), np.dtype(np.float64))
        return self.doubt

    def get(self, cell: int, kind: Kind) -> Value:
        doubt = 0.0 if self.doubt is None else self.doubt[cell]
        doubt = doubt if self.written[cell] else self.unwritten
        return Value(self.cells[cell : cell + 1].copy(), kind, np.array([doubt]) if doubt else None)

    def set(self, cells: Array | slice, value: Value) -> None:
        self.cells[cells], self.written[cells] = value.data, True
        if (doubts := self.doubts_for(value)) is not None:
            doubts[cells] = 0 if value.doubt is None else value.doubt


class _Shared(NamedTuple):
    """A view's layout as Python integers, which are faster than arrays."""

    origin: int  # the cell of the first element
    axes: list[tuple[int, int]]  # sizes and strides


def _lie_below(numbers: Array, limit: int) -> bool:
    """Whether all lie in [0, limit). Read as unsigned, a negative number is above any limit."""
    return bool(np.maximum.reduce(numbers.astype(np.uint64), None, initial=0) < limit)


def _unless_whole(wanted: Array | None, positions: Array) -> Array | None:
    """None for a mask that neither leaves out an element nor adds lanes, since masks are slow."""
    is_whole = wanted is not None and len(wanted) <= len(positions) and wanted.all()
    return None if is_whole else wanted


@dataclass(frozen=True, eq=False)
class View:
    """A memref. Its numbers are int64 arrays [lanes], so that each thread may have its own view.

    Offset and strides count elements, from the cell `base`. An element is a scalar of `kind`, or a
    vector of `element_shape`. A scalar takes several cells when the buffer holds bytes.
    """

    buffer: Buffer
    kind: Kind
    offset: Array
    sizes: tuple[Array, ...]
    strides: tuple[Array, ...]
    element_shape: tuple[int, ...] = ()
    base: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    extent: int | None = None  # the cells from `base` that may be reached, if not all
    valid: int | None = None  # of a buffer resource: past so many elements, accesses do nothing

    def with_lanes(self, change: Callable[[Array], Array]) -> "View":
        """With a function applied to each of its numbers."""
        sizes, strides = (tuple(map(change, each)) for each in (self.sizes, self.strides))
        offset, base = change(self.offset), change(self.base)
        return replace(self, offset=offset, base=base, sizes=sizes, strides=strides)

    def _valid_among(self, positions: Array, wanted: Array | None) -> Array | None:
        if self.valid is None:
            return wanted
        inside = (positions >= 0) & (positions < self.valid)
        return inside if wanted is None else inside & with_rank(wanted, inside.ndim)

    @property
    def cells_per_element(self) -> int:
        return prod(self.element_shape) * self.kind.dtype.itemsize // self.buffer.cells.itemsize

    @cached_property
    def _shared(self) -> _Shared | None:
        """If all threads have the same view, and each element is one cell."""
        arrays = self.base, self.offset, *self.sizes, *self.strides
        is_plain = not self.element_shape and self.kind.dtype == self.buffer.cells.dtype
        if not is_plain or (self.extent, self.valid) != (None, None) or max(map(len, arrays)) > 1:
            return None
        axes = [(a.item(), b.item()) for a, b in zip(self.sizes, self.strides, strict=True)]
        return _Shared(self.base.item() + self.offset.item(), axes)

    def single_cell(self, indices: Sequence[Array]) -> int | None:
        """The fast path for one scalar. None if the access needs the checks of the slow path."""
        if (shared := self._shared) is None or self.buffer.watch is not None:
            return None
        cell, axes = shared
        for index, (size, stride) in zip(indices, axes, strict=True):
            if index.shape != (1,) or not 0 <= (number := index.item()) < size:
                return None
            cell += number * stride
        return cell if 0 <= cell < len(self.buffer.cells) else None

    def positions(self, indices: Sequence[Array]) -> Array:
        """Of the elements at these indices, which are arrays [lanes, ...] of one rank."""
        rank = max((index.ndim for index in indices), default=1)
        steps = (i * with_rank(s, rank) for i, s in zip(indices, self.strides, strict=True))
        return reduce(np.add, steps, with_rank(self.offset, rank))

    def holds(self, indices: Sequence[Array]) -> Array:
        """Where the indices lie within the sizes."""
        pairs = zip(indices, self.sizes, strict=True)
        inside = ((i >= 0) & (i < with_rank(size, i.ndim)) for i, size in pairs)
        return reduce(np.logical_and, inside, np.ones(1, bool))

    def check(self, indices: Sequence[Array], wanted: Array | None) -> None:
        """Raise if a wanted index lies outside the sizes."""
        if (shared := self._shared) is not None and all(
            _lie_below(index, size) for index, (size, _) in zip(indices, shared.axes, strict=True)
        ):
            return
        inside = self.holds(indices)
        if inside.all():
            return
        outside = ~inside if wanted is None else ~inside & with_rank(wanted, inside.ndim)
        if outside.any():
            first = np.unravel_index(outside.argmax(), outside.shape)
            at, sizes = (
                [
                    int(np.broadcast_to(with_rank(a, outside.ndim), outside.shape)[first])
                    for a in arrays
                ]
                for arrays in (indices, self.sizes)
            )
            raise Undefined(f"out of bounds: index {at} in a memref of sizes {sizes}")

    def read(self, positions: Array, wanted: Array | None) -> Value:
        """Elements [lanes, ..., *element_shape]. Those that are not `wanted` are zero."""
        buffer, wanted = self.buffer, _unless_whole(self._valid_among(positions, wanted), positions)
        plain = self._plain_cells(positions) if wanted is None and buffer.doubt is None else None
        if plain is not None and buffer.written[plain].all():
            return Value(buffer.cells[plain], self.kind)
        cells, wanted = self._cells(positions, wanted)
        if wanted is None:
            data, written = buffer.cells[cells], buffer.written[cells]
        else:
            data, written = np.zeros(wanted.shape, buffer.cells.dtype), ~wanted
            data[wanted], written[wanted] = buffer.cells[cells], buffer.written[cells]
        doubt = None
        if buffer.doubt is not None or not written.all():
            doubt = np.zeros(data.shape)
            if buffer.doubt is not None:
                doubt[... if wanted is None else wanted] = buffer.doubt[cells]
            doubt[~written] = buffer.unwritten
            doubt = reduce(merged_doubt, np.moveaxis(doubt, -1, 0))
        return Value(np.ascontiguousarray(data).view(self.kind.dtype)[..., 0], self.kind, doubt)

    def write(self, positions: Array, value: Value, wanted: Array | None) -> None:
        """Where positions repeat, the last element wins."""
        buffer, outer = self.buffer, value.data.shape[: value.data.ndim - len(self.element_shape)]
        wanted = _unless_whole(self._valid_among(positions, wanted), positions)
        is_simple = wanted is None and outer == positions.shape and not buffer.is_read_only
        if is_simple and (cells := self._plain_cells(positions)) is not None:
            buffer.set(cells, value)
            return
        positions = np.broadcast_to(positions, np.broadcast_shapes(positions.shape, outer))
        data = np.ascontiguousarray(value.data[..., None]).view(buffer.cells.dtype)
        cells, wanted = self._cells(positions, wanted, data)
        if buffer.is_read_only and cells.size:
            raise Undefined("this memory is constant")

        def stored(array: Array) -> Array:
            return array if wanted is None else np.broadcast_to(array, wanted.shape)[wanted]

        buffer.cells[cells], buffer.written[cells] = stored(data), True
        if (doubts := buffer.doubts_for(value)) is not None:
            doubts[cells] = stored(value.doubts()[..., None])

    def _plain_cells(self, positions: Array) -> Array | None:
        """The fast path for one cell at each position. None if the slow path must check them."""
        if self._shared is None or self.buffer.watch is not None:
            return None
        cells: Array = positions + self.base.item()
        return cells if _lie_below(cells, len(self.buffer.cells)) else None

    def cells_at(self, positions: Array) -> Array:
        """[lanes, ..., *element_shape, cells of a scalar]."""
        inner = (*self.element_shape, self.kind.dtype.itemsize // self.buffer.cells.itemsize)
        firsts = positions * prod(inner) + with_rank(self.base, positions.ndim)
        return with_rank(firsts, firsts.ndim + len(inner)) + np.arange(prod(inner)).reshape(inner)

    def _cells(
        self, positions: Array, wanted: Array | None, data: Array | None = None
    ) -> tuple[Array, Array | None]:
        """The cells of an access, checked, and its mask. With a mask, only its cells, flat."""
        buffer, every = self.buffer, self.cells_at(positions)
        checked = every if self.extent is None else every - with_rank(self.base, every.ndim)
        cells = every
        if wanted is not None:
            every, checked, wanted = np.broadcast_arrays(
                every, checked, with_rank(wanted, every.ndim)
            )
            cells = every[wanted]
            checked = cells if self.extent is None else checked[wanted]
        if cells.size:
            if buffer.freed_by is not None:
                raise Undefined(f"use after free: {buffer.freed_by}")
            reach = len(buffer.cells) if self.extent is None else self.extent
            low, high = checked.min(), checked.max()
            if low < 0 or high >= reach:
                stray = low if low < 0 else high
                raise Undefined(f"out of bounds: element {stray} of an allocation of {reach}")
            if buffer.watch is not None:
                buffer.watch.access(every, wanted, data)
        return cells, wanted


def buffer_of(cells: Array, doubt: Array | None = None) -> Buffer:
    """Initialized memory, which the program changes in place."""
    buffer = Buffer(cells, unwritten=0, doubt=doubt)
    buffer.written[:] = True
    return buffer


def uniform(numbers: Sequence[int]) -> tuple[Array, ...]:
    """As the sizes or strides of a view that is the same in all threads."""
    return tuple(np.array([number], np.int64) for number in numbers)


def view_of(
    buffer: Buffer,
    kind: Kind,
    offset: int,
    sizes: Sequence[int],
    strides: Sequence[int],
    element_shape: tuple[int, ...] = (),
    base: int = 0,
) -> View:
    """The same in all threads."""
    offsets, bases = uniform([offset, base])
    return View(buffer, kind, offsets, uniform(sizes), uniform(strides), element_shape, bases)
