"""What threads do together inside a kernel."""

from enum import auto
from typing import ClassVar

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AnyFloat,
    IndexType,
    IntegerType,
    MemRefType,
    StringAttr,
    VectorType,
    i1,
    i8,
    i32,
)
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, SpacedOpaqueSyntaxAttribute
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    VarConstraint,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import MemoryWriteEffect, Pure
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from tilewright.dialects.gpu.attributes import AddressSpace, AddressSpaceAttr
from tilewright.ir.types import element_of, is_scalable, shape_of


@irdl_op_definition
class BarrierOp(IRDLOperation):
    """Its effects are unknown on purpose: no memory access may move across it."""

    name = "gpu.barrier"

    assembly_format = "attr-dict"


def lane_element(type: Attribute) -> Attribute:
    """The element of a type that lanes can pass to each other. Any other type is refused."""
    if isinstance(type, VectorType) and len(type.shape) == 1 and not is_scalable(type):
        type = element_of(type)
    if not isinstance(type, IntegerType | AnyFloat):
        raise VerifyException("expected an integer, a float, or a fixed 1-D vector of them")
    return type


class ShuffleMode(StrEnum):
    XOR = auto()
    UP = auto()
    DOWN = auto()
    IDX = auto()


@irdl_attr_definition
class ShuffleModeAttr(EnumAttribute[ShuffleMode], SpacedOpaqueSyntaxAttribute):
    name = "gpu.shuffle_mode"


@irdl_op_definition
class ShuffleOp(IRDLOperation):
    """Another lane's value, and whether that lane is among the first `width`."""

    name = "gpu.shuffle"

    T: ClassVar = VarConstraint("T", AnyAttr())

    value = operand_def(T)
    offset = operand_def(i32)
    width = operand_def(i32)
    mode = prop_def(ShuffleModeAttr)
    result = result_def(T)
    valid = result_def(i1)
    traits = traits_def(Pure())

    assembly_format = "$mode $value `,` $offset `,` $width attr-dict `:` type($value)"

    def verify_(self) -> None:
        lane_element(self.value.type)


@irdl_op_definition
class PrintfOp(IRDLOperation):
    name = "gpu.printf"

    args = var_operand_def()
    format = prop_def(StringAttr)
    traits = traits_def(MemoryWriteEffect())

    assembly_format = "$format attr-dict (`,` $args^ `:` type($args))?"

    def verify_(self) -> None:
        if not all(isinstance(arg.type, IntegerType | IndexType | AnyFloat) for arg in self.args):
            raise VerifyException("only integers, indices and floats can be printed")


@irdl_op_definition
class DynamicSharedMemoryOp(IRDLOperation):
    """The bytes that the launch asked for with `dynamic_shared_memory_size`."""

    name = "gpu.dynamic_shared_memory"

    result = result_def(MemRefType)
    traits = traits_def(Pure())

    assembly_format = "attr-dict `:` type($result)"

    def verify_(self) -> None:
        type = self.result.type
        is_workgroup = type.memory_space == AddressSpaceAttr(AddressSpace.WORKGROUP)
        if shape_of(type) != (DYNAMIC_INDEX,) or type.element_type != i8 or not is_workgroup:
            raise VerifyException("expected memref<?xi8, #gpu.address_space<workgroup>>")
