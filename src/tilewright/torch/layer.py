"""The layer that takes the place of `nn.Linear`, and of transformers' `Conv1D`."""

from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _is_tracing
from torch.compiler import is_compiling

from tilewright.api.linear import linear
from tilewright.errors import Error
from tilewright.formats.torch_tensors import tensor_as_array
from tilewright.formats.weights import Weights
from tilewright.torch.operators import recorded
from tilewright.torch.packed import CPU, PackedMatrix


class QuantizedLinear(PackedMatrix):
    """`tw.linear` with these weights, in its input's dtype. Made by `quantize_`."""

    __module__ = "tilewright.torch"  # pickles name the public path
    bias: nn.Parameter | None

    def __init__(
        self,
        weights: Weights,
        bias: Tensor | None,
        activations: str | None,
        dtype: torch.dtype,
        device: torch.device = CPU,
    ) -> None:
        super().__init__(weights, dtype, device)
        self.activations = activations
        if bias is not None and not isinstance(bias, nn.Parameter):
            bias = nn.Parameter(bias, requires_grad=False)
        self.register_parameter("bias", bias)

    def _hold(self, weights: Weights) -> None:
        self.weights = weights
        self.out_features, self.in_features = weights.shape
        self.nf, self.nx = weights.shape  # as `Conv1D` calls them

    def forward(self, input: Tensor) -> Tensor:
        if not isinstance(input, Tensor):
            raise Error(f"a layer's input must be a tensor, not {type(input).__name__}")
        bias = self._parameters["bias"]  # far quicker than nn.Module's __getattr__
        if is_compiling() or input.requires_grad or _is_tracing():
            operator = torch.ops.tilewright.linear
            return recorded(operator, input, self.out_features, self._handle, bias)
        return self.multiply(input, bias)

    def multiply(self, x: Tensor, bias: Any) -> Tensor:
        dtype = x.dtype
        if x.is_cuda:
            return self._multiply_on_cuda(x, bias).to(dtype)
        if dtype is torch.bfloat16 and self.activations:  # torch widens it faster than NumPy does
            x = x.float()
        y = linear(
            tensor_as_array(x, "the layer's input"),
            self.weights,
            bias=bias,
            activations=self.activations,
            threads=torch.get_num_threads(),
        )
        result = torch.from_numpy(y)
        return result if dtype is torch.float32 else result.to(dtype=dtype)

    def _multiply_on_cuda(self, x: Tensor, bias: Tensor | None) -> Tensor:
        from tilewright.api import cuda_tensors

        w, activations = self.weights, self.activations
        target = cuda_tensors.target_for(x.get_device(), x.dtype, w.format, activations)
        y: Tensor = cuda_tensors.linear(x, w, bias, activations, None, target)
        return y

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, weights={self.weights.format}, "
            f"activations={self.activations}"
        )
