"""Loads and stores whose indices are the results of an affine map."""

from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import AffineMapAttr, MemRefType, VectorType
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.affine.roles import verify_roles
from tilewright.dialects.affine.text import InlineMap, print_inline
from tilewright.dialects.common.syntax import assemble, parse_types, print_attributes, write
from tilewright.dialects.memref.access import PrefetchHint, parse_memref_type
from tilewright.ir.types import INDEX, element_of, shape_of


def _parse_place(parser: Parser) -> tuple[UnresolvedOperand, AffineMapAttr, list[SSAValue]]:
    """`%a[%i + 1, symbol(%n)]`"""
    memref, indices = parser.parse_unresolved_operand(), InlineMap(parser)
    indices.parse_list(parser.Delimiter.SQUARE)
    return memref, *indices.finish()


def _print_place(printer: Printer, op: "_Access | PrefetchOp") -> None:
    write(printer, " ", op.memref, "[")
    print_inline(printer, op.map.data.results, op.map.data.num_dims, op.indices)
    write(printer, "]")


def _verify_place(op: "_Access | PrefetchOp") -> None:
    map = op.map.data
    if len(map.results) != len(shape_of(op.memref.type)):
        raise VerifyException(f"expected an index for each dimension of {op.memref.type}")
    verify_roles(op, op.indices, map.num_dims, map.num_symbols)


class _Access(IRDLOperation):
    memref = operand_def(MemRefType)
    indices = var_operand_def(INDEX)
    map = prop_def(AffineMapAttr)

    IS_STORE: ClassVar[bool] = False
    IS_VECTOR: ClassVar[bool] = False

    @property
    def value_type(self) -> Attribute:
        return self.operands[0].type if self.IS_STORE else self.results[0].type

    def verify_(self) -> None:
        _verify_place(self)
        element = element_of(self.value_type) if self.IS_VECTOR else self.value_type
        if element != element_of(self.memref.type):
            raise VerifyException(
                f"{self.value_type} and {self.memref.type} differ in element type"
            )
        if self.IS_VECTOR and not shape_of(self.value_type):
            raise VerifyException("the vector must have at least one dimension")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        stored = parser.parse_unresolved_operand() if cls.IS_STORE else None
        if stored is not None:
            parser.parse_punctuation(",")
        memref, map, indices = _parse_place(parser)
        attributes = parser.parse_optional_attr_dict() | {"map": map}
        type = parse_memref_type(parser)
        value_type = parse_types(parser, ",")[0] if cls.IS_VECTOR else type.element_type
        place: list[Any] = [parser.resolve_operand(memref, type), indices]
        if stored is None:
            return assemble(cls, place, [value_type], attributes)
        return assemble(cls, [parser.resolve_operand(stored, value_type), *place], [], attributes)

    def print(self, printer: Printer) -> None:
        if self.IS_STORE:
            write(printer, " ", self.operands[0], ",")
        _print_place(printer, self)
        print_attributes(printer, self, ["map"])
        write(printer, " : ", self.memref.type)
        if self.IS_VECTOR:
            write(printer, ", ", self.value_type)


@irdl_op_definition
class LoadOp(_Access):
    name = "affine.load"
    result = result_def()
    traits = traits_def(MemoryReadEffect())


@irdl_op_definition
class StoreOp(_Access):
    name = "affine.store"
    value = operand_def()
    traits = traits_def(MemoryWriteEffect())
    IS_STORE: ClassVar[bool] = True


@irdl_op_definition
class VectorLoadOp(_Access):
    name = "affine.vector_load"
    result = result_def(VectorType)
    traits = traits_def(MemoryReadEffect())
    IS_VECTOR: ClassVar[bool] = True


@irdl_op_definition
class VectorStoreOp(_Access):
    name = "affine.vector_store"
    value = operand_def(VectorType)
    traits = traits_def(MemoryWriteEffect())
    IS_STORE: ClassVar[bool] = True
    IS_VECTOR: ClassVar[bool] = True


@irdl_op_definition
class PrefetchOp(PrefetchHint):
    name = "affine.prefetch"
    map = prop_def(AffineMapAttr)

    def verify_(self) -> None:
        _verify_place(self)
        self.verify_locality()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        memref, map, indices = _parse_place(parser)
        return cls.parse_hints(parser, memref, indices, map=map)

    def print(self, printer: Printer) -> None:
        _print_place(printer, self)
        self.print_hints(printer)


OPS: list[type[Operation]] = [LoadOp, PrefetchOp, StoreOp, VectorLoadOp, VectorStoreOp]
