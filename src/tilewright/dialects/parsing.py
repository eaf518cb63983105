"""Text as IR."""

from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.parser import Parser
from xdsl.utils.exceptions import DiagnosticException, ParseError

from tilewright.dialects.registry import dialect, dialect_names
from tilewright.errors import Error


def parse(text: str, name: str = "<string>", *, allow_unregistered: bool = False) -> ModuleOp:
    """A verified module."""
    context = Context(allow_unregistered=allow_unregistered)
    for each in dialect_names():
        context.register_dialect(each, partial(dialect, each))
    try:
        module = Parser(context, text, name).parse_module()
        module.verify()
    except (ParseError, DiagnosticException) as error:
        raise Error(str(error)) from None
    return module
