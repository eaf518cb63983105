"""The tensor memory accelerator (TMA), which copies boxes between global and workgroup memory.

Coordinates count elements, innermost first. Boxes are written outermost first.
"""

from xdsl.dialects.builtin import IndexType, MemRefType, UnrankedMemRefType, i1, i16
from xdsl.ir import SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.nvgpu.mbarriers import PREDICATE
from tilewright.dialects.nvgpu.types import (
    SHORT_FORMS,
    Interleave,
    MBarrierGroupType,
    Swizzle,
    TensorMapType,
)
from tilewright.ir.layouts import is_workgroup_memory
from tilewright.ir.types import bits_of

MAX_RANK, MAX_BOX_SIDE = 5, 256

_MAP_TYPE = "custom<Map>(type($tensor_map_descriptor))"
_BOX_AT = "$tensor_map_descriptor `` `[` $coordinates `]`"


def verify_tensor_map(type: TensorMapType) -> None:
    if type.interleave.data is not Interleave.NONE:
        raise VerifyException("interleaved tensor maps are not supported")
    if not is_workgroup_memory(type.tensor):
        raise VerifyException("a tensor map's box must be in workgroup memory")
    if not all(1 <= side <= MAX_BOX_SIDE for side in type.box):
        raise VerifyException(f"each side of a box must be static, and from 1 to {MAX_BOX_SIDE}")
    if len(type.box) > 1 and type.swizzle.data is not Swizzle.NONE:
        row_bytes = type.box[-1] * bits_of(type.tensor) // 8
        if row_bytes != type.swizzle_bytes:
            raise VerifyException(
                f"with this swizzle a box's rows must be of {type.swizzle_bytes} bytes,"
                f" not {row_bytes}"
            )


def _verify_copy(tensor_map: SSAValue, tile: SSAValue, coordinates: int) -> None:
    assert isinstance(tensor_map.type, TensorMapType) and isinstance(tile.type, MemRefType)
    verify_tensor_map(tensor_map.type)
    box = tensor_map.type.tensor
    if not is_workgroup_memory(tile.type):
        raise VerifyException("the tile must be in workgroup memory")
    if (tile.type.shape, tile.type.element_type) != (box.shape, box.element_type):
        raise VerifyException(f"the tile must have the shape and the elements of {box}")
    if coordinates != len(box.shape) or coordinates > MAX_RANK:
        raise VerifyException(f"expected a coordinate for each dimension, of at most {MAX_RANK}")


@irdl_op_definition
class TmaCreateDescriptorOp(IRDLOperation):
    """On the host, as CUDA's `cuTensorMapEncodeTiled`."""

    name = "nvgpu.tma.create.descriptor"

    tensor = operand_def(UnrankedMemRefType)
    box_dimensions = var_operand_def(IndexType)
    tensor_map = result_def(TensorMapType)

    assembly_format = (
        "$tensor `box` `` `[` $box_dimensions `]` attr-dict"
        " `:` type($tensor) `->` custom<Map>(type($tensor_map))"
    )
    custom_directives = SHORT_FORMS

    def verify_(self) -> None:
        if len(self.box_dimensions) > MAX_RANK:
            raise VerifyException(f"a box has at most {MAX_RANK} dimensions")
        verify_tensor_map(self.tensor_map.type)


@irdl_op_definition
class TmaPrefetchOp(IRDLOperation):
    name = "nvgpu.tma.prefetch.descriptor"

    tensor_map_descriptor = operand_def(TensorMapType)
    predicate = opt_operand_def(i1)

    assembly_format = f"$tensor_map_descriptor {PREDICATE} attr-dict `:` {_MAP_TYPE}"
    custom_directives = SHORT_FORMS


@irdl_op_definition
class TmaFenceOp(IRDLOperation):
    """For a tensor map that the host has copied into global memory."""

    name = "nvgpu.tma.fence.descriptor"

    tensor_map_descriptor = operand_def(TensorMapType)

    assembly_format = f"$tensor_map_descriptor attr-dict `:` {_MAP_TYPE}"
    custom_directives = SHORT_FORMS


@irdl_op_definition
class TmaAsyncLoadOp(IRDLOperation):
    """Start to copy a box into `dst`. Its bytes count towards the barrier's phase as they land."""

    name = "nvgpu.tma.async.load"

    dst = operand_def(MemRefType)
    barriers = operand_def(MBarrierGroupType)
    tensor_map_descriptor = operand_def(TensorMapType)
    coordinates = var_operand_def(IndexType)
    mbar_id = operand_def(IndexType)
    multicast_mask = opt_operand_def(i16)
    predicate = opt_operand_def(i1)
    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    assembly_format = (
        f"{_BOX_AT} `,` $barriers `` `[` $mbar_id `]` `to` $dst"
        f" (`multicast_mask` `=` $multicast_mask^)? {PREDICATE} attr-dict"
        f" `:` {_MAP_TYPE} `,` custom<Group>(type($barriers)) `->` type($dst)"
    )
    custom_directives = SHORT_FORMS

    def verify_(self) -> None:
        _verify_copy(self.tensor_map_descriptor, self.dst, len(self.coordinates))


@irdl_op_definition
class TmaAsyncStoreOp(IRDLOperation):
    """Start to copy `src` into a box. `nvvm.cp.async.bulk.wait_group` waits for it."""

    name = "nvgpu.tma.async.store"

    src = operand_def(MemRefType)
    tensor_map_descriptor = operand_def(TensorMapType)
    coordinates = var_operand_def(IndexType)
    predicate = opt_operand_def(i1)
    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    assembly_format = f"$src `to` {_BOX_AT} {PREDICATE} attr-dict `:` type($src) `->` {_MAP_TYPE}"
    custom_directives = SHORT_FORMS

    def verify_(self) -> None:
        _verify_copy(self.tensor_map_descriptor, self.src, len(self.coordinates))
