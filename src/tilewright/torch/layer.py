"""The layer that takes the place of `nn.Linear`, and of transformers' `Conv1D`."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from tilewright.api.gemvs import Product, gemvs
from tilewright.api.linear import linear, threads_for
from tilewright.errors import Error
from tilewright.formats.arrays import as_array
from tilewright.formats.dtypes import Array
from tilewright.formats.torch_tensors import tensor_as_array
from tilewright.formats.weights import Weights
from tilewright.runtime.host_kernel import work_of
from tilewright.torch.operators import is_recording, recorded
from tilewright.torch.packed import CPU, PackedMatrix
from tilewright.torch.threads import on_torch_threads


class QuantizedLinear(PackedMatrix):
    """`tw.linear` with these weights, in its input's dtype. Made by `quantize_`."""

    __module__ = "tilewright.torch"  # pickles name the public path
    bias: nn.Parameter | None
    followers: tuple["QuantizedLinear", ...] = ()  # expected to be called next, on the same input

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
        if is_recording() or input.requires_grad:
            operator = torch.ops.tilewright.linear
            return recorded(operator, input, self.out_features, self._handle, bias)
        return self.multiply(input, bias)

    def multiply(self, x: Tensor, bias: Any) -> Tensor:
        if x.is_cuda:
            return self._multiply_on_cuda(x, bias).to(x.dtype)
        array, product = _input_array(x, self.activations), self._product(bias)
        y = self._computed_ahead(array, product) if "_ahead" in vars(self) else None
        if y is None and self.followers and self._is_worth_leading():
            y = self._lead(array, product)
        return _as_tensor(
            on_torch_threads(_linears, array, [product])[0] if y is None else y, x.dtype
        )

    def _product(self, bias: Any, epilogue: str | None = None) -> Product:
        offsets = None if bias is None else as_array(bias, "bias")
        return Product(self.weights, offsets, self.activations, epilogue)

    def _is_worth_leading(self) -> bool:
        """A joint job keeps threads busier. On one, checking the input costs more than it saves."""
        if (threads := torch.get_num_threads()) == 1:
            return False
        n = self.out_features + sum(layer.out_features for layer in self.followers)
        return threads_for(work_of(1, n, self.in_features), threads) > 1

    def _lead(self, x: Array, product: Product) -> Array | None:
        """Also compute the followers' results for this input, and leave each with its layer."""
        followers = self.followers
        if any("_ahead" in vars(layer) for layer in followers):  # the last one was of no use
            followers = tuple(each for each in followers if not vars(each).pop("_ahead", None))
            self.followers = followers
        products = [layer._product(layer._parameters["bias"]) for layer in followers]
        results = on_torch_threads(gemvs, x, [product, *products])
        if results is None:
            return None
        contents = _contents(x)
        for layer, each, y in zip(followers, products, results[1:], strict=True):
            vars(layer)["_ahead"] = contents, _settings(each), y
        return results[0]

    def _computed_ahead(self, x: Array, product: Product) -> Array | None:
        """Contents are compared, since a tensor's version misses writes in inference mode."""
        if (ahead := vars(self).pop("_ahead", None)) is None:  # another thread took it
            return None
        contents, settings, y = ahead
        if x.shape == contents[0] and (contents, settings) == (_contents(x), _settings(product)):
            return cast(Array, y)
        vars(self)["_ahead"] = ahead
        return None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_ahead"}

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


def multiply_all(x: Tensor, layers: Sequence[QuantizedLinear], epilogue: str) -> list[Tensor]:
    """What each layer gives for a CPU tensor. The epilogue is applied to the first one's result."""
    first, *others = layers
    products = [first._product(first._parameters["bias"], epilogue)]
    products += [layer._product(layer._parameters["bias"]) for layer in others]
    results = on_torch_threads(_linears, _input_array(x, first.activations), products)
    return [_as_tensor(y, x.dtype) for y in results]


def _linears(x: Array, products: Sequence[Product], threads: int) -> list[Array]:
    return gemvs(x, products, threads) or [
        linear(x, w, bias=bias, activations=activations, epilogue=epilogue, threads=threads)
        for w, bias, activations, epilogue in products
    ]


def _input_array(x: Tensor, activations: str | None) -> Array:
    if activations and x.dtype is torch.bfloat16:  # torch widens it faster than NumPy does
        x = x.float()
    return tensor_as_array(x, "the layer's input")


def _as_tensor(y: Array, dtype: torch.dtype) -> Tensor:
    result = torch.from_numpy(y)
    return result if dtype is torch.float32 else result.to(dtype=dtype)


def _contents(array: Array) -> tuple[object, ...]:
    return array.shape, array.dtype, array.tobytes()


def _settings(product: Product) -> tuple[object, ...]:
    w, bias, activations, _ = product
    return w, activations, None if bias is None else _contents(bias)
