"""Multiplying and accumulating."""

from collections.abc import Sequence
from math import prod

from tilewright.dialects import vector
from tilewright.dialects.vector import CombiningKind
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.kinds import BOOL, Kind
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.shapes import (
    require_shape,
    reshaped,
    sliced,
    stretched,
    transposed,
)
from tilewright.interpreter.core.values import Value, where, zeros
from tilewright.interpreter.numerics import elementwise, floats
from tilewright.interpreter.ops.vector.combining import combined, folded
from tilewright.interpreter.ops.vector.masks import mask_on

_PRODUCTS_AT_ONCE = 1 << 16  # few enough to stay in the cache


@means("vector.fma")
def fma(m: Machine, op: vector.FMAOp) -> Value:
    return floats.multiply_add(m, *m.values(op.operands))


@means("vector.outerproduct")
def outer_product(m: Machine, op: vector.OuterProductOp) -> Value:
    """Where it is masked off, it gives the accumulator, or else zero."""
    (lhs, rhs), how, shape = m.values(op.operands[:2]), op.kind.data, m.shape(op.result.type)
    if len(shape) == 1 and op.rhs.type != lhs.kind.type:
        raise Unsupported(f"a vector cannot be multiplied by a {op.rhs.type}")
    m.check_size(max(lhs.lanes, rhs.lanes) * prod(shape))
    lhs, rhs = sliced(lhs, ..., None) if rhs.shape else lhs, sliced(rhs, None)
    if op.acc is None:
        acc, result = zeros(lhs.kind, shape), combined(m, CombiningKind.MUL, lhs, rhs)
    elif (acc := m[op.acc]).kind.is_float and how is CombiningKind.ADD:
        result = floats.multiply_add(m, lhs, rhs, acc)
    else:
        result = combined(m, how, combined(m, CombiningKind.MUL, lhs, rhs), acc)
    return result if (mask := mask_on(m, op)) is None else where(mask, result, acc)


@means("vector.contract")
def contract(m: Machine, op: vector.ContractionOp) -> Value:
    """Each product is rounded to the accumulator's type, and they are combined in order."""
    (lhs, rhs, acc), how = m.values(op.operands), op.kind.data
    lhs_loops, rhs_loops, kept = loops = m.once(op, op.loops)
    sizes = dict(zip(lhs_loops + rhs_loops, lhs.shape + rhs.shape, strict=True))
    for value, own in zip((lhs, rhs, acc), loops, strict=True):
        require_shape(value.shape, [sizes[loop] for loop in own])
    reduced = sorted(set(sizes) - set(kept))
    count = prod(sizes[loop] for loop in reduced)

    def as_terms(value: Value, own: Sequence[int]) -> Value:
        """[reduced loops as one, *kept loops], with length 1 for a kept loop that it lacks."""
        value = transposed(value, [own.index(loop) for loop in (*reduced, *kept) if loop in own])
        inner = [sizes[loop] if loop in own else 1 for loop in kept]
        value = reshaped(value, [*(sizes[loop] if loop in own else 1 for loop in reduced), *inner])
        value = stretched(m, value, [*(sizes[loop] for loop in reduced), *inner])
        return reshaped(value, [count, *inner])

    lhs = as_terms(_promoted(m, lhs, acc.kind), lhs_loops)
    rhs = as_terms(_promoted(m, rhs, acc.kind), rhs_loops)
    if (mask := mask_on(m, op)) is not None:
        require_shape(mask.shape[1:], [sizes[loop] for loop in sorted(sizes)])
        mask = as_terms(Value(mask, BOOL), sorted(sizes)).data

    # MLIR lowers a plain matrix product to dot products, and adds the accumulator last.
    is_plain = reduced == [len(sizes) - 1] and set(lhs_loops) != set(rhs_loops)
    adds_last = is_plain and mask is None and how is CombiningKind.ADD
    result = zeros(acc.kind, acc.shape) if adds_last else acc
    outputs = max(lhs.lanes, rhs.lanes) * prod(acc.shape)
    m.check_size(outputs)
    step = max(1, _PRODUCTS_AT_ONCE // outputs)
    for start in range(0, count, step):
        part = slice(start, start + step)
        products = combined(m, CombiningKind.MUL, sliced(lhs, part), sliced(rhs, part))
        result = folded(m, how, result, products, None if mask is None else mask[:, part])
    return combined(m, how, result, acc) if adds_last else result


def _promoted(m: Machine, value: Value, kind: Kind) -> Value:
    if value.kind is kind:
        return value
    if value.kind.is_float and not kind.is_float:
        raise Unsupported(f"products of {value.kind.type} cannot be accumulated in {kind.type}")
    from_integer = "arith.sitofp" if kind.is_float else "arith.extsi"
    return elementwise.apply(
        m, "arith.extf" if value.kind.is_float else from_integer, value, kind=kind
    )
