"""Each lane's part of a wave's read or write."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from math import gcd
from operator import and_

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType
from xdsl.ir import Operation, SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects import vector
from tilewright.formats.dtypes import Array
from tilewright.ir import types
from tilewright.ir.layouts import memref_type, verified_layout
from tilewright.transforms.gpu.distribution.fragments import (
    Pick,
    Picks,
    Table,
    flat,
    fragments,
    gathered,
    joined,
)
from tilewright.transforms.gpu.distribution.lane_numbers import LaneNumbers, coordinates
from tilewright.transforms.gpu.distribution.sub_bytes import carrier, from_bytes, in_bytes
from tilewright.transforms.gpu.lanes.addresses import memory_offsets
from tilewright.transforms.gpu.vector_to_gpu.tiles import stays_in_bounds

_WIDEST = 16  # bytes


@dataclass(frozen=True)
class Window:
    """Where a vector lies in a memref."""

    memory: SSAValue
    indices: Sequence[SSAValue]
    shape: tuple[int, ...]
    axes: Sequence[int | None]  # the memref's that each dimension follows, or None to repeat
    edges: Sequence[int] = ()  # the memref's axes whose ends it may cross
    masks: Sequence[SSAValue] = ()
    padding: SSAValue | None = None  # by default, zero
    stored: SSAValue | None = None

    def overlaps_itself(self) -> bool:
        """Whether constant strides show that two of its elements have one address."""
        strides = verified_layout(memref_type(self.memory)).strides
        steps = [0 if axis is None else strides[axis] for axis in self.axes]
        if DYNAMIC_INDEX in steps:
            return False
        addresses = np.tensordot(steps, np.indices(self.shape), 1)
        return len(np.unique(addresses)) < addresses.size

    def in_masks(self, table: Table) -> Table:
        """A mask has the dimensions that are not repeated, in the memref's order."""
        at, positions = np.unravel_index(np.maximum(table, 0), self.shape), np.zeros_like(table)
        for _, dim in sorted((axis, dim) for dim, axis in enumerate(self.axes) if axis is not None):
            positions = positions * self.shape[dim] + at[dim]
        return np.where(table < 0, -1, positions)


def window_of(op: object) -> Window | None:
    """If this is a read or write, perhaps in a `vector.mask`, that can go element by element."""
    masks = []
    if isinstance(op, vector.MaskOp) and op.passthru is None:
        masks, op = [op.mask], op.masked_op
    if not isinstance(op, vector.Transfer | vector.LoadOp | vector.StoreOp):
        return None
    stored = op.vector if isinstance(op, vector.TransferWriteOp | vector.StoreOp) else None
    memory, type = op.operands[stored is not None], (stored or op.results[0]).type
    shape, rank = types.shape_of(type), len(op.indices)
    if not (shape and rank and isinstance(memory.type, MemRefType)):
        return None
    if memory.type.element_type != types.element_of(type):
        return None
    if not isinstance(op, vector.Transfer):
        axes = range(rank - len(shape), rank)
        return Window(memory, op.indices, shape, axes, stored=stored)
    marks = () if stays_in_bounds(op) else zip(op.source_axes(), op.in_bounds, strict=True)
    edges = [axis for axis, in_bounds in marks if axis is not None and not in_bounds]
    masks += [op.mask] if op.mask else []
    padding = op.padding if isinstance(op, vector.TransferReadOp) else None
    if padding and isinstance(padding.owner, Operation) and padding.owner.name == "ub.poison":
        padding = None  # poison would spread to the other elements of a register
    return Window(memory, op.indices, shape, op.source_axes(), edges, masks, padding, stored)


class Access:
    """The elements of a table, in a window. Padding is read as zero bits, and is not written."""

    def __init__(
        self,
        b: Builder,
        lanes: LaneNumbers,
        window: Window,
        table: Table,
        masks: Sequence[Picks] = (),
        *,
        is_aligned: bool,
    ) -> None:
        """`is_aligned` says that the window starts on 16 bytes."""
        self.b, self._lanes, self._window, self._masks = b, lanes, window, masks
        self.memory, self.is_aligned = b.wrap(window.memory), is_aligned
        type = memref_type(window.memory)
        strides = verified_layout(type).strides
        self._strides = [0 if stride == DYNAMIC_INDEX else stride for stride in strides]
        self.size = -(-types.bits_of(type) // 8)  # of an element, which takes whole bytes
        self.is_contiguous = self._strides[-1] == 1

        self._present, self._width = flat(table) >= 0, table.shape[2]
        self.is_guarded = bool(masks or window.edges) or not self._present.all()
        # [axes, lanes, columns], from the window's indices
        self.offsets = memory_offsets(
            len(strides), window.axes, [*coordinates(table, window.shape)]
        )
        self._starts: dict[tuple[int, bytes], Value] = {}
        self._end = cache(lambda axis: b.dim(self.memory, axis))

    def indices(self, offsets: Array) -> list[Value]:
        """For offsets [axes, lanes]."""
        indices = []
        for axis, numbers in enumerate(offsets):
            by_lane = numbers - numbers[0]
            if (key := (axis, by_lane.tobytes())) not in self._starts:
                index = self.b.wrap(self._window.indices[axis])
                self._starts[key] = index + self._lanes.number(by_lane) if by_lane.any() else index
            indices.append(self._starts[key] + int(numbers[0]))
        return indices

    def alignment(self, offsets: Array) -> int:
        """In bytes, that these offsets [axes, ...] have in common."""
        return gcd(_WIDEST, int(np.gcd.reduce(self.addresses(offsets), axis=None)))

    def addresses(self, offsets: Array) -> Array:
        """In bytes from the window's first element, for offsets [axes, ...]."""
        return np.tensordot(self._strides, offsets, 1) * self.size

    def first_address(self) -> Value:
        """Of the window's first element, in bytes."""
        b, pairs = self.b, zip(self._window.indices, self._strides, strict=True)
        terms = (b.wrap(index) * (stride * self.size) for index, stride in pairs)
        return sum(terms, b.address(self.memory))

    def load(self) -> Picks:
        picks: dict[int, Pick] = {}
        for run in self._runs():
            vector = self._load(run[0][0], len(run))
            picks |= {c: Pick(vector, i) for i, columns in enumerate(run) for c in columns}
        b, element, count = self.b, self.memory.element, self._present.shape[1]
        if len(picks) < count:
            picks = dict.fromkeys(range(count), Pick(self._zeros(1), 0)) | picks
        loaded = [picks[column] for column in range(count)]
        if carrier(element) == element:
            return loaded
        return joined([from_bytes(b, x, element) for x in fragments(b, loaded, self._width)])

    def store(self, picks: Picks) -> None:
        b = self.b
        for run in self._runs():
            vector = gathered(b, [picks[columns[0]] for columns in run])
            at = self.indices(self.offsets[..., run[0][0]])
            with b.when(*self._conditions(run[0][0], at)):
                b.store(vector, self.memory, at, alignment=self._promise(len(run)))

    def _load(self, column: int, count: int) -> Value:
        b, at = self.b, self.indices(self.offsets[..., column])

        def inside() -> Value:
            return in_bytes(b.load(self.memory, at, count, alignment=self._promise(count)))

        def outside() -> Value:
            if self._window.padding is None:
                return self._zeros(count)
            padding = b.broadcast(in_bytes(b.wrap(self._window.padding)), count)
            return b.select(self._lanes.flag(self._present[:, column]), padding, self._zeros(count))

        if not (conditions := self._conditions(column, at)):
            return inside()
        type = types.vector(carrier(self.memory.element), count)
        return b.choose(reduce(and_, conditions), type, inside, outside)

    def _zeros(self, count: int) -> Value:
        return self.b.local_constant(0, types.vector(carrier(self.memory.element), count))

    def _promise(self, count: int) -> int | None:
        return count * self.size if self.is_aligned else None

    def _conditions(self, column: int, at: Sequence[Value]) -> list[Value]:
        present = self._present[:, column]
        return [
            *([] if present.all() else [self._lanes.flag(present)]),
            *(at[axis] < self._end(axis) for axis in self._window.edges),
            *(self.b.extract(*mask[column]) for mask in self._masks),
        ]

    def _runs(self) -> Iterator[list[list[int]]]:
        """The widest aligned accesses under one condition: the columns of each one's elements."""
        by_lane, patterns = self.offsets - self.offsets[:, :1], dict[bytes, int]()
        places: dict[tuple[int, ...], list[int]] = {}
        for column, place in enumerate(self.offsets[:, 0].T.tolist()):
            if (present := self._present[:, column]).any():
                key = by_lane[..., column].tobytes() + present.tobytes()
                pattern = patterns.setdefault(key, len(patterns))
                places.setdefault((pattern, *place), []).append(column)
        last = len(self._strides) - 1
        has_runs = self.is_contiguous and not self._masks and last not in self._window.edges
        for *outer, first in sorted(places):
            if (columns := places.get((*outer, first))) is None:
                continue
            count = self.alignment(self.offsets[..., columns[0]]) // self.size if has_runs else 1
            while any((*outer, first + i) not in places for i in range(count)):
                count //= 2
            yield [places.pop((*outer, first + i)) for i in range(count)]
