"""Ops on matrices that a subgroup holds together: WMMA on NVIDIA and AMD."""

from collections.abc import Sequence
from enum import auto
from typing import ClassVar

from xdsl.dialects.builtin import (
    IndexType,
    IntegerAttr,
    MemRefType,
    UnitAttr,
    VectorType,
    f16,
    f32,
    f64,
    i8,
    i32,
)
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, SpacedOpaqueSyntaxAttribute, SSAValue
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    ParamAttrConstraint,
    ParsePropInAttrDict,
    VarConstraint,
    base,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect, Pure
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from tilewright.dialects.common.shaped import verify_indices
from tilewright.dialects.gpu.attributes import SI8, UI8, MmaMatrixType, Role
from tilewright.dialects.memref import has_unit_last_stride
from tilewright.ir.types import element_of, is_integer, shape_of

MEMORY_ELEMENTS = (i8, i32, f16, f32, f64)
FACTOR_ELEMENTS = (SI8, UI8, f16, f32, f64)
ACCUMULATOR_ELEMENTS = (i32, f16, f32, f64)
CONSTANT_ELEMENTS = (SI8, UI8, i32, f16, f32)

_ELEMENT = VarConstraint("element", AnyAttr())
_MATRIX_OF_ELEMENT = ParamAttrConstraint(MmaMatrixType, (AnyAttr(), _ELEMENT, AnyAttr()))


def matrix_type(value: SSAValue) -> MmaMatrixType:
    """The type of a verified op's matrix operand."""
    assert isinstance(value.type, MmaMatrixType)
    return value.type


def _require_element(what: str, element: Attribute, allowed: tuple[Attribute, ...]) -> None:
    if element not in allowed:
        raise VerifyException(f"{what} must be one of {', '.join(map(str, allowed))}")


def _verify_access(memref: SSAValue, indices: Sequence[SSAValue]) -> None:
    assert isinstance(memref.type, MemRefType)
    element = memref.type.element_type
    if isinstance(element, VectorType) and len(shape_of(element)) == 1:
        element = element_of(element)
    _require_element("the memref's element type", element, MEMORY_ELEMENTS)
    verify_indices(memref.type, indices)
    if not has_unit_last_stride(memref.type):
        raise VerifyException("the memref's last dimension must have stride 1")


@irdl_op_definition
class SubgroupMmaLoadMatrixOp(IRDLOperation):
    """Element [i, j] lies `i * leadDimension + j` elements after the one at the indices.

    With `transpose` it is `j * leadDimension + i`. The memref's own strides play no part in that.
    """

    name = "gpu.subgroup_mma_load_matrix"

    memref = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    lead_dimension = prop_def(IntegerAttr[IndexType], prop_name="leadDimension")
    transpose = opt_prop_def(UnitAttr)
    result = result_def(MmaMatrixType)
    traits = traits_def(MemoryReadEffect())
    irdl_options = (ParsePropInAttrDict(),)

    assembly_format = "$memref `` `[` $indices `]` attr-dict `:` type($memref) `->` type($result)"

    def verify_(self) -> None:
        _verify_access(self.memref, self.indices)


@irdl_op_definition
class SubgroupMmaStoreMatrixOp(IRDLOperation):
    """Addresses memory as the load does."""

    name = "gpu.subgroup_mma_store_matrix"

    value = operand_def(MmaMatrixType)
    memref = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    lead_dimension = prop_def(IntegerAttr[IndexType], prop_name="leadDimension")
    transpose = opt_prop_def(UnitAttr)
    traits = traits_def(MemoryWriteEffect())
    irdl_options = (ParsePropInAttrDict(),)

    assembly_format = (
        "$value `,` $memref `` `[` $indices `]` attr-dict `:` type($value) `,` type($memref)"
    )

    def verify_(self) -> None:
        _verify_access(self.memref, self.indices)
        matrix = matrix_type(self.value)
        _require_element("the element type", matrix.element_type, (SI8, UI8, *ACCUMULATOR_ELEMENTS))
        if matrix.role != Role.C:
            raise VerifyException('only a "COp" matrix can be stored')


@irdl_op_definition
class SubgroupMmaComputeOp(IRDLOperation):
    """`a @ b + c`. The transpose flags only repeat how `a` and `b` were loaded."""

    name = "gpu.subgroup_mma_compute"

    C: ClassVar = VarConstraint("C", base(MmaMatrixType))

    a = operand_def(MmaMatrixType)
    b = operand_def(MmaMatrixType)
    c = operand_def(C)
    a_transpose = opt_prop_def(UnitAttr)
    b_transpose = opt_prop_def(UnitAttr)
    result = result_def(C)
    traits = traits_def(Pure())
    irdl_options = (ParsePropInAttrDict(),)

    assembly_format = "$a `,` $b `,` $c attr-dict `:` type($a) `,` type($b) `->` type($result)"

    def verify_(self) -> None:
        a, b, c = map(matrix_type, self.operands)
        if (a.role, b.role, c.role) != tuple(Role):
            raise VerifyException('the operands must be an "AOp", a "BOp" and a "COp", in order')
        _require_element("A's element type", a.element_type, FACTOR_ELEMENTS)
        _require_element("B's element type", b.element_type, FACTOR_ELEMENTS)
        _require_element("C's element type", c.element_type, ACCUMULATOR_ELEMENTS)
        if a.shape[1] != b.shape[0] or c.shape != (a.shape[0], b.shape[1]):
            raise VerifyException("the shapes must be MxK, KxN and MxN")


@irdl_op_definition
class SubgroupMmaConstantMatrixOp(IRDLOperation):
    name = "gpu.subgroup_mma_constant_matrix"

    value = operand_def(_ELEMENT)
    result = result_def(_MATRIX_OF_ELEMENT)
    traits = traits_def(Pure())

    assembly_format = "$value attr-dict `:` type($result)"

    def verify_(self) -> None:
        _require_element("the element type", self.value.type, CONSTANT_ELEMENTS)


class Elementwise(StrEnum):
    """`maxf` and `minf` give NaN if either operand is NaN."""

    ADDF = auto()
    MULF = auto()
    SUBF = auto()
    MAXF = auto()
    MINF = auto()
    DIVF = auto()
    ADDI = auto()
    MULI = auto()
    SUBI = auto()
    DIVS = auto()
    DIVU = auto()
    NEGATEF = auto()
    NEGATES = auto()
    EXTF = auto()

    @property
    def arity(self) -> int:
        return 1 if self in (Elementwise.NEGATEF, Elementwise.NEGATES, Elementwise.EXTF) else 2

    @property
    def is_on_floats(self) -> bool:
        return str(self).endswith("f")


@irdl_attr_definition
class ElementwiseAttr(EnumAttribute[Elementwise], SpacedOpaqueSyntaxAttribute):
    name = "gpu.mma_element_wise"


@irdl_op_definition
class SubgroupMmaElementwiseOp(IRDLOperation):
    name = "gpu.subgroup_mma_elementwise"

    args = var_operand_def(MmaMatrixType)
    kind = prop_def(ElementwiseAttr, prop_name="opType")
    result = result_def(MmaMatrixType)
    traits = traits_def(Pure())

    assembly_format = "$opType $args attr-dict `:` functional-type($args, $result)"

    def verify_(self) -> None:
        kind = self.kind.data
        if len(self.args) != kind.arity:
            raise VerifyException(f"{kind.value} takes {kind.arity} operand(s)")
        for arg in map(matrix_type, self.args):
            if arg.shape != self.result.type.shape:
                raise VerifyException("the operands and the result must have one shape")
            if is_integer(arg.element_type) == kind.is_on_floats:
                raise VerifyException(f"{kind.value} does not apply to {arg.element_type}")


@irdl_op_definition
class SubgroupMmaExtractThreadLocalOp(IRDLOperation):
    """One of the elements that this lane holds."""

    name = "gpu.subgroup_mma_extract_thread_local"

    matrix = operand_def(_MATRIX_OF_ELEMENT)
    indices = var_operand_def(IndexType)
    result = result_def(_ELEMENT)
    traits = traits_def(Pure())

    assembly_format = "$matrix `` `[` $indices `]` attr-dict `:` type($matrix) `->` type($result)"


@irdl_op_definition
class SubgroupMmaInsertThreadLocalOp(IRDLOperation):
    name = "gpu.subgroup_mma_insert_thread_local"

    value = operand_def(_ELEMENT)
    matrix = operand_def(_MATRIX_OF_ELEMENT)
    indices = var_operand_def(IndexType)
    result = result_def(MmaMatrixType)
    traits = traits_def(Pure())

    assembly_format = (
        "$value `,` $matrix `` `[` $indices `]` attr-dict"
        " `:` type($value) `,` type($matrix) `->` type($result)"
    )
