"""`tilewright layout`."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tilewright.cli.layout import choosing, svg, terminal
from tilewright.cli.layout.places import Place
from tilewright.cli.options import Output
from tilewright.cli.output import is_standard_output, write_output
from tilewright.cli.tables import columns
from tilewright.errors import Error, choose

_FORMATS = {name: name for name in ("table", "csv", "svg")}
_ENDINGS = {"": "table", ".txt": "table", ".csv": "csv", ".svg": "svg"}


def layout(
    instruction: Annotated[
        str | None, Argument(metavar="INSTRUCTION", help="Leave it out to list them all.")
    ] = None,
    types: Annotated[
        str | None,
        Option(metavar="A,B", help="The element types, where the name leaves them open: fp4,e4m3."),
    ] = None,
    element: Annotated[
        str | None,
        Option(metavar="NAME", help="Where is it? One element, as in 'A[3,40]', or a matrix."),
    ] = None,
    lane: Annotated[int | None, Option(metavar="N", help="What does this lane hold?")] = None,
    format: Annotated[
        str | None, Option(metavar="KIND", help="table, csv or svg. The default follows -o.")
    ] = None,
    output: Output = None,
) -> None:
    """Show which lane, register and bits hold each element of a matrix instruction."""
    kind = _format_of(format, output)
    is_shown = is_standard_output(output)
    if instruction is None:
        if kind == "svg" or (types, element, lane) != (None, None, None):
            raise Error("name an instruction: `tilewright layout` alone lists them")
        rows = choosing.listing()
        write_output(output, _csv(rows) if kind == "csv" else "\n".join([*columns(rows), ""]))
        return

    record = choosing.instruction(instruction, types)
    matrices = choosing.matrices(record, element)
    places = choosing.places(record, matrices, element, lane)
    if kind == "csv":
        text = _csv([Place._fields, *places])
    elif kind == "svg":
        text = svg.picture(record, matrices, places)
    elif len(places) < sum(len(matrix.places) for matrix in matrices):
        text = terminal.answer(record, matrices, places)
    else:
        text = terminal.tables(record, matrices, may_colour=is_shown)
    write_output(output, text)


def _format_of(format: str | None, output: Path | None) -> str:
    if format is not None:
        return choose("format", format, _FORMATS)
    if (ending := output.suffix.lower() if output else "") not in _ENDINGS:
        raise Error(f"cannot tell what to write to {output}: give --format table, csv or svg")
    return _ENDINGS[ending]


def _csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()
