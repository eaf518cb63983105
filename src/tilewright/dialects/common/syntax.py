"""Helpers for ops whose syntax is written by hand.

@classmethod
def parse(cls, parser):
    base, indices = parser.parse_unresolved_operand(), parse_indices(parser)
    attributes = parser.parse_optional_attr_dict()
    memref, vector = parse_types(parser, ":", ",")
    return assemble(cls, [parser.resolve_operand(base, memref), indices], [vector], attributes)

def print(self, printer):
    write(printer, " ", self.base, "[", self.indices, "]")
    print_attributes(printer, self)
    write(printer, " : ", self.base.type, ", ", self.result.type)
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.parser import AttrParser, Parser, UnresolvedOperand
from xdsl.printer import Printer

OpT = TypeVar("OpT", bound=IRDLOperation)
Printable: TypeAlias = str | int | SSAValue | Attribute

_INDEX = IndexType()
_SEGMENT_SIZES = "operandSegmentSizes"


def parse_operands(parser: Parser) -> list[UnresolvedOperand]:
    """`%a, %b`, or nothing."""
    operands = parser.parse_optional_undelimited_comma_separated_list(
        parser.parse_optional_unresolved_operand, parser.parse_unresolved_operand
    )
    return operands or []


def parse_typed_operands(parser: Parser) -> Sequence[SSAValue]:
    """`%a, %b : f16, f32`, or nothing."""
    if not (names := parse_operands(parser)):
        return []
    parser.parse_punctuation(":")
    types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
    return parser.resolve_operands(names, types, parser.pos)


def parse_indices(
    parser: Parser, delimiter: Parser.Delimiter = Parser.Delimiter.SQUARE
) -> list[SSAValue]:
    """`[%i, %j]`, all of type index."""
    return parser.parse_comma_separated_list(delimiter, lambda: parser.parse_operand(_INDEX))


def parse_types(parser: Parser, *separators: str) -> list[Attribute]:
    """One type after each separator: `parse_types(parser, ":", "to")` reads `: f16 to f32`."""
    types: list[Attribute] = []
    for separator in separators:
        parser.parse_characters(separator)
        types.append(parser.parse_type())
    return types


def assemble(
    cls: type[OpT],
    operands: Sequence[SSAValue | Sequence[SSAValue] | None],
    result_types: Sequence[Attribute | Sequence[Attribute] | None],
    attributes: Mapping[str, Attribute],
    *,
    successors: Sequence[Block | Sequence[Block]] = (),
    regions: Sequence[Region] = (),
) -> OpT:
    """An op from one entry per operand and result definition. Segment sizes are filled in.

    The attributes that the op defines as properties become properties.
    """
    inherent = cls.get_irdl_definition().properties
    return cls.build(
        operands=operands,
        result_types=result_types,
        properties={k: v for k, v in attributes.items() if k in inherent and k != _SEGMENT_SIZES},
        attributes={k: v for k, v in attributes.items() if k not in inherent},
        successors=successors,
        regions=regions,
    )


def write(printer: Printer, *parts: Printable | Iterable[Printable]) -> None:
    """Print text, numbers, values, types and attributes. A collection's items get commas."""
    for part in parts:
        if isinstance(part, str | int):
            printer.print_string(str(part))
        elif isinstance(part, SSAValue):
            printer.print_ssa_value(part)
        elif isinstance(part, Attribute):
            printer.print_attribute(part)
        else:
            printer.print_list(part, lambda item: write(printer, item))


def print_attributes(
    printer: Printer, op: IRDLOperation, elide: Collection[str] = (), *, keyword: bool = False
) -> None:
    """` {...}`: properties and attributes, less `elide`, segment sizes and default values."""
    definitions = op.get_irdl_definition().properties
    shown = {
        name: value
        for name, value in sorted({**op.properties, **op.attributes}.items())
        if name not in elide
        and name != _SEGMENT_SIZES
        and not (name in definitions and value == definitions[name].default_value)
    }
    printer.print_op_attributes(shown, print_keyword=keyword)


class InAngleBrackets:
    """Goes before `EnumAttribute` among the bases of one that is written `#dialect.name<case>`."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        with parser.in_angle_brackets():
            return parser.parse_str_enum(cast(Any, cls).enum_type)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{cast(Any, self).data}>")


def parse_annotated_results(parser: Parser) -> list[tuple[Attribute, dict[str, Attribute]]]:
    """`-> (a {attributes}, b)`, `-> a` or nothing."""
    if not parser.parse_optional_punctuation("->"):
        return []
    outputs = parser.parse_optional_comma_separated_list(
        parser.Delimiter.PAREN, lambda: (parser.parse_type(), parser.parse_optional_attr_dict())
    )
    return [(parser.parse_type(), {})] if outputs is None else [*outputs]
