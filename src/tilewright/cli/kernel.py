"""`tilewright kernel`."""

from typing import Annotated

from typer import Option

import tilewright.api.kernel as api
from tilewright.cli.options import (
    FORMAT_NAMES,
    Emit,
    Epilogue,
    OutDtype,
    Output,
    Stage,
    Target,
    parse_shape,
)
from tilewright.cli.output import write_code


def kernel(
    weights: Annotated[str, Option(metavar="FORMAT", help=f"{FORMAT_NAMES}, i8 or u8.")],
    emit: Emit = "mlir",
    target: Target = "host",
    activations: Annotated[
        str | None,
        Option(
            metavar="FORMAT", help="The format of x. The default depends on the target and weights."
        ),
    ] = None,
    shape: Annotated[str | None, Option(metavar="MxNxK", help="Fix the sizes.")] = None,
    bias: Annotated[bool, Option("--bias", help="Take a bias as an argument.")] = False,
    epilogue: Epilogue = None,
    out_dtype: OutDtype = None,
    name: Annotated[
        str, Option("--name", metavar="NAME", help="The name of the function.")
    ] = "linear",
    stage: Stage = None,
    output: Output = None,
) -> None:
    """Write a kernel as IR, assembly or an object file."""
    content = api.kernel(
        target,
        weights=weights,
        activations=activations,
        shape=None if shape is None else parse_shape(shape),
        bias=bias,
        epilogue=epilogue,
        out_dtype=out_dtype,
        name=name,
    ).emit(emit, stage=stage)
    write_code(output, content)
