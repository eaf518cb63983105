"""`tilewright bench`."""

from typing import Annotated

from typer import Option

from tilewright.cli.measure import measure, report
from tilewright.cli.options import FORMAT_NAMES, parse_shape
from tilewright.cli.output import say
from tilewright.errors import Error, choose
from tilewright.formats.catalog import FLOAT_FORMATS
from tilewright.runtime.threads import usable_cpus
from tilewright.targets.host import host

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
    threads: Annotated[int, Option(min=1, metavar="N", help="For NumPy too.")] = 1,
    rounds: Annotated[int, Option(min=1, metavar="N", help="Keep the best of N.")] = 15,
) -> None:
    """Time linear layers on random data beside NumPy, and check each result."""
    shapes = [parse_shape(text) for text in shape or _SHAPES]
    if not all(map(all, shapes)):
        raise Error("a shape with a size of 0 has nothing to time")
    formats = [choose("format", name, FLOAT_FORMATS).name for name in weights or _FORMATS]
    threads = min(threads, usable_cpus())
    say(f"{host().description}; threads: {threads}; best of {rounds} interleaved rounds")
    report([each for sizes in shapes for each in measure(sizes, formats, threads, rounds)])
