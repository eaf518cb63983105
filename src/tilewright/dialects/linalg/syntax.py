"""`ins(%a, %b : A, B) outs(%c : C) -> C`, which most ops of the dialect share."""

from collections.abc import Sequence

from xdsl.dialects.builtin import DenseArrayBase, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer

from tilewright.dialects.common.syntax import parse_typed_operands, write
from tilewright.dialects.linalg.structured import DestinationOp


def parse_ins_and_outs(parser: Parser) -> tuple[Sequence[SSAValue], Sequence[SSAValue]]:
    def parse_group(keyword: str) -> Sequence[SSAValue]:
        if not parser.parse_optional_keyword(keyword):
            return []
        with parser.in_parens():
            return parse_typed_operands(parser)

    return parse_group("ins"), parse_group("outs")


def print_ins_and_outs(printer: Printer, op: DestinationOp) -> None:
    for keyword, group in ("ins", op.ins), ("outs", op.outs):
        if group:
            write(printer, f" {keyword}(", group, " : ", [each.type for each in group], ")")


def print_results(printer: Printer, op: DestinationOp) -> None:
    if len(op.results) == 1:
        write(printer, " -> ", op.result_types)
    elif op.results:
        write(printer, " -> (", op.result_types, ")")


def parse_numbers(parser: Parser) -> Attribute:
    """`= [1, 0]`"""
    parser.parse_punctuation("=")
    numbers = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
    return DenseArrayBase.from_list(i64, numbers)


def numbers_in(array: Attribute | None) -> list[int]:
    return [int(each) for each in array.get_values()] if isinstance(array, DenseArrayBase) else []
