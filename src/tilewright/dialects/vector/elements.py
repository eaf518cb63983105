"""Making vectors from elements or rows, and taking them apart."""

from math import prod
from typing import ClassVar, Self

from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, IndexType, VectorType, i64
from xdsl.dialects.utils import DynamicIndexList, get_dynamic_index_list, verify_dynamic_index_list
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    var_operand_def,
    var_result_def,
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
from tilewright.dialects.vector.shapes import (
    FIXED,
    Dim,
    Where,
    dims_of,
    parse_vector_type,
    rank_of,
    vector_or_scalar,
)
from tilewright.dialects.vector.traits import PureOp
from tilewright.ir.types import INDEX, element_of, require_same_element, shape_of

POISON_INDEX = -1
"""As a position or in a shuffle's mask, this selects poison."""


@irdl_op_definition
class BroadcastOp(PureOp):
    name = "vector.broadcast"

    source = operand_def()
    vector = result_def(VectorType)

    assembly_format = "$source attr-dict `:` type($source) `to` type($vector)"

    def verify_(self) -> None:
        source, result = self.source.type, self.vector.type
        if source == element_of(result):
            return
        require_same_element(source, result)
        if not isinstance(source, VectorType):
            raise VerifyException(f"expected a scalar or a vector, but got {source}")
        if rank_of(source) > rank_of(result):
            raise VerifyException(f"{source} has a higher rank than {result}")
        for old, new in zip(reversed(dims_of(source)), reversed(dims_of(result)), strict=False):
            if old not in (new, Dim(1)):
                raise VerifyException(f"cannot stretch a dimension of {old} to {new}")


class _AtPosition(PureOp):
    """The position indexes the leading dimensions. Operands stand in for its `DYNAMIC_INDEX`es."""

    static_position = prop_def(DenseArrayBase.constr(i64))
    custom_directives = (DynamicIndexList,)

    def get_mixed_position(self) -> list[SSAValue | int]:
        static = self.static_position.get_values()
        return get_dynamic_index_list(static, self._dynamic_position(), DYNAMIC_INDEX)

    def _dynamic_position(self) -> tuple[SSAValue, ...]:
        raise NotImplementedError

    def _verify_position(self, part: Attribute, whole: Attribute) -> None:
        require_same_element(part, whole)
        if isinstance(part, VectorType) and not rank_of(part):
            raise VerifyException(f"expected a scalar in place of {part}")
        if not isinstance(part, VectorType) and part != element_of(whole):
            raise VerifyException(f"expected a scalar or a vector, but got {part}")
        position, shape = self.static_position.get_values(), shape_of(whole)
        verify_dynamic_index_list(position, self._dynamic_position(), DYNAMIC_INDEX)
        if len(position) > len(shape):
            raise VerifyException(f"the position has more indices than {whole} has dimensions")
        for index, size in zip(position, shape, strict=False):
            if not POISON_INDEX <= index < size and index != DYNAMIC_INDEX:
                raise VerifyException(f"index {index} is outside a dimension of {size}")


@irdl_op_definition
class ExtractOp(_AtPosition):
    name = "vector.extract"

    vector = operand_def(VectorType)
    dynamic_position = var_operand_def(IndexType)
    result = result_def()

    assembly_format = (
        "$vector `` custom<DynamicIndexList>($dynamic_position, $static_position) attr-dict"
        " `:` type($result) `from` type($vector)"
    )

    def _dynamic_position(self) -> tuple[SSAValue, ...]:
        return self.dynamic_position

    def verify_(self) -> None:
        whole, part = self.vector.type, self.result.type
        self._verify_position(part, whole)
        rest, actual = dims_of(whole)[len(self.static_position) :], dims_of(part)
        # MLIR lets a scalar and a vector of one element stand for each other.
        one_element = [dim.size for dim in rest + actual] == [1]
        if (actual != rest and not one_element) or not (actual or part == element_of(whole)):
            expected = vector_or_scalar(element_of(whole), rest)
            raise VerifyException(f"expected the result to be {expected}, but it is {part}")


@irdl_op_definition
class InsertOp(_AtPosition):
    name = "vector.insert"
    T: ClassVar = VarConstraint("T", base(VectorType))

    source = operand_def()
    dest = operand_def(T)
    dynamic_position = var_operand_def(IndexType)
    result = result_def(T)

    assembly_format = (
        "$source `,` $dest custom<DynamicIndexList>($dynamic_position, $static_position) attr-dict"
        " `:` type($source) `into` type($dest)"
    )

    def _dynamic_position(self) -> tuple[SSAValue, ...]:
        return self.dynamic_position

    def verify_(self) -> None:
        whole, part = self.dest.type, self.source.type
        self._verify_position(part, whole)
        if len(self.static_position) + rank_of(part) != rank_of(whole):
            raise VerifyException(f"{part} does not have the rank of that position in {whole}")


def _verify_elements(types: tuple[Attribute, ...], vector: Attribute) -> None:
    count, element = prod(shape_of(vector)), element_of(vector)
    if len(types) != count or any(type != element for type in types):
        raise VerifyException(f"expected {count} values of type {element} for {vector}")


@irdl_op_definition
class FromElementsOp(PureOp):
    name = "vector.from_elements"

    elements = var_operand_def()
    dest = result_def(FIXED)

    def verify_(self) -> None:
        _verify_elements(tuple(self.operand_types), self.dest.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parse_operands(parser)
        attributes = parser.parse_optional_attr_dict()
        type = parse_vector_type(parser, ":")
        elements = [parser.resolve_operand(operand, type.element_type) for operand in operands]
        return assemble(cls, [elements], [type], attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.elements)
        print_attributes(printer, self)
        write(printer, " : ", self.dest.type)


_MAX_RESULTS = 1 << 20


@irdl_op_definition
class ToElementsOp(PureOp):
    name = "vector.to_elements"

    source = operand_def(VectorType)
    elements = var_result_def()

    def verify_(self) -> None:
        _verify_elements(tuple(self.result_types), self.source.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operand = parser.parse_unresolved_operand()
        attributes = parser.parse_optional_attr_dict()
        type = parse_vector_type(parser, ":")
        if (count := prod(type.get_shape())) > _MAX_RESULTS:
            parser.raise_error(f"{type} has more than {_MAX_RESULTS} elements")
        source = parser.resolve_operand(operand, type)
        return assemble(cls, [source], [[type.element_type] * count], attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.source)
        print_attributes(printer, self)
        write(printer, " : ", self.source.type)


@irdl_op_definition
class StepOp(PureOp):
    """0, 1, 2 and so on."""

    name = "vector.step"

    result = result_def(
        Where("a 1-D vector of indices", lambda t: rank_of(t) == 1 and element_of(t) == INDEX)
    )

    assembly_format = "attr-dict `:` type($result)"


@irdl_op_definition
class VectorScaleOp(PureOp):
    """The factor by which scalable dimensions exceed their written size."""

    name = "vector.vscale"

    result = result_def(INDEX)

    assembly_format = "attr-dict"
