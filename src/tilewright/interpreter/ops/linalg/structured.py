"""Structured ops. The body runs on whole arrays, with a lane for each element of the output.

The other loops run one step at a time, so each sum takes its terms in the order of MLIR's loops.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from math import prod
from typing import Any

import numpy as np
from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineMap
from xdsl.traits import MemoryEffectKind, get_effects

from tilewright.dialects import linalg
from tilewright.dialects.linalg.structured import is_array, operand_shape
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.meanings import does_nothing, means
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.operands import sizes_checked
from tilewright.interpreter.core.values import Value, index, of_threads, rearranged
from tilewright.ir.traversal import nested_ops

STRUCTURED = [op.name for op in linalg.DIALECT.operations if issubclass(op, linalg.StructuredOp)]

# Their ops do not ask which thread they run in.
_LANE_DIALECTS = {
    "affine",
    "arith",
    "index",
    "linalg",
    "math",
    "memref",
    "scf",
    "tensor",
    "ub",
    "vector",
}

Point = Sequence[Any]  # each loop's counter: a number, or all of them along one axis of the grid

does_nothing("linalg.yield")


@means("linalg.index")
def counter(m: Machine, op: linalg.IndexOp) -> Any:
    """The op around it has put it there."""
    return m[op.result]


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


class _Body:
    """What is known of an op's body before it runs."""

    def __init__(self, op: linalg.StructuredOp) -> None:
        inside = list(nested_ops(op))
        used = dict.fromkeys(operand for each in inside for operand in each.operands)
        self.captured = [value for value in used if not _is_inside(op, value)]
        self.counters = [each for each in op.body.block.ops if isinstance(each, linalg.IndexOp)]
        effects = [get_effects(each) for each in op.body.block.ops]
        self.only_reads = all(
            found is not None and all(effect.kind is MemoryEffectKind.READ for effect in found)
            for found in effects
        ) and all(each.dialect_name() in _LANE_DIALECTS for each in inside)


def _is_inside(op: linalg.StructuredOp, value: SSAValue) -> bool:
    return value.owner is not op and op.is_ancestor(value.owner)


@means(*STRUCTURED)
def structured(m: Machine, op: linalg.StructuredOp) -> list[Value]:
    with sizes_checked():
        sizes = op.loop_sizes([sizes_of(m, each) for each in op.operands])
    if not all(sizes):
        return m.values(op.outs) if op.results else []
    body, maps = m.once(op, lambda: _Body(op)), op.maps
    in_order = not body.only_reads or _meets_own_writes(m, op, body)
    # Points that differ in such a loop write different elements.
    wide = [
        loop
        for loop in range(len(sizes))
        if not in_order and all(AffineDimExpr(loop) in each.results for each in maps[len(op.ins) :])
    ]
    grid = (m.threads, *(sizes[loop] for loop in wide))
    m.check_size(prod(grid))
    operands = [
        _InMemory(m, m[each], map)
        if in_order and isinstance(m[each], View)
        else _Operand(contents(m, each), map, grid, wide)
        for each, map in zip(op.operands, maps, strict=True)
    ]
    outs = operands[len(op.ins) :]
    with _widened(m, body.captured, prod(grid[1:])):
        for point in _points(sizes, wide):
            m.spend(prod(grid), HEAVY)
            for each in body.counters:
                at = np.asarray(point[each.dim.value.data])
                m.frame[each.result] = index(_as_lanes(at, grid) if at.ndim else at)
            yielded = m.run(op.body, [each.read(point) for each in operands])
            for out, value in zip(outs, yielded, strict=True):
                out.write(value)
    held = [each.whole() for each in outs if isinstance(each, _Operand)]
    return delivered(m, op, held) if held else []


def _meets_own_writes(m: Machine, op: linalg.StructuredOp, body: _Body) -> bool:
    """Whether one point of the loops may read memory that another one writes."""
    loaded = [view for view in m.values(body.captured) if isinstance(view, View)]
    if any(view.buffer.watch is not None or m.threads > 1 for view in loaded):
        return True  # such accesses must each come from a real thread
    if op.results:
        return False
    views = [(i, view) for i, view in enumerate(m.values(op.operands)) if isinstance(view, View)]
    for i, out in views[len(views) - len(op.outs) :]:
        written = _addresses(m, out)
        if any(_may_overlap(view, out) for view in loaded) or _repeats(written):
            return True
        for j, view in views:
            if j == i or not _may_overlap(view, out):
                continue
            read, is_input = _addresses(m, view), j < len(op.ins)
            in_step = is_input and op.maps[i] == op.maps[j] and _is_permutation(op.maps[i])
            if np.isin(read, written).any() and not (in_step and np.array_equal(read, written)):
                return True
    return False


def _may_overlap(first: View, second: View) -> bool:
    """Two arguments have a buffer each, even if they are parts of one array."""
    cells = first.buffer.cells, second.buffer.cells
    return first.buffer is second.buffer or np.may_share_memory(*cells)


def _addresses(m: Machine, view: View) -> Array:
    cells = view.buffer.cells
    offsets: Array = view.cells_at(layouts.every_position(m, view)) * cells.itemsize
    return offsets + int(cells.ctypes.data)


def _repeats(cells: Array) -> bool:
    ordered = np.sort(cells.reshape(len(cells), -1))
    return bool((ordered[:, 1:] == ordered[:, :-1]).any())


def _is_permutation(map: AffineMap) -> bool:
    return map.is_projected_permutation() and len(map.results) == map.num_dims


@contextmanager
def _widened(m: Machine, captured: Sequence[SSAValue], points: int) -> Iterator[None]:
    """Each thread becomes this many."""
    threads, active, outer = m.threads, m.active, {each: m[each] for each in captured}
    for each, value in outer.items():
        if isinstance(value, Value) and value.lanes > 1 and points > 1:
            m.check_size(value.data.size * points)
            m.frame[each] = of_threads(value, np.arange(threads).repeat(points))
    m.threads, m.active = threads * points, None if active is None else active.repeat(points)
    try:
        yield
    finally:
        m.threads, m.active = threads, active
        m.frame.update(outer)


def _points(sizes: Sequence[int], wide: Sequence[int]) -> Iterator[Point]:
    axes = dict(zip(wide, np.indices((1, *(sizes[i] for i in wide)), sparse=True)[1:], strict=True))
    return product(*([axes[i]] if i in axes else range(size) for i, size in enumerate(sizes)))


def _as_lanes(array: Array, grid: tuple[int, ...]) -> Array:
    inner = array.shape[len(grid) :]
    return np.broadcast_to(array, grid + inner).reshape(prod(grid), *inner)


class _Operand:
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
            key = self._threads % array.lanes, *self._indices
            self._held = rearranged(lambda each: _as_lanes(each[key], self._grid), array)
        return self._held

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


class _InMemory:
    """A memref that is read and written one element at a time."""

    def __init__(self, m: Machine, view: View, map: AffineMap) -> None:
        self._m, self._view, self._map = m, view, map

    def read(self, point: Point) -> Value:
        self._indices = [index(each).data for each in self._map.eval(point, ())]
        return self._m.load(self._view, self._indices)

    def write(self, value: Value) -> None:
        self._m.store(self._view, self._indices, value)
