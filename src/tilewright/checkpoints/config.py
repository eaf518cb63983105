"""What `config.json` and the files' headers say about the weights."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tilewright.checkpoints.containers import read_json
from tilewright.checkpoints.roles import Role, role_of
from tilewright.checkpoints.tensors import Shape, Stored, Unsupported
from tilewright.errors import Error
from tilewright.files.reading import parse_json, reading

_SECTIONS = ("quantization_config", "compression_config", "quantization")
_IN_ANY_CASE = "".join(f"[{letter}{letter.upper()}]" for letter in "config.json")

# Values of `quant_method` under which the arrays mean what `makers.py` says.
_READ = (
    *("compressed-tensors", "modelopt", "quark", "torchao", "auto-round"),
    *("fp8", "fbgemm_fp8", "mxfp4", "mxfp8"),
)
# Others, which at least use a weight that is stored in floats as it is.
_FLOATS_READ = (
    *("gptq", "awq", "bitsandbytes", "bitsandbytes_4bit", "bitsandbytes_8bit", "hqq", "quanto"),
    *("aqlm", "eetq", "vptq", "spqr", "higgs", "sinq", "exl2", "exl3", "metal", "nvfp4"),
)
# Keys that make a layer do more than `x @ w.T`. The last three are Quark's.
_AT_RUN_TIME = re.compile(
    r"hadamard|^(online_)?rotat(e|ion)|[._]rotation($|\.)|^(r4|online_r1_rotation|online-had)$"
)


@dataclass(frozen=True)
class Config:
    model: Mapping[str, Any]  # empty if there is no config.json
    quantization: Mapping[str, Any]

    @cached_property
    def model_types(self) -> set[str]:
        return {str(value) for key, value in _entries(self.model) if key == "model_type"}

    @cached_property
    def hidden_size(self) -> object:
        text = self.model.get("text_config")
        return (text if isinstance(text, dict) else self.model).get("hidden_size")

    def check(self, name: str, shape: Shape, is_quantized: bool) -> None:
        """Refuse a matrix whose arrays alone would give the wrong result."""
        if not self.quantization:
            return
        role = role_of(name, 2 if is_quantized else len(shape))
        method = str(self.quantization.get("quant_method") or _READ[0]).lower()
        is_used_as_stored = not is_quantized and (method in _FLOATS_READ or role is not Role.LINEAR)
        if method not in _READ and not is_used_as_stored:
            raise Unsupported(f"the method {method}", "quant_method in its config")
        if self._run_time_key and (is_quantized or role is Role.LINEAR):
            raise Unsupported("a rotation at run time", f"{self._run_time_key!r} in its config")
        if is_quantized and self._has_column_scales:
            raise Unsupported("a scale for each column", "ch_axis in its config")
        if role is not Role.OTHER and self._is_transformed(name.removesuffix(".weight"), role):
            raise Unsupported("a rotation at run time", "transform_config in its config")

    @cached_property
    def _run_time_key(self) -> str | None:
        for key, value in _entries({**self.quantization, "transform_config": None}):
            # Quark gives the size of rotations that it has fused into the weights too.
            if value == "quarot" or (value and key != "rotation_size" and _AT_RUN_TIME.search(key)):
                return key
        return None

    @cached_property
    def _has_column_scales(self) -> bool:
        return any(
            spec.get("qscheme") == "per_channel" and spec.get("ch_axis") in (1, -1)
            for key, spec in _entries(self.quantization)
            if key == "weight" and isinstance(spec, dict)
        )

    @cached_property
    def _online_transforms(self) -> list[Mapping[str, Any]]:
        """Of compressed-tensors. The others are fused into weights, or applied in attention."""
        entries = _entries(self.quantization.get("transform_config"))
        places = [value for _, value in entries if isinstance(value, dict) and "location" in value]
        harmless = ("weight_input", "weight_output", "k_cache", "q_attn")
        return [place for place in places if place["location"] not in harmless]

    def _is_transformed(self, layer: str, role: Role) -> bool:
        return any(
            _is_among(layer, role, place.get("targets"))
            and not _is_among(layer, role, place.get("ignore"))
            for place in self._online_transforms
        )


def _is_among(layer: str, role: Role, targets: object) -> bool:
    """compressed-tensors names layers in full, by `re:` and a pattern, or by their class."""
    for target in map(str, targets if isinstance(targets, list) else [targets]):
        if target == layer or target == ("Embedding" if role is Role.TABLE else "Linear"):
            return True
        try:
            if target.startswith("re:") and re.match(target[3:], layer):
                return True
        except re.error as error:
            raise Error(f"its config has the bad pattern {target!r}: {error}") from None
    return False


def _entries(value: object) -> Iterator[tuple[str, Any]]:
    """Every key and value, at any depth. The items of a list have the key ''."""
    pending = [value]
    while pending:
        node = pending.pop()
        if isinstance(node, dict | list):
            for key, item in node.items() if isinstance(node, dict) else (("", i) for i in node):
                yield key, item
                pending.append(item)


def read_config(path: Path, arrays: Mapping[str, Stored]) -> Config:
    """From the checkpoint's folder, and from its headers."""
    headers = {id(stored.metadata): stored.metadata for stored in arrays.values()}.values()
    model: object = {}
    if not all(stored.is_gguf for stored in arrays.values()):
        with reading(path, "checkpoint"):
            files = sorted((path if path.is_dir() else path.parent).glob(_IN_ANY_CASE))
        model = read_json(files[-1], "JSON") if files else {}
    model = model if isinstance(model, dict) else {}

    quantization: dict[str, Any] = {}
    for key, section in _entries(model):
        if key in _SECTIONS and isinstance(section, dict):
            quantization = section | quantization
    for header in headers:
        quantization |= parse_json(header.get("quantization_config", "{}"))
        # Some headers describe each tensor under its own name, which may be anything.
        keys = (key for key in header if key not in arrays and not header[key].startswith("{"))
        quantization |= dict.fromkeys(filter(_AT_RUN_TIME.search, keys), True)
    return Config(model, quantization)
