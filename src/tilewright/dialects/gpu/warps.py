"""Code for one lane, on vectors that are distributed over all the lanes of a warp."""

from math import prod
from typing import Self

from xdsl.dialects.builtin import I64, IntegerAttr, VectorType
from xdsl.ir import Attribute, Block
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import assemble, parse_operands, print_attributes, write
from tilewright.dialects.gpu.functions import YieldOp
from tilewright.dialects.scf.regions import parse_result_types, terminator_of
from tilewright.ir.types import INDEX, element_of, shape_of


@irdl_op_definition
class WarpExecuteOnLane0Op(IRDLOperation):
    """`gpu.warp_execute_on_lane_0(%lane)[32] args(%v : vector<4xf32>) -> (vector<1xf32>) {...}`"""

    name = "gpu.warp_execute_on_lane_0"

    laneid = operand_def(INDEX)
    args = var_operand_def()
    warp_size = prop_def(IntegerAttr[I64])
    res = var_result_def()
    body = region_def()
    traits = traits_def(RecursiveMemoryEffect())

    @property
    def lanes(self) -> int:
        return self.warp_size.value.data

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        with parser.in_parens():
            lane = parser.resolve_operand(parser.parse_unresolved_operand(), INDEX)
        with parser.in_square_brackets():
            size = IntegerAttr(parser.parse_integer(allow_boolean=False), 64)
        args = []
        if parser.parse_optional_keyword("args"):
            with parser.in_parens():
                names = parse_operands(parser)
                parser.parse_punctuation(":")
                found = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
            args = [*parser.resolve_operands(names, found, parser.pos)]
        results, body = parse_result_types(parser), parser.parse_region()
        if not body.blocks:
            body.add_block(Block())
        if not isinstance(body.blocks[-1].last_op, YieldOp):
            body.blocks[-1].add_op(YieldOp.create())
        attributes = parser.parse_optional_attr_dict() | {"warp_size": size}
        return assemble(cls, [lane, args], [results], attributes, regions=[body])

    def print(self, printer: Printer) -> None:
        write(printer, "(", self.laneid, ")[", self.lanes, "]")
        if self.args:
            write(printer, " args(", self.args, " : ", self.args.types, ")")
        if self.res:
            write(printer, " -> (", self.result_types, ")")
        write(printer, " ")
        printer.print_region(self.body, print_block_terminators=bool(self.res))
        print_attributes(printer, self, ["warp_size"])

    def verify_(self) -> None:
        if self.lanes < 1:
            raise VerifyException("the warp's size must be positive")
        yielded = terminator_of(self.body, YieldOp).operand_types
        for whole, parts in (
            (self.body.block.arg_types, self.args.types),
            (yielded, self.result_types),
        ):
            if len(whole) != len(parts):
                raise VerifyException("the region must take each operand, and yield each result")
            for pair in zip(whole, parts, strict=True):
                _verify_distribution(*pair, self.lanes)


def _verify_distribution(whole: Attribute, part: Attribute, lanes: int) -> None:
    if whole == part:
        return
    sizes, shares = shape_of(whole), shape_of(part)
    if not (
        isinstance(whole, VectorType)
        and isinstance(part, VectorType)
        and (element_of(whole), len(sizes)) == (element_of(part), len(shares))
        and not any(size % share for size, share in zip(sizes, shares, strict=True))
        and prod(sizes) == lanes * prod(shares)
    ):
        raise VerifyException(f"{whole} cannot be distributed over {lanes} lanes as {part}")
