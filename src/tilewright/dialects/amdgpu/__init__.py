"""The `amdgpu` dialect: AMD's matrix instructions on MLIR's own types."""

from enum import auto

from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_attr_definition, irdl_op_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.str_enum import StrEnum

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
class AddressSpaceAttr(EnumAttribute[AddressSpace]):
    name = "amdgpu.address_space"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> AddressSpace:
        with parser.in_angle_brackets():
            return super().parse_parameter(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


@irdl_op_definition
class LdsBarrierOp(IRDLOperation):
    """Wait for the whole workgroup, and for its accesses to workgroup memory."""

    name = "amdgpu.lds_barrier"

    assembly_format = "attr-dict"


DIALECT = Dialect(
    "amdgpu",
    [LdsBarrierOp, MfmaOp, ScaledExtPacked816Op, ScaledExtPackedMatrixOp, ScaledMfmaOp, WmmaOp],
    [AddressSpaceAttr, PermutationAttr],
)
