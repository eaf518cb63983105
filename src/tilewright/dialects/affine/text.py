"""The two ways to write an affine map's operands: after it, or inside its expressions."""

from collections.abc import Sequence

from xdsl.dialects.builtin import AffineMapAttr, AffineSetAttr
from xdsl.ir import SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSymExpr,
)
from xdsl.parser import Parser
from xdsl.printer import Printer

from tilewright.dialects.common.syntax import parse_indices, write
from tilewright.ir.parsing.affine import AffineParser
from tilewright.ir.types import INDEX


def parse_applied(
    parser: Parser, kind: type[AffineMapAttr | AffineSetAttr] = AffineMapAttr
) -> tuple[AffineMapAttr | AffineSetAttr, list[SSAValue]]:
    """`#map(%i)[%n]`"""
    start, attribute = parser.pos, parser.parse_attribute()
    if not isinstance(attribute, kind):
        parser.raise_error(f"expected an {kind.name}", start)
    dimensions = parse_indices(parser, parser.Delimiter.PAREN)
    symbols = (
        parser.parse_optional_comma_separated_list(
            parser.Delimiter.SQUARE, lambda: parser.parse_operand(INDEX)
        )
        or []
    )
    if (len(dimensions), len(symbols)) != (attribute.data.num_dims, attribute.data.num_symbols):
        parser.raise_error("expected an operand for each dimension and each symbol", start)
    return attribute, [*dimensions, *symbols]


def print_applied(
    printer: Printer, attribute: AffineMapAttr | AffineSetAttr, operands: Sequence[SSAValue]
) -> None:
    dimensions = attribute.data.num_dims
    write(printer, " ", attribute, "(", operands[:dimensions], ")")
    if attribute.data.num_symbols:
        write(printer, "[", operands[dimensions:], "]")


class InlineMap:
    """Reads expressions such as `%i + symbol(%n)`, and gathers them into one map."""

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._dimensions: dict[SSAValue, int] = {}
        self._symbols: dict[SSAValue, int] = {}
        self._results: list[AffineExpr] = []

    def parse_one(self) -> None:
        assert isinstance(self._parser, AffineParser)
        self._results.append(self._parser.parse_affine_expr(self._parse_leaf))

    def parse_list(self, delimiter: Parser.Delimiter) -> int:
        """Gives the number of expressions."""
        return len(self._parser.parse_comma_separated_list(delimiter, self.parse_one))

    def _parse_leaf(self) -> AffineExpr:
        if not self._parser.parse_optional_keyword("symbol"):
            value = self._parser.parse_operand(INDEX)
            return AffineDimExpr(self._dimensions.setdefault(value, len(self._dimensions)))
        with self._parser.in_parens():
            value = self._parser.parse_operand(INDEX)
        return AffineSymExpr(self._symbols.setdefault(value, len(self._symbols)))

    def finish(self) -> tuple[AffineMapAttr, list[SSAValue]]:
        map = AffineMap(len(self._dimensions), len(self._symbols), tuple(self._results))
        return AffineMapAttr(map), [*self._dimensions, *self._symbols]


def print_inline(
    printer: Printer, results: Sequence[AffineExpr], dimensions: int, operands: Sequence[SSAValue]
) -> None:
    def print_expr(expr: AffineExpr, *, enclose: bool = False) -> None:
        if isinstance(expr, AffineDimExpr):
            write(printer, operands[expr.position])
        elif isinstance(expr, AffineSymExpr):
            write(printer, "symbol(", operands[dimensions + expr.position], ")")
        elif isinstance(expr, AffineBinaryOpExpr):
            is_product = expr.kind is not AffineBinaryOpKind.Add
            write(printer, "(" * enclose)
            print_expr(expr.lhs, enclose=is_product)
            write(printer, f" {expr.kind.get_token()} ")
            print_expr(expr.rhs, enclose=is_product or _is_sum(expr.rhs))
            write(printer, ")" * enclose)
        else:
            write(printer, str(expr))

    printer.print_list(results, print_expr)


def _is_sum(expr: AffineExpr) -> bool:
    return isinstance(expr, AffineBinaryOpExpr) and expr.kind is AffineBinaryOpKind.Add
