"""The same elements under another type."""

from collections.abc import Sequence
from functools import reduce

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX as DYNAMIC,
    I64,
    AnyFloat,
    DenseArrayBase,
    IntegerAttr,
    IntegerType,
    MemRefType,
    TensorType,
    i64,
)
from xdsl.ir import Attribute, Operation
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    var_operand_def,
)
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.elementwise import INTEGERS, PURE
from tilewright.dialects.common.shaped import (
    COLLAPSE_SYNTAX,
    EXPAND_SYNTAX,
    Regrouping,
    verify_mixed,
)
from tilewright.dialects.tensor.elements import ANY_TENSOR
from tilewright.ir.layouts import may_be_equal, plus
from tilewright.ir.types import (
    INDEX,
    bits_of,
    element_count,
    element_of,
    require_same_element,
    shape_of,
)

_CAST_SYNTAX = "$source attr-dict `:` type($source) `to` type($dest)"


def may_match(first: Attribute, second: Attribute) -> bool:
    """Whether two tensors or memrefs, which may have no rank, can have the same shape."""
    are_ranked = all(isinstance(each, TensorType | MemRefType) for each in (first, second))
    return not are_ranked or may_be_equal(shape_of(first), shape_of(second))


@irdl_op_definition
class CastOp(IRDLOperation):
    name = "tensor.cast"
    source = operand_def(ANY_TENSOR)
    dest = result_def(ANY_TENSOR)
    traits = PURE
    assembly_format = _CAST_SYNTAX

    def verify_(self) -> None:
        source, dest = self.source.type, self.dest.type
        if element_of(source) != element_of(dest) or not may_match(source, dest):
            raise VerifyException(f"{source} cannot be cast to {dest}")


@irdl_op_definition
class BitcastOp(IRDLOperation):
    name = "tensor.bitcast"
    source = operand_def(ANY_TENSOR)
    dest = result_def(ANY_TENSOR)
    traits = PURE
    assembly_format = _CAST_SYNTAX

    def verify_(self) -> None:
        source, dest = self.source.type, self.dest.type
        are_numbers = all(isinstance(element_of(t), IntegerType | AnyFloat) for t in (source, dest))
        if not (are_numbers and bits_of(source) == bits_of(dest) and may_match(source, dest)):
            raise VerifyException(f"{source} cannot be cast to {dest}")


@irdl_op_definition
class ReshapeOp(IRDLOperation):
    """The same elements in row-major order, with the sizes that `shape` lists."""

    name = "tensor.reshape"
    source = operand_def(ANY_TENSOR)
    shape = operand_def(TensorType)
    result = result_def(ANY_TENSOR)
    traits = PURE
    assembly_format = "$source `(` $shape `)` attr-dict `:` functional-type(operands, results)"

    def verify_(self) -> None:
        source, shape, result = self.source.type, self.shape.type, self.result.type
        require_same_element(source, result)
        INTEGERS.verify(shape, None)
        if len(shape_of(shape)) != 1:
            raise VerifyException(f"the shape must have rank 1, unlike {shape}")
        if not isinstance(result, TensorType):
            return
        if shape_of(shape) != (len(shape_of(result)),):
            raise VerifyException(f"{shape} does not hold one size for each dimension of {result}")
        sizes = *shape_of(source), *shape_of(result)
        is_static = isinstance(source, TensorType) and DYNAMIC not in sizes
        if is_static and element_count(source) != element_count(result):
            raise VerifyException(f"{source} and {result} must have as many elements")


@irdl_op_definition
class ConcatOp(IRDLOperation):
    name = "tensor.concat"
    inputs = var_operand_def(TensorType)
    dim = prop_def(IntegerAttr[I64])
    result = result_def(TensorType)
    traits = PURE
    assembly_format = "`dim` `(` $dim `)` $inputs attr-dict `:` functional-type(operands, results)"

    def verify_(self) -> None:
        if not self.inputs:
            raise VerifyException("needs at least one input")
        for each in self.operand_types:
            require_same_element(each, self.result.type)
        self.verify_shapes([shape_of(each) for each in self.operand_types])

    def verify_shapes(self, shapes: Sequence[Sequence[int]]) -> None:
        dim, result = self.dim.value.data, shape_of(self.result.type)
        if not 0 <= dim < len(result) or any(len(each) != len(result) for each in shapes):
            raise VerifyException(f"needs tensors of one rank, with a dimension {dim}")
        for axis, (whole, *parts) in enumerate(zip(result, *shapes, strict=True)):
            if len({whole, *([reduce(plus, parts)] if axis == dim else parts)} - {DYNAMIC}) > 1:
                raise VerifyException(f"the sizes of dimension {axis} do not fit together")


class _Regrouping(Regrouping):
    result = result_def(TensorType)

    def verify_groups(self, collapsed: Attribute, expanded: Attribute) -> None:
        require_same_element(collapsed, expanded)
        super().verify_groups(collapsed, expanded)


@irdl_op_definition
class CollapseShapeOp(_Regrouping):
    name = "tensor.collapse_shape"
    src = operand_def(TensorType)
    assembly_format = COLLAPSE_SYNTAX.replace("$source", "$src")

    def verify_(self) -> None:
        self.verify_groups(self.result.type, self.src.type)


@irdl_op_definition
class ExpandShapeOp(_Regrouping):
    name = "tensor.expand_shape"
    src = operand_def(TensorType)
    output_shape = var_operand_def(INDEX)
    static_output_shape = prop_def(DenseArrayBase.constr(i64))
    assembly_format = EXPAND_SYNTAX.replace("$source", "$src")

    def verify_(self) -> None:
        self.verify_groups(self.src.type, self.result.type)
        sizes = verify_mixed(self.static_output_shape, self.output_shape)
        if not may_be_equal(sizes, shape_of(self.result.type)):
            raise VerifyException(f"the output shape does not agree with {self.result.type}")


OPS: list[type[Operation]] = [
    BitcastOp,
    CastOp,
    CollapseShapeOp,
    ConcatOp,
    ExpandShapeOp,
    ReshapeOp,
]
