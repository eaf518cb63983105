"""A swapped model's state in a layout that other tools read: compressed-tensors', or gpt-oss's."""

import json
import warnings
from dataclasses import dataclass, field
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import revert_weight_conversion

from tilewright.api.whole_models import first_few
from tilewright.formats.catalog import FORMATS
from tilewright.torch.conversions import moves_rows, row_numbers
from tilewright.torch.embedding import QuantizedEmbedding
from tilewright.torch.layer import QuantizedLinear
from tilewright.torch.packed import PackedMatrix
from tilewright.torch.siblings import siblings

State = dict[str, Tensor]
_FP8 = torch.float8_e4m3fn


@dataclass(frozen=True)
class _Scheme:
    layout: str
    type: str
    strategy: str
    elements: tuple[str, torch.dtype]  # the suffix of their name, and how their bytes are typed
    scales: torch.dtype | None = None  # if they are not ordinary floats
    holds_experts: bool = True  # whether transformers can read them


_BYTES, _WORDS = ("_packed", torch.uint8), ("_packed", torch.int32)
_INT4 = _Scheme("pack-quantized", "int", "group", _WORDS)
_SCHEMES = {
    "nvfp4": _Scheme("nvfp4-pack-quantized", "float", "tensor_group", _BYTES, _FP8, False),
    "mxfp4": _Scheme("mxfp4-pack-quantized", "float", "group", _BYTES, torch.uint8),
    "mxfp8_e4m3": _Scheme("mxfp8-quantized", "float", "group", ("", _FP8), torch.uint8, False),
    "fp8_e4m3": _Scheme("float-quantized", "float", "channel", ("", _FP8)),
    "int8_row": _Scheme("pack-quantized", "int", "channel", _WORDS),  # vLLM's only weight-only int8
    "int4_g32": _INT4,
    "int4_g64": _INT4,
    "int4_g128": _INT4,
}
_GPT_OSS = {
    "quant_method": "mxfp4",
    "modules_to_not_convert": [
        *(f"model.layers.*.{name}" for name in ("self_attn", "mlp.router")),
        "model.embed_tokens",
        "lm_head",
    ],
}


@dataclass
class _Packed:
    """A matrix or a stack in a state dict."""

    format: str
    shape: tuple[int, ...]
    planes: State = field(default_factory=dict)


class _NoLayout(Exception):
    pass


def compressed(model: Any, state: State) -> tuple[State, dict[str, Any]] | None:
    """The state and its `quantization_config`, or None if the layout cannot hold this model."""
    floats, packed = _split(state)
    if model.config.model_type == "gpt_oss" and (published := _gpt_oss(model, floats, packed)):
        return published, _GPT_OSS
    tables = _decodable_tables(model, packed)
    packed = {name: each for name, each in packed.items() if name not in tables}
    formats = {each.format for each in packed.values()}
    if len(formats) != 1 or not all(map(moves_rows, get_model_conversion_mapping(model))):
        return None
    if (format := formats.pop()) not in _SCHEMES:
        return None
    converted: State = {}
    try:
        for name, weights in packed.items():
            converted |= _arrays(model, name, weights)
    except _NoLayout:
        return None
    floats |= {name: _decoded(table) for name, table in tables.items()}
    converted |= revert_weight_conversion(model, floats)
    _warn_of_parted_siblings(packed)
    # Other tools match these against the names of modules, or those in the file.
    matrices = (name for name, each in (floats | converted).items() if each.ndim == 2)
    left = {name for name in matrices if name.endswith(".weight")}
    left |= {f"{n}.weight" for n, m in model.named_modules() if isinstance(m, nn.Linear)}
    left |= {f"{n}.weight" for n, m in model.named_modules() if isinstance(m, QuantizedLinear)}
    left = {name for name in left if name not in packed and f"{name}_scale" not in converted}
    return converted, _config(format, sorted(name.removesuffix(".weight") for name in left))


def _gpt_oss(model: Any, floats: State, packed: dict[str, _Packed]) -> State | None:
    """Its experts are MXFP4, and all else is floats: bfloat16 holds our two MX formats exactly."""
    stacks = {name: each for name, each in packed.items() if len(each.shape) == 3}
    others = packed.keys() - stacks.keys()
    if (
        len(stacks) != 2 * model.config.num_hidden_layers
        or any(each.format != "mxfp4" or each.shape[-1] % 32 for each in stacks.values())
        or any(packed[name].format not in ("mxfp4", "mxint8") for name in others)
    ):
        return None
    state = floats | {name: _decoded(_module_of(model, name)) for name in others}
    for name, each in stacks.items():
        state[f"{name}_blocks"] = each.planes["elements"].view(*each.shape[:2], -1, 16)
        state[f"{name}_scales"] = each.planes["scales"].view(torch.uint8)
    return state


def _module_of(model: Any, name: str) -> Any:
    return model.get_submodule(name.rpartition(".")[0])


def _decodable_tables(model: Any, packed: dict[str, _Packed]) -> dict[str, QuantizedEmbedding]:
    """`quantize_` gives an embedding 8 bits unasked, which must not cost the folder its layout."""
    modules = {name: _module_of(model, name) for name in packed}
    return {
        name: module
        for name, module in modules.items()
        if isinstance(module, QuantizedEmbedding)
        and FORMATS[packed[name].format].bits >= 8
        and not module.tied
    }


def _decoded(module: PackedMatrix) -> Tensor:
    values = module.weight.clone().cpu()
    narrow = values.bfloat16()
    return narrow if torch.equal(narrow.to(values.dtype), values) else values


def _warn_of_parted_siblings(packed: dict[str, _Packed]) -> None:
    """As when they were rounded one by one, by another tool or by `load_state_dict`."""
    scales = {
        name.removesuffix(".weight"): each.planes["global_scale"].item()
        for name, each in packed.items()
        if "global_scale" in each.planes
    }
    if parted := [n for n, x in scales.items() if any(scales.get(s, x) != x for s in siblings(n))]:
        warnings.warn(
            f"vLLM will misread {first_few(parted)}: it needs one global scale for q, k and v, and "
            "one for gate and up. Quantize the float model again",
            stacklevel=1,
        )


def _split(state: State) -> tuple[State, dict[str, _Packed]]:
    packed = {}
    for name in state:
        if f"{name}:elements" in state:
            record = json.loads(state[name].numpy().tobytes())
            packed[name] = _Packed(record["format"], tuple(record["shape"]))
    floats = {}
    for key, value in state.items():
        name, _, plane = key.partition(":")
        if name not in packed:
            floats[key] = value
        elif plane:
            packed[name].planes[plane] = value
    return floats, packed


def _arrays(model: Any, name: str, weights: _Packed) -> State:
    """Under the names of the original checkpoint, where each expert is linear layers of its own."""
    scheme, format, planes = _SCHEMES[weights.format], FORMATS[weights.format], weights.planes
    *stack, n, k = weights.shape
    module = _module_of(model, name)
    is_linear = isinstance(module, QuantizedLinear) and not module.is_transposed
    if not (scheme.holds_experts if stack else is_linear):
        raise _NoLayout
    if planes.keys() & {"zero_points", "g_idx"} or (
        "group" in scheme.strategy and k % format.block
    ):
        raise _NoLayout
    if "global_scale" in planes and planes["global_scale"].numel() != 1:
        raise _NoLayout

    (numbers,) = row_numbers([weights.shape])
    layers = revert_weight_conversion(model, {name: numbers}) if stack else {name: numbers}
    suffix, dtype = scheme.elements
    elements, scales = (planes[p].reshape(prod(stack) * n, -1) for p in ("elements", "scales"))
    if scheme.elements is _WORDS and format.bits == 8:
        if k % 4:
            raise _NoLayout
        elements = elements.view(torch.uint8) ^ 0x80  # theirs are unsigned, less 128
    arrays = {}
    for layer, rows in layers.items():
        if rows.shape[1:] != (1,) or not layer.endswith(".weight"):
            raise _NoLayout
        arrays[layer + suffix] = elements[rows[:, 0]].view(dtype)
        arrays[f"{layer}_scale"] = scales[rows[:, 0]].view(scheme.scales or scales.dtype)
        if scheme.elements is _WORDS:
            arrays[f"{layer}_shape"] = torch.tensor([len(rows), k])
        if "global_scale" in planes:  # theirs divides
            arrays[f"{layer}_global_scale"] = (1 / planes["global_scale"]).float().reshape(1)
    return arrays


def _config(format: str, ignore: list[str]) -> dict[str, Any]:
    scheme = _SCHEMES[format]
    weights = {
        "num_bits": FORMATS[format].bits,
        "type": scheme.type,
        "strategy": scheme.strategy,
        "group_size": FORMATS[format].block if "group" in scheme.strategy else None,
        "scale_dtype": scheme.scales and str(scheme.scales),
        "symmetric": True,
        "dynamic": False,
    }
    group = {"targets": ["Linear"], "format": scheme.layout, "weights": weights}
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": scheme.layout,
        "config_groups": {"group_0": group},
        "ignore": ignore,
    }
