"""Choosing scales and rounding elements."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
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
from tilewright.formats.catalog import FLOAT_FORMATS, MADE_FORMATS
from tilewright.formats.dtypes import BF16, E4M3, E8M0, F16, F32, U8, Array, float_info
from tilewright.formats.float_mode import default_float_mode
from tilewright.formats.narrowing import magnitude_bits, narrowed, widened
from tilewright.formats.panels import pack
from tilewright.formats.parts import Parts, decode
from tilewright.formats.record import WHOLE, Format, Plane, evaluate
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


def quantize(array: ArrayLike, format: str, *, scale_rounding: str = "floor") -> Weights:
    """Round a float matrix [N, K] to `format`.

    `scale_rounding` is floor, ceil, even or rceil. It picks the power-of-two scales of the MX
    formats, and has no effect on the others.
    """
    return quantize_up_to(0, array, format, scale_rounding)


@default_float_mode()
def quantize_up_to(
    amax: float, array: ArrayLike, format: str, scale_rounding: str = "floor"
) -> Weights:
    """`quantize`, with any global scale made to reach `amax`, so that matrices can share it."""
    chosen = as_made(made_format("format", format))
    rounds_up = choose("scale_rounding", scale_rounding, SCALE_ROUNDINGS)
    matrix = as_matrix(array, "the array to quantize")
    if not is_float(matrix):
        raise Error(f"the array to quantize has dtype {matrix.dtype}: use {FLOAT_DTYPE_NAMES}")

    tensor_amax = max(amax, largest_magnitude(matrix)) if has_global_scale(format) else None

    def read(rows: slice) -> Parts:
        return _encode(chosen, matrix[rows], rounds_up, tensor_amax)

    return Weights(pack(chosen, matrix.shape, read))


def has_global_scale(format: str) -> bool:
    factor = as_made(made_format("format", format)).row_factor
    return factor is not None and factor.rows == WHOLE


@default_float_mode()
def largest_magnitude(matrix: Array) -> float:
    """Of the finite values."""
    return float(_finite_amax(matrix.T if np.isfortran(matrix) else matrix).max(initial=0))


def made_format(what: str, name: object) -> Format:
    """The format of this name, if floats can be rounded to it."""
    if isinstance(name, str) and name.lower() in FLOAT_FORMATS.keys() - MADE_FORMATS.keys():
        raise Error(
            f"{name} weights can be loaded, but not made: choose from {', '.join(MADE_FORMATS)}"
        )
    return choose(what, name, MADE_FORMATS)


@cache
def as_made(format: Format) -> Format:
    """The variant that `quantize` gives."""
    planes = (plane for plane in format.general.side_planes if plane.default is None)
    return format.variant(replace(p, type=(*p.narrower, p.type)[0]) for p in planes)


@cache
def as_activations(format: Format) -> Format:
    """The variant in which each row is scaled on its own."""
    return format.variant(replace(plane, rows=1) for plane in as_made(format).side_planes)


@default_float_mode()
def round_activations(x: Array, format: Format) -> Array:
    """The float32 matrix `x` rounded to `format`. Each row is scaled on its own."""
    result = allocate(x.shape, F32)
    for rows in row_chunks(x.shape):
        result[rows] = decode(as_activations(format), encode_activations(x[rows], format))
    return result


def encode_activations(x: Array, format: Format) -> Parts:
    """The elements and scales behind `round_activations`."""
    return _encode(as_activations(format), x, SCALE_ROUNDINGS["floor"], None)


@np.errstate(all="ignore")
def _encode(format: Format, matrix: Array, rounds_up: RoundsUp, tensor_amax: float | None) -> Parts:
    n, k = matrix.shape
    if format.element == F32:
        return {"elements": dense(matrix, F32)}
    if matrix.size <= _TILE:
        matrix = _as_f32(matrix)  # once for both passes
    parts = {name: np.empty((n, p.across(k)), p.type) for name, p in format.planes.items()}
    row_scales = None
    if format.row_factor:
        amax = _finite_amax(matrix) if tensor_amax is None else np.full(n, tensor_amax, F32)
        row_scales = outer_scales(format, amax)[:, None]
        parts[format.row_factor.name][...] = row_scales

    for rows, columns, values in _tiles(matrix, format.tile_rows):
        if row_scales is not None:
            values = values / row_scales[rows]
        if format.block_planes:
            blocks = slice(columns.start // format.block, format.blocks(columns.stop))
            values, scales = _scaled_blocks(format, values, rounds_up)
            parts["scales"][rows, blocks] = scales.reshape(len(values), -1)
        elif format.row_factor and format.has_integer_elements:  # which cannot hold NaN or inf
            is_finite = np.isfinite(values)
            parts[format.row_factor.name][rows][~is_finite.all(axis=1)] = np.nan
            values = np.where(is_finite, values, 0)
        # With no block to spoil, NaN and inf stay in their own element. E4M3 turns inf into NaN.
        elements = narrowed(values, format.element, saturate=not format.is_plain)
        parts["elements"][rows, columns] = elements
    return parts


def _tiles(matrix: Array, tile_rows: int = 1) -> Iterator[tuple[slice, slice, Array]]:
    """Pieces of whole blocks as float32, so that temporaries stay small whatever the shape."""
    n, k = matrix.shape
    for rows in row_chunks((n, min(k, _TILE_WIDTH)), tile_rows, _TILE):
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
    """The values as elements that are still to be rounded, and each block's scale."""
    (n, k), plane = values.shape, format.planes["scales"]
    blocks = padded(values, 1, format.block).reshape(-1, format.block)
    amax = _reduced(np.maximum, magnitude_bits(blocks)).view(F32)
    spoilt = np.flatnonzero(~np.isfinite(amax))
    if plane.type == E8M0:
        scales = _e8m0_codes(format, amax, rounds_up).astype(U8).view(E8M0)
    elif plane.type == E4M3:
        smallest = np.float32(float_info(E4M3).smallest_subnormal)
        wanted = np.maximum(amax / format.largest_element, smallest)
        scales = narrowed(wanted, E4M3, saturate=True)
    elif format.has_integer_elements:
        elements, scales = _integer_blocks(format, blocks, amax, spoilt)
        return elements.reshape(n, -1)[:, :k], scales
    else:  # its elements hold their own NaN and inf
        scales = outer_scales(format, _tile_amax(plane, _finite_amax(blocks).reshape(n, -1)))
        return (blocks / scales.reshape(-1, 1)).reshape(n, -1)[:, :k], scales
    scales[spoilt] = np.nan
    scaled = blocks / (widened(scales) * np.float32(format.unit))[:, None]
    scaled[spoilt] = 0
    return scaled.reshape(n, -1)[:, :k], scales


def _integer_blocks(
    format: Format, blocks: Array, amax: Array, spoilt: Array
) -> tuple[Array, Array]:
    """The codes and the scales. No value is further than half a step from its code."""
    assert format.affine is not None
    zero = np.float32(evaluate(format.affine.zero_point, lambda plane: plane.default))
    top = np.float32(format.largest_element)
    wanted, is_flipped = amax / top, np.zeros(len(amax), bool)
    if zero:  # There is one more code below it than above, which goes to the greater magnitude.
        low, high = _reduced(np.minimum, blocks), _reduced(np.maximum, blocks)
        wanted = np.maximum(amax / zero, np.minimum(-low, high) / (top - zero + np.float32(0.5)))
        is_flipped = high > -low
    bits = (np.maximum(magnitude_bits(wanted), 1) + 0xFFFF) & 0xFFFF0000  # rounded up to a bf16
    scales = np.where(amax == 0, np.float32(1), bits.view(F32))
    scales[is_flipped] *= -1
    scales[spoilt] = np.nan
    steps = np.rint(blocks / scales[:, None])
    steps[spoilt] = 0
    if amax.max(initial=0, where=np.isfinite(amax)) > np.finfo(F32).max / 2:
        steps -= np.sign(steps) * np.isinf(steps * scales[:, None])  # so that none decodes to inf
    return (steps + zero).clip(None, top), scales.astype(BF16)


def _reduced(combine: np.ufunc, blocks: Array) -> Array:
    """Each row, by halves: NumPy is slow to reduce a short axis."""
    flat = blocks.reshape(-1)
    while len(flat) > len(blocks):
        flat = combine(flat[::2], flat[1::2])
    return flat


def _tile_amax(plane: Plane, amax: Array) -> Array:
    """From that of each row's blocks, and in the same shape."""
    tiles = np.maximum.reduceat(amax, np.arange(0, len(amax), plane.rows))
    return tiles.repeat(plane.rows, axis=0)[: len(amax)]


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
    if format.row_factor and format.block_factor:
        top *= float(float_info(format.planes["scales"].type).max)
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
