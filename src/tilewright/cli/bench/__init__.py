"""`tilewright bench`."""

from typing import Annotated

from typer import Option

from tilewright.cli.measure import measure, report
from tilewright.cli.options import FORMAT_NAMES, parse_shape
from tilewright.cli.output import say
from tilewright.errors import Error
from tilewright.formats.quantize import made_format
from tilewright.runtime.threads import usable_cpus
from tilewright.targets.cpu.host import host

_SHAPES = ("256x4096x4096", "8x4096x4096", "1x4096x4096")
_FORMATS = ("f32", "bf16", "mxfp8_e4m3", "mxfp4")


def bench(
    shape: Annotated[
        list[str] | None,
        Option(metavar="MxNxK", help="May be repeated.", show_default=", ".join(_SHAPES)),
    ] = None,
    weights: Annotated[
        list[str] | None,
        Option(
            metavar="FORMAT",
            help=f"May be repeated: {FORMAT_NAMES}.",
            show_default=", ".join(_FORMATS),
        ),
    ] = None,
    target: Annotated[
        str, Option(metavar="T", help="An NVIDIA target: time it beside cuBLAS.")
    ] = "host",
    threads: Annotated[int, Option(min=1, metavar="N", help="For NumPy too.")] = 1,
    rounds: Annotated[
        int, Option(min=1, metavar="N", help="Keep the best of N; on a GPU, the median.")
    ] = 15,
) -> None:
    """Time linear layers on random data beside NumPy, and check each result."""
    on_host = target.lower() == "host"
    if not on_host and threads != 1:
        raise Error("--threads goes with the host")
    shapes = [parse_shape(text) for text in shape or _SHAPES]
    if not all(map(all, shapes)):
        raise Error("a shape with a size of 0 has nothing to time")
    if not on_host:
        from tilewright.cli.bench import nvidia

        nvidia.bench(target, shapes if shape else (), weights or (), rounds)
        return
    formats = [made_format("format", name).name for name in weights or _FORMATS]
    threads = min(threads, usable_cpus())
    say(f"{host().description}; threads: {threads}; best of {rounds} interleaved rounds")
    report([each for sizes in shapes for each in measure(sizes, formats, threads, rounds)])
