"""The layer that takes the place of `nn.Linear`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _is_tracing
from torch.compiler import is_compiling
from torch.utils._pytree import tree_leaves, tree_map_only

from tilewright.api.linear import linear
from tilewright.errors import Error
from tilewright.formats.arrays import as_array
from tilewright.formats.catalog import FORMATS
from tilewright.formats.checkpoints.saved import from_arrays, layout, stored_rows
from tilewright.formats.checkpoints.tensors import constant
from tilewright.formats.quantize import quantize
from tilewright.formats.torch_tensors import array_as_tensor, tensor_as_array
from tilewright.formats.weights import Weights

_CPU = torch.device("cpu")
_READ_ONLY = "a quantized layer's weight is read-only: use load_state_dict"
_SETTERS = (Tensor.__setitem__, Tensor.data.__set__)  # type: ignore[attr-defined]
_NEED_MEMORY = {
    Tensor.numpy,
    Tensor.tolist,
    Tensor.__array__,
    Tensor.__deepcopy__,
    Tensor.__repr__,
}


class QuantizedLinear(nn.Module):
    """`tw.linear` with these weights, in its input's dtype. Made by `quantize_`."""

    bias: nn.Parameter | None
    _like: Tensor

    def __init__(
        self,
        weights: Weights,
        bias: Tensor | None,
        activations: str | None,
        dtype: torch.dtype,
        device: torch.device = _CPU,
    ) -> None:
        super().__init__()
        self.weights, self.activations = weights, activations
        self.out_features, self.in_features = weights.shape
        if bias is not None and not isinstance(bias, nn.Parameter):
            bias = nn.Parameter(bias, requires_grad=False)
        self.register_parameter("bias", bias)
        # Follows `model.to`, so that `weight` has the dtype and device that the model expects.
        self.register_buffer("_like", torch.empty(0, dtype=dtype, device=device), persistent=False)

    @property
    def weight(self) -> Tensor:
        """For code that reads a layer's weight. Values are decoded each time that they are used."""
        return _Decoded(self.weights, self._like.dtype, self._like.device)

    def forward(self, input: Tensor) -> Tensor:
        if not isinstance(input, Tensor):
            raise Error(f"a layer's input must be a tensor, not {type(input).__name__}")
        if is_compiling() or input.requires_grad or _is_tracing():
            return self._recorded(input)
        return self._multiply(input)

    def _recorded(self, x: Tensor) -> Tensor:
        """For torch's machinery that follows each op, which cannot see into our kernels."""
        y: Tensor
        if is_compiling():
            y = torch.compiler.disable(self.forward)(x)
        elif _is_tracing():
            raise Error("torch.jit.trace would record a quantized layer's result as a constant")
        else:
            y = _Inference.apply(x, self._multiply)  # type: ignore[no-untyped-call]
        return y

    def _multiply(self, x: Tensor) -> Tensor:
        dtype = x.dtype
        if x.is_cuda:
            return self._multiply_on_cuda(x).to(dtype)
        if dtype is torch.bfloat16:  # torch widens it faster than NumPy does
            x = x.float()
        y = linear(
            tensor_as_array(x, "the layer's input"),
            self.weights,
            bias=self._parameters["bias"],  # far quicker than nn.Module's __getattr__
            activations=self.activations,
            threads=torch.get_num_threads(),
        )
        result = torch.from_numpy(y)
        return result if dtype is torch.float32 else result.to(dtype=dtype)

    def _multiply_on_cuda(self, x: Tensor) -> Tensor:
        from tilewright.api import cuda_tensors

        w, activations = self.weights, self.activations
        target = cuda_tensors.target_for(x.get_device(), x.dtype, w.format, activations)
        y: Tensor = cuda_tensors.linear(x, w, self._parameters["bias"], activations, None, target)
        return y

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, weights={self.weights.format}, "
            f"activations={self.activations}"
        )

    def _state_name(self, prefix: str) -> str:
        """With the format, since two formats may have arrays of the same shapes."""
        format = FORMATS[self.weights.format]
        return f"{prefix}weight" if format.is_plain else f"{prefix}weight:{format.name}"

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        w = self.weights
        arrays = layout(self._state_name(prefix), FORMATS[w.format], w.shape)
        for (key, (_, shape)), array in zip(
            arrays.items(), stored_rows(w, slice(0, w.shape[0])), strict=True
        ):
            destination[key] = array_as_tensor(array.reshape(shape).copy())
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Takes the state of a layer like this one, or that of an `nn.Linear` to quantize."""
        format, shape, name = FORMATS[self.weights.format], self.weights.shape, f"{prefix}weight"
        keys = [name] if name in state_dict else [*layout(self._state_name(prefix), format, shape)]
        absent = [key for key in keys if key not in state_dict]
        missing_keys += absent
        try:
            arrays = {key: as_array(_on_host(state_dict[key]), key) for key in keys if not absent}
            if name in arrays and arrays[name].shape != shape:
                raise Error(f"{name} has shape {arrays[name].shape}, not {shape}")
            if name in arrays:
                self.weights = quantize(arrays[name], format.name)
            elif arrays:
                tensor = from_arrays(
                    self._state_name(prefix), format, shape, lambda key: constant(key, arrays[key])
                )
                self.weights = tensor.matrix(None, name)
        except Error as error:
            error_msgs.append(str(error))
        rest = {key: value for key, value in state_dict.items() if key not in keys}
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )


def _on_host(value: Any) -> Any:
    return value.detach().cpu() if isinstance(value, Tensor) and value.is_cuda else value


class _Inference(torch.autograd.Function):
    """Keeps the layer in the graph, so that training fails and does not silently go wrong."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, multiply: Callable[[Tensor], Tensor]) -> Tensor:
        return multiply(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> None:
        raise Error("a quantized layer is for inference, and has no gradient")


class _Decoded(Tensor):
    """A read-only tensor whose shape, dtype and device cost nothing: T5 asks on every call."""

    weights: Weights

    def __new__(cls, weights: Weights, dtype: torch.dtype, device: torch.device) -> "_Decoded":
        tensor = Tensor._make_wrapper_subclass(cls, weights.shape, dtype=dtype, device=device)
        tensor.weights = weights
        return tensor

    def __init__(self, weights: Weights, dtype: torch.dtype, device: torch.device) -> None:
        pass

    def _values(self) -> Tensor:
        return torch.from_numpy(self.weights.dequantize()).to(self.device, self.dtype)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Having this also keeps nn.TransformerEncoderLayer from bypassing its layers."""
        if func in _SETTERS and isinstance(args[0], cls):
            raise Error(_READ_ONLY)
        if func in _NEED_MEMORY:
            args = (args[0]._values(), *args[1:])
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.ops.aten.detach.default:  # `.data` too
            return cls(args[0].weights, args[0].dtype, args[0].device)
        kwargs = kwargs or {}
        for place, parameter in enumerate(func._schema.arguments):
            given = args[place] if place < len(args) else kwargs.get(parameter.name)
            if parameter.is_write and any(isinstance(leaf, cls) for leaf in tree_leaves(given)):
                raise Error(_READ_ONLY)
        args, kwargs = tree_map_only(cls, cls._values, (args, kwargs))
        return func(*args, **kwargs)
