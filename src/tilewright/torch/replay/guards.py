"""What a layer's Python can read, so that a recording is dropped when any of it changes."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from inspect import getclosurevars, isroutine, unwrap
from operator import getitem, is_
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedConfig, cache_utils
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.utils import output_capturing

from tilewright.torch.experts import QuantizedExperts
from tilewright.torch.forwards import Shortcut
from tilewright.torch.layer import QuantizedLinear
from tilewright.torch.replay.recording import is_plain_tensor

# Their layers keep no state that a replay would miss. Anyone else's code may count or collect.
# transformers wraps some functions with the package `kernels`, if that is installed.
_TRUSTED = {"tilewright", "torch", "transformers", "kernels", *sys.stdlib_module_names}
_TRUSTED.remove("unittest")  # its mocks count
_FOLLOWED = "transformers.", "kernels.", "torch.nn.modules."  # what their code names is watched
_BOOKKEEPING = set(vars(nn.Module())) - {"training"}
_CACHES = "Cache", "DynamicCache", "DynamicLayer", "DynamicSlidingWindowLayer"
# The hooks of `output_hidden_states` and the like stay for good, and are idle while this is empty.
_collector = getattr(output_capturing, "_active_collector", None)

_Space = Mapping[Any, Any]


class Guard:
    """It is checked for each token, from cold caches: so flat lists, with their loops in C."""

    def __init__(self, layer: nn.Module) -> None:
        modules = list(_modules(layer))
        self._children, self._kinds = modules[1:], list(map(type, modules[1:]))
        trusted = [module for module in modules if is_trusted(type(module))]
        state = list(_state(layer, trusted))
        self._sized = list({id(space): space for space, _ in state}.values())
        self._sizes = list(map(len, self._sized))
        watched = state + list(_code(dict.fromkeys(map(type, trusted))))
        places = {(id(space), name): space for space, names in watched for name in names}
        self._spaces, self._names = list(places.values()), [name for _, name in places]
        self._values = list(map(getitem, self._spaces, self._names))
        # `model.to` and `tensor.data = ...` keep a tensor, and move its values.
        self._tensors = list(filter(is_plain_tensor, self._values))
        self._addresses = list(map(Tensor.data_ptr, self._tensors))

    def holds(self) -> bool:
        try:
            return (
                list(map(len, self._sized)) == self._sizes
                and list(map(type, self._children)) == self._kinds
                and all(map(is_, map(getitem, self._spaces, self._names), self._values))
                and list(map(Tensor.data_ptr, self._tensors)) == self._addresses
            )
        except KeyError:
            return False

    def foreign_code(self) -> str | None:
        named = zip(self._names, self._values, strict=True)
        return next((name for name, x in named if callable(x) and not is_trusted(x)), None)


def is_trusted(code: Any) -> bool:
    """A function is judged by where it was written, since `functools.wraps` copies `__module__`."""
    if isinstance(code, partial):
        return is_trusted(code.func)
    if not isinstance(code, type) and not isroutine(code):
        code = type(code)
    source = getattr(code, "__globals__", {}).get("__name__") or getattr(code, "__module__", None)
    return (source or "builtins").partition(".")[0] in _TRUSTED


def is_collecting_outputs() -> bool:
    return bool(_collector and _collector.get())


def obstacle(layer: nn.Module, guard: Guard) -> str | None:
    """What a replay would pass over. The layer's own hooks run around it."""
    for module in _modules(layer):
        name = type(module).__name__
        if not is_trusted(module):
            return f"{name} is not from torch or transformers"
        if not isinstance(vars(module).get("forward"), Shortcut | None):
            return f"a {name} has a `forward` of its own"
        if module is layer:
            continue
        if module._forward_pre_hooks or not all(
            map(_only_collects, module._forward_hooks.values())
        ):
            return f"a {name} has hooks"
        if module._compiled_call_impl is not None:
            return f"a {name} is compiled"
    function = guard.foreign_code()
    return function and f"`{function}` is not from torch or transformers"


def _only_collects(hook: Any) -> bool:
    return bool(_collector) and getattr(hook, "__globals__", None) is vars(output_capturing)


def _modules(layer: nn.Module) -> Iterator[nn.Module]:
    for module in layer.modules():
        yield module
        if isinstance(module, QuantizedExperts):
            yield module._original


def _state(layer: nn.Module, modules: list[nn.Module]) -> Iterator[tuple[_Space, Iterable[Any]]]:
    """Each namespace whose size counts, with the names whose values count."""
    for module in modules:
        attributes = vars(module)
        if module is not layer:
            yield module._forward_pre_hooks, ()
            yield module._forward_hooks, module._forward_hooks
        if type(module) is QuantizedLinear:  # half of all modules, and we know what they read
            yield attributes, ["weights", "activations"]
            yield module._parameters, ["bias"]
            continue
        yield attributes, [name for name in attributes if name not in _BOOKKEEPING]
        tables: list[Any] = [module._modules, module._parameters, module._buffers]
        if isinstance(config := attributes.get("config"), PreTrainedConfig):
            tables.append(vars(config))
        yield from ((table, table) for table in tables if table)
    for kind in dict.fromkeys(map(type, modules)):
        yield vars(kind), ()
    yield (overrides := ALL_ATTENTION_FUNCTIONS._local_mapping), overrides
    for name in _CACHES:
        yield (methods := vars(getattr(cache_utils, name))), {"update"} & methods.keys()


def _code(kinds: Iterable[type]) -> Iterator[tuple[_Space, Iterable[str]]]:
    """The methods of these classes, and what they name in their files and in torch, and so on."""
    pending: list[Any] = [sdpa_attention_forward]
    for kind in kinds:
        methods = vars(kind)
        names = [
            n for n, x in methods.items() if callable(x) and (n == "__call__" or "__" not in n)
        ]
        yield methods, names
        pending += [methods[name] for name in names]
    yield AttentionInterface._global_mapping, ["sdpa"]
    seen = set()
    while pending:
        code = pending.pop()  # transformers makes modules of some functions
        function = unwrap(type(code).forward if isinstance(code, nn.Module) else code)
        if not isinstance(function, FunctionType) or function in seen:
            continue
        seen.add(function)
        if not function.__globals__.get("__name__", "").startswith(_FOLLOWED):
            continue
        pending += filter(isroutine, getclosurevars(function).nonlocals.values())
        for space in function.__globals__, vars(torch), vars(nn.functional):
            names = [name for name in function.__code__.co_names if callable(space.get(name))]
            yield space, names
            pending += [x for x in map(space.get, names) if isinstance(x, FunctionType | nn.Module)]
