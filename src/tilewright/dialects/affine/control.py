"""Loops and conditions with affine bounds."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, Self

from xdsl.dialects.builtin import (
    I64,
    AffineMapAttr,
    AffineSetAttr,
    ArrayAttr,
    DenseIntOrFPElementsAttr,
    IndexType,
    IntegerAttr,
    TensorType,
    i32,
    i64,
)
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineExpr, AffineMap, AffineSymExpr
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    prop_def,
    region_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.affine.roles import verify_roles
from tilewright.dialects.affine.text import InlineMap, parse_applied, print_applied, print_inline
from tilewright.dialects.common.syntax import assemble, print_attributes, write
from tilewright.dialects.memref.access import ATOMIC_KINDS, parse_atomic_kind, verify_atomic_kind
from tilewright.dialects.scf.regions import (
    RECURSIVE_EFFECTS,
    TERMINATOR,
    Assignments,
    parse_body,
    parse_result_types,
    print_assignments,
    print_body,
    print_result_types,
    verify_parent,
    verify_region,
)
from tilewright.ir.types import INDEX, verify_types

_ONE_SYMBOL = AffineMap(0, 1, (AffineSymExpr(0),))


@irdl_op_definition
class YieldOp(IRDLOperation):
    name = "affine.yield"
    arguments = var_operand_def()
    traits = TERMINATOR
    assembly_format = "attr-dict ($arguments^ `:` type($arguments))?"

    def verify_(self) -> None:
        verify_parent(self, ForOp.name, IfOp.name, ParallelOp.name)


def _verify_bound(op: Operation, map: AffineMapAttr, operands: Sequence[SSAValue]) -> None:
    verify_roles(op, operands, map.data.num_dims, map.data.num_symbols)


def _parse_bound(parser: Parser, keyword: str) -> tuple[Attribute, list[SSAValue]]:
    start, has_keyword = parser.pos, parser.parse_optional_keyword(keyword)
    if (symbol := parser.parse_optional_operand(INDEX)) is not None:
        return AffineMapAttr(_ONE_SYMBOL), [symbol]
    if (number := parser.parse_optional_integer(allow_boolean=False)) is not None:
        IntegerAttr(number, i64)  # refuses what is too large
        return AffineMapAttr.constant_map(number), []
    map, operands = parse_applied(parser)
    if isinstance(map, AffineMapAttr) and len(map.data.results) > 1 and not has_keyword:
        parser.raise_error(f"a bound with several results needs '{keyword}'", start)
    return map, operands


def _print_bound(
    printer: Printer, keyword: str, map: AffineMapAttr, operands: Sequence[SSAValue]
) -> None:
    first, *others = map.data.results
    if map.data == _ONE_SYMBOL:
        write(printer, " ", operands)
    elif isinstance(first, AffineConstantExpr) and not others and not operands:
        write(printer, " ", first.value)
    else:
        write(printer, f" {keyword}" if others else "")
        print_applied(printer, map, operands)


@irdl_op_definition
class ForOp(IRDLOperation):
    """From the largest result of the lower bound up to the smallest of the upper bound."""

    name = "affine.for"
    lower_operands = var_operand_def(INDEX)
    upper_operands = var_operand_def(INDEX)
    inits = var_operand_def()
    lower = prop_def(AffineMapAttr, prop_name="lowerBoundMap")
    upper = prop_def(AffineMapAttr, prop_name="upperBoundMap")
    step = prop_def(IntegerAttr[IndexType])
    res = var_result_def()
    body = region_def()
    traits = RECURSIVE_EFFECTS
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def verify_(self) -> None:
        if not self.lower.data.results or not self.upper.data.results:
            raise VerifyException("each bound must have at least one result")
        if self.step.value.data <= 0:
            raise VerifyException("the step must be positive")
        _verify_bound(self, self.lower, self.lower_operands)
        _verify_bound(self, self.upper, self.upper_operands)
        verify_types("the initial values", self.inits.types, self.result_types)
        verify_region(self.body, [INDEX, *self.result_types], self.result_types, YieldOp)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        counter = parser.parse_argument(expect_type=False).resolve(INDEX)
        parser.parse_punctuation("=")
        lower, lower_operands = _parse_bound(parser, "max")
        parser.parse_keyword("to")
        upper, upper_operands = _parse_bound(parser, "min")
        step = parser.parse_integer() if parser.parse_optional_keyword("step") else 1
        carried = Assignments(parser, present=bool(parser.parse_optional_keyword("iter_args")))
        types = parse_result_types(parser)
        arguments, inits = carried.resolve(types)
        body = parse_body(parser, [counter, *arguments], YieldOp.create)
        known = {"lowerBoundMap": lower, "upperBoundMap": upper, "step": IntegerAttr(step, INDEX)}
        attributes = parser.parse_optional_attr_dict() | known
        operands = [lower_operands, upper_operands, inits]
        return assemble(cls, operands, [types], attributes, regions=[body])

    def print(self, printer: Printer) -> None:
        counter, *arguments = self.body.block.args
        write(printer, " ", counter, " =")
        _print_bound(printer, "max", self.lower, self.lower_operands)
        write(printer, " to")
        _print_bound(printer, "min", self.upper, self.upper_operands)
        if self.step.value.data != 1:
            write(printer, " step ", self.step.value.data)
        print_assignments(printer, "iter_args", arguments, self.inits)
        print_result_types(printer, self)
        print_body(printer, self.body, YieldOp)
        print_attributes(printer, self, self.properties)


@irdl_op_definition
class IfOp(IRDLOperation):
    name = "affine.if"
    arguments = var_operand_def(INDEX)
    condition = prop_def(AffineSetAttr)
    res = var_result_def()
    then_region = region_def()
    else_region = region_def()
    traits = RECURSIVE_EFFECTS

    def verify_(self) -> None:
        condition = self.condition.data
        verify_roles(self, self.arguments, condition.num_dims, condition.num_symbols)
        verify_region(self.then_region, (), self.result_types, YieldOp)
        if self.else_region.blocks or self.results:
            verify_region(self.else_region, (), self.result_types, YieldOp)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition, operands = parse_applied(parser, AffineSetAttr)
        types = parse_result_types(parser)
        regions = [parse_body(parser, (), YieldOp.create), Region()]
        if parser.parse_optional_keyword("else"):
            regions[1] = parse_body(parser, (), YieldOp.create)
        attributes = parser.parse_optional_attr_dict() | {"condition": condition}
        return assemble(cls, [operands], [types], attributes, regions=regions)

    def print(self, printer: Printer) -> None:
        print_applied(printer, self.condition, self.arguments)
        print_result_types(printer, self)
        print_body(printer, self.then_region, YieldOp)
        if self.else_region.blocks:
            write(printer, " else")
            print_body(printer, self.else_region, YieldOp)
        print_attributes(printer, self, self.properties)


def _parse_bounds(parser: Parser, side: str, keyword: str) -> tuple[dict[str, Any], list[SSAValue]]:
    """`(0, max(%i, 4))`"""
    bounds = InlineMap(parser)

    def parse_group() -> int:
        if parser.parse_optional_keyword(keyword):
            return bounds.parse_list(parser.Delimiter.PAREN)
        bounds.parse_one()
        return 1

    counts = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_group)
    groups = DenseIntOrFPElementsAttr.from_list(TensorType(i32, [len(counts)]), counts)
    map, operands = bounds.finish()
    return {f"{side}BoundsMap": map, f"{side}BoundsGroups": groups}, operands


def _grouped(map: AffineMapAttr, groups: DenseIntOrFPElementsAttr[Any]) -> list[list[AffineExpr]]:
    results = iter(map.data.results)
    return [list(islice(results, int(count))) for count in groups.get_values()]


def _verify_reduction(number: int, type: Attribute) -> None:
    """MLIR is stricter here than for `memref.atomic_rmw`, but lets `assign` take any type."""
    if number == ATOMIC_KINDS.index("assign"):
        return
    verify_atomic_kind(number, type)
    kind = ATOMIC_KINDS[number]
    if kind in ("maxnumf", "minnumf", "xori"):
        raise VerifyException(f"{kind} is not one of its reductions")
    if kind[-1] in "su" and not str(type).startswith(f"{kind[-1]}i"):
        raise VerifyException(f"{kind} needs a type such as {kind[-1]}i32, not {type}")


@irdl_op_definition
class ParallelOp(IRDLOperation):
    """Each counter has a group of lower bounds and one of upper bounds, as `affine.for` does."""

    name = "affine.parallel"
    arguments = var_operand_def(INDEX)
    reductions = prop_def(ArrayAttr[IntegerAttr[I64]])
    lower = prop_def(AffineMapAttr, prop_name="lowerBoundsMap")
    lower_groups = prop_def(DenseIntOrFPElementsAttr, prop_name="lowerBoundsGroups")
    upper = prop_def(AffineMapAttr, prop_name="upperBoundsMap")
    upper_groups = prop_def(DenseIntOrFPElementsAttr, prop_name="upperBoundsGroups")
    steps = prop_def(ArrayAttr[IntegerAttr[I64]])
    res = var_result_def()
    body = region_def()
    traits = RECURSIVE_EFFECTS

    def bounds(
        self,
    ) -> list[tuple[AffineMapAttr, DenseIntOrFPElementsAttr[Any], Sequence[SSAValue]]]:
        """The map, groups and operands of the lower bounds, then of the upper ones."""
        split = self.lower.data.num_dims + self.lower.data.num_symbols
        return [
            (self.lower, self.lower_groups, self.arguments[:split]),
            (self.upper, self.upper_groups, self.arguments[split:]),
        ]

    def verify_(self) -> None:
        verify_region(self.body, [INDEX] * len(self.steps), self.result_types, YieldOp)
        if any(step.value.data <= 0 for step in self.steps):
            raise VerifyException("the steps must be positive")
        for map, groups, operands in self.bounds():
            counts = groups.get_values()
            if groups.get_element_type() != i32 or len(counts) != len(self.steps):
                raise VerifyException("expected a group of bounds for each counter")
            if sum(counts) != len(map.data.results) or any(count <= 0 for count in counts):
                raise VerifyException("the groups must share out the bounds, one or more each")
            _verify_bound(self, map, operands)
        if len(self.reductions) != len(self.results):
            raise VerifyException("expected a reduction for each result")
        for kind, type in zip(self.reductions, self.result_types, strict=True):
            _verify_reduction(kind.value.data, type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def parse_list(parse_one: Any) -> list[Any]:
            return parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_one)

        counters = parse_list(lambda: parser.parse_argument(expect_type=False).resolve(INDEX))
        parser.parse_punctuation("=")
        lower, lower_operands = _parse_bounds(parser, "lower", "max")
        parser.parse_keyword("to")
        upper, upper_operands = _parse_bounds(parser, "upper", "min")
        steps, kinds = [1] * len(counters), []
        if parser.parse_optional_keyword("step"):
            steps = parse_list(parser.parse_integer)
        if parser.parse_optional_keyword("reduce"):
            kinds = parse_list(lambda: parse_atomic_kind(parser))
        types, body = parse_result_types(parser), parse_body(parser, counters, YieldOp.create)
        attributes = parser.parse_optional_attr_dict() | lower | upper
        attributes["steps"] = ArrayAttr(IntegerAttr(step, i64) for step in steps)
        attributes["reductions"] = ArrayAttr(kinds)
        return assemble(cls, [lower_operands + upper_operands], [types], attributes, regions=[body])

    def print(self, printer: Printer) -> None:
        write(printer, " (", self.body.block.args, ")")
        for lead, keyword, (map, groups, operands) in zip(
            ("=", "to"), ("max", "min"), self.bounds(), strict=True
        ):
            write(printer, f" {lead} (")
            for position, group in enumerate(_grouped(map, groups)):
                write(printer, ", " if position else "", f"{keyword}(" if group[1:] else "")
                print_inline(printer, group, map.data.num_dims, operands)
                write(printer, ")" if group[1:] else "")
            write(printer, ")")
        if set(steps := [step.value.data for step in self.steps]) - {1}:
            write(printer, " step (", steps, ")")
        if self.results:
            kinds = [f'"{ATOMIC_KINDS[kind.value.data]}"' for kind in self.reductions]
            write(printer, " reduce (", kinds, ")")
        print_result_types(printer, self)
        print_body(printer, self.body, YieldOp)
        print_attributes(printer, self, self.properties)


OPS: list[type[Operation]] = [ForOp, IfOp, ParallelOp, YieldOp]
