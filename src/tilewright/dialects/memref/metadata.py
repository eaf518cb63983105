"""Questions and promises about a memref that leave its elements alone."""

from xdsl.dialects.builtin import I32, IntegerAttr, MemRefType
from xdsl.ir import Attribute, Operation
from xdsl.irdl import (
    IRDLOperation,
    SameVariadicResultSize,
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_result_def,
)
from xdsl.traits import NoMemoryEffect
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.elementwise import PURE
from tilewright.dialects.memref.allocation import verify_power_of_two
from tilewright.ir.layouts import (
    ANY_MEMREF,
    MemRef,
    memref_type,
    verified_layout,
    view_type,
)
from tilewright.ir.types import INDEX, verify_types

_SAME = VarConstraint("type", base(MemRefType))


@irdl_op_definition
class DimOp(IRDLOperation):
    name = "memref.dim"
    source = operand_def(ANY_MEMREF)
    index = operand_def(INDEX)
    result = result_def(INDEX)
    traits = traits_def(NoMemoryEffect())
    assembly_format = "attr-dict $source `,` $index `:` type($source)"

    def verify_(self) -> None:
        if isinstance(self.source.type, MemRefType) and not len(self.source.type.shape):
            raise VerifyException(f"{self.source.type} has no dimensions")


@irdl_op_definition
class RankOp(IRDLOperation):
    name = "memref.rank"
    source = operand_def(ANY_MEMREF)
    result = result_def(INDEX)
    traits = PURE
    assembly_format = "$source attr-dict `:` type($source)"


@irdl_op_definition
class ExtractStridedMetadataOp(IRDLOperation):
    name = "memref.extract_strided_metadata"
    source = operand_def(MemRefType)
    base_buffer = result_def(MemRefType)
    offset = result_def(INDEX)
    sizes = var_result_def(INDEX)
    strides = var_result_def(INDEX)
    traits = PURE
    irdl_options = (SameVariadicResultSize(),)
    assembly_format = "$source `:` type($source) `->` type(results) attr-dict"

    @staticmethod
    def types_for(source: MemRef) -> list[Attribute]:
        return [view_type(source, (), None), *[INDEX] * (1 + 2 * len(source.shape))]

    def verify_(self) -> None:
        verified_layout(source := memref_type(self.source))
        verify_types("the results", self.result_types, self.types_for(source))


@irdl_op_definition
class ExtractAlignedPointerAsIndexOp(IRDLOperation):
    name = "memref.extract_aligned_pointer_as_index"
    source = operand_def(ANY_MEMREF)
    result = result_def(INDEX)
    traits = PURE
    assembly_format = "$source `:` type($source) `->` type($result) attr-dict"


@irdl_op_definition
class AssumeAlignmentOp(IRDLOperation):
    name = "memref.assume_alignment"
    memref = operand_def(_SAME)
    alignment = prop_def(IntegerAttr[I32])
    result = result_def(_SAME)
    traits = PURE
    assembly_format = "$memref `,` $alignment attr-dict `:` type($memref)"

    def verify_(self) -> None:
        verify_power_of_two(self.alignment.value.data)


OPS: list[type[Operation]] = [
    AssumeAlignmentOp,
    DimOp,
    ExtractAlignedPointerAsIndexOp,
    ExtractStridedMetadataOp,
    RankOp,
]
