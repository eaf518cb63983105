"""Arithmetic on indices."""

from typing import Self

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AffineMapAttr,
    BoolAttr,
    DenseArrayBase,
    UnitAttr,
    i64,
)
from xdsl.dialects.utils import parse_dynamic_index_list_without_types
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    base,
    eq,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.affine.roles import Role, quick_roles, verify_count
from tilewright.dialects.affine.text import parse_applied, print_applied
from tilewright.dialects.common.elementwise import PURE
from tilewright.dialects.common.shaped import mixed, verify_mixed
from tilewright.dialects.common.syntax import (
    assemble,
    parse_indices,
    parse_types,
    print_attributes,
    write,
)
from tilewright.ir.types import INDEX


class _Application(IRDLOperation):
    map = prop_def(AffineMapAttr)
    arguments = var_operand_def(INDEX)
    result = result_def(INDEX)
    traits = PURE

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        map, operands = parse_applied(parser)
        return assemble(cls, [operands], [INDEX], parser.parse_optional_attr_dict() | {"map": map})

    def print(self, printer: Printer) -> None:
        print_applied(printer, self.map, self.arguments)
        print_attributes(printer, self, ["map"])


@irdl_op_definition
class ApplyOp(_Application):
    name = "affine.apply"

    def verify_(self) -> None:
        map = self.map.data
        verify_count(self.arguments, map.num_dims, map.num_symbols)
        if len(map.results) != 1:
            raise VerifyException("the map must have one result")
        if Role.DIMENSION in quick_roles(self, self.arguments[map.num_dims :]):
            raise VerifyException("a dimension cannot be used as a symbol")


class _Extremum(_Application):
    def verify_(self) -> None:
        verify_count(self.arguments, self.map.data.num_dims, self.map.data.num_symbols)
        if not self.map.data.results:
            raise VerifyException("the map must have at least one result")


@irdl_op_definition
class MinOp(_Extremum):
    name = "affine.min"


@irdl_op_definition
class MaxOp(_Extremum):
    name = "affine.max"


class _WithBasis(IRDLOperation):
    """The basis has a size for each index, but may leave out the outermost."""

    dynamic_basis = var_operand_def(INDEX)
    static_basis = prop_def(DenseArrayBase.constr(i64))
    traits = PURE

    def verify_basis(self, indices: int) -> list[int]:
        basis = verify_mixed(self.static_basis, self.dynamic_basis)
        if indices - len(basis) not in (0, 1):
            raise VerifyException("expected a basis element for each index but perhaps the first")
        return basis

    def print_basis(self, printer: Printer, keyword: str) -> None:
        write(printer, f" {keyword} (", mixed(self.static_basis, self.dynamic_basis), ")")
        print_attributes(printer, self, self.properties)
        write(printer, " : ", self.result_types)


def _parse_basis(parser: Parser, keyword: str) -> tuple[list[SSAValue], dict[str, Attribute]]:
    parser.parse_keyword(keyword)
    dynamic, static = parse_dynamic_index_list_without_types(
        parser, DYNAMIC_INDEX, delimiter=parser.Delimiter.PAREN
    )
    attributes = parser.parse_optional_attr_dict()
    attributes["static_basis"] = DenseArrayBase.from_list(i64, static)
    return [parser.resolve_operand(each, INDEX) for each in dynamic], attributes


@irdl_op_definition
class DelinearizeIndexOp(_WithBasis):
    name = "affine.delinearize_index"
    linear_index = operand_def(INDEX)
    multi_index = var_result_def(INDEX)

    def verify_(self) -> None:
        if any(DYNAMIC_INDEX != size <= 0 for size in self.verify_basis(len(self.multi_index))):
            raise VerifyException("the basis must be positive")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        index, (basis, attributes) = parser.parse_operand(INDEX), _parse_basis(parser, "into")
        parser.parse_punctuation(":")
        types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        return assemble(cls, [index, basis], [types], attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.linear_index)
        self.print_basis(printer, "into")


@irdl_op_definition
class LinearizeIndexOp(_WithBasis):
    """`disjoint` promises that each index is less than its size, and is not negative."""

    name = "affine.linearize_index"
    multi_index = var_operand_def(INDEX)
    disjoint = opt_prop_def(base(UnitAttr) | eq(BoolAttr.from_bool(False)))  # absent is `false`
    linear_index = result_def(INDEX)
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def verify_(self) -> None:
        self.verify_basis(len(self.multi_index))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        is_disjoint = parser.parse_optional_keyword("disjoint")
        indices, (basis, attributes) = parse_indices(parser), _parse_basis(parser, "by")
        if is_disjoint:
            attributes["disjoint"] = UnitAttr()
        return assemble(cls, [indices, basis], parse_types(parser, ":"), attributes)

    def print(self, printer: Printer) -> None:
        write(printer, " disjoint [" if self.disjoint else " [", self.multi_index, "]")
        self.print_basis(printer, "by")


OPS: list[type[Operation]] = [ApplyOp, DelinearizeIndexOp, LinearizeIndexOp, MaxOp, MinOp]
