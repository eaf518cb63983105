"""`tilewright kernel`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import tilewright.api.kernel as api
from tilewright.cli.options import FORMAT_NAMES, Target, parse_shape
from tilewright.cli.output import write_output
from tilewright.errors import Error


def kernel(
    weights: Annotated[str, Option(metavar="FORMAT", help=f"{FORMAT_NAMES}, i8 or u8.")],
    emit: Annotated[
        str, Option(metavar="KIND", help="mlir, llvm, asm, obj, header or manifest.")
    ] = "mlir",
    target: Target = "host",
    activations: Annotated[
        str | None, Option(metavar="FORMAT", help="The format of x: f32 or i8 unless given.")
    ] = None,
    shape: Annotated[str | None, Option(metavar="MxNxK", help="Fix the sizes.")] = None,
    bias: Annotated[bool, Option("--bias", help="Take a bias as an argument.")] = False,
    name: Annotated[str, Option(help="The name of the function.")] = "linear",
    stage: Annotated[
        str | None, Option(metavar="PASS", help="Emit the mlir as it is after this pass.")
    ] = None,
    output: Annotated[Path | None, Option("-o", "--output", metavar="FILE")] = None,
) -> None:
    """Write a kernel as IR, assembly or an object file."""
    content = api.kernel(
        target,
        weights=weights,
        activations=activations,
        shape=None if shape is None else parse_shape(shape),
        bias=bias,
        name=name,
    ).emit(emit, stage=stage)
    if isinstance(content, bytes) and output is None and sys.stdout.isatty():
        raise Error("an object file is not text: give -o FILE")
    write_output(output, content)
