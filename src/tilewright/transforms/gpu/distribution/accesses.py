"""Each lane's part of a wave's `transfer_read` or `transfer_write`."""

from collections.abc import Iterator
from math import gcd

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Value
from tilewright.builder.gpu import GpuBuilder
from tilewright.dialects.vector import TransferReadOp, TransferWriteOp
from tilewright.formats.catalog import Array
from tilewright.ir import types
from tilewright.ir.diagnostics import IRError
from tilewright.ir.layouts import verified_layout
from tilewright.isa.nvidia.hopper import WARPGROUP
from tilewright.transforms.gpu.distribution.shares import Pick, Share, Table, gathered

_WIDEST = 16  # bytes


class Lanes:
    """Numbers that depend on the lane, each computed once at the top of a function."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self._known: dict[object, Value] = {}

    def number(self, numbers: Array) -> Value | None:
        """`numbers[lane]`, if each bit of the lane adds an amount of its own."""
        b, bits = self._b, np.arange(len(numbers).bit_length() - 1)
        amounts = numbers[1 << bits].tolist()
        if ((np.arange(len(numbers))[:, None] >> bits & 1) @ amounts != numbers).any():
            return None
        key = b.entry_block(), *amounts
        if key not in self._known:
            # A builder of its own, whose constants come before this even if others do not.
            top = GpuBuilder(InsertPoint.at_start(b.entry_block()))
            # Only its low bits are used, so a thread's number will do for that in its warpgroup.
            lane = top.thread_id() if len(numbers) == WARPGROUP else top.lane_id(len(numbers))
            terms = [(lane >> low & (1 << n) - 1) * amounts[low] for low, n in _fields(amounts)]
            self._known[key] = b.wrap(sum(terms[1:], terms[0]).ssa)
        return self._known[key]


def _fields(amounts: list[int]) -> Iterator[tuple[int, int]]:
    """The lowest bit and the length of each run of bits whose amounts double."""
    low = 0
    for bit in range(1, len(amounts) + 1):
        if bit == len(amounts) or amounts[bit] != 2 * amounts[bit - 1]:
            if amounts[low]:
                yield low, bit - low
            low = bit


class Access:
    """The elements of a table, in the memory of a transfer. Its tile must start on 16 bytes."""

    def __init__(
        self, b: Builder, lanes: Lanes, op: TransferReadOp | TransferWriteOp, table: Table
    ) -> None:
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
        self.offsets = np.zeros((len(op.indices), *positions.shape), np.int64)
        for axis, offsets in zip(op.source_axes(), within, strict=True):
            if axis is not None:
                self.offsets[axis] = offsets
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

    def load(self) -> Share:
        share: dict[int, Pick] = {}
        for offsets, run in self._runs():
            at, count = self.indices(offsets), len(run)
            vector = self.b.load(self.memory, at, count, alignment=count * self.size)
            share |= {c: Pick(vector, i) for i, columns in enumerate(run) for c in columns}
        return [share[column] for column in sorted(share)]

    def store(self, share: Share) -> None:
        for offsets, run in self._runs():
            vector = gathered(self.b, [share[columns[0]] for columns in run])
            self.b.store(vector, self.memory, self.indices(offsets), alignment=len(run) * self.size)

    def _start(self, axis: int, by_lane: Array) -> Value:
        index = self.b.wrap(self._op.indices[axis])
        if not by_lane.any():
            return index
        if (number := self._lanes.number(by_lane)) is None:
            raise IRError(self._op, "the lanes' addresses do not follow from their bits")
        return index + number

    def _runs(self) -> Iterator[tuple[Array, list[list[int]]]]:
        """The widest aligned accesses: where each starts, and the columns that each element is."""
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
