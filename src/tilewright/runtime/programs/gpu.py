"""The steps of a GPU program in one call, from its manifest."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from tilewright.errors import Error
from tilewright.runtime.gpu_signature import LARGEST_SIZE, Launch, launch_for
from tilewright.runtime.programs.sizes import Sizes


class Place(NamedTuple):
    buffer: str
    offset: int  # in bytes


Arguments = Mapping[str, Place | int]  # of a kernel, by name and in order


class Gpu(Protocol):
    """A device or the emulator, which already holds the program's arguments by their names."""

    multiprocessors: int

    def allocate(self, buffer: str, size: int) -> None: ...

    def free(self, buffer: str) -> None: ...

    def launch(self, launch: Launch, arguments: Arguments) -> None: ...


def run_steps(
    steps: Sequence[Mapping[str, Any]], linears: Sequence[Mapping[str, Any]], sizes: Sizes, gpu: Gpu
) -> None:
    kernels = {each["entry"]: each for each in linears}
    for step in steps:
        if "allocate" in step:
            if (size := sizes[step["bytes"]]) < 0:
                raise Error(f"the program asks for a buffer of {size} bytes")
            gpu.allocate(step["allocate"], size)
        elif "free" in step:
            gpu.free(step["free"])
        elif "launch" in step:
            grid, block = sizes.of(step["grid"]), sizes.of(step["block"])
            if all(grid):
                launch = Launch(step["launch"], grid, block, sizes[step["shared_memory"]])
                gpu.launch(launch, _arguments(step, sizes, 0))
        else:
            for launch, arguments in _batch(step, kernels[step["linear"]], sizes, gpu):
                gpu.launch(launch, arguments)


def _batch(
    step: Mapping[str, Any], kernel: Mapping[str, Any], sizes: Sizes, gpu: Gpu
) -> Iterator[tuple[Launch, Arguments]]:
    m, n, k = shape = sizes.of(step[name] for name in "mnk")
    if max(shape) > LARGEST_SIZE:
        raise Error(f"a GPU kernel takes sizes below 2^31, not m, n, k = {m}, {n}, {k}")
    launch = launch_for(kernel, m, n, k, multiprocessors=gpu.multiprocessors)
    for item in range(sizes[step["batch"]] if all(launch.grid) else 0):
        yield launch, _arguments(step, sizes, item)


def _arguments(step: Mapping[str, Any], sizes: Sizes, item: int) -> Arguments:
    return {
        each["name"]: (
            Place(each["buffer"], item * sizes[each.get("batch_stride", 0)])
            if "buffer" in each
            else sizes[each["value"]]
        )
        for each in step["arguments"]
    }
