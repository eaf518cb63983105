"""ggml's block types, in which elements and scales lie together."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np

from tilewright.checkpoints.tensors import (
    FLOAT_DTYPES,
    Index,
    RowReader,
    Stored,
    Tensor,
    Unsupported,
    check_global_scale,
    of_matrix,
    plain,
)
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import F32, U8, Array
from tilewright.formats.parts import Parts, checked_numbers, checked_sides, decode

_UNQUANTIZED = (*FLOAT_DTYPES, "F64", "I8", "I16", "I32", "I64")
# The E2M1 code of twice each value. 8 and 12 become 6.
_DOUBLED = np.array([sign | code for sign in (0, 8) for code in (0, 2, 4, 5, 6, 7, 7, 7)], U8)


def _halves(pairs: Array) -> Array:
    """Of n bytes, byte j holds the elements j and j + n."""
    return np.concatenate([pairs & 15, pairs >> 4], axis=-1)


def _mxfp4(blocks: Array) -> tuple[Array, Array]:
    scales, codes = blocks[..., 0], _halves(blocks[..., 1:])
    # To ggml, scale 255 is 2^128 and not NaN. Half of that, on doubled elements, gives the same
    # float32 values: those whose elements cannot be doubled are inf either way.
    huge = scales == 255
    codes[huge] = _DOUBLED[codes[huge]]
    return codes, scales - huge


def _nvfp4(blocks: Array) -> tuple[Array, Array]:
    scales, pairs = blocks[..., :4], blocks[..., 4:].reshape(*blocks.shape[:-1], 4, 8)
    # ggml's scales have no sign, and it reads E4M3's NaN as 0. Byte 255 would be 480, which is
    # outside E4M3, and so stays NaN.
    return _halves(pairs), np.where(scales == 0x7F, 0, scales & 0x7F).astype(U8)


@dataclass(frozen=True)
class _BlockType:
    format: str
    elements: int
    nbytes: int
    split: Callable[[Array], tuple[Array, Array]]  # [N, blocks, bytes] into codes and scales


_BLOCK_TYPES = {
    "MXFP4": _BlockType("mxfp4", 32, 17, _mxfp4),
    "NVFP4": _BlockType("nvfp4", 64, 36, _nvfp4),
}


def is_ggml_block(stored: Stored) -> bool:
    return stored.is_gguf and stored.dtype not in _UNQUANTIZED


def ggml_tensor(stored: Stored, scale: Stored | None) -> Tensor:
    """llama.cpp multiplies by the `scale` beside a weight of any type."""
    if scale and prod(scale.shape) > 1 and scale.shape == stored.shape[1:] == stored.shape[-1:]:
        raise Unsupported("a scale for each column", scale)  # as Gemma 4's routers have
    if scale:
        check_global_scale(scale, stored.shape)
    if not is_ggml_block(stored):
        return _multiplied(plain(stored), scale)
    shape, type = stored.shape, _BLOCK_TYPES.get(stored.dtype)
    if type is None or len(shape) < 2:
        known = f"{', '.join(FLOAT_DTYPES)} and matrices of {' and '.join(_BLOCK_TYPES)}"
        problem = f"GGUF type {stored.dtype} is not supported, only {known}"
        return Tensor((stored,), shape, f"GGUF {stored.dtype}", problem=problem)
    format, has_global_scale = FORMATS[type.format], type.format == "nvfp4"

    def rows(index: Index) -> RowReader:
        blocks = stored.read().reshape(*shape[:-1], shape[-1] // type.elements, type.nbytes)[index]
        outer = (of_matrix(scale, index) if scale else 1.0) if has_global_scale else None

        def read(some: slice) -> Parts:
            codes, scales = (part.reshape(len(part), -1) for part in type.split(blocks[some]))
            sides = checked_sides(format, codes.shape, {"scales": scales, "global_scale": outer})[1]
            return {"elements": checked_numbers(format.planes["elements"], codes), **sides}

        return read

    tensor = Tensor((stored,), shape, format.name, rows)
    return tensor if has_global_scale else _multiplied(tensor, scale)


def _multiplied(tensor: Tensor, scale: Stored | None) -> Tensor:
    """As float32, for formats that have no place for the scale."""
    if scale is None or (unscaled := tensor.rows) is None:
        return tensor

    def rows(index: Index) -> RowReader:
        read, factor = unscaled(index), of_matrix(scale, index).astype(F32)

        @np.errstate(all="ignore")
        def multiply(some: slice) -> Parts:
            return {"elements": decode(tensor.format, read(some)) * factor}

        return multiply

    return Tensor(tensor.parts, tensor.shape, "f32", rows)
