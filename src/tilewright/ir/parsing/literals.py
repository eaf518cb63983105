"""Numbers, `dense<...>` and `array<...>`, read to the bits that mlir-opt reads."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AnyFloat,
    BytesAttr,
    DenseArrayBase,
    Float8E8M0FNUType,
    IndexType,
    IntegerType,
    MemRefType,
    TensorType,
    VectorType,
    f64,
    i1,
    i64,
)
from xdsl.ir import Attribute
from xdsl.utils.mlir_lexer import MLIRTokenKind as Kind

from tilewright.ir import constants, floats
from tilewright.ir.constants import Scalar
from tilewright.ir.limits import MAX_WIDE_CONSTANT_BYTES
from tilewright.ir.parsing.base import BaseParser
from tilewright.ir.verbatim import Verbatim

_SCALARS = IntegerType | IndexType | AnyFloat
_BOOLEANS = {"false": 0, "true": 1}
_LITERALS = (Kind.INTEGER_LIT, Kind.FLOAT_LIT, Kind.STRING_LIT, Kind.BYTES_LIT)


class _Literal(NamedTuple):
    """Its meaning depends on the type, which comes after it."""

    negative: bool
    kind: Kind
    text: str
    start: int
    parts: int  # 2 in a complex element


class LiteralParser(BaseParser):
    _implied_type: TensorType[Any] | None = None

    def _parse_number(self) -> Attribute:
        literal = self._parse_literal()
        type: Attribute = f64 if literal.kind is Kind.FLOAT_LIT else i64
        if literal.text in _BOOLEANS:
            type = i1
        elif self.parse_optional_punctuation(":"):
            type = self.parse_type()
        if not isinstance(type, _SCALARS):
            self.raise_error(f"a number cannot have the type {type}", literal.start)
        return constants.from_bits(type, [self._bits(literal, type)])

    def _parse_dense_array(self) -> Attribute:
        self.parse_punctuation("<")
        start, type = self.pos, self.parse_type()
        if not isinstance(type, IntegerType | AnyFloat):
            self.raise_error("expected an integer or float type", start)
        if type != i1 and (type.bitwidth % 8 or not type.bitwidth):
            self.raise_error("element type bitwidth must be a multiple of 8", start)
        bits = []
        if self.parse_optional_punctuation(":"):
            literals = self.parse_list(self.Delimiter.NONE, self._parse_literal)
            bits = self._all_bits(literals, type)
        self.parse_punctuation(">")
        if type == i1:  # xDSL has its own spelling of true
            return DenseArrayBase.from_list(i1, bits)
        return DenseArrayBase(type, BytesAttr(constants.pack(bits, type.size)))

    def _parse_dense(self) -> Attribute:
        start = self.pos
        self.parse_punctuation("<")
        literals: list[_Literal] = []
        shape = None if self._current_token.text == ">" else self._parse_elements(literals)
        text = self.source.text[start : self.pos + 1]
        self.parse_punctuation(">")
        type = self._parse_elements_type()
        if shape and shape != type.get_shape():
            message = f"the elements have the shape {list(shape)}, which is not that of {type}"
            self.raise_error(message, start)
        if shape is None and prod(type.get_shape()):
            self.raise_error(f"expected elements for {type}", start)
        scalar, parts = constants.parts_of(type.element_type)
        if not isinstance(scalar, _SCALARS):
            if any(literal.text[0] != '"' for literal in literals):
                self.raise_error(f"the elements of {type} must be strings", start)
            return Verbatim((f"dense{text} : ", type))
        if shape == () and literals[0].kind is Kind.STRING_LIT:
            return self._from_hex(literals[0], type)
        if any(literal.parts != parts for literal in literals):
            self.raise_error("complex elements, and only those, are written as pairs", start)
        return constants.from_bits(type, self._all_bits(literals, scalar))

    def _parse_sparse(self) -> Attribute:
        start = self.pos
        self.parse_punctuation("<")
        if self._current_token.text != ">":
            self._parse_elements([])
            self.parse_punctuation(",")
            self._parse_elements([])
        text = self.source.text[start : self.pos + 1]
        self.parse_punctuation(">")
        return Verbatim((f"sparse{text} : ", self._parse_elements_type()))

    def parse_elements_of(self, type: TensorType[Any]) -> Attribute:
        """`dense<...>` and the like, in a place where the type is not written after it."""
        self._implied_type = type
        try:
            return self.parse_attribute()
        finally:
            self._implied_type = None

    def _parse_elements_type(self) -> Any:
        if self._implied_type is not None:
            return self._implied_type
        self.parse_punctuation(":", " and the type of the elements")
        start, type = self.pos, self.parse_type()
        if not isinstance(type, VectorType | TensorType | MemRefType):
            self.raise_error("elements need a vector, tensor or memref type", start)
        if DYNAMIC_INDEX in type.get_shape():
            self.raise_error("elements need a type with a static shape", start)
        return type

    def _parse_elements(self, literals: list[_Literal]) -> tuple[int, ...]:
        """Add the numbers in nested lists to `literals`, and give the shape of the lists."""
        if self.parse_optional_punctuation("("):
            literals.append(self._parse_literal(parts=2))
            self.parse_punctuation(",")
            literals.append(self._parse_literal(parts=2))
            self.parse_punctuation(")")
            return ()
        if self._state.current_token.text != "[":
            literals.append(self._parse_literal())
            return ()
        start = self.pos
        self._descend()
        shapes = self.parse_list(self.Delimiter.SQUARE, lambda: self._parse_elements(literals))
        self._depth -= 1
        if len(set(shapes)) > 1:
            self.raise_error("the rows of this list differ in shape", start)
        return (len(shapes), *shapes[0]) if shapes else (0,)

    def _parse_literal(self, parts: int = 1) -> _Literal:
        negative = self.parse_optional_characters("-") is not None
        token = self._state.current_token
        if token.kind not in _LITERALS and (negative or token.text not in _BOOLEANS):
            self.raise_error("expected a number")
        self._consume_token()
        return _Literal(negative, token.kind, token.text, token.start, parts)

    def _all_bits(self, literals: list[_Literal], type: Scalar) -> list[int]:
        width = constants.width(type)
        if (
            width > constants.MAX_PLAIN_WIDTH
            and len(literals) * width > 8 * MAX_WIDE_CONSTANT_BYTES
        ):
            message = f"these elements of {type} take more than {MAX_WIDE_CONSTANT_BYTES >> 20} MiB"
            self.raise_error(message, literals[0].start)
        return [self._bits(literal, type) for literal in literals]

    def _bits(self, literal: _Literal, type: Scalar) -> int:
        if literal.text in _BOOLEANS and isinstance(type, IntegerType) and type.bitwidth == 1:
            return _BOOLEANS[literal.text]
        if isinstance(type, IntegerType | IndexType):
            return self._integer_bits(literal, type)
        negative, kind, text, start, _ = literal
        if kind is Kind.FLOAT_LIT:
            if negative and isinstance(type, Float8E8M0FNUType):
                self.raise_error(f"{type} has no negative values", start)
            return floats.encode(type, -float(text) if negative else float(text))
        if not text.startswith("0x"):
            self.raise_error(f"expected a number with a '.', or bits in hex, for {type}", start)
        if negative:
            self.raise_error("hexadecimal float literal should not have a leading minus", start)
        if (bits := int(text, 16)) >> type.bitwidth:
            self.raise_error(f"hexadecimal float constant out of range for {type}", start)
        return bits

    def _integer_bits(self, literal: _Literal, type: IntegerType[Any, Any] | IndexType) -> int:
        negative, kind, text, start, _ = literal
        if kind is not Kind.INTEGER_LIT:
            self.raise_error(f"expected an integer for {type}", start)
        value = int(text, 16 if text.startswith("0x") else 10) * (-1 if negative else 1)
        low, high = type.value_range() if isinstance(type, IntegerType) else (-(2**63), 2**63)
        if not low <= value < high:
            self.raise_error(f"integer constant out of range for {type}", start)
        return value % (1 << constants.width(type))

    def _from_hex(self, literal: _Literal, type: Any) -> Attribute:
        """Little-endian elements of whole bytes, or one such element. Only i1 is packed."""
        try:
            data = bytes.fromhex(literal.text[:-1].removeprefix('"0x'))
        except ValueError:
            self.raise_error("expected a string of hex digits that starts with 0x", literal.start)
        scalar, parts = constants.parts_of(type.element_type)
        width, count = constants.width(scalar), prod(type.get_shape())
        size = (width + 7) // 8
        if width == 1 and parts == 1:
            if data in (b"\x00", b"\xff"):
                return constants.from_bits(type, [data[0] & 1])
            if len(data) == (count + 7) // 8:
                bits = np.unpackbits(np.frombuffer(data, np.uint8), count=count, bitorder="little")
                return constants.from_bits(type, bits.tolist())
        elif size and len(data) in (parts * size, count * parts * size):
            if constants.is_stored_as_in_mlir(scalar):
                return constants.from_bytes(type, data)
            return constants.from_bits(type, constants.unpack(data, size, width))
        self.raise_error(f"{len(data)} bytes of hex are the wrong size for {type}", literal.start)
