"""Float arithmetic: correctly rounded, with a running bound on what rounding has changed."""

from collections.abc import Callable
from functools import reduce
from itertools import product

import numpy as np

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.bounds import ARITHMETIC, Rounded, Step
from tilewright.interpreter.core.kinds import Kind
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.rounding import (
    NEAREST_EVEN,
    SMALL,
    TINY,
    fused,
    largest,
    product_residual,
    quotient_residual,
    round_to,
    smallest_normal,
    sum_residual,
    to_odd,
)
from tilewright.interpreter.core.values import Value, derived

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
    step: Step = Step.EXACT,
) -> Value:
    """Apply a float64 function elementwise, and round its result to `kind`.

    `residual(*inputs, result)` is what float64 itself lost. Leave it out where nothing is.
    """
    kind = kind or operands[0].kind
    inputs = [wide(operand) for operand in operands]
    result, m.bounds.has_computed = function(*inputs), True
    m.spend(HEAVY * result.size, steps=HEAVY)
    lost = None if residual is None else residual(*inputs, result)
    data = round_to(kind, result if lost is None or kind.bits == 64 else to_odd(result, lost), mode)
    if not m.options.bound_rounding:
        return derived(data, kind, *operands)
    if step is Step.CAST and mode == NEAREST_EVEN and m.bounds.is_as_precise(kind):
        step = Step.FREE_CAST  # the other version may round here without saying so

    def whole_op(*numbers: Array) -> Array:
        return round_to(kind, function(*numbers), mode)

    rounded = data.astype(np.float64)
    error, inherited = distance(rounded, result), propagated(function, result, *operands)
    if lost is not None:
        error += np.where(np.isfinite(lost), np.abs(lost), 0)
        # `propagated` rounds too, and would lose a doubt far below the result's last place.
        for doubt in (operand.doubt for operand in operands if operand.doubt is not None):
            inherited += np.where((doubt > 0) & np.isfinite(result), np.abs(result) * 2.0**-52, 0)
    if step is Step.CAST:
        error, inherited = np.zeros(error.shape), propagated(whole_op, rounded, *operands)
        # The sign of a zero is still in doubt.
        inherited += np.where((rounded == 0) & (operands[0].doubts() > 0), TINY, 0)
    elif step is Step.FREE_CAST:
        inherited = np.maximum(
            inherited, np.nan_to_num(propagated(whole_op, rounded, *operands) - error)
        )
    elif step is Step.FUNCTION and (overflows := np.isinf(error)).any():
        # No order of sums and products avoids this inf, so it is the result and not an error.
        m.bounds.saturated.add(kind)
        error = np.where(overflows, 0, error)
        inherited = np.where(overflows, propagated(whole_op, rounded, *operands), inherited)
    elif step in (Step.SUM, Step.PRODUCT, Step.QUOTIENT):
        error = _with_range(m, step, kind, inputs, result, error)
    m.bounds.taken += 1
    if step in ARITHMETIC:
        m.bounds.kinds.add(kind)
    bound = m.bounds.of(Rounded(step, kind, operands, rounded, error, inherited))
    return derived(data, kind, *operands, bound=bound)


def _with_range(
    m: Machine, step: Step, kind: Kind, inputs: list[Array], result: Array, error: Array
) -> Array:
    """The error, with an overflow of float64 itself. Notes a product that leaves its range."""
    size = np.abs(result)
    if (overflows := size > largest(kind)).any():
        overflows &= reduce(np.logical_and, map(np.isfinite, inputs))
        if step is Step.QUOTIENT:
            overflows &= inputs[1] != 0
        error = np.where(overflows & np.isinf(size), np.inf, error)
    if step is not Step.SUM and (overflows | ((error > 0) & (size < smallest_normal(kind)))).any():
        m.bounds.out_of_range.add(kind)
    return error


def exactly(function: Function) -> Callable[..., Value]:
    """The operation for a function that loses nothing in float64."""
    return lambda m, *operands: evaluate(m, function, *operands)


def propagated(function: Function, result: Array, *operands: Value) -> Array:
    """How far `result` moves while each operand moves within its bound.

    Only the ends of the ranges are tried, so the function should be monotonic between them.
    """
    bound = np.zeros(result.shape)
    if all(operand.doubt is None for operand in operands):
        return bound
    for inputs in product(*map(_ends, operands)):
        moved = function(*inputs).astype(np.float64)
        bound = np.maximum(bound, distance(moved, result.astype(np.float64)))
    # What has overflowed may be any number in between, and 0 times that is no NaN.
    for operand in operands:
        if operand.doubt is not None:
            bound = np.where(np.isinf(operand.doubt) & np.isnan(result), np.inf, bound)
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


def _basic(
    step: Step, function: Function, residual: Function
) -> Callable[[Machine, Value, Value], Value]:
    """One of the four operations. Rounding their float64 result again does no harm."""

    def operation(m: Machine, first: Value, second: Value) -> Value:
        kind = first.kind
        if m.options.bound_rounding:
            if step is Step.SUM:
                first, second = m.bounds.term(first, kind), m.bounds.term(second, kind)
            result = evaluate(m, function, first, second, residual=residual, step=step)
            return m.bounds.total(result) if step is Step.SUM else result
        if kind.is_native and kind is second.kind:
            m.bounds.has_computed = True
            return derived(function(first.data, second.data), kind, first, second)
        return evaluate(m, function, first, second)

    return operation


add = _basic(Step.SUM, np.add, sum_residual)
subtract = _basic(Step.SUM, np.subtract, lambda a, b, r: sum_residual(a, -b, r))
multiply = _basic(Step.PRODUCT, np.multiply, product_residual)
_divide = _basic(Step.QUOTIENT, np.divide, quotient_residual)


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
    def residual(square: Array, root: Array) -> Array:
        return quotient_residual(square, root, root) / 2

    return evaluate(m, np.sqrt, value, residual=residual, step=Step.FUNCTION)


def multiply_add(m: Machine, first: Value, second: Value, addend: Value) -> Value:
    """With one rounding, to the addend's type."""
    kind = addend.kind
    function: Function = _narrow_fused
    residual: Function | None = _narrow_fused_residual
    if first.kind.bits == 64:
        size = abs(first.data * second.data)
        is_extreme = ((size <= SMALL) | (size > 1 / SMALL)) & (first.data != 0) & (second.data != 0)
        m.spend(steps=HEAVY * (1 + int(is_extreme.sum())))  # those are worked out as fractions
        function, residual = fused, _fused_residual if m.options.bound_rounding else None
    # The first factor takes a term's allowance, and the product inherits it.
    operands = m.bounds.term(first, kind), second, m.bounds.term(addend, kind)
    result = evaluate(m, function, *operands, kind=kind, residual=residual, step=Step.SUM)
    return m.bounds.total(result)


def _narrow_fused(first: Array, second: Array, addend: Array) -> Array:
    """float64 holds the product of any two narrower floats."""
    return np.asarray(first * second + addend)


def _narrow_fused_residual(first: Array, second: Array, addend: Array, result: Array) -> Array:
    return sum_residual(first * second, addend, result)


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
