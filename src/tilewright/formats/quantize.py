"""Choosing scales and rounding elements."""

from collections.abc import Callable
from math import frexp

import numpy as np
from numpy.typing import ArrayLike

from tilewright.errors import Error, choose
from tilewright.formats.arrays import (
    FLOAT_DTYPE_NAMES,
    allocate,
    as_matrix,
    dense,
    is_float,
    padded,
    row_chunks,
)
from tilewright.formats.catalog import (
    E8M0,
    F32,
    FLOAT_FORMATS,
    U8,
    Array,
    Format,
    OuterScale,
    float_info,
)
from tilewright.formats.panels import pack
from tilewright.formats.parts import Parts, decode
from tilewright.formats.weights import Weights

_E8M0_BIAS = 127
_E8M0_NAN = 255

# Whether a block takes the scale above OCP's, given the significand in [1, 2) of its largest
# magnitude. "even" asks whether that rounds to 2 at the element's precision, and "rceil" whether it
# would saturate.
RoundsUp = Callable[[Array, Format], Array]
SCALE_ROUNDINGS: dict[str, RoundsUp] = {
    "floor": lambda amax, format: np.zeros(amax.shape, bool),
    "ceil": lambda amax, format: amax > 1,
    "even": lambda amax, format: amax >= 2 - format.precision / 2,
    "rceil": lambda amax, format: amax > 2 * frexp(format.largest_element)[0],
}


def quantize(array: ArrayLike, format: str, *, scale_rounding: str = "floor") -> Weights:
    """Round a float matrix [N, K] to `format`.

    `scale_rounding` is floor, ceil, even or rceil. It picks the power-of-two scales of the MX
    formats, and has no effect on the others.
    """
    chosen = choose("format", format, FLOAT_FORMATS)
    rounds_up = choose("scale_rounding", scale_rounding, SCALE_ROUNDINGS)
    matrix = as_matrix(array, "the array to quantize")
    if not is_float(matrix):
        raise Error(f"the array to quantize has dtype {matrix.dtype}: use {FLOAT_DTYPE_NAMES}")

    tensor_amax = None
    if chosen.outer_scale is OuterScale.TENSOR:
        chunks = (dense(matrix[rows], F32) for rows in row_chunks(matrix.shape))
        tensor_amax = max((_finite_amax(chunk).max() for chunk in chunks), default=0.0)

    def read(rows: slice) -> Parts:
        return _encode(chosen, dense(matrix[rows], F32), rounds_up, tensor_amax)

    return Weights(pack(chosen, matrix.shape, read))


def round_activations(x: Array, format: Format) -> Array:
    """The float32 matrix `x` rounded to `format`. Each row is scaled on its own."""
    result = allocate(x.shape, F32)
    for rows in row_chunks(x.shape):
        result[rows] = decode(format, _encode(format, x[rows], SCALE_ROUNDINGS["floor"], None))
    return result


@np.errstate(all="ignore")
def _encode(format: Format, values: Array, rounds_up: RoundsUp, tensor_amax: float | None) -> Parts:
    if format.is_plain:
        return Parts(values.astype(format.element, copy=False))

    row_scales = None
    if format.outer_scale is not None:
        amax = _finite_amax(values) if tensor_amax is None else np.full(len(values), tensor_amax)
        row_scales = _outer_scales(format, amax.astype(F32))
        values = values / row_scales[:, None]
    if format.block_scale is None:
        # With no block to spoil, NaN and inf stay in their own element. E4M3 turns inf into NaN.
        finite = np.where(np.isinf(values), values, _saturated(format, values))
        return Parts(finite.astype(format.element), None, row_scales)

    n, k = values.shape
    blocks = padded(values, 1, format.block).reshape(n, format.blocks(k), format.block)
    amax = np.abs(blocks).max(axis=2)
    spoilt = ~np.isfinite(amax)
    if format.block_scale == E8M0:
        scales = np.where(spoilt, _E8M0_NAN, _e8m0_codes(format, amax, rounds_up)).astype(U8)
        scales = scales.view(E8M0)
    else:
        info = float_info(format.block_scale)
        wanted = (amax / format.largest_element).clip(
            float(info.smallest_subnormal), float(info.max)
        )
        scales = np.where(spoilt, np.nan, wanted).astype(format.block_scale)

    scaled = blocks / (scales.astype(F32) * np.float32(format.unit))[..., None]
    scaled[spoilt] = 0
    elements = _saturated(format, scaled).astype(format.element)
    return Parts(elements.reshape(n, -1)[:, :k], scales, row_scales)


def _saturated(format: Format, values: Array) -> Array:
    """Values that convert to the element type by rounding to nearest even, without overflow."""
    clipped = values.clip(-format.largest_element, format.largest_element)
    return np.rint(clipped) if format.has_integer_elements else clipped


def _e8m0_codes(format: Format, amax: Array, rounds_up: RoundsUp) -> Array:
    fraction, exponent = np.frexp(amax)
    _, top_exponent = frexp(format.largest_element * format.unit)
    power = exponent - top_exponent + rounds_up(2 * fraction, format)
    return np.where(amax == 0, 0, (power + _E8M0_BIAS).clip(0, _E8M0_NAN - 1))


def _outer_scales(format: Format, amax: Array) -> Array:
    """The float32 scales that map each `amax` to the top of the format's range."""
    top = np.float32(format.largest_element)
    if format.block_scale is not None:
        top *= np.float32(float_info(format.block_scale).max)
    scales = amax / top
    # A subnormal scale that was rounded down would clip badly, and a huge one that was rounded up
    # would decode to inf.
    scales = np.where(scales < np.finfo(F32).tiny, np.nextafter(scales, np.float32(1)), scales)
    scales = np.where(np.isinf(scales * top), np.nextafter(scales, np.float32(1)), scales)
    return np.where(amax == 0, np.float32(1), scales)


def _finite_amax(values: Array) -> Array:
    amax: Array = np.abs(values).max(axis=1, initial=0, where=np.isfinite(values))
    return amax
