"""The same memory under another shape or type."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX as DYNAMIC,
    AffineMapAttr,
    DenseArrayBase,
    MemRefType,
    i8,
    i64,
)
from xdsl.ir import Operation
from xdsl.ir.affine import AffineDimExpr
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import MemoryReadEffect
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.elementwise import PURE
from tilewright.dialects.common.shaped import (
    COLLAPSE_SYNTAX,
    EXPAND_SYNTAX,
    Regrouping,
    verify_dynamic_sizes,
    verify_mixed,
)
from tilewright.dialects.common.syntax import assemble, parse_types, print_attributes, write
from tilewright.ir.layouts import (
    ANY_MEMREF,
    Layout,
    is_row_major,
    may_be_equal,
    memref_type,
    packed_strides,
    times,
    verified_layout,
    verify_compatible_shapes,
    verify_same_memory,
    view_type,
)
from tilewright.ir.types import INDEX, is_integer, require_same_element, shape_of


class _Cast(IRDLOperation):
    source = operand_def(ANY_MEMREF)
    dest = result_def(ANY_MEMREF)
    traits = PURE
    assembly_format = "$source attr-dict `:` type($source) `to` type($dest)"


@irdl_op_definition
class CastOp(_Cast):
    """Forget or assert static sizes, strides or rank."""

    name = "memref.cast"

    def verify_(self) -> None:
        source, dest = self.source.type, self.dest.type
        verify_same_memory(source, dest)
        verify_compatible_shapes(source, dest)
        if not isinstance(source, MemRefType) and not isinstance(dest, MemRefType):
            raise VerifyException("the source or the result must be ranked")
        if (
            isinstance(source, MemRefType)
            and isinstance(dest, MemRefType)
            and source.layout != dest.layout
        ):
            a, b = verified_layout(source), verified_layout(dest)
            if not may_be_equal([*a.strides, a.offset], [*b.strides, b.offset]):
                raise VerifyException(f"{source} and {dest} differ in layout")


@irdl_op_definition
class MemorySpaceCastOp(_Cast):
    name = "memref.memory_space_cast"

    def verify_(self) -> None:
        source, dest = self.source.type, self.dest.type
        if type(source) is not type(dest) or source.parameters[:-1] != dest.parameters[:-1]:
            raise VerifyException(f"{source} and {dest} may differ only in memory space")


class _Regrouping(Regrouping):
    result = result_def(MemRefType)

    def verify_strides(self, strides: Sequence[int]) -> None:
        source = memref_type(self.operands[0])
        layout = Layout(tuple(strides), verified_layout(source).offset)
        expected = view_type(
            source, self.result.type.get_shape(), None if is_row_major(source) else layout
        )
        if self.result.type != expected:
            raise VerifyException(f"the result must be {expected}")


@irdl_op_definition
class ExpandShapeOp(_Regrouping):
    name = "memref.expand_shape"
    source = operand_def(MemRefType)
    output_shape = var_operand_def(INDEX)
    static_output_shape = prop_def(DenseArrayBase.constr(i64))
    assembly_format = EXPAND_SYNTAX

    def verify_(self) -> None:
        source, shape = memref_type(self.source), self.result.type.get_shape()
        self.verify_groups(source, self.result.type)
        given = verify_mixed(self.static_output_shape, self.output_shape)
        if len(given) != len(shape) or any(
            b not in (a, DYNAMIC) for a, b in zip(given, shape, strict=True)
        ):
            raise VerifyException(f"the output shape does not agree with {self.result.type}")
        strides: list[int] = []
        for group, stride in zip(self.groups(), verified_layout(source).strides, strict=True):
            strides += packed_strides([shape[axis] for axis in group], stride)
        self.verify_strides(strides or [1] * len(shape))


@irdl_op_definition
class CollapseShapeOp(_Regrouping):
    name = "memref.collapse_shape"
    source = operand_def(MemRefType)
    assembly_format = COLLAPSE_SYNTAX

    def verify_(self) -> None:
        source = memref_type(self.source)
        self.verify_groups(self.result.type, source)
        shape, strides, collapsed = source.get_shape(), verified_layout(source).strides, []
        for group in self.groups():
            last = next((axis for axis in reversed(group) if shape[axis] != 1), group[0])
            # A dynamic size may be 1, and then its stride says nothing.
            stride = DYNAMIC if shape[last] == DYNAMIC and last != group[0] else strides[last]
            collapsed.append(stride)
            for inner, outer in pairwise(reversed(group)):
                stride = times(stride, shape[inner])
                if shape[outer] != 1 and not may_be_equal([stride], [strides[outer]]):
                    raise VerifyException(f"dimensions {group} of {source} are not contiguous")
        self.verify_strides(collapsed)


@irdl_op_definition
class TransposeOp(IRDLOperation):
    name = "memref.transpose"
    source = operand_def(MemRefType)
    permutation = prop_def(AffineMapAttr)
    result = result_def(MemRefType)
    traits = PURE

    def axes(self) -> list[int]:
        """For each dimension of the result, the one of the source."""
        return [r.position for r in self.permutation.data.results if isinstance(r, AffineDimExpr)]

    def verify_(self) -> None:
        source, result, map = memref_type(self.source), self.result.type, self.permutation.data
        shape, (strides, offset), axes = source.get_shape(), verified_layout(source), self.axes()
        if sorted(axes) != list(range(len(shape))) or not map.num_dims == len(map.results) == len(
            axes
        ):
            raise VerifyException(f"expected a permutation of the dimensions of {source}")
        verify_same_memory(source, result)
        sizes = tuple(shape[axis] for axis in axes)
        layout = Layout(tuple(strides[axis] for axis in axes), offset)
        if (result.get_shape(), verified_layout(result)) != (sizes, layout):
            raise VerifyException(f"the result must be {view_type(source, sizes, layout)}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source, map = parser.parse_unresolved_operand(), AffineMapAttr(parser.parse_affine_map())
        attributes = parser.parse_optional_attr_dict() | {"permutation": map}
        before, after = parse_types(parser, ":", "to")
        return assemble(cls, [parser.resolve_operand(source, before)], [after], attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.source, f" {self.permutation.data}")
        print_attributes(printer, self, ["permutation"])
        write(printer, " : ", self.source.type, " to ", self.result.type)


@irdl_op_definition
class ViewOp(IRDLOperation):
    """Bytes, read as a row-major array of any element type."""

    name = "memref.view"
    source = operand_def(MemRefType)
    byte_shift = operand_def(INDEX)
    sizes = var_operand_def(INDEX)
    result = result_def(MemRefType)
    traits = PURE
    assembly_format = (
        "$source `[` $byte_shift `]` `` `[` $sizes `]`"
        " attr-dict `:` type($source) `to` type($result)"
    )

    def verify_(self) -> None:
        source, result = memref_type(self.source), self.result.type
        if source.element_type != i8 or len(source.shape) != 1:
            raise VerifyException("the source must have rank 1 and elements of type i8")
        if not is_row_major(source) or not is_row_major(result):
            raise VerifyException("the source and the result must have no layout")
        if source.memory_space != result.memory_space:
            raise VerifyException(f"{source} and {result} differ in memory space")
        verify_dynamic_sizes(result, self.sizes)


@irdl_op_definition
class ReshapeOp(IRDLOperation):
    """The new sizes are read from memory."""

    name = "memref.reshape"
    source = operand_def(ANY_MEMREF)
    shape = operand_def(MemRefType)
    result = result_def(ANY_MEMREF)
    traits = traits_def(MemoryReadEffect())
    assembly_format = "$source `(` $shape `)` attr-dict `:` functional-type(operands, results)"

    def verify_(self) -> None:
        source, result = self.source.type, self.result.type
        require_same_element(source, result)
        if len(shape_of(self.shape.type)) != 1 or not is_integer(self.shape.type):
            raise VerifyException("the shape must have rank 1 and hold integers")
        if any(
            isinstance(type, MemRefType) and not is_row_major(type) for type in (source, result)
        ):
            raise VerifyException("the source and the result must have no layout")
        if isinstance(result, MemRefType) and shape_of(self.shape.type) != (len(result.shape),):
            raise VerifyException(f"the shape must have a size for each dimension of {result}")


OPS: list[type[Operation]] = [
    CastOp,
    CollapseShapeOp,
    ExpandShapeOp,
    MemorySpaceCastOp,
    ReshapeOp,
    TransposeOp,
    ViewOp,
]
