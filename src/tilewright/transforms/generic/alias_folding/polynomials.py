"""Index arithmetic that stays symbolic until an op needs its value."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

from xdsl.ir import SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSymExpr,
)

from tilewright.dialects.arith import constant_int

Product: TypeAlias = tuple[SSAValue, ...]  # sorted by identity, and empty for the constant term

_MAX_TERMS = 16
_MAX_DEGREE = 4


@dataclass(frozen=True)
class Polynomial:
    terms: Mapping[Product, int]  # no coefficient is zero
    order: tuple[SSAValue, ...] = ()  # in which the values become operands

    @staticmethod
    def of(item: SSAValue | int) -> "Polynomial":
        if isinstance(item, int):
            return _collected([((), item)], ())
        number = constant_int(item)
        return Polynomial({(item,): 1}, (item,)) if number is None else Polynomial.of(number)

    @property
    def number(self) -> int | None:
        return None if self.order else self.terms.get((), 0)

    @property
    def is_small(self) -> bool:
        """Multiplying out stops here, since it could take exponential time."""
        return len(self.terms) <= _MAX_TERMS and all(len(t) <= _MAX_DEGREE for t in self.terms)

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return _collected([*self.terms.items(), *other.terms.items()], self.order + other.order)

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        terms = [
            (tuple(sorted(left + right, key=id)), a * b)
            for left, a in self.terms.items()
            for right, b in other.terms.items()
        ]
        return _collected(terms, self.order + other.order)

    def substituted(self, value: SSAValue, replacement: "Polynomial") -> "Polynomial":
        terms: list[tuple[Product, int]] = []
        for product, coefficient in self.terms.items():
            rest = Polynomial({tuple(each for each in product if each is not value): coefficient})
            powers = [replacement] * product.count(value)
            terms += reduce(Polynomial.__mul__, powers, rest).terms.items()
        return _collected(terms, self.order + replacement.order)


def _collected(terms: Iterable[tuple[Product, int]], order: Iterable[SSAValue]) -> Polynomial:
    sums: dict[Product, int] = {}
    for product, coefficient in terms:
        sums[product] = (
            sums.get(product, 0) + coefficient + 2**63
        ) % 2**64 - 2**63  # as indices wrap
    kept = {product: coefficient for product, coefficient in sums.items() if coefficient}
    used = {value for product in kept for value in product}
    return Polynomial(kept, tuple(value for value in dict.fromkeys(order) if value in used))


def from_affine(
    expr: AffineExpr, map: AffineMap, operands: Iterable[SSAValue]
) -> Polynomial | None:
    """None for a result of `map` that divides what is not constant, or that is too large."""
    values = tuple(operands)

    def convert(expr: AffineExpr) -> Polynomial | None:
        if isinstance(expr, AffineConstantExpr):
            return Polynomial.of(expr.value)
        if isinstance(expr, AffineDimExpr):
            return Polynomial.of(values[expr.position])
        if isinstance(expr, AffineSymExpr):
            return Polynomial.of(values[map.num_dims + expr.position])
        assert isinstance(expr, AffineBinaryOpExpr)
        if (lhs := convert(expr.lhs)) is None or (rhs := convert(expr.rhs)) is None:
            return None
        if expr.kind in (AffineBinaryOpKind.Add, AffineBinaryOpKind.Mul):
            result = lhs + rhs if expr.kind is AffineBinaryOpKind.Add else lhs * rhs
            return result if result.is_small else None
        if lhs.number is None or rhs.number is None or rhs.number <= 0:
            return None
        sides = AffineConstantExpr(lhs.number), AffineConstantExpr(rhs.number)
        return Polynomial.of(AffineBinaryOpExpr(expr.kind, *sides).eval((), ()))

    polynomial = convert(expr)
    return polynomial and _collected(polynomial.terms.items(), values)
