"""`mma.sync`, which takes and gives registers as LLVM's intrinsics do."""

from collections.abc import Sequence
from enum import auto
from functools import cache
from typing import Self

from xdsl.dialects.builtin import IntAttr, f16, f32, f64, i32
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, ParametrizedAttribute
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from tilewright.dialects.common.syntax import InAngleBrackets, assemble, print_attributes, write
from tilewright.dialects.llvm import StructType
from tilewright.formats.dtypes import E4M3, E5M2, F16, F32, F64, DType
from tilewright.ir.types import vector, verify_types
from tilewright.isa.instruction import Instruction
from tilewright.isa.nvidia.mma_sync import FACTOR_NAMES, INSTRUCTIONS, TOTAL_NAMES

HALVES = vector(f16, 2)
FP8 = (E4M3, E5M2)  # MLIR 22's op refuses these, so they take `llvm.call_intrinsic`

_OWN_REGISTERS: dict[DType, Attribute] = {F16: HALVES, F64: f64}


@cache
def registers(instruction: Instruction, role: str) -> tuple[Attribute, ...]:
    """The types of the registers in which a lane holds "a", "b" or "c"."""
    operand, count = getattr(instruction, role), instruction.layouts[role].count
    element = operand.element
    type = f32 if (role, element) == ("c", F32) else _OWN_REGISTERS.get(element, i32)
    return (type,) * (count * min(operand.padded_bits, 32) // 32)


def intrinsic_name(instruction: Instruction, *, saturates: bool = False) -> str:
    if instruction.intrinsic:
        return instruction.intrinsic
    a, b = FACTOR_NAMES[instruction.a.element], FACTOR_NAMES[instruction.b.element]
    c = TOTAL_NAMES[instruction.c.element]
    form = "m{}n{}k{}.row.col".format(*instruction.shape)
    if instruction.a.element in FP8:
        types = [c, a, b, c]
    else:
        types = [c, c] if a == "f16" else [*["satfinite"] * saturates, *dict.fromkeys((a, b))]
    return f"llvm.nvvm.mma.{form}.{'.'.join(types)}"


class MmaType(StrEnum):
    F16 = auto()
    BF16 = auto()
    TF32 = auto()
    F64 = auto()
    S8 = auto()
    U8 = auto()
    S4 = auto()
    U4 = auto()
    B1 = auto()
    E4M3 = auto()
    E5M2 = auto()


class Layout(StrEnum):
    ROW = auto()
    COL = auto()


class Overflow(StrEnum):
    WRAPPED = auto()
    SATFINITE = auto()


@irdl_attr_definition
class MmaTypeAttr(InAngleBrackets, EnumAttribute[MmaType]):
    name = "nvvm.mma_type"


@irdl_attr_definition
class LayoutAttr(InAngleBrackets, EnumAttribute[Layout]):
    name = "nvvm.mma_layout"


@irdl_attr_definition
class OverflowAttr(InAngleBrackets, EnumAttribute[Overflow]):
    name = "nvvm.mma_int_overflow"


@irdl_attr_definition
class ShapeAttr(ParametrizedAttribute):
    name = "nvvm.shape"

    m: IntAttr
    n: IntAttr
    k: IntAttr

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        def parse_size() -> tuple[str, int]:
            name = parser.parse_identifier()
            parser.parse_punctuation("=")
            return name, parser.parse_integer(allow_boolean=False)

        sizes = parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parse_size)
        if sorted(name for name, _ in sizes) != ["k", "m", "n"]:
            parser.raise_error("expected the sizes m, n and k")
        return [IntAttr(dict(sizes)[name]) for name in "mnk"]

    def print_parameters(self, printer: Printer) -> None:
        printer.print_string(f"<m = {self.m.data}, n = {self.n.data}, k = {self.k.data}>")


_TYPE_NAMES = ("multiplicandAPtxType", "multiplicandBPtxType")
_IMPLIED_TYPES: dict[Attribute, MmaType] = {HALVES: MmaType.F16, f64: MmaType.F64}


@irdl_op_definition
class MmaSyncOp(IRDLOperation):
    """`nvvm.mma.sync A[...] B[...] C[...] {...} : (a, b, c) -> !llvm.struct<(...)>`"""

    name = "nvvm.mma.sync"

    a = var_operand_def()
    b = var_operand_def()
    c = var_operand_def()
    result = result_def(StructType)
    shape = prop_def(ShapeAttr)
    overflow = opt_prop_def(OverflowAttr, prop_name="intOverflowBehavior")
    layout_a = prop_def(LayoutAttr, prop_name="layoutA")
    layout_b = prop_def(LayoutAttr, prop_name="layoutB")
    type_a = prop_def(MmaTypeAttr, prop_name=_TYPE_NAMES[0])
    type_b = prop_def(MmaTypeAttr, prop_name=_TYPE_NAMES[1])
    traits = traits_def(Pure())
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @property
    def saturates(self) -> bool:
        return self.overflow == OverflowAttr(Overflow.SATFINITE)

    def instruction(self) -> Instruction:
        shape, names = self.shape, (self.type_a.data, self.type_b.data)
        if (self.layout_a.data, self.layout_b.data) == (Layout.ROW, Layout.COL):
            for each in INSTRUCTIONS:
                if (
                    each.shape == (shape.m.data, shape.n.data, shape.k.data)
                    and (FACTOR_NAMES[each.a.element], FACTOR_NAMES[each.b.element]) == names
                    and registers(each, "c") == tuple(self.c.types)
                    and each.a.element not in FP8
                ):
                    return each
        raise VerifyException(
            "no instruction with this shape, these types and layouts is supported"
        )

    def verify_(self) -> None:
        instruction = self.instruction()
        verify_types("A", self.a.types, registers(instruction, "a"))
        verify_types("B", self.b.types, registers(instruction, "b"))
        verify_types("the result's fields", self.result.type.fields.data, self.c.types)
        if self.overflow is None and self.c[0].type == i32:
            raise VerifyException("a product of integers needs intOverflowBehavior")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        groups = []
        for role in "ABC":
            parser.parse_keyword(role)
            groups.append(
                parser.parse_comma_separated_list(
                    parser.Delimiter.SQUARE, parser.parse_unresolved_operand
                )
            )
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        signature = parser.parse_function_type()
        if (len(signature.inputs), len(signature.outputs)) != (3, 1):
            parser.raise_error("expected a type for each of A, B and C, and one result")
        for name, type in zip(_TYPE_NAMES, signature.inputs, strict=False):
            if type in _IMPLIED_TYPES:
                attributes.setdefault(name, MmaTypeAttr(_IMPLIED_TYPES[type]))
        operands = [
            [parser.resolve_operand(name, type) for name in group]
            for group, type in zip(groups, signature.inputs, strict=True)
        ]
        return assemble(cls, operands, signature.outputs.data, attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " A[", self.a, "] B[", self.b, "] C[", self.c, "]")
        print_attributes(printer, self, _TYPE_NAMES if self.a[0].type in _IMPLIED_TYPES else ())
        firsts = [group[0].type for group in (self.a, self.b, self.c)]
        write(printer, " : (", firsts, ") -> ", self.result.type)
