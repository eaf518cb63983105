"""The `ub` dialect."""

from xdsl.ir import Dialect, ParametrizedAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.irdl.declarative_assembly_format import (
    AttributeVariable,
    CustomDirective,
    ParsingState,
    PrintingState,
    irdl_custom_directive,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import ConstantLike, IsTerminator, Pure


@irdl_attr_definition
class PoisonAttr(ParametrizedAttribute):
    name = "ub.poison"


@irdl_custom_directive
class Kind(CustomDirective):
    """`<#ub.poison>`, which may be written but is the only kind there is."""

    value: AttributeVariable

    def parse(self, parser: Parser, state: ParsingState) -> None:
        if parser.parse_optional_punctuation("<"):
            self.value.set(state, parser.parse_attribute())
            parser.parse_punctuation(">")

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        pass


@irdl_op_definition
class PoisonOp(IRDLOperation):
    name = "ub.poison"
    value = prop_def(PoisonAttr, default_value=PoisonAttr())
    result = result_def()
    traits = traits_def(Pure(), ConstantLike())
    custom_directives = (Kind,)
    assembly_format = "attr-dict custom<Kind>($value) `:` type($result)"


@irdl_op_definition
class UnreachableOp(IRDLOperation):
    name = "ub.unreachable"
    traits = traits_def(IsTerminator())
    assembly_format = "attr-dict"


DIALECT = Dialect("ub", [PoisonOp, UnreachableOp], [PoisonAttr])
