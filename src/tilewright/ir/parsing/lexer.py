"""Tokens for xDSL's parser, each from one match of one regular expression."""

import re
from dataclasses import dataclass
from typing import Any

from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Input, Span
from xdsl.utils.mlir_lexer import (
    KIND_BY_PUNCTUATION_SPELLING,
    MLIRLexer,
    MLIRTokenKind as Kind,
    StringLiteral,
)

_STRING = r'"(?:[^"\\\n\v\f]++|\\["nt\\]|\\[0-9A-Fa-f]{2})*+"'
VALUE_NAME = r"(?:\d+|[A-Za-z$._-][\w$.-]*)"
SPACE = r"\s*+(?://[^\n]*+\s*+)*+"  # and comments
_PATTERNS = {
    None: r"[:,()<>=\[\]}+*?|/]|->?|\{(?:-\#)?|\#-\}|\.\.\.",  # punctuation
    Kind.PERCENT_IDENT: "%" + VALUE_NAME,
    Kind.BARE_IDENT: r"[A-Za-z_][\w$.]*",
    Kind.FLOAT_LIT: r"\d++\.\d*(?:[eE][+-]?\d+)?",
    Kind.INTEGER_LIT: r"0x[0-9A-Fa-f]+|\d+",
    Kind.STRING_LIT: _STRING,
    Kind.HASH_IDENT: "#" + VALUE_NAME,
    Kind.EXCLAMATION_IDENT: "!" + VALUE_NAME,
    Kind.CARET_IDENT: r"\^" + VALUE_NAME,
    Kind.AT_IDENT: rf"@(?:[A-Za-z_][\w$.]*|{_STRING})",
    Kind.EOF: r"\Z",
}
_KINDS = [None, *_PATTERNS]  # by group number
_TOKEN = re.compile(f"{SPACE}(?:({')|('.join(_PATTERNS.values())}))", re.ASCII)


@dataclass(slots=True)
class _Token:
    """Stands in for both xDSL's token and its span, which cost several times as much to make."""

    kind: Kind
    text: str
    start: int
    end: int
    input: Input[str]

    @property
    def span(self) -> "_Token":
        return self


class Lexer(MLIRLexer):
    def lex(self) -> Any:
        match = _TOKEN.match(self.input.content, self.pos)
        if match is None:
            raise self._error()
        group = match.lastindex or 0
        text = match[group]
        self.pos = end = match.end()
        kind = _KINDS[group] or KIND_BY_PUNCTUATION_SPELLING[text]
        if "\\" in text and kind is Kind.STRING_LIT:
            try:
                StringLiteral(end - len(text), end, self.input).bytes_contents.decode()
            except UnicodeDecodeError:
                kind = Kind.BYTES_LIT
        return _Token(kind, text, end - len(text), end, self.input)

    def _error(self) -> ParseError:
        space = re.compile(SPACE, re.ASCII).match(self.input.content, self.pos)
        start = space.end() if space else self.pos
        character = self.input.content[start]
        if character == '"':
            message = "this string has an unknown escape, or doesn't end on its line"
        elif character in "%#!^@":
            message = f"expected a name after '{character}'"
        else:
            message = f"unexpected character {character!r}"
        return ParseError(Span(start, start + 1, self.input), message)
