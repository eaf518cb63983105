"""`mma.sync`, and the load that feeds it."""

from collections.abc import Sequence
from math import prod

from xdsl.dialects.builtin import (
    I32,
    I64,
    ArrayAttr,
    BoolAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    MemRefType,
    UnitAttr,
    VectorType,
    bf16,
    f16,
    f32,
    f64,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    ParsePropInAttrDict,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import MemoryReadEffect, Pure
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.shaped import verify_indices
from tilewright.dialects.gpu import is_workgroup_memory
from tilewright.formats import dtypes
from tilewright.formats.dtypes import BF16, F16, F32, F64, I8, DType
from tilewright.ir.types import bits_of, element_of, integer, shape_of
from tilewright.isa.instruction import Instruction
from tilewright.isa.nvidia import mma_sync as nvidia

# The op's integers are signed.
_DTYPES: dict[Attribute, DType] = {
    **{f16: F16, bf16: BF16, f32: F32, f64: F64},
    **{integer(4): nvidia.I4, integer(8): I8, integer(32): dtypes.I32},
}


def mma_syncs(factor: Attribute, total: Attribute) -> list[Instruction]:
    """The instructions that `nvgpu.mma.sync` has for these element types, from the largest down."""
    if factor not in _DTYPES or total not in _DTYPES:
        return []
    return nvidia.mma_syncs(_DTYPES[factor], _DTYPES[factor], _DTYPES[total])


def elements_per_register(element: Attribute) -> int:
    return max(1, 32 // bits_of(element))


def accessed_type(memref: SSAValue, indices: Sequence[SSAValue]) -> MemRefType:
    assert isinstance(memref.type, MemRefType)
    verify_indices(memref.type, indices)
    return memref.type


@irdl_op_definition
class LdMatrixOp(IRDLOperation):
    """Load tiles of 8 rows of 16 bytes. Lane `i` gives the address of row `i`."""

    name = "nvgpu.ldmatrix"

    memref = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    transpose = prop_def(BoolAttr)
    num_tiles = prop_def(IntegerAttr[I32], prop_name="numTiles")
    result = result_def(VectorType)
    traits = traits_def(MemoryReadEffect())
    irdl_options = (ParsePropInAttrDict(),)

    assembly_format = "$memref `` `[` $indices `]` attr-dict `:` type($memref) `->` type($result)"

    def verify_(self) -> None:
        source = accessed_type(self.memref, self.indices)
        if not is_workgroup_memory(source):
            raise VerifyException("the source must be in workgroup memory")
        if source.element_type != element_of(self.result.type):
            raise VerifyException("the source and the result must have one element type")
        bits = bits_of(self.result.type)
        if not 0 < bits <= 32:
            raise VerifyException("the elements must have at most 32 bits")
        if self.transpose.value.data and bits != 16:
            raise VerifyException("only 16-bit elements can be transposed")
        tiles = self.num_tiles.value.data
        if shape_of(self.result.type) != (tiles, 32 // bits):
            raise VerifyException(f"the result must have shape {tiles}x{32 // bits}")


@irdl_op_definition
class MmaSyncOp(IRDLOperation):
    """A warp's `A @ B + C`. Each operand is one lane's fragment, with a row for each register."""

    name = "nvgpu.mma.sync"

    a = operand_def(VectorType)
    b = operand_def(VectorType)
    c = operand_def(VectorType)
    mma_shape = prop_def(ArrayAttr[IntegerAttr[I64]], prop_name="mmaShape")
    tf32_enabled = opt_prop_def(UnitAttr, prop_name="tf32Enabled")
    result = result_def(VectorType)
    traits = traits_def(Pure())
    irdl_options = (ParsePropInAttrDict(),)

    assembly_format = (
        "`(` $a `,` $b `,` $c `)` attr-dict"
        " `:` `(` type($a) `,` type($b) `,` type($c) `)` `->` type($result)"
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(size.value.data for size in self.mma_shape)

    def instruction(self) -> Instruction | None:
        """The op allows more shapes and types than there are instructions."""
        instructions = mma_syncs(element_of(self.a.type), element_of(self.c.type))
        found = (each for each in instructions if each.shape == self.shape)
        return next(found, None) if self.result.type == self.c.type else None

    def verify_(self) -> None:
        element = element_of(self.a.type)
        if element != element_of(self.b.type):
            raise VerifyException("A and B must have one element type")
        is_narrow_integer = isinstance(element, IntegerType) and element.bitwidth in (4, 8)
        if not is_narrow_integer and element not in (f16, bf16, f32, f64):
            raise VerifyException("A and B must hold i4, i8, f16, bf16, f32 or f64")
        if self.tf32_enabled is not None and element != f32:
            raise VerifyException("tf32Enabled needs f32 operands")
        if len(self.mma_shape) != 3:
            raise VerifyException("mmaShape must be [m, n, k]")

        m, n, k = self.shape
        per_register = elements_per_register(element)
        for name, value, matrix, width in (
            ("A", self.a, (m, k), per_register),
            ("B", self.b, (k, n), per_register),
            ("C", self.c, (m, n), 2),
            ("the result", self.result, (m, n), 2),
        ):
            shape = shape_of(value.type)
            if shape[1:] != (width,) or prod(shape) * nvidia.LANES != prod(matrix):
                rows = prod(matrix) // (nvidia.LANES * width)
                raise VerifyException(f"{name} must have shape {rows}x{width}")
        if m % 8 or n % 8 or k % (4 * per_register):
            raise VerifyException(f"mmaShape must be a multiple of [8, 8, {4 * per_register}]")
