"""What the ops of `arith` and `math` share: type constraints, flags, and the common forms."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import (
    AnyFloat,
    IndexType,
    IntegerType,
    Signedness,
    TensorType,
    UnrankedTensorType,
    VectorType,
)
from xdsl.dialects.utils import FastMathAttrBase, FastMathFlag
from xdsl.ir import Attribute, Operation
from xdsl.irdl import (
    AttrConstraint,
    IRDLOperation,
    VarConstraint,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Commutative, Pure
from xdsl.utils.exceptions import VerifyException

from tilewright.ir.types import element_of, with_element

PURE = traits_def(Pure())
COMMUTATIVE = traits_def(Pure(), Commutative())


@dataclass(frozen=True)
class Elements(AttrConstraint[Attribute]):
    """A scalar that passes a test, or a container of such scalars."""

    description: str
    accepts: Callable[[Attribute], bool]
    containers: tuple[type[Attribute], ...] = (VectorType, TensorType, UnrankedTensorType)

    def verify(self, attr: Attribute, constraint_context: Any) -> None:
        if not self.accepts(element_of(attr) if isinstance(attr, self.containers) else attr):
            raise VerifyException(f"expected {self.description}, not {attr}")

    def mapping_type_vars(self, type_var_mapping: Any) -> Self:
        return self


def is_signless(type: Attribute) -> bool:
    return isinstance(type, IntegerType) and type.signedness.data is Signedness.SIGNLESS


FLOATS = Elements("floats", lambda type: isinstance(type, AnyFloat))
FIXED_WIDTH_INTEGERS = Elements("signless integers", is_signless)
INTEGERS = Elements(
    "signless integers or indices", lambda type: isinstance(type, IndexType) or is_signless(type)
)


def verify_same_shape(first: Attribute, second: Attribute) -> None:
    if with_element(first, element_of(second)) != second:
        raise VerifyException(f"{first} and {second} must have the same shape")


@irdl_attr_definition
class FastMathFlagsAttr(FastMathAttrBase):
    name = "arith.fastmath"

    def __init__(self, flags: Iterable[FastMathFlag] | str | None) -> None:
        super().__init__(flags)


NO_FASTMATH = FastMathFlagsAttr(None)
FASTMATH_SYNTAX = "(`fastmath` `` $fastmath^)?"


def named(form: type[Operation], dialect: str, names: str, **fields: Any) -> list[type[Operation]]:
    """Ops that differ from `form` only by name. They share its definition, for a quick import."""
    return [
        type(f"{name.title()}Op", (form,), {"name": f"{dialect}.{name}", **fields})
        for name in names.split()
    ]


class IntegerOperands(IRDLOperation):
    T: ClassVar = VarConstraint("T", INTEGERS)

    lhs = operand_def(T)
    rhs = operand_def(T)
    result = result_def(T)
    traits = PURE


@irdl_op_definition
class IntegerBinaryOp(IntegerOperands):
    name = "integer_binary"
    assembly_format = "$lhs `,` $rhs attr-dict `:` type($result)"


class FastMathOp(IRDLOperation):
    T: ClassVar = VarConstraint("T", FLOATS)

    fastmath = prop_def(FastMathFlagsAttr, default_value=NO_FASTMATH)
    traits = PURE


@irdl_op_definition
class FloatUnaryOp(FastMathOp):
    name = "float_unary"
    operand = operand_def(FastMathOp.T)
    result = result_def(FastMathOp.T)
    assembly_format = f"$operand {FASTMATH_SYNTAX} attr-dict `:` type($result)"


@irdl_op_definition
class FloatBinaryOp(FastMathOp):
    name = "float_binary"
    lhs = operand_def(FastMathOp.T)
    rhs = operand_def(FastMathOp.T)
    result = result_def(FastMathOp.T)
    assembly_format = f"$lhs `,` $rhs {FASTMATH_SYNTAX} attr-dict `:` type($result)"
