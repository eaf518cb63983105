"""Rounding float64 to any float type, once and exactly."""

from collections.abc import Callable
from fractions import Fraction
from functools import cache
from math import frexp

import numpy as np

from tilewright.formats.dtypes import Array, float_info
from tilewright.interpreter.core.kinds import E8M0, Kind

NEAREST_EVEN = "to_nearest_even"
TINY = np.finfo(np.float64).smallest_subnormal
SMALL = 2.0**-900  # above this, a product's residual is far from underflow


def round_half_away(numbers: Array) -> Array:
    fraction, whole = np.modf(numbers)
    rounded: Array = whole + np.trunc(2 * fraction)
    return rounded


# By the names that `arith.truncf` gives them.
_TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    NEAREST_EVEN: np.rint,
    "downward": np.floor,
    "upward": np.ceil,
    "toward_zero": np.trunc,
    "to_nearest_away": round_half_away,
}


def round_to(kind: Kind, exact: Array, mode: str = NEAREST_EVEN) -> Array:
    """What overflows becomes inf, or else NaN, or else the largest value, as the type allows."""
    if kind.bits == 64 or (mode == NEAREST_EVEN and kind.is_native):
        return exact.astype(kind.dtype, copy=False)
    # ml_dtypes converts through float32, which rounds twice. Round first, and it has nothing to do.
    (fraction_bits, lowest, top), to_integer = _range(kind), _TO_INTEGER[mode]
    step = np.maximum(np.frexp(exact)[1] - 1, lowest) - fraction_bits
    rounded = np.copysign(np.ldexp(to_integer(np.ldexp(exact, -step)), step), exact)
    if kind is E8M0:  # it has no zero and no sign
        rounded = np.where(exact < 0, np.nan, np.maximum(rounded, 2.0**lowest))
    if mode != NEAREST_EVEN:
        # A mode that leads toward zero stops at the largest value.
        stops = np.isfinite(exact) & (to_integer(np.copysign(0.75, exact)) == 0)
        rounded = np.where(stops, rounded.clip(-top, top), rounded)
    return np.where(np.isfinite(exact), rounded, exact).astype(kind.dtype)


def spacing(kind: Kind, numbers: Array) -> Array:
    """The distance between the type's values around each of these float64 numbers."""
    fraction_bits, lowest, _ = _range(kind)
    exponent = np.where(numbers == 0, lowest, np.maximum(np.frexp(numbers)[1] - 1, lowest))
    distances: Array = np.ldexp(1.0, exponent - fraction_bits)
    return distances


def epsilon(kind: Kind) -> float:
    """The spacing just above 1."""
    return 2.0 ** -_range(kind)[0]


def smallest_normal(kind: Kind) -> float:
    return 2.0 ** _range(kind)[1]


def largest(kind: Kind) -> float:
    return _range(kind)[2]


@cache
def holds_all_of(kind: Kind, other: Kind) -> bool:
    """Whether each finite value of `other` is one of `kind`."""
    (bits, lowest, top), (other_bits, other_lowest, other_top) = _range(kind), _range(other)
    return bits >= other_bits and lowest - bits <= other_lowest - other_bits and top >= other_top


@cache
def _range(kind: Kind) -> tuple[int, int, float]:
    """The fraction's bits, the exponent of the smallest normal value, and the largest value."""
    info = float_info(kind.dtype)
    fraction_bits, top = info.nmant - kind.padding, float(info.max)
    last_place = 2.0 ** (frexp(top)[1] - 1 - fraction_bits)
    return fraction_bits, frexp(info.smallest_normal)[1] - 1, top - top % last_place


def to_odd(nearest: Array, residual: Array) -> Array:
    """A float64 that any narrower type rounds as it would round `nearest + residual`."""
    moves = (residual != 0) & np.isfinite(residual) & (nearest.view(np.int64) & 1 == 0)
    return np.where(moves, np.nextafter(nearest, np.copysign(np.inf, residual)), nearest)


def sum_residual(first: Array, second: Array, total: Array) -> Array:
    """What float64 lost in `total = first + second`."""
    shared = total - first
    residual: Array = (first - (total - shared)) + (second - shared)
    return residual


def product_residual(first: Array, second: Array, product: Array) -> Array:
    """What float64 lost in `product = first * second`."""
    (first, first_power), (second, second_power) = np.frexp(first), np.frexp(second)
    (a, b), (c, d), power = _halves(first), _halves(second), first_power + second_power
    return _scaled(a * c - np.ldexp(product, -power) + a * d + b * c + b * d, power)


def quotient_residual(dividend: Array, divisor: Array, quotient: Array) -> Array:
    (dividend, above), (divisor, below) = np.frexp(dividend), np.frexp(divisor)
    quotient = np.ldexp(quotient, below - above)
    product = quotient * divisor
    remainder = dividend - product - product_residual(quotient, divisor, product)
    return _scaled(remainder / divisor, above - below)


def _scaled(residual: Array, power: Array) -> Array:
    """A residual that underflows stays nonzero, so that the result does not count as exact."""
    size = np.maximum(np.ldexp(abs(residual), power), TINY)
    return np.where(residual == 0, 0, np.copysign(size, residual))


def _halves(numbers: Array) -> tuple[Array, Array]:
    """Veltkamp's split into two terms of 26 bits, whose products are exact."""
    scaled = numbers * (2.0**27 + 1)
    high = scaled - (scaled - numbers)
    return high, numbers - high


def fused(first: Array, second: Array, addend: Array) -> Array:
    """`first * second + addend` in float64 with one rounding, after Boldo and Melquiond."""
    first, second, addend = np.broadcast_arrays(first, second, addend)
    product = first * second
    total = product + addend
    small = product_residual(first, second, product), sum_residual(product, addend, total)
    rest = small[0] + small[1]
    rest = to_odd(rest, sum_residual(*small, rest))
    is_regular = np.isfinite(first) & np.isfinite(second) & (first != 0) & (second != 0)
    result = np.where(is_regular & (rest != 0), total + rest, total)
    result = np.where(is_regular & ~np.isfinite(addend), addend, result)
    # Near the ends of the range, the residuals themselves overflow or underflow.
    extreme = is_regular & np.isfinite(addend) & ~((abs(product) > SMALL) & np.isfinite(result))
    terms = zip(first[extreme], second[extreme], addend[extreme], strict=True)
    result[extreme] = [_nearest(Fraction(a) * Fraction(b) + Fraction(c)) for a, b, c in terms]
    return result


def _nearest(exact: Fraction) -> float:
    try:
        return float(exact)
    except OverflowError:
        return np.inf if exact > 0 else -np.inf
