"""The interpreter's values, when their elements are terms."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.checker.proof.terms.arrays import EXACT, TermArray, each, lifted
from tilewright.checker.proof.terms.core import (
    Number,
    Pool,
    Unprovable,
    and_,
    choose,
    multiply,
    not_,
    or_,
)
from tilewright.checker.proof.terms.integers import equal, less, range_of
from tilewright.interpreter.core.kinds import INDEX, Kind
from tilewright.interpreter.core.values import Value

MOST_ELEMENTS = 4096  # of one value


class Element(NamedTuple):
    number: Number  # an integer's value, or a float's bits
    is_undefined: Number = 0

    def where(self, condition: Number, other: "Element") -> "Element":
        return Element(*(choose(condition, a, b) for a, b in zip(self, other, strict=True)))

    def allows(self, after: "Element") -> Number:
        """What is undefined before may be anything after."""
        agrees = and_(not_(after.is_undefined), equal(self.number, after.number))
        return 1 if self == after else or_(self.is_undefined, agrees)

    def matches(self, other: "Element") -> Number:
        return and_(self.allows(other), equal(self.is_undefined, other.is_undefined))


def unknown_number(pool: Pool, name: Hashable, kind: Kind, *args: Number) -> Number:
    low, high = range_of(kind.bits, signed=not kind.is_float and kind.bits > 1)
    return multiply(pool.unknown(name, low, high, *args), 1 << kind.padding * kind.is_float)


def unknown_element(pool: Pool, name: Hashable, kind: Kind, *args: Number) -> Element:
    """It may be undefined."""
    is_undefined = pool.unknown((name, "is undefined"), 0, 1, *args)
    return Element(unknown_number(pool, name, kind, *args), is_undefined)


def numbers(*given: Number) -> tuple[Any, ...]:
    """As the sizes or strides of a view."""
    return tuple(TermArray([number], INDEX.dtype) for number in given)


def only(array: Any) -> Number:
    """The one number in it."""
    number: Number = lifted(array).items.item()
    return number


def elements_of(value: Value) -> list[Element]:
    data = lifted(value.data, value.kind.dtype).items
    if value.doubt is None:
        return list(map(Element, data.flat))
    undefined = each(less, lifted(value.doubt).items, 0)
    return list(map(Element, data.flat, np.broadcast_to(undefined, data.shape).flat))


def value_of(elements: Iterator[Element], kind: Kind, shape: Sequence[int]) -> Value:
    """`shape` starts with the lanes."""
    pairs = np.array(list(elements), object).reshape(*shape, 2)
    data: Any = TermArray(pairs[..., 0], kind.dtype)
    doubt: Any = TermArray(each(multiply, pairs[..., 1], -1), EXACT)
    return Value(data, kind, doubt if doubt.any() else None)


def is_constant(value: Value) -> bool:
    arrays: Any = value.data, value.doubt
    return all(not isinstance(array, TermArray) or array.is_constant for array in arrays)


def as_terms(value: Value) -> Value:
    data: Any = lifted(value.data, value.kind.dtype)
    doubt: Any = None if value.doubt is None else lifted(value.doubt, EXACT)
    return Value(data, value.kind, doubt)


def settled(value: Value) -> Value:
    """In NumPy's own arrays if it is constant, and otherwise all in terms."""
    if value.data.dtype != value.kind.dtype or value.lanes != 1:
        raise Unprovable("there is no model of such a result")
    if not is_constant(value):
        return as_terms(value)
    doubt = None if value.doubt is None else np.asarray(value.doubt).astype(np.float64)
    return Value(np.asarray(value.data), value.kind, doubt)
