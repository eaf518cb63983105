"""`exp`, `log`, `tanh`, `erf` and `erfc` without the C library, for kernels and for GPUs.

Nothing branches and no multiply-add is fused, so every target gives the same bits.
docs/kernels.md has the measured errors.
"""

from collections.abc import Callable, Sequence
from math import inf, log, nan

from xdsl.dialects.builtin import f32, i32
from xdsl.ir import Operation

from tilewright.builder import Builder, Value
from tilewright.ir import types
from tilewright.ir.registry import op_class
from tilewright.transforms.arith.float_layouts import is_narrow
from tilewright.transforms.rewrite import Declined, Pass, Rewrite, rewriting

# Minimax polynomials, lowest power first, as benchmarks/math_fit.py prints them.
# exp(r) = 1 + r + r² P(r), for |r| ≤ ln(2) / 2
_EXP = 0.49999994, 0.16666521, 0.04166827, 0.008368688, 0.0013820699
# tanh(x) = x + x³ P(x²), for |x| < 0.625
_TANH = -0.3333328, 0.13331406, -0.053736515, 0.020628167, -0.005692296
# erf(x) = x + x P(x²), for |x| < 1
_ERF = 0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -0.0007997853, 7.806903e-05
# erfc(x) = exp(-x²) (1 + u P(u)) / (1 + 2x), where u = x / (x + 2), for 0 ≤ x ≤ 10.1
_ERFC = (
    *(1.7432424, -3.2837906, 1.6706367, 0.5440073, -0.4447268),
    *(-0.08468433, -0.42017326, 0.6091223, -0.20534497),
)
# log((1 + s) / (1 - s)) = 2s + s³ P(s²), for |s| < 0.172. This one is Taylor's.
_LOG = 2 / 3, 2 / 5, 2 / 7, 2 / 9, 2 / 11

_LN2_HEAD = 355 / 512  # so short that its product with any exponent is exact
_ROUNDER = 1.5 * 2**23  # a sum with it is a whole number, which its low bits hold
_ROUNDER_BITS = 0x4B400000
_ROOT_HALF_BITS = 0x3F3504F3
_SIGN = 0x80000000


def _exp(b: Builder, x: Value) -> Value:
    # Beyond these limits the result is 0 or inf anyway.
    x = b.select(b.compare("olt", x, -104.0), b.constant(-104.0, x.type), x)
    return _exp_of_sum(b, _at_most(b, x, 89.0))


def _exp_of_sum(b: Builder, head: Value, tail: Value | None = None) -> Value:
    """exp(head + tail) = 2^n exp(r), where r = head + tail - n ln(2)."""
    rounded = (head if tail is None else head + tail) * (1 / log(2)) + _ROUNDER
    n = rounded - _ROUNDER
    exact, correction = head - n * _LN2_HEAD, n * (_LN2_HEAD - log(2))
    r = exact + (correction if tail is None else correction + tail)
    power = r * r * _polynomial(b, r, _EXP) + r + 1.0
    # 2^n itself may be out of range, so it comes as two factors. Only the second product rounds.
    biased = _bits(rounded) - (_ROUNDER_BITS - 2 * 127)
    half = biased >> 1
    return power * _float(half << 23) * _float(biased - half << 23)


def _log(b: Builder, x: Value) -> Value:
    """log(2^n (1 + f)) = n ln(2) + log(1 + f), where √½ ≤ 1 + f < √2."""
    is_subnormal = b.compare("olt", x, 2.0**-126)
    bits = _bits(b.select(is_subnormal, x * 2.0**23, x))
    exponent = b.binary("arith.shrsi", bits - _ROOT_HALF_BITS, 23)
    f = _float(bits - (exponent << 23)) - 1.0
    n = b.select(is_subnormal, exponent - 23, exponent).cast("sitofp", f32)
    s, half_square = _divide(b, f, f + 2.0), f * f * 0.5
    small = s * (s * s * _polynomial(b, s * s, _LOG) + half_square) + n * (log(2) - _LN2_HEAD)
    result = n * _LN2_HEAD + (f - (half_square - small))
    result = b.select(b.compare("olt", x, inf), result, x)
    at_most_zero = b.select(b.compare("oeq", x, 0.0), b.constant(-inf, x.type), nan)
    return b.select(b.compare("ogt", x, 0.0), result, at_most_zero)


def _tanh(b: Builder, x: Value) -> Value:
    size, square = _magnitude(x), x * x
    near = size * square * _polynomial(b, square, _TANH) + size
    power = _exp_of_sum(b, _at_most(b, size, 10.0) * 2.0)
    far = _divide(b, -2.0, power + 1.0) + 1.0
    return _with_sign_of(x, b.select(b.compare("olt", size, 0.625), near, far))


def _erf(b: Builder, x: Value) -> Value:
    size = _magnitude(x)
    near = size * _polynomial(b, x * x, _ERF) + size
    far = b.constant(1.0, x.type) - _erfc_of_positive(b, _at_most(b, size, 4.0))
    return _with_sign_of(x, b.select(b.compare("olt", size, 1.0), near, far))


def _erfc(b: Builder, x: Value) -> Value:
    tail = _erfc_of_positive(b, _at_most(b, _magnitude(x), 10.1))
    return b.select(b.compare("olt", x, 0.0), b.constant(2.0, x.type) - tail, tail)


def _erfc_of_positive(b: Builder, x: Value) -> Value:
    # exp would magnify the rounding error of x² up to 100 times. The square of 12 bits has none.
    head = _float(_bits(x) & ~0xFFF)
    gaussian = _exp_of_sum(b, head * head * -1.0, (head - x) * (head + x))
    u = _divide(b, x, x + 2.0)
    return gaussian * _divide(b, u * _polynomial(b, u, _ERFC) + 1.0, x * 2.0 + 1.0)


def _polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    total = b.constant(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _at_most(b: Builder, x: Value, limit: float) -> Value:
    """NaN stays NaN."""
    return b.select(b.compare("ogt", x, limit), b.constant(limit, x.type), x)


def _divide(b: Builder, dividend: Value | float, divisor: Value) -> Value:
    return b.binary("arith.divf", b.operand(dividend, divisor.type), divisor)


def _bits(x: Value) -> Value:
    return x.cast("bitcast", i32)


def _float(bits: Value) -> Value:
    return bits.cast("bitcast", f32)


def _magnitude(x: Value) -> Value:
    return _float(_bits(x) & ~_SIGN)


def _with_sign_of(x: Value, magnitude: Value) -> Value:
    return _float(_bits(magnitude) | _bits(x) & _SIGN)


_FUNCTIONS: dict[str, Callable[[Builder, Value], Value]] = {
    "math.exp": _exp,
    "math.log": _log,
    "math.tanh": _tanh,
    "math.erf": _erf,
    "math.erfc": _erfc,
}


class ExpandTranscendental(Rewrite[Operation, None]):
    """Reduce the argument to a short range, and evaluate a polynomial there.

        math.exp %x   ->   %n = round(%x / ln 2);  polynomial(%x - %n * ln 2) * 2^%n

    Narrower floats are computed in f32.
    """

    roots = tuple(map(op_class, _FUNCTIONS))

    def match(self, op: Operation) -> Declined | None:
        type = op.results[0].type
        if types.element_of(type) == f32 or is_narrow(type):
            return None
        return Declined("the polynomials have only the precision of f32")

    def rewrite(self, op: Operation, match: None, b: Builder) -> Sequence[Value]:
        x = b.wrap(op.operands[0])
        return [_FUNCTIONS[op.name](b, x.to_float(f32)).to_float(x.element)]


def expand_math() -> Pass:
    return rewriting("expand-math", ExpandTranscendental())
