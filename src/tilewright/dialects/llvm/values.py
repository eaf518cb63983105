"""LLVM's numbers and structs, and the ops that make, cast and take them apart."""

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects import builtin
from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    UnitAttr,
    VectorType,
)
from xdsl.ir import Attribute, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import ConstantLike, Pure
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import (
    assemble,
    parse_types,
    print_attributes,
    write,
)
from tilewright.ir.types import (
    bits_of,
    element_count,
    element_of,
    integer,
    is_integer,
    is_scalable,
    with_element,
)

_FLOATS = (builtin.bf16, builtin.f16, builtin.f32, builtin.f64, builtin.f80, builtin.f128)


@irdl_attr_definition
class StructType(ParametrizedAttribute, TypeAttribute):
    """`!llvm.struct<(f32, f32)>`: the registers that an instruction gives."""

    name = "llvm.struct"

    fields: ArrayAttr[Attribute]

    def verify(self) -> None:
        if not self.fields.data or not all(map(is_llvm_type, self.fields)):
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

    ALLOWS_STRUCTS: ClassVar = False

    def verify_(self) -> None:
        for type in (*self.operand_types, *self.result_types):
            is_registers = self.ALLOWS_STRUCTS and isinstance(type, StructType)
            if not is_registers and not is_llvm_type(type):
                raise VerifyException(f"{type} is not a type that LLVM has")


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


def is_llvm_type(type: Attribute) -> bool:
    if isinstance(type, VectorType) and len(type.shape) == 1:
        type = type.element_type
    if isinstance(type, IntegerType):
        return type == integer(bits_of(type))
    return type in _FLOATS


def _size(type: Attribute) -> tuple[int, bool]:
    """The number of bits, and whether vscale multiplies it."""
    return element_count(type) * bits_of(type), is_scalable(type)
