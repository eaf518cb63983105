"""Ops that rearrange the elements of a vector."""

from math import prod
from typing import ClassVar, Self

from xdsl.dialects.builtin import DenseArrayBase, VectorType, i64
from xdsl.ir import Attribute
from xdsl.irdl import (
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import (
    assemble,
    parse_operands,
    print_attributes,
    write,
)
from tilewright.dialects.vector.elements import POISON_INDEX
from tilewright.dialects.vector.shapes import (
    FIXED,
    RANKED,
    Dim,
    dims_of,
    parse_vector_type,
    require_type,
    vector_of,
)
from tilewright.dialects.vector.traits import PureOp
from tilewright.ir.types import bits_of, element_of, require_same_element, shape_of


@irdl_op_definition
class TransposeOp(PureOp):
    name = "vector.transpose"

    vector = operand_def(VectorType)
    permutation = prop_def(DenseArrayBase.constr(i64))
    result = result_def(VectorType)

    assembly_format = "$vector `,` $permutation attr-dict `:` type($vector) `to` type($result)"

    def verify_(self) -> None:
        order, shape = self.permutation.get_values(), shape_of(self.vector.type)
        if sorted(order) != list(range(len(shape))):
            raise VerifyException(f"{list(order)} is not a permutation of {len(shape)} dimensions")
        expected = tuple(shape[axis] for axis in order), element_of(self.vector.type)
        if (shape_of(self.result.type), element_of(self.result.type)) != expected:
            raise VerifyException(f"{self.result.type} is not that transpose of {self.vector.type}")


class _Cast(PureOp):
    source = operand_def(VectorType)
    result = result_def(VectorType)

    assembly_format = "$source attr-dict `:` type($source) `to` type($result)"


@irdl_op_definition
class ShapeCastOp(_Cast):
    """The same elements, in row-major order, in another shape."""

    name = "vector.shape_cast"

    def verify_(self) -> None:
        source, result = self.source.type, self.result.type
        require_same_element(source, result)
        if _element_count(source) != _element_count(result):
            raise VerifyException(f"{source} and {result} differ in their number of elements")


def _element_count(type: Attribute) -> tuple[int, int]:
    """A factor, and the power of vscale."""
    return prod(shape_of(type)), sum(dim.scalable for dim in dims_of(type))


@irdl_op_definition
class BitCastOp(_Cast):
    """The bits of each row as other elements. Element 0 takes the lowest bits."""

    name = "vector.bitcast"

    def verify_(self) -> None:
        source, result = self.source.type, self.result.type
        if _rows_in_bits(source) != _rows_in_bits(result):
            raise VerifyException(f"{source} and {result} differ in their rows, or the rows' bits")


def _rows_in_bits(type: Attribute) -> tuple[int, ...]:
    *outer, last = shape_of(type) or (1,)
    return len(shape_of(type)), *outer, last * bits_of(type)


@irdl_op_definition
class ShuffleOp(PureOp):
    """Picks along the first dimension, numbered through v1 and then v2."""

    name = "vector.shuffle"

    v1 = operand_def(FIXED)
    v2 = operand_def(FIXED)
    mask = prop_def(DenseArrayBase.constr(i64))
    result = result_def(RANKED)

    def verify_(self) -> None:
        first, second, picks = self.v1.type, self.v2.type, self.mask.get_values()
        require_same_element(first, second)
        shapes = shape_of(first), shape_of(second)
        if len(shapes[0]) != len(shapes[1]) or shapes[0][1:] != shapes[1][1:]:
            raise VerifyException(f"{first} and {second} may differ only in their first dimension")
        if not picks:
            raise VerifyException("the mask is empty")
        choices = sum(shape[0] if shape else 1 for shape in shapes)
        for pick in min(picks), max(picks):
            if not POISON_INDEX <= pick < choices:
                raise VerifyException(f"mask index {pick} is outside the {choices} choices")
        require_type("the result", self.result.type, _shuffled(first, len(picks)))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parse_operands(parser)
        picks = parser.parse_comma_separated_list(
            parser.Delimiter.SQUARE, lambda: parser.parse_integer(allow_boolean=False)
        )
        if not picks or max(map(abs, picks)) >> 63:
            parser.raise_error("expected a mask of one or more 64-bit integers")
        attributes = {
            **parser.parse_optional_attr_dict(),
            "mask": DenseArrayBase.from_list(i64, picks),
        }
        types = parse_vector_type(parser, ":"), parse_vector_type(parser, ",")
        values = parser.resolve_operands(operands, types, parser.pos)
        return assemble(cls, values, [_shuffled(types[0], len(picks))], attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.operands, f" {list(self.mask.get_values())}")
        print_attributes(printer, self, elide=["mask"])
        write(printer, " : ", self.operand_types)


def _shuffled(type: Attribute, picks: int) -> Attribute:
    return VectorType(element_of(type), (picks, *shape_of(type)[1:]))


def interleaved(type: Attribute) -> Attribute:
    """The type with its last dimension doubled."""
    *outer, last = dims_of(type) or (Dim(1),)
    return vector_of(element_of(type), (*outer, last._replace(size=2 * last.size)))


@irdl_op_definition
class InterleaveOp(PureOp):
    """Along the last dimension: lhs[0], rhs[0], lhs[1], rhs[1] and so on."""

    name = "vector.interleave"
    T: ClassVar = VarConstraint("T", base(VectorType))

    lhs = operand_def(T)
    rhs = operand_def(T)
    result = result_def(RANKED)

    assembly_format = "$lhs `,` $rhs attr-dict `:` type($lhs) `->` type($result)"

    def verify_(self) -> None:
        require_type("the result", self.result.type, interleaved(self.lhs.type))


@irdl_op_definition
class DeinterleaveOp(PureOp):
    """The even and the odd elements of the last dimension."""

    name = "vector.deinterleave"
    T: ClassVar = VarConstraint("T", RANKED)

    source = operand_def(RANKED)
    res1 = result_def(T)
    res2 = result_def(T)

    assembly_format = "$source attr-dict `:` type($source) `->` type($res1)"

    def verify_(self) -> None:
        require_type("the source", self.source.type, interleaved(self.res1.type))
