"""Combining the elements of one vector."""

from typing import ClassVar

from xdsl.dialects.builtin import I64, BoolAttr, DenseArrayBase, IntegerAttr, VectorType, i1, i64
from xdsl.ir import Attribute
from xdsl.irdl import (
    AnyAttr,
    ParsePropInAttrDict,
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    result_def,
)
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.elementwise import NO_FASTMATH, FastMathFlagsAttr
from tilewright.dialects.vector.attributes import CombiningKindAttr
from tilewright.dialects.vector.shapes import (
    RANKED,
    dims_of,
    rank_of,
    require_type,
    vector_or_scalar,
)
from tilewright.dialects.vector.traits import MaskableOp, PureOp
from tilewright.ir.types import element_of, require_same_element, shape_of, with_element


@irdl_op_definition
class ReductionOp(PureOp, MaskableOp):
    name = "vector.reduction"
    T: ClassVar = VarConstraint("T", AnyAttr())

    vector = operand_def(VectorType)
    acc = opt_operand_def(T)
    dest = result_def(T)
    kind = prop_def(CombiningKindAttr)
    fastmath = prop_def(FastMathFlagsAttr, default_value=NO_FASTMATH)

    assembly_format = (
        "$kind `,` $vector (`,` $acc^)? (`fastmath` `` $fastmath^)? attr-dict"
        " `:` type($vector) `into` type($dest)"
    )

    def expected_mask_type(self) -> Attribute:
        return with_element(self.vector.type, i1)

    def verify_(self) -> None:
        require_same_element(self.vector.type, self.dest.type)
        if rank_of(self.vector.type) > 1:
            raise VerifyException(f"expected a vector of rank 0 or 1, but got {self.vector.type}")
        if element_of(self.dest.type) != self.dest.type:
            raise VerifyException(f"expected a scalar result, but got {self.dest.type}")
        self.kind.require_element(self.dest.type)


@irdl_op_definition
class MultiDimReductionOp(PureOp, MaskableOp):
    name = "vector.multi_reduction"
    T: ClassVar = VarConstraint("T", AnyAttr())

    source = operand_def(RANKED)
    acc = operand_def(T)
    dest = result_def(T)
    kind = prop_def(CombiningKindAttr)
    reduction_dims = prop_def(DenseArrayBase.constr(i64))

    assembly_format = (
        "$kind `,` $source `,` $acc attr-dict $reduction_dims `:` type($source) `to` type($dest)"
    )

    def expected_mask_type(self) -> Attribute:
        return with_element(self.source.type, i1)

    def verify_(self) -> None:
        source, reduced = self.source.type, self.reduction_dims.get_values()
        kept = tuple(dim for axis, dim in enumerate(dims_of(source)) if axis not in reduced)
        require_type("the result", self.dest.type, vector_or_scalar(element_of(source), kept))


@irdl_op_definition
class ScanOp(PureOp):
    """The running reduction along one dimension, and its last value."""

    name = "vector.scan"
    SOURCE: ClassVar = VarConstraint("SOURCE", RANKED)
    INITIAL: ClassVar = VarConstraint("INITIAL", base(VectorType))

    source = operand_def(SOURCE)
    initial_value = operand_def(INITIAL)
    dest = result_def(SOURCE)
    accumulated_value = result_def(INITIAL)
    inclusive = prop_def(BoolAttr)
    kind = prop_def(CombiningKindAttr)
    reduction_dim = prop_def(IntegerAttr[I64])

    irdl_options = (ParsePropInAttrDict(),)
    assembly_format = (
        "$kind `,` $source `,` $initial_value attr-dict `:` type($source) `,` type($initial_value)"
    )

    def verify_(self) -> None:
        shape, axis = shape_of(self.source.type), self.reduction_dim.value.data
        if not 0 <= axis < len(shape):
            raise VerifyException(f"{self.source.type} has no dimension {axis}")
        if shape_of(self.initial_value.type) != shape[:axis] + shape[axis + 1 :]:
            raise VerifyException(
                f"{self.initial_value.type} is not {self.source.type} without dimension {axis}"
            )
        self.kind.require_element(self.source.type)
