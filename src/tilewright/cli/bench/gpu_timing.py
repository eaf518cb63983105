"""Timing launches on a GPU, and the peers that are timed beside ours."""

from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import Any

import numpy as np

from tilewright.errors import Error
from tilewright.formats.catalog import Array
from tilewright.runtime.cuda.driver import OR_EMULATE, current_device, device

# Launches take turns at copies of their operands, so many that none is still in the L2 cache.
_ROTATED_BYTES, _MOST_COPIES = 256 << 20, 32
_LAUNCHES = 8  # the fewest in a graph

Call = Callable[..., Any]  # takes one copy of the operands, and queues one launch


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
        """As bytes."""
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


def peers(
    torch: Any, x: Any, w: Any, *, fp8: bool
) -> dict[str, tuple[list[Any], Callable[[], list[Call]]]]:
    """For each, its operands, and what gives its candidates. Each of those returns x @ w.T."""

    def triton() -> list[Call]:
        from tilewright.cli.bench.triton_matmul import candidates

        return candidates(len(x))

    def multiply(function: Call, *rest: Any, **options: Any) -> Callable[[], list[Call]]:
        return lambda: [lambda x, w: function(x, w.T, *rest, **options)]

    found = {"cuBLAS": ([x, w], multiply(torch.mm if x.is_floating_point() else torch._int_mm))}
    if x.is_floating_point():
        found["cuBLAS f32"] = [x, w], multiply(torch.mm, out_dtype=torch.float32)
    if fp8:
        one = x.new_ones((), dtype=torch.float32)
        narrow = [each.to(torch.float8_e4m3fn) for each in (x, w)]
        found["cuBLAS fp8"] = narrow, multiply(torch._scaled_mm, one, one, out_dtype=x.dtype)
    return found | {"Triton": ([x, w], triton)}
