"""Intrinsics and inline assembly."""

from enum import auto
from typing import ClassVar, Self

from xdsl.dialects import builtin
from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    IntegerAttr,
    StringAttr,
    UnitAttr,
    i32,
)
from xdsl.dialects.utils import EnumAttribute, FastMathAttrBase
from xdsl.ir import Attribute, Operation
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    opt_result_def,
    prop_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, MemoryEffect
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from tilewright.dialects.common.syntax import (
    InAngleBrackets,
    assemble,
    parse_operands,
    print_attributes,
    write,
)
from tilewright.dialects.llvm.values import LlvmOp

_NO_BUNDLES = "operand bundles are not supported"


@irdl_attr_definition
class FastMathAttr(FastMathAttrBase):
    name = "llvm.fastmath"


@irdl_op_definition
class CallIntrinsicOp(LlvmOp):
    name = "llvm.call_intrinsic"
    ALLOWS_STRUCTS: ClassVar = True

    intrin = prop_def(StringAttr)
    args = var_operand_def()
    result = opt_result_def()
    fastmathFlags = prop_def(FastMathAttr, default_value=FastMathAttr(frozenset()))
    # Operand bundles are refused, but MLIR's generic form needs these even when there are none.
    op_bundle_operands = var_operand_def()
    op_bundle_sizes = prop_def(DenseArrayBase, default_value=DenseArrayBase.from_list(i32, []))

    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        intrin = StringAttr(parser.parse_str_literal("the name of an intrinsic"))
        args = parser.parse_op_args_list()
        if parser.parse_optional_punctuation("["):
            parser.raise_error(_NO_BUNDLES)
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        start = parser.pos
        signature = parser.parse_function_type()
        if len(signature.outputs) > 1:
            parser.raise_error("an intrinsic has at most one result", start)
        operands = parser.resolve_operands(args, signature.inputs.data, start)
        return assemble(
            cls, [operands, []], [signature.outputs.data], attributes | {"intrin": intrin}
        )

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.intrin, "(", self.args, ")")
        print_attributes(printer, self, ["intrin"])
        write(printer, " : ")
        printer.print_operation_type(self)

    def verify_(self) -> None:
        super().verify_()
        if not self.intrin.data.startswith("llvm."):
            raise VerifyException(f"an intrinsic's name starts with 'llvm.', unlike {self.intrin}")
        if self.op_bundle_operands or len(self.op_bundle_sizes):
            raise VerifyException(_NO_BUNDLES)


class TailCall(StrEnum):
    NONE = auto()
    NOTAIL = auto()
    MUSTTAIL = auto()
    TAIL = auto()


@irdl_attr_definition
class TailCallAttr(InAngleBrackets, EnumAttribute[TailCall]):
    name = "llvm.tailcallkind"


class _EffectsIfStated(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance] | None:
        return None if "has_side_effects" in op.properties else set()


@irdl_op_definition
class InlineAsmOp(LlvmOp):
    """`llvm.inline_asm has_side_effects "text", "constraints" %a, %b : (i32, i32) -> i32`"""

    name = "llvm.inline_asm"
    ALLOWS_STRUCTS: ClassVar = True
    FLAGS: ClassVar = ("has_side_effects", "is_align_stack")
    DIALECTS: ClassVar = ("att", "intel")

    args = var_operand_def()
    asm_string = prop_def(StringAttr)
    constraints = prop_def(StringAttr)
    has_side_effects = opt_prop_def(UnitAttr)
    is_align_stack = opt_prop_def(UnitAttr)
    tail_call_kind = prop_def(TailCallAttr, default_value=TailCallAttr(TailCall.NONE))
    asm_dialect = opt_prop_def(IntegerAttr[builtin.I64])
    operand_attrs = opt_prop_def(ArrayAttr)
    res = opt_result_def()
    traits = traits_def(_EffectsIfStated())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def has_field(name: str) -> bool:
            return bool(parser.parse_optional_keyword(name) and parser.parse_punctuation("="))

        found: dict[str, Attribute] = {
            flag: UnitAttr() for flag in cls.FLAGS if parser.parse_optional_keyword(flag)
        }
        if has_field("tail_call_kind"):
            found["tail_call_kind"] = TailCallAttr(TailCallAttr.parse_parameter(parser))
        if has_field("asm_dialect"):
            start, dialect = parser.pos, parser.parse_identifier()
            if dialect not in cls.DIALECTS:
                parser.raise_error("expected att or intel", start)
            found["asm_dialect"] = IntegerAttr(cls.DIALECTS.index(dialect), 64)
        if has_field("operand_attrs"):
            found["operand_attrs"] = parser.parse_attribute()
        found |= parser.parse_optional_attr_dict()
        found["asm_string"] = StringAttr(parser.parse_str_literal("the assembly"))
        parser.parse_punctuation(",")
        found["constraints"] = StringAttr(parser.parse_str_literal("the constraints"))
        args = parse_operands(parser)
        parser.parse_punctuation(":")
        start, signature = parser.pos, parser.parse_function_type()
        if len(signature.outputs) > 1:
            parser.raise_error("inline assembly has at most one result", start)
        operands = parser.resolve_operands(args, signature.inputs.data, start)
        return assemble(cls, [operands], [signature.outputs.data], found)

    def print(self, printer: Printer) -> None:
        write(printer, *(f" {flag}" for flag in self.FLAGS if flag in self.properties))
        if self.tail_call_kind.data is not TailCall.NONE:
            write(printer, f" tail_call_kind = <{self.tail_call_kind.data}>")
        if self.asm_dialect is not None:
            write(printer, " asm_dialect = ", self.DIALECTS[self.asm_dialect.value.data])
        if self.operand_attrs is not None:
            write(printer, " operand_attrs = ", self.operand_attrs)
        print_attributes(printer, self, self.properties)
        write(printer, " ", self.asm_string, ", ", self.constraints, " ", self.args, " : ")
        printer.print_operation_type(self)

    def verify_(self) -> None:
        super().verify_()
        if self.tail_call_kind.data is TailCall.MUSTTAIL:
            raise VerifyException("inline assembly cannot be a musttail call")
        if self.asm_dialect is not None and self.asm_dialect.value.data not in (0, 1):
            raise VerifyException("asm_dialect must be att or intel")
