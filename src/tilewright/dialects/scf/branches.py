"""Ops that run one of their regions once."""

from typing import Self

from xdsl.dialects.builtin import DenseArrayBase, UnitAttr, i1, i64
from xdsl.ir import Region
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    var_region_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import assemble, print_attributes, write
from tilewright.dialects.scf.regions import (
    RECURSIVE_EFFECTS,
    YieldOp,
    parse_body,
    parse_result_types,
    print_body,
    print_result_types,
    verify_region,
)
from tilewright.ir.types import INDEX, verify_types


@irdl_op_definition
class IfOp(IRDLOperation):
    name = "scf.if"
    cond = operand_def(i1)
    output = var_result_def()
    true_region = region_def()
    false_region = region_def()
    traits = RECURSIVE_EFFECTS

    def verify_(self) -> None:
        verify_region(self.true_region, [], self.result_types)
        if self.false_region.blocks:
            verify_region(self.false_region, [], self.result_types)
        elif self.results:
            raise VerifyException("an scf.if with results must have an else region")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition, types = parser.parse_operand(i1), parse_result_types(parser)
        regions = [parse_body(parser)]
        regions.append(parse_body(parser) if parser.parse_optional_keyword("else") else Region())
        attributes = parser.parse_optional_attr_dict()
        return assemble(cls, [condition], [types], attributes, regions=regions)

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.cond)
        print_result_types(printer, self)
        print_body(printer, self.true_region)
        if self.false_region.blocks:
            write(printer, " else")
            print_body(printer, self.false_region)
        print_attributes(printer, self)


@irdl_op_definition
class ExecuteRegionOp(IRDLOperation):
    name = "scf.execute_region"
    outs = var_result_def()
    no_inline = opt_prop_def(UnitAttr)
    region = region_def()
    traits = RECURSIVE_EFFECTS

    def verify_(self) -> None:
        if not self.region.blocks:
            raise VerifyException("the region must have a block")
        verify_types("the region's arguments", self.region.blocks[0].arg_types, [])
        for block in self.region.blocks:
            if isinstance(block.last_op, YieldOp):
                verify_types("the yielded values", block.last_op.operand_types, self.result_types)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        types = parse_result_types(parser)
        flags = {"no_inline": UnitAttr()} if parser.parse_optional_keyword("no_inline") else {}
        region = parser.parse_region()
        attributes = parser.parse_optional_attr_dict() | flags
        return assemble(cls, [], [types], attributes, regions=[region])

    def print(self, printer: Printer) -> None:
        print_result_types(printer, self)
        write(printer, " " if self.no_inline is None else " no_inline ")
        printer.print_region(self.region)
        print_attributes(printer, self, ["no_inline"])


@irdl_op_definition
class IndexSwitchOp(IRDLOperation):
    name = "scf.index_switch"
    arg = operand_def(INDEX)
    cases = prop_def(DenseArrayBase.constr(i64))
    output = var_result_def()
    default_region = region_def()
    case_regions = var_region_def()
    traits = RECURSIVE_EFFECTS

    def verify_(self) -> None:
        cases = self.cases.get_values()
        if len(cases) != len(self.case_regions):
            raise VerifyException("there must be one region for each case")
        if len(set(cases)) != len(cases):
            raise VerifyException("the cases must all differ")
        for region in self.regions:
            verify_region(region, [], self.result_types)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        argument, attributes = parser.parse_operand(INDEX), parser.parse_optional_attr_dict()
        types = []
        if parser.parse_optional_punctuation("->"):
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        cases, regions = [], []
        while parser.parse_optional_keyword("case"):
            cases.append(parser.parse_integer(allow_boolean=False))
            regions.append(parser.parse_region())
        parser.parse_keyword("default")
        return cls.create(
            operands=[argument],
            result_types=types,
            properties={"cases": DenseArrayBase.from_list(i64, cases)},
            attributes=attributes,
            regions=[parse_body(parser), *regions],
        )

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.arg)
        print_attributes(printer, self, ["cases"])
        if self.results:
            write(printer, " -> ", self.result_types)
        for case, region in zip(self.cases.get_values(), self.case_regions, strict=True):
            write(printer, f"\ncase {case} ")
            printer.print_region(region)
        write(printer, "\ndefault")
        print_body(printer, self.default_region)


OPS = [ExecuteRegionOp, IfOp, IndexSwitchOp]
