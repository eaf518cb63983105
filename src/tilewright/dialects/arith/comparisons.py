"""Comparisons and `select`."""

from typing import ClassVar, Self

from xdsl.dialects.builtin import I64, IntegerAttr, i1, i64
from xdsl.ir import Attribute
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.elementwise import INTEGERS, PURE, FastMathFlagsAttr, FastMathOp
from tilewright.ir.types import with_element

CMPI_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
CMPF_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)


class _Comparison(IRDLOperation):
    PREDICATES: ClassVar[tuple[str, ...]]

    predicate = prop_def(IntegerAttr[I64])
    result = result_def()

    @property
    def predicate_name(self) -> str:
        return self.PREDICATES[self.predicate.value.data]

    def verify_(self) -> None:
        if self.predicate.value.data not in range(len(self.PREDICATES)):
            raise VerifyException(f"there is no predicate {self.predicate.value.data}")
        if self.result.type != (expected := with_element(self.operands[0].type, i1)):
            raise VerifyException(f"the result must have type {expected}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        predicate = parser.parse_optional_identifier_or_str_literal()
        if predicate not in cls.PREDICATES:
            parser.raise_error(f"expected one of {', '.join(cls.PREDICATES)}")
        properties: dict[str, Attribute] = {
            "predicate": IntegerAttr(cls.PREDICATES.index(predicate), i64)
        }
        operands = []
        for _ in range(2):
            parser.parse_punctuation(",")
            operands.append(parser.parse_unresolved_operand())
        if issubclass(cls, FastMathOp) and parser.parse_optional_keyword("fastmath"):
            properties["fastmath"] = FastMathFlagsAttr(FastMathFlagsAttr.parse_parameter(parser))
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        type = parser.parse_type()
        return cls.create(
            operands=parser.resolve_operands(operands, [type, type], parser.pos),
            result_types=[with_element(type, i1)],
            properties=properties,
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.predicate_name}, ")
        printer.print_list(self.operands, printer.print_operand)
        if isinstance(self, FastMathOp) and self.fastmath.data:
            printer.print_string(" fastmath")
            self.fastmath.print_parameter(printer)
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        printer.print_attribute(self.operands[0].type)


@irdl_op_definition
class CmpiOp(_Comparison):
    name = "arith.cmpi"
    PREDICATES: ClassVar = CMPI_PREDICATES
    T: ClassVar = VarConstraint("T", INTEGERS)

    lhs = operand_def(T)
    rhs = operand_def(T)
    traits = PURE


@irdl_op_definition
class CmpfOp(_Comparison, FastMathOp):
    name = "arith.cmpf"
    PREDICATES: ClassVar = CMPF_PREDICATES

    lhs = operand_def(FastMathOp.T)
    rhs = operand_def(FastMathOp.T)


@irdl_op_definition
class SelectOp(IRDLOperation):
    name = "arith.select"
    T: ClassVar = VarConstraint("T", AnyAttr())

    condition = operand_def()
    true_value = operand_def(T)
    false_value = operand_def(T)
    result = result_def(T)
    traits = PURE

    def verify_(self) -> None:
        if self.condition.type not in (i1, with_element(self.result.type, i1)):
            raise VerifyException("the condition must be i1, or i1 in the shape of the result")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_comma_separated_list(
            parser.Delimiter.NONE, parser.parse_unresolved_operand
        )
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        first = parser.parse_type()
        has_two_types = parser.parse_optional_punctuation(",")
        condition, type = (first, parser.parse_type()) if has_two_types else (i1, first)
        return cls.create(
            operands=parser.resolve_operands(operands, [condition, type, type], parser.pos),
            result_types=[type],
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.operands, printer.print_operand)
        printer.print_op_attributes(self.attributes)
        condition = "" if self.condition.type == i1 else f"{self.condition.type}, "
        printer.print_string(f" : {condition}{self.result.type}")


OPS = [CmpfOp, CmpiOp, SelectOp]
