"""`tilewright compile`."""

import sys
from typing import Annotated

from typer import Argument, Option

import tilewright.api.compile as api
from tilewright.cli.options import Emit, Output, Stage, Target
from tilewright.cli.output import write_code
from tilewright.cli.sources import read_source


def compile(
    file: Annotated[str, Argument(metavar="FILE", help="MLIR text, or - for standard input.")],
    emit: Emit = "mlir",
    target: Target = "host",
    stage: Stage = None,
    output: Output = None,
    remarks: Annotated[
        bool, Option("--remarks", help="Say why passes left ops as they were.")
    ] = False,
) -> None:
    """Write a program as IR, assembly or an object file."""
    chosen, source = api.program_target(target), read_source(file)
    program = api.Program(source.text, source.name, chosen)
    said = program._remarks(of_all_passes=remarks)
    for each in said if remarks else said.warnings:
        print(each, file=sys.stderr)
    write_code(output, program.emit(emit, stage=stage))
