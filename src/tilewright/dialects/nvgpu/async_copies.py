"""`cp.async`: a thread's copies to workgroup memory, and their groups."""

from xdsl.dialects.builtin import (
    I32,
    IndexType,
    IntegerAttr,
    MemRefType,
    UnitAttr,
)
from xdsl.ir import ParametrizedAttribute, TypeAttribute
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    ParsePropInAttrDict,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.gpu import is_workgroup_memory
from tilewright.dialects.memref import has_unit_last_stride
from tilewright.dialects.nvgpu.mma_sync import accessed_type
from tilewright.ir.types import bits_of


@irdl_attr_definition
class DeviceAsyncTokenType(ParametrizedAttribute, TypeAttribute):
    name = "nvgpu.device.async.token"


@irdl_op_definition
class DeviceAsyncCopyOp(IRDLOperation):
    """Start a copy to workgroup memory. Elements past `src_elements` are filled with zeros."""

    name = "nvgpu.device_async_copy"

    dst = operand_def(MemRefType)
    dst_indices = var_operand_def(IndexType)
    src = operand_def(MemRefType)
    src_indices = var_operand_def(IndexType)
    src_elements = opt_operand_def(IndexType)
    dst_elements = prop_def(IntegerAttr[IndexType], prop_name="dstElements")
    bypass_l1 = opt_prop_def(UnitAttr, prop_name="bypassL1")
    token = result_def(DeviceAsyncTokenType)
    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())
    irdl_options = (AttrSizedOperandSegments(as_property=True), ParsePropInAttrDict())

    assembly_format = (
        "$src `` `[` $src_indices `]` `,` $dst `` `[` $dst_indices `]` `,` $dstElements"
        " (`,` $src_elements^)? attr-dict `:` type($src) `to` type($dst)"
    )

    def verify_(self) -> None:
        source = accessed_type(self.src, self.src_indices)
        target = accessed_type(self.dst, self.dst_indices)
        if not (has_unit_last_stride(source) and has_unit_last_stride(target)):
            raise VerifyException("the last dimension of both memrefs must have stride 1")
        if not is_workgroup_memory(target):
            raise VerifyException("the destination must be in workgroup memory")
        if source.element_type != target.element_type:
            raise VerifyException("the source and the destination must have one element type")
        size = bits_of(target) * self.dst_elements.value.data // 8
        if size not in (4, 8, 16):
            raise VerifyException(f"a copy must be of 4, 8 or 16 bytes, not {size}")
        if self.bypass_l1 is not None and size != 16:
            raise VerifyException(f"bypassL1 needs a copy of 16 bytes, not {size}")


@irdl_op_definition
class DeviceAsyncCreateGroupOp(IRDLOperation):
    """Put every copy that this thread has started, and not yet grouped, in a new group."""

    name = "nvgpu.device_async_create_group"

    input_tokens = var_operand_def(DeviceAsyncTokenType)
    token = result_def(DeviceAsyncTokenType)

    assembly_format = "$input_tokens attr-dict"


@irdl_op_definition
class DeviceAsyncWaitOp(IRDLOperation):
    """Wait until at most `num_groups` groups, by default none, are unfinished."""

    name = "nvgpu.device_async_wait"

    token = operand_def(DeviceAsyncTokenType)
    num_groups = opt_prop_def(IntegerAttr[I32], prop_name="numGroups")
    irdl_options = (ParsePropInAttrDict(),)

    assembly_format = "$token attr-dict"
