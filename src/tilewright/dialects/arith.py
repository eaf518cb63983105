"""The `arith` dialect. xDSL's comparisons, select and integer casts take no vectors; ours do."""

from typing import ClassVar, Self

from xdsl.dialects import arith
from xdsl.dialects.arith import (
    CMPI_COMPARISON_OPERATIONS as CMPI_PREDICATES,
    ConstantOp,
    ExtFOp,
    floatingPointLike,
    signlessIntegerLike,
)
from xdsl.dialects.builtin import I64, IntegerAttr, IntegerType, container_of, i1, i64
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.registry import extended
from tilewright.dialects.types import bits_of, element_of, with_element

__all__ = ["CMPI_PREDICATES", "DIALECT", "CmpiOp", "ConstantOp", "ExtFOp"]

_INTEGERS = container_of(IntegerType)


class _Cast(IRDLOperation):
    traits = traits_def(Pure())
    assembly_format = "$input attr-dict `:` type($input) `to` type($result)"

    WIDTH_CHANGE: ClassVar[str | None] = None

    def verify_(self) -> None:
        source, target = self.operands[0].type, self.results[0].type
        if with_element(source, element_of(target)) != target:
            raise VerifyException(f"{source} and {target} must have the same shape")
        growth = bits_of(target) - bits_of(source)
        if (
            self.WIDTH_CHANGE
            and not {"wider": growth > 0, "narrower": growth < 0}[self.WIDTH_CHANGE]
        ):
            raise VerifyException(f"{target} must be {self.WIDTH_CHANGE} than {source}")


class _IntegerCast(_Cast):
    input = operand_def(_INTEGERS)
    result = result_def(_INTEGERS)


@irdl_op_definition
class ExtSIOp(_IntegerCast):
    name = "arith.extsi"
    WIDTH_CHANGE: ClassVar = "wider"


@irdl_op_definition
class ExtUIOp(_IntegerCast):
    name = "arith.extui"
    WIDTH_CHANGE: ClassVar = "wider"


@irdl_op_definition
class TruncIOp(_IntegerCast):
    name = "arith.trunci"
    WIDTH_CHANGE: ClassVar = "narrower"


@irdl_op_definition
class SIToFPOp(_Cast):
    name = "arith.sitofp"
    input = operand_def(_INTEGERS)
    result = result_def(floatingPointLike)


@irdl_op_definition
class CmpiOp(IRDLOperation):
    name = "arith.cmpi"
    T: ClassVar = VarConstraint("T", signlessIntegerLike)

    predicate = prop_def(IntegerAttr[I64])
    lhs = operand_def(T)
    rhs = operand_def(T)
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        if self.predicate.value.data not in range(len(CMPI_PREDICATES)):
            raise VerifyException(f"there is no predicate {self.predicate.value.data}")
        if self.result.type != (expected := with_element(self.lhs.type, i1)):
            raise VerifyException(f"the result must have type {expected}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        predicate = CMPI_PREDICATES.index(parser.parse_keyword_in(CMPI_PREDICATES))
        operands = []
        for _ in range(2):
            parser.parse_punctuation(",")
            operands.append(parser.parse_unresolved_operand())
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        type = parser.parse_type()
        return cls.create(
            operands=parser.resolve_operands(operands, [type, type], parser.pos),
            result_types=[with_element(type, i1)],
            properties={"predicate": IntegerAttr(predicate, i64)},
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {CMPI_PREDICATES[self.predicate.value.data]}, ")
        printer.print_list(self.operands, printer.print_operand)
        printer.print_op_attributes(self.attributes)
        printer.print_string(f" : {self.lhs.type}")


@irdl_op_definition
class SelectOp(IRDLOperation):
    name = "arith.select"
    T: ClassVar = VarConstraint("T", AnyAttr())

    condition = operand_def()
    true_value = operand_def(T)
    false_value = operand_def(T)
    result = result_def(T)
    traits = traits_def(Pure())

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


DIALECT = extended(arith.Arith, [CmpiOp, ExtSIOp, ExtUIOp, SelectOp, SIToFPOp, TruncIOp])
