"""The `memref` dialect."""

from typing import Self

from xdsl.dialects import memref
from xdsl.dialects.builtin import (
    I32,
    BoolAttr,
    IndexType,
    IntegerAttr,
    MemRefType,
    UnrankedMemRefType,
    i32,
)
from xdsl.dialects.memref import AllocaOp, DimOp, LoadOp, ReinterpretCastOp, StoreOp, SubviewOp
from xdsl.irdl import (
    IRDLOperation,
    base,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.registry import extended
from tilewright.dialects.types import INDEX, shape_of

__all__ = [
    "DIALECT",
    "AllocaOp",
    "DimOp",
    "LoadOp",
    "PrefetchOp",
    "ReinterpretCastOp",
    "StoreOp",
    "SubviewOp",
]


_ANY_MEMREF = base(MemRefType) | base(UnrankedMemRefType)


@irdl_op_definition
class CastOp(IRDLOperation):
    """Forget or assert static sizes, strides or rank."""

    name = "memref.cast"

    source = operand_def(_ANY_MEMREF)
    dest = result_def(_ANY_MEMREF)
    traits = traits_def(Pure())

    assembly_format = "$source attr-dict `:` type($source) `to` type($dest)"


@irdl_op_definition
class PrefetchOp(IRDLOperation):
    """A hint with no effect on results, so its indices may be out of bounds.

    memref.prefetch %a[%i, %j], read, locality<3>, data : memref<?x?xf32>
    """

    name = "memref.prefetch"

    memref = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    is_write = prop_def(BoolAttr, prop_name="isWrite")
    locality = prop_def(IntegerAttr[I32], prop_name="localityHint")
    is_data_cache = prop_def(BoolAttr, prop_name="isDataCache")

    def verify_(self) -> None:
        if len(self.indices) != len(shape_of(self.memref.type)):
            raise VerifyException("expected an index for each dimension")
        if self.locality.value.data not in range(4):
            raise VerifyException("the locality must be from 0 to 3")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source = parser.parse_unresolved_operand()
        indices = parser.parse_comma_separated_list(
            parser.Delimiter.SQUARE, parser.parse_unresolved_operand
        )
        parser.parse_punctuation(",")
        is_write = parser.parse_keyword_in(("read", "write")) == "write"
        parser.parse_punctuation(",")
        parser.parse_keyword("locality")
        with parser.in_angle_brackets():
            locality = parser.parse_integer()
        parser.parse_punctuation(",")
        is_data = parser.parse_keyword_in(("data", "instr")) == "data"
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        types = [parser.parse_type(), *[INDEX] * len(indices)]
        return cls.create(
            operands=parser.resolve_operands([source, *indices], types, parser.pos),
            properties={
                "isWrite": BoolAttr.from_bool(is_write),
                "localityHint": IntegerAttr(locality, i32),
                "isDataCache": BoolAttr.from_bool(is_data),
            },
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_operand(self.memref)
        with printer.in_square_brackets():
            printer.print_list(self.indices, printer.print_operand)
        access = "write" if self.is_write else "read"
        cache = "data" if self.is_data_cache else "instr"
        printer.print_string(f", {access}, locality<{self.locality.value.data}>, {cache}")
        printer.print_op_attributes(self.attributes)
        printer.print_string(f" : {self.memref.type}")


DIALECT = extended(memref.MemRef, [CastOp, PrefetchOp])
