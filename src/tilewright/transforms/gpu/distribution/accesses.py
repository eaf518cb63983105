"""Each lane's part of a wave's `transfer_read` or `transfer_write`."""

from collections.abc import Iterator
from math import gcd

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Value
from tilewright.builder.gpu import GpuBuilder
from tilewright.dialects.vector import Transfer, TransferWriteOp
from tilewright.formats.dtypes import Array
from tilewright.ir import types
from tilewright.ir.diagnostics import IRError
from tilewright.ir.layouts import verified_layout
from tilewright.isa.nvidia.hopper import WARPGROUP
from tilewright.transforms.gpu.distribution.fragments import Pick, Picks, Table, gathered
from tilewright.transforms.gpu.lanes.addresses import bit_fields, memory_offsets

_WIDEST = 16  # bytes


class LaneOffsets:
    """Offsets that depend on the lane, each computed once at the top of a function."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self._known: dict[object, Value] = {}

    def number(self, numbers: Array) -> Value | None:
        """`numbers[lane]`, if that is a sum of bit fields of the lane's id."""
        if (fields := bit_fields(numbers)) is None:
            return None
        b = self._b
        key = b.entry_block(), len(numbers), *fields
        if key not in self._known:
            # A new builder: the constants that `b` has made may stand below this point.
            top = GpuBuilder(InsertPoint.at_start(b.entry_block()))
            # Only its low bits are used, so the thread id serves as the id in a warpgroup.
            lane = top.thread_id() if len(numbers) == WARPGROUP else top.lane_id(len(numbers))
            terms = [(lane >> low & (1 << n) - 1) * stride for low, n, stride in fields]
            self._known[key] = b.wrap(sum(terms[1:], terms[0]).ssa)
        return self._known[key]


class Access:
    """The elements of a table, in the memory of a transfer. Its tile must start on 16 bytes."""

    def __init__(self, b: Builder, lanes: LaneOffsets, op: Transfer, table: Table) -> None:
        self.b, self._lanes, self._op = b, lanes, op
        self.memory = b.wrap(op.operands[isinstance(op, TransferWriteOp)])
        type = self.memory.type
        if op.mask is not None or not all(op.in_bounds) or not isinstance(type, MemRefType):
            raise IRError(op, "a tile must be unmasked, in bounds and in a memref")
        self._strides = list(verified_layout(type).strides)
        if DYNAMIC_INDEX in self._strides or type.element_type != types.element_of(op.vector_type):
            raise IRError(op, "a tile needs constant strides, and its memref's element type")
        self.size = -(-types.bits_of(type) // 8)  # of an element, which takes whole bytes
        self.is_contiguous = self._strides[-1] == 1

        positions = table.reshape(len(table), -1)
        within = np.unravel_index(positions, types.shape_of(op.vector_type))
        # [axes, lanes, columns], from the transfer's indices
        self.offsets = memory_offsets(len(op.indices), op.source_axes(), within)
        self._starts: dict[tuple[int, bytes], Value] = {}

    def indices(self, offsets: Array) -> list[Value]:
        """For offsets [axes, lanes]."""
        indices = []
        for axis, numbers in enumerate(offsets):
            by_lane = numbers - numbers[0]
            if (key := (axis, by_lane.tobytes())) not in self._starts:
                self._starts[key] = self._start(axis, by_lane)
            indices.append(self._starts[key] + int(numbers[0]))
        return indices

    def alignment(self, offsets: Array) -> int:
        """In bytes, that these offsets [axes, ...] have in common."""
        return gcd(_WIDEST, int(np.gcd.reduce(self.addresses(offsets), axis=None)))

    def addresses(self, offsets: Array) -> Array:
        """In bytes from the transfer's first element, for offsets [axes, ...]."""
        return np.tensordot(self._strides, offsets, 1) * self.size

    def first_address(self) -> Value:
        """Of the transfer's first element, in bytes."""
        b, pairs = self.b, zip(self._op.indices, self._strides, strict=True)
        terms = (b.wrap(index) * (stride * self.size) for index, stride in pairs)
        return sum(terms, b.address(self.memory))

    def load(self) -> Picks:
        picks: dict[int, Pick] = {}
        for offsets, run in self._runs():
            at, count = self.indices(offsets), len(run)
            vector = self.b.load(self.memory, at, count, alignment=count * self.size)
            picks |= {c: Pick(vector, i) for i, columns in enumerate(run) for c in columns}
        return [picks[column] for column in sorted(picks)]

    def store(self, picks: Picks) -> None:
        for offsets, run in self._runs():
            vector = gathered(self.b, [picks[columns[0]] for columns in run])
            self.b.store(vector, self.memory, self.indices(offsets), alignment=len(run) * self.size)

    def _start(self, axis: int, by_lane: Array) -> Value:
        index = self.b.wrap(self._op.indices[axis])
        if not by_lane.any():
            return index
        if (number := self._lanes.number(by_lane)) is None:
            raise IRError(self._op, "the lanes' addresses do not follow from their bits")
        return index + number

    def _runs(self) -> Iterator[tuple[Array, list[list[int]]]]:
        """The widest aligned accesses: where each starts, and the columns of its elements."""
        by_lane = self.offsets - self.offsets[:, :1]
        if (by_lane != by_lane[..., :1]).any():
            raise IRError(self._op, "the lanes do not take their elements in one pattern")
        places: dict[tuple[int, ...], list[int]] = {}
        for column, place in enumerate(self.offsets[:, 0].T.tolist()):
            places.setdefault(tuple(place), []).append(column)
        for *outer, first in sorted(places):
            if (columns := places.get((*outer, first))) is None:
                continue
            offsets = self.offsets[..., columns[0]]
            count = self.alignment(offsets) // self.size if self.is_contiguous else 1
            while any((*outer, first + i) not in places for i in range(count)):
                count //= 2
            yield offsets, [places.pop((*outer, first + i)) for i in range(count)]
