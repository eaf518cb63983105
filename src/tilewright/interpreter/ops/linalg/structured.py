"""Structured ops. The body runs on whole arrays, with a lane for each element of the output.

The other loops run one step at a time, so each sum takes its terms in the order of MLIR's loops.
A long, plain reduction finds all its terms at once, and then combines them in that same order.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from math import prod
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr
from xdsl.traits import MemoryEffectKind, get_effects

from tilewright.dialects import linalg
from tilewright.dialects.vector import CombiningKind
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.meanings import does_nothing, means
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.operands import sizes_checked
from tilewright.interpreter.core.values import Value, index, of_threads, rearranged, zeros
from tilewright.interpreter.numerics.promises import flags_of
from tilewright.interpreter.ops.linalg.operands import (
    InLanes,
    InMemory,
    Point,
    as_lanes,
    contents,
    delivered,
    sizes_of,
)
from tilewright.interpreter.ops.linalg.overlap import meets_own_writes
from tilewright.interpreter.ops.vector.combining import arith_op, folded
from tilewright.ir.traversal import nested_ops
from tilewright.ir.types import shape_of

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

_LONG = 256  # steps, from which a plain reduction is folded at once

does_nothing("linalg.yield")


@means("linalg.index")
def counter(m: Machine, op: linalg.IndexOp) -> Any:
    """The op around it has put it there."""
    return m[op.result]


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
        self.reduction = _reduction(op)

    def set_counters(self, m: Machine, point: Point, grid: tuple[int, ...]) -> None:
        for each in self.counters:
            at = np.asarray(point[each.dim.value.data])
            m.frame[each.result] = index(as_lanes(at, grid) if at.ndim else at)


def _reduction(op: linalg.StructuredOp) -> tuple[CombiningKind, SSAValue] | None:
    """How, and with what, if all that the body does with its one output is to combine it."""
    if len(op.outs) != 1 or not isinstance(last := op.yielded[0].owner, Operation):
        return None
    total = op.body.block.args[-1]
    terms = [each for each in last.operands if each is not total]
    if (len(last.operands), len(terms)) != (2, 1) or last.dialect_name() != "arith":
        return None
    if (
        flags_of(last)
        or shape_of(total.type)
        or not (total.has_one_use() and op.yielded[0].has_one_use())
    ):
        return None
    ways = {arith_op(how, kind_of(total.type)): how for how in CombiningKind}
    return (ways[last.name], terms[0]) if last.name in ways else None


def _is_inside(op: linalg.StructuredOp, value: SSAValue) -> bool:
    return value.owner is not op and op.is_ancestor(value.owner)


@means(*STRUCTURED)
def structured(m: Machine, op: linalg.StructuredOp) -> list[Value]:
    with sizes_checked():
        sizes = op.loop_sizes([sizes_of(m, each) for each in op.operands])
    if not all(sizes):
        return m.values(op.outs) if op.results else []
    body, maps, first_out = m.once(op, lambda: _Body(op)), op.maps, len(op.ins)
    in_order = not body.only_reads or meets_own_writes(m, op, body.captured)
    # Points that differ in such a loop write different elements.
    wide = [
        loop
        for loop in range(len(sizes))
        if not in_order and all(AffineDimExpr(loop) in each.results for each in maps[first_out:])
    ]
    grid = (m.threads, *(sizes[loop] for loop in wide))
    m.check_size(prod(grid))
    steps = prod(sizes) // prod(grid[1:])
    if not in_order and steps >= _LONG and (total := _folded(m, op, body, sizes, wide)):
        return delivered(m, op, [total])
    m.spend(steps * prod(grid), steps * HEAVY)
    operands = [
        InMemory(m, m[each], map)
        if in_order and isinstance(m[each], View)
        else InLanes(contents(m, each), map, grid, wide)
        for each, map in zip(op.operands, maps, strict=True)
    ]
    with _widened(m, body.captured, prod(grid[1:])):
        for point in _points(sizes, wide):
            body.set_counters(m, point, grid)
            yielded = m.run(op.body, [each.read(point) for each in operands])
            for out, value in zip(operands[first_out:], yielded, strict=True):
                out.write(value)
    held = [each.whole() for each in operands[first_out:] if isinstance(each, InLanes)]
    return delivered(m, op, held) if held else []


def _folded(
    m: Machine, op: linalg.StructuredOp, body: _Body, sizes: Sequence[int], wide: list[int]
) -> Value | None:
    """The output of a sum or the like, if all its terms at once take no more room than an input."""
    largest = max((prod(sizes_of(m, each)) for each in op.ins), default=0)
    if body.reduction is None or prod(sizes) > largest or op.maps[-1].used_dims() != set(wide):
        return None
    how, term = body.reduction
    every = wide + [loop for loop in range(len(sizes)) if loop not in wide]
    grid = (m.threads, *(sizes[loop] for loop in every))
    m.check_size(prod(grid))
    (point,) = _points(sizes, every)
    with _widened(m, body.captured, prod(sizes)):
        body.set_counters(m, point, grid)
        pairs = zip(op.ins, op.maps, strict=False)
        elements = [InLanes(contents(m, each), map, grid, every).read(point) for each, map in pairs]
        m.run(op.body, [*elements, zeros(m.kind(term), ())])
        terms = m[term]
    out = InLanes(contents(m, op.outs[0]), op.maps[-1], grid[: 1 + len(wide)], wide)
    start = out.read(next(_points([1 if i not in wide else n for i, n in enumerate(sizes)], wide)))
    rows = rearranged(lambda a: np.broadcast_to(a, prod(grid)).reshape(start.lanes, -1), terms)
    out.write(folded(m, how, start, rows))
    return out.whole()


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
