"""Which modules `quantize_` swaps, to which format, and why it leaves the others."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from tilewright.api.whole_models import matches
from tilewright.checkpoints.roles import Role, role_of
from tilewright.errors import Error
from tilewright.formats.quantize import has_global_scale
from tilewright.torch.experts import stack_names
from tilewright.torch.modules import float_matrices, is_transposed, matrix_types, swappable
from tilewright.torch.packed import PackedModule
from tilewright.torch.siblings import shared_amax, siblings

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
# These are small, and models often slice their `weight`, which would decode it on every call.
_POSITIONS = re.compile(r"(?<![a-z])(wpe|pe|pos|position\w*|token_type|relative|rel)(?![a-z])")


@dataclass(frozen=True)
class Formats:
    layers: str
    embeddings: str  # and heads
    activations: str | None


@dataclass(frozen=True)
class Swap:
    """Modules that have the same weights, with all the names of each."""

    modules: dict[nn.Module, list[str]]
    format: str
    amax: float = 0  # that its global scale must reach, if it shares one

    @property
    def first(self) -> nn.Module:
        return next(iter(self.modules))

    @property
    def size(self) -> int:
        return sum(getattr(self.first, name).numel() for name in swappable(self.first))


def select(
    model: nn.Module, skip: list[str], formats: Formats
) -> tuple[list[Swap], dict[str, str]]:
    """The swaps in the model's order, and the reason for each name that is left."""
    places: defaultdict[nn.Module, list[str]] = defaultdict(list)
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, (*matrix_types(), PackedModule)) or stack_names(module):
            places[module].append(name)
    by_weights: defaultdict[object, dict[nn.Module, list[str]]] = defaultdict(dict)
    for module, names in places.items():
        by_weights[_weights_key(module)][module] = names

    swaps = []
    left: dict[str, str] = {}
    for tied in by_weights.values():
        is_wide = any(_is_embedding_or_head(*each) for each in tied.items())
        format = formats.embeddings if is_wide else formats.layers
        reasons = {
            module: _choice(model, module, names, skip)
            or _obstacle(module, format, formats.activations)
            for module, names in tied.items()
        }
        if any(reasons.values()):  # the floats stay, and a packed embedding is no faster
            for module in tied:
                if isinstance(module, nn.Embedding) and not reasons[module]:
                    reasons[module] = "it is tied to a layer that keeps its floats"
        left |= {name: why for module, why in reasons.items() if why for name in tied[module]}
        if modules := {module: names for module, names in tied.items() if not reasons[module]}:
            swaps.append(Swap(modules, format))
    for name, module in other_stacks(model).items():
        why = f"{type(module).__name__} holds its experts in a way of its own"
        left[name] = "skipped" if matches(name, skip) else why
    return _sharing_scales(swaps), left


def other_stacks(model: nn.Module) -> dict[str, nn.Module]:
    """Modules with experts' matrices that cannot be swapped, such as DBRX's and JetMoE's."""
    return {
        name: module
        for name, module in model.named_modules()
        if "Expert" in type(module).__name__
        and not (isinstance(module, PackedModule) or stack_names(module))
        and any(each.ndim > 1 for each in module.parameters(recurse=False) if not is_lazy(each))
    }


def _sharing_scales(swaps: list[Swap]) -> list[Swap]:
    families: defaultdict[str, list[int]] = defaultdict(list)
    for index, swap in enumerate(swaps):
        if has_global_scale(swap.format) and not stack_names(swap.first):
            families[siblings(swap.modules[swap.first][0])[0]].append(index)
    shared = swaps.copy()
    for family in (family for family in families.values() if family[1:]):
        amax = shared_amax(float_matrices(swaps[index].first, "weight") for index in family)
        for index in family:
            shared[index] = replace(swaps[index], amax=amax)
    return shared


def _weights_key(module: nn.Module) -> object:
    weight = module._parameters.get("weight")
    return module if weight is None else (id(weight), is_transposed(module))


def _is_embedding_or_head(module: nn.Module, names: list[str]) -> bool:
    is_head = any(role_of(f"{name}.weight", 2) is Role.HEAD for name in names)
    return is_head or isinstance(module, nn.Embedding)


def _choice(model: nn.Module, module: nn.Module, names: list[str], skip: list[str]) -> str | None:
    """Why a module is better left, even if it could be swapped."""
    if any(matches(name, skip) for name in names):
        return "skipped"
    if isinstance(module, PackedModule):
        return "already quantized"
    if isinstance(module, nn.Embedding):
        if module.weight.is_cuda:
            return "it is on a GPU, and packed rows are decoded on the host"
        is_table = any(_POSITIONS.search(name.lower()) for name in names)
        return "it is a table of positions or token types" if is_table else None
    if any(is_router(model, name) for name in names):
        return "it is a router, and rounding would change the choice of experts"
    return None


def is_router(model: nn.Module, name: str) -> bool:
    """By its name, if there are experts nearby: a gated MLP may have a `gate` too."""
    parts = name.split(".")
    if role_of(f"{name}.weight", 2) is not Role.ROUTER or "experts" in parts:
        return False
    holders = (model.get_submodule(".".join(parts[:-up])) for up in (1, 2))
    return any("experts" in child for holder in holders for child in holder._modules)


def _obstacle(module: nn.Module, format: str, activations: str | None) -> str | None:
    """What the model would lose if this module were swapped."""
    if isinstance(module, nn.modules.linear.NonDynamicallyQuantizableLinear):
        return "nn.MultiheadAttention reads its weight and never calls it"
    if getattr(module, "max_norm", None) is not None:
        return "max_norm changes its weight as it runs"
    if not swappable(module):
        return f"{type(module).__name__} is a subclass, which may compute something else"
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        return "it has hooks"
    reasons = (_weight_obstacle(getattr(module, n), format, activations) for n in swappable(module))
    return next(filter(None, reasons), None)


def _weight_obstacle(weight: Any, format: str, activations: str | None) -> str | None:
    if type(weight) not in (nn.Parameter, torch.Tensor) or weight.layout != torch.strided:
        return "its weight is not an ordinary tensor"
    if not (weight.is_cpu or weight.is_cuda):
        return f"it is on the device {weight.device}"
    if weight.dtype not in _FLOATS:
        return f"its weight has dtype {weight.dtype}"
    if weight.is_cuda:
        from tilewright.api.cuda_tensors import target_for

        try:
            target_for(weight.get_device(), weight.dtype, format, activations)
        except Error as error:
            return str(error)
    return None
