"""All that a layer's Python can read, so that a recording is dropped when any of it changes."""

import sys
from collections.abc import Iterator, Mapping
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from torch import Tensor, nn
from transformers import AttentionInterface

from tilewright.torch.forwards import Shortcut

# Their layers keep no state that a replay would miss. Anyone else's code may count or collect.
# transformers wraps some functions with the package `kernels`, if that is installed.
_TRUSTED = {"tilewright", "torch", "transformers", "kernels", *sys.stdlib_module_names}
_TABLES = "_modules", "_parameters", "_buffers", "_forward_hooks", "_forward_pre_hooks"


class Guard:
    """Copies of the attributes of a layer's modules, of their configs, classes and source files."""

    def __init__(self, layer: nn.Module) -> None:
        spaces = {id(space): space for space in _namespaces(layer)}
        self._live, self._copies = list(spaces.values()), list(map(dict, spaces.values()))
        self._tensors = [
            (space, name)
            for module in _modules(layer)
            for space in (module._parameters, module._buffers, vars(module))
            for name, value in space.items()
            if type(value) in (Tensor, nn.Parameter) and value.numel() and name != "_handle"
        ]
        self._addresses = self._current_addresses()

    def holds(self) -> bool:
        """Comparing dicts is one loop in C, which passes over values that are the same object."""
        try:
            return self._live == self._copies and self._addresses == self._current_addresses()
        except (RuntimeError, ValueError):  # a tensor or an array was replaced, and so compared
            return False

    def _current_addresses(self) -> list[int]:
        """`model.to` and `tensor.data = ...` move the values, and keep the tensor."""
        return [space[name].data_ptr() for space, name in self._tensors]  # type: ignore[union-attr]

    def foreign_code(self) -> str | None:
        for space in self._copies:
            for name, value in space.items():
                function = value.func if isinstance(value, partial) else value
                if isinstance(function, FunctionType | MethodType) and not is_trusted(function):
                    return name
        return None


def is_trusted(function: Any) -> bool:
    """By where it was written, since `functools.wraps` copies `__module__`."""
    source = getattr(function, "__globals__", {}).get("__name__", "")
    return source.partition(".")[0] in _TRUSTED


def obstacle(layer: nn.Module, guard: Guard) -> str | None:
    """What a replay would pass over."""
    for module in _modules(layer):
        if module is not layer and (module._forward_hooks or module._forward_pre_hooks):
            return f"a {type(module).__name__} has hooks"
        # A wrapper of the layer's own `forward` has already run.
        own = None if module is layer else vars(module).get("forward")
        if not (own is None or isinstance(own, Shortcut)):
            return f"a {type(module).__name__} has a `forward` of its own"
        if type(module).__module__.partition(".")[0] not in _TRUSTED:
            return f"{type(module).__name__} is not from torch or transformers"
    name = guard.foreign_code()
    return name and f"`{name}` is not from torch or transformers"


def _modules(layer: nn.Module) -> Iterator[nn.Module]:
    for module in layer.modules():
        yield module
        if (original := vars(module).get("_original")) is not None:  # it gates a stack of experts
            yield original


def _namespaces(layer: nn.Module) -> Iterator[Mapping[str, Any]]:
    yield AttentionInterface._global_mapping
    modules = list(_modules(layer))
    for module in modules:
        yield vars(module)
        yield from (vars(module)[table] for table in _TABLES)
        if (config := vars(module).get("config")) is not None:
            yield vars(config)
    for kind in dict.fromkeys(map(type, modules)):
        yield vars(kind)
        if kind.__module__.startswith("transformers.models."):
            yield vars(sys.modules[kind.__module__])
