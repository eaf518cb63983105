"""A format's planes as ordinary arrays, and the values that they stand for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from tilewright.errors import Error
from tilewright.formats.arrays import as_array, dense, is_float, is_whole, padded
from tilewright.formats.dtypes import BF16, F16, F32, F64, U8, Array, DType, float_info
from tilewright.formats.float_mode import default_float_mode
from tilewright.formats.record import WHOLE, Format, Plane, evaluate

# Each plane by name, as [rows, tiles along K]. A tile of several rows is repeated for each.
Parts: TypeAlias = dict[str, Array]

# Kernels multiply by a float64 scale as a float32, which below this has too few bits to stand for
# it. The reciprocal of every float32 is above it.
_SMALLEST_FLOAT64_SCALE = 2.0**-128


def rows_of(parts: Parts, rows: slice) -> Parts:
    return {name: array[rows] for name, array in parts.items()}


@default_float_mode()
@np.errstate(all="ignore")
def decode(format: Format, parts: Parts, dtype: DType = F32) -> Array:
    """The values, of which float32 may round the last operation."""
    (n, k), block = parts["elements"].shape, format.block
    blocks = padded(parts["elements"], 1, block).reshape(n, format.blocks(k), block)

    def read(plane: Plane) -> Array:
        if plane.name == "elements":
            return blocks.astype(dtype)
        side = parts[plane.name].astype(F64 if plane.type == F64 else dtype)
        if block < plane.columns < WHOLE:
            side = side.repeat(plane.columns // block, 1)[:, : blocks.shape[1]]
        return side[:, :, None]

    values: Array = evaluate(format.unscaled, read)
    factors = [evaluate(each, read) for each in (format.block_factor, format.row_factor) if each]
    if factors:
        values *= _combined(*factors) if len(factors) > 1 else factors[0]
    return values.reshape(n, blocks.shape[1] * block)[:, :k]


def _combined(block_factors: Array, row_factors: Array) -> Array:
    """Both as one, rounded to float32 as NVFP4's makers do if that is a normal number.

    This serves the makers who divide too. An E4M3 over a float32 is never within 2^-49 of a tie of
    float32, so multiplying by the float64 reciprocal rounds to the very same quotient.
    """
    exact = block_factors.astype(F64) * row_factors
    rounded = exact.astype(F32)
    return np.where(np.isfinite(rounded) & (abs(rounded) >= np.finfo(F32).tiny), rounded, exact)


def by_rows(plane: Plane, array: Array, n: int, k: int) -> Array:
    """From the shape that users see to that of `Parts`."""
    if plane.rows == WHOLE:
        return np.broadcast_to(array, (n, plane.across(k)))
    tiles = array.reshape(len(array), plane.across(k))
    return tiles if plane.rows == 1 else tiles.repeat(plane.rows, 0)[:n]


def by_tiles(plane: Plane, array: Array, first_row: int = 0) -> Array:
    """Of some rows of `Parts`, those at which a tile starts."""
    return array[-first_row % plane.rows :: plane.rows]


@default_float_mode()
def checked_sides(
    format: Format, shape: tuple[int, int], given: Mapping[str, object]
) -> tuple[Format, Parts]:
    """A user's or a file's side planes, and the variant of the format that holds them."""
    format, (n, k) = format.general, shape
    check_k(format, k)
    arrays = {name: value for name, value in given.items() if value is not None}
    for name in arrays.keys() - {plane.name for plane in format.side_planes}:
        raise Error(f"{format.name} has no {name}")
    planes, parts = [], {}
    for plane in format.side_planes:
        if plane.name not in arrays:
            if plane.default is None:
                raise Error(f"{format.name} needs {plane.name}")
            continue
        array = checked_numbers(plane, arrays[plane.name])
        if plane.columns == WHOLE and array.shape in ((), (1,), (n, 1)):
            is_one = array.size == 1 and plane.rows == WHOLE
            array = array.reshape(()) if is_one else np.broadcast_to(array.reshape(-1), (n,))
        held = replace(plane, type=array.dtype)
        if array.shape != held.shape(n, k):
            held = replace(held, rows=1)
        if array.shape != held.shape(n, k):
            raise Error(
                f"{format.name} elements of shape {shape} need {plane.name} of shape "
                f"{plane.shape(n, k)}, not {array.shape}"
            )
        planes.append(held)
        parts[plane.name] = by_rows(held, array, n, k)
    return format.variant(planes), parts


def check_k(format: Format, k: int) -> None:
    if k % format.k_multiple:
        raise Error(f"{format.name} needs a K that is a multiple of {format.k_multiple}, not {k}")


def checked_numbers(plane: Plane, value: object) -> Array:
    """In one of the plane's types. One of a byte may also come as uint8 codes."""
    array, type, what = as_array(value, plane.name), plane.type, plane.name
    if what != "elements" and type in (BF16, F16, F32, F64):
        return _checked_scales(plane, array, is_whole(value))
    if type == U8 and array.dtype.kind in "iu" and (plane.bits < 8 or what != "elements"):
        if array.min(initial=0) < 0 or int(array.max(initial=0)) >= 1 << plane.bits:
            raise Error(f"{what} must be from 0 to {(1 << plane.bits) - 1}")
        return array.astype(U8, copy=False)
    is_byte = type.itemsize == 1
    if array.dtype.type is not type.type and not (is_byte and array.dtype == U8):
        codes = " (or uint8 codes)" if is_byte else ""
        raise Error(f"{what} must have dtype {type}{codes}, not {array.dtype}")
    if not is_byte:
        return array
    bits = 8 if type.kind in "iu" else float_info(type).bits
    if (largest := int(array.view(U8).max(initial=0))) >> bits:
        raise Error(f"{what} holds the code {largest}: give one {bits}-bit code per byte")
    return array.view(type)


@np.errstate(all="ignore")
def _checked_scales(plane: Plane, array: Array, is_whole_number: bool) -> Array:
    if not is_float(array) and not (is_whole_number and array.dtype.kind in "iu"):
        raise Error(f"{plane.name} must be floating point, not {array.dtype}")
    given = np.dtype(array.dtype.type)
    scales = dense(array, given if given in plane.narrower else plane.kernel_type)
    if np.isinf(scales).any():
        raise Error(f"{plane.name} must not be infinite")
    if plane.type == F64:
        return np.where(abs(array) < _SMALLEST_FLOAT64_SCALE, scales, dense(array, F64))
    if plane.type == F16 and given != F16 and not np.array_equal(scales, array, equal_nan=True):
        raise Error(f"{plane.name} must be exact in float16")
    return scales


def column_order(format: Format, k: int, g_idx: object) -> Array | None:
    """The columns sorted by their group, as GPTQ's `g_idx` gives it. None if they already are."""
    if g_idx is None:
        return None
    groups = as_array(g_idx, "g_idx")
    if not format.block_planes:
        raise Error(f"{format.name} has no groups, so it has no g_idx")
    if groups.dtype.kind not in "iu" or groups.shape != (k,):
        raise Error(f"g_idx must be {k} integers, not {groups.dtype} of shape {groups.shape}")
    return sorted_by_group(groups, format.block)


def sorted_by_group(groups: Array, size: int) -> Array | None:
    order, k = np.argsort(groups, kind="stable"), len(groups)
    if not np.array_equal(groups[order], np.arange(k) // size):
        raise Error(f"g_idx must give each group its {size} columns")
    return None if np.array_equal(order, np.arange(k)) else order
