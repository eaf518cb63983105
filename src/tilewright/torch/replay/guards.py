"""What a layer's Python can read, so that a recording is dropped when any of it changes."""

import sys
from collections.abc import Iterator, Mapping
from functools import partial
from operator import getitem, is_
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn
from transformers import AttentionInterface

from tilewright.torch.forwards import Shortcut
from tilewright.torch.layer import QuantizedLinear

# Their layers keep no state that a replay would miss. Anyone else's code may count or collect.
# transformers wraps some functions with the package `kernels`, if that is installed.
_TRUSTED = {"tilewright", "torch", "transformers", "kernels", *sys.stdlib_module_names}
_BOOKKEEPING = set(vars(nn.Module())) - {"training"}

_Space = Mapping[str, Any]


class Guard:
    """It is checked for each token, from cold caches: so flat lists, with their loops in C."""

    def __init__(self, layer: nn.Module) -> None:
        watched = {id(space): (space, names) for space, names in _watched(layer)}.values()
        self._sized = [space for space, _ in watched]
        self._sizes = list(map(len, self._sized))
        self._spaces = [space for space, names in watched for _ in names]
        self._names = [name for _, names in watched for name in names]
        self._values = list(map(getitem, self._spaces, self._names))
        # `model.to` and `tensor.data = ...` keep a tensor, and move its values.
        self._tensors = [x for x in self._values if isinstance(x, Tensor)]
        self._addresses = list(map(Tensor.data_ptr, self._tensors))

    def holds(self) -> bool:
        try:
            return (
                list(map(len, self._sized)) == self._sizes
                and all(map(is_, map(getitem, self._spaces, self._names), self._values))
                and list(map(Tensor.data_ptr, self._tensors)) == self._addresses
            )
        except KeyError:
            return False

    def foreign_code(self) -> str | None:
        for name, value in zip(self._names, self._values, strict=True):
            function = value.func if isinstance(value, partial) else value
            if isinstance(function, FunctionType | MethodType) and not is_trusted(function):
                return name
        return None


def is_trusted(function: Any) -> bool:
    """By where it was written, since `functools.wraps` copies `__module__`."""
    source = getattr(function, "__globals__", {}).get("__name__", "")
    return source.partition(".")[0] in _TRUSTED


def obstacle(layer: nn.Module, guard: Guard) -> str | None:
    """What a replay would pass over. The layer's own hooks run around it."""
    for module in _modules(layer):
        kind = type(module)
        if module is not layer and (module._forward_hooks or module._forward_pre_hooks):
            return f"a {kind.__name__} has hooks"
        if not isinstance(vars(module).get("forward"), Shortcut | None):
            return f"a {kind.__name__} has a `forward` of its own"
        if kind.__module__.partition(".")[0] not in _TRUSTED:
            return f"{kind.__name__} is not from torch or transformers"
    name = guard.foreign_code()
    return name and f"`{name}` is not from torch or transformers"


def _modules(layer: nn.Module) -> Iterator[nn.Module]:
    for module in layer.modules():
        yield module
        if (original := vars(module).get("_original")) is not None:  # it gates a stack of experts
            yield original


def _watched(layer: nn.Module) -> Iterator[tuple[_Space, list[str]]]:
    """Each namespace whose size counts, with the names whose values count."""
    modules = list(_modules(layer))
    for module in modules:
        attributes = vars(module)
        if module is not layer:
            yield from (
                (attributes[hooks], []) for hooks in ("_forward_hooks", "_forward_pre_hooks")
            )
        if type(module) is QuantizedLinear:  # half of all modules, and we know what they read
            yield attributes, ["weights", "activations"]
            yield module._parameters, ["bias"]
            continue
        yield attributes, [name for name in attributes if name not in _BOOKKEEPING]
        tables: list[Any] = [module._modules, module._parameters, module._buffers]
        if (config := attributes.get("config")) is not None:
            tables.append(vars(config))
        yield from ((table, [*table]) for table in tables if table)
    kinds = dict.fromkeys(map(type, modules))
    files = (sys.modules[k.__module__] for k in kinds if k.__module__.startswith("transformers."))
    for space in AttentionInterface._global_mapping, *map(vars, kinds), *map(vars, files):
        yield space, [name for name, value in space.items() if _may_be_patched(name, value)]


def _may_be_patched(name: str, value: object) -> bool:
    is_special = name.startswith("__") and name != "__call__"
    return not is_special and not isinstance(value, type | ModuleType)
