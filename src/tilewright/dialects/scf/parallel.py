"""Loops whose iterations may run in any order."""

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import DYNAMIC_INDEX, ArrayAttr, DenseArrayBase, TensorType, i64
from xdsl.dialects.utils import get_dynamic_index_list, verify_dynamic_index_list
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_region_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, NoTerminator, Pure, RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.arith import constant_int
from tilewright.dialects.common.syntax import (
    assemble,
    parse_indices,
    parse_operands,
    print_attributes,
    write,
)
from tilewright.dialects.scf.regions import (
    RECURSIVE_EFFECTS,
    TERMINATOR,
    Assignments,
    parse_body,
    parse_result_types,
    print_assignments,
    print_body,
    print_result_types,
    terminator_of,
    verify_parent,
)
from tilewright.ir.types import INDEX, verify_types

_PARENTHESES = Parser.Delimiter.PAREN
_SEPARATORS = ("=", "to", "step")
_STATIC_BOUNDS = ("staticLowerBound", "staticUpperBound", "staticStep")


def _parse_induction_variables(parser: Parser) -> list[Parser.Argument]:
    return parser.parse_comma_separated_list(
        _PARENTHESES, lambda: parser.parse_argument(expect_type=False).resolve(INDEX)
    )


def _print_bounds(
    printer: Printer, body: Region, bounds: Sequence[Sequence[SSAValue | int]]
) -> None:
    write(printer, " (", body.block.args[: len(bounds[0])], ")")
    for separator, values in zip(_SEPARATORS, bounds, strict=True):
        write(printer, f" {separator} (", values, ")")


def _rank(bounds: Sequence[Sequence[SSAValue | int]]) -> int:
    if len(set(map(len, bounds))) != 1:
        raise VerifyException("there must be as many lower bounds as upper bounds and steps")
    return len(bounds[0])


@irdl_op_definition
class ReduceReturnOp(IRDLOperation):
    name = "scf.reduce.return"
    result = operand_def()
    traits = TERMINATOR
    assembly_format = "$result attr-dict `:` type($result)"

    def verify_(self) -> None:
        verify_parent(self, "scf.reduce")


@irdl_op_definition
class ReduceOp(IRDLOperation):
    name = "scf.reduce"
    args = var_operand_def()
    reductions = var_region_def()
    traits = traits_def(IsTerminator(), RecursiveMemoryEffect())

    def verify_(self) -> None:
        verify_parent(self, "scf.parallel")
        if len(self.args) != len(self.reductions):
            raise VerifyException("there must be one region for each value")
        for type, region in zip(self.operand_types, self.reductions, strict=True):
            returned = terminator_of(region, ReduceReturnOp).operand_types
            verify_types("the returned values", returned, [type])
            verify_types("the region's arguments", region.block.arg_types, [type, type])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands: Sequence[SSAValue] = []
        regions = []
        if parser.parse_optional_punctuation("("):
            names = parse_operands(parser)
            parser.parse_punctuation(":")
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
            parser.parse_punctuation(")")
            operands = parser.resolve_operands(names, types, parser.pos)
            regions = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_region)
        attributes = parser.parse_optional_attr_dict()
        return cls.create(operands=operands, attributes=attributes, regions=regions)

    def print(self, printer: Printer) -> None:
        if self.args:
            write(printer, "(", self.args, " : ", self.operand_types, ") ")
            printer.print_list(self.reductions, printer.print_region)
        print_attributes(printer, self)


@irdl_op_definition
class ParallelOp(IRDLOperation):
    name = "scf.parallel"
    lower_bounds = var_operand_def(INDEX)
    upper_bounds = var_operand_def(INDEX)
    steps = var_operand_def(INDEX)
    initial = var_operand_def()
    res = var_result_def()
    body = region_def()
    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = RECURSIVE_EFFECTS

    def verify_(self) -> None:
        if not (rank := _rank([self.lower_bounds, self.upper_bounds, self.steps])):
            raise VerifyException("there must be at least one dimension")
        if any(step is not None and step <= 0 for step in map(constant_int, self.steps)):
            raise VerifyException("a constant step must be positive")
        reduced = terminator_of(self.body, ReduceOp).operand_types
        verify_types("the reduced values", reduced, self.result_types)
        verify_types("the initial values", self.initial.types, self.result_types)
        verify_types("the region's arguments", self.body.block.arg_types, [INDEX] * rank)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        indices, bounds, names = _parse_induction_variables(parser), [], []
        for separator in _SEPARATORS:
            parser.parse_characters(separator)
            bounds.append(parse_indices(parser, _PARENTHESES))
        if parser.parse_optional_keyword("init"):
            names = parser.parse_op_args_list()
        types = parse_result_types(parser)
        initial = parser.resolve_operands(names, types, parser.pos)
        body = parse_body(parser, indices, ReduceOp.create)
        attributes = parser.parse_optional_attr_dict()
        return assemble(cls, [*bounds, initial], [types], attributes, regions=[body])

    def print(self, printer: Printer) -> None:
        _print_bounds(printer, self.body, [self.lower_bounds, self.upper_bounds, self.steps])
        if self.initial:
            write(printer, " init (", self.initial, ")")
        print_result_types(printer, self)
        print_body(printer, self.body)
        print_attributes(printer, self)


@irdl_op_definition
class InParallelOp(IRDLOperation):
    name = "scf.forall.in_parallel"
    region = region_def("single_block")
    traits = traits_def(IsTerminator(), NoTerminator(), Pure())

    def verify_(self) -> None:
        verify_parent(self, "scf.forall")
        for op in self.region.block.ops:
            if op.name != "tensor.parallel_insert_slice":
                raise VerifyException("the region may hold only tensor.parallel_insert_slice")
            if op.operands[1].owner is not self.parent:
                raise VerifyException("a slice may be inserted only into a shared output")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        region = parser.parse_region()
        if not region.blocks:
            region.add_block(Block())
        return cls.create(regions=[region], attributes=parser.parse_optional_attr_dict())

    def print(self, printer: Printer) -> None:
        print_body(printer, self.region)
        print_attributes(printer, self)


@irdl_op_definition
class ForallOp(IRDLOperation):
    name = "scf.forall"
    lower_bounds = var_operand_def(INDEX)
    upper_bounds = var_operand_def(INDEX)
    steps = var_operand_def(INDEX)
    outputs = var_operand_def(TensorType)
    staticLowerBound = prop_def(DenseArrayBase.constr(i64))
    staticUpperBound = prop_def(DenseArrayBase.constr(i64))
    staticStep = prop_def(DenseArrayBase.constr(i64))
    mapping = opt_prop_def(ArrayAttr)
    res = var_result_def()
    body = region_def()
    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = RECURSIVE_EFFECTS

    def bounds(self) -> list[list[SSAValue | int]]:
        """The lower bounds, the upper bounds and the steps."""
        bounds = []
        for static, dynamic in (
            (self.staticLowerBound, self.lower_bounds),
            (self.staticUpperBound, self.upper_bounds),
            (self.staticStep, self.steps),
        ):
            verify_dynamic_index_list(static.get_values(), dynamic, DYNAMIC_INDEX)
            bounds.append(get_dynamic_index_list(static.get_values(), dynamic, DYNAMIC_INDEX))
        return bounds

    def verify_(self) -> None:
        terminator_of(self.body, InParallelOp)
        verify_types("the shared outputs", self.outputs.types, self.result_types)
        arguments = [*[INDEX] * _rank(self.bounds()), *self.result_types]
        verify_types("the region's arguments", self.body.block.arg_types, arguments)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def parse_bound() -> SSAValue | int:
            value = parser.parse_optional_operand(INDEX)
            return parser.parse_integer(allow_boolean=False) if value is None else value

        indices = _parse_induction_variables(parser)
        bounds: list[Sequence[SSAValue | int]] = []
        if parser.parse_optional_keyword("in"):
            upper = parser.parse_comma_separated_list(_PARENTHESES, parse_bound)
            bounds = [[0] * len(upper), upper, [1] * len(upper)]
        else:
            for separator in _SEPARATORS:
                parser.parse_characters(separator)
                bounds.append(parser.parse_comma_separated_list(_PARENTHESES, parse_bound))
        shared = Assignments(parser, present=bool(parser.parse_optional_keyword("shared_outs")))
        types = parse_result_types(parser)
        arguments, outputs = shared.resolve(types)
        body = parse_body(
            parser, [*indices, *arguments], lambda: InParallelOp.create(regions=[Region(Block())])
        )
        attributes: dict[str, Attribute] = parser.parse_optional_attr_dict()
        for name, values in zip(_STATIC_BOUNDS, bounds, strict=True):
            static = [value if isinstance(value, int) else DYNAMIC_INDEX for value in values]
            attributes[name] = DenseArrayBase.from_list(i64, static)
        dynamic = [[value for value in values if isinstance(value, SSAValue)] for values in bounds]
        return assemble(cls, [*dynamic, outputs], [types], attributes, regions=[body])

    def print(self, printer: Printer) -> None:
        bounds = self.bounds()
        _print_bounds(printer, self.body, bounds)
        shared = self.body.block.args[len(bounds[0]) :]
        print_assignments(printer, "shared_outs", shared, self.outputs)
        print_result_types(printer, self)
        print_body(printer, self.body)
        print_attributes(printer, self, _STATIC_BOUNDS)


OPS = [ForallOp, InParallelOp, ParallelOp, ReduceOp, ReduceReturnOp]
