"""`vector.print`."""

from typing import Self

from xdsl.dialects.builtin import StringAttr, VectorType
from xdsl.ir import Attribute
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

from tilewright.dialects.common.syntax import (
    assemble,
    parse_types,
    print_attributes,
    write,
)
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
        source = None
        if (operand := parser.parse_optional_unresolved_operand()) is not None:
            source = parser.resolve_operand(operand, *parse_types(parser, ":"))
        clauses: dict[str, Attribute] = {}
        while keyword := parser.parse_optional_keyword_in({"str", "punctuation"}):
            name = "stringLiteral" if keyword == "str" else keyword
            if name in clauses:
                parser.raise_error(f"'{keyword}' may appear only once")
            if keyword == "str":
                clauses[name] = parser.parse_attribute()
            else:
                clauses[name] = PrintPunctuationAttr(PrintPunctuationAttr.parse_parameter(parser))
        return assemble(cls, [source], [], parser.parse_optional_attr_dict() | clauses)

    def print(self, printer: Printer) -> None:
        if self.source is not None:
            write(printer, " ", self.source, " : ", self.source.type)
        if self.string_literal is not None:
            write(printer, " str ", self.string_literal)
        # A bare `vector.print` would take the next op's result for its operand.
        elif self.punctuation != _NEWLINE or self.source is None:
            write(printer, f" punctuation <{self.punctuation.data}>")
        print_attributes(printer, self, elide=self.properties)
