"""The numbers that a program derives from its arguments, as data that a manifest can hold.

A term is a number, or the name of an argument's field or of an earlier formula. Formulas mean what
the `arith` ops of their names do on 64 bits, and a comparison gives 0 or 1.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

Term: TypeAlias = int | str

_WORD = 2**64


def _quotient(a: int, b: int) -> int:
    """Towards zero."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _ceiling(a: int, b: int) -> int:
    return -(-a // b)


def _unsigned(function: Callable[[int, int], int]) -> Callable[[int, int], int]:
    return lambda a, b: function(a % _WORD, b % _WORD)


_ORDERS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}
OPERATIONS: dict[str, Callable[..., int]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "divsi": _quotient,
    "remsi": lambda a, b: a - b * _quotient(a, b),
    "floordivsi": operator.floordiv,
    "ceildivsi": _ceiling,
    "divui": _unsigned(operator.floordiv),
    "remui": _unsigned(operator.mod),
    "ceildivui": _unsigned(_ceiling),
    "minsi": min,
    "maxsi": max,
    "minui": _unsigned(min),
    "maxui": _unsigned(max),
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "select": lambda condition, a, b: a if condition else b,
    "eq": operator.eq,
    "ne": operator.ne,
    **{f"s{name}": order for name, order in _ORDERS.items()},
    **{f"u{name}": _unsigned(order) for name, order in _ORDERS.items()},
}


def apply(operation: str, operands: Iterable[int]) -> int:
    """A division by zero gives 0. It may stand in a branch that is not taken."""
    try:
        return (OPERATIONS[operation](*operands) + _WORD // 2) % _WORD - _WORD // 2
    except ZeroDivisionError:
        return 0


class Sizes:
    """The value of each term in one call."""

    def __init__(self, formulas: Sequence[Mapping[str, Any]], fields: Mapping[str, int]) -> None:
        self._values = dict(fields)
        for each in formulas:
            self._values[each["name"]] = apply(each["op"], self.of(each["operands"]))

    def __getitem__(self, term: Term) -> int:
        return self._values[term] if isinstance(term, str) else term

    def of(self, terms: Iterable[Term]) -> tuple[int, ...]:
        return tuple(self[each] for each in terms)
