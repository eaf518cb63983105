"""Accesses through a buffer resource, whose hardware checks their bounds."""

from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import I32, BoolAttr, IntegerAttr, MemRefType, UnitAttr, i32, i64
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect, Pure
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import (
    assemble,
    parse_operands,
    parse_types,
    print_attributes,
    write,
)
from tilewright.ir.layouts import is_buffer_resource, verify_compatible_shapes
from tilewright.ir.types import integer, require_same_element, shape_of, verify_types

_TRUE = BoolAttr.from_bool(True)


@irdl_op_definition
class FatRawBufferCastOp(IRDLOperation):
    """`amdgpu.fat_raw_buffer_cast %m validBytes(%n) resetOffset : memref<...> to memref<...>`"""

    name = "amdgpu.fat_raw_buffer_cast"
    OPTIONAL: ClassVar = {"validBytes": i64, "cacheSwizzleStride": integer(14)}

    source = operand_def(MemRefType)
    validBytes = opt_operand_def(i64)
    cacheSwizzleStride = opt_operand_def(integer(14))
    boundsCheck = prop_def(BoolAttr, default_value=_TRUE)
    resetOffset = opt_prop_def(UnitAttr)
    result = result_def(MemRefType)
    traits = traits_def(Pure())

    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source = parser.parse_unresolved_operand()
        operands: dict[str, SSAValue] = {}
        found: dict[str, Attribute] = {}
        while word := parser.parse_optional_keyword_in(
            {*cls.OPTIONAL, "boundsCheck", "resetOffset"}
        ):
            if word == "resetOffset":
                found[word] = UnitAttr()
                continue
            with parser.in_parens():
                if word in cls.OPTIONAL:
                    name = parser.parse_unresolved_operand()
                    operands[word] = parser.resolve_operand(name, cls.OPTIONAL[word])
                else:
                    found[word] = BoolAttr.from_bool(parser.parse_boolean())
        found |= parser.parse_optional_attr_dict()
        type, result = parse_types(parser, ":", "to")
        given = [parser.resolve_operand(source, type), *map(operands.get, cls.OPTIONAL)]
        return assemble(cls, given, [result], found)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.source)
        for word in self.OPTIONAL:
            if (operand := getattr(self, word)) is not None:
                write(printer, f" {word}(", operand, ")")
        write(printer, " boundsCheck(false)" * (self.boundsCheck != _TRUE))
        write(printer, " resetOffset" * (self.resetOffset is not None))
        print_attributes(printer, self, ["boundsCheck", "resetOffset"])
        write(printer, " : ", self.source.type, " to ", self.result.type)

    def verify_(self) -> None:
        require_same_element(self.source.type, self.result.type)
        verify_compatible_shapes(self.source.type, self.result.type)
        if not is_buffer_resource(self.result.type):
            raise VerifyException("the result must be in #amdgpu.address_space<fat_raw_buffer>")


class RawBufferOp(IRDLOperation):
    """`%value -> %memref[%i] sgprOffset %s : f32 -> memref<8xf32>, i32`, but for a load."""

    DATA: ClassVar = 1  # operands before the memref

    memref = operand_def(MemRefType)
    indices = var_operand_def(i32)
    sgprOffset = opt_operand_def(i32)
    boundsCheck = prop_def(BoolAttr, default_value=_TRUE)
    indexOffset = opt_prop_def(IntegerAttr[I32])

    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @property
    def value_type(self) -> Attribute:
        return (self.operands if self.DATA else self.results)[0].type

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes, data = parser.parse_optional_attr_dict(), []
        if cls.DATA:
            data = parse_operands(parser)
            if len(data) != cls.DATA:
                parser.raise_error(f"expected {cls.DATA} values before this")
            parser.parse_punctuation("->")
        memref = parser.parse_unresolved_operand()
        indices = parser.parse_comma_separated_list(
            parser.Delimiter.SQUARE, parser.parse_unresolved_operand
        )
        has_offset = parser.parse_optional_keyword("sgprOffset")
        offset = (
            parser.resolve_operand(parser.parse_unresolved_operand(), i32) if has_offset else None
        )
        found = parse_types(parser, ":", *["->"] * bool(cls.DATA))
        index_types = parse_types(parser, *"," * len(indices))
        value = found[0] if cls.DATA else parse_types(parser, "->")[0]
        operands: list[Any] = [parser.resolve_operand(name, value) for name in data]
        operands.append(parser.resolve_operand(memref, found[-1]))
        operands += [parser.resolve_operands(indices, index_types, parser.pos), offset]
        return assemble(cls, operands, [value] * len(cls.get_irdl_definition().results), attributes)

    def print(self, printer: Printer) -> None:
        print_attributes(printer, self)
        write(printer, " ", self.operands[: self.DATA], " -> " * bool(self.DATA))
        write(printer, self.memref, "[", self.indices, "]")
        if self.sgprOffset is not None:
            write(printer, " sgprOffset ", self.sgprOffset)
        place, value = [self.memref.type, *self.indices.types], [self.value_type]
        write(printer, " : ", value if self.DATA else place, " -> ", place if self.DATA else value)

    def verify_(self) -> None:
        require_same_element(self.value_type, self.memref.type)
        alike = [*self.operand_types[: self.DATA], *self.result_types]
        verify_types("the values", alike, [self.value_type] * len(alike))
        if len(self.indices) != len(shape_of(self.memref.type)):
            raise VerifyException(f"expected an index for each dimension of {self.memref.type}")


@irdl_op_definition
class RawBufferLoadOp(RawBufferOp):
    name = "amdgpu.raw_buffer_load"
    DATA: ClassVar = 0

    value = result_def()
    traits = traits_def(MemoryReadEffect())


@irdl_op_definition
class RawBufferStoreOp(RawBufferOp):
    name = "amdgpu.raw_buffer_store"

    value = operand_def()
    traits = traits_def(MemoryWriteEffect())


@irdl_op_definition
class RawBufferAtomicCmpswapOp(RawBufferOp):
    name = "amdgpu.raw_buffer_atomic_cmpswap"
    DATA: ClassVar = 2

    src = operand_def()
    cmp = operand_def()
    value = result_def()


# With the `arith` op that each combines by.
ATOMICS = {
    f"amdgpu.raw_buffer_atomic_{name}": f"arith.{how}"
    for name, how in [("fadd", "addf"), ("fmax", "maximumf"), ("smax", "maxsi"), ("umin", "minui")]
}


def _atomic(name: str) -> type[RawBufferOp]:
    fields = {"name": name, "value": operand_def()}
    return irdl_op_definition(type("RawBufferAtomicOp", (RawBufferOp,), fields))


OPS: list[type[Operation]] = [
    FatRawBufferCastOp,
    RawBufferAtomicCmpswapOp,
    RawBufferLoadOp,
    RawBufferStoreOp,
    *map(_atomic, ATOMICS),
]
