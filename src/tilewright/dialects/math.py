"""The `math` dialect."""

from typing import ClassVar, Self

from xdsl.dialects.builtin import i1
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, VarConstraint, irdl_op_definition, operand_def, result_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.elementwise import (
    FASTMATH_SYNTAX,
    FLOATS,
    INTEGERS,
    NO_FASTMATH,
    PURE,
    FastMathOp,
    FloatBinaryOp,
    FloatUnaryOp,
    IntegerBinaryOp,
    named,
    verify_same_shape,
)
from tilewright.ir.types import with_element


@irdl_op_definition
class _IntegerUnaryOp(IRDLOperation):
    name = "integer_unary"
    T: ClassVar = VarConstraint("T", INTEGERS)

    operand = operand_def(T)
    result = result_def(T)
    traits = PURE
    assembly_format = "$operand attr-dict `:` type($result)"


@irdl_op_definition
class _ClassificationOp(FastMathOp):
    """Its flags have no syntax of their own: they stand among the attributes."""

    name = "classification"
    operand = operand_def(FLOATS)
    result = result_def()

    def verify_(self) -> None:
        if self.result.type != (expected := with_element(self.operand.type, i1)):
            raise VerifyException(f"the result must have type {expected}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operand = parser.parse_unresolved_operand()
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        type = parser.parse_type()
        return cls.create(
            operands=[parser.resolve_operand(operand, type)],
            result_types=[with_element(type, i1)],
            properties={"fastmath": attributes.pop("fastmath", NO_FASTMATH)},
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_operand(self.operand)
        flags = self.properties if self.fastmath.data else {}
        printer.print_op_attributes(self.attributes | flags)
        printer.print_string(f" : {self.operand.type}")


@irdl_op_definition
class ClampFOp(FastMathOp):
    name = "math.clampf"
    value = operand_def(FastMathOp.T)
    min = operand_def(FastMathOp.T)
    max = operand_def(FastMathOp.T)
    result = result_def(FastMathOp.T)
    assembly_format = (
        f"$value `to` ` ` `[` $min `,` $max `]` {FASTMATH_SYNTAX} attr-dict `:` type($result)"
    )


@irdl_op_definition
class FmaOp(FastMathOp):
    name = "math.fma"
    a = operand_def(FastMathOp.T)
    b = operand_def(FastMathOp.T)
    c = operand_def(FastMathOp.T)
    result = result_def(FastMathOp.T)
    assembly_format = f"$a `,` $b `,` $c {FASTMATH_SYNTAX} attr-dict `:` type($result)"


@irdl_op_definition
class FPowIOp(FastMathOp):
    name = "math.fpowi"
    lhs = operand_def(FastMathOp.T)
    rhs = operand_def(INTEGERS)
    result = result_def(FastMathOp.T)
    assembly_format = f"$lhs `,` $rhs {FASTMATH_SYNTAX} attr-dict `:` type($lhs) `,` type($rhs)"

    def verify_(self) -> None:
        verify_same_shape(self.lhs.type, self.rhs.type)


@irdl_op_definition
class SincosOp(FastMathOp):
    name = "math.sincos"
    operand = operand_def(FastMathOp.T)
    sin = result_def(FastMathOp.T)
    cos = result_def(FastMathOp.T)
    assembly_format = f"$operand {FASTMATH_SYNTAX} attr-dict `:` type($operand)"


DIALECT = Dialect(
    "math",
    [
        *(ClampFOp, FmaOp, FPowIOp, SincosOp),
        *named(_IntegerUnaryOp, "math", "absi ctlz ctpop cttz"),
        *named(IntegerBinaryOp, "math", "ipowi"),
        *named(_ClassificationOp, "math", "isfinite isinf isnan isnormal"),
        *named(FloatBinaryOp, "math", "atan2 copysign powf"),
        *named(FloatUnaryOp, "math", "absf ceil floor round roundeven trunc cbrt rsqrt sqrt"),
        *named(FloatUnaryOp, "math", "erf erfc exp exp2 expm1 log log10 log1p log2"),
        *named(FloatUnaryOp, "math", "cos sin tan cosh sinh tanh acos asin atan acosh asinh atanh"),
    ],
)
