"""The operands of linalg's ops, whole and as the body sees them at one point of the loops."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineMap

from tilewright.dialects import linalg
from tilewright.dialects.linalg.structured import is_array, operand_shape
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.values import Value, index, rearranged

Point = Sequence[Any]  # each loop's counter: a number, or all of them along one axis of the grid


def sizes_of(m: Machine, operand: SSAValue) -> tuple[int, ...]:
    if isinstance(value := m[operand], View):
        return tuple(layouts.sizes_of(m, value)) if is_array(operand.type) else ()
    return tuple(value.shape[: len(operand_shape(operand.type))])


def contents(m: Machine, operand: SSAValue) -> Value:
    """Of a tensor or a memref."""
    value: Value | View = m[operand]
    return layouts.contents(m, value) if isinstance(value, View) else value


def delivered(m: Machine, op: linalg.DestinationOp, values: Sequence[Value]) -> list[Value]:
    """The op's results, if it is on tensors. Otherwise the values go to its memrefs."""
    if op.results:
        return list(values)
    for out, value in zip(op.outs, values, strict=True):
        layouts.fill(m, m[out], value)
    return []


def as_lanes(array: Array, grid: tuple[int, ...]) -> Array:
    inner = array.shape[len(grid) :]
    return np.broadcast_to(array, grid + inner).reshape(prod(grid), *inner)


class InLanes:
    """An array, and the elements of it that the lanes hold. They stay until the index moves."""

    def __init__(
        self, array: Value, map: AffineMap, grid: tuple[int, ...], wide: Sequence[int]
    ) -> None:
        self._array, self._map, self._grid = array, map, grid
        self._stepped = sorted(map.used_dims() - set(wide))
        self._threads = np.indices(grid, sparse=True)[0]
        self._step: list[int] | None = None
        self._is_changed = self._is_copied = False

    def read(self, point: Point) -> Value:
        if (step := [point[loop] for loop in self._stepped]) != self._step:
            array, self._step = self.whole(), step
            self._indices: Point = self._map.eval(point, ())
            self._check_bounds()
            key = self._threads % array.lanes, *self._indices
            self._held = rearranged(lambda each: as_lanes(each[key], self._grid), array)
        return self._held

    def _check_bounds(self) -> None:
        """The op has checked the corners of its loops, but a `mod` is greatest between them."""
        for axis, at in enumerate(self._indices):
            if not isinstance(self._map.results[axis], AffineDimExpr):
                for reached in np.min(at), np.max(at):
                    if not 0 <= reached < (size := self._array.shape[axis]):
                        raise Undefined(
                            f"the loops reach index {reached}, outside a dimension of {size}"
                        )

    def write(self, value: Value) -> None:
        self._held, self._is_changed = value, True

    def whole(self) -> Value:
        if self._is_changed:
            self._write_back()
        return self._array

    def _write_back(self) -> None:
        held, array, lanes = self._held, self._array, prod(self._grid)
        if not self._is_copied:
            shape = self._grid[0], *array.shape
            array = self._array = rearranged(lambda a: np.broadcast_to(a, shape).copy(), array)
        if array.doubt is None and held.doubt is not None:
            array.doubt = np.zeros(array.data.shape)
        for whole, part in (array.data, held.data), (array.doubt, held.doubts()):
            if whole is not None:
                part = np.broadcast_to(part, (lanes, *held.shape))
                whole[self._threads, *self._indices] = part.reshape(self._grid + held.shape)
        if self._step == [] and array.doubt is not None and not array.doubt.any():
            array.doubt = None  # such as that of a `tensor.empty`, which is now all written
        self._is_changed, self._is_copied = False, True


class InMemory:
    """A memref that is read and written one element at a time."""

    def __init__(self, m: Machine, view: View, map: AffineMap) -> None:
        self._m, self._view, self._map = m, view, map

    def read(self, point: Point) -> Value:
        self._indices = [index(each).data for each in self._map.eval(point, ())]
        return self._m.load(self._view, self._indices)

    def write(self, value: Value) -> None:
        self._m.store(self._view, self._indices, value)
