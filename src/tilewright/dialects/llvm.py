"""The part of the `llvm` dialect through which a target's own instructions enter.

xDSL's version is not used: it is slow to import, and every CPU kernel needs this module.
"""

from collections.abc import Mapping, Sequence
from enum import auto
from typing import ClassVar, Self

from xdsl.dialects import builtin
from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    StringAttr,
    UnitAttr,
    VectorType,
    i32,
)
from xdsl.dialects.utils import EnumAttribute, FastMathAttrBase
from xdsl.ir import Attribute, Dialect, Operation, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    opt_result_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import ConstantLike, EffectInstance, MemoryEffect, Pure
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from tilewright.dialects.syntax import (
    InAngleBrackets,
    assemble,
    parse_operands,
    parse_types,
    print_attributes,
    write,
)
from tilewright.dialects.types import (
    bits_of,
    element_count,
    element_of,
    integer,
    is_integer,
    is_scalable,
    with_element,
)

_FLOATS = (builtin.bf16, builtin.f16, builtin.f32, builtin.f64, builtin.f80, builtin.f128)
_NO_BUNDLES = "operand bundles are not supported"


@irdl_attr_definition
class FastMathAttr(FastMathAttrBase):
    name = "llvm.fastmath"


@irdl_attr_definition
class StructType(ParametrizedAttribute, TypeAttribute):
    """`!llvm.struct<(f32, f32)>`: the registers that an instruction gives."""

    name = "llvm.struct"

    fields: ArrayAttr[Attribute]

    def verify(self) -> None:
        if not self.fields.data or not all(map(_is_llvm_type, self.fields)):
            raise VerifyException("only structs of LLVM's numbers and 1-D vectors are supported")

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        with parser.in_angle_brackets():
            fields = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
        return [ArrayAttr(fields)]

    def print_parameters(self, printer: Printer) -> None:
        write(printer, "<(", self.fields.data, ")>")


class LlvmOp(IRDLOperation):
    """An op on LLVM's own numbers: signless integers, standard floats, and 1-D vectors of them."""

    def verify_(self) -> None:
        for type in (*self.operand_types, *self.result_types):
            is_call = isinstance(self, CallIntrinsicOp | InlineAsmOp)
            is_registers = is_call and isinstance(type, StructType)
            if not is_registers and not _is_llvm_type(type):
                raise VerifyException(f"{type} is not a type that LLVM has")


@irdl_op_definition
class CallIntrinsicOp(LlvmOp):
    name = "llvm.call_intrinsic"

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


@irdl_op_definition
class ExtractValueOp(IRDLOperation):
    name = "llvm.extractvalue"

    container = operand_def(StructType)
    position = prop_def(DenseArrayBase)
    res = result_def()
    traits = traits_def(Pure())

    @property
    def index(self) -> int:
        return int(self.position.get_values()[0])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_unresolved_operand()
        with parser.in_square_brackets():
            index = parser.parse_integer(allow_boolean=False, allow_negative=False)
        attributes = parser.parse_optional_attr_dict()
        (type,) = parse_types(parser, ":")
        if not isinstance(type, StructType) or index >= len(type.fields):
            parser.raise_error(f"{type} has no field {index}")
        attributes["position"] = DenseArrayBase.from_list(builtin.i64, [index])
        container = parser.resolve_operand(name, type)
        return assemble(cls, [container], [type.fields.data[index]], attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.container, "[", self.index, "]")
        print_attributes(printer, self, ["position"])
        write(printer, " : ", self.container.type)

    def verify_(self) -> None:
        assert isinstance(self.container.type, StructType)
        fields = dict(enumerate(self.container.type.fields))
        is_index = self.position.elt_type == builtin.i64 and len(self.position) == 1
        if not is_index or fields.get(self.index) != self.res.type:
            raise VerifyException(f"the position must be that of a field of type {self.res.type}")


class CastOp(LlvmOp):
    arg = operand_def()
    res = result_def()
    traits = traits_def(Pure())


@irdl_op_definition
class BitcastOp(CastOp):
    """The same bits as another type. Element 0 takes the lowest bits."""

    name = "llvm.bitcast"

    assembly_format = "$arg attr-dict `:` type($arg) `to` type($res)"

    def verify_(self) -> None:
        super().verify_()
        if _size(self.arg.type) != _size(self.res.type):
            raise VerifyException(f"{self.arg.type} and {self.res.type} differ in size")


@irdl_op_definition
class ZExtOp(CastOp):
    name = "llvm.zext"

    nonNeg = opt_prop_def(UnitAttr)

    assembly_format = "(`nneg` $nonNeg^)? $arg attr-dict `:` type($arg) `to` type($res)"

    def verify_(self) -> None:
        super().verify_()
        source, result = self.arg.type, self.res.type
        if not (is_integer(source) and is_integer(result) and bits_of(source) < bits_of(result)):
            raise VerifyException(f"expected an integer and a wider one, not {source} and {result}")
        if with_element(source, element_of(result)) != result:
            raise VerifyException(f"{source} and {result} differ in shape")


class ValueOp(LlvmOp):
    """What LLVM IR writes as a literal operand."""

    res = result_def()
    traits = traits_def(Pure(), ConstantLike())


@irdl_op_definition
class UndefOp(ValueOp):
    name = "llvm.mlir.undef"

    assembly_format = "attr-dict `:` type($res)"


@irdl_op_definition
class PoisonOp(ValueOp):
    name = "llvm.mlir.poison"

    assembly_format = "attr-dict `:` type($res)"


@irdl_op_definition
class ConstantOp(ValueOp):
    """An integer is wrapped to the result's width. A float given an integer type is its bits."""

    name = "llvm.mlir.constant"

    value = prop_def(IntegerAttr | FloatAttr | DenseIntOrFPElementsAttr)

    assembly_format = "`(` $value `)` attr-dict `:` type($res)"

    def verify_(self) -> None:
        super().verify_()
        given, result = self.value.get_type(), self.res.type
        if is_integer(result):
            fits = is_integer(given) or bits_of(given) == bits_of(result)
        else:
            fits = element_of(given) == element_of(result)
        is_dense = isinstance(self.value, DenseIntOrFPElementsAttr)
        if (
            not fits
            or is_dense != isinstance(result, VectorType)
            or element_count(given) != element_count(result)
        ):
            raise VerifyException(f"a value of type {given} cannot give a constant {result}")


@irdl_attr_definition
class MmraTagAttr(ParametrizedAttribute):
    """A "memory model relaxation annotation": it narrows what a fence orders."""

    name = "llvm.mmra_tag"

    prefix: StringAttr
    suffix: StringAttr

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> list[Attribute]:
        with parser.in_angle_brackets():
            prefix = parser.parse_str_literal()
            parser.parse_punctuation(":")
            return [StringAttr(prefix), StringAttr(parser.parse_str_literal())]

    def print_parameters(self, printer: Printer) -> None:
        write(printer, "<", self.prefix, ":", self.suffix, ">")


@irdl_op_definition
class FenceOp(IRDLOperation):
    name = "llvm.fence"
    ORDERINGS: ClassVar = {"acquire": 4, "release": 5, "acq_rel": 6, "seq_cst": 7}

    ordering = prop_def(IntegerAttr)
    syncscope = opt_prop_def(StringAttr)

    @classmethod
    def of(cls, ordering: str, scope: str | None, attributes: Mapping[str, Attribute]) -> Self:
        properties: dict[str, Attribute] = {"ordering": IntegerAttr(cls.ORDERINGS[ordering], 64)}
        if scope is not None:
            properties["syncscope"] = StringAttr(scope)
        return assemble(cls, [], [], {**attributes, **properties})

    @property
    def keyword(self) -> str:
        return {code: name for name, code in self.ORDERINGS.items()}[self.ordering.value.data]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        scope = None
        if parser.parse_optional_keyword("syncscope"):
            with parser.in_parens():
                scope = parser.parse_str_literal()
        start, ordering = parser.pos, parser.parse_identifier()
        if ordering not in cls.ORDERINGS:
            parser.raise_error(f"a fence is one of {', '.join(cls.ORDERINGS)}", start)
        return cls.of(ordering, scope, parser.parse_optional_attr_dict())

    def print(self, printer: Printer) -> None:
        if self.syncscope is not None:
            write(printer, " syncscope(", self.syncscope, ")")
        write(printer, " ", self.keyword)
        print_attributes(printer, self, ["ordering", "syncscope"])

    def verify_(self) -> None:
        if self.ordering.value.data not in self.ORDERINGS.values():
            raise VerifyException(f"a fence is one of {', '.join(self.ORDERINGS)}")


def _is_llvm_type(type: Attribute) -> bool:
    if isinstance(type, VectorType) and len(type.shape) == 1:
        type = type.element_type
    if isinstance(type, IntegerType):
        return type == integer(bits_of(type))
    return type in _FLOATS


def _size(type: Attribute) -> tuple[int, bool]:
    """The number of bits, and whether vscale multiplies it."""
    return element_count(type) * bits_of(type), is_scalable(type)


DIALECT = Dialect(
    "llvm",
    [
        BitcastOp,
        CallIntrinsicOp,
        ConstantOp,
        ExtractValueOp,
        FenceOp,
        InlineAsmOp,
        PoisonOp,
        UndefOp,
        ZExtOp,
    ],
    [FastMathAttr, MmraTagAttr, StructType, TailCallAttr],
)
