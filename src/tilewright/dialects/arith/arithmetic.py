"""Integer and float arithmetic."""

from collections.abc import Iterable
from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr, i1
from xdsl.dialects.utils import BitEnumAttribute
from xdsl.ir import Operation
from xdsl.irdl import (
    IRDLOperation,
    VarConstraint,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
)
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from tilewright.dialects.common.elementwise import (
    COMMUTATIVE,
    INTEGERS,
    FloatBinaryOp,
    FloatUnaryOp,
    IntegerBinaryOp,
    IntegerOperands,
    named,
)
from tilewright.ir.types import with_element


class Overflow(StrEnum):
    NO_SIGNED_WRAP = "nsw"
    NO_UNSIGNED_WRAP = "nuw"


@irdl_attr_definition
class IntegerOverflowAttr(BitEnumAttribute[Overflow]):
    name = "arith.overflow"
    none_value = "none"

    def __init__(self, flags: Iterable[Overflow] | str | None) -> None:
        super().__init__(flags)


class MayOverflow(IRDLOperation):
    overflow_flags = prop_def(
        IntegerOverflowAttr, default_value=IntegerOverflowAttr(None), prop_name="overflowFlags"
    )


OVERFLOW_SYNTAX = "(`overflow` `` $overflowFlags^)?"


@irdl_op_definition
class _WrappingOp(IntegerOperands, MayOverflow):
    name = "wrapping"
    assembly_format = f"$lhs `,` $rhs {OVERFLOW_SYNTAX} attr-dict `:` type($result)"


@irdl_op_definition
class _DividingOp(IntegerOperands):
    name = "dividing"
    is_exact = opt_prop_def(UnitAttr, prop_name="isExact")
    assembly_format = "$lhs `,` $rhs (`exact` $isExact^)? attr-dict `:` type($result)"


class _ExtendedOp(IRDLOperation):
    T: ClassVar = VarConstraint("T", INTEGERS)

    lhs = operand_def(T)
    rhs = operand_def(T)
    traits = COMMUTATIVE


@irdl_op_definition
class _ExtendedMultiplyOp(_ExtendedOp):
    name = "extended_multiply"
    low = result_def(_ExtendedOp.T)
    high = result_def(_ExtendedOp.T)
    assembly_format = "$lhs `,` $rhs attr-dict `:` type($lhs)"


@irdl_op_definition
class AddUIExtendedOp(_ExtendedOp):
    name = "arith.addui_extended"
    sum = result_def(_ExtendedOp.T)
    overflow = result_def()
    assembly_format = "$lhs `,` $rhs attr-dict `:` type($sum) `,` type($overflow)"

    def verify_(self) -> None:
        if self.overflow.type != (expected := with_element(self.sum.type, i1)):
            raise VerifyException(f"the overflow must have type {expected}")


OPS: list[type[Operation]] = [
    AddUIExtendedOp,
    *named(_ExtendedMultiplyOp, "arith", "mulsi_extended mului_extended"),
    *named(_WrappingOp, "arith", "addi muli", traits=COMMUTATIVE),
    *named(_WrappingOp, "arith", "subi shli"),
    *named(_DividingOp, "arith", "divsi divui shrsi shrui"),
    *named(IntegerBinaryOp, "arith", "andi ori xori maxsi maxui minsi minui", traits=COMMUTATIVE),
    *named(IntegerBinaryOp, "arith", "ceildivsi ceildivui floordivsi remsi remui"),
    *named(FloatUnaryOp, "arith", "negf"),
    *named(FloatBinaryOp, "arith", "addf mulf", traits=COMMUTATIVE),
    *named(FloatBinaryOp, "arith", "maximumf maxnumf minimumf minnumf", traits=COMMUTATIVE),
    *named(FloatBinaryOp, "arith", "subf divf remf"),
]
