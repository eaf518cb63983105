"""From text to findings."""

import re

from xdsl.dialects.builtin import ModuleOp

from tilewright.checker.modules import check_modules
from tilewright.checker.parser import WHOLE_DIALECTS, TolerantParser
from tilewright.checker.trials import Plan
from tilewright.checker.verdicts import Finding
from tilewright.ir.diagnostics import LocatedError, Source
from tilewright.ir.parsing import parse


def read(source: Source) -> ModuleOp:
    return parse(
        source.text,
        source.name,
        allow_unregistered=True,
        first_line=source.first_line,
        parser=TolerantParser,
    )


def unknown_op(error: LocatedError) -> Finding | None:
    """If the text may well be valid, and an op of unknown syntax could not be stepped over."""
    found = re.fullmatch(r"custom op '((\w+)\..+)' is unknown", error.diagnostic.message)
    position = error.diagnostic.position
    if found is None or position is None or found[2] in WHOLE_DIALECTS:
        return None
    place = f"{position.source.name}:{position.line}"
    return Finding(None, "undecided", f"{place}: the interpreter has no meaning for {found[1]}")


def check_sources(before: Source, after: Source, plan: Plan) -> list[Finding]:
    """Raises `LocatedError` for invalid IR."""
    try:
        modules = read(before), read(after)
    except LocatedError as error:
        if finding := unknown_op(error):
            return [finding]
        raise
    return check_modules(*modules, plan)
