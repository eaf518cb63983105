"""Elements and scales as ordinary arrays, and the values that they stand for."""

from dataclasses import dataclass

import numpy as np

from tilewright.errors import Error
from tilewright.formats.arrays import as_array, as_matrix, dense, is_float, is_whole
from tilewright.formats.catalog import F32, F64, U8, Array, DType, Format, OuterScale, float_info
from tilewright.formats.float_mode import default_float_mode

# Kernels multiply by the global scale as a float32, which below this has too few bits to stand for
# a float64. The reciprocal of every float32 is above it.
_SMALLEST_FLOAT64_SCALE = 2.0**-128


@dataclass(frozen=True)
class Parts:
    elements: Array  # [N, K]
    block_scales: Array | None = None  # [N, blocks]
    row_scales: Array | None = None  # [N] float32; a tensor's scale is repeated for each row
    global_scale: float | None = None  # a tensor's scale, before it was rounded to float32

    def __getitem__(self, rows: slice) -> "Parts":
        blocks, outer = (s if s is None else s[rows] for s in (self.block_scales, self.row_scales))
        return Parts(self.elements[rows], blocks, outer, self.global_scale)


@default_float_mode()
def decode(format: Format, parts: Parts, dtype: DType = F32) -> Array:
    """The values. In float32 only an outer scale causes rounding, or leaving the range."""
    with np.errstate(all="ignore"):
        values = parts.elements.astype(dtype)
        if parts.block_scales is not None:
            scales = parts.block_scales.astype(F32) * np.float32(format.unit)
            if parts.row_scales is not None:
                scales = _combined(scales, parts.global_scale or parts.row_scales[:, None])
            values *= np.repeat(scales, format.block, axis=1)[:, : values.shape[1]]
        elif parts.row_scales is not None:
            values *= parts.row_scales[:, None]
    return values


def _combined(block_scales: Array, outer: Array | float) -> Array:
    """Both scales as one, rounded to float32 as NVFP4's makers do if that is a normal number.

    This serves the makers who divide too. An E4M3 over a float32 is never within 2^-49 of a tie of
    float32, so multiplying by the float64 reciprocal rounds to the very same quotient.
    """
    exact = block_scales.astype(F64) * outer
    rounded = exact.astype(F32)
    return np.where(np.isfinite(rounded) & (abs(rounded) >= np.finfo(F32).tiny), rounded, exact)


@default_float_mode()
def checked_parts(format: Format, elements: object, scales: object, global_scale: object) -> Parts:
    """A user's arrays as the parts of `format`."""
    codes = _typed(as_matrix(elements, "elements"), format.element, "elements")
    n, k = codes.shape
    needs = {
        "scales": (scales, not format.is_plain),
        "global_scale": (global_scale, format.outer_scale is OuterScale.TENSOR),
    }
    for name, (given, needed) in needs.items():
        if needed != (given is not None):
            raise Error(f"{format.name} {'needs' if needed else 'has no'} {name}")

    if format.is_plain:
        return Parts(codes)
    if format.block_scale is None:
        return Parts(codes, row_scales=_row_scales(scales, "scales", n, [(n,), (n, 1), (), (1,)]))
    block_scales = _typed(as_matrix(scales, "scales"), format.block_scale, "scales")
    if block_scales.shape != (n, format.blocks(k)):
        raise Error(
            f"{format.name} elements of shape {codes.shape} need scales of shape "
            f"{(n, format.blocks(k))}, not {block_scales.shape}"
        )
    if global_scale is None:
        return Parts(codes, block_scales)
    row_scales = _row_scales(global_scale, "global_scale", n, [(), (1,)])
    exact = dense(as_array(global_scale, "global_scale"), F64).item()
    if abs(exact) < _SMALLEST_FLOAT64_SCALE:
        exact = float(np.float32(exact))
    return Parts(codes, block_scales, row_scales, exact)


def _typed(array: Array, dtype: DType, what: str) -> Array:
    """An array of `dtype`, from one of that type or from its one-byte codes."""
    is_byte = dtype.itemsize == 1
    if array.dtype.type is not dtype.type and not (is_byte and array.dtype == U8):
        codes = " (or uint8 codes)" if is_byte else ""
        raise Error(f"{what} must have dtype {dtype}{codes}, not {array.dtype}")
    if not is_byte:
        return array
    bits = 8 if dtype.kind in "iu" else float_info(dtype).bits
    if (largest := int(array.view(U8).max(initial=0))) >> bits:
        raise Error(f"{what} holds the code {largest}: give one {bits}-bit code per byte")
    return array.view(dtype)


def _row_scales(value: object, what: str, n: int, shapes: list[tuple[int, ...]]) -> Array:
    array = as_array(value, what)
    if not is_float(array) and not (is_whole(value) and array.dtype.kind in "iu"):
        raise Error(f"{what} must be floating point, not {array.dtype}")
    if array.shape not in shapes:
        raise Error(f"{what} must have shape {shapes[0]}, not {array.shape}")
    scales = dense(array, F32)
    if np.isinf(scales).any():
        raise Error(f"{what} must not be infinite")
    return np.broadcast_to(scales.reshape(-1), (n,))
