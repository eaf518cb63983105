"""Tensors whose elements a region computes from their indices."""

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX as DYNAMIC,
    DenseArrayBase,
    TensorType,
    UnitAttr,
    i64,
)
from xdsl.dialects.utils import DynamicIndexList
from xdsl.ir import Attribute, Operation, Region
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    var_operand_def,
)
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.shaped import verify_dynamic_sizes, verify_mixed
from tilewright.dialects.scf.regions import (
    RECURSIVE_EFFECTS,
    TERMINATOR,
    verify_parent,
    verify_region,
)
from tilewright.ir.layouts import plus
from tilewright.ir.types import INDEX, element_of, require_same_element, shape_of


@irdl_op_definition
class YieldOp(IRDLOperation):
    name = "tensor.yield"
    value = operand_def()
    traits = TERMINATOR
    assembly_format = "$value attr-dict `:` type($value)"

    def verify_(self) -> None:
        verify_parent(self, GenerateOp.name, PadOp.name)


def _verify_body(body: Region, type: Attribute) -> None:
    verify_region(body, [INDEX] * len(shape_of(type)), [element_of(type)], YieldOp)


@irdl_op_definition
class GenerateOp(IRDLOperation):
    name = "tensor.generate"
    sizes = var_operand_def(INDEX)
    result = result_def(TensorType)
    body = region_def()
    traits = RECURSIVE_EFFECTS
    assembly_format = "$sizes $body attr-dict `:` type($result)"

    def verify_(self) -> None:
        verify_dynamic_sizes(self.result.type, self.sizes)
        _verify_body(self.body, self.result.type)


@irdl_op_definition
class PadOp(IRDLOperation):
    """The source, with `low` elements before it and `high` after it in each dimension."""

    name = "tensor.pad"
    source = operand_def(TensorType)
    low = var_operand_def(INDEX)
    high = var_operand_def(INDEX)
    static_low = prop_def(DenseArrayBase.constr(i64))
    static_high = prop_def(DenseArrayBase.constr(i64))
    nofold = opt_prop_def(UnitAttr)
    result = result_def(TensorType)
    body = region_def()
    traits = RECURSIVE_EFFECTS
    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    custom_directives = (DynamicIndexList,)
    assembly_format = (
        "$source (`nofold` $nofold^)? `low` `` custom<DynamicIndexList>($low, $static_low)"
        " `high` `` custom<DynamicIndexList>($high, $static_high)"
        " $body attr-dict `:` type($source) `to` type($result)"
    )

    def verify_(self) -> None:
        source, result = self.source.type, self.result.type
        require_same_element(source, result)
        low, high = (
            verify_mixed(self.static_low, self.low),
            verify_mixed(self.static_high, self.high),
        )
        if not len(low) == len(high) == len(shape_of(source)) == len(shape_of(result)):
            raise VerifyException(f"the padding and the result must have the rank of {source}")
        sizes = map(plus, shape_of(source), map(plus, low, high))
        if any(a not in (b, DYNAMIC) for a, b in zip(sizes, shape_of(result), strict=True)):
            raise VerifyException(f"this padding of {source} cannot have type {result}")
        _verify_body(self.body, result)


OPS: list[type[Operation]] = [GenerateOp, PadOp, YieldOp]
