"""Only `ml_program.global`: torch-mlir writes one for its random seed, used or not."""

from typing import Self

from xdsl.dialects.builtin import StringAttr, SymbolRefAttr, UnitAttr
from xdsl.ir import Attribute, Dialect
from xdsl.irdl import IRDLOperation, irdl_op_definition, opt_prop_def, prop_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import SymbolOpInterface

from tilewright.dialects.common.syntax import assemble, print_attributes, write


@irdl_op_definition
class GlobalOp(IRDLOperation):
    name = "ml_program.global"
    sym_name = prop_def(StringAttr)
    sym_visibility = opt_prop_def(StringAttr)
    type = prop_def(Attribute)
    value = opt_prop_def(Attribute)
    is_mutable = opt_prop_def(UnitAttr)
    traits = traits_def(SymbolOpInterface())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        known: dict[str, Attribute] = {"sym_visibility": parser.parse_visibility_keyword()}
        if parser.parse_optional_keyword("mutable"):
            known["is_mutable"] = UnitAttr()
        known["sym_name"] = parser.parse_symbol_name()
        if parser.parse_optional_punctuation("("):
            known["value"] = parser.parse_attribute()
            parser.parse_punctuation(")")
        parser.parse_punctuation(":")
        known["type"] = parser.parse_type()
        return assemble(cls, [], [], parser.parse_optional_attr_dict() | known)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.sym_visibility.data if self.sym_visibility else "public")
        write(printer, " mutable " if self.is_mutable else " ", SymbolRefAttr(self.sym_name))
        if self.value is not None:
            write(printer, "(", self.value, ")")
        write(printer, " : ", self.type)
        print_attributes(printer, self, list(self.properties))


DIALECT = Dialect("ml_program", [GlobalOp])
