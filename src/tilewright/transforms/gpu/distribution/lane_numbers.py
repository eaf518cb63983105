"""Numbers and conditions that a table gives for each lane, as functions of the lane's id."""

from collections.abc import Callable, Mapping
from functools import cache, reduce
from operator import and_

import numpy as np
from xdsl.dialects.builtin import i1
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Index, Value
from tilewright.builder.gpu import GpuBuilder
from tilewright.formats.dtypes import Array
from tilewright.isa.nvidia.hopper import WARPGROUP
from tilewright.transforms.gpu.distribution.fragments import Picks, Table, flat, from_scalars
from tilewright.transforms.gpu.lanes.addresses import bit_fields


class LaneNumbers:
    """Each is computed once, at the top of a function."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self._known: dict[object, Value] = {}

    def number(self, numbers: Array) -> Value:
        """`numbers[lane]`."""
        first, by_lane = int(numbers[0]), numbers - numbers[0]
        if not by_lane.any():
            return self._b.constant(first)
        return self._once(by_lane, _offset) + first

    def flag(self, flags: Array) -> Value:
        """`flags[lane]`."""
        if flags.all() or not flags.any():
            return self._b.constant(int(flags[0]), i1)
        return self._once(flags, lambda lane, flags: _bit(lane, flags) > 0)

    def in_box(self, table: Table, shape: tuple[int, ...], limits: Mapping[int, Index]) -> Picks:
        """Whether each element is no padding, and lies below the limits on these axes."""
        present = flat(table) >= 0
        at = coordinates(table, shape)

        @cache
        def is_below(axis: int, numbers: tuple[int, ...]) -> Value:
            return self.number(np.array(numbers)) < limits[axis]

        def is_inside(column: int) -> Value:
            if not present[:, column].any():
                return self.flag(present[:, column])
            below = (is_below(axis, tuple(at[axis, :, column].tolist())) for axis in limits)
            return reduce(and_, below, self.flag(present[:, column]))

        return from_scalars(self._b, [*map(is_inside, range(present.shape[1]))], table.shape[2])

    def _once(self, numbers: Array, compute: Callable[[Value, Array], Value]) -> Value:
        b = self._b
        key = b.entry_block(), numbers.dtype, numbers.tobytes()
        if key not in self._known:
            # A new builder: the constants that `b` has made may stand below this point.
            top = GpuBuilder(InsertPoint.at_start(b.entry_block()))
            # Only its low bits are used, so the thread id serves as the id in a warpgroup.
            lane = top.thread_id() if len(numbers) == WARPGROUP else top.lane_id(len(numbers))
            self._known[key] = b.wrap(compute(lane, numbers).ssa)
        return self._known[key]


def _offset(lane: Value, by_lane: Array) -> Value:
    """Every instruction's layout is a sum of bit fields of the lane. A reshaped one may not be."""
    if (fields := bit_fields(by_lane)) is not None:
        terms = [(lane >> low & (1 << n) - 1) * stride for low, n, stride in fields]
        return sum(terms[1:], terms[0])
    numbers = by_lane - by_lane.min()
    terms = [
        _bit(lane, numbers >> bit & 1) << bit for bit in range(int(numbers.max()).bit_length())
    ]
    return sum(terms[1:], terms[0]) + int(by_lane.min())


def _bit(lane: Value, bits: Array) -> Value:
    """`bits[lane]`, from one word that holds them all."""
    word = int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")
    return lane.builder.constant(word) >> lane & 1


def coordinates(table: Table, shape: tuple[int, ...]) -> Array:
    """[axes, lanes, columns]. Those of padding go on in the pattern of the other lanes."""
    positions = flat(table)
    at = np.array(np.unravel_index(np.maximum(positions, 0), shape))
    return at if positions.min() >= 0 else np.stack([completed(x, positions >= 0) for x in at])


def completed(numbers: Array, known: Array) -> Array:
    """[lanes, columns], with any numbers where none are `known`: linear in the lane's bits if the
    others are, since those are the cheapest to compute.
    """
    lanes, columns = np.arange(len(numbers)), np.arange(numbers.shape[1])
    linear = np.zeros_like(numbers)
    for bit in range(len(lanes).bit_length() - 1):
        low = lanes[lanes >> bit & 1 == 0]
        both = known[low] & known[low + (1 << bit)]
        steps = (numbers[low + (1 << bit)] - numbers[low])[both.argmax(axis=0), columns]
        linear += np.outer(lanes >> bit & 1, steps * both.any(axis=0))
    linear += (numbers - linear)[known.argmax(axis=0), columns]
    return np.where(known, numbers, linear)
