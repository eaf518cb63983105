"""`vector.print`."""

from typing import Self

from xdsl.dialects.builtin import StringAttr, VectorType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import MemoryWriteEffect
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.vector import text
from tilewright.dialects.vector.attributes import PrintPunctuation, PrintPunctuationAttr
from tilewright.dialects.vector.shapes import Where, is_number

_NEWLINE = PrintPunctuationAttr(PrintPunctuation.NEWLINE)


@irdl_op_definition
class PrintOp(IRDLOperation):
    """Writes a value and then punctuation to standard output, or a string as it is."""

    name = "vector.print"

    source = opt_operand_def(
        Where("a number or a vector", lambda t: is_number(t) or isinstance(t, VectorType))
    )
    punctuation = prop_def(PrintPunctuationAttr, default_value=_NEWLINE)
    string_literal = opt_prop_def(StringAttr, prop_name="stringLiteral")
    traits = traits_def(MemoryWriteEffect())

    def verify_(self) -> None:
        if self.string_literal is not None and (self.operands or self.punctuation != _NEWLINE):
            raise VerifyException("a string is printed without a value or punctuation")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = []
        if (source := _parse_optional_source(parser)) is not None:
            operands.append(source)
        clauses: dict[str, Attribute] = {}
        while keyword := parser.parse_optional_keyword_in({"str", "punctuation"}):
            name = "stringLiteral" if keyword == "str" else keyword
            if name in clauses:
                parser.raise_error(f"'{keyword}' may appear only once")
            if keyword == "str":
                clauses[name] = parser.parse_attribute()
            else:
                clauses[name] = PrintPunctuationAttr(PrintPunctuationAttr.parse_parameter(parser))
        attributes = parser.parse_optional_attr_dict()
        properties = text.take_properties(cls, attributes) | clauses
        return cls.create(operands=operands, properties=properties, attributes=attributes)

    def print(self, printer: Printer) -> None:
        if self.source is not None:
            text.print_operands(printer, self)
            text.print_types(printer, " : ", self.operand_types)
        if self.string_literal is not None:
            printer.print_string(" str ")
            printer.print_attribute(self.string_literal)
        # A bare `vector.print` would take the next op's result for its operand.
        elif self.punctuation != _NEWLINE or self.source is None:
            printer.print_string(f" punctuation <{self.punctuation.data}>")
        text.print_dictionary(printer, self.attributes)


def _parse_optional_source(parser: Parser) -> SSAValue | None:
    operand = parser.parse_optional_unresolved_operand()
    if operand is None:
        return None
    parser.parse_punctuation(":")
    return parser.resolve_operand(operand, parser.parse_type())
