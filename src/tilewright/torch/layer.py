"""The layer that takes the place of `nn.Linear`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _is_tracing
from torch.compiler import is_compiling

from tilewright.api.linear import linear
from tilewright.checkpoints.saved import entry_of, layout, own_tensors, record_array, stored_rows
from tilewright.checkpoints.tensors import constant
from tilewright.errors import Error, choose
from tilewright.formats.arrays import as_array, as_matrix
from tilewright.formats.catalog import FLOAT_FORMATS
from tilewright.formats.dtypes import Array
from tilewright.formats.quantize import quantize
from tilewright.formats.torch_tensors import array_as_tensor, tensor_as_array
from tilewright.formats.weights import Weights
from tilewright.torch.weight import Decoded

_CPU = torch.device("cpu")
# For models such as BERT, transformers ties those parameters and buffers whose names start with
# the weight's. Ours is neither, so an empty buffer stands in for it.
_TIE = "weight_to_tie"


class QuantizedLinear(nn.Module):
    """`tw.linear` with these weights, in its input's dtype. Made by `quantize_`."""

    __module__ = "tilewright.torch"  # pickles name the public path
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
        self.register_buffer(_TIE, self._like.clone(), persistent=False)

    @property
    def weight(self) -> Tensor:
        """For code that reads a layer's weight. Values are decoded each time that they are used."""
        return Decoded(self.weights, self._like.dtype, self._like.device)

    @weight.setter
    def weight(self, value: Tensor | Weights) -> None:
        """Floats are quantized. Weights, or another swapped layer's weight, are shared."""
        if isinstance(value, Decoded):
            value = value.weights
        if not isinstance(value, Weights):
            value = quantize(as_matrix(_on_host(value), "a layer's weight"), self.weights.format)
        choose("format of a layer's weight", value.format, FLOAT_FORMATS)
        self.weights = value
        self.out_features, self.in_features = value.shape

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        """`nn.Module` sends the assignment of a parameter here, and not to the property."""
        if name in ("weight", _TIE):
            self.register_buffer(_TIE, self._like.clone(), persistent=False)  # it was removed
            QuantizedLinear.weight.fset(self, param)  # type: ignore[attr-defined]
        else:
            super().register_parameter(name, param)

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
        if dtype is torch.bfloat16 and self.activations:  # torch widens it faster than NumPy does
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

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        w, name = self.weights, f"{prefix}weight"
        entry = entry_of(w)
        if not entry.format.is_plain:
            destination[name] = array_as_tensor(record_array(name, entry).read().copy())
        arrays = stored_rows(entry, w, slice(0, w.shape[0]))
        for (key, (_, shape)), array in zip(layout(name, entry).items(), arrays, strict=True):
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
        name = f"{prefix}weight"
        keys = [key for key in state_dict if key == name or key.startswith(f"{name}:")]
        try:
            if keys:
                arrays = {key: as_array(_on_host(state_dict[key]), key) for key in keys}
                self.weights = self._weights_in(name, arrays)
            else:
                missing_keys.append(name)
        except Error as error:
            error_msgs.append(str(error))
        rest = {key: value for key, value in state_dict.items() if key not in keys}
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _weights_in(self, name: str, arrays: dict[str, Array]) -> Weights:
        format, shape = self.weights.format, self.weights.shape
        if list(arrays) == [name]:
            if arrays[name].shape != shape:
                raise Error(f"{name} has shape {arrays[name].shape}, not {shape}")
            return quantize(arrays[name], format)
        stored = {key: constant(key, array) for key, array in arrays.items()}
        tensor = own_tensors(stored, shape[1]).get(name)
        if tensor is None:
            raise Error(f"{name} has no record of its format: load it with tw.load, and assign it")
        weights = tensor.matrix(None, name)
        if (weights.format, weights.shape) != (format, shape):
            raise Error(f"{name} is {weights.format} {weights.shape}, not {format} {shape}")
        return weights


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
