"""Running a model on the batches that a user gives for calibrating or measuring it."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from tilewright.errors import Error

Batches: TypeAlias = Iterable[Tensor | Mapping[str, Any]]


@dataclass(frozen=True)
class Batch:
    name: str  # for messages
    args: tuple[Tensor, ...]
    kwargs: dict[str, Any]

    @property
    def mask(self) -> Tensor | None:
        """Which positions are not padding."""
        mask = self.kwargs.get("attention_mask")
        return mask != 0 if isinstance(mask, Tensor) and mask.ndim == 2 else None

    def run(self, model: nn.Module) -> Any:
        kwargs = self.kwargs
        if "use_cache" in inspect.signature(model.forward).parameters:
            kwargs = kwargs | {"use_cache": False}  # a block that ran twice would add to it twice
        args, kwargs = cloned((self.args, kwargs))
        try:
            return model(*args, **kwargs)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise Error(f"the model cannot run on {self.name}: {cause}") from error


def cloned(arguments: Any) -> Any:
    """For a module that is run several times, and may write to the tensors that it is given."""
    return tree_map_only(Tensor, Tensor.clone, arguments)


def checked_batches(what: str, batches: object) -> list[Batch]:
    if isinstance(batches, Tensor | Mapping):
        raise Error(f"{what} must be a list of batches: put a single batch in a list")
    if isinstance(batches, str | bytes) or not isinstance(batches, Iterable):
        raise Error(f"{what} must be a list of tensors or of dicts, not {type(batches).__name__}")
    found = [_checked_batch(f"{what}[{index}]", batch) for index, batch in enumerate(batches)]
    if not found:
        raise Error(f"{what} holds no batch")
    return found


def _checked_batch(name: str, value: object) -> Batch:
    if isinstance(value, Tensor):
        batch = Batch(name, (value,), {})
    elif isinstance(value, Mapping):
        batch = Batch(name, (), dict(value))
    else:
        advice = ": tokenize it first" if isinstance(value, str) else ""
        raise Error(
            f"{name} must be a tensor or a dict of them, not {type(value).__name__}{advice}"
        )
    values = *batch.args, *batch.kwargs.values()
    if not any(isinstance(each, Tensor) and each.numel() for each in values):
        raise Error(f"{name} holds no tensor with anything in it")
    return batch


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """With no dropout and no gradients. Each module then gets its own mode back."""
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode
