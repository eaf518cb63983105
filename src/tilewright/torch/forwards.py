"""What a module is given in the place of its `forward`."""

import weakref
from inspect import signature
from types import MethodType
from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from tilewright.errors import Error
from tilewright.torch.operators import is_recording


class Shortcut:
    """Runs the module's own `forward`, unless `_attempt` gives the result sooner."""

    def __init__(self, module: nn.Module) -> None:
        self._module = weakref.ref(module)  # a cycle would keep a deleted model's memory
        self.__signature__ = signature(MethodType(type(module).forward, module))

    def __reduce__(self) -> tuple[type["Shortcut"], tuple[object]]:
        return type(self), (self._module(),)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module: Any = self._module()
        if module is None:
            raise Error("this shallow copy of a module outlived the original: use copy.deepcopy")
        is_plain = not is_recording() and args and _is_plain(args[0])
        if is_plain and (result := self._attempt(module, args, kwargs)) is not None:
            return result
        return type(module).forward(module, *args, **kwargs)

    def _attempt(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
        raise NotImplementedError


def has_global_hooks() -> bool:
    """They expect to see the call of each child, which a shortcut would leave out."""
    return bool(torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks)


def _is_plain(x: object) -> bool:
    return type(x) is Tensor and x.is_cpu and not x.requires_grad
