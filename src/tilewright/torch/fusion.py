"""Fewer calls around the kernels: layers that read one input, and activations as epilogues."""

import dis
from collections.abc import Callable
from functools import cache, partial
from types import FunctionType
from typing import Any, NamedTuple

from torch import Tensor, nn

from tilewright.torch.forwards import Shortcut, has_global_hooks
from tilewright.torch.layer import QuantizedLinear, multiply_all
from tilewright.torch.siblings import USUAL_SIBLINGS

# With T5's. A wrong guess costs only time.
_SIBLINGS = *USUAL_SIBLINGS, ("q", "k", "v"), ("wi_0", "wi_1")
_EPILOGUES = {
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.SiLU": "silu",
    "transformers.activations.SiLUActivation": "silu",
    "transformers.activations.GELUActivation": "gelu",
    "transformers.activations.GELUTanh": "gelu_tanh",
    "transformers.activations.NewGELUActivation": "gelu_tanh",
}
# Code made of these alone has no branch, constant, global or assignment to an attribute.
_STRAIGHT_LINE = (
    *("RESUME", "LOAD_FAST", "STORE_FAST", "LOAD_ATTR", "LOAD_METHOD"),
    *("PUSH_NULL", "PRECALL", "CALL", "BINARY_OP", "RETURN_VALUE"),
)


def fuse(model: nn.Module) -> None:
    for module in model.modules():
        children = module._modules
        for names in _SIBLINGS:
            layers = [children.get(name) for name in names]
            swapped = [layer for layer in layers if type(layer) is QuantizedLinear]
            if len(set(swapped)) == len(names):
                swapped[0].followers = tuple(swapped[1:])
        # The model's own `forward` stays, since other tools read its signature.
        if module is not model and "forward" not in vars(module) and _foldable(module):
            vars(module)["forward"] = FusedForward(module)


class FusedForward(Shortcut):
    """An MLP's `forward`, with its activation as an epilogue whenever nothing can observe that."""

    __module__ = "tilewright.torch"  # pickles name the public path

    def _attempt(self, module: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
        if len(args) != 1 or kwargs or not (found := _foldable(module)):
            return None
        layers, epilogue, rest = found
        y, *up = multiply_all(args[0], layers, epilogue)
        if up:
            y *= up[0]
        for name in rest:
            y = module._modules[name](y)
        return y


def _foldable(module: nn.Module) -> tuple[list[QuantizedLinear], str, tuple[str, ...]] | None:
    """The first layers, the epilogue and the later children, as the module is at this moment."""
    forward, children = type(module).forward, module._modules
    mlp = _read_mlp(forward) if isinstance(forward, FunctionType) else None
    if mlp is None or not all(name in children for name in mlp.rest):
        return None
    layers: list[Any] = [children.get(name) for name in mlp.layers]
    activation = children.get(mlp.activation)
    if activation is None or any(type(layer) is not QuantizedLinear for layer in layers):
        return None
    if layers[0].out_features != layers[-1].out_features:
        return None
    if has_global_hooks():
        return None
    for child in activation, *layers:
        if child._forward_hooks or child._forward_pre_hooks or "forward" in vars(child):
            return None
    epilogue = _epilogue_of(activation)
    return (layers, epilogue, mlp.rest) if epilogue else None


def _epilogue_of(activation: nn.Module) -> str | None:
    kind = type(activation)
    if kind is nn.GELU:
        return {"none": "gelu", "tanh": "gelu_tanh"}.get(str(activation.approximate))
    return _EPILOGUES.get(f"{kind.__module__}.{kind.__name__}")


class _Mlp(NamedTuple):
    """By children's names: activation(layers[0](x)), times any layers[1](x), then all of `rest`."""

    layers: tuple[str, ...]
    activation: str
    rest: tuple[str, ...]


_Step = tuple[Any, ...]  # a child's name or "*", and the numbers of the values that it reads


class _Value:
    """Stands in for a tensor. Value 0 is the input, and value i the result of step i."""

    def __init__(self, steps: list[_Step], name: str, *operands: "_Value") -> None:
        self._steps, self._number = steps, len(steps)
        steps.append((name, *(operand._number for operand in operands)))

    def __mul__(self, other: "_Value") -> "_Value":
        return _Value(self._steps, "*", self, other)


class _Children:
    """Stands in for a module, and records the calls of its children."""

    def __init__(self, steps: list[_Step]) -> None:
        self._steps = steps

    def __getattr__(self, name: str) -> Callable[..., _Value]:
        return partial(_Value, self._steps, name)


@cache
def _read_mlp(forward: FunctionType) -> _Mlp | None:
    """What a `forward` computes, found by running it on stand-ins. None if it is no MLP."""
    if not all(each.opname.startswith(_STRAIGHT_LINE) for each in dis.get_instructions(forward)):
        return None
    steps: list[_Step] = []
    try:
        if forward(_Children(steps), _Value(steps, "input"))._number != len(steps) - 1:
            return None
    except (AttributeError, TypeError):
        return None
    layers: tuple[str, ...]
    match steps[1:]:
        case [(gate, 0), (activation, 1), (up, 0), ("*", 2, 3), *rest]:
            layers = gate, up
        case [(first, 0), (activation, 1), *rest]:
            layers = (first,)
        case _:
            return None
    previous = range(len(steps) - len(rest) - 1, len(steps) - 1)
    if [step[1:] for step in rest] != [(number,) for number in previous]:
        return None
    return _Mlp(layers, activation, tuple(step[0] for step in rest))
