"""The `affine` dialect."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, cast

import numpy as np
from xdsl.ir import Operation
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSymExpr,
)

from tilewright.formats.catalog import Array
from tilewright.interpreter.faults import Undefined
from tilewright.interpreter.integers import ceiled_quotient
from tilewright.interpreter.kinds import INDEX
from tilewright.interpreter.machine import Machine
from tilewright.interpreter.meanings import means, prepares
from tilewright.interpreter.values import Value, derived

_DIVISIONS: dict[AffineBinaryOpKind, Callable[[Array, Array], Array]] = {
    AffineBinaryOpKind.Mod: np.mod,
    AffineBinaryOpKind.FloorDiv: np.floor_divide,
    AffineBinaryOpKind.CeilDiv: ceiled_quotient,
}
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
    if expression.kind not in _DIVISIONS:
        return left + right if expression.kind is AffineBinaryOpKind.Add else left * right
    if m.any(right <= 0):
        raise Undefined("an affine expression divides by a number that is not positive")
    return _DIVISIONS[expression.kind](left, right)


def _results(m: Machine, map: AffineMap, inputs: Sequence[Array]) -> list[Array]:
    return [evaluate(m, result, inputs, map.num_dims) for result in map.results]


def _map(op: Operation, name: str = "map") -> Any:
    return cast(Any, op.properties[name]).data


@prepares(*_CHOICES)
def apply(m: Machine, op: Operation) -> Callable[..., Value]:
    map, choose = _map(op), _CHOICES[op.name]

    def applied(*operands: Value) -> Value:
        results = _results(m, map, [operand.data for operand in operands])
        return derived(reduce(choose, results), INDEX, *operands)

    return applied


@means("affine.load")
def load(m: Machine, op: Operation) -> Value:
    return m.load(m[op.operands[0]], _results(m, _map(op), m.indices(op.operands[1:])))


@means("affine.store")
def store(m: Machine, op: Operation) -> None:
    value, view = m.values(op.operands[:2])
    m.store(view, _results(m, _map(op), m.indices(op.operands[2:])), value)
