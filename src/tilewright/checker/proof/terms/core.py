"""Terms, their sums and products, and conditions.

A term is an integer of unlimited size, and a condition is one that is 0 or 1. Equal terms are one
object, and sums of products are kept expanded and sorted. So two ways to compute an address often
give the very same term, and a solver need not reason about products of unknowns.
"""

from collections.abc import Callable, Hashable, Iterable
from functools import reduce, wraps
from operator import attrgetter
from typing import Any, TypeAlias

from tilewright.errors import Error

_MOST_MONOMIALS, _HIGHEST_DEGREE = 64, 8  # of a product that is expanded


class Unprovable(Error):
    """The prover has no model of this, or has used up its budget."""


class Term:
    """`low` and `high` bound its value on every input."""

    __slots__ = ("args", "data", "high", "low", "negation", "op", "pool", "serial")

    def __init__(
        self, pool: "Pool", op: str, args: tuple["Number", ...], data: Any, low: int, high: int
    ) -> None:
        self.pool, self.op, self.args, self.data = pool, op, args, data
        self.low, self.high, self.serial = low, high, len(pool.terms)
        self.negation: Number | None = None


Number: TypeAlias = int | Term
Monomial: TypeAlias = tuple[Term, ...]
Polynomial: TypeAlias = dict[Monomial, int]


class Pool:
    """The terms of one proof, and the work that is left for making more."""

    def __init__(self, work: int) -> None:
        self.terms: dict[Hashable, Term] = {}
        self.work = work
        self._names: dict[Hashable, tuple[str, int]] = {}

    def short_name(self, name: Hashable) -> Hashable:
        """One that is quick to hash."""
        return self._names.setdefault(name, ("name", len(self._names)))

    def spend(self, work: int) -> None:
        self.work -= work
        if self.work < 0:
            raise Unprovable("it is too large")

    def term(
        self, op: str, args: tuple[Number, ...], low: int, high: int, data: Any = ()
    ) -> Number:
        if low == high:
            return low
        self.spend(1)
        if (found := self.terms.get(key := (op, args, data))) is None:
            found = self.terms[key] = Term(self, op, args, data, low, high)
        return found

    def unknown(self, name: Hashable, low: int, high: int, *args: Number) -> Number:
        """A variable, or with arguments a function of which only the range is known."""
        return self.term("unknown", args, low, high, (name, low, high))


def bounds(x: Number) -> tuple[int, int]:
    return (x, x) if isinstance(x, int) else (x.low, x.high)


def within(x: Number, low: int, high: int) -> Number:
    """Notes bounds that hold on every input, but that the parts of `x` do not show."""
    if isinstance(x, int):
        return x
    x.low, x.high = max(x.low, low), min(x.high, high)
    return x


def node(op: str, args: tuple[Number, ...], low: int, high: int, data: Any = ()) -> Number:
    """At least one of `args` is a term."""
    pool = next(each.pool for each in args if isinstance(each, Term))
    return pool.term(op, args, low, high, data)


def in_order(a: Number, b: Number) -> tuple[Number, Number]:
    """For what commutes. A constant comes last."""
    is_sorted = isinstance(b, int) or (isinstance(a, Term) and a.serial <= b.serial)
    return (a, b) if is_sorted else (b, a)


# Sums and products

_serial = attrgetter("serial")


def expanded(x: Number) -> Polynomial:
    if isinstance(x, int):
        return {(): x}
    return dict(x.data) if x.op == "sum" else {(x,): 1}


def collected(polynomial: Polynomial) -> Number:
    """A `sum` holds pairs of a monomial and its factor. The constant comes first, even if 0."""
    low = high = constant = polynomial.get((), 0)
    parts = [(monomial, factor) for monomial, factor in polynomial.items() if monomial and factor]
    if not parts:
        return constant
    first, factor = parts[0]
    if len(parts) == len(first) == factor == 1 and not constant:
        return first[0]
    if len(parts) > 1:
        parts.sort(key=lambda part: tuple(map(_serial, part[0])))
    for monomial, factor in parts:
        least = most = factor
        for each in monomial:
            ends = least * each.low, least * each.high, most * each.low, most * each.high
            least, most = min(ends), max(ends)
        low, high = low + least, high + most
    first[0].pool.spend(len(parts))
    args = tuple(each for monomial, _ in parts for each in monomial)
    return first[0].pool.term("sum", args, low, high, (((), constant), *parts))


def accumulate(total: Polynomial, addend: Polynomial, times: int = 1) -> Polynomial:
    for monomial, factor in addend.items():
        total[monomial] = total.get(monomial, 0) + times * factor
    return total


def product(first: Polynomial, second: Polynomial) -> Polynomial | None:
    """None if it would be too large."""
    degrees = [max(map(len, each)) for each in (first, second)]
    if all(degrees) and (
        len(first) * len(second) > _MOST_MONOMIALS or sum(degrees) > _HIGHEST_DEGREE
    ):
        return None
    total: Polynomial = {}
    for left, a in first.items():
        for right, b in second.items():
            if a and b:
                monomial = tuple(sorted(left + right, key=_serial))
                total[monomial] = total.get(monomial, 0) + a * b
    return total or {(): 0}


def add(a: Number, b: Number, times: int = 1) -> Number:
    """a + times * b."""
    if isinstance(b, int) and (isinstance(a, int) or not b):
        return a + times * b if isinstance(a, int) else a
    (a_low, a_high), (b_low, b_high) = bounds(a), sorted(times * end for end in bounds(b))
    total = collected(accumulate(expanded(a), expanded(b), times))
    return within(total, a_low + b_low, a_high + b_high)


def subtract(a: Number, b: Number) -> Number:
    return add(a, b, -1)


def multiply(a: Number, b: Number) -> Number:
    a, b = in_order(a, b)
    if isinstance(b, int):
        return a if b == 1 else add(0, a, b)
    ends = [x * y for x in bounds(a) for y in bounds(b)]
    if (found := product(expanded(a), expanded(b))) is None:
        return node("product", (a, b), min(ends), max(ends))
    return within(collected(found), min(ends), max(ends))


def sum_of(terms: Iterable[Number]) -> Number:
    start: Number = 0
    return reduce(add, terms, start)


def product_of(factors: Iterable[Number]) -> Number:
    start: Number = 1
    return reduce(multiply, factors, start)


# Conditions


def is_condition(x: Number) -> bool:
    return 0 <= x <= 1 if isinstance(x, int) else x.low >= 0 and x.high <= 1


def cases(x: Number) -> tuple[Term, int, int] | None:
    """If one condition decides it: that condition, and the values where it holds and where not."""
    if isinstance(x, int):
        return None
    if x.op == "sum" and len(x.args) == 1 and is_condition(only := x.args[0]):
        (_, constant), (_, factor) = x.data
        assert isinstance(only, Term)
        return only, constant + factor, constant
    return (x, 1, 0) if is_condition(x) else None


def not_(condition: Number) -> Number:
    if isinstance(condition, int):
        return 1 - condition
    if condition.negation is None:
        opposite = condition.negation = subtract(1, condition)
        if isinstance(opposite, Term):
            opposite.negation = condition
    return condition.negation


def and_(a: Number, b: Number) -> Number:
    a, b = in_order(a, b)
    if isinstance(b, int):
        return a if b else 0
    if a is b or (b.op == "and" and a in b.args):
        return b
    return 0 if b.negation is a else b.pool.term("and", (a, b), 0, 1)


def or_(a: Number, b: Number) -> Number:
    return not_(and_(not_(a), not_(b)))


def implies(a: Number, b: Number) -> Number:
    return or_(not_(a), b)


def all_of(conditions: Iterable[Number]) -> Number:
    start: Number = 1
    return reduce(and_, conditions, start)


def any_of(conditions: Iterable[Number]) -> Number:
    return not_(all_of(map(not_, conditions)))


def conjuncts(conditions: Iterable[Number]) -> list[Number]:
    """The same conditions, each once, with every `and` taken apart."""
    seen: dict[Number, None] = {}
    pending = list(conditions)
    while pending:
        if (each := pending.pop()) not in seen:
            seen[each] = None
            pending += each.args if _is_and(each) and isinstance(each, Term) else ()
    return [each for each in seen if each != 1 and not _is_and(each)]


def _is_and(x: Number) -> bool:
    return isinstance(x, Term) and x.op == "and"


def choose(condition: Number, a: Number, b: Number) -> Number:
    """`a` where the condition holds, and otherwise `b`."""
    if isinstance(condition, int):
        return a if condition else b
    if (found := cases(condition)) and found[0] is not condition:
        return choose(found[0], *(a if value else b for value in found[1:]))
    if isinstance(a, Term) and a.op == "choice" and a.args[0] is condition:
        a = a.args[1]
    if isinstance(b, Term) and b.op == "choice" and b.args[0] is condition:
        b = b.args[2]
    if a == b:
        return a
    if isinstance(a, int) and isinstance(b, int):
        return add(b, condition, a - b)
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    low, high = min(a_low, b_low), max(a_high, b_high)
    if high - low == 1 and all(isinstance(x, int) or cases(x) for x in (a, b)):
        return add(low, _either(condition, subtract(a, low), subtract(b, low)))
    return condition.pool.term("choice", (condition, a, b), low, high)


def _either(condition: Term, a: Number, b: Number) -> Number:
    if a == 1 or a is condition:
        return or_(condition, b)
    if b == 1:
        return implies(condition, a)
    return or_(and_(condition, a), and_(not_(condition), b))


def by_cases(operation: Callable[..., Number]) -> Callable[..., Number]:
    """Where conditions alone decide its two operands, it is worked out for each case."""

    @wraps(operation)
    def operate(a: Number, b: Number) -> Number:
        if (found := cases(a)) and (isinstance(b, int) or cases(b)):
            return choose(found[0], operate(found[1], b), operate(found[2], b))
        if isinstance(a, int) and (found := cases(b)):
            return choose(found[0], operate(a, found[1]), operate(a, found[2]))
        return operation(a, b)

    return operate
