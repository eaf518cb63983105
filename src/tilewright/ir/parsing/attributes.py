"""Attributes, types, locations, and aliases for them."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import DenseResourceAttr, StringAttr
from xdsl.ir import Attribute, TypeAttribute
from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.mlir_lexer import MLIRTokenKind as Kind

from tilewright.ir.diagnostics import Position, Source
from tilewright.ir.limits import MAX_DIMENSIONS, MAX_FILE_BYTES
from tilewright.ir.parsing.affine import AffineParser
from tilewright.ir.parsing.literals import LiteralParser
from tilewright.ir.parsing.types import checked
from tilewright.ir.partial import is_partly_defined
from tilewright.ir.verbatim import Location, Verbatim, VerbatimType

# The likely extent of a type: a name, and what its brackets hold if they nest only a little.
_FLAT = r"[^<>-]++|->?+"
_SPELLING = re.compile(
    rf"!?[\w$.]++(?:<(?:{_FLAT}|<(?:{_FLAT}|<(?:{_FLAT})*+>)*+>)*+>|(?!\s*[</-]))"
)

# Found beforehand, since xDSL takes quadratic time over a list of dimensions.
_TOO_MANY_DIMENSIONS = re.compile(rf"\w+\s*<(?:[\s\d?\[\]]++x){{{MAX_DIMENSIONS + 1}}}")

_SIZE_STARTS = (Kind.INTEGER_LIT, Kind.QUESTION)
_TYPE_STARTS = (Kind.BARE_IDENT, Kind.EXCLAMATION_IDENT, Kind.L_PAREN)

# Aliases of aliases can double in size with each line.
_MAX_ALIAS_USES = 100_000


class _Known(NamedTuple):
    """An attribute or type that was read before, and what each further use adds to the limits."""

    value: Any
    depth: int
    alias_uses: int
    alias_text: int


class AttributeParser(LiteralParser, AffineParser):
    def __init__(self, context: Context, source: Source) -> None:
        super().__init__(context, source)
        self._aliases: dict[str, _Known] = {}
        self._types: dict[str, _Known] = {}  # by spelling
        self._alias_uses = 0
        self._alias_text = 0  # characters that the aliases used so far stand for
        self._late_locations: list[tuple[Position, Any]] = []  # each with its alias's token
        self._by_keyword: dict[str, Callable[[], Attribute]] = {
            "affine_map": self._parse_builtin_affine_map,
            "affine_set": self._parse_builtin_affine_set,
            "array": self._parse_dense_array,
            "dense": self._parse_dense,
            "dense_resource": self._parse_dense_resource,
            "distinct": self._parse_distinct,
            "loc": self._parse_location_in_parens,
            "sparse": self._parse_sparse,
        }

    def parse_optional_type(self) -> Any:
        token, text = self._state.current_token, self.source.text
        if token.kind not in _TYPE_STARTS:
            return None
        spelling = _SPELLING.match(text, token.start)
        if spelling and (known := self._types.get(spelling[0])):
            self._resume_from(spelling.end())
            return self._reuse(known)
        known = self._measure(self._parse_new_type)
        if spelling and text[token.start : self.pos].rstrip() == spelling[0]:
            self._types[spelling[0]] = known
        return known.value

    def parse_type(self) -> TypeAttribute:
        type: TypeAttribute | None = self.parse_optional_type()
        if type is None:
            self.raise_error("expected a type")
        return type

    def parse_dimension_list(self) -> list[int]:
        """Up to the `x` before the element type. xDSL's loses that `x` if a space follows it."""
        sizes: list[int] = []
        while self._current_token.kind in _SIZE_STARTS:
            sizes.append(self.parse_shape_dimension())
            delimiter = self.pos
            if not self._parse_optional_shape_delimiter():
                break
            if self._current_token.kind not in _SIZE_STARTS:
                self._resume_from(delimiter)
        return sizes

    def _parse_new_type(self) -> Attribute | None:
        start = self.pos
        if _TOO_MANY_DIMENSIONS.match(self.source.text, start):
            self.raise_error(f"this has more than {MAX_DIMENSIONS} dimensions, which is the limit")
        self._descend()
        try:
            type = super().parse_optional_type()
            type = type if type is None else checked(type)
        except VerifyException as error:
            self.raise_error(str(error), start)
        self._depth -= 1
        return type

    def parse_optional_attribute(self) -> Attribute | None:
        token = self._state.current_token
        self._descend()
        try:
            if token.kind in (Kind.INTEGER_LIT, Kind.FLOAT_LIT, Kind.MINUS):
                attribute: Attribute | None = self._parse_number()
            elif token.text in self._by_keyword:
                attribute = self._by_keyword[self._consume_token().text]()
            else:
                attribute = super().parse_optional_attribute()
        except VerifyException as error:
            self.raise_error(str(error), token.start)
        if token.text.startswith('"') and self._current_token.text == ":":
            attribute = self._parse_type_of(token.text) or attribute
        self._depth -= 1
        return attribute

    def _parse_type_of(self, text: str) -> Attribute | None:
        """The `: type` of an attribute that rarely has one.

        It is only taken where it ends a list's entry: elsewhere it is the type of the op.
        """
        start = self.pos
        if self.parse_optional_punctuation(":"):
            type = self.parse_optional_type()
            if type is not None and self._current_token.text in (",", "}", "]", ">"):
                return Verbatim((f"{text} : ", type))
            self._resume_from(start)
        return None

    def _parse_dense_resource(self) -> Attribute:
        with self.in_angle_brackets():
            handle = self._current_token.text
            self.parse_identifier_or_str_literal()
        return DenseResourceAttr(StringAttr(handle), self._parse_elements_type())

    def _parse_distinct(self) -> Attribute:
        with self.in_square_brackets():
            number = self.parse_integer(allow_boolean=False, allow_negative=False)
        with self.in_angle_brackets():
            return Verbatim((f"distinct[{number}]<", self.parse_optional_attribute() or "", ">"))

    def _parse_extended_type_or_attribute(self, attr_or_dialect_name: str, is_type: Any) -> Any:
        name, has_body = "#!"[is_type] + attr_or_dialect_name, self._current_token.text == "<"
        start = self.source.text.rfind(name, 0, self.pos)
        if "." not in name and not has_body:
            self._depth -= 1  # an alias is no level of its own
            value = self._use_alias(name, start)
            self._depth += 1
            return value
        dialect = attr_or_dialect_name.partition(".")[0]
        is_kept_as_text = dialect == "transform"
        if dialect in self.ctx.registered_dialect_names and not is_kept_as_text:
            body, depth = self.pos, self._depth
            try:
                return super()._parse_extended_type_or_attribute(attr_or_dialect_name, is_type)
            except (ParseError, VerifyException) as error:
                if isinstance(error, ParseError) and error.msg.endswith("is not registered"):
                    error.msg += ", which needs -allow-unregistered-dialect"
                if not (self.ctx.allow_unregistered and is_partly_defined(attr_or_dialect_name)):
                    raise
            self._resume_from(body)
            self._depth = depth
        if not (self.ctx.allow_unregistered or is_kept_as_text):
            message = f"'{name}' is of an unknown dialect, which needs -allow-unregistered-dialect"
            self.raise_error(message, start)
        text = f"{name}<{self._parse_dialect_symbol_body()}>" if has_body else name
        return VerbatimType((text,)) if is_type else self._parse_type_of(text) or Verbatim((text,))

    def _parse_alias_def(self) -> None:
        token = self._consume_token()
        if token.text in self._aliases:
            self.raise_error(f"redefinition of alias '{token.text}'", token.start)
        if "." in token.text:
            self.raise_error("names with a '.' are reserved for dialects", token.start)
        self.parse_punctuation("=", " after the name of an alias")
        start, used = self.pos, self._alias_text
        self._alias_text = 0
        known = self._measure(self.parse_type if token.text[0] == "!" else self.parse_attribute)
        if known.alias_uses > _MAX_ALIAS_USES:
            message = f"this alias expands more than {_MAX_ALIAS_USES} others, which is the limit"
            self.raise_error(message, token.start)
        self._aliases[token.text] = known._replace(alias_text=known.alias_text + self.pos - start)
        self._alias_text = used  # a definition is not printed

    def _use_alias(self, name: str, start: int) -> Any:
        if name not in self._aliases:
            self.raise_error(f"undefined symbol alias '{name}'", start)
        self._alias_uses += 1
        return self._reuse(self._aliases[name])

    def _measure(self, parse: Callable[[], Attribute | None]) -> _Known:
        deepest, uses, text = self._deepest, self._alias_uses, self._alias_text
        self._deepest = self._depth
        value = parse()
        depth = self._deepest - self._depth
        known = _Known(value, depth, self._alias_uses - uses, self._alias_text - text)
        self._deepest = max(deepest, self._deepest)
        return known

    def _reuse(self, known: _Known) -> Any:
        self._descend(known.depth)
        self._depth -= known.depth
        self._alias_uses += known.alias_uses
        self._count_alias_text(known.alias_text)
        return known.value

    def _count_alias_text(self, characters: int) -> None:
        self._alias_text += characters
        if self._alias_text > MAX_FILE_BYTES:
            self.raise_error(f"aliases expand past the limit of {MAX_FILE_BYTES >> 30} GiB here")

    def parse_optional_location(self) -> Any:
        """The `loc(...)` after an op or an argument, whose alias may be defined further down."""
        if self._state.current_token.text != "loc":
            return None
        position = Position(self.source, self._consume_token().start)
        self.parse_punctuation("(")
        if alias := self._parse_optional_token(Kind.HASH_IDENT):
            self._late_locations.append((position, alias))
        else:
            position.written = self._parse_written_location()
        self.parse_punctuation(")")
        return position

    def _resolve_late_locations(self) -> None:
        for position, alias in self._late_locations:
            self._alias_text = 0  # debug information is large, and seldom printed
            position.written = self._aliased_location(alias)

    def _aliased_location(self, alias: Any) -> Location:
        location = self._use_alias(alias.text, alias.start)
        if not isinstance(location, Location):
            self.raise_error(f"'{alias.text}' is not a location", alias.start)
        return location

    def _parse_location_in_parens(self) -> Location:
        with self.in_parens():
            return self._parse_written_location()

    def _parse_written_location(self) -> Location:
        token = self._consume_token()
        if token.kind is Kind.HASH_IDENT:
            return self._aliased_location(token)
        self._descend()
        parts: list[str | Attribute] = [token.text]
        if token.text == "callsite":
            with self.in_parens():
                callee = self._parse_written_location()
                self.parse_keyword("at")
                parts += ["(", callee, " at ", self._parse_written_location(), ")"]
        elif token.text == "fused":
            if self.parse_optional_punctuation("<"):
                parts += ["<", self.parse_attribute(), self.parse_punctuation(">")]
            fused = self.parse_list(self.Delimiter.SQUARE, self._parse_written_location)
            parts += ["[", *[part for each in fused for part in (", ", each)][1:], "]"]
        elif token.text.startswith('"'):
            if self._current_token.text == "(":
                parts += ["(", self._parse_location_in_parens(), ")"]
            elif self._current_token.text == ":":
                parts.append(self._parse_line_and_column())
        elif token.text != "unknown":
            self.raise_error("expected a location", token.start)
        self._depth -= 1
        return Location(tuple(parts))

    def _parse_line_and_column(self) -> str:
        """`:1`, `:1:2`, `:1:2 to :4` or `:1:2 to 3:4`."""

        def number() -> str:
            self.parse_punctuation(":")
            return f":{self.parse_integer(allow_boolean=False, allow_negative=False)}"

        text = number()
        if self._current_token.text == ":":
            text += number()
            if self.parse_optional_keyword("to"):
                line = self.parse_optional_integer(allow_boolean=False, allow_negative=False)
                text += f" to {'' if line is None else line}{number()}"
        return text
