"""A recorded layer as native steps, with pauses for the ops that only torch has."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from tilewright.api.steps import COPY, elementwise_step
from tilewright.formats.dtypes import Array
from tilewright.formats.torch_tensors import tensor_as_array
from tilewright.runtime.sequence import Step, Steps

T = TypeVar("T")
FLOATS = torch.float32, torch.bfloat16, torch.float16


class Program:
    """It is built in the order in which it runs, and then closed."""

    steps: Steps

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._steps: list[Step] = []
        self._pauses: list[tuple[int, Callable[[], object]]] = []  # by the step that follows
        self._held: list[object] = []

    def array(self, tensor: Tensor) -> Array:
        """It is kept alive, since steps hold only addresses."""
        return self.hold(tensor_as_array(tensor, "a tensor of the layer"))

    def hold(self, value: T) -> T:
        self._held.append(value)
        return value

    def add(self, step: Step) -> int:
        """Gives its number."""
        self._steps.append(step)
        return len(self._steps) - 1

    def pause(self, action: Callable[[], object]) -> None:
        self._pauses.append((len(self._steps), action))

    def elementwise(self, body: str, inputs: Sequence[Tensor | float], y: Tensor) -> bool:
        """Whether it could be added."""
        if not all(isinstance(x, Tensor | int | float) for x in inputs):
            return False
        tensors = [x if isinstance(x, Tensor) else scalar(x) for x in inputs]
        if not y.numel() or any(x.dtype not in FLOATS for x in (*tensors, y)):
            return False
        if step := elementwise_step(body, list(map(self.array, tensors)), self.array(y)):
            self.add(step)
        return step is not None

    def copy(self, source: Tensor, target: Tensor) -> None:
        if source is not target and not self.elementwise(COPY, [source], target):
            self.pause(partial(target.copy_, source))

    def dense(self, x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """x as a kernel reads it, by a step if need be."""
        self.copy(x, result := like_dense(x, dtype))
        return result

    def close(self) -> None:
        self.steps = Steps(self._steps)
        self._steps.clear()

    def __call__(self, first_worker: int) -> None:
        start, steps = 0, self.steps
        for stop, action in self._pauses:
            if start < stop:
                steps.run(start, stop, first_worker)
            action()
            start = stop
        steps.run(start, len(steps), first_worker)


def like_dense(x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """x itself if it is dense and has the type, or else room for such a copy."""
    return x if x.dtype is dtype and x.is_contiguous() else x.new_zeros(x.shape, dtype=dtype)


def scalar(number: float) -> Tensor:
    return torch.tensor(number, dtype=torch.float64, device="cpu").float()
