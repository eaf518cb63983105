"""Text as IR."""

from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError, VerifyException

from tilewright.dialects.diagnostics import LocatedError, Position, Source
from tilewright.dialects.registry import dialect, dialect_names
from tilewright.dialects.verification import verify


class _Parser(Parser):
    source: Source

    def parse_operation(self) -> Operation:
        position = Position(self.source, self.pos)
        try:
            op = super().parse_operation()
        except VerifyException as error:
            raise LocatedError(position, str(error)) from None
        op.location = position.as_location()
        return op


def parse(
    text: str, name: str = "<string>", *, allow_unregistered: bool = False, first_line: int = 1
) -> ModuleOp:
    """A verified module."""
    context = Context(allow_unregistered=allow_unregistered)
    for each in dialect_names():
        context.register_dialect(each, partial(dialect, each))
    source = Source(name, text, first_line)
    try:
        parser = _Parser(context, text, name)
        parser.source = source
        module = parser.parse_module()
    except ParseError as error:
        raise LocatedError(Position(source, error.span.start), error.msg) from None
    verify(module)
    return module
