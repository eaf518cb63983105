"""A tensor's arrays in one layout for all makers, and the format that they are in."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from tilewright.checkpoints.ggml import ggml_tensor
from tilewright.checkpoints.integers import Integers, integer_tensor, signed_bytes
from tilewright.checkpoints.tensors import (
    FLOAT_DTYPES,
    Shape,
    Stored,
    Tensor,
    Unsupported,
    check_global_scale,
    derived,
    plain,
    scaled,
)
from tilewright.errors import Error
from tilewright.formats import dtypes
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import Array

FP8 = {"F8_E4M3": "e4m3", "F8_E5M2": "e5m2"}
E8M0 = ("U8", "F8_E8M0")
BLOCK_FP8 = "fp8_e4m3_b128"
OTHER_BLOCKS = "block-wise FP8 other than E4M3 in 128 × 128 or 1 × 128"
_SCALE_DTYPES = {
    dtypes.E8M0: ("E8M0", E8M0),
    dtypes.E4M3: ("E4M3", ("F8_E4M3",)),
    dtypes.F32: ("float", FLOAT_DTYPES),
}


@dataclass(frozen=True)
class Planes:
    """Elements are floats, FP8, I8, or U8 with the even element in the low nibble.

    Scales multiply.
    """

    elements: Stored
    scales: Stored | None = None
    global_scale: Stored | None = None
    format: str | None = None  # if the maker states it, and dtypes would not tell
    is_transposed: bool | None = None  # stored [..., K, N]; None if that depends on the model
    shape: Shape | None = None  # if the maker states it
    integers: Integers | None = None  # if the elements are words of these
    g_idx: Stored | None = None


def as_tensor(planes: Planes) -> Tensor:
    elements, scales = planes.elements, planes.scales
    if elements.is_gguf:
        return ggml_tensor(elements, planes.global_scale)
    if scales is None:
        return plain(elements)
    if planes.integers or elements.dtype == "I8":
        return integer_tensor(
            planes.integers or Integers(signed_bytes(elements)), scales, planes.g_idx
        )
    format = FORMATS[planes.format or _format_of(elements, scales, planes.global_scale)]
    if format.name == BLOCK_FP8 and scales.dtype in E8M0:
        scales = replace(derived(scales, scales.shape, _powers_of_two), dtype="F32")
    label, allowed = _SCALE_DTYPES[format.planes["scales"].type]
    if scales.dtype not in allowed:
        raise Error(f"its scales do not match: {format.name} needs {label} scales, not {scales}")
    if planes.global_scale and format.name != "nvfp4":
        raise Unsupported(f"{format.name} with a second scale", planes.global_scale)
    bits = 4 if format.bits == 4 else 8  # six bits take a whole byte
    k = prod(elements.shape[-1:]) * 8 // bits
    sides = {"scales": scales}
    if planes.global_scale:
        check_global_scale(planes.global_scale, (*elements.shape[:-1], k))
        sides["global_scale"] = planes.global_scale
    tensor = scaled(format, k, elements, sides, bits=bits)
    if planes.shape not in (None, tensor.shape):
        raise Error(f"its recorded shape is {planes.shape}, but {elements} holds {tensor.shape}")
    return tensor


def _format_of(elements: Stored, scales: Stored, global_scale: Stored | None) -> str:
    columns, blocks = prod(elements.shape[-1:]), prod(scales.shape[-1:])
    if element := FP8.get(elements.dtype):
        if scales.dtype in E8M0 and scales.shape == (*elements.shape[:-1], -(-columns // 32)):
            return f"mxfp8_{element}"
        if element == "e4m3" and _has_blocks_of_128(elements, scales):
            return BLOCK_FP8
        if _is_grid_of_blocks(scales.shape[-2:], elements.shape[-2:]):
            raise Unsupported(OTHER_BLOCKS, scales)
        return f"fp8_{element}"
    if scales.dtype in FLOAT_DTYPES:
        raise Unsupported("packed codes with float scales", scales)
    if global_scale:
        return "nvfp4"
    if columns == 24 * blocks:
        raise Unsupported("packed MXFP6", elements)
    return "mxfp4"


def _powers_of_two(codes: Array) -> Array:
    return np.asarray(codes.view(dtypes.E8M0), dtypes.F32)


def _has_blocks_of_128(elements: Stored, scales: Stored) -> bool:
    """Of 128 rows or of one. A float for a whole row or matrix needs no blocks."""
    if len(scales.shape) != len(elements.shape):
        return False
    n, k = elements.shape[-2:]
    grids = {(-(-n // rows), -(-k // 128)) for rows in (1, 128)}
    return scales.shape[-2:] in grids - (set() if scales.dtype in E8M0 else {(1, 1), (n, 1)})


def _is_grid_of_blocks(grid: Shape, sizes: Shape) -> bool:
    """Whether blocks of a usual size explain scales that whole rows do not."""
    (n, k), blocks = (1, 1, *sizes)[-2:], [1 << power for power in range(4, 10)]
    grids = {(-(-n // rows), -(-k // columns)) for rows in (1, *blocks) for columns in blocks}
    return grid in grids - {(1, 1), (n, 1)}
