"""`scf.for` and `scf.while`."""

from typing import ClassVar, Self

from xdsl.dialects.builtin import UnitAttr, i1
from xdsl.irdl import (
    IRDLOperation,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    region_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer

from tilewright.dialects.common.elementwise import INTEGERS, Elements
from tilewright.dialects.common.syntax import assemble, print_attributes, write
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
    verify_region,
)
from tilewright.ir.types import INDEX, verify_types


@irdl_op_definition
class ForOp(IRDLOperation):
    name = "scf.for"
    T: ClassVar = VarConstraint("T", Elements("an integer or an index", INTEGERS.accepts, ()))

    lb = operand_def(T)
    ub = operand_def(T)
    step = operand_def(T)
    iter_args = var_operand_def()
    res = var_result_def()
    unsigned = opt_prop_def(UnitAttr, prop_name="unsignedCmp")
    body = region_def()
    traits = RECURSIVE_EFFECTS

    def verify_(self) -> None:
        verify_types("the initial values", self.iter_args.types, self.result_types)
        verify_region(self.body, [self.lb.type, *self.result_types], self.result_types)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        unsigned = {"unsignedCmp": UnitAttr()} if parser.parse_optional_keyword("unsigned") else {}
        index = parser.parse_argument(expect_type=False)
        bounds = []
        for separator in ("=", "to", "step"):
            parser.parse_characters(separator)
            bounds.append(parser.parse_unresolved_operand())
        carried = Assignments(parser, present=bool(parser.parse_optional_keyword("iter_args")))
        types = parse_result_types(parser)
        type = parser.parse_type() if parser.parse_optional_punctuation(":") else INDEX
        operands = [parser.resolve_operand(bound, type) for bound in bounds]
        arguments, initial = carried.resolve(types)
        body = parse_body(parser, [index.resolve(type), *arguments])
        attributes = parser.parse_optional_attr_dict() | unsigned
        return assemble(cls, [*operands, initial], [types], attributes, regions=[body])

    def print(self, printer: Printer) -> None:
        index, *carried = self.body.block.args
        write(printer, " " if self.unsigned is None else " unsigned ", index)
        write(printer, " = ", self.lb, " to ", self.ub, " step ", self.step)
        print_assignments(printer, "iter_args", carried, self.iter_args)
        print_result_types(printer, self)
        if index.type != INDEX:
            write(printer, " : ", index.type)
        print_body(printer, self.body)
        print_attributes(printer, self, ["unsignedCmp"])


@irdl_op_definition
class ConditionOp(IRDLOperation):
    name = "scf.condition"
    condition = operand_def(i1)
    args = var_operand_def()
    traits = TERMINATOR
    assembly_format = "`(` $condition `)` attr-dict ($args^ `:` type($args))?"

    def verify_(self) -> None:
        verify_parent(self, "scf.while")


@irdl_op_definition
class WhileOp(IRDLOperation):
    name = "scf.while"
    arguments = var_operand_def()
    res = var_result_def()
    before_region = region_def()
    after_region = region_def()
    traits = RECURSIVE_EFFECTS

    def verify_(self) -> None:
        passed_on = terminator_of(self.before_region, ConditionOp).operand_types[1:]
        verify_types("the values that scf.condition passes on", passed_on, self.result_types)
        arguments = self.before_region.block.arg_types
        verify_types("the first region's arguments", arguments, self.operand_types)
        verify_region(self.after_region, self.result_types, self.operand_types)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        has_arguments = not parser.parse_optional_punctuation(":")
        carried = Assignments(parser, present=has_arguments)
        if has_arguments:
            parser.parse_punctuation(":")
        type = parser.parse_function_type()
        arguments, initial = carried.resolve(type.inputs.data)
        before = parser.parse_region(arguments or None)
        parser.parse_keyword("do")
        regions = [before, parser.parse_region()]
        attributes = parser.parse_optional_attr_dict_with_keyword()
        return assemble(
            cls,
            [initial],
            [type.outputs.data],
            {} if attributes is None else attributes.data,
            regions=regions,
        )

    def print(self, printer: Printer) -> None:
        print_assignments(printer, "", self.before_region.block.args, self.arguments)
        write(printer, " : ")
        printer.print_function_type(self.operand_types, self.result_types)
        print_body(printer, self.before_region)
        write(printer, " do ")
        printer.print_region(self.after_region)
        print_attributes(printer, self, keyword=True)


OPS = [ConditionOp, ForOp, WhileOp]
