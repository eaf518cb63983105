"""Reading and writing slices of a tensor at coordinates that another tensor lists."""

from typing import ClassVar

from xdsl.dialects.builtin import I64, DenseArrayBase, TensorType, UnitAttr
from xdsl.ir import Attribute, Operation
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
)
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.elementwise import INTEGERS, PURE
from tilewright.ir.types import require_same_element, shape_of, verify_types

_END = "`)` (`unique` $unique^)? attr-dict `:` functional-type(operands, results)"


class IndexingOp(IRDLOperation):
    """The last axis of `indices` holds a coordinate for each of `axes()`."""

    AXES: ClassVar[str]

    unique = opt_prop_def(UnitAttr)
    result = result_def(TensorType)
    traits = PURE

    def axes(self) -> list[int]:
        listed = self.properties[self.AXES]
        assert isinstance(listed, DenseArrayBase)
        return [int(axis) for axis in listed.get_values()]

    def verify_slices(self, slices: Attribute, whole: Attribute) -> None:
        axes, shape, indices = self.axes(), shape_of(whole), self.operand_types[-1]
        INTEGERS.verify(indices, None)
        require_same_element(slices, whole)
        if not axes or axes != sorted({*axes} & {*range(len(shape))}):
            raise VerifyException(f"{self.AXES} must list axes of {whole}, in increasing order")
        if shape_of(indices)[-1:] != (len(axes),):
            raise VerifyException(f"the last dimension of {indices} must be {len(axes)}")
        with_ones = [1 if axis in axes else size for axis, size in enumerate(shape)]
        without = [size for axis, size in enumerate(shape) if axis not in axes]
        if shape_of(slices) not in [(*shape_of(indices)[:-1], *s) for s in (with_ones, without)]:
            raise VerifyException(f"these slices of {whole} cannot have type {slices}")


@irdl_op_definition
class GatherOp(IndexingOp):
    name = "tensor.gather"
    AXES: ClassVar = "gather_dims"

    source = operand_def(TensorType)
    indices = operand_def(TensorType)
    gather_dims = prop_def(DenseArrayBase[I64])
    assembly_format = f"$source `[` $indices `]` `gather_dims` `(` $gather_dims {_END}"

    def verify_(self) -> None:
        self.verify_slices(self.result.type, self.source.type)


@irdl_op_definition
class ScatterOp(IndexingOp):
    name = "tensor.scatter"
    AXES: ClassVar = "scatter_dims"

    source = operand_def(TensorType)
    dest = operand_def(TensorType)
    indices = operand_def(TensorType)
    scatter_dims = prop_def(DenseArrayBase[I64])
    assembly_format = (
        f"$source `into` $dest `[` $indices `]` `scatter_dims` `(` $scatter_dims {_END}"
    )

    def verify_(self) -> None:
        self.verify_slices(self.source.type, self.dest.type)
        verify_types("the result", self.result_types, [self.dest.type])
        if self.unique is None:
            raise VerifyException("must promise that its coordinates are `unique`")


OPS: list[type[Operation]] = [GatherOp, ScatterOp]
