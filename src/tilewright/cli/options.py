"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from tilewright.errors import Error
from tilewright.formats.catalog import MADE_FORMATS
from tilewright.runtime.epilogues import EPILOGUE_NAMES, OUTPUTS

Shape = tuple[int, int, int]  # M, N and K

FORMAT_NAMES = ", ".join(MADE_FORMATS)

# Spelt out, since importing the targets would load the compiler.
_TARGET_NAMES = "host, sm_80, sm_90, sm_90a, sm_120a, gfx942, gfx950, gfx1250, sme or sme2"

Target = Annotated[str, typer.Option(metavar="T", help=f"The machine: {_TARGET_NAMES}.")]
Emit = Annotated[
    str,
    typer.Option(metavar="KIND", help="mlir, llvm, asm, obj, header, manifest, or for AMD hsaco."),
]
Stage = Annotated[
    str | None, typer.Option(metavar="PASS", help="Emit the mlir as it is after this pass.")
]
Output = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="FILE", help="In place of standard output.")
]
Epilogue = Annotated[
    str | None,
    typer.Option(metavar="NAME", help=f"Apply to each result: {', '.join(EPILOGUE_NAMES)}."),
]
OutDtype = Annotated[
    str | None, typer.Option(metavar="TYPE", help=f"Round the results to: {', '.join(OUTPUTS)}.")
]
Threads = Annotated[int | None, typer.Option(min=1, metavar="N", help="Use at most N threads.")]


def parse_shape(text: str) -> Shape:
    if not (sizes := re.fullmatch(r"\s*[x×]\s*".join([r"(\d{1,18})"] * 3), text.strip().lower())):
        raise Error(f"a shape is written MxNxK, such as 256x4096x4096, not {text!r}")
    return int(sizes[1]), int(sizes[2]), int(sizes[3])
