"""The same elements under another type."""

from math import prod

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    I64,
    ArrayAttr,
    DenseArrayBase,
    IntegerAttr,
    TensorType,
    i64,
)
from xdsl.dialects.utils import DynamicIndexList, verify_dynamic_index_list
from xdsl.ir import Attribute, Operation
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    var_operand_def,
)
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.elementwise import PURE
from tilewright.dialects.tensor.elements import ANY_TENSOR
from tilewright.dialects.types import INDEX, element_of, shape_of


def _may_be_equal(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(a == b or DYNAMIC_INDEX in (a, b) for a, b in pairs)


@irdl_op_definition
class CastOp(IRDLOperation):
    name = "tensor.cast"
    source = operand_def(ANY_TENSOR)
    dest = result_def(ANY_TENSOR)
    traits = PURE
    assembly_format = "$source attr-dict `:` type($source) `to` type($dest)"

    def verify_(self) -> None:
        source, dest = self.source.type, self.dest.type
        are_ranked = isinstance(source, TensorType) and isinstance(dest, TensorType)
        if element_of(source) != element_of(dest) or (
            are_ranked and not _may_be_equal(shape_of(source), shape_of(dest))
        ):
            raise VerifyException(f"{source} cannot be cast to {dest}")


class _Regrouping(IRDLOperation):
    reassociation = prop_def(ArrayAttr[ArrayAttr[IntegerAttr[I64]]])
    result = result_def(TensorType)
    traits = PURE

    def verify_groups(self, collapsed: Attribute, expanded: Attribute) -> None:
        groups = [[axis.value.data for axis in group] for group in self.reassociation]
        shape, axes = shape_of(expanded), [axis for group in groups for axis in group]
        if not all(groups) or (groups and axes != list(range(len(shape)))):
            raise VerifyException(f"the groups must hold each dimension of {expanded}, in order")
        grouped = [[shape[axis] for axis in group] for group in groups]
        sizes = tuple(DYNAMIC_INDEX if DYNAMIC_INDEX in each else prod(each) for each in grouped)
        if (
            element_of(collapsed) != element_of(expanded)
            or sizes != shape_of(collapsed)
            or (not groups and set(shape) - {1})
        ):
            raise VerifyException(f"these groups do not collapse {expanded} to {collapsed}")


@irdl_op_definition
class CollapseShapeOp(_Regrouping):
    name = "tensor.collapse_shape"
    src = operand_def(TensorType)
    assembly_format = "$src $reassociation attr-dict `:` type($src) `into` type($result)"

    def verify_(self) -> None:
        self.verify_groups(self.result.type, self.src.type)


@irdl_op_definition
class ExpandShapeOp(_Regrouping):
    name = "tensor.expand_shape"
    src = operand_def(TensorType)
    output_shape = var_operand_def(INDEX)
    static_output_shape = prop_def(DenseArrayBase.constr(i64))
    custom_directives = (DynamicIndexList,)
    assembly_format = (
        "$src $reassociation `output_shape`"
        " custom<DynamicIndexList>($output_shape, $static_output_shape)"
        " attr-dict `:` type($src) `into` type($result)"
    )

    def verify_(self) -> None:
        self.verify_groups(self.src.type, self.result.type)
        sizes = tuple(self.static_output_shape.get_values())
        verify_dynamic_index_list(sizes, self.output_shape, DYNAMIC_INDEX)
        if not _may_be_equal(sizes, shape_of(self.result.type)):
            raise VerifyException(f"the output shape does not agree with {self.result.type}")


OPS: list[type[Operation]] = [CastOp, CollapseShapeOp, ExpandShapeOp]
