"""Float arithmetic: correctly rounded, with a running bound on what rounding has changed."""

from collections.abc import Callable
from functools import reduce
from itertools import product

import numpy as np

from tilewright.formats.catalog import Array
from tilewright.interpreter.kinds import Kind
from tilewright.interpreter.machine import HEAVY, Machine
from tilewright.interpreter.rounding import (
    NEAREST_EVEN,
    SMALL,
    TINY,
    fused,
    product_residual,
    quotient_residual,
    round_to,
    sum_residual,
    to_odd,
)
from tilewright.interpreter.values import Value, derived

Function = Callable[..., Array]


def wide(value: Value) -> Array:
    return value.data.astype(np.float64, copy=False)


def evaluate(
    m: Machine,
    function: Function,
    *operands: Value,
    kind: Kind | None = None,
    residual: Function | None = None,
    mode: str = NEAREST_EVEN,
) -> Value:
    """Apply a float64 function elementwise, and round its result to `kind`.

    `residual(*inputs, result)` is what float64 itself lost. Leave it out where nothing is.
    """
    kind = kind or operands[0].kind
    inputs = [wide(operand) for operand in operands]
    result = function(*inputs)
    m.spend(HEAVY * result.size, steps=HEAVY)
    lost = None if residual is None else residual(*inputs, result)
    data = round_to(kind, result if lost is None or kind.bits == 64 else to_odd(result, lost), mode)
    if not m.options.bound_rounding:
        return derived(data, kind, *operands)
    m.bounds_taken += 1
    bound = distance(data.astype(np.float64), result) + spread(function, result, *operands)
    if lost is not None:
        overflowed = np.isinf(result) & reduce(np.logical_and, map(np.isfinite, inputs))
        bound += np.where(overflowed, np.inf, np.where(np.isfinite(lost), np.abs(lost), 0))
        # `spread` rounds too, and would lose a doubt far below the result's last place.
        for doubt in (operand.doubt for operand in operands if operand.doubt is not None):
            bound += np.where((doubt > 0) & np.isfinite(result), np.abs(result) * 2.0**-52, 0)
    return derived(data, kind, *operands, bound=bound)


def exactly(function: Function) -> Callable[..., Value]:
    """The operation for a function that loses nothing in float64."""
    return lambda m, *operands: evaluate(m, function, *operands)


def spread(function: Function, result: Array, *operands: Value) -> Array:
    """How far `result` moves while each operand moves within its bound.

    Only the ends of the ranges are tried, so the function should be monotonic between them.
    """
    bound = np.zeros(result.shape)
    if all(operand.doubt is None for operand in operands):
        return bound
    for inputs in product(*map(_ends, operands)):
        moved = function(*inputs).astype(np.float64)
        bound = np.maximum(bound, distance(moved, result.astype(np.float64)))
    return bound


def distance(first: Array, second: Array) -> Array:
    """0 between equal infinities or two NaNs, and inf between a NaN and a number."""
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    return np.where(same, 0, np.fmin(np.abs(first - second), np.inf))


def _ends(value: Value) -> list[Array]:
    data = wide(value)
    if value.doubt is None:
        return [data]
    ends = []
    for side in -np.inf, np.inf:
        end = np.nextafter(data + np.copysign(value.doubt, side), side)
        ends.append(np.where(value.doubt > 0, np.where(np.isinf(value.doubt), side, end), data))
    return ends


def loosened(value: Value, bound: Array) -> Value:
    """With `bound` added to its own."""
    return derived(value.data, value.kind, value, bound=np.maximum(value.doubts(), 0) + bound)


def may_be_zero(value: Value) -> Array:
    """Where rounding may have moved it to or across zero."""
    doubt = value.doubts()
    uncertain: Array = (doubt > 0) & ~(np.abs(wide(value)) > doubt)
    return uncertain


def _basic(function: Function, residual: Function) -> Callable[[Machine, Value, Value], Value]:
    """One of the four operations. Rounding their float64 result again does no harm."""

    def operation(m: Machine, first: Value, second: Value) -> Value:
        kind = first.kind
        if m.options.bound_rounding:
            return evaluate(m, function, first, second, residual=residual)
        if kind.is_native and kind is second.kind:
            return derived(function(first.data, second.data), kind, first, second)
        return evaluate(m, function, first, second)

    return operation


add = _basic(np.add, sum_residual)
subtract = _basic(np.subtract, lambda a, b, r: sum_residual(a, -b, r))
multiply = _basic(np.multiply, product_residual)
_divide = _basic(np.divide, quotient_residual)


def divide(m: Machine, dividend: Value, divisor: Value) -> Value:
    quotient = _divide(m, dividend, divisor)
    if divisor.doubt is None:
        return quotient
    return loosened(quotient, np.where(may_be_zero(divisor), np.inf, 0))


def remainder(m: Machine, dividend: Value, divisor: Value) -> Value:
    """It is exact, but jumps: any doubt in an operand leaves it unbounded."""
    kind = dividend.kind
    return derived(round_to(kind, np.fmod(wide(dividend), wide(divisor))), kind, dividend, divisor)


def square_root(m: Machine, value: Value) -> Value:
    return evaluate(m, np.sqrt, value, residual=lambda a, r: quotient_residual(a, r, r) / 2)


def multiply_add(m: Machine, first: Value, second: Value, addend: Value) -> Value:
    """With one rounding, to the addend's type."""
    operands, kind = (first, second, addend), addend.kind
    if first.kind.bits == 64:
        size = abs(first.data * second.data)
        is_extreme = ((size <= SMALL) | (size > 1 / SMALL)) & (first.data != 0) & (second.data != 0)
        m.spend(steps=HEAVY * (1 + int(is_extreme.sum())))  # those are worked out as fractions
        residual = _fused_residual if m.options.bound_rounding else None
        return evaluate(m, fused, *operands, kind=kind, residual=residual)
    # float64 holds the product of any two narrower floats.
    return evaluate(
        m,
        lambda a, b, c: a * b + c,
        *operands,
        kind=kind,
        residual=lambda a, b, c, r: sum_residual(a * b, c, r),
    )


def _fused_residual(first: Array, second: Array, addend: Array, result: Array) -> Array:
    product = first * second
    total = product + addend
    dropped = product_residual(first, second, product)
    lost: Array = total - result + sum_residual(product, addend, total) + dropped
    # The product's residual may itself have been rounded, if it is that small.
    is_rounded = (dropped != 0) & (abs(dropped) < 2.0**-970)
    return np.asarray(np.where(is_rounded, abs(lost) + TINY, lost))


def maximum(first: Array, second: Array, larger: Function = np.maximum) -> Array:
    """Of float64 arrays, with -0 below +0."""
    return np.where((first == 0) & (second == 0), first + second, larger(first, second))


def minimum(first: Array, second: Array, smaller: Function = np.minimum) -> Array:
    return np.where((first == 0) & (second == 0), -(-first - second), smaller(first, second))


def with_sign(m: Machine, function: Function, *operands: Value) -> Value:
    """Apply a function that changes only the first operand's sign. A NaN keeps its payload."""
    value = operands[0]
    kind, result = value.kind, evaluate(m, function, *operands)
    if kind.bits <= 8:  # some of these have no -0, or no sign
        return result
    sign = np.signbit(function(*map(wide, operands))).astype(np.uint64) << kind.bits - 1
    data = kind.from_bits(kind.to_bits(value.data) & 2 ** (kind.bits - 1) - 1 | sign)
    return Value(np.broadcast_to(data, result.data.shape), kind, result.doubt)
