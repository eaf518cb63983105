"""Affine maps and sets. xDSL's reader refuses `d0 * s0`, and multiplies out `(d0 + d1) * 2`."""

from collections.abc import Callable
from typing import NamedTuple

from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind as Operator,
    AffineConstantExpr,
    AffineConstraintExpr,
    AffineConstraintKind,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSet,
    AffineSymExpr,
)
from xdsl.utils.mlir_lexer import MLIRTokenKind as Kind

from tilewright.ir.limits import MAX_NESTING
from tilewright.ir.parsing.base import BaseParser

_PRODUCTS = {each.get_token(): each for each in Operator if each is not Operator.Add}
_INT64 = range(-(2**63), 2**63)


class _Term(NamedTuple):
    expr: AffineExpr
    depth: int = 0
    has_dims: bool = False


_MINUS_ONE = _Term(AffineConstantExpr(-1))
Leaf = Callable[[], AffineExpr]


class AffineParser(BaseParser):
    def parse_affine_map(self) -> AffineMap:
        dims, symbols, leaf = self._parse_space()
        self.parse_punctuation("->")
        results = self.parse_list(self.Delimiter.PAREN, lambda: self.parse_affine_expr(leaf))
        return AffineMap(dims, symbols, tuple(results))

    def parse_affine_set(self) -> AffineSet:
        dims, symbols, leaf = self._parse_space()
        self.parse_punctuation(":")
        constraints = self.parse_list(self.Delimiter.PAREN, lambda: self._parse_constraint(leaf))
        return AffineSet(dims, symbols, tuple(constraints))

    def parse_affine_expr(self, leaf: Leaf) -> AffineExpr:
        """`leaf` reads a dimension or a symbol."""
        return self._parse_sum(leaf, 0).expr

    def _parse_space(self) -> tuple[int, int, Leaf]:
        names: dict[str, AffineExpr] = {}

        def declare(expr: AffineExpr) -> None:
            start = self.pos
            if names.setdefault(name := self.parse_identifier(), expr) is not expr:
                self.raise_error(f"redefinition of identifier '{name}'", start)

        def leaf() -> AffineExpr:
            if self._current_token.text not in names:
                self.raise_error("expected a number, or a declared dimension or symbol")
            return names[self._consume_token().text]

        self.parse_list(self.Delimiter.PAREN, lambda: declare(AffineDimExpr(len(names))))
        dims = len(names)
        self.parse_optional_comma_separated_list(
            self.Delimiter.SQUARE, lambda: declare(AffineSymExpr(len(names) - dims))
        )
        return dims, len(names) - dims, leaf

    def _parse_constraint(self, leaf: Leaf) -> AffineConstraintExpr:
        lhs, start = self._parse_sum(leaf, 0), self.pos
        relation = self._consume_token().text + self._consume_token().text
        if relation not in ("==", ">=", "<="):
            self.raise_error("expected '==', '>=' or '<='", start)
        rhs = self._parse_sum(leaf, 0)
        if relation == "<=":
            lhs, relation, rhs = rhs, ">=", lhs
        difference = self._combine(Operator.Add, lhs, self._negate(rhs)).expr
        kind = AffineConstraintKind(relation)
        return AffineConstraintExpr(kind, difference, AffineConstantExpr(0), canonicalize=False)

    def _parse_sum(self, leaf: Leaf, level: int) -> _Term:
        total = self._parse_product(leaf, level)
        while self._current_token.text in ("+", "-"):
            is_minus = self._consume_token().text == "-"
            term = self._parse_product(leaf, level)
            total = self._combine(Operator.Add, total, self._negate(term) if is_minus else term)
        return total

    def _parse_product(self, leaf: Leaf, level: int) -> _Term:
        lhs = self._parse_operand(leaf, level)
        while self._current_token.text in _PRODUCTS:
            token = self._consume_token()
            operator, rhs = _PRODUCTS[token.text], self._parse_operand(leaf, level)
            if rhs.has_dims and (lhs.has_dims or operator is not Operator.Mul):
                message = f"non-affine expression: '{token.text}' needs a constant or a symbol"
                self.raise_error(message, token.start)
            lhs = self._combine(operator, lhs, rhs)
        return lhs

    def _parse_operand(self, leaf: Leaf, level: int) -> _Term:
        if level > MAX_NESTING + 1:  # a negative number in the innermost parentheses adds one
            self._refuse_nesting("affine expressions")
        if self.parse_optional_punctuation("-"):
            return self._negate(self._parse_operand(leaf, level + 1))
        if self.parse_optional_punctuation("("):
            term = self._parse_sum(leaf, level + 1)
            self.parse_punctuation(")")
            return term
        if self._current_token.kind is Kind.INTEGER_LIT:
            start = self.pos
            if (value := self.parse_integer()) not in _INT64:
                self.raise_error("constant too large for index", start)
            return _Term(AffineConstantExpr(value))
        expr = leaf()
        return _Term(expr, has_dims=isinstance(expr, AffineDimExpr))

    def _negate(self, term: _Term) -> _Term:
        return self._combine(Operator.Mul, term, _MINUS_ONE)

    def _combine(self, operator: Operator, lhs: _Term, rhs: _Term) -> _Term:
        """Constants are folded and go to the right, as does what a dimension is multiplied by."""
        commutes = operator in (Operator.Add, Operator.Mul)
        left, right = lhs.expr, rhs.expr
        if isinstance(right, AffineConstantExpr):
            if isinstance(left, AffineConstantExpr) and (commutes or right.value > 0):
                value = AffineBinaryOpExpr(operator, left, right).eval((), ())
                if abs(value) in _INT64:
                    return _Term(AffineConstantExpr(value))
            if operator is Operator.Mul and right.value == 0:
                return rhs
            if operator is not Operator.Mod and right.value == (operator is not Operator.Add):
                return lhs
        elif commutes and (isinstance(left, AffineConstantExpr) or rhs.has_dims > lhs.has_dims):
            return self._combine(operator, rhs, lhs)
        depth = 1 + max(lhs.depth, rhs.depth)
        if depth > MAX_NESTING:
            self._refuse_nesting("affine expressions")
        return _Term(AffineBinaryOpExpr(operator, left, right), depth, lhs.has_dims or rhs.has_dims)
