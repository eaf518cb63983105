"""How each maker stores a quantized tensor as several arrays: one row of `MAKERS` each."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from tilewright.checkpoints.compressed_tensors import int8, packed_floats, packed_integers
from tilewright.checkpoints.gptq import awq, gptq, is_awq
from tilewright.checkpoints.group import Group
from tilewright.checkpoints.planes import E8M0, FP8, OTHER_BLOCKS, Planes
from tilewright.checkpoints.tensors import (
    FLOAT_DTYPES,
    Stored,
    Unsupported,
    constant,
    derived,
    retyped,
)
from tilewright.errors import Error
from tilewright.files.reading import parse_json
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import F32, Array

_ONE = constant("1", np.ones((), F32))
_COMFY_KEY = "_quantization_metadata"


@dataclass(frozen=True)
class Maker:
    """The names of the arrays, as templates for `Group.spell`."""

    elements: str
    dtypes: tuple[str, ...]  # of the elements
    scales: str
    global_scale: str | None = None
    convert: Callable[[Group, Planes], Planes] = lambda group, planes: planes
    is_transposed: bool | None = None  # None if that depends on the model
    is_marked: Callable[[Group], bool] | None = None  # for a maker who uses another's names


def _gpt_oss(group: Group, planes: Planes) -> Planes:
    blocks = planes.elements
    if len(blocks.shape) < 3 or blocks.shape[-1] != 16:
        raise Error(f"{blocks} is not made of MXFP4 blocks, which are U8 [..., N, K/32, 16]")
    rows = derived(blocks, (*blocks.shape[:-2], 16 * blocks.shape[-2]), np.asarray)
    return replace(planes, elements=rows, format="mxfp4")


def _deepseek(group: Group, planes: Planes) -> Planes:
    """I8 holds two E2M1 codes if there is an E8M0 scale for each 16 bytes."""
    elements, scales = planes.elements, planes.scales
    if elements.dtype != "I8":
        return planes
    assert scales is not None
    if scales.dtype not in E8M0 or elements.shape[-1:] != (16 * prod(scales.shape[-1:]),):
        raise Unsupported("int8 with scales under this name", scales)
    return replace(planes, elements=retyped(elements, "U8"))


def _mlx(group: Group, planes: Planes) -> Planes:
    """Only the number of words for each scale tells the three modes apart."""
    words, scales = planes.elements, planes.scales
    assert scales is not None
    modes = {4: "mxfp4", 2: "nvfp4", 8: "mxfp8_e4m3"}
    format = modes.get(words.shape[-1] // max(1, prod(scales.shape[-1:])))
    if scales.dtype != "U8" or format is None:
        raise Unsupported("MLX's affine mode", scales)
    planes = replace(planes, elements=retyped(words, "U8", 4 * words.shape[-1]), format=format)
    if format == "nvfp4":
        return replace(planes, scales=retyped(scales, "F8_E4M3"), global_scale=_ONE)
    return planes


# The format, and the dtypes of its elements.
_COMFY_FORMATS = {
    "float8_e4m3fn": ("fp8_e4m3", ("F8_E4M3", "U8")),
    "float8_e5m2": ("fp8_e5m2", ("F8_E5M2", "U8")),
    "mxfp8": ("mxfp8_e4m3", ("F8_E4M3", "U8")),
    "nvfp4": ("nvfp4", ("U8",)),
}
_COMFY_FIELDS = ("format", "orig_shape", "orig_dtype", "group_size", "full_precision_matrix_mult")


def _comfy_record(group: Group) -> Mapping[str, Any] | None:
    """From beside the weight, or else from the header, whose names may lack the model's prefix."""
    if marker := group.take("{layer}comfy_quant"):
        return parse_json(marker.read().tobytes())
    layers = parse_json(group.elements.metadata.get(_COMFY_KEY, "{}")).get("layers")
    if not isinstance(layers, dict):
        return None
    parts = group.name.split(".")[:-1]
    for start in range(len(parts)):
        if (record := layers.get(".".join(parts[start:]))) is not None:
            return record if isinstance(record, dict) else {"format": record}
    return None


def _is_comfy(group: Group) -> bool:
    scales = group.companions.get(group.spell("{name}_scale"))
    has_blocks = scales is not None and scales.dtype not in FLOAT_DTYPES
    if has_blocks and _COMFY_KEY in group.elements.metadata:  # even if it does not list this layer
        return True
    return _comfy_record(group) is not None


def _comfy(group: Group, planes: Planes) -> Planes:
    record, elements, scales = _comfy_record(group), planes.elements, planes.scales
    assert scales is not None
    _refuse_unknown_swizzle(group)  # ModelOpt writes ComfyUI's header entry too
    if not record:
        raise Error(f"ComfyUI's description of {elements} is missing or damaged")
    format, dtypes = _COMFY_FORMATS.get(str(record.get("format")), ("", ()))
    if elements.dtype not in dtypes:
        raise Unsupported(f"ComfyUI's {record.get('format')}", elements)
    if unknown := [key for key, value in record.items() if value and key not in _COMFY_FIELDS]:
        raise Unsupported(f"ComfyUI's option {unknown[0]}", elements)
    shape = record.get("orig_shape")
    planes = replace(planes, format=format, shape=tuple(shape) if isinstance(shape, list) else None)
    if format == "nvfp4":
        swapped = derived(elements, elements.shape, lambda pairs: pairs << 4 | pairs >> 4)
        scales = retyped(scales, "F8_E4M3") if scales.dtype == "U8" else scales
        planes = replace(planes, elements=swapped, global_scale=group.need("{name}_scale_2"))
    if not FORMATS[format].block_planes:
        return planes
    return replace(planes, scales=_unswizzled(scales, elements, format))


def _modelopt(group: Group, planes: Planes) -> Planes:
    assert planes.scales is not None
    rows, columns = (1, 1, *planes.scales.shape)[-2:]
    if rows % 128 == 0 and columns % 4 == 0:
        _refuse_unknown_swizzle(group)
    return planes


def _refuse_unknown_swizzle(group: Group) -> None:
    """ModelOpt's export as one file may swizzle the scales, and does not record whether it did."""
    config = parse_json(group.elements.metadata.get("quantization_config", "{}"))
    if config.get("quant_method") == "modelopt" and group.has("{name}_scale_2"):
        raise Unsupported("NVFP4 whose scales may be swizzled", "ModelOpt's entry in the header")


_TORCHAO_MX = {
    ("float4_e2m1fn_x2", "U8"): "mxfp4",
    ("fp6_e2m3", "U8"): "mxfp6_e2m3",
    ("fp6_e3m2", "U8"): "mxfp6_e3m2",
    ("float8_e4m3fn", "F8_E4M3"): "mxfp8_e4m3",
    ("float8_e5m2", "F8_E5M2"): "mxfp8_e5m2",
}


def _torchao(group: Group, planes: Planes) -> Planes:
    elements, scales = planes.elements, planes.scales
    assert scales is not None
    record = torchao_record(group)
    kind, fields = record["_type"], record["_data"]
    if isinstance(names := record.get("_tensor_data_names"), list) and "per_tensor_scale" in names:
        group.need("{hidden}_per_tensor_scale")
    if kind == "Float8Tensor":
        if elements.dtype not in FP8:
            raise Unsupported(f"a Float8Tensor of {elements.dtype}", elements)
        n, k = elements.shape[-2:]
        match fields.get("block_size"):
            case [*_, rows, columns] if rows not in (1, 128, n) or columns not in (128, k):
                raise Unsupported(OTHER_BLOCKS, scales)
        return planes
    element = fields.get("elem_dtype")
    element = str(element.get("_data") if isinstance(element, dict) else element)
    format = "nvfp4" if kind == "NVFP4Tensor" else _TORCHAO_MX.get((element, elements.dtype))
    if format is None:
        raise Unsupported(f"an MXTensor of {element}", elements)
    if fields.get("block_size") != FORMATS[format].block:
        raise Unsupported(f"{format} in blocks of {fields.get('block_size')}", elements)
    if fields.get("is_swizzled_scales"):
        scales = _unswizzled(scales, elements, format)
    global_scale = planes.global_scale or (_ONE if format == "nvfp4" else None)
    return replace(planes, scales=scales, global_scale=global_scale, format=format)


def torchao_record(group: Group) -> Mapping[str, Any]:
    record = parse_json(group.elements.metadata.get(group.name, ""))
    if "_type" not in record or not isinstance(record.get("_data"), dict):
        raise Error(f"the file's metadata lacks torchao's description of {group.elements}")
    if record["_type"] not in ("Float8Tensor", "MXTensor", "NVFP4Tensor"):
        raise Unsupported(f"torchao's {record['_type']}", group.elements)
    return record


def _unswizzled(scales: Stored, elements: Stored, format: str) -> Stored:
    """cuBLAS stores tiles of 128 rows and 4 columns, each as [row % 32, row // 32, column]."""
    k = prod(elements.shape[-1:]) * (2 if FORMATS[format].bits == 4 else 1)
    rows, columns = prod(elements.shape[:-1]), FORMATS[format].blocks(k)
    shape, down, across = (*elements.shape[:-1], columns), -(-rows // 128), -(-columns // 4)
    if scales.nbytes != 512 * down * across or prod(scales.shape) != scales.nbytes:
        raise Error(f"its scales do not match: {scales} is not {list(shape)}, swizzled")

    def in_order(tiles: Array) -> Array:
        tiles = tiles.reshape(down, across, 32, 4, 4).transpose(0, 3, 2, 1, 4)
        return tiles.reshape(128 * down, 4 * across)[:rows, :columns]

    return derived(scales, shape, in_order)


_CODES = ("U8", "F4", *FP8)
_WORDS = ("I32", "I8", "I16", "I64")  # the last three only to be told why not

# The first row whose elements and scales are there applies. Every `scale_inv` multiplies too.
MAKERS = {
    "gpt-oss": Maker("{name}_blocks", ("U8",), "{name}_scales", None, _gpt_oss, False),
    "gpt-oss, original": Maker("{name}.blocks", ("U8",), "{name}.scales", None, _gpt_oss, False),
    "compressed-tensors": Maker(
        "{name}_packed", ("U8", "F4"), "{name}_scale", "{name}_global_scale", packed_floats
    ),
    "compressed-tensors' integers": Maker(
        "{name}_packed", ("I32",), "{name}_scale", None, packed_integers, False
    ),
    "AWQ": Maker("{layer}qweight", _WORDS, "{layer}scales", None, awq, False, is_awq),
    "GPTQ": Maker("{layer}qweight", _WORDS, "{layer}scales", None, gptq, False),
    "torchao": Maker(
        "{hidden}_qdata", _CODES, "{hidden}_scale", "{hidden}_per_tensor_scale", _torchao
    ),
    "ComfyUI": Maker("{name}", (*_CODES, "I8"), "{name}_scale", None, _comfy, False, _is_comfy),
    "compressed-tensors' int8": Maker("{name}", ("I8",), "{name}_scale", convert=int8),
    "ModelOpt, Quark and others": Maker(
        "{name}", _CODES, "{name}_scale", "{name}_scale_2", _modelopt
    ),
    "ModelOpt's experts": Maker(
        "{name}", _CODES, "{name}_weight_scale", "{name}_weight_scale_2", is_transposed=True
    ),
    "DeepSeek": Maker("{name}", (*_CODES, "I8"), "{layer}scale", convert=_deepseek),
    "transformers": Maker("{name}", (*_CODES, "I8"), "{name}_scale_inv", convert=_deepseek),
    "Mistral": Maker("{name}", tuple(FP8), "{layer}qscale_weight"),
    "ComfyUI, older": Maker("{name}", tuple(FP8), "{layer}scale_weight"),
    "MLX": Maker("{name}", ("U32",), "{layer}scales", None, _mlx, False),
}

# The logical names of elements that are not stored under them.
_RENAMED = {
    re.compile(r"(.*\.)_(\w+)_qdata", re.DOTALL): r"\1\2",
    re.compile(r"(.*weight)(?:_packed|\._data)", re.DOTALL): r"\1",
    re.compile(r"(|.*\.)(?:qweight|W_q|compressed)", re.DOTALL): r"\1weight",
}


def renamed(stored: Stored, dtypes: Mapping[str, str]) -> str | None:
    """The logical name, if a maker keeps elements under this one. Floats may be named anything."""
    name = stored.name
    if name.endswith(("_blocks", ".blocks")):
        is_mx = stored.dtype in E8M0 or dtypes.get(f"{name[:-6]}scales") in E8M0
        return name[:-7] if is_mx else None
    if stored.dtype in FLOAT_DTYPES and not name.endswith(("_qdata", "weight_packed")):
        return None
    for pattern, logical in _RENAMED.items():
        if found := pattern.fullmatch(name):
            return found.expand(logical)
    return None
