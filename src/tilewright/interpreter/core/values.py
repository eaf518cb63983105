"""Scalars, vectors and tensors, and how far each of their elements can be trusted."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.kinds import INDEX, Kind


@dataclass(eq=False, slots=True)
class Value:
    """Immutable: its arrays are shared freely, and never written. (`frozen` is too slow.)

    `doubt` is a float64 array of the same shape as `data`, or None for all zeros:

        0          the element is exact
        positive   rounding has moved it by at most this much
        negative   it is undefined. The number stands for the cause: see `Machine.cause`
    """

    data: Array  # [lanes, *shape]
    kind: Kind
    doubt: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape[1:]

    @property
    def lanes(self) -> int:
        return len(self.data)

    def doubts(self) -> Array:
        return np.broadcast_to(0.0, self.data.shape) if self.doubt is None else self.doubt


def index(number: int | Array) -> Value:
    """From one number, or one for each lane."""
    data = np.array([number], np.int64) if isinstance(number, int) else np.ravel(number)
    return Value(data.astype(np.int64, copy=False), INDEX)


def zeros(kind: Kind, shape: tuple[int, ...]) -> Value:
    return Value(np.broadcast_to(np.zeros((), kind.dtype), (1, *shape)), kind)


def rearranged(move: Callable[..., Array], *values: Value) -> Value:
    """Apply a function that only moves elements, to data and doubt alike.

    It is given one array for each value, all with the same number of lanes.
    """
    if len(values) == 1:
        (only,) = values
        return Value(move(only.data), only.kind, None if only.doubt is None else move(only.doubt))
    lanes = max(value.lanes for value in values)

    def moved(arrays: Iterable[Array]) -> Array:
        return move(
            *(a if len(a) == lanes else np.broadcast_to(a, (lanes, *a.shape[1:])) for a in arrays)
        )

    is_exact = all(value.doubt is None for value in values)
    doubt = None if is_exact else moved(value.doubts() for value in values)
    return Value(moved(value.data for value in values), values[0].kind, doubt)


def of_threads(value: Value, threads: Array) -> Value:
    """What these threads hold, whether or not all threads agree."""
    return rearranged(lambda array: array[threads % len(array)], value)


def with_rank(array: Array, rank: int) -> Array:
    """With trailing axes of length 1, so that what is given per lane meets every element."""
    return array.reshape(array.shape + (1,) * (rank - array.ndim))


def where(condition: Array, if_true: Value, if_false: Value) -> Value:
    """`condition` is [lanes], or [lanes, *shape]."""

    def choose(first: Array, second: Array) -> Array:
        return np.where(with_rank(condition, first.ndim), first, second)

    return rearranged(choose, if_true, if_false)


def merged_doubt(first: Array, second: Array) -> Array:
    """Undefined if either is, and otherwise the larger bound."""
    lower = np.minimum(first, second)
    return np.where(lower < 0, lower, np.maximum(first, second))


def derived(data: Array, kind: Kind, *operands: Value, bound: Array | None = None) -> Value:
    """A result whose elements each depend on the same elements of `operands`.

    It is undefined where one of them is. `bound` is how far rounding has moved it. Without one, an
    operand that was moved at all may have moved it anywhere.
    """
    if bound is None:
        for operand in operands:
            if operand.doubt is not None:
                break
        else:
            return Value(data, kind)
    doubts = [with_rank(v.doubt, data.ndim) for v in operands if v.doubt is not None]
    if bound is None:
        doubts = [np.where(doubt > 0, np.inf, doubt) for doubt in doubts]
    else:
        doubts = [*(np.minimum(doubt, 0) for doubt in doubts), bound]
    if not doubts or not (doubt := reduce(merged_doubt, doubts)).any():
        return Value(data, kind)
    data, doubt = np.broadcast_arrays(data, doubt)
    return Value(data, kind, doubt)
