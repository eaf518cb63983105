"""The f32 arithmetic inside bf16 dot products, where subnormal inputs and results count as zero.

Arm's `multiply` and `add`, without FPCR.EBF, round to odd, and overflow gives infinity.
"""

import numpy as np

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.rounding import round_to, sum_residual, to_odd
from tilewright.interpreter.core.values import Value
from tilewright.interpreter.numerics import floats

_SMALLEST_NORMAL, _OVERFLOW = 2.0**-126, 2.0**128


def multiply(m: Machine, first: Value, second: Value) -> Value:
    first, second = _flushed(m, first), _flushed(m, second)
    return _rounded(m, floats.wide(first) * floats.wide(second), floats.multiply(m, first, second))


def add(m: Machine, first: Value, second: Value) -> Value:
    first, second = _flushed(m, first), _flushed(m, second)
    a, b = floats.wide(first), floats.wide(second)
    return _rounded(m, to_odd(a + b, sum_residual(a, b, a + b)), floats.add(m, first, second))


def multiply_add(m: Machine, first: Value, second: Value, addend: Value) -> Value:
    """x86's, which rounds as usual."""
    flushed = (_flushed(m, each) for each in (first, second, addend))
    return _flushed(m, floats.multiply_add(m, *flushed))


def _rounded(m: Machine, exact: Array, usual: Value) -> Value:
    """`usual` is what IEEE arithmetic gives."""
    kind = usual.kind
    truncated = round_to(kind, exact, "toward_zero")
    odd = kind.from_bits(kind.to_bits(truncated) | (truncated != exact))
    data = np.where(np.abs(exact) >= _OVERFLOW, np.copysign(np.inf, truncated), odd)
    return _flushed(m, _moved(m, usual, data))


def _flushed(m: Machine, value: Value) -> Value:
    data = value.data
    is_lost = (np.abs(data) < _SMALLEST_NORMAL) & (data != 0)
    if is_lost.any():  # an underflow, only earlier than IEEE's
        m.bounds.out_of_range.add(value.kind)
    return _moved(m, value, np.where(is_lost, np.copysign(0, data), data))


def _moved(m: Machine, value: Value, data: Array) -> Value:
    """The checker sees the change as rounding."""
    result = Value(data, value.kind, value.doubt)
    if not m.options.bound_rounding:
        return result
    return floats.loosened(result, floats.distance(floats.wide(result), floats.wide(value)))
