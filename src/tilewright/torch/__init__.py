"""Tilewright's kernels in the linear layers of a PyTorch model, for inference."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import nn

from tilewright.api.whole_models import matches, progress_bar
from tilewright.errors import Error
from tilewright.formats.catalog import FLOAT_FORMATS
from tilewright.formats.quantize import made_format, quantize
from tilewright.torch.embedding import QuantizedEmbedding
from tilewright.torch.experts import QuantizedExperts
from tilewright.torch.layer import QuantizedLinear

__all__ = ["QuantizedEmbedding", "QuantizedExperts", "QuantizedLinear", "Report", "quantize_"]

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_Formats = tuple[str, str | None]  # of the weights, and of the activations


@dataclass(frozen=True)
class Report:
    """What `quantize_` did, by the layers' names."""

    swapped: tuple[str, ...]
    left: dict[str, str]  # with the reason

    def __str__(self) -> str:
        total = len(self.swapped) + len(self.left)
        lines = [f"Swapped {len(self.swapped)} of {total} linear layers"]
        for reason in dict.fromkeys(self.left.values()):
            names = [repr(name) for name in self.left if self.left[name] == reason]
            more = f" and {len(names) - 4} more" if len(names) > 4 else ""
            lines.append(f"  left {', '.join(names[:4])}{more}: {reason}")
        return "\n".join(lines)


def quantize_(
    model: nn.Module,
    weights: str,
    activations: str | None = None,
    skip: str | Iterable[str] = ("lm_head",),
) -> Report:
    """Swap each `nn.Linear` of the model for a `QuantizedLinear`, in place.

    `weights` and `activations` are formats. `skip` holds globs for the names of layers to leave, or
    of modules that hold them. The report is also printed to standard error.
    """
    format = made_format("format", weights).name
    if activations is not None:
        activations = made_format("activations", activations).name
    patterns = [skip] if isinstance(skip, str) or not isinstance(skip, Iterable) else list(skip)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise Error(f"skip must hold names or globs, not {skip!r}")
    if not isinstance(model, nn.Module):
        raise Error(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, nn.Linear):
        raise Error("a layer cannot be swapped within itself: put it in an nn.Sequential")

    groups, left = _plan(model, patterns, (format, activations))
    swapped = []
    with progress_bar() as bar:
        total = sum(group[0][0].weight.numel() for group in groups)
        task = bar.add_task(f"Quantizing to {format}", total=total)
        while groups:  # each float matrix is let go as soon as it has been replaced
            group = groups.pop()
            source = group[0][0].weight
            packed = quantize(source.detach().cpu(), format)
            for layer, names in group:
                new = QuantizedLinear(packed, layer.bias, activations, source.dtype, source.device)
                new.train(layer.training)
                for name in names:
                    parent, _, child = name.rpartition(".")
                    setattr(model.get_submodule(parent), child, new)
                swapped += names
            bar.advance(task, source.numel())
    if swapped and not FLOAT_FORMATS[format].is_plain:
        _save_under_module_names(model)
    report = Report(tuple(swapped), left)
    print(report, file=sys.stderr)
    return report


def _save_under_module_names(model: nn.Module) -> None:
    """`save_pretrained` would rename, join, split or permute our arrays as if they were floats."""
    for module in model.modules():
        if hasattr(type(module), "save_pretrained"):
            vars(module)["_weight_conversions"] = []


def _plan(
    model: nn.Module, skip: list[str], formats: _Formats
) -> tuple[list[list[tuple[nn.Linear, list[str]]]], dict[str, str]]:
    """The layers to swap and their names, grouped by weight, last first; and those to leave."""
    places: defaultdict[nn.Module, list[str]] = defaultdict(list)
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, nn.Linear | QuantizedLinear):
            places[module].append(name)
    groups = defaultdict(list)
    left: dict[str, str] = {}
    for layer, names in places.items():
        is_skipped = any(matches(name, skip) for name in names)
        if reason := "skipped" if is_skipped else _obstacle(layer, formats):
            left |= dict.fromkeys(names, reason)
        elif isinstance(layer, nn.Linear):
            groups[id(layer.weight)].append((layer, names))
    return list(groups.values())[::-1], left


def _obstacle(layer: nn.Module, formats: _Formats) -> str | None:
    """What the model would lose if this layer were swapped."""
    if isinstance(layer, QuantizedLinear):
        return "already quantized"
    if isinstance(layer, nn.modules.linear.NonDynamicallyQuantizableLinear):
        return "nn.MultiheadAttention reads its weight and never calls it"
    if type(layer) is not nn.Linear:
        return f"{type(layer).__name__} is a subclass, which may compute something else"
    if layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer):
        return "it has hooks"
    weight = layer.weight
    if type(weight) not in (nn.Parameter, torch.Tensor) or weight.layout != torch.strided:
        return "its weight is not an ordinary tensor"
    if not (weight.is_cpu or weight.is_cuda):
        return f"it is on the device {weight.device}"
    if weight.dtype not in _FLOATS:
        return f"its weight has dtype {weight.dtype}"
    if weight.is_cuda:
        from tilewright.api.cuda_tensors import target_for

        try:
            target_for(weight.get_device(), weight.dtype, *formats)
        except Error as error:
            return str(error)
    return None
