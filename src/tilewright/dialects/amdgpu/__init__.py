"""The `amdgpu` dialect: AMD's matrix instructions on MLIR's own types."""

from enum import auto

from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_attr_definition, irdl_op_definition
from xdsl.utils.str_enum import StrEnum

from tilewright.dialects.amdgpu import buffers, conversions
from tilewright.dialects.amdgpu.matrix import (
    SCALES_PER_REGISTER,
    MatrixOp,
    MfmaOp,
    PermutationAttr,
    ScaledMfmaOp,
    WmmaOp,
)
from tilewright.dialects.amdgpu.scaled_extension import (
    ScaledExtPacked816Op,
    ScaledExtPackedMatrixOp,
)
from tilewright.dialects.common.syntax import InAngleBrackets

__all__ = [
    "DIALECT",
    "SCALES_PER_REGISTER",
    "AddressSpace",
    "AddressSpaceAttr",
    "LdsBarrierOp",
    "MatrixOp",
    "MfmaOp",
    "ScaledExtPackedMatrixOp",
    "ScaledMfmaOp",
    "WmmaOp",
]


class AddressSpace(StrEnum):
    FAT_RAW_BUFFER = auto()
    BUFFER_RSRC = auto()
    FAT_STRUCTURED_BUFFER = auto()


@irdl_attr_definition
class AddressSpaceAttr(InAngleBrackets, EnumAttribute[AddressSpace]):
    name = "amdgpu.address_space"


@irdl_op_definition
class LdsBarrierOp(IRDLOperation):
    """Wait for the whole workgroup, and for its accesses to workgroup memory."""

    name = "amdgpu.lds_barrier"

    assembly_format = "attr-dict"


DIALECT = Dialect(
    "amdgpu",
    [
        LdsBarrierOp,
        MfmaOp,
        ScaledExtPacked816Op,
        ScaledExtPackedMatrixOp,
        ScaledMfmaOp,
        WmmaOp,
        *buffers.OPS,
        *conversions.OPS,
    ],
    [AddressSpaceAttr, PermutationAttr],
)
