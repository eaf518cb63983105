"""Making tensors, and reading and writing their elements and sizes."""

from collections.abc import Sequence
from math import prod
from typing import ClassVar, Self

from xdsl.dialects.builtin import TensorType, UnrankedTensorType
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    result_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.elementwise import PURE
from tilewright.dialects.common.shaped import verify_dynamic_sizes, verify_indices
from tilewright.dialects.common.syntax import (
    assemble,
    parse_indices,
    parse_operands,
    parse_types,
    print_attributes,
    write,
)
from tilewright.ir.types import INDEX, element_of, shape_of, verify_types

ANY_TENSOR = base(TensorType) | base(UnrankedTensorType)


def _verify_access(scalar: SSAValue, tensor: SSAValue, indices: Sequence[SSAValue]) -> None:
    verify_types("the element", [scalar.type], [element_of(tensor.type)])
    verify_indices(tensor.type, indices)


def _print_end(printer: Printer, op: IRDLOperation, type: Attribute) -> None:
    print_attributes(printer, op)
    write(printer, " : ", type)


def _parse_end(parser: Parser) -> tuple[dict[str, Attribute], Attribute]:
    return parser.parse_optional_attr_dict(), parse_types(parser, ":")[0]


@irdl_op_definition
class EmptyOp(IRDLOperation):
    name = "tensor.empty"
    sizes = var_operand_def(INDEX)
    result = result_def(TensorType)
    traits = PURE
    assembly_format = "`(` $sizes `)` attr-dict `:` type($result)"

    def verify_(self) -> None:
        verify_dynamic_sizes(self.result.type, self.sizes)


@irdl_op_definition
class SplatOp(IRDLOperation):
    name = "tensor.splat"
    input = operand_def()
    sizes = var_operand_def(INDEX)
    result = result_def(TensorType)
    traits = PURE

    def verify_(self) -> None:
        verify_types("the element", [self.input.type], [element_of(self.result.type)])
        verify_dynamic_sizes(self.result.type, self.sizes)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_unresolved_operand()
        sizes = parser.parse_optional_comma_separated_list(
            parser.Delimiter.SQUARE, lambda: parser.parse_operand(INDEX)
        )
        attributes, type = _parse_end(parser)
        input = parser.resolve_operand(name, element_of(type))
        return assemble(cls, [input, sizes or []], [type], attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.input)
        if self.sizes:
            write(printer, "[", self.sizes, "]")
        _print_end(printer, self, self.result.type)


@irdl_op_definition
class FromElementsOp(IRDLOperation):
    name = "tensor.from_elements"
    elements = var_operand_def()
    result = result_def(TensorType)
    traits = PURE

    def verify_(self) -> None:
        type = self.result.type
        verify_dynamic_sizes(type, [])
        count, element = prod(shape_of(type)), element_of(type)
        if len(self.elements) != count or set(self.operand_types) - {element}:
            raise VerifyException(f"{type} needs {count} values of type {element}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        names = parse_operands(parser)
        attributes, type = _parse_end(parser)
        elements = [parser.resolve_operand(name, element_of(type)) for name in names]
        return assemble(cls, [elements], [type], attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.elements)
        _print_end(printer, self, self.result.type)


@irdl_op_definition
class ExtractOp(IRDLOperation):
    name = "tensor.extract"
    tensor = operand_def(TensorType)
    indices = var_operand_def(INDEX)
    result = result_def()
    traits = PURE

    def verify_(self) -> None:
        _verify_access(self.result, self.tensor, self.indices)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name, indices = parser.parse_unresolved_operand(), parse_indices(parser)
        attributes, type = _parse_end(parser)
        tensor = parser.resolve_operand(name, type)
        return assemble(cls, [tensor, indices], [element_of(type)], attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.tensor, "[", self.indices, "]")
        _print_end(printer, self, self.tensor.type)


@irdl_op_definition
class InsertOp(IRDLOperation):
    name = "tensor.insert"
    T: ClassVar = VarConstraint("T", base(TensorType))

    scalar = operand_def()
    dest = operand_def(T)
    indices = var_operand_def(INDEX)
    result = result_def(T)
    traits = PURE

    def verify_(self) -> None:
        _verify_access(self.scalar, self.dest, self.indices)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        names = [parser.parse_unresolved_operand()]
        parser.parse_keyword("into")
        names.append(parser.parse_unresolved_operand())
        indices = parse_indices(parser)
        attributes, type = _parse_end(parser)
        operands = parser.resolve_operands(names, [element_of(type), type], parser.pos)
        return assemble(cls, [*operands, indices], [type], attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.scalar, " into ", self.dest, "[", self.indices, "]")
        _print_end(printer, self, self.dest.type)


@irdl_op_definition
class DimOp(IRDLOperation):
    name = "tensor.dim"
    source = operand_def(ANY_TENSOR)
    index = operand_def(INDEX)
    result = result_def(INDEX)
    traits = PURE
    assembly_format = "attr-dict $source `,` $index `:` type($source)"

    def verify_(self) -> None:
        if isinstance(self.source.type, TensorType) and not shape_of(self.source.type):
            raise VerifyException(f"{self.source.type} has no dimensions")


@irdl_op_definition
class RankOp(IRDLOperation):
    name = "tensor.rank"
    tensor = operand_def(ANY_TENSOR)
    result = result_def(INDEX)
    traits = PURE
    assembly_format = "$tensor attr-dict `:` type($tensor)"


OPS: list[type[Operation]] = [DimOp, EmptyOp, ExtractOp, FromElementsOp, InsertOp, RankOp, SplatOp]
