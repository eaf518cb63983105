"""Ops that rearrange the elements of a vector."""

from xdsl.dialects.builtin import DenseArrayBase, VectorType, i64
from xdsl.ir import Attribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.types import bits_of, element_of, shape_of


@irdl_op_definition
class TransposeOp(IRDLOperation):
    name = "vector.transpose"

    vector = operand_def(VectorType)
    permutation = prop_def(DenseArrayBase.constr(i64))
    result = result_def(VectorType)
    traits = traits_def(Pure())

    assembly_format = "$vector `,` $permutation attr-dict `:` type($vector) `to` type($result)"

    def verify_(self) -> None:
        order, shape = self.permutation.get_values(), shape_of(self.vector.type)
        if sorted(order) != list(range(len(shape))):
            raise VerifyException(f"{list(order)} is not a permutation of {len(shape)} dimensions")
        expected = tuple(shape[axis] for axis in order), element_of(self.vector.type)
        if (shape_of(self.result.type), element_of(self.result.type)) != expected:
            raise VerifyException(f"{self.result.type} is not that transpose of {self.vector.type}")


@irdl_op_definition
class BitcastOp(IRDLOperation):
    """The bits of each row as other elements. Element 0 takes the lowest bits."""

    name = "vector.bitcast"

    source = operand_def(VectorType)
    result = result_def(VectorType)
    traits = traits_def(Pure())

    assembly_format = "$source attr-dict `:` type($source) `to` type($result)"

    def verify_(self) -> None:
        source, result = self.source.type, self.result.type
        if _rows_in_bits(source) != _rows_in_bits(result):
            raise VerifyException(f"{source} and {result} differ in their rows, or the rows' bits")


def _rows_in_bits(type: Attribute) -> tuple[int, ...]:
    *outer, last = shape_of(type) or (1,)
    return len(shape_of(type)), *outer, last * bits_of(type)
