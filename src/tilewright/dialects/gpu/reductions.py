"""Combining one value from each thread of a workgroup or a subgroup."""

from enum import auto
from typing import ClassVar, Self

from xdsl.dialects.builtin import I32, AnyFloat, IntegerAttr, UnitAttr, i32
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, SpacedOpaqueSyntaxAttribute
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    VarConstraint,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from tilewright.dialects.common.elementwise import is_signless
from tilewright.dialects.common.syntax import assemble, print_attributes, write
from tilewright.dialects.gpu.device import lane_element
from tilewright.dialects.gpu.functions import YieldOp
from tilewright.ir.types import verify_types

_ONE = IntegerAttr(1, i32)


class Reduction(StrEnum):
    ADD = auto()
    MUL = auto()
    MINUI = auto()
    MINSI = auto()
    MINNUMF = auto()
    MAXUI = auto()
    MAXSI = auto()
    MAXNUMF = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    MINIMUMF = auto()
    MAXIMUMF = auto()


@irdl_attr_definition
class ReductionAttr(EnumAttribute[Reduction], SpacedOpaqueSyntaxAttribute):
    name = "gpu.all_reduce_op"


class _Reduce(IRDLOperation):
    """Its effects are unknown on purpose: it waits for the other threads."""

    T: ClassVar = VarConstraint("T", AnyAttr())

    value = operand_def(T)
    uniform = opt_prop_def(UnitAttr)
    result = result_def(T)


def _verify_element(kind: ReductionAttr | None, element: Attribute) -> None:
    is_float = isinstance(element, AnyFloat)
    if not is_float and not is_signless(element):
        raise VerifyException(f"expected a signless integer or a float, not {element}")
    if kind is None or kind.data in (Reduction.ADD, Reduction.MUL):
        return
    if kind.data.endswith("f") != is_float:
        raise VerifyException(f"{kind.data} cannot combine {element}")


@irdl_op_definition
class AllReduceOp(_Reduce):
    """Over the workgroup, by a named operation or by the body."""

    name = "gpu.all_reduce"

    kind = opt_prop_def(ReductionAttr, prop_name="op")
    body = region_def()
    traits = traits_def(IsolatedFromAbove())

    def verify_(self) -> None:
        type = self.value.type
        _verify_element(self.kind, type)
        if (self.kind is None) != bool(self.body.blocks):
            raise VerifyException("expected either a named operation or a body")
        if self.kind is None:
            verify_types("the region's arguments", self.body.blocks[0].arg_types, [type, type])
            ends = [b.last_op for b in self.body.blocks if isinstance(b.last_op, YieldOp)]
            if not ends:
                raise VerifyException("the body must hold a gpu.yield")
            for end in ends:
                verify_types("the yielded values", end.operand_types, [type])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes: dict[str, Attribute] = {}
        if (kind := parser.parse_optional_str_enum(Reduction)) is not None:
            attributes["op"] = ReductionAttr(kind)
        name = parser.parse_unresolved_operand()
        if parser.parse_optional_keyword("uniform"):
            attributes["uniform"] = UnitAttr()
        body = parser.parse_region()
        attributes |= parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        type = parser.parse_function_type()
        operands = parser.resolve_operands([name], type.inputs.data, parser.pos)
        return assemble(cls, operands, type.outputs.data, attributes, regions=[body])

    def print(self, printer: Printer) -> None:
        write(printer, "" if self.kind is None else f" {self.kind.data}", " ", self.value)
        write(printer, " " if self.uniform is None else " uniform ")
        printer.print_region(self.body)
        print_attributes(printer, self, ("op", "uniform"))
        write(printer, " : (", self.value.type, ") -> ", self.result.type)


@irdl_op_definition
class SubgroupReduceOp(_Reduce):
    """Over the subgroup, or over each cluster of `cluster_size` lanes, `cluster_stride` apart."""

    name = "gpu.subgroup_reduce"

    kind = prop_def(ReductionAttr, prop_name="op")
    cluster_size = opt_prop_def(IntegerAttr[I32])
    cluster_stride = prop_def(IntegerAttr[I32], default_value=_ONE)

    assembly_format = (
        "$op $value (`uniform` $uniform^)?"
        " (`cluster` `(` `size` `=` $cluster_size^ (`,` `stride` `=` $cluster_stride^)? `)`)?"
        " attr-dict `:` functional-type(operands, results)"
    )

    def verify_(self) -> None:
        _verify_element(self.kind, lane_element(self.value.type))
        if self.cluster_size is None and self.cluster_stride != _ONE:
            raise VerifyException("a cluster's stride needs its size")
        for number in (self.cluster_size, self.cluster_stride):
            if number is not None and (number.value.data % 2**32).bit_count() != 1:
                raise VerifyException("a cluster's size and stride must be powers of two")
