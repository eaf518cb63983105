"""Outer products, bit for bit as the architecture has them with a zero FPCR.

Without an accumulator the tile starts at zero. Every NaN that results is the default NaN.
"""

from typing import TypeAlias

import numpy as np

from tilewright.dialects import arm_sme, vector
from tilewright.dialects.arm_sme import CombiningKind
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.kinds import BOOL
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.shapes import require_shape, reshaped, sliced, transposed
from tilewright.interpreter.core.values import Value, where, zeros
from tilewright.interpreter.numerics import bfloat, elementwise, floats
from tilewright.interpreter.ops.vector.combining import folded
from tilewright.isa.arm.sme import OUTER_PRODUCTS
from tilewright.isa.instruction import Summation

_ProductOp: TypeAlias = arm_sme.OuterProductOp | arm_sme.WideningProductOp
# How to multiply and add. Products of f16 are exact in f32, so their sum is rounded just once.
_ARITHMETIC = {
    Summation.PAIRWISE: (floats.multiply, floats.add),
    Summation.PAIRWISE_TO_ODD: (bfloat.multiply, bfloat.add),
}


@means("arm_sme.outerproduct")
def outer_product(m: Machine, op: arm_sme.OuterProductOp) -> Value:
    acc, (rows, columns) = _accumulator(m, op), _masks(m, op)
    lhs, rhs = sliced(_signed(m, m[op.lhs], op.kind.data), ..., None), sliced(m[op.rhs], None)
    if acc.kind.is_float:
        result = _with_default_nan(floats.multiply_add(m, lhs, rhs, acc))
    else:
        result = elementwise.apply(
            m, "arith.addi", acc, elementwise.apply(m, "arith.muli", lhs, rhs)
        )
    return where(rows[:, :, None] & columns[:, None], result, acc)


@means(*(op.name for op in arm_sme.WIDENING_OPS.values()))
def widening_product(m: Machine, op: arm_sme.WideningProductOp) -> Value:
    acc, (rows, columns), widening = _accumulator(m, op), _masks(m, op), op.WIDENING
    lhs = _signed(m, elementwise.apply(m, widening.lhs, m[op.lhs], kind=acc.kind), op.KIND)
    rhs = elementwise.apply(m, widening.rhs, m[op.rhs], kind=acc.kind)

    def paired(lhs: Value, rhs: Value) -> tuple[Value, Value]:
        """[ways, rows, 1] and [ways, 1, columns]."""
        lhs, rhs = (transposed(reshaped(v, (-1, widening.ways)), (1, 0)) for v in (lhs, rhs))
        return sliced(lhs, ..., None), sliced(rhs, slice(None), None)

    active = np.logical_and(*(v.data for v in paired(Value(rows, BOOL), Value(columns, BOOL))))
    if not acc.kind.is_float:
        products = elementwise.apply(m, "arith.muli", *paired(lhs, rhs))
        return folded(m, vector.CombiningKind.ADD, acc, products, active)
    # An inactive element of an active pair counts as +0, even against an infinity.
    zero = zeros(acc.kind, (1,))
    factors = paired(where(rows, lhs, zero), where(columns, rhs, zero))
    element = m.kind(op.lhs).dtype
    multiply, add = _ARITHMETIC[OUTER_PRODUCTS[element, element].summation]
    products = multiply(m, *factors)
    if m.options.bound_rounding and (is_open := ~active & np.isnan(products.data)).any():
        # MLIR takes this op for two masked outer products, which make no such NaN.
        products = floats.loosened(products, np.where(is_open, np.inf, 0))
        m.bounds.out_of_range.add(acc.kind)
    total = add(m, acc, add(m, sliced(products, 0), sliced(products, 1)))
    return where(active[:, 0] | active[:, 1], _with_default_nan(total), acc)


def _accumulator(m: Machine, op: _ProductOp) -> Value:
    shape = m.shape(op.tile_type)
    m.check_size(products := m.threads * shape[0] * m[op.lhs].shape[0])
    m.spend(products, steps=HEAVY)
    acc: Value = zeros(m.kind(op.result), shape) if op.acc is None else m[op.acc]
    require_shape(acc.shape, shape)
    return acc


def _masks(m: Machine, op: _ProductOp) -> tuple[Array, Array]:
    shape = m.shape(op.lhs.type)
    rows, columns = (
        np.ones((1, *shape), bool) if mask is None else m.known(mask, "a mask")
        for mask in (op.lhs_mask, op.rhs_mask)
    )
    return rows, columns


def _signed(m: Machine, value: Value, kind: CombiningKind) -> Value:
    if kind is CombiningKind.ADD:
        return value
    if value.kind.is_float:
        return elementwise.apply(m, "arith.negf", value)
    return elementwise.apply(m, "arith.subi", zeros(value.kind, value.shape), value)


def _with_default_nan(value: Value) -> Value:
    default = np.array(np.nan).astype(value.kind.dtype)
    return Value(np.where(np.isnan(value.data), default, value.data), value.kind, value.doubt)
