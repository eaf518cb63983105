"""The same elements under another type."""

from xdsl.dialects.builtin import (
    DenseArrayBase,
    TensorType,
    i64,
)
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

from tilewright.dialects.common.elementwise import PURE
from tilewright.dialects.common.shaped import (
    COLLAPSE_SYNTAX,
    EXPAND_SYNTAX,
    Regrouping,
    verify_mixed,
)
from tilewright.dialects.tensor.elements import ANY_TENSOR
from tilewright.ir.layouts import may_be_equal
from tilewright.ir.types import INDEX, element_of, require_same_element, shape_of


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
            are_ranked and not may_be_equal(shape_of(source), shape_of(dest))
        ):
            raise VerifyException(f"{source} cannot be cast to {dest}")


class _Regrouping(Regrouping):
    result = result_def(TensorType)

    def verify_groups(self, collapsed: Attribute, expanded: Attribute) -> None:
        require_same_element(collapsed, expanded)
        super().verify_groups(collapsed, expanded)


@irdl_op_definition
class CollapseShapeOp(_Regrouping):
    name = "tensor.collapse_shape"
    src = operand_def(TensorType)
    assembly_format = COLLAPSE_SYNTAX.replace("$source", "$src")

    def verify_(self) -> None:
        self.verify_groups(self.result.type, self.src.type)


@irdl_op_definition
class ExpandShapeOp(_Regrouping):
    name = "tensor.expand_shape"
    src = operand_def(TensorType)
    output_shape = var_operand_def(INDEX)
    static_output_shape = prop_def(DenseArrayBase.constr(i64))
    assembly_format = EXPAND_SYNTAX.replace("$source", "$src")

    def verify_(self) -> None:
        self.verify_groups(self.src.type, self.result.type)
        sizes = verify_mixed(self.static_output_shape, self.output_shape)
        if not may_be_equal(sizes, shape_of(self.result.type)):
            raise VerifyException(f"the output shape does not agree with {self.result.type}")


OPS: list[type[Operation]] = [CastOp, CollapseShapeOp, ExpandShapeOp]
