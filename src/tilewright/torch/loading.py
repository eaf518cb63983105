"""Filling an empty transformers model from a checkpoint, a few tensors at a time."""

import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tilewright.api.whole_models import first_few, progress_bar
from tilewright.checkpoints import tensors as files
from tilewright.checkpoints.containers import find_shards
from tilewright.checkpoints.reader import Checkpoint
from tilewright.checkpoints.roles import Role, role_of
from tilewright.checkpoints.saved import VERSION_KEY
from tilewright.errors import Error
from tilewright.formats import slicing
from tilewright.formats.catalog import FORMATS
from tilewright.formats.quantize import has_global_scale, quantize, quantize_up_to
from tilewright.formats.torch_tensors import array_as_tensor
from tilewright.formats.weights import Weights, panels_of
from tilewright.formats.workers import packing_on
from tilewright.torch.conversions import Conversion, folder_conversions, row_numbers
from tilewright.torch.modules import finish, is_transposed, replacement, swappable
from tilewright.torch.selection import other_stacks
from tilewright.torch.siblings import shared_amax, siblings
from tilewright.torch.sources import INDEX, WEIGHTS, empty_model, explained, folder_config, locate
from tilewright.torch.state import PLAIN_FORMATS

# The format to round a parameter to, if any: by its name, its role and whether it is quantized.
Rounding = Callable[[str, Role, bool], str | None]
Packed = Weights | list[Weights]

_OTHER_DTYPES = {"I64": torch.int64, "I16": torch.int16, "BOOL": torch.bool}
# How the maker's kernels would round activations, or the attention's cache. Ours don't.
_ACTIVATION_SCALE = re.compile(
    r"[._]((input|output|act|activation|[qkv]|kv|prob)_(global_)?(scale|zero_point)(_2|_ub)?"
    r"|qscale_act|scale_input|act_per_tensor_scale|(input|output)_quantizer\._?amax)$"
)


def load(
    source: Path, rounding: Rounding, activations: str | None, dtype: torch.dtype | None
) -> Any:
    """Without a `dtype`, the model has that of its config."""
    path = locate(source)
    config = folder_config(path) if path.is_dir() else None
    with Checkpoint(_weight_files(path)) as checkpoint:
        for name, tensor in checkpoint.tensors.items():
            if tensor.problem:
                raise Error(f"tensor {name!r} of {source} cannot be read: {tensor.problem}")
        names = {name for name in checkpoint if not _ACTIVATION_SCALE.search(name)}
        if config is None:
            from tilewright.torch.gguf_models import IN_CONFIG, gguf_config, gguf_conversions

            model = empty_model(path, gguf_config(path, checkpoint), dtype or torch.float32)
            conversions, names = gguf_conversions(model, checkpoint), names - IN_CONFIG
        else:
            model = empty_model(path, config, dtype or config.dtype or torch.float32)
            ours = {name for name in names if _is_ours(checkpoint.tensors[name])}
            conversions = folder_conversions(model, checkpoint, ours)
        unused = names - {name for each in conversions for name in each.sources}
        _check_all_used(model, source, {n for n in unused if not _is_zero_bias(n, checkpoint)})
        reader = _Reader(model, source, checkpoint.tensors, rounding)
        with packing_on(torch.get_num_threads()):
            reader.read(conversions)
    if left := [name for name in other_stacks(model) if rounding(name, Role.LINEAR, False)]:
        warnings.warn(
            f"the experts {first_few(left)} cannot be packed, and keep floats", stacklevel=1
        )
    _install(model, reader.values, activations)
    finish(model)
    return model.eval()


def _weight_files(path: Path) -> Path:
    """As in transformers, a file beside model.safetensors, such as a variant, is no part of it."""
    whole, index = path / WEIGHTS, path / INDEX
    if index.is_file() and (not whole.is_file() or whole in find_shards(index, "")):
        return index
    return whole if whole.is_file() else path


def _is_zero_bias(name: str, checkpoint: Checkpoint) -> bool:
    """AutoGPTQ gave one to every layer that had none."""
    return name.endswith(".bias") and checkpoint.tensors[name].parts[0].is_all_zero


def _check_all_used(model: Any, source: Path, unused: set[str]) -> None:
    """A model's class lists what it may leave, such as GPT-2's masks."""
    keys = SimpleNamespace(missing_keys=set(), unexpected_keys=unused)
    model._adjust_missing_and_unexpected_keys(keys)
    if keys.unexpected_keys:
        names = first_few(sorted(keys.unexpected_keys))
        raise Error(f"{source} has tensors that {type(model).__name__} does not use: {names}")


def _is_quantized(tensor: files.Tensor) -> bool:
    return tensor.rows is not None and not FORMATS[tensor.kind].is_plain


def _is_ours(tensor: files.Tensor) -> bool:
    first = tensor.parts[0]
    has_record = VERSION_KEY in first.metadata and first.name in first.metadata
    return has_record or any(part.name.endswith(":elements") for part in tensor.parts)


@dataclass
class _Reader:
    """Reads the value of each parameter: packed and [N, K] if its module is to be swapped."""

    model: Any
    source: Path
    tensors: dict[str, files.Tensor]
    rounding: Rounding
    values: dict[str, Tensor | Packed] = field(default_factory=dict)
    # Float matrices [N, K] and their formats, until the siblings that share their scale are read.
    waiting: dict[str, tuple[Tensor, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.empty: dict[str, Tensor] = self.model.state_dict()
        self.ties: dict[str, str] = self.model.get_expanded_tied_weights_keys(all_submodels=True)
        self.roles = {name: role for name in self.empty if (role := self._role(name))}
        # Beside quantized matrices, float ones are packed as they are, and not widened.
        self.packs_floats = any(map(_is_quantized, self.tensors.values())) or any(
            self.rounding(name, role, False) for name, role in self.roles.items()
        )

    def read(self, conversions: list[Conversion]) -> None:
        sizes = [sum(self.tensors[name].nbytes for name in each.sources) for each in conversions]
        with progress_bar() as bar:
            task = bar.add_task("Loading", total=sum(sizes))
            for conversion, size in zip(conversions, sizes, strict=True):
                if any(_is_quantized(self.tensors[name]) for name in conversion.sources):
                    self._read_quantized(conversion)
                else:
                    self._read_floats(conversion)
                bar.advance(task, size)
        while self.waiting:  # some sibling was not rounded
            self._round_siblings(next(iter(self.waiting)))
        self._tie()
        if missing := self.empty.keys() - self.values.keys():
            model = type(self.model).__name__
            raise Error(
                f"{self.source} lacks tensors that {model} needs: {first_few(sorted(missing))}"
            )

    def _module(self, name: str) -> Any:
        return self.model.get_submodule(name.rpartition(".")[0])

    def _role(self, name: str) -> Role | None:
        """None for a parameter that cannot be held packed."""
        module = self._module(name)
        if name.rpartition(".")[2] not in swappable(module):
            return None
        if self.empty[name].ndim == 3:
            return Role.LINEAR
        head = self.model.get_output_embeddings()
        if module is head:
            return Role.HEAD
        if isinstance(module, nn.Embedding):
            return Role.TABLE
        role = role_of(name, 2)
        return Role.LINEAR if role is Role.HEAD and head is not None else role

    def _is_transposed(self, name: str) -> bool:
        """Whether the float parameter is [K, N]."""
        return name in self.roles and is_transposed(self._module(name))

    def _run(self, conversion: Conversion, inputs: list[Tensor]) -> dict[str, Tensor]:
        with explained(f"{first_few(conversion.sources)} of {self.source} do not fit together"):
            results = conversion.run(inputs)
        for name in results:
            if name in self.values or name not in self.empty:
                names = first_few(conversion.sources)
                raise Error(f"{names} of {self.source} would be a spare {name!r}")
        return results

    def _check_shape(self, name: str, shape: Iterable[int], conversion: Conversion) -> None:
        if (found := list(shape)) != (needed := list(self.empty[name].shape)):
            raise Error(
                f"{name!r} must be {needed} by the config of {self.source}, and is {found} from "
                + first_few(conversion.sources)
            )

    def _read_floats(self, conversion: Conversion) -> None:
        sources = [self.tensors[name] for name in conversion.sources]
        is_by_rows = sources[0].parts[0].is_gguf or _is_ours(sources[0])  # always [N, K]
        for name, value in self._run(conversion, [*map(_as_stored, sources)]).items():
            if is_by_rows and self._is_transposed(name):
                value = value.mT
            self._check_shape(name, value.shape, conversion)
            if self.empty[name].is_floating_point() and not value.is_floating_point():
                raise Error(f"{name!r} of {self.source} holds {value.dtype}, with no scales")
            if format := self._format_for_floats(name, value):
                value = value.mT if self._is_transposed(name) else value
                if value.ndim == 3:
                    self.values[name] = [_packed(matrix, format) for matrix in value]
                else:
                    self._round(name, value, format)
            else:
                self.values[name] = self._owned(name, value)

    def _siblings(self, name: str) -> list[str]:
        names = (f"{layer}.weight" for layer in siblings(name.removesuffix(".weight")))
        return [each for each in names if each in self.roles]

    def _round(self, name: str, matrix: Tensor, format: str) -> None:
        family = self._siblings(name)
        if not (family[1:] and has_global_scale(format)):
            self.values[name] = _packed(matrix, format)
            return
        self.values[name], self.waiting[name] = matrix, (matrix, format)
        if all(each in self.values for each in family):
            self._round_siblings(name)

    def _round_siblings(self, name: str) -> None:
        family = {n: self.waiting.pop(n) for n in self._siblings(name) if n in self.waiting}
        amax = shared_amax(matrix for matrix, _ in family.values())
        self.values |= {n: quantize_up_to(amax, *each) for n, each in family.items()}

    def _format_for_floats(self, name: str, value: Tensor) -> str | None:
        if name not in self.roles or not self.packs_floats:
            return None
        role = self.roles[name]
        format = self.rounding(name, role, False)
        for target, source in self.ties.items():  # a tied embedding is rounded as the head
            if source == name and target not in self.tensors and target in self.roles:
                role = self.roles[target]
                format = format or self.rounding(target, role, False)
        is_widened = value.dtype != self.empty[name].dtype
        if format or role in (Role.LINEAR, Role.HEAD) or (role is Role.TABLE and is_widened):
            return format or PLAIN_FORMATS.get(value.dtype, "f32")
        return None

    def _owned(self, name: str, value: Tensor) -> Tensor:
        """A copy that does not depend on the file."""
        return torch.empty_like(self.empty[name], device="cpu").copy_(value)

    def _read_quantized(self, conversion: Conversion) -> None:
        sources = {name: self.tensors[name] for name in conversion.sources}
        shapes = [tensor.shape or () for tensor in sources.values()]
        unfit = f"{first_few(sources)} of {self.source} cannot be converted while quantized"
        if not conversion.moves_rows or len({shape[-1] for shape in shapes}) != 1:
            raise Error(f"{unfit}: the model does not take them row by row")
        matrices = [(name, i) for name in sources for i in np.ndindex(_shape(sources[name])[:-2])]
        starts = np.cumsum([0, *(_shape(sources[name])[-2] for name, _ in matrices)])

        def gather(rows: Tensor) -> Weights:
            """The matrix whose rows have these numbers."""
            numbers = rows.flatten().numpy()
            owners = np.searchsorted(starts, numbers, side="right") - 1
            used, places = np.unique(owners, return_inverse=True)
            parts = [
                sources[name].weights(index, f"tensor {name!r} of {self.source}")
                for name, index in (matrices[owner] for owner in used)
            ]
            tops = np.cumsum([0, *(part.shape[0] for part in parts)])
            try:
                whole = Weights.concatenate(parts) if parts[1:] else parts[0]
            except Error as error:
                raise Error(f"{unfit}: {error}") from None
            return Weights(slicing.take(panels_of(whole), numbers - starts[owners] + tops[places]))

        for name, rows in self._run(conversion, row_numbers(shapes)).items():
            if rows.ndim < 2 or rows.shape[-1] != 1:
                raise Error(f"{unfit}: the model does not take them row by row")
            *stack, n, _ = rows.shape
            sizes = (shapes[0][-1], n) if self._is_transposed(name) else (n, shapes[0][-1])
            self._check_shape(name, (*stack, *sizes), conversion)
            self._keep_quantized(name, map(gather, rows.reshape(-1, n)))

    def _keep_quantized(self, name: str, matrices: Iterable[Weights]) -> None:
        empty = self.empty[name]
        if name in self.roles:
            format = self.rounding(name, self.roles[name], True)
            if empty.ndim == 3:
                self.values[name] = [
                    quantize(w.dequantize(), format) if format and format != w.format else w
                    for w in matrices
                ]
                return
            (w,) = matrices
            if format and format != w.format:
                self._round(name, torch.from_numpy(w.dequantize()), format)
            else:
                self.values[name] = w
            return
        if role_of(name, empty.ndim) is not Role.ROUTER:  # which is small
            module = type(self._module(name)).__name__
            warnings.warn(f"{module} cannot hold packed weights, so it gets floats", stacklevel=1)
        values = torch.stack([torch.from_numpy(w.dequantize()) for w in matrices])
        values = values.mT if self._is_transposed(name) else values
        self.values[name] = self._owned(name, values.reshape(empty.shape))

    def _tie(self) -> None:
        """A file holds any one of the tied parameters. Where it holds two, each keeps its own."""
        pairs = [*self.ties.items()]
        for name, twin in [pair[::-1] for pair in pairs] + pairs:
            if name not in self.values and twin in self.values:
                value = self.values[twin]
                if isinstance(value, Weights) and name not in self.roles:
                    value = self._owned(name, torch.from_numpy(value.dequantize()))
                elif isinstance(value, Tensor) and self.roles.get(name) is Role.HEAD:
                    format = self.rounding(name, Role.HEAD, False)  # its embedding keeps floats
                    value = quantize(value, format) if format else value
                self.values[name] = value


def _packed(matrix: Tensor, format: str) -> Weights:
    if format == PLAIN_FORMATS.get(matrix.dtype):  # there is nothing to round
        return Weights.from_parts(format, matrix)
    return quantize(matrix, format)


def _shape(tensor: files.Tensor) -> files.Shape:
    assert tensor.shape is not None  # only a tensor with a problem has none
    return tensor.shape


def _as_stored(tensor: files.Tensor) -> Tensor:
    """A view of the file, which must only be read."""
    stored = tensor.parts[0]
    if stored.dtype.startswith("F8") or stored.dtype not in files.DTYPES | _OTHER_DTYPES:
        raise Error(f"the dtype of {stored} is not supported without scales")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that it is read-only
        value: Tensor = array_as_tensor(stored.read())
    return value.view(_OTHER_DTYPES.get(stored.dtype, value.dtype)).reshape(stored.shape)


def _install(model: Any, values: dict[str, Tensor | Packed], activations: str | None) -> None:
    """Takes the values out of the dict, so that fusing layers can free them."""
    parameters: dict[Tensor, nn.Parameter] = {}  # tied ones stay one object
    packed: dict[str, dict[str, Packed]] = {}
    while values:
        name, value = values.popitem()
        place, _, leaf = name.rpartition(".")
        module = model.get_submodule(place)
        if not isinstance(value, Tensor):
            packed.setdefault(place, {})[leaf] = value
        elif isinstance(getattr(module, leaf), nn.Parameter):
            parameter = nn.Parameter(value, requires_grad=value.is_floating_point())
            setattr(module, leaf, parameters.setdefault(value, parameter))
        else:
            setattr(module, leaf, value)
    for place, weights in packed.items():
        first = next(iter(weights.values()))
        is_plain = FORMATS[(first[0] if isinstance(first, list) else first).format].is_plain
        new = replacement(model.get_submodule(place), weights, None if is_plain else activations)
        model.set_submodule(place, new)
