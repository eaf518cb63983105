"""A swapped layer's `weight`: a tensor on which every write is an error, so that none is lost."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from tilewright.errors import Error
from tilewright.formats.weights import Weights

_READ_ONLY = "a quantized layer's weight is read-only: assign a whole new one to `layer.weight`"
# These write without going through the dispatcher.
_SETTERS = {
    Tensor.__setitem__,
    Tensor.apply_,
    Tensor.data.__set__,  # type: ignore[attr-defined]
    Tensor.map_,
    Tensor.map2_,
    Tensor.share_memory_,
}
_AS_ARRAYS = {Tensor.numpy, Tensor.__array__}
_NEED_MEMORY = _AS_ARRAYS | {
    Tensor.tolist,
    Tensor.__deepcopy__,
    Tensor.__dlpack__,
    Tensor.__format__,
    Tensor.__reduce_ex__,
    Tensor.__repr__,
}


class _ReadOnly(Tensor):
    def _values(self) -> Tensor:
        raise NotImplementedError

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Having this also keeps nn.TransformerEncoderLayer from bypassing its layers."""
        if func in _SETTERS and isinstance(args[0], _ReadOnly):
            raise Error(_READ_ONLY)
        if func in _NEED_MEMORY:
            args = (args[0]._values(), *args[1:])
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs or {})
        if func in _AS_ARRAYS:
            result.flags.writeable = False
        return result

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.ops.aten.detach.default and isinstance(args[0], Decoded):  # `.data` too
            return Decoded(args[0].weights, args[0].dtype, args[0].device, args[0].is_transposed)
        kwargs = kwargs or {}
        for place, parameter in enumerate(func._schema.arguments):
            given = args[place] if place < len(args) else kwargs.get(parameter.name)
            if parameter.is_write and any(isinstance(t, _ReadOnly) for t in tree_leaves(given)):
                raise Error(_READ_ONLY)
        args, kwargs = tree_map_only(_ReadOnly, lambda tensor: tensor._values(), (args, kwargs))
        result = func(*args, **kwargs)
        if not func.is_view:
            return result
        # Some of these ops, such as `to` and `reshape`, may give a copy, which is the caller's own.
        memory = args[0].untyped_storage().data_ptr()
        return tree_map_only(
            Tensor, lambda t: _View(t) if t.untyped_storage().data_ptr() == memory else t, result
        )


class Decoded(_ReadOnly):
    """Its shape, dtype and device cost nothing: T5 asks on every call."""

    weights: Weights
    is_transposed: bool

    def __new__(
        cls, weights: Weights, dtype: torch.dtype, device: torch.device, is_transposed: bool
    ) -> "Decoded":
        shape = weights.shape[::-1] if is_transposed else weights.shape
        tensor = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        tensor.weights, tensor.is_transposed = weights, is_transposed
        return tensor

    def __init__(self, *arguments: object) -> None:
        pass

    def _values(self) -> Tensor:
        values = torch.from_numpy(self.weights.dequantize()).to(self.device, self.dtype)
        return values.T.contiguous() if self.is_transposed else values


class _View(_ReadOnly):
    """A slice or other view of decoded values."""

    _view: Tensor

    def __new__(cls, view: Tensor) -> "_View":
        tensor = Tensor._make_subclass(cls, view)
        tensor._view = view
        return tensor

    def __init__(self, view: Tensor) -> None:
        pass

    def _values(self) -> Tensor:
        return self._view
