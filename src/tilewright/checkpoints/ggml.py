"""ggml's block types, in which elements and scales lie together."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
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
from tilewright.formats.dtypes import F32, U8, Array, DType
from tilewright.formats.parts import Parts, checked_numbers, checked_sides, decode
from tilewright.formats.record import Format

_UNQUANTIZED = (*FLOAT_DTYPES, "F64", "I8", "I16", "I32", "I64")
# The E2M1 code of twice each value. 8 and 12 become 6.
_DOUBLED = np.array([sign | code for sign in (0, 8) for code in (0, 2, 4, 5, 6, 7, 7, 7)], U8)


def _fields(bytes: Array, bits: int) -> Array:
    """Of n bytes, byte j holds the elements j, j + n and so on, from its lowest bits up."""
    run = f"V{bytes.shape[-1]}"  # as one item each, runs are copied several times faster
    whole = bytes.view(run).copy().view(U8)
    fields = [(whole >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)]
    return np.concatenate([field.view(run) for field in fields], axis=-1).view(U8)


def _mxfp4(blocks: Array) -> Parts:
    scales, codes = blocks["e"], _fields(blocks["qs"], 4)
    # To ggml, scale 255 is 2^128 and not NaN. Half of that, on doubled elements, gives the same
    # float32 values: those whose elements cannot be doubled are inf either way.
    huge = scales == 255
    codes[huge] = _DOUBLED[codes[huge]]
    return {"elements": codes, "scales": scales - huge}


def _nvfp4(blocks: Array) -> Parts:
    # ggml's scales have no sign, and it reads E4M3's NaN as 0. Byte 255 would be 480, which is
    # outside E4M3, and so stays NaN.
    scales = np.where(blocks["d"] == 0x7F, 0, blocks["d"] & 0x7F).astype(U8)
    return {"elements": _fields(blocks["qs"], 4), "scales": scales}


def _q8_0(blocks: Array) -> Parts:
    return {"elements": blocks["qs"], "scales": blocks["d"]}


def _q4_0(blocks: Array) -> Parts:
    return {"elements": _fields(blocks["qs"], 4), "scales": blocks["d"]}


def _q4_1(blocks: Array) -> Parts:
    return _q4_0(blocks) | {"mins": blocks["m"]}


def _q5_0(blocks: Array) -> Parts:
    """Bit j of `qh` is the top bit of element j."""
    low = _fields(blocks["qs"], 4)
    tops = np.unpackbits(blocks["qh"].astype("<u4").view(U8), bitorder="little")
    return {"elements": low | tops.reshape(low.shape) * 16, "scales": blocks["d"]}


def _q5_1(blocks: Array) -> Parts:
    return _q5_0(blocks) | {"mins": blocks["m"]}


def _q4_k(blocks: Array) -> Parts:
    """Eight scales and eight mins of six bits lie in three runs of four bytes.

    The first two runs hold four of each, below the top two bits of the other four. The third holds
    the others' low bits.
    """
    scales, mins, rest = np.moveaxis(blocks["scales"], -2, 0).copy()
    return {
        "elements": _fields(blocks["qs"], 4),
        "scales": np.concatenate([scales & 63, (rest & 15) | (scales >> 6) * 16], axis=-1),
        "mins": np.concatenate([mins & 63, (rest >> 4) | (mins >> 6) * 16], axis=-1),
        "super_scales": blocks["d"],
        "super_mins": blocks["dmin"],
    }


def _q5_k(blocks: Array) -> Parts:
    parts = _q4_k(blocks)
    tops = _fields(blocks["qh"], 1).reshape(parts["elements"].shape)
    return parts | {"elements": parts["elements"] | tops * 16}


def _q6_k(blocks: Array) -> Parts:
    codes = _fields(blocks["ql"], 4) | _fields(blocks["qh"], 2) * 16
    return {"elements": codes, "scales": blocks["scales"], "super_scales": blocks["d"]}


@dataclass(frozen=True)
class _BlockType:
    format: str
    elements: int
    split: Callable[[Array], Parts]  # blocks [N, blocks] into planes [N, blocks, ...]
    fields: dict[str, str]  # ggml's struct, with NumPy's names of the types

    @cached_property
    def struct(self) -> DType:
        return np.dtype(list(self.fields.items()))

    def variant(self) -> Format:
        return self.parts(np.zeros((1, 1), self.struct), 1.0)[0]

    def parts(self, blocks: Array, global_scale: object) -> tuple[Format, Parts]:
        format = FORMATS[self.format]
        planes = {name: part.reshape(len(blocks), -1) for name, part in self.split(blocks).items()}
        codes = checked_numbers(format.planes["elements"], planes.pop("elements"))
        outer = {"global_scale": global_scale} if format.row_factor else {}
        variant, sides = checked_sides(format, codes.shape, planes | outer)
        return variant, {"elements": codes, **sides}


_WITH_MINS = {"d": "f2", "dmin": "f2", "scales": "(3,4)u1"}
_BLOCK_TYPES = {
    "MXFP4": _BlockType("mxfp4", 32, _mxfp4, {"e": "u1", "qs": "16u1"}),
    "NVFP4": _BlockType("nvfp4", 64, _nvfp4, {"d": "4u1", "qs": "(4,8)u1"}),
    "Q4_0": _BlockType("int4_g32", 32, _q4_0, {"d": "f2", "qs": "16u1"}),
    "Q4_1": _BlockType("q4_1", 32, _q4_1, {"d": "f2", "m": "f2", "qs": "16u1"}),
    "Q5_0": _BlockType("q5_0", 32, _q5_0, {"d": "f2", "qh": "u4", "qs": "16u1"}),
    "Q5_1": _BlockType("q5_1", 32, _q5_1, {"d": "f2", "m": "f2", "qh": "u4", "qs": "16u1"}),
    "Q8_0": _BlockType("int8_g32", 32, _q8_0, {"d": "f2", "qs": "32i1"}),
    "Q4_K": _BlockType("q4_k", 256, _q4_k, _WITH_MINS | {"qs": "(4,32)u1"}),
    "Q5_K": _BlockType("q5_k", 256, _q5_k, _WITH_MINS | {"qh": "32u1", "qs": "(4,32)u1"}),
    "Q6_K": _BlockType(
        "q6_k", 256, _q6_k, {"ql": "(2,64)u1", "qh": "(2,32)u1", "scales": "16i1", "d": "f2"}
    ),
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
        known = f"{', '.join(FLOAT_DTYPES)} and matrices of {', '.join(_BLOCK_TYPES)}"
        problem = f"GGUF type {stored.dtype} is not supported, only {known}"
        return Tensor((stored,), shape, f"GGUF {stored.dtype}", problem=problem)
    struct = type.struct.newbyteorder() if stored.is_swapped else type.struct

    def rows(index: Index) -> RowReader:
        blocks = stored.read().view(struct).reshape(*shape[:-1], shape[-1] // type.elements)[index]
        outer = of_matrix(scale, index) if scale else 1.0
        return lambda some: type.parts(blocks[some], outer)[1]

    tensor = Tensor((stored,), shape, type.format, rows, variant=type.variant)
    return tensor if FORMATS[type.format].row_factor else _multiplied(tensor, scale)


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
