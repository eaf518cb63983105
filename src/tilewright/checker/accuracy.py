"""Holding a linear layer's result against float64."""

from dataclasses import dataclass
from math import prod

import numpy as np

from tilewright.formats.arrays import row_chunks
from tilewright.formats.catalog import F32, Array
from tilewright.formats.panels import PANEL, Panels, unpack
from tilewright.formats.parts import decode

# The c of the bound c·K·2^-24·(|x|·|w|ᵀ + |bias|). It is needed whole only at K = 1, where
# dequantizing, the product, the outer scale and the bias each round once.
ROUNDINGS = 4

_F32 = np.finfo(F32)


@dataclass(frozen=True)
class Accuracy:
    relative_error: float  # in the Frobenius norm, over the finite results
    share_of_bound: float  # of the worst element; inf for a wrong NaN, inf or integer

    @property
    def matches(self) -> bool:
        return self.share_of_bound <= 1

    def __str__(self) -> str:
        return (
            f"{'matches' if self.matches else 'differs from'} float64: relative error "
            f"{self.relative_error:.1e}, worst element at {self.share_of_bound:.1%} of its bound"
        )


@np.errstate(all="ignore")
def compare_with_float64(x: Array, w: Panels, y: Array) -> Accuracy:
    """How well `y` equals x @ w.T, where `x` holds the values that the kernel read."""
    (n, k), m = w.shape, prod(x.shape[:-1])
    inputs = x.astype(np.float64).reshape(m, k)
    squared_error = squared_norm = worst = 0.0
    for rows in row_chunks((n, max(k, m)), PANEL, 1 << 21):
        weights = decode(w.format, unpack(w, rows)).astype(np.float64)
        actual, expected = y.reshape(m, n)[:, rows].astype(np.float64), inputs @ weights.T
        if w.format.is_integer:
            expected = expected.astype(np.int64).astype(np.int32).astype(np.float64)
            shares = np.where(actual == expected, 0, np.inf)
        else:
            unscaled = 0 if w.format.is_plain else w.format.largest_element
            shares = _shares_of_bound(inputs, weights, unscaled, actual, expected)
        finite = np.isfinite(actual) & np.isfinite(expected)
        squared_error += np.square(actual - expected).sum(where=finite)
        squared_norm += np.square(expected).sum(where=finite)
        worst = max(worst, shares.max(initial=0))
    relative = np.sqrt(np.divide(squared_error, squared_norm)) if squared_error else 0
    return Accuracy(float(relative), float(worst))


def _shares_of_bound(x: Array, w: Array, unscaled: float, actual: Array, expected: Array) -> Array:
    """`unscaled` is the largest element that may be summed before its scale applies."""
    k = x.shape[1]
    abs_x, abs_w = (np.where(np.isfinite(each), np.abs(each), 0) for each in (x, w))
    magnitude = abs_x @ abs_w.T
    # A product may underflow before its scale, which is at most about the largest weight, lifts it.
    underflow = float(_F32.smallest_subnormal) * (
        abs_w.max(axis=1, initial=1) + abs_x.sum(1)[:, None]
    )
    bound = ROUNDINGS * max(k, 1) * (2.0**-24 * magnitude + underflow)
    shares = np.nan_to_num(np.abs(actual - expected) / bound, nan=np.inf, posinf=np.inf)

    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    peak = np.maximum(magnitude + bound, unscaled * abs_x.sum(axis=1, keepdims=True))
    overflowed = (peak > float(_F32.max)) & ~np.isfinite(actual) & ~np.isnan(expected)
    return np.where(same | overflowed, 0, shares)
