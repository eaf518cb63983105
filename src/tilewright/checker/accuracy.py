"""Holding a linear layer's result against float64."""

from dataclasses import dataclass
from math import prod

import numpy as np

from tilewright.checker.epilogues import finished, finished_bound
from tilewright.formats.arrays import row_chunks
from tilewright.formats.dtypes import BF16, E4M3, F16, F32, F64, I32, Array, DType, float_info
from tilewright.formats.float_mode import default_float_mode
from tilewright.formats.panels import PANEL, Panels, unpack
from tilewright.formats.parts import Parts, decode
from tilewright.formats.record import Format, factors_of, planes_in
from tilewright.isa.nvidia.accumulation import CHIPS, SHORT_SUM

# The c of the bound c·K·2^-24·(|x|·|w|ᵀ + |bias|). K counts as at least 2, since with nvfp4
# dequantizing, the scales, the product and the bias round up to seven times.
ROUNDINGS = 4

_F32 = np.finfo(F32)
_AT_ONCE = 1 << 20  # elements of x, w or y


@dataclass(frozen=True)
class Accuracy:
    relative_error: float  # in the Frobenius norm, over the finite results
    fraction_of_bound: float  # of the worst element; inf for a wrong NaN, inf or integer

    @property
    def matches(self) -> bool:
        return self.fraction_of_bound <= 1

    def __str__(self) -> str:
        return (
            f"{'matches' if self.matches else 'differs from'} float64: relative error "
            f"{self.relative_error:.1e}, worst element at {self.fraction_of_bound:.1%} of its bound"
        )


@default_float_mode()
@np.errstate(all="ignore")
def compare_with_float64(
    x: Array,
    w: Panels,
    y: Array,
    roundings: int = ROUNDINGS,
    *,
    epilogue: str | None = None,
    quantizes_x: bool = False,
    flushes: bool = False,
    has_16_bit_factors: bool = False,
    has_short_sums: bool = False,
) -> Accuracy:
    """How well `y` equals epilogue(x @ w.T), where `x` holds the values that the kernel read.

    `quantizes_x` says that the kernel summed blocks in integers.
    With `flushes`, the kernel takes subnormal factors and sums for zero.
    `has_16_bit_factors` allows for how a GPU holds and sums f16 and bf16 values near zero.
    `has_short_sums` allows for the bits that `wgmma` drops from sums of fp8 products.
    """
    (n, k), m = w.shape, prod(x.shape[:-1])
    x, y = x.reshape(m, k), y.reshape(m, n)
    x = x if w.order is None else x[:, w.order]
    squared_error = squared_norm = worst = 0.0
    for columns in row_chunks((n, k), PANEL, _AT_ONCE):
        parts = unpack(w, columns)
        weights = decode(w.format, parts).astype(F64)
        if (infinite := np.isinf(weights)).any():  # maybe only for want of range
            weights[infinite] = decode(w.format, parts, F64)[infinite]
        terms = _terms(w.format, parts, weights) if quantizes_x else weights
        for rows in row_chunks((m, max(weights.shape)), 1, _AT_ONCE):
            inputs, actual = x[rows].astype(F64), y[rows, columns].astype(F64)
            sums = inputs @ weights.T
            if w.format.is_integer:
                sums = sums.astype(np.int64).astype(np.int32).astype(F64)
                bound, may_overflow = 2.0**-24 * np.abs(sums), np.zeros(sums.shape, bool)
            else:
                bound = _bound(inputs, terms, w.format, parts, roundings, has_16_bit_factors)
                if has_short_sums:
                    bound += _dropped_bits(inputs, weights)
                if flushes:
                    sums, bound = _flushed(inputs, weights, sums, bound, roundings)
                may_overflow = _may_overflow(inputs, terms, w.format, bound) & ~np.isnan(sums)
            expected = finished(epilogue, sums)
            if y.dtype == I32:
                fractions = np.where(actual == expected, 0, np.inf)
            else:
                bound = finished_bound(epilogue, y.dtype, sums, bound)
                fractions = _fractions_of_bound(actual, expected, bound, y.dtype)
                # relu hides a sum that has overflowed to -inf.
                overflowed = ~np.isfinite(actual) | (actual == 0) & (epilogue == "relu")
                fractions[may_overflow & overflowed] = 0
            finite = np.isfinite(actual) & np.isfinite(expected)
            squared_error += np.square(actual - expected).sum(where=finite)
            squared_norm += np.square(expected).sum(where=finite)
            worst = max(worst, fractions.max(initial=0))
    relative = np.sqrt(np.divide(squared_error, squared_norm)) if squared_error else 0
    return Accuracy(float(relative), float(worst))


def _terms(format: Format, parts: Parts, weights: Array) -> Array:
    """|scale × element| + |minimum|, where an integer kernel sums the two apart."""
    if format.affine is None or format.affine.minimum is None:
        return weights
    # Elements of 0 leave the negated minimum.
    minimum = -decode(format, {**parts, "elements": np.zeros_like(parts["elements"])}, F64)
    terms: Array = np.abs(weights + minimum) + np.abs(minimum)
    return terms


def _bound(
    x: Array, w: Array, format: Format, parts: Parts, roundings: int, has_16_bit_factors: bool
) -> Array:
    abs_x, abs_w = _finite_magnitudes(x), _finite_magnitudes(w)
    sum_x, decoding = abs_x.sum(axis=1, keepdims=True), 0.0
    if has_16_bit_factors and format.row_factor is None:
        info = float_info(F16 if format.element == F16 else BF16)
        # Products are aligned by their stored exponents, and a subnormal has that of `tiny`.
        abs_x, abs_w = (np.where(a > 0, a.clip(float(info.tiny), None), 0) for a in (abs_x, abs_w))
        decoding = 0.0 if format.is_plain else float(info.smallest_subnormal)
    underflow = float(_F32.smallest_subnormal) * (_lift(format, parts) + sum_x)
    each = 2.0**-24 * (abs_x @ abs_w.T) + underflow
    bound: Array = roundings * max(x.shape[1], 2) * each + decoding * sum_x
    return bound


def _dropped_bits(x: Array, w: Array) -> Array:
    """Each term of a step, and its result, may lose a unit in the last place of the largest."""
    chip, info = CHIPS["h100"]["e4m3"], float_info(E4M3)
    x, w = (np.where(np.isfinite(each), each, 0) for each in (x, w))
    # A subnormal factor is aligned as the smallest normal one is, and its row's scale applies.
    lowest = float(info.tiny) / float(info.max)
    x_floor, w_floor = (lowest * np.abs(each).max(axis=1, initial=0) for each in (x, w))
    lost = np.zeros((len(x), len(w)))
    for start in range(0, x.shape[1], chip.group):
        if start % SHORT_SUM == 0:
            total, lost_before = np.zeros_like(lost), lost.copy()
        a, b = x[:, start : start + chip.group], w[:, start : start + chip.group]
        products = np.outer(
            np.abs(a).max(axis=1).clip(x_floor), np.abs(b).max(axis=1).clip(w_floor)
        )
        largest = np.maximum(products, np.abs(total) + (lost - lost_before))
        total += a @ b.T
        lost += 2.0**-chip.fraction_bits * ((chip.group + 2) * largest + np.abs(total))
    return lost


def _flushed(x: Array, w: Array, sums: Array, bound: Array, roundings: int) -> tuple[Array, Array]:
    """The sums and their bound, for a kernel that takes subnormal numbers for zero."""
    abs_x, abs_w = _finite_magnitudes(x), _finite_magnitudes(w)
    lost = _subnormals(abs_x) @ abs_w.T + abs_x @ _subnormals(abs_w).T
    bound = bound + lost + roundings * x.shape[1] * float(_F32.smallest_normal)
    zero_times_inf = _subnormals(abs_x) @ np.isinf(w).T + np.isinf(x) @ _subnormals(abs_w).T
    return np.where(zero_times_inf > 0, np.nan, sums), bound


def _may_overflow(x: Array, w: Array, format: Format, bound: Array) -> Array:
    """By the largest intermediate, whether scales apply to the weights or to sums."""
    abs_x, abs_w = _finite_magnitudes(x), _finite_magnitudes(w)
    unscaled = _largest_unscaled(format) * abs_x.sum(axis=1, keepdims=True)
    peak = np.maximum(abs_x @ abs_w.T + bound, unscaled)
    peak = np.maximum(peak, abs_w.max(axis=1, initial=0))
    return np.asarray(peak > float(_F32.max))


def _fractions_of_bound(actual: Array, expected: Array, bound: Array, output: DType) -> Array:
    fractions = np.nan_to_num(np.abs(actual - expected) / bound, nan=np.inf, posinf=np.inf)
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    is_out_of_range = np.sign(actual) * expected + bound > float(float_info(output).max)
    return np.where(same | np.isinf(actual) & is_out_of_range, 0, fractions)


def _subnormals(magnitudes: Array) -> Array:
    return np.where(magnitudes < float(_F32.smallest_normal), magnitudes, 0)


def _lift(format: Format, parts: Parts) -> Array:
    """By how much each row's scales may enlarge what was lost to underflow before they apply."""
    lift = np.ones(len(parts["elements"]))
    for plane in (p for each in factors_of(format.value)[1:] for p in planes_in(each)):
        lift *= _finite_magnitudes(parts[plane.name].astype(F64)).max(axis=1, initial=1)
    return lift


def _largest_unscaled(format: Format) -> float:
    """The largest weight that may be summed before its last scale applies."""
    if format.block_factor and format.row_factor:
        return format.largest_element * float(float_info(format.planes["scales"].type).max)
    return 0 if format.is_plain else format.largest_element


def _finite_magnitudes(values: Array) -> Array:
    return np.where(np.isfinite(values), np.abs(values), 0)
