"""Arrays and structs of any of LLVM's types. We only carry these, but can tell their fields."""

from collections.abc import Sequence

from xdsl.ir import Attribute
from xdsl.parser import AttrParser

from tilewright.dialects.llvm.functions import PointerType
from tilewright.dialects.llvm.values import StructType
from tilewright.ir.verbatim import VerbatimType

_MOST_FIELDS = 1 << 16


class AggregateType(VerbatimType):
    pass


def parse_aggregate(parser: AttrParser, kind: str) -> AggregateType:
    """After `array` or `struct`."""
    with parser.in_angle_brackets():
        if kind == "array":
            count = parser.parse_shape_dimension(allow_dynamic=False)
            parser.parse_shape_delimiter()
            return AggregateType(("!llvm.array<", str(count), " x ", _parse_field(parser), ">"))
        fields = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: _parse_field(parser)
        )
    listed = [part for each in fields for part in (", ", each)][1:]
    return AggregateType(("!llvm.struct<(", *listed, ")>"))


def _parse_field(parser: AttrParser) -> Attribute:
    if kind := parser.parse_optional_keyword_in({"array", "struct"}):
        return parse_aggregate(parser, kind)
    if parser.parse_optional_keyword("ptr"):
        return PointerType.new(PointerType.parse_parameters(parser))
    return parser.parse_type()


def fields_of(type: Attribute) -> Sequence[Attribute]:
    """Empty for any other type, and for an array that is too long to take apart."""
    if not isinstance(type, AggregateType):
        return type.fields.data if isinstance(type, StructType) else ()
    fields = [part for part in type.parts if isinstance(part, Attribute)]
    count = int(str(type.parts[1])) if type.parts[0] == "!llvm.array<" else 1
    return fields * count if count <= _MOST_FIELDS else ()
