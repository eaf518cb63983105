"""Float arithmetic: correctly rounded, with a running bound on what rounding has changed."""

from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from itertools import product

import numpy as np

from tilewright.formats.catalog import Array
from tilewright.interpreter.kinds import Kind
from tilewright.interpreter.machine import Machine
from tilewright.interpreter.rounding import NEAREST_EVEN, round_to, sum_residual, to_odd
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
    lost = None if residual is None else residual(*inputs, result)
    data = round_to(kind, result if lost is None or kind.bits == 64 else to_odd(result, lost), mode)
    if not m.options.bound_rounding:
        return derived(data, kind, *operands)
    bound = distance(data.astype(np.float64), result) + spread(function, result, *operands)
    if lost is not None:
        overflowed = np.isinf(result) & reduce(np.logical_and, map(np.isfinite, inputs))
        bound += np.where(overflowed, np.inf, np.where(np.isfinite(lost), np.abs(lost), 0))
    return derived(data, kind, *operands, bound=bound)


def spread(function: Function, result: Array, *operands: Value) -> Array:
    """How far `result` moves while each operand moves within its bound.

    Only the ends of the ranges are tried, so the function should be monotonic between them.
    """
    ends = [_ends(operand) for operand in operands]
    bound = np.zeros(result.shape)
    if all(len(each) == 1 for each in ends):
        return bound
    for inputs in product(*ends):
        moved = function(*inputs).astype(np.float64)
        bound = np.maximum(bound, distance(moved, result.astype(np.float64)))
    return bound


def distance(first: Array, second: Array) -> Array:
    """0 between equal infinities or two NaNs, and inf between a NaN and a number."""
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    return np.where(same, 0, np.nan_to_num(np.abs(first - second), nan=np.inf, posinf=np.inf))


def _ends(value: Value) -> list[Array]:
    data = wide(value)
    if value.doubt is None:
        return [data]
    ends = []
    for side in -np.inf, np.inf:
        end = np.nextafter(data + np.copysign(value.doubt, side), side)
        ends.append(np.where(value.doubt > 0, np.where(np.isinf(value.doubt), side, end), data))
    return ends


def add(m: Machine, first: Value, second: Value) -> Value:
    return evaluate(m, np.add, first, second, residual=sum_residual)


def subtract(m: Machine, first: Value, second: Value) -> Value:
    return evaluate(m, np.subtract, first, second, residual=lambda a, b, r: sum_residual(a, -b, r))


def multiply(m: Machine, first: Value, second: Value) -> Value:
    # float64 holds the product of any two narrower floats.
    if first.kind.bits < 64 or not m.options.bound_rounding:
        return evaluate(m, np.multiply, first, second)
    return evaluate(m, np.multiply, first, second, residual=lambda a, b, r: _fused(a, b, -r))


def multiply_add(m: Machine, first: Value, second: Value, addend: Value) -> Value:
    """With one rounding, to the addend's type."""
    operands = first, second, addend
    if first.kind.bits == 64:
        return evaluate(m, _fused, *operands, residual=lambda a, b, c, r: _fused(a, b, c, -r))
    return evaluate(
        m,
        lambda a, b, c: a * b + c,
        *operands,
        kind=addend.kind,
        residual=lambda a, b, c, r: sum_residual(a * b, c, r),
    )


def _fused_once(first: float, second: float, *addends: float) -> float:
    if not np.isfinite([first, second]).all():
        return first * second + sum(addends)
    if not np.isfinite(addends).all():
        return sum(addends)
    exact = Fraction(first) * Fraction(second) + sum(map(Fraction, addends))
    try:
        return float(exact) if exact else first * second + addends[0] if len(addends) == 1 else 0.0
    except OverflowError:
        return np.inf if exact > 0 else -np.inf


_fused = np.vectorize(_fused_once, otypes=[np.float64])
