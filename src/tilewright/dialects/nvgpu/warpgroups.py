"""Products by a warpgroup of four warps, on factors in workgroup memory."""

from typing import Any

from xdsl.dialects.builtin import (
    I64,
    FloatTF32Type,
    IntegerAttr,
    MemRefType,
    UnitAttr,
    VectorType,
    bf16,
    f16,
    f32,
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
)
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.nvgpu.tma import verify_tensor_map
from tilewright.dialects.nvgpu.types import (
    SHORT_FORMS,
    Swizzle,
    TensorMapType,
    WarpgroupAccumulatorType,
    WarpgroupDescriptorType,
)
from tilewright.formats.dtypes import E4M3, E5M2
from tilewright.ir.types import from_dtype, shape_of

ROWS = 64  # of one instruction
_COLUMNS = range(8, 257, 8)

# The factors that go together, and the types of their sums.
_FAMILIES: list[tuple[list[Attribute], list[Attribute]]] = [
    ([f16], [f16, f32]),
    ([bf16], [f16, f32]),
    ([FloatTF32Type()], [f32]),
    ([from_dtype(E4M3), from_dtype(E5M2)], [f32]),
]


def matrix_of(value: SSAValue[Any]) -> MemRefType[Any] | VectorType[Any]:
    """The type that a descriptor or an accumulator stands for."""
    type: WarpgroupDescriptorType | WarpgroupAccumulatorType = value.type
    return type.tensor if isinstance(type, WarpgroupDescriptorType) else type.fragmented


@irdl_op_definition
class WarpgroupGenerateDescriptorOp(IRDLOperation):
    """For a tile that TMA has written through `tensor_map`."""

    name = "nvgpu.warpgroup.generate.descriptor"

    tensor = operand_def(MemRefType)
    tensor_map = operand_def(TensorMapType)
    descriptor = result_def(WarpgroupDescriptorType)
    traits = traits_def(MemoryReadEffect())

    assembly_format = (
        "$tensor `,` $tensor_map attr-dict `:` type($tensor) `,` custom<Map>(type($tensor_map))"
        " `->` custom<Factor>(type($descriptor))"
    )
    custom_directives = SHORT_FORMS

    def verify_(self) -> None:
        assert isinstance(self.tensor_map.type, TensorMapType)
        verify_tensor_map(self.tensor_map.type)
        if self.tensor_map.type.swizzle.data is not Swizzle.SWIZZLE_128B:
            raise VerifyException("only a tensor map with swizzle_128b is supported")


@irdl_op_definition
class WarpgroupMmaOp(IRDLOperation):
    """`A @ B + C` as one group of `wgmma`, and then a wait until `wait_group` groups are left.

    A is M x K and B is K x N. In memory the rows of each run along K, unless it is transposed.
    """

    name = "nvgpu.warpgroup.mma"

    descriptor_a = operand_def(WarpgroupDescriptorType)
    descriptor_b = operand_def(WarpgroupDescriptorType)
    matrix_c = operand_def(WarpgroupAccumulatorType)
    wait_group = prop_def(IntegerAttr[I64], prop_name="waitGroup", default_value=IntegerAttr(1, 64))
    transpose_a = opt_prop_def(UnitAttr, prop_name="transposeA")
    transpose_b = opt_prop_def(UnitAttr, prop_name="transposeB")
    matrix_d = result_def(WarpgroupAccumulatorType)
    irdl_options = (ParsePropInAttrDict(),)

    assembly_format = (
        "$descriptor_a `,` $descriptor_b `,` $matrix_c attr-dict"
        " `:` custom<Factor>(type($descriptor_a)) `,` custom<Factor>(type($descriptor_b))"
        " `,` custom<Sums>(type($matrix_c)) `->` custom<Sums>(type($matrix_d))"
    )
    custom_directives = SHORT_FORMS

    def verify_(self) -> None:
        if self.transpose_a is not None and self.transpose_b is None:
            raise VerifyException("transposeA is supported only with transposeB")
        if self.matrix_c.type != self.matrix_d.type:
            raise VerifyException("C and the result must have one type")
        a, b, c = map(matrix_of, self.operands)
        if {len(each.shape) for each in (a, b, c)} != {2}:
            raise VerifyException("A, B and C must have two dimensions")
        (m, k), (_, n) = shape_of(a), shape_of(b)
        if (shape_of(b), shape_of(c)) != ((k, n), (m, n)):
            raise VerifyException("the shapes of A, B and C must be M x K, K x N and M x N")
        if not any(
            a.element_type in factors and b.element_type in factors and c.element_type in sums
            for factors, sums in _FAMILIES
        ):
            raise VerifyException(
                f"{c.element_type} += {a.element_type} * {b.element_type} is not supported"
            )
        if n not in _COLUMNS:
            raise VerifyException(f"N must be a multiple of 8 up to 256, not {n}")


@irdl_op_definition
class WarpgroupMmaInitAccumulatorOp(IRDLOperation):
    """Zeros."""

    name = "nvgpu.warpgroup.mma.init.accumulator"

    matrix_c = result_def(WarpgroupAccumulatorType)

    assembly_format = "attr-dict `->` custom<Sums>(type($matrix_c))"
    custom_directives = SHORT_FORMS

    def verify_(self) -> None:
        shape = shape_of(matrix_of(self.matrix_c))
        if len(shape) != 2 or shape[0] % ROWS or shape[1] not in _COLUMNS:
            raise VerifyException(
                f"the rows must be a multiple of {ROWS}, and the columns one of 8 up to 256"
            )


@irdl_op_definition
class WarpgroupMmaStoreOp(IRDLOperation):
    """Each thread stores the elements that it holds."""

    name = "nvgpu.warpgroup.mma.store"

    matrix_d = operand_def(WarpgroupAccumulatorType)
    dst_memref = operand_def(MemRefType)
    traits = traits_def(MemoryWriteEffect())

    assembly_format = (
        "$matrix_d `,` $dst_memref attr-dict"
        " `:` custom<Sums>(type($matrix_d)) `to` type($dst_memref)"
    )
    custom_directives = SHORT_FORMS

    def verify_(self) -> None:
        matrix = matrix_of(self.matrix_d)
        if matrix.element_type != f32:
            raise VerifyException("only f32 sums can be stored")
        if len(matrix.shape) != 2 or shape_of(matrix) != shape_of(self.dst_memref.type):
            raise VerifyException("the sums and the memref must have one shape of two dimensions")
