"""Buffers as the history of what was written to them, and views of those."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias, cast

import numpy as np

from tilewright.checker.proof.elements import Element, elements_of, value_of
from tilewright.checker.proof.terms.arrays import lifted
from tilewright.checker.proof.terms.core import Number, Pool, Unprovable, and_, bounds, not_, or_
from tilewright.checker.proof.terms.integers import congruent, equal, less
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.kinds import Kind
from tilewright.interpreter.core.memory import Buffer, View
from tilewright.interpreter.core.shapes import reshaped
from tilewright.interpreter.core.values import Value, with_rank
from tilewright.interpreter.numerics.casts import reinterpreted

Lookup: TypeAlias = Callable[[Number], Element]

UNINITIALIZED = Element(0, 1)


class Owner(Protocol):
    pool: Pool
    path: Number
    lanes: int

    def forbid(self, condition: Number) -> None: ...


def table(elements: Sequence[Element]) -> Lookup:
    def element_at(cell: Number) -> Element:
        low, high = bounds(cell)
        found = Element(0)
        for at in range(max(low, 0), min(high + 1, len(elements))):
            found = elements[at].where(equal(cell, at), found)
        return found

    return element_at


@dataclass(frozen=True)
class _Writes:
    """To cells that lie at constant distances from one another, so that none hides another."""

    origin: Hashable
    by_distance: dict[int, tuple[Number, Number, Element]]  # whether, where and what


@dataclass(frozen=True)
class _Replacement:
    """Of every cell."""

    condition: Number
    element_at: Lookup


def _placed(cell: Number) -> tuple[Hashable, int]:
    parts = congruent(cell, 64)
    distance = parts.pop((), 0)
    return frozenset(part for part in parts.items() if part[1]), distance


def _outermost(cells: Array, masks: Array) -> Iterator[tuple[Number, Number]]:
    """Of nearby cells that are wanted together, those between the ends need no check."""
    runs: dict[tuple[Number, Hashable, int], dict[int, Number]] = {}
    for cell, is_wanted in zip(cells.flat, masks.flat, strict=True):
        origin, distance = _placed(cell)
        runs.setdefault((is_wanted, origin, distance >> 32), {})[distance] = cell
    for (is_wanted, *_), run in runs.items():
        yield from ((run[end], is_wanted) for end in sorted({min(run), max(run)}))


class History:
    def __init__(self, initial: Lookup) -> None:
        self._layers: list[_Writes | _Replacement] = [_Replacement(1, initial)]
        self.changes = 0

    def snapshot(self) -> Lookup:
        copy = History(self.read)
        copy._layers = list(self._layers)
        if isinstance(last := self._layers[-1], _Writes):  # only this one can still change
            copy._layers[-1] = replace(last, by_distance=dict(last.by_distance))
        return copy.read

    def read(self, cell: Number) -> Element:
        origin, distance = _placed(cell)
        candidates: list[tuple[Number, Element]] = []  # the latest first
        for layer in reversed(self._layers):
            if isinstance(layer, _Replacement):
                candidates.append((layer.condition, layer.element_at(cell)))
            elif layer.origin != origin:
                writes = layer.by_distance.values()
                candidates += [
                    (and_(is_made, equal(cell, at)), what) for is_made, at, what in writes
                ]
            elif distance in layer.by_distance:
                candidates.append(layer.by_distance[distance][::2])
            if candidates and candidates[-1][0] == 1:
                break
        _, found = candidates.pop()
        for is_it, element in reversed(candidates):
            found = element.where(is_it, found)
        return found

    def write(self, condition: Number, cell: Number, element: Element) -> None:
        origin, distance = _placed(cell)
        if not isinstance(layer := self._layers[-1], _Writes) or layer.origin != origin:
            self._layers.append(layer := _Writes(origin, {}))
        if distance in layer.by_distance:
            was_made, _, old = layer.by_distance[distance]
            condition, element = or_(condition, was_made), element.where(condition, old)
        layer.by_distance[distance] = condition, cell, element
        self.changes += 1

    def replace(self, condition: Number, element_at: Lookup) -> None:
        self._layers.append(_Replacement(condition, element_at))
        self.changes += 1


class _NoCells:
    """Code that would look at a buffer's cells directly has no model."""

    def __init__(self, kind: Kind) -> None:
        self.dtype, self.itemsize = kind.dtype, kind.dtype.itemsize

    def __len__(self) -> int:
        raise Unprovable("there is no model of this use of memory")


class SymbolicBuffer(Buffer):
    def __init__(
        self, owner: Owner, name: Hashable, kind: Kind, length: Number, initial: Lookup
    ) -> None:
        """A `name` means the same buffer in both versions."""
        self.owner, self.name, self.kind, self.length = owner, name, kind, length
        self.cells = cast(Array, _NoCells(kind))
        self.history = History(initial)
        self.is_freed: Number = 0


class SymbolicView(View):
    """The interpreter finds the cells. This reads and writes them, and notes what is undefined."""

    buffer: SymbolicBuffer

    @classmethod
    def of(cls, view: View) -> "SymbolicView":
        if not isinstance(view.buffer, SymbolicBuffer) or (view.extent, view.valid) != (None, None):
            raise Unprovable("there is no model of this memory")
        layout = view.offset, view.sizes, view.strides, view.element_shape, view.base
        return cls(view.buffer, view.kind, *layout)

    def single_cell(self, indices: Sequence[Array]) -> None:
        return None

    def check(self, indices: Sequence[Array], wanted: Array | None) -> None:
        outside = ~self.holds(indices)
        if wanted is not None:
            outside = outside & with_rank(wanted, outside.ndim)
        for condition in lifted(outside).items.flat:
            self.buffer.owner.forbid(condition)

    def read(self, positions: Array, wanted: Array | None) -> Value:
        buffer, (cells, masks) = self.buffer, self._accessed(positions, wanted)
        elements = (
            buffer.history.read(cell).where(is_wanted, Element(0)) if is_wanted else Element(0)
            for cell, is_wanted in zip(cells.flat, masks.flat, strict=True)
        )
        stored = value_of(elements, buffer.kind, cells.shape)
        return self._as(self.kind, stored, cells.shape[1:-1])

    def write(self, positions: Array, value: Value, wanted: Array | None) -> None:
        buffer, owner = self.buffer, self.buffer.owner
        if owner.lanes > 1 or buffer.is_read_only:
            raise Unprovable("there is no model of writes by a wave, or to a constant")
        outer = value.data.shape[: value.data.ndim - len(self.element_shape)]
        positions = np.broadcast_to(positions, np.broadcast_shapes(positions.shape, outer))
        cells, masks = self._accessed(positions, wanted)
        if value.data.shape != cells.shape[:-1]:
            raise Unprovable("there is no model of a write that repeats its value")
        elements = elements_of(self._as(buffer.kind, value, cells.shape[1:]))
        for cell, is_wanted, element in zip(cells.flat, masks.flat, elements, strict=True):
            if is_wanted:
                buffer.history.write(and_(owner.path, is_wanted), cell, element)

    def _as(self, kind: Kind, value: Value, shape: tuple[int, ...]) -> Value:
        if kind is value.kind:
            return reshaped(value, shape)
        if not (kind.fills_bytes and value.kind.fills_bytes):
            raise Unprovable(f"there is no model of {value.kind.type} in memory of {kind.type}")
        return reinterpreted(cast(Any, self.buffer.owner), value, kind, shape)

    def _accessed(self, positions: Array, wanted: Array | None) -> tuple[Array, Array]:
        """Each cell, and whether it is wanted."""
        buffer, cells = self.buffer, self.cells_at(positions)
        mask = with_rank(np.ones(1, bool) if wanted is None else wanted, cells.ndim)
        cells, masks = np.broadcast_arrays(lifted(cells).items, lifted(mask).items)
        buffer.owner.pool.spend(4 * cells.size)
        for cell, is_wanted in _outermost(cells, masks):
            is_there = and_(not_(less(cell, 0)), less(cell, buffer.length))
            buffer.owner.forbid(and_(is_wanted, or_(not_(is_there), buffer.is_freed)))
        return cells, masks
