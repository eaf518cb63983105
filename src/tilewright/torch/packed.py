"""What all swapped modules have in common."""

from collections.abc import Callable
from typing import Any
from weakref import ref

import torch
from torch import Tensor, nn

from tilewright.errors import Error, choose
from tilewright.formats.arrays import as_matrix
from tilewright.formats.catalog import FLOAT_FORMATS
from tilewright.formats.quantize import quantize
from tilewright.formats.weights import Weights
from tilewright.torch.operators import handle_of
from tilewright.torch.state import Unrounded, keys_of, on_host, state_of, take_matrices
from tilewright.torch.weight import Decoded

CPU = torch.device("cpu")
# For models such as BERT, transformers ties those parameters and buffers whose names start with
# the weight's. Ours is neither, so an empty buffer stands in for it.
_TIE = "weight_to_tie"
on_new_weights: list[Callable[[], None]] = []  # each is called when a module is about to get some


def _announce_new_weights() -> None:
    for forget in on_new_weights:
        forget()


class PackedModule(nn.Module):
    """It holds packed [N, K] weights in the place of some parameters."""

    is_transposed = False  # whether those parameters were [K, N]
    _stack: tuple[int, ...] = ()  # their sizes before the last two

    def __init__(self) -> None:
        super().__init__()
        self._handle = handle_of(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._handle = handle_of(self)

    def matrices(self) -> dict[str, list[Weights]]:
        """By the names of the parameters that they replace."""
        raise NotImplementedError

    def _load(self, name: str, matrices: list[Weights]) -> None:
        raise NotImplementedError

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name, matrices in self.matrices().items():
            destination.update(state_of(prefix + name, matrices, self._stack, self.is_transposed))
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
        """Takes the state of a module like this one, or that of the original to quantize."""
        _announce_new_weights()
        rest = dict(state_dict)
        for name, (like, *_) in self.matrices().items():
            key = prefix + name
            if not (keys := keys_of(key, rest)):
                missing_keys.append(key)
                continue
            is_unrounded = isinstance(rest.get(key), Unrounded)
            try:
                self._load(name, take_matrices(key, rest, like, self._stack, self.is_transposed))
            except Error as error:
                error_msgs.append(str(error))
                rest = {each: value for each, value in rest.items() if each not in keys}
                continue
            if is_unrounded and hasattr(self, "activations"):  # the float module rounded none
                self.activations: str | None = None
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )


class PackedMatrix(PackedModule):
    """A module with one `weight`."""

    weights: Weights
    # These load new weights with this one. Weak, since a cycle would keep a deleted model alive.
    tied: tuple[ref["PackedMatrix"], ...] = ()
    _like: Tensor

    def __init__(self, weights: Weights, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__()
        self._hold(weights)
        # Follows `model.to`, so that `weight` has the dtype and device that the model expects.
        self.register_buffer("_like", torch.empty(0, dtype=dtype, device=device), persistent=False)
        self.register_buffer(_TIE, self._like.clone(), persistent=False)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return state | {"tied": self._tied_modules()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"tied": tuple(map(ref, state.get("tied", ())))})

    def _tied_modules(self) -> list["PackedMatrix"]:
        return [module for each in self.tied if (module := each()) is not None]

    def _hold(self, weights: Weights) -> None:
        self.weights = weights

    @property
    def weight(self) -> Tensor:
        """For code that reads a layer's weight. Values are decoded each time that they are used."""
        if torch.compiler.is_dynamo_compiling():  # which drops this if only its device is read
            shape = self.weights.shape[::-1] if self.is_transposed else self.weights.shape
            values: Tensor = torch.ops.tilewright.weight(self._handle, *shape, self._like)
            return values
        return self._decoded()

    @weight.setter
    def weight(self, value: Tensor | Weights) -> None:
        """Floats are quantized. Weights, or another swapped layer's weight, are shared."""
        if isinstance(value, Decoded) and value.is_transposed == self.is_transposed:
            value = value.weights
        if not isinstance(value, Weights):
            floats = as_matrix(on_host(value), "a layer's weight")
            value = quantize(floats.T if self.is_transposed else floats, self.weights.format)
        choose("format of a layer's weight", value.format, FLOAT_FORMATS)
        _announce_new_weights()
        self._hold(value)

    def _decoded(self) -> Decoded:
        return Decoded(self.weights, self._like.dtype, self._like.device, self.is_transposed)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        """`nn.Module` sends the assignment of a parameter here, and not to the property."""
        if name in ("weight", _TIE):
            self.register_buffer(_TIE, self._like.clone(), persistent=False)  # it was removed
            PackedMatrix.weight.fset(self, param)  # type: ignore[attr-defined]
        else:
            super().register_parameter(name, param)

    def matrices(self) -> dict[str, list[Weights]]:
        return {"weight": [self.weights]}

    def _load(self, name: str, matrices: list[Weights]) -> None:
        old, (new,) = self.weights, matrices
        for module in self._tied_modules():
            if module.weights is old and new.format == old.format:
                module._hold(new)
        self._hold(new)
