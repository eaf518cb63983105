"""The torch operators through which `torch.compile` calls swapped modules.

Packed weights are not tensors, so an operator takes a handle to the module that holds them. The
handle is a tensor, and so an input of the graph: modules of one shape can use the same graph.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch._C import _is_tracing, _len_torch_dispatch_stack
from torch.compiler import is_compiling, is_exporting

from tilewright.errors import Error

_modules: WeakValueDictionary[int, Any] = WeakValueDictionary()
# `torch.library.custom_op` would add several layers of Python to every call.
_library = torch.library.Library("tilewright", "DEF")


def handle_of(module: nn.Module) -> Tensor:
    _modules[id(module)] = module
    return torch.tensor(id(module), device="cpu")


def module_of(handle: Tensor) -> Any:
    return _modules[int(handle.item())]


def is_recording() -> bool:
    """Whether something follows each op, and so must see a product as one."""
    return is_compiling() or bool(_len_torch_dispatch_stack()) or _is_tracing()


def _define(schema: str, run: Callable[..., Tensor], fake: Callable[..., Tensor]) -> None:
    name = _library.define(f"{schema} -> Tensor")
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tilewright::{name}", fake, lib=_library)


def _refuse_gradient(gradient: Tensor, k: int) -> Tensor:
    raise Error("a quantized layer is for inference, and has no gradient")


def _empty_result(x: Tensor, n: int, *others: object) -> Tensor:
    return x.new_empty((*x.shape[:-1], n))


_define(
    "linear(Tensor x, int n, Tensor module, Tensor? bias)",
    lambda x, n, module, bias: module_of(module).multiply(x, bias),
    _empty_result,
)
_define(
    "grouped_linear(Tensor x, int n, Tensor module, Tensor? bias, str stack, Tensor experts)",
    lambda x, n, module, *others: module_of(module).multiply(x, *others),
    _empty_result,
)
_define(
    "embedding(Tensor indices, int k, Tensor module, Tensor like)",
    lambda indices, k, module, like: module_of(module).look_up(indices),
    lambda indices, k, module, like: like.new_empty((*indices.shape, k)),
)
_define(
    "weight(Tensor module, int rows, int columns, Tensor like)",
    lambda module, rows, columns, like: module_of(module).weight.clone(),
    lambda module, rows, columns, like: like.new_empty((rows, columns)),
)
# An operator, so that the error comes when a backward pass is run, and not when it is compiled.
_define("no_gradient(Tensor gradient, int k)", _refuse_gradient, _empty_result)


def check_recorder() -> None:
    """Refuses what would keep a graph beyond the life of the modules in it."""
    if is_exporting():
        raise Error(
            "torch.export cannot hold a quantized layer, whose packed weights are not tensors: "
            "use torch.compile, or export the model before quantize_"
        )
    if not is_compiling() and _is_tracing():
        raise Error("torch.jit.trace would record a quantized layer's result as a constant")


def recorded(operator: Any, x: Tensor, n: int, module: Tensor, bias: Any, *others: Any) -> Tensor:
    """A product, for torch's machinery that follows each op."""
    check_recorder()
    y: Tensor = operator(x.detach(), n, module, None if bias is None else bias.detach(), *others)
    if x.requires_grad and torch.is_grad_enabled():
        y = _Inference.apply(x, y)  # type: ignore[no-untyped-call]
    return y


class _Inference(torch.autograd.Function):
    """Keeps the layer in the graph, so that training fails and does not silently go wrong."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor) -> Tensor:
        ctx.k = x.shape[-1]
        return y.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return torch.ops.tilewright.no_gradient(gradients[0], ctx.k), None
