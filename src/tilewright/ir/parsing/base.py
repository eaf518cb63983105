"""What the parts of the parser share: fast access to tokens, and the limit on nesting."""

from typing import Any, NoReturn

from xdsl.context import Context
from xdsl.parser import Parser, ParserState
from xdsl.utils.lexer import Input

from tilewright.ir.diagnostics import Source
from tilewright.ir.limits import MAX_NESTING
from tilewright.ir.parsing.lexer import Lexer


class BaseParser(Parser):
    def __init__(self, context: Context, source: Source) -> None:
        super().__init__(context, "")
        self.source = source
        self._state: Any = ParserState(Lexer(Input(source.text, source.name)))
        self._parser_state = self._state
        self._lex = self._state.lexer.lex
        self._depth = 0  # of the attribute or type being read
        self._deepest = 0  # that was reached since this was last reset

    def _descend(self, levels: int = 1) -> None:
        """Enter an attribute or type. The caller takes `levels` off `_depth` when it leaves."""
        self._depth += levels
        if self._depth > self._deepest:
            self._deepest = self._depth
            if self._depth > MAX_NESTING:
                self._refuse_nesting("attributes and types")

    def _refuse_nesting(self, what: str) -> NoReturn:
        self.raise_error(f"{what} are nested more than {MAX_NESTING} deep, which is the limit")

    # The rest do what xDSL's methods do, in one call each.

    @property
    def pos(self) -> int:
        start: int = self._state.current_token.start
        return start

    def _consume_token(self, expected_kind: object = None) -> Any:
        token = self._state.current_token
        self._state.current_token = self._lex()
        return token

    def _parse_optional_token(self, expected_kind: object) -> Any:
        token = self._state.current_token
        if token.kind is not expected_kind:
            return None
        self._state.current_token = self._lex()
        return token

    def parse_optional_characters(self, text: str) -> Any:
        if self._state.current_token.text != text:
            return None
        self._state.current_token = self._lex()
        return text

    def parse_characters(self, text: str, context_msg: str = "") -> Any:
        if self._state.current_token.text != text:
            self.raise_error(f"expected '{text}'{context_msg}")
        self._state.current_token = self._lex()
        return text

    def parse_optional_punctuation(self, punctuation: str) -> Any:
        return self.parse_optional_characters(punctuation)

    def parse_punctuation(self, punctuation: str, context_msg: str = "") -> Any:
        return self.parse_characters(punctuation, context_msg)
