"""Tilewright's kernels in the linear layers of a PyTorch model, for inference."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from math import prod

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from tilewright.api.whole_models import first_few, progress_bar
from tilewright.errors import Error
from tilewright.formats.catalog import FLOAT_FORMATS
from tilewright.formats.quantize import made_format, quantize_up_to
from tilewright.formats.rounding import quantize_with_search
from tilewright.formats.weights import Weights
from tilewright.torch.batches import Batches, checked_batches
from tilewright.torch.calibration import calibrate
from tilewright.torch.embedding import QuantizedEmbedding
from tilewright.torch.experts import QuantizedExperts
from tilewright.torch.fusion import FusedForward
from tilewright.torch.layer import QuantizedLinear
from tilewright.torch.modules import finish, float_matrices, replacement, swappable
from tilewright.torch.packed import PackedModule
from tilewright.torch.pretrained import load_model, route_saving, save_model
from tilewright.torch.quality import Quality, measure_quality
from tilewright.torch.replay import ReplayedForward
from tilewright.torch.selection import Formats, Swap, select
from tilewright.torch.upgrading import accept_old_states, upgrade_state_dict

__all__ = [
    "FusedForward",
    "Quality",
    "QuantizedEmbedding",
    "QuantizedExperts",
    "QuantizedLinear",
    "ReplayedForward",
    "Report",
    "load_model",
    "measure_quality",
    "quantize_",
    "save_model",
    "upgrade_state_dict",
]


@dataclass(frozen=True)
class Report:
    """What `quantize_` did, by the layers' names."""

    swapped: tuple[str, ...]
    left: dict[str, str]  # with the reason
    reached: float = 0  # the fraction of the model's weights that are now packed
    uncalibrated: tuple[str, ...] = ()  # swapped, though calibration gave them no usable input

    def __str__(self) -> str:
        total = len(self.swapped) + len(self.left)
        lines = [
            f"Swapped {len(self.swapped)} of {total} layers: {self.reached:.1%} of the weights"
        ]
        for reason in dict.fromkeys(self.left.values()):
            names = [name for name in self.left if self.left[name] == reason]
            lines.append(f"  left {first_few(names)}: {reason}")
        if self.uncalibrated:
            lines.append(f"  calibration gave no usable input to {first_few(self.uncalibrated)}")
        return "\n".join(lines)


def quantize_(
    model: nn.Module,
    weights: str,
    activations: str | None = None,
    skip: str | Iterable[str] = ("lm_head",),
    *,
    embeddings: str | None = None,
    calibration: Batches | None = None,
    search_scales: bool = False,
) -> Report:
    """Swap the model's linear layers, stacks of experts and embeddings for packed ones, in place.

    `weights` and `activations` are formats. `skip` holds globs for the names of layers to leave, or
    of modules that hold them. `embeddings` is the format of embeddings and output heads: by default
    `weights`, or mxint8 if that has under 8 bits. The report is also printed to standard error.

    `search_scales` gives each block the nearby scale that loses least. `calibration` holds batches
    for `model(...)`, each a tensor or a dict of them: their inputs guide that search, and GPTQ.
    """
    format = made_format("format", weights).name
    if activations is not None:
        activations = made_format("activations", activations).name
    if embeddings is None:
        embeddings = format if FLOAT_FORMATS[format].bits >= 8 else "mxint8"
    embeddings = made_format("embeddings", embeddings).name
    patterns = [skip] if isinstance(skip, str) or not isinstance(skip, Iterable) else list(skip)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise Error(f"skip must hold names or globs, not {skip!r}")
    if not isinstance(model, nn.Module):
        raise Error(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, nn.Linear) or swappable(model):
        raise Error("a layer cannot be swapped within itself: put it in an nn.Sequential")
    if not isinstance(search_scales, bool):
        raise Error(f"search_scales must be True or False, not {search_scales!r}")
    batches = [] if calibration is None else checked_batches("calibration", calibration)

    swaps, left = select(model, patterns, Formats(format, embeddings, activations))
    swapped = tuple(name for swap in swaps for names in swap.modules.values() for name in names)
    has_scales = any(not FLOAT_FORMATS[swap.format].is_plain for swap in swaps)
    with progress_bar() as bar:
        task = bar.add_task(f"Quantizing to {format}", total=sum(swap.size for swap in swaps))
        advance = partial(bar.advance, task)
        ready, uncalibrated = calibrate(model, swaps, batches, advance) if batches else ({}, ())
        while swaps:  # each float matrix is let go as soon as it has been replaced
            swap = swaps.pop(0)
            if not (packed := ready.pop(swap.first, None)):
                packed = {n: _rounded(swap, n, search_scales) for n in swappable(swap.first)}
                advance(swap.size)
            _install(model, swap, packed, activations)
    finish(model)
    accept_old_states(model)
    if has_scales:
        route_saving(model)
    report = Report(swapped, left, _packed_fraction(model), uncalibrated)
    print(report, file=sys.stderr)
    return report


def _rounded(swap: Swap, name: str, search_scales: bool) -> Weights | list[Weights]:
    def round_matrix(matrix: Tensor) -> Weights:
        if search_scales:
            return quantize_with_search(matrix.cpu(), swap.format, amax=swap.amax)
        return quantize_up_to(swap.amax, matrix.cpu(), swap.format)

    floats = float_matrices(swap.first, name)
    return round_matrix(floats) if floats.ndim == 2 else [*map(round_matrix, floats)]


def _install(
    model: nn.Module,
    swap: Swap,
    packed: dict[str, Weights | list[Weights]],
    activations: str | None,
) -> None:
    for module, names in swap.modules.items():
        new = replacement(module, packed, activations)
        for name in names:
            model.set_submodule(name, new)


def _packed_fraction(model: nn.Module) -> float:
    """Tied weights count once."""
    modules = (module for module in model.modules() if isinstance(module, PackedModule))
    matrices = {w for module in modules for stack in module.matrices().values() for w in stack}
    packed = sum(prod(w.shape) for w in matrices)
    floats = sum(each.numel() for each in model.parameters() if not is_lazy(each))
    return packed / (packed + floats or 1)
