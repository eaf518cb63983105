"""Reading and writing strided boxes of a tensor."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, Operation
from xdsl.irdl import (
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    result_def,
)
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.elementwise import PURE
from tilewright.dialects.common.shaped import BOX_SYNTAX, Box, verify_inside
from tilewright.dialects.scf.regions import verify_parent
from tilewright.ir.types import element_of, shape_of

_BOX = " ".join(BOX_SYNTAX)
_INSERTION = f"$source `into` $dest `` {_BOX} attr-dict `:` type($source) `into` type($dest)"


class _Slice(Box):
    def verify_slice(self, part: Attribute, whole: Attribute) -> None:
        offsets, sizes, strides = self.verify_lists(*[len(shape_of(whole))] * 3)
        if element_of(part) != element_of(whole) or not _drops_only_ones(sizes, shape_of(part)):
            raise VerifyException(f"this slice of {whole} cannot have type {part}")
        verify_inside(whole, offsets, sizes, strides)


def _drops_only_ones(sizes: Sequence[int], shape: Sequence[int]) -> bool:
    left = list(shape)
    for size in sizes:
        if left[:1] == [size]:
            left.pop(0)
        elif size != 1:
            return False
    return not left


@irdl_op_definition
class ExtractSliceOp(_Slice):
    name = "tensor.extract_slice"
    source = operand_def(TensorType)
    result = result_def(TensorType)
    traits = PURE
    assembly_format = f"$source `` {_BOX} attr-dict `:` type($source) `to` type($result)"

    def verify_(self) -> None:
        self.verify_slice(self.result.type, self.source.type)


class _Insertion(_Slice):
    T: ClassVar = VarConstraint("T", base(TensorType))

    source = operand_def(TensorType)
    dest = operand_def(T)
    assembly_format = _INSERTION

    def verify_(self) -> None:
        self.verify_slice(self.source.type, self.dest.type)


@irdl_op_definition
class InsertSliceOp(_Insertion):
    name = "tensor.insert_slice"
    result = result_def(_Insertion.T)
    traits = PURE


@irdl_op_definition
class ParallelInsertSliceOp(_Insertion):
    """It has no result, so it is not marked pure: it would count as dead."""

    name = "tensor.parallel_insert_slice"

    def verify_(self) -> None:
        super().verify_()
        verify_parent(self, "scf.forall.in_parallel")


OPS: list[type[Operation]] = [ExtractSliceOp, InsertSliceOp, ParallelInsertSliceOp]
