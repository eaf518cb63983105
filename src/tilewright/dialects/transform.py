"""Scripts of the `transform` dialect. They tell mlir-opt what to do with the rest of a file, and
mean nothing when it runs, so each is kept as text."""

from typing import Any, Self

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Dialect, Operation
from xdsl.irdl import irdl_op_definition, prop_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.mlir_lexer import MLIRTokenKind as Kind

from tilewright.dialects.common.elementwise import named
from tilewright.ir.traversal import children, name_of
from tilewright.ir.verbatim import Verbatim, VerbatimOp

_CLOSING = {"(": ")", "[": "]", "{": "}"}


def is_script(op: Operation) -> bool:
    """Or a module that holds only scripts."""
    if isinstance(op, ModuleOp):
        return bool(inside := children(op)) and all(map(is_script, inside))
    return name_of(op).startswith("transform.")


class _Copier:
    """Copies text token by token. Aliases are spelt out, since their definitions are not kept."""

    def __init__(self, parser: Any) -> None:
        self._parser, self._start = parser, parser.pos
        self._end = self._start
        self._parts: list[str | Attribute] = [" "]

    @property
    def next(self) -> str:
        return str(self._parser._current_token.text)

    def take(self) -> None:
        """One token, or an opening bracket with all up to its partner."""
        expected: list[str] = []
        while True:
            token = self._parser._current_token
            if token.text in _CLOSING:
                expected.append(_CLOSING[token.text])
            elif token.kind is Kind.EOF or token.text in _CLOSING.values():
                if expected[-1:] != [token.text]:
                    self._parser.raise_error("the brackets of this transform script do not match")
                expected.pop()
            self._take_token(token)
            if not expected:
                return

    def _take_token(self, token: Any) -> None:
        parser = self._parser
        text: str = parser.source.text
        if token.text == "loc" and text.startswith("(", token.end):
            self._parts.append(text[self._start : self._end])
            parser.parse_optional_location()
            self._start = self._end = parser.pos
            self._parts.append(" ")
        elif token.text in parser._aliases and not text.startswith("<", token.end):
            self._parts += text[self._start : token.start], parser.parse_attribute()
            self._start = self._end = token.end
        else:
            self._end = parser._consume_token().end

    def text(self) -> Verbatim:
        return Verbatim((*self._parts, self._parser.source.text[self._start : self._end]))


@irdl_op_definition
class _ScriptOp(VerbatimOp):
    name = "script"

    text = prop_def(Verbatim)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        copier = _Copier(parser)
        cls.take_heading(copier)
        if copier.next == "attributes":
            copier.take()
            copier.take()
        if copier.next == "{":
            copier.take()
        return cls.create(properties={"text": copier.text()})

    @staticmethod
    def take_heading(copier: _Copier) -> None:
        while copier.next not in ("attributes", "{"):
            copier.take()

    def print(self, printer: Printer) -> None:
        printer.print_attribute(self.text)


class NamedSequenceOp(_ScriptOp):
    name = "transform.named_sequence"

    @staticmethod
    def take_heading(copier: _Copier) -> None:
        """It may have no body, so its heading has to be followed closely."""
        while copier.next != "(":
            copier.take()
        copier.take()
        if copier.next == "->":
            copier.take()
            copier.take()
            if copier.next == "<":
                while copier.next != ">":
                    copier.take()
                copier.take()


DIALECT = Dialect(
    "transform", [NamedSequenceOp, *named(_ScriptOp, "transform", "sequence with_pdl_patterns")]
)
