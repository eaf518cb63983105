"""The `cf` dialect."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Self, TypeAlias

from xdsl.dialects.builtin import (
    DenseArrayBase,
    DenseIntElementsAttr,
    IntegerType,
    StringAttr,
    i1,
    i32,
)
from xdsl.ir import Block, Dialect, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    successor_def,
    traits_def,
    var_operand_def,
    var_successor_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import assemble, parse_operands, print_attributes, write
from tilewright.ir.types import vector, verify_types

Edge: TypeAlias = tuple[Block, Sequence[SSAValue]]  # a successor, and the values passed to it


def _parse_edge(parser: Parser) -> Edge:
    block = parser.parse_successor()
    if not parser.parse_optional_punctuation("("):
        return block, []
    names = parse_operands(parser)
    parser.parse_punctuation(":")
    types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
    parser.parse_punctuation(")")
    return block, parser.resolve_operands(names, types, parser.pos)


def _print_edge(printer: Printer, prefix: str, edge: Edge) -> None:
    block, values = edge
    write(printer, prefix)
    printer.print_block_name(block)
    if values:
        write(printer, "(", values, " : ", [value.type for value in values], ")")


@irdl_op_definition
class AssertOp(IRDLOperation):
    name = "cf.assert"
    arg = operand_def(i1)
    msg = prop_def(StringAttr)
    assembly_format = "$arg `,` $msg attr-dict"


class Branching(IRDLOperation):
    traits = traits_def(IsTerminator(), Pure())

    def passed_values(self) -> Sequence[Sequence[SSAValue]]:
        """For each successor."""
        return [self.operands]

    def edges(self) -> list[Edge]:
        return list(zip(self.successors, self.passed_values(), strict=True))

    def verify_(self) -> None:
        for block, values in self.edges():
            verify_types("the values passed", [value.type for value in values], block.arg_types)


@irdl_op_definition
class BranchOp(Branching):
    name = "cf.br"
    arguments = var_operand_def()
    successor = successor_def()
    assembly_format = "$successor (`(` $arguments^ `:` type($arguments) `)`)? attr-dict"


@irdl_op_definition
class ConditionalBranchOp(Branching):
    name = "cf.cond_br"
    cond = operand_def(i1)
    then_arguments = var_operand_def()
    else_arguments = var_operand_def()
    branch_weights = opt_prop_def(DenseArrayBase.constr(i32))
    then_block = successor_def()
    else_block = successor_def()
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def passed_values(self) -> Sequence[Sequence[SSAValue]]:
        return [self.then_arguments, self.else_arguments]

    def verify_(self) -> None:
        super().verify_()
        if self.branch_weights is not None and len(self.branch_weights) not in (0, 2):
            raise VerifyException("there must be one weight for each successor")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition, weights, edges = parser.parse_operand(i1), {}, []
        if parser.parse_optional_keyword("weights"):
            with parser.in_parens():
                values = parser.parse_comma_separated_list(
                    parser.Delimiter.SQUARE, parser.parse_integer
                )
            weights["branch_weights"] = DenseArrayBase.from_list(i32, values)
        for _ in range(2):
            parser.parse_punctuation(",")
            edges.append(_parse_edge(parser))
        blocks, passed = zip(*edges, strict=True)
        attributes = parser.parse_optional_attr_dict() | weights
        return assemble(cls, [condition, *passed], [], attributes, successors=blocks)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.cond)
        if self.branch_weights is not None:
            write(printer, " weights([", self.branch_weights.get_values(), "])")
        for edge in self.edges():
            _print_edge(printer, ", ", edge)
        print_attributes(printer, self, ["branch_weights"])


@irdl_op_definition
class SwitchOp(Branching):
    name = "cf.switch"
    flag = operand_def(IntegerType)
    default_operands = var_operand_def()
    case_operands = var_operand_def()
    case_values = opt_prop_def(DenseIntElementsAttr)
    case_operand_segments = prop_def(DenseArrayBase.constr(i32))
    default_block = successor_def()
    case_blocks = var_successor_def()
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def cases(self) -> Sequence[int]:
        return () if self.case_values is None else self.case_values.get_values()

    def passed_values(self) -> Sequence[Sequence[SSAValue]]:
        ends = accumulate(self.case_operand_segments.get_values(), initial=0)
        values = self.case_operands
        return [self.default_operands, *(values[start:end] for start, end in pairwise(ends))]

    def verify_(self) -> None:
        segments = self.case_operand_segments.get_values()
        if not len(self.cases()) == len(self.case_blocks) == len(segments):
            raise VerifyException("each case must have a value, a successor and an operand count")
        if sum(segments) != len(self.case_operands) or min(segments, default=0) < 0:
            raise VerifyException("the operand counts of the cases do not add up")
        if self.case_values is not None and self.case_values.get_element_type() != self.flag.type:
            raise VerifyException(f"the cases must have type {self.flag.type}")
        super().verify_()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_unresolved_operand()
        parser.parse_punctuation(":")
        if not isinstance(type := parser.parse_type(), IntegerType):
            parser.raise_error("the flag must be an integer")
        for text in (",", "[", "default", ":"):
            parser.parse_characters(text)
        default, default_values = _parse_edge(parser)
        cases, edges = [], []
        while parser.parse_optional_punctuation(","):
            cases.append(type.normalized_value(parser.parse_integer(), truncate_bits=True) or 0)
            parser.parse_punctuation(":")
            edges.append(_parse_edge(parser))
        parser.parse_punctuation("]")
        attributes = parser.parse_optional_attr_dict()
        counts = [len(values) for _, values in edges]
        attributes["case_operand_segments"] = DenseArrayBase.from_list(i32, counts)
        if cases:
            attributes["case_values"] = DenseIntElementsAttr.from_list(
                vector(type, len(cases)), cases
            )
        passed = [value for _, values in edges for value in values]
        flag, blocks = parser.resolve_operand(name, type), [block for block, _ in edges]
        return assemble(
            cls, [flag, default_values, passed], [], attributes, successors=[default, blocks]
        )

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.flag, " : ", self.flag.type, ", [")
        labels = ["\ndefault: ", *(f",\n{case}: " for case in self.cases())]
        with printer.indented():
            for label, edge in zip(labels, self.edges(), strict=True):
                _print_edge(printer, label, edge)
        write(printer, "\n]")
        print_attributes(printer, self, ["case_values", "case_operand_segments"])


DIALECT = Dialect("cf", [AssertOp, BranchOp, ConditionalBranchOp, SwitchOp])
