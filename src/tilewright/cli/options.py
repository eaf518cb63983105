"""Options that several commands share."""

import re
from typing import Annotated

import typer

from tilewright.errors import Error
from tilewright.formats.catalog import FLOAT_FORMATS

FORMAT_NAMES = ", ".join(FLOAT_FORMATS)

Target = Annotated[str, typer.Option(metavar="T", help="The machine to compile for.")]
Threads = Annotated[int | None, typer.Option(min=1, metavar="N", help="Use at most N threads.")]


def parse_shape(text: str) -> tuple[int, int, int]:
    if not (sizes := re.fullmatch(r"\s*[x×]\s*".join([r"(\d{1,18})"] * 3), text.strip().lower())):
        raise Error(f"a shape is written MxNxK, such as 256x4096x4096, not {text!r}")
    return int(sizes[1]), int(sizes[2]), int(sizes[3])
