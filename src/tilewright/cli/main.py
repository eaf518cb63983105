"""The `tilewright` command."""

import sys
from pkgutil import resolve_name
from typing import Annotated

import typer

from tilewright.cli.output import Status, say
from tilewright.cli.streams import checked_streams
from tilewright.errors import Error
from tilewright.version import __version__

# Each is a function in the module of its name.
_COMMANDS = (
    "generate",
    "linear",
    "quantize",
    "inspect",
    "kernel",
    "compile",
    "run",
    "check",
    "layout",
    "bench",
    "demo",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"tilewright {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A compiler for low-precision matrix multiplication."""


def _run() -> None:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # with Rich, the help shows a switch as if it took a value
    )
    app.callback()(_options)
    # Importing only the command that is asked for saves most of the start-up time.
    for name in [name for name in sys.argv[1:2] if name in _COMMANDS] or _COMMANDS:
        command = resolve_name(f"tilewright.cli.{name}:{name}")
        app.command(short_help=command.__doc__)(command)  # or the list would cut it short
    app(prog_name="tilewright")


def main() -> None:
    with checked_streams():
        try:
            _run()
        except (Error, MemoryError, OSError) as error:  # such as a full temporary folder
            message = getattr(error, "diagnostic", f"error: {str(error) or 'out of memory'}")
            print(message, file=sys.stderr)
            sys.exit(Status.BAD_INPUT)
