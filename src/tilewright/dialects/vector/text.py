"""Pieces of the hand-written syntax of vector ops."""

from collections.abc import Iterable, Mapping

from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, Operation
from xdsl.irdl import IRDLOperation
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer


def parse_operands(parser: Parser) -> list[UnresolvedOperand]:
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)


def parse_vector_type(parser: Parser) -> VectorType[Attribute]:
    start = parser.pos
    type = parser.parse_type()
    if not isinstance(type, VectorType):
        parser.raise_error(f"expected a vector type, but got {type}", start)
    return type


def take_properties(
    op: type[IRDLOperation], attributes: dict[str, Attribute]
) -> dict[str, Attribute]:
    """Custom syntax has one dictionary for both. This moves the properties out of it."""
    names = op.get_irdl_definition().properties
    return {name: attributes.pop(name) for name in names if name in attributes}


def print_operands(printer: Printer, op: Operation) -> None:
    printer.print_string(" ")
    printer.print_list(op.operands, printer.print_operand)


def print_dictionary(printer: Printer, entries: Mapping[str, Attribute]) -> None:
    printer.print_op_attributes(dict(sorted(entries.items())))


def print_types(printer: Printer, prefix: str, types: Iterable[Attribute]) -> None:
    printer.print_string(prefix)
    printer.print_list(types, printer.print_attribute)
