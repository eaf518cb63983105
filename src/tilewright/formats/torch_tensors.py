"""CPU torch tensors as NumPy arrays that share their memory. torch is never imported here."""

import sys
from functools import cache
from typing import Any, cast

import numpy as np

from tilewright.errors import Error
from tilewright.formats.dtypes import BF16, E4M3, E5M2, E8M0, Array, DType


@cache
def _narrow_dtypes() -> dict[object, tuple[object, DType]]:
    """torch and NumPy exchange these only as integers of the same width."""
    torch = sys.modules["torch"]
    return {
        getattr(torch, dtype.name): (getattr(torch, f"int{8 * dtype.itemsize}"), dtype)
        for dtype in (BF16, E4M3, E5M2, E8M0)
    }


def is_tensor(value: object) -> bool:
    if type(value) is np.ndarray:
        return False
    torch = sys.modules.get("torch")
    return isinstance(value, getattr(torch, "Tensor", ()))


def is_cuda_tensor(value: Any) -> bool:
    return is_tensor(value) and bool(value.is_cuda)


def tensor_as_array(tensor: Any, what: str) -> Array:
    """With the tensor's strides, and no gradient."""
    if not tensor.is_cpu:
        raise Error(f"{what} is on the device {tensor.device}: move it to the CPU")
    try:
        if tensor.requires_grad or tensor.is_neg():
            tensor = tensor.detach().resolve_neg()
        if narrow := _narrow_dtypes().get(tensor.dtype):
            array = tensor.view(dtype=narrow[0]).numpy().view(narrow[1])
        else:
            array = tensor.numpy()
    except (TypeError, RuntimeError, ValueError) as error:
        raise Error(f"{what} cannot be read as a dense array: {error}") from None
    return cast(Array, array)


def tensor_as_output(tensor: Any) -> Array:
    """Refuses the tensors that are copied to be read, or whose values autograd relies on."""
    if tensor.requires_grad or tensor.is_neg():
        raise Error("out must not require a gradient, or be a negated view")
    return tensor_as_array(tensor, "out")


def array_as_tensor(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.dtype == BF16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
