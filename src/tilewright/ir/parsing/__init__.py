"""Text as IR: xDSL's parser, with what it lacks of MLIR 22 and without its slow paths."""

from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import ParseError

from tilewright.ir.diagnostics import (
    LocatedError,
    Position,
    Source,
    explain,
    with_plain_lines,
)
from tilewright.ir.limits import room_for_ir
from tilewright.ir.parsing.operations import OperationParser
from tilewright.ir.registry import dialect, dialect_names
from tilewright.ir.verification import verify


@room_for_ir()
def parse(
    text: str,
    name: str = "<string>",
    *,
    allow_unregistered: bool = False,
    first_line: int = 1,
    parser: type[OperationParser] = OperationParser,
) -> ModuleOp:
    """A verified module, or a `LocatedError`. `first_line` is for text from within a file."""
    source = Source(name, with_plain_lines(text), first_line)
    context = Context(allow_unregistered=allow_unregistered)
    for each in dialect_names():
        context.register_dialect(each, partial(dialect, each))
    try:
        module = _parse_file(parser(context, source))
    except ParseError as error:
        message = " ".join(error.msg.splitlines())
        raise LocatedError(Position(source, error.span.start), message) from None
    verify(module)
    return module


def _parse_file(parser: OperationParser) -> ModuleOp:
    try:
        return parser.parse_file()
    except (ParseError, LocatedError):
        raise
    except Exception as error:  # from xDSL, outside any op
        parser.raise_error(f"the text before this {explain(error)}")
