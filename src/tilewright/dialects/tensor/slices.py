"""Reading and writing strided boxes of a tensor."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, IntegerType, TensorType, i64
from xdsl.dialects.utils import DynamicIndexList, verify_dynamic_index_list
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    var_operand_def,
)
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.elementwise import PURE
from tilewright.dialects.scf.regions import verify_parent
from tilewright.dialects.types import INDEX, element_of, shape_of

_BOX = " ".join(
    f"custom<DynamicIndexList>(${name}, $static_{name})" for name in ("offsets", "sizes", "strides")
)
_INSERTION = f"$source `into` $dest `` {_BOX} attr-dict `:` type($source) `into` type($dest)"


class _Slice(IRDLOperation):
    """Its operands come after those of the class that derives from it."""

    offsets = var_operand_def(INDEX)
    sizes = var_operand_def(INDEX)
    strides = var_operand_def(INDEX)
    static_offsets = prop_def(DenseArrayBase.constr(i64))
    static_sizes = prop_def(DenseArrayBase.constr(i64))
    static_strides = prop_def(DenseArrayBase.constr(i64))
    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    custom_directives = (DynamicIndexList,)

    def verify_slice(self, part: Attribute, whole: Attribute) -> None:
        shape = shape_of(whole)

        def checked(
            static: DenseArrayBase[IntegerType], dynamic: Sequence[SSAValue]
        ) -> Sequence[int]:
            numbers = static.get_values()
            verify_dynamic_index_list(numbers, dynamic, DYNAMIC_INDEX)
            if len(numbers) != len(shape):
                raise VerifyException(f"{whole} needs {len(shape)} offsets, sizes and strides")
            return numbers

        offsets = checked(self.static_offsets, self.offsets)
        sizes = checked(self.static_sizes, self.sizes)
        strides = checked(self.static_strides, self.strides)
        if any(DYNAMIC_INDEX != number < 0 for number in (*offsets, *sizes)):
            raise VerifyException("offsets and sizes cannot be negative")
        if element_of(part) != element_of(whole) or not _drops_only_ones(sizes, shape_of(part)):
            raise VerifyException(f"this slice of {whole} cannot have type {part}")
        for extent, offset, size, stride in zip(shape, offsets, sizes, strides, strict=True):
            last = offset if DYNAMIC_INDEX in (size, stride) else offset + (size - 1) * stride
            if DYNAMIC_INDEX not in (extent, offset) and max(offset, last) >= extent:
                raise VerifyException(f"the slice does not lie inside {whole}")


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
