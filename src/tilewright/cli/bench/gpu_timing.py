"""Timing launches on a GPU, ours and cuBLAS's."""

from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from tilewright.errors import Error
from tilewright.formats.dtypes import Array
from tilewright.runtime.cuda.driver import OR_EMULATE, current_device, device

# Launches take turns at copies of their operands, so many that none is still in the L2 cache.
_ROTATED_BYTES, _MOST_COPIES = 256 << 20, 32
_LAUNCHES = 8  # the fewest in a graph

Call = Callable[..., Any]  # takes one copy of the operands, and queues one launch


class Peer(NamedTuple):
    """Another library's x @ w.T."""

    operands: list[Any]
    candidates: Callable[[], list[Call]]  # of which the fastest counts


# From torch, x and w as plain tensors, and the format of our weights.
Peers = Callable[[Any, Any, Any, str], dict[str, Peer]]


class Gpu:
    """What the benchmark asks of torch's CUDA side."""

    def __init__(self) -> None:
        try:
            current_device()
        except Error as error:
            raise Error(str(error).removesuffix(OR_EMULATE)) from None
        try:
            import torch
        except ImportError:
            raise Error("this benchmark needs torch: pip install torch") from None
        if not torch.cuda.is_available():
            raise Error("this benchmark needs a build of torch with CUDA")
        self.torch: Any = torch
        self.device = device(torch.cuda.current_device())

    @property
    def stream(self) -> int:
        return int(self.torch.cuda.current_stream().cuda_stream)

    def upload(self, array: Array) -> Any:
        """A CUDA tensor of the array's bytes."""
        return self.torch.from_numpy(array.reshape(-1).view(np.uint8).copy()).cuda()

    def copies(self, operands: Sequence[Any]) -> list[Sequence[Any]]:
        count = min(-(-_ROTATED_BYTES // sum(each.nbytes for each in operands)), _MOST_COPIES)
        return [operands, *([each.clone() for each in operands] for _ in range(count - 1))]

    def timer(self, call: Call, copies: Sequence[Sequence[Any]]) -> Callable[[], float]:
        """Gives the seconds of one launch. They run back to back in a CUDA graph."""
        cuda, launches = self.torch.cuda, [*copies] * -(-_LAUNCHES // len(copies))
        call(*copies[0])  # compiles
        with cuda.graph(graph := cuda.CUDAGraph()):
            for operands in launches:
                call(*operands)

        def seconds(holds: object = call) -> float:  # a graph keeps no operand alive
            start, end = (cuda.Event(enable_timing=True) for _ in range(2))
            graph.replay()  # keeps the GPU busy while the rest is queued
            start.record()
            graph.replay()
            end.record()
            cuda.synchronize()
            return float(start.elapsed_time(end)) / 1e3 / len(launches)

        return seconds


def medians(timers: Mapping[Any, Callable[[], float]], rounds: int) -> dict[Any, float]:
    """Interleaved, since the chip's clock follows its power."""
    times = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]
    return {name: median(each[name] for each in times) for name in timers}


def cublas(torch: Any, x: Any, w: Any, format: str) -> dict[str, Peer]:
    """The baseline on a GPU, as NumPy is on the host."""
    multiply = torch.mm if x.is_floating_point() else torch._int_mm
    return {"cuBLAS": Peer([x, w], lambda: [lambda x, w: multiply(x, w.T)])}
