"""IR as text that mlir-opt reads back unchanged."""

from collections.abc import Mapping, Sequence
from functools import cache
from io import StringIO
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects.builtin import (
    AnyFloat,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    UnregisteredOp,
    i1,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove

from tilewright.ir import constants, floats
from tilewright.ir.diagnostics import Position, position_of
from tilewright.ir.limits import room_for_ir
from tilewright.ir.traversal import name_of
from tilewright.ir.verbatim import Location, VerbatimOp

_MAX_LISTED = 100  # longer dense elements become a hex string, as in mlir-opt
_MAX_DECIMAL = 2**4096  # Python refuses decimal numbers of thousands of digits


@room_for_ir()
def to_text(op: Operation, *, generic: bool = False, locations: bool = False) -> str:
    printer = _Printer(StringIO(), print_generic_format=generic, print_debuginfo=locations)
    printer.print_op(op)
    position = position_of(op)
    resources = position.source.resources if position and op.parent is None else []
    return "\n\n".join(["".join(printer.pieces), *resources]) + "\n"


class _Printer(Printer):
    def __init__(self, stream: StringIO, **options: Any) -> None:
        super().__init__(stream, **options)
        self.pieces: list[str] = []
        self._texts: dict[int, tuple[str, Attribute]] = {}  # by id, which the attribute keeps alive
        self._taken: dict[str, int] = {}  # the names in scope, with the last suffix each was given
        self._next_number = 0

    def print_string(self, text: str, *, indent: int | None = None) -> None:
        if "\n" in text and indent != 0:
            text = text.replace("\n", "\n" + "  " * self._indent)
        self.pieces.append(text)

    def _print_new_line(self, indent: int | None = None, print_message: bool = True) -> None:
        self.pieces.append("\n" + "  " * (self._indent if indent is None else indent))

    def print_op(self, op: Operation) -> None:
        if op.results:
            self.print_list(op.results, self.print_ssa_value)
            self.pieces.append(" = ")
        names, next_number = len(self._taken), self._next_number
        is_generic = self.print_generic_format and not isinstance(op, VerbatimOp)
        if is_generic or type(op).print is Operation.print:
            self.print_string_literal(name_of(op))
            self.print_op_with_default_format(op)
        else:
            self.pieces.append(op.name)
            op.print(self)
        if self.print_debuginfo:
            self.pieces.append(" ")
            self.print_attribute(op.location)
        if op.regions and _is_isolated(type(op)):
            self._next_number = next_number
            while len(self._taken) > names:
                self._taken.popitem()

    def print_op_with_default_format(self, op: Operation) -> None:
        self.print_operands(op.operands)
        self.print_successors(op.successors)
        self._print_op_properties(op.properties)
        self.print_regions(op.regions)
        hidden = ["op_name__"] if isinstance(op, UnregisteredOp) else []
        self.print_op_attributes(op.attributes, reserved_attr_names=hidden)
        self.pieces.append(" : ")
        self.print_operation_type(op)

    def print_operation_type(self, op: Operation) -> None:
        """Without the location, which `print_op` adds."""
        self.print_function_type(op.operand_types, op.result_types)

    def print_ssa_value(self, value: SSAValue) -> str:
        name = self._ssa_values.get(value)
        if name is None:
            name = self._ssa_values[value] = self._new_name(value.name_hint)
        self.pieces.append("%" + name)
        return name

    def _new_name(self, hint: str | None) -> str:
        if not hint:
            self._next_number += 1
            return str(self._next_number - 1)
        name = hint
        while name in self._taken:
            self._taken[hint] += 1
            name = f"{hint}_{self._taken[hint]}"
        self._taken[name] = 0
        return name

    def print_attr_dict(self, attr_dict: Mapping[str, Attribute]) -> None:
        super().print_attr_dict(dict(sorted(attr_dict.items())))

    def print_bytes_literal(self, bytestring: bytes) -> None:
        self.pieces.append(f'"{bytestring.decode("latin-1").translate(_ESCAPES)}"')

    def print_float(self, value: float, type: AnyFloat) -> None:
        self.pieces.append(floats.literal(type, floats.encode(type, value)))

    def print_attribute(self, attribute: Attribute | Position) -> None:
        if known := self._texts.get(id(attribute)):
            self.pieces.append(known[0])
        elif isinstance(attribute, Position):
            self._print_position(attribute)
        elif self.printing_location or isinstance(attribute, Location):  # `loc(` is outermost only
            self._print_new_attribute(attribute)
        else:
            start = len(self.pieces)
            self._print_new_attribute(attribute)
            self._texts[id(attribute)] = "".join(self.pieces[start:]), attribute

    def _print_position(self, position: Position) -> None:
        if position.written is not None:
            self.print_attribute(position.written)
            return
        with self.in_location():
            self.print_string_literal(position.source.name)
            self.pieces.append(":{}:{}".format(*position.source.line_and_column(position.offset)))

    def _print_new_attribute(self, attribute: Attribute) -> None:
        if isinstance(attribute, DenseArrayBase):
            numbers = [_number(attribute.elt_type, bits) for bits in constants.bits_in(attribute)]
            separator = ": " if numbers else ""
            self.pieces.append(f"array<{attribute.elt_type}{separator}{', '.join(numbers)}>")
        elif isinstance(attribute, DenseIntOrFPElementsAttr):
            self.pieces.append(f"dense<{elements_text(attribute)}> : ")
            self.print_attribute(attribute.type)
        elif isinstance(attribute, IntegerAttr | FloatAttr):
            self.pieces.append(_number(attribute.type, *constants.bits_in(attribute)))
            if not _is_boolean(attribute.type):
                self.pieces.append(" : ")
                self.print_attribute(attribute.type)
        else:
            super().print_attribute(attribute)


_ESCAPES = {
    **{byte: f"\\{byte:02X}" for byte in (*range(32), ord('"'), *range(127, 256))},
    ord("\\"): "\\\\",
}


@cache
def _is_isolated(op_type: type[Operation]) -> bool:
    return op_type.has_trait(IsolatedFromAbove, value_if_unregistered=False)


def _is_boolean(type: Attribute) -> bool:
    return isinstance(type, IntegerType) and type.bitwidth == 1 and type == i1


def _number(type: constants.Scalar, bits: int) -> str:
    if _is_boolean(type):
        return "true" if bits else "false"
    if isinstance(type, IntegerType | IndexType):
        value = constants.to_number(type, bits)
        return str(value) if abs(value) < _MAX_DECIMAL else hex(value)
    return floats.literal(type, bits)


def elements_text(dense: constants.Dense) -> str:
    scalar, parts = constants.parts_of(dense.get_element_type())
    data, count, shape = dense.data.data, len(dense), dense.get_shape()
    if not count:
        return ""
    first = data[: len(data) // count]
    is_splat = data == first * count
    if not is_splat and count > _MAX_LISTED:
        return f'"0x{_as_in_mlir(dense).hex().upper()}"'
    if is_splat:
        bits = constants.unpack(first, len(first) // parts, constants.width(scalar))
    else:
        bits = constants.bits_in(dense)
    texts = [_number(scalar, each) for each in bits]
    if parts == 2:
        texts = [f"({real},{imag})" for real, imag in zip(texts[::2], texts[1::2], strict=True)]
    return texts[0] if is_splat else _nested(texts, shape)


def _nested(texts: Sequence[str], shape: Sequence[int]) -> str:
    if not shape:
        return texts[0]
    step = prod(shape[1:])
    rows = (_nested(texts[i : i + step], shape[1:]) for i in range(0, len(texts), step))
    return f"[{', '.join(rows)}]"


def _as_in_mlir(dense: constants.Dense) -> bytes:
    scalar, parts = constants.parts_of(dense.get_element_type())
    if constants.is_stored_as_in_mlir(scalar):
        return dense.data.data
    bits, width = constants.bits_in(dense), constants.width(scalar)
    if width == parts == 1:
        return np.packbits(bits, bitorder="little").tobytes()
    return constants.pack(bits, (width + 7) // 8)
