"""`tilewright run`."""

from typing import Annotated

from typer import Argument, Option

import tilewright.api.run as api
from tilewright.cli.output import say
from tilewright.cli.sources import read_source
from tilewright.errors import Error
from tilewright.interpreter.core.options import Options


def run(
    file: Annotated[str, Argument(metavar="FILE", help="MLIR text, or - for standard input.")],
    entry: Annotated[str, Option(metavar="NAME", help="The function to run.")] = "main",
    jit: Annotated[bool, Option("--jit", help="Compile for this CPU, and run that.")] = False,
    vscale: Annotated[
        int, Option(min=1, metavar="N", help="The multiple of scalable vectors.")
    ] = Options.vscale,
    numerics: Annotated[
        str | None, Option(metavar="CHIP", help="Accumulate as the a100 or h100 does.")
    ] = None,
    max_steps: Annotated[
        int, Option(min=1, metavar="N", help="Stop after this much work.")
    ] = Options.max_steps,
    max_memory: Annotated[
        int, Option(min=1, metavar="BYTES", help="Stop at this much memory.")
    ] = Options.max_memory,
) -> None:
    """Interpret a program, and show what it prints and returns."""
    options = api.checked_options(vscale, numerics, max_steps, max_memory)
    source = read_source(file)
    function = api.entry_function(api.runnable(source.text, source.name), entry)
    if function.body.blocks[0].args:
        raise Error(f"@{entry} takes arguments: call it from a function without, or use tw.run")
    if jit:
        from tilewright.api.jit import run_natively

        if options != Options():
            raise Error("--vscale, --numerics and the limits do not apply to --jit")
        return run_natively(function)
    for result in api.interpret(function, [], options):
        say(str(result))
