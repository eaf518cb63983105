"""Conversions between element types."""

from typing import ClassVar

from xdsl.dialects.builtin import I32, IndexType, IntegerAttr, MemRefType, i32
from xdsl.ir import Attribute, Operation
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, opt_prop_def, result_def
from xdsl.irdl.declarative_assembly_format import (
    AttributeVariable,
    CustomDirective,
    ParsingState,
    PrintingState,
    irdl_custom_directive,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.arith.arithmetic import OVERFLOW_SYNTAX, MayOverflow
from tilewright.dialects.common.elementwise import (
    FASTMATH_SYNTAX,
    FIXED_WIDTH_INTEGERS,
    FLOATS,
    INTEGERS,
    PURE,
    Elements,
    FastMathFlagsAttr,
    named,
    verify_same_shape,
)
from tilewright.ir.types import bits_of, element_of

ROUNDING_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")

_TYPES = "attr-dict `:` type($input) `to` type($result)"
_SCALED_TYPES = "attr-dict `:` type($input) `,` type($scale) `to` type($result)"
_OR_MEMREFS: tuple[type[Attribute], ...] = (*INTEGERS.containers, MemRefType)
_INDEX_CASTABLE = Elements(INTEGERS.description, INTEGERS.accepts, _OR_MEMREFS)
_BITCASTABLE = Elements(
    "signless integers or floats",
    lambda type: FIXED_WIDTH_INTEGERS.accepts(type) or FLOATS.accepts(type),
    _OR_MEMREFS,
)


class _Cast(IRDLOperation):
    SOURCE: ClassVar[Elements]
    TARGET: ClassVar[Elements]
    WIDTH: ClassVar[str | None] = None  # of the result's elements, against the input's

    input = operand_def()
    result = result_def()
    traits = PURE

    def verify_(self) -> None:
        source, target = self.input.type, self.result.type
        self.SOURCE.verify(source, None)
        self.TARGET.verify(target, None)
        verify_same_shape(source, target)
        growth = bits_of(target) - bits_of(source)
        found = "wider than" if growth > 0 else "narrower than" if growth else "as wide as"
        if self.WIDTH not in (None, found):
            raise VerifyException(f"{target} must be {self.WIDTH} {source}")


@irdl_op_definition
class _PlainCast(_Cast):
    name = "cast"
    assembly_format = f"$input {_TYPES}"


class _IntegerExtension(_PlainCast):
    SOURCE = TARGET = FIXED_WIDTH_INTEGERS
    WIDTH = "wider than"


class ExtSIOp(_IntegerExtension):
    name = "arith.extsi"


class ExtUIOp(_IntegerExtension):
    name = "arith.extui"


class BitcastOp(_PlainCast):
    name = "arith.bitcast"
    SOURCE = TARGET = _BITCASTABLE
    WIDTH = "as wide as"


class _IndexCast(_PlainCast):
    SOURCE = TARGET = _INDEX_CASTABLE

    def verify_(self) -> None:
        super().verify_()
        source, target = element_of(self.input.type), element_of(self.result.type)
        if isinstance(source, IndexType) == isinstance(target, IndexType):
            raise VerifyException(f"exactly one of {source} and {target} must be index")


@irdl_op_definition
class TruncIOp(_Cast, MayOverflow):
    name = "arith.trunci"
    SOURCE: ClassVar = FIXED_WIDTH_INTEGERS
    TARGET: ClassVar = FIXED_WIDTH_INTEGERS
    WIDTH: ClassVar = "narrower than"
    assembly_format = f"$input {OVERFLOW_SYNTAX} {_TYPES}"


class _FloatCast(_Cast):
    SOURCE: ClassVar = FLOATS
    TARGET: ClassVar = FLOATS
    fastmath = opt_prop_def(FastMathFlagsAttr)


@irdl_op_definition
class ExtFOp(_FloatCast):
    name = "arith.extf"
    WIDTH: ClassVar = "wider than"
    assembly_format = f"$input {FASTMATH_SYNTAX} {_TYPES}"


@irdl_custom_directive
class Rounding(CustomDirective):
    """An optional keyword that stands for a number."""

    mode: AttributeVariable

    def parse(self, parser: Parser, state: ParsingState) -> None:
        if keyword := parser.parse_optional_keyword_in(ROUNDING_MODES):
            self.mode.set(state, IntegerAttr(ROUNDING_MODES.index(keyword), i32))

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        if isinstance(mode := self.mode.get(op), IntegerAttr):
            state.print_whitespace(printer)
            printer.print_string(ROUNDING_MODES[mode.value.data])


class _FloatTruncation(_FloatCast):
    WIDTH: ClassVar = "narrower than"
    roundingmode = opt_prop_def(IntegerAttr[I32])
    custom_directives = (Rounding,)

    def verify_(self) -> None:
        super().verify_()
        mode = self.roundingmode
        if mode is not None and mode.value.data not in range(len(ROUNDING_MODES)):
            raise VerifyException(f"there is no rounding mode {mode.value.data}")


@irdl_op_definition
class TruncFOp(_FloatTruncation):
    name = "arith.truncf"
    assembly_format = f"$input custom<Rounding>($roundingmode) {FASTMATH_SYNTAX} {_TYPES}"


class _Scaled(_Cast):
    """`input` is named again since operands are numbered from the most derived class."""

    input = operand_def()
    scale = operand_def(FLOATS)

    def verify_(self) -> None:
        super().verify_()
        if element_of(self.scale.type) != self.scale.type:
            verify_same_shape(self.input.type, self.scale.type)


@irdl_op_definition
class ScalingExtFOp(_Scaled, _FloatCast):
    name = "arith.scaling_extf"
    WIDTH: ClassVar = "wider than"
    assembly_format = f"$input `,` $scale {FASTMATH_SYNTAX} {_SCALED_TYPES}"


@irdl_op_definition
class ScalingTruncFOp(_Scaled, _FloatTruncation):
    name = "arith.scaling_truncf"
    assembly_format = (
        f"$input `,` $scale custom<Rounding>($roundingmode) {FASTMATH_SYNTAX} {_SCALED_TYPES}"
    )


OPS: list[type[Operation]] = [
    *(BitcastOp, ExtFOp, ExtSIOp, ExtUIOp, ScalingExtFOp, ScalingTruncFOp, TruncFOp, TruncIOp),
    *named(_IndexCast, "arith", "index_cast index_castui"),
    *named(_PlainCast, "arith", "sitofp uitofp", SOURCE=FIXED_WIDTH_INTEGERS, TARGET=FLOATS),
    *named(_PlainCast, "arith", "fptosi fptoui", SOURCE=FLOATS, TARGET=FIXED_WIDTH_INTEGERS),
]
