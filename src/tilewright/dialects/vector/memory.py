"""Vector loads and stores. Unlike xDSL's, these say what they do to memory."""

from xdsl.dialects.builtin import BoolAttr, IndexType, MemRefType, VectorType
from xdsl.ir import Attribute
from xdsl.irdl import (
    IRDLOperation,
    ParsePropInAttrDict,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.types import element_of, shape_of


def _verify_access(base: Attribute, indices: int, vector: Attribute) -> None:
    if element_of(base) not in (vector, element_of(vector)):
        raise VerifyException(f"{base} and {vector} differ in element type")
    if indices != len(shape_of(base)):
        raise VerifyException("expected an index for each dimension")


@irdl_op_definition
class LoadOp(IRDLOperation):
    name = "vector.load"

    base = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    result = result_def(VectorType)
    nontemporal = opt_prop_def(BoolAttr)
    traits = traits_def(MemoryReadEffect())

    irdl_options = (ParsePropInAttrDict(),)
    assembly_format = "$base `[` $indices `]` attr-dict `:` type($base) `,` type($result)"

    def verify_(self) -> None:
        _verify_access(self.base.type, len(self.indices), self.result.type)


@irdl_op_definition
class StoreOp(IRDLOperation):
    name = "vector.store"

    vector = operand_def(VectorType)
    base = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    nontemporal = opt_prop_def(BoolAttr)
    traits = traits_def(MemoryWriteEffect())

    irdl_options = (ParsePropInAttrDict(),)
    assembly_format = (
        "$vector `,` $base `[` $indices `]` attr-dict `:` type($base) `,` type($vector)"
    )

    def verify_(self) -> None:
        _verify_access(self.base.type, len(self.indices), self.vector.type)
