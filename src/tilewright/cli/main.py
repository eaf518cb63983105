"""The `tilewright` command."""

import sys
from typing import Annotated

import typer

from tilewright.cli import bench, check, compile, demo, kernel, linear, run
from tilewright.cli.output import Status
from tilewright.errors import Error
from tilewright.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (
    linear.linear,
    kernel.kernel,
    compile.compile,
    run.run,
    check.check,
    bench.bench,
    demo.demo,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tilewright {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A compiler for low-precision matrix multiplication."""


def main() -> None:
    try:
        app(prog_name="tilewright")
    except (Error, MemoryError) as error:
        message = getattr(error, "diagnostic", f"error: {str(error) or 'out of memory'}")
        print(message, file=sys.stderr)
        sys.exit(Status.BAD_INPUT)
