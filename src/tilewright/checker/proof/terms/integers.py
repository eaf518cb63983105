"""Comparing, dividing and wrapping terms, and their bits. Each acts as on Python's integers."""

import operator
from collections.abc import Callable

from tilewright.checker.proof.terms.core import (
    Number,
    Polynomial,
    Term,
    accumulate,
    add,
    bounds,
    by_cases,
    choose,
    collected,
    expanded,
    in_order,
    multiply,
    node,
    not_,
    product,
    subtract,
    within,
)

_LONGEST_SUM = 64  # that is taken out of a `wrap`


def range_of(bits: int, signed: bool) -> tuple[int, int]:
    low = -(1 << bits - 1) if signed else 0
    return low, low + (1 << bits) - 1


def width_of(x: Number) -> int:
    """The bits that hold it, with its sign."""
    return 1 + max((end if end >= 0 else ~end).bit_length() for end in bounds(x))


@by_cases
def less(a: Number, b: Number) -> Number:
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    if a_high < b_low or a_low >= b_high or a is b:
        return int(a_high < b_low)
    return node("less", (a, b), 0, 1)


def at_most(a: Number, b: Number) -> Number:
    return not_(less(b, a))


@by_cases
def equal(a: Number, b: Number) -> Number:
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    if a == b or a_high < b_low or b_high < a_low:
        return int(a == b)
    return node("equal", in_order(a, b), 0, 1)


@by_cases
def minimum(a: Number, b: Number) -> Number:
    return _extreme(min, a, b)


@by_cases
def maximum(a: Number, b: Number) -> Number:
    return _extreme(max, a, b)


def _extreme(pick: Callable[[int, int], int], a: Number, b: Number) -> Number:
    a, b = in_order(a, b)
    is_smaller = 1 if bounds(a)[1] <= bounds(b)[0] else less(a, b)
    chosen = choose(is_smaller, a, b) if pick is min else choose(is_smaller, b, a)
    return within(chosen, *map(pick, bounds(a), bounds(b)))


def absolute(x: Number) -> Number:
    return within(choose(less(x, 0), subtract(0, x), x), 0, max(map(abs, bounds(x))))


# Wrapping


def wrap(x: Number, bits: int, signed: bool) -> Number:
    """The number of this many bits that is congruent to `x`."""
    low, high = range_of(bits, signed)
    if isinstance(x, int):
        return (x - low & high - low) + low
    if low <= x.low and x.high <= high:
        return x
    x = collected(congruent(x, bits))
    least, most = bounds(x)
    if (laps := least - low >> bits) == most - low >> bits:
        return subtract(x, laps << bits)
    return node("wrap", (x,), low, high, (bits, signed))


def congruent(x: Number, bits: int) -> Polynomial:
    """The same modulo 2**bits, where it makes no difference whether its parts were wrapped."""
    total: Polynomial = {}
    for monomial, factor in expanded(x).items():
        part: Polynomial | None = {(): factor}
        for each in monomial:
            inner: Polynomial = expanded(each.args[0]) if _wraps_at(each, bits) else {(each,): 1}
            part = product(part, inner) if part and len(inner) <= _LONGEST_SUM else None
        accumulate(total, part or {monomial: factor})
    half = 1 << bits - 1
    return {monomial: (factor + half) % (2 * half) - half for monomial, factor in total.items()}


def _wraps_at(x: Term, bits: int) -> bool:
    return x.op == "wrap" and x.data[0] >= bits


# Division. Dividing by zero gives zero, and leaves all as the remainder.


@by_cases
def floor_divide(a: Number, b: Number) -> Number:
    if isinstance(b, int):
        if b <= 0:
            return floor_divide(subtract(0, a), -b) if b else 0
        low, high = (end // b for end in bounds(a))
        return low if isinstance(a, int) or low == high else within(_divided(a, b), low, high)
    if (factor := _cofactor(a, b)) is not None:
        return factor
    low, high = bounds(a)
    if b.low >= 0:
        return node("floor", (a, b), min(low, 0), max(high, 0))
    return node("floor", (a, b), min(low, -high), max(high, -low))


def _divided(a: Term, by: int) -> Number:
    """Multiples of the divisor are taken out."""
    if a.op == "wrap" and by.bit_count() == 1 and (bits := a.data[0] - by.bit_length() + 1) > 0:
        inner = expanded(a.args[0])
        if not any(factor % by for factor in inner.values()):
            return wrap(floor_divide(a.args[0], by), bits, a.data[1])
    parts = expanded(a)
    whole = {monomial: factor // by for monomial, factor in parts.items() if not factor % by}
    rest = collected({monomial: factor for monomial, factor in parts.items() if factor % by})
    low, high = (end // by for end in bounds(rest))
    return add(collected(whole), low if low == high else node("floor", (rest, by), low, high))


def _cofactor(a: Number, b: Term) -> Number | None:
    """If `a` is `b` times a quotient by `b`, as it is once a remainder is taken from it."""
    for each in dict.fromkeys(a.args) if isinstance(a, Term) and a.op == "sum" else ():
        is_quotient = isinstance(each, Term) and each.op in ("floor", "quotient")
        if isinstance(each, Term) and is_quotient and each.args[1] is b and multiply(each, b) is a:
            return each
    return None


def modulo(a: Number, b: Number) -> Number:
    """It has the sign of the divisor."""
    if isinstance(b, int) and b > 1 and b.bit_count() == 1:
        return wrap(a, b.bit_length() - 1, signed=False)
    rest = subtract(a, multiply(b, floor_divide(a, b)))
    return within(rest, 0, bounds(b)[1] - 1) if bounds(b)[0] > 0 else rest


def remainder(a: Number, b: Number) -> Number:
    """It has the sign of the dividend."""
    (low, high), (least, most) = bounds(a), bounds(b)
    if low >= 0 and least > 0:
        return within(modulo(a, b), 0, high)
    if isinstance(a, int) and isinstance(b, int):
        return (abs(a) % abs(b) if b else abs(a)) * (-1 if a < 0 else 1)
    if low >= 0 and least >= 0:
        quotient = floor_divide(a, b)
    else:
        quotient = node("quotient", (a, b), min(low, -high), max(high, -low))
    toward_zero = min(low, 0), max(high, 0)
    rest = within(subtract(a, within(multiply(b, quotient), *toward_zero)), *toward_zero)
    limit = max(most, -least) - 1
    return rest if least <= 0 <= most else within(rest, -limit, limit)


# Bits


@by_cases
def shift_left(x: Number, amount: Number) -> Number:
    """By 0 to 64."""
    if isinstance(amount, int):
        return multiply(x, 1 << amount)
    ends = [end << each for end in bounds(x) for each in bounds(amount)]
    return node("shift_left", (x, amount), min(ends), max(ends))


@by_cases
def shift_right(x: Number, amount: Number) -> Number:
    """By 0 to 64."""
    if isinstance(amount, int):
        return floor_divide(x, 1 << amount)
    ends = [end >> each for end in bounds(x) for each in bounds(amount)]
    return node("shift_right", (x, amount), min(ends), max(ends))


def _zeros_in(x: Number) -> int:
    """How many of its low bits are surely 0."""
    return min(((f & -f).bit_length() - 1 for f in expanded(x).values() if f), default=1 << 10)


def _bitwise(op: str, a: Number, b: Number) -> Number:
    if isinstance(a, int) and isinstance(b, int):
        return int(getattr(operator, f"__{op}__")(a, b))
    width, tops = max(width_of(a), width_of(b)), [bounds(x)[1] for x in (a, b) if bounds(x)[0] >= 0]
    if op == "and" and tops:
        low, high = 0, min(tops)
    else:
        low, high = (0, (1 << width - 1) - 1) if len(tops) == 2 else range_of(width, signed=True)
    return node(f"bitwise_{op}", (a, b), low, high)


def _are_disjoint(a: Number, b: Number) -> bool:
    pairs = (a, b), (b, a)
    return any(bounds(x)[0] >= 0 and bounds(x)[1] >> _zeros_in(y) == 0 for x, y in pairs)


@by_cases
def bitwise_and(a: Number, b: Number) -> Number:
    a, b = in_order(a, b)
    if b == 0 or a is b:
        return b
    if isinstance(b, int) and b & b + 1 == 0:  # its ones are the lowest bits
        return a if b == -1 else wrap(a, b.bit_length(), signed=False)
    return _bitwise("and", a, b)


@by_cases
def bitwise_or(a: Number, b: Number) -> Number:
    a, b = in_order(a, b)
    if b == -1 or a is b:
        return b
    return add(a, b) if b == 0 or _are_disjoint(a, b) else _bitwise("or", a, b)


@by_cases
def bitwise_xor(a: Number, b: Number) -> Number:
    a, b = in_order(a, b)
    if b == -1 or a is b:
        return 0 if a is b else subtract(-1, a)
    return add(a, b) if b == 0 or _are_disjoint(a, b) else _bitwise("xor", a, b)


def count_ones(x: Number) -> Number:
    """Of a number that is not negative."""
    total: Polynomial = {}
    for bit in range(width_of(x) - 1):
        accumulate(total, expanded(wrap(shift_right(x, bit), 1, signed=False)))
    return collected(total)
