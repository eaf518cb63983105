"""Choosing scales and rounding elements."""

from collections.abc import Callable, Iterator
from math import frexp
from typing import Any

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
    F16,
    F32,
    FLOAT_FORMATS,
    U8,
    Array,
    Format,
    OuterScale,
    float_info,
)
from tilewright.formats.float_mode import default_float_mode
from tilewright.formats.narrowing import magnitude_bits, narrowed, widened
from tilewright.formats.panels import pack
from tilewright.formats.parts import Parts, decode
from tilewright.formats.weights import Weights

_E8M0_BIAS = 127
_E8M0_NAN = 255
_TILE, _TILE_WIDTH = 1 << 17, 1 << 13  # elements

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


@default_float_mode()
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
        tensor_amax = _finite_amax(matrix.T if np.isfortran(matrix) else matrix).max(initial=0)

    def read(rows: slice) -> Parts:
        return _encode(chosen, matrix[rows], rounds_up, tensor_amax)

    return Weights(pack(chosen, matrix.shape, read))


@default_float_mode()
def round_activations(x: Array, format: Format) -> Array:
    """The float32 matrix `x` rounded to `format`. Each row is scaled on its own."""
    result = allocate(x.shape, F32)
    for rows in row_chunks(x.shape):
        result[rows] = decode(format, encode_activations(x[rows], format))
    return result


def encode_activations(x: Array, format: Format) -> Parts:
    """The elements and scales behind `round_activations`."""
    return _encode(format, x, SCALE_ROUNDINGS["floor"], None)


@np.errstate(all="ignore")
def _encode(format: Format, matrix: Array, rounds_up: RoundsUp, tensor_amax: float | None) -> Parts:
    n, k = matrix.shape
    if format.element == F32:
        return Parts(dense(matrix, F32))
    if matrix.size <= _TILE:
        matrix = _as_f32(matrix)  # once for both passes
    elements = np.empty((n, k), format.element)
    scales = row_scales = None
    if format.block_scale is not None:
        scales = np.empty((n, format.blocks(k)), format.block_scale)
    if format.outer_scale is not None:
        amax = _finite_amax(matrix) if tensor_amax is None else np.full(n, tensor_amax, F32)
        row_scales = outer_scales(format, amax)

    for rows, columns, values in _tiles(matrix):
        if row_scales is not None:
            values = values / row_scales[rows, None]
        if scales is not None:
            blocks = slice(columns.start // format.block, format.blocks(columns.stop))
            values, scales[rows, blocks] = _scaled_blocks(format, values, rounds_up)
        # With no block to spoil, NaN and inf stay in their own element. E4M3 turns inf into NaN.
        elements[rows, columns] = narrowed(values, format.element, saturate=not format.is_plain)
    global_scale = None if row_scales is None or tensor_amax is None else float(row_scales[0])
    return Parts(elements, scales, row_scales, global_scale)


def _tiles(matrix: Array) -> Iterator[tuple[slice, slice, Array]]:
    """Pieces of whole blocks as float32, so that temporaries stay small whatever the shape."""
    n, k = matrix.shape
    for rows in row_chunks((n, min(k, _TILE_WIDTH)), 1, _TILE):
        for start in range(0, k, _TILE_WIDTH):
            columns = slice(start, min(start + _TILE_WIDTH, k))
            yield rows, columns, _as_f32(matrix[rows, columns])


def _as_f32(tile: Array) -> Array:
    if abs(tile.strides[0]) < abs(tile.strides[1]):
        tile = tile.copy("K")  # transposing is several times quicker within the cache
    if tile.dtype == F16:
        return widened(tile)
    with np.errstate(all="ignore"):
        return tile.astype(F32, "C", copy=False)


def _scaled_blocks(format: Format, values: Array, rounds_up: RoundsUp) -> tuple[Array, Array]:
    """The values over their blocks' scales, and those scales."""
    n, k = values.shape
    blocks = padded(values, 1, format.block).reshape(-1, format.block)
    largest = magnitude_bits(blocks).reshape(-1)
    while len(largest) > len(blocks):  # NumPy is slow to reduce a short axis
        largest = np.maximum(largest[::2], largest[1::2])
    amax = largest.view(F32)
    spoilt = np.flatnonzero(~np.isfinite(amax))

    assert format.block_scale is not None
    if format.block_scale == E8M0:
        scales = _e8m0_codes(format, amax, rounds_up).astype(U8).view(E8M0)
    else:
        smallest = np.float32(float_info(format.block_scale).smallest_subnormal)
        wanted = np.maximum(amax / format.largest_element, smallest)
        scales = narrowed(wanted, format.block_scale, saturate=True)
    scales[spoilt] = np.nan

    scaled = blocks / (widened(scales) * np.float32(format.unit))[:, None]
    scaled[spoilt] = 0
    return scaled.reshape(n, -1)[:, :k], scales.reshape(n, -1)


def _e8m0_codes(format: Format, amax: Array, rounds_up: RoundsUp) -> Array:
    fraction, exponent = np.frexp(amax)
    _, top_exponent = frexp(format.largest_element * format.unit)
    power = exponent - top_exponent + rounds_up(2 * fraction, format)
    return np.where(amax == 0, 0, (power + _E8M0_BIAS).clip(0, _E8M0_NAN - 1))


def outer_scales(format: Format, amax: Any, xp: Any = np) -> Any:
    """The float32 scales that map each `amax` to the top of the format's range.

    `xp` is NumPy, or torch for a tensor.
    """
    one, top = xp.ones_like(amax), xp.full_like(amax, format.largest_element)
    if format.block_scale is not None:
        top *= float(float_info(format.block_scale).max)
    scales = amax / top
    # A subnormal scale that was rounded down would clip badly, and a huge one that was rounded up
    # would decode to inf.
    scales = xp.where(scales < float(np.finfo(F32).tiny), xp.nextafter(scales, one), scales)
    scales = xp.where(xp.isinf(scales * top), xp.nextafter(scales, one), scales)
    return xp.where(amax == 0, one, scales)


def _finite_amax(matrix: Array) -> Array:
    """Of each row."""
    amax = np.zeros(len(matrix), F32)
    for rows, _, values in _tiles(matrix):
        largest = magnitude_bits(values).max(axis=1).view(F32)
        if not np.isfinite(largest).all():
            largest = np.abs(values).max(axis=1, initial=0, where=np.isfinite(values))
        amax[rows] = np.maximum(amax[rows], largest)
    return amax
