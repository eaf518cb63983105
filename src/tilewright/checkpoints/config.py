"""What `config.json` and the files' headers say about the weights."""

import re
from collections import ChainMap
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
from tilewright.formats.arrays import is_whole

_SECTIONS = ("quantization_config", "compression_config", "quantization")
# Files in which a method's own library keeps its config, at first without a `quant_method`.
_OWN_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq"}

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
    sections: tuple[Mapping[str, Any], ...]  # on quantization. The first to have a key decides
    folder: Path
    methods: tuple[str, ...] = _READ

    @cached_property
    def quantization(self) -> Mapping[str, Any]:
        return dict(ChainMap(*map(dict, self.sections)))

    @cached_property
    def method(self) -> str | None:
        method = self.quantization.get("quant_method")
        return str(method).lower() if method else None

    @cached_property
    def for_qweights(self) -> "Config":
        """With the files of GPTQ's and AWQ's libraries, which bear on no other weights."""
        sections = list(self.sections)
        for name, method in _OWN_FILES.items():
            if own := _read_object(self.folder, name):
                sections.append({"quant_method": own.get("method", method)} | own)
        return Config(self.model, tuple(sections), self.folder, tuple(_OWN_FILES.values()))

    def values_of(self, key: str) -> list[Any]:
        """The distinct values that it has anywhere, as for all layers and for some."""
        return list(self._values.get(key, {}).values())

    def numbers_of(self, *keys: str) -> set[int]:
        return {value for key in keys for value in self.values_of(key) if is_whole(value)}

    @cached_property
    def _values(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        for key, value in _entries(list(self.sections)):
            found.setdefault(key, {})[repr(value)] = value
        return found

    @cached_property
    def has_other_blocks(self) -> bool:
        """A grid of scales may fit blocks of several sizes."""
        sizes = [
            *filter(None, self.values_of("weight_block_size") + self.values_of("block_structure"))
        ]
        return bool(sizes) and not any(size in ([128, 128], [1, 128], "128x128") for size in sizes)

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
        method = self.method or self.methods[0]
        is_used_as_stored = not is_quantized and (method in _FLOATS_READ or role is not Role.LINEAR)
        if method not in self.methods and not is_used_as_stored:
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
    with reading(path, "checkpoint"):
        folder = path if path.is_dir() else path.parent
    is_gguf = all(stored.is_gguf for stored in arrays.values())
    model = {} if is_gguf else _read_object(folder, "config.json")

    in_headers: dict[str, Any] = {}
    for header in headers:
        in_headers |= parse_json(header.get("quantization_config", "{}"))
        # Some headers describe each tensor under its own name, which may be anything.
        keys = (key for key in header if key not in arrays and not header[key].startswith("{"))
        in_headers |= dict.fromkeys(filter(_AT_RUN_TIME.search, keys), True)
    sections = (
        each for key, each in _entries(model) if key in _SECTIONS and isinstance(each, dict)
    )
    return Config(model, (in_headers, *sections), folder)


def _read_object(folder: Path, name: str) -> dict[str, Any]:
    """A JSON file of this name, in any letter case. Empty if there is none."""
    with reading(folder, "checkpoint"):
        files = sorted(folder.glob("".join(f"[{letter}{letter.upper()}]" for letter in name)))
    content = read_json(files[-1], "JSON") if files else {}
    return content if isinstance(content, dict) else {}
