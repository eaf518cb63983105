"""Which modules can be swapped, and what takes their place."""

import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Any
from weakref import ref

from torch import Tensor, nn

from tilewright.api.groups import check_alike
from tilewright.errors import Error
from tilewright.formats.weights import Weights, panels_of
from tilewright.torch.embedding import QuantizedEmbedding
from tilewright.torch.experts import QuantizedExperts, stack_names
from tilewright.torch.fusion import fuse
from tilewright.torch.layer import QuantizedLinear
from tilewright.torch.packed import CPU, PackedMatrix
from tilewright.torch.replay import replay_decoder_layers


def matrix_types() -> tuple[type[nn.Module], ...]:
    """Those with one `weight`. transformers is never imported for the sake of its `Conv1D`."""
    utilities = sys.modules.get("transformers.pytorch_utils")
    return nn.Linear, nn.Embedding, *([utilities.Conv1D] if utilities else [])


def swappable(module: nn.Module) -> tuple[str, ...]:
    """The parameters that `replacement` takes packed. A subclass may compute something else."""
    if type(module) in matrix_types():
        return ("weight",) if getattr(module, "max_norm", None) is None else ()
    return stack_names(module)


def is_transposed(module: nn.Module) -> bool:
    """Whether a swappable module's parameters are [K, N]."""
    if isinstance(module, nn.Linear | nn.Embedding):
        return False
    return bool(getattr(module, "is_transposed", True))


def float_matrices(module: nn.Module, name: str) -> Tensor:
    """A view of a swappable parameter as [N, K], or [experts, N, K]."""
    parameter: Tensor = getattr(module, name).detach()
    return parameter.mT if is_transposed(module) else parameter


def replacement(
    module: nn.Module, weights: Mapping[str, Weights | list[Weights]], activations: str | None
) -> nn.Module:
    """The swapped form, from [N, K] weights for each `swappable` name: a list for a stack.

    It takes over the module's other parameters as they are, even from the meta device.
    """
    names = swappable(module)
    if not names or set(names) != set(weights):
        raise Error(f"{type(module).__name__} cannot take packed weights for {', '.join(weights)}")
    for name in names:
        _check_fit(name, weights[name], tuple(float_matrices(module, name).shape))
    given: dict[str, Any] = dict(weights)
    source = getattr(module, names[0])
    like = source.dtype, CPU if source.is_meta else source.device
    new: nn.Module
    if isinstance(module, nn.Embedding):
        new = QuantizedEmbedding(given["weight"], module.padding_idx, *like)
    elif names == ("weight",):
        bias: Any = module.bias
        new = QuantizedLinear(given["weight"], bias, activations, *like)
        new.is_transposed = is_transposed(module)
    else:
        new = QuantizedExperts(module, given, activations)
    return new.train(module.training)


def _check_fit(name: str, given: Weights | list[Weights], shape: tuple[int, ...]) -> None:
    if isinstance(given, Weights):
        found: tuple[int, ...] = given.shape
    elif given:
        check_alike([(w.shape, panels_of(w).format) for w in given])
        found = len(given), *given[0].shape
    else:
        found = (0,)
    if found != shape:
        raise Error(f"{name} must have shape {shape}, not {found}")


def finish(model: nn.Module) -> None:
    """Connect the swapped modules, once all are in place. It may be called again."""
    holders = defaultdict(list)
    for module in model.modules():
        if isinstance(module, PackedMatrix):
            holders[id(module.weights)].append(module)
    for tied in holders.values():
        for module in tied:
            module.tied = tuple(ref(other) for other in tied if other is not module)
    fuse(model)
    replay_decoder_layers(model)
