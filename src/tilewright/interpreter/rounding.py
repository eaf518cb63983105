"""Rounding float64 to any float type, once and exactly."""

from collections.abc import Callable

import numpy as np

from tilewright.formats.catalog import Array, float_info
from tilewright.interpreter.kinds import Kind

NEAREST_EVEN = "to_nearest_even"

# By the names that `arith.truncf` gives them.
_TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    NEAREST_EVEN: np.rint,
    "downward": np.floor,
    "upward": np.ceil,
    "toward_zero": np.trunc,
    "to_nearest_away": lambda x: np.trunc(x) + np.trunc(2 * (x - np.trunc(x))),
}


def round_to(kind: Kind, exact: Array, mode: str = NEAREST_EVEN) -> Array:
    """What overflows becomes inf, or else NaN, or else the largest value, as the type allows."""
    if kind.bits == 64 or (mode == NEAREST_EVEN and kind.dtype in (np.float32, np.float16)):
        return exact.astype(kind.dtype, copy=False)
    # ml_dtypes converts through float32, which rounds twice. Round first, and it has nothing to do.
    info, to_integer = float_info(kind.dtype), _TO_INTEGER[mode]
    step = np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant
    rounded = np.copysign(np.ldexp(to_integer(np.ldexp(exact, -step)), step), exact)
    # A mode that leads toward zero stops at the largest value.
    stops = np.isfinite(exact) & (to_integer(np.copysign(0.75, exact)) == 0)
    largest = float(info.max)
    return np.where(stops, rounded.clip(-largest, largest), rounded).astype(kind.dtype)


def to_odd(nearest: Array, residual: Array) -> Array:
    """A float64 that any narrower type rounds as it would round `nearest + residual`."""
    moves = (residual != 0) & np.isfinite(residual) & (nearest.view(np.int64) & 1 == 0)
    return np.where(moves, np.nextafter(nearest, np.copysign(np.inf, residual)), nearest)


def sum_residual(first: Array, second: Array, total: Array) -> Array:
    """What float64 lost in `total = first + second`."""
    shared = total - first
    residual: Array = (first - (total - shared)) + (second - shared)
    return residual
