"""Arithmetic on sizes and indices, which stay Python's numbers while they are known."""

from collections.abc import Iterable
from functools import reduce
from typing import cast

from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import SSAValue

from tilewright.builder import Builder, Index


def wrapped(b: Builder, items: Iterable[SSAValue | int]) -> list[Index]:
    return [item if isinstance(item, int) else b.wrap(item) for item in items]


def add(first: Index, second: Index) -> Index:
    return second + first if isinstance(first, int) else first + second


def subtract(b: Builder, first: Index, second: Index) -> Index:
    return first - second if isinstance(second, int) else b.operand(first) - second


def multiply(first: Index, second: Index) -> Index:
    return second * first if isinstance(first, int) else first * second


def product(sizes: Iterable[Index]) -> Index:
    return reduce(multiply, sizes, cast(Index, 1))


def ceil_div(b: Builder, size: Index, divisor: Index) -> Index:
    if isinstance(size, int) and isinstance(divisor, int):
        return -(-size // divisor)
    return b.ceil_div(b.operand(size), divisor)


def filled(shape: Iterable[int], dynamic: Iterable[Index]) -> list[Index]:
    """The shape, with the next of `dynamic` for each size that it leaves open."""
    remaining = iter(dynamic)
    return [next(remaining) if size == DYNAMIC_INDEX else size for size in shape]
