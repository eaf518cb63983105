"""The `affine` dialect."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np
from xdsl.dialects.builtin import AffineMapAttr
from xdsl.ir import SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSymExpr,
)

from tilewright.dialects import affine
from tilewright.dialects.memref import ATOMIC_KINDS
from tilewright.dialects.memref.dma import DmaOp
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import dma as copies
from tilewright.interpreter.core.divergence import points, ran_in_lockstep, run_cases, run_loop
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.kinds import INDEX
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import does_nothing, means, prepares
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.operands import Numbers, mixed, static
from tilewright.interpreter.core.values import Value, derived, with_rank
from tilewright.interpreter.numerics import atomics
from tilewright.interpreter.numerics.integers import ceiled_quotient

_DIVISIONS: dict[AffineBinaryOpKind, Callable[[Array, Array], Array]] = {
    AffineBinaryOpKind.Mod: np.mod,
    AffineBinaryOpKind.FloorDiv: np.floor_divide,
    AffineBinaryOpKind.CeilDiv: ceiled_quotient,
}
_RELATIONS = {"eq": np.equal, "ge": np.greater_equal, "le": np.less_equal}
_CHOICES = {"affine.apply": np.maximum, "affine.max": np.maximum, "affine.min": np.minimum}


def evaluate(m: Machine, expression: AffineExpr, inputs: Sequence[Array], dims: int) -> Array:
    """The inputs are `dims` dimensions, and then the symbols."""
    if isinstance(expression, AffineDimExpr):
        return inputs[expression.position]
    if isinstance(expression, AffineSymExpr):
        return inputs[dims + expression.position]
    if isinstance(expression, AffineConstantExpr):
        return np.array([(expression.value + 2**63) % 2**64 - 2**63], np.int64)
    assert isinstance(expression, AffineBinaryOpExpr)
    left = evaluate(m, expression.lhs, inputs, dims)
    right = evaluate(m, expression.rhs, inputs, dims)
    m.spend()
    if expression.kind not in _DIVISIONS:
        return left + right if expression.kind is AffineBinaryOpKind.Add else left * right
    if m.faults(right <= 0):
        raise Undefined("an affine expression divides by a number that is not positive")
    return _DIVISIONS[expression.kind](left, right)


def _results(m: Machine, map: AffineMap, inputs: Sequence[Array]) -> list[Array]:
    return [evaluate(m, result, inputs, map.num_dims) for result in map.results]


@prepares(*_CHOICES)
def apply(m: Machine, op: affine.ApplyOp | affine.MinOp | affine.MaxOp) -> Callable[..., Value]:
    map, choose = op.map.data, _CHOICES[op.name]

    def applied(*operands: Value) -> Value:
        results = _results(m, map, [operand.data for operand in operands])
        return derived(reduce(choose, results), INDEX, *operands)

    return applied


@prepares("affine.load")
def load(m: Machine, op: affine.LoadOp) -> Callable[..., Value]:
    map = op.map.data
    return lambda view, *at: m.load(view, _results(m, map, m.indices(at)))


@prepares("affine.store")
def store(m: Machine, op: affine.StoreOp) -> Callable[..., None]:
    map = op.map.data
    return lambda value, view, *at: m.store(view, _results(m, map, m.indices(at)), value)


does_nothing("affine.yield", "affine.prefetch")


def _covered(m: Machine, op: affine.VectorLoadOp | affine.VectorStoreOp) -> tuple[View, Array]:
    """The view, and the positions of the vector's elements. Its last axis is contiguous."""
    view: View = m[op.memref]
    start, shape = _results(m, op.map.data, m.indices(op.indices)), m.shape(op.value_type)
    if view.element_shape or len(shape) > max(len(start), 1):
        raise Unsupported(f"the interpreter has no meaning for {op.name} of these shapes")
    view.check(start, m.wanted())
    rank, strides = len(shape) + 1, (*view.strides[len(start) - len(shape) : -1], np.ones(1, int))
    steps = (i * with_rank(s, rank) for i, s in zip(np.indices(shape), strides, strict=False))
    return view, reduce(np.add, steps, with_rank(view.positions(start), rank))


@means("affine.vector_load")
def vector_load(m: Machine, op: affine.VectorLoadOp) -> Value:
    view, positions = _covered(m, op)
    return view.read(positions, m.wanted())


@means("affine.vector_store")
def vector_store(m: Machine, op: affine.VectorStoreOp) -> None:
    view, positions = _covered(m, op)
    view.write(positions, m[op.value], m.wanted())
    m.spend(positions.size)


@means("affine.dma_start", "affine.dma_wait")
def dma(m: Machine, op: DmaOp) -> None:
    copies.perform(m, op, lambda map, indices: _results(m, map.data, indices))


def _bounds(m: Machine, map: AffineMapAttr, operands: Sequence[SSAValue]) -> list[Array]:
    return _results(m, map.data, [m.known(operand, "a loop bound") for operand in operands])


@means("affine.for")
def for_(m: Machine, op: affine.ForOp) -> list[Any]:
    start = reduce(np.maximum, _bounds(m, op.lower, op.lower_operands))
    stop = reduce(np.minimum, _bounds(m, op.upper, op.upper_operands))
    step = np.array([op.step.value.data])
    return run_loop(m, op.body, INDEX, (start, stop, step), m.values(op.inits))


@means("affine.if")
def if_(m: Machine, op: affine.IfOp) -> list[Any]:
    inputs, holds = [m.known(each, "a branch") for each in op.arguments], np.ones(1, bool)
    for constraint in (condition := op.condition.data).constraints:
        sides = (
            evaluate(m, s, inputs, condition.num_dims) for s in (constraint.lhs, constraint.rhs)
        )
        holds = holds & _RELATIONS[constraint.kind.name](*sides)
    return run_cases(m, [(holds, op.then_region), (~holds, op.else_region)])


@means("affine.parallel")
def parallel(m: Machine, op: affine.ParallelOp) -> list[Value]:
    ends = []
    for choose, (map, groups, operands) in zip((max, min), op.bounds(), strict=True):
        numbers = iter([m.uniform(each, "a loop bound") for each in _bounds(m, map, operands)])
        ends.append([choose(islice(numbers, count)) for count in groups.get_values()])
    ranges = [range(*each) for each in zip(*ends, (s.value.data for s in op.steps), strict=True)]
    names = [ATOMIC_KINDS[kind.value.data] for kind in op.reductions]
    totals = [atomics.identity(name, m.kind(res)) for name, res in zip(names, op.res, strict=True)]
    if not totals and ran_in_lockstep(m, op.body, ranges):
        return []
    for point in points(m, ranges):
        triples = zip(names, totals, m.run(op.body, point), strict=True)
        totals = [atomics.combined(m, *triple) for triple in triples]
    return totals


def _basis(m: Machine, op: affine.DelinearizeIndexOp | affine.LinearizeIndexOp) -> Numbers:
    return mixed(m, static(op, "static_basis"), iter(op.dynamic_basis))


@means("affine.delinearize_index")
def delinearize(m: Machine, op: affine.DelinearizeIndexOp) -> list[Value]:
    linear, basis = m[op.linear_index], _basis(m, op)
    if any(m.faults(size <= 0) for size in basis):
        raise Undefined("the basis must be positive")
    rest, indices = linear.data, list[Array]()
    for size in basis[::-1][: len(op.results) - 1]:
        rest, last = np.divmod(rest, size)
        indices.insert(0, last)
    return [derived(each, INDEX, linear) for each in (rest, *indices)][: len(op.results)]


@means("affine.linearize_index")
def linearize(m: Machine, op: affine.LinearizeIndexOp) -> Value:
    indices, basis = m.values(op.multi_index), _basis(m, op)
    total, is_outside = np.zeros(1, np.int64), np.zeros(1, bool)
    for each, size in zip(indices, [None] * (len(indices) - len(basis)) + [*basis], strict=True):
        total = each.data if size is None else total * size + each.data
        is_outside = is_outside | (size is not None and (each.data < 0) | (each.data >= size))
    result = derived(total, INDEX, *indices)
    return m.poisoned(result, is_outside & bool(op.disjoint), "a broken `disjoint` promise")
