"""How far BEFORE's results could move with its sums and products in any order, in its own types.

A sum of n terms errs by less than (n - 1) * eps / 2 * sum(|term|), whatever their order (Higham,
"Accuracy and Stability of Numerical Algorithms"). An element carries only one number, so BEFORE
runs twice more: once to find n, and once to add up the rest.
"""

from collections import Counter
from collections.abc import Mapping
from functools import reduce

import numpy as np

from tilewright.checker.execution import Run
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.bounds import Bounds, Rounded, Step
from tilewright.interpreter.core.kinds import Kind
from tilewright.interpreter.core.rounding import epsilon, largest, spacing
from tilewright.interpreter.core.values import Value, derived
from tilewright.interpreter.numerics.floats import wide

_TERM = 2.0**-1000  # a doubt too small to tip any comparison
_LAST_PLACES = 2  # for one rounding: twice what it and its counterpart in another order can lose


def in_any_order(before: Run) -> Run:
    """The same run, in which each doubt bounds the distance to the result of any other order."""
    lengths = _Lengths()
    before.again(lengths)
    return before.again(_AnyOrder(lengths.longest))


def _at_least(value: Value, doubt: Array) -> Value:
    return derived(value.data, value.kind, value, bound=np.maximum(value.doubts(), doubt))


class _Lengths(Bounds):
    """A doubt counts the terms, other than zeros, that have been summed into an element."""

    def __init__(self) -> None:
        super().__init__()
        self.longest: Counter[Kind] = Counter()
        self._terms = 0  # in the whole run, which no count can truly pass

    def of(self, rounded: Rounded) -> Array:
        counts = [np.zeros(rounded.result.shape)]
        if rounded.step not in (Step.CAST, Step.FUNCTION):
            counts += [np.maximum(operand.doubts(), 0) for operand in rounded.operands]
        return reduce(np.add if rounded.step is Step.SUM else np.maximum, counts)

    def term(self, value: Value, kind: Kind) -> Value:
        counts = wide(value) != 0
        self._terms += int(counts.sum())
        return _at_least(value, counts * _TERM)

    def total(self, value: Value) -> Value:
        count = round(min(value.doubts().max(initial=0) / _TERM, self._terms))
        self.longest[value.kind] = max(self.longest[value.kind], count)
        return value


class _AnyOrder(Bounds):
    def __init__(self, lengths: Mapping[Kind, int]) -> None:
        super().__init__()
        self._lengths = lengths

    def _fraction(self, kind: Kind) -> float:
        """The fraction of sum(|term|) by which two orders can differ."""
        return max(0, self._lengths.get(kind, 0) - 1) * epsilon(kind)

    def of(self, rounded: Rounded) -> Array:
        step, result = rounded.step, rounded.result
        if step in (Step.EXACT, Step.CAST):
            return super().of(rounded)
        # A product of exact numbers that is exact in one order is exact in all.
        may_round = rounded.error > 0
        if step is not Step.SUM:
            may_round |= (result != 0) & ((rounded.inherited > 0) | (step is not Step.PRODUCT))
        places = np.where(may_round & np.isfinite(result), spacing(rounded.kind, result), 0)
        doubt = rounded.inherited + np.maximum(rounded.error, _LAST_PLACES * places)
        if step is Step.FUNCTION:
            return np.asarray(doubt)
        may_overflow = (
            np.isfinite(result) & (doubt > 0) & (abs(result) + doubt > largest(rounded.kind))
        )
        return np.where(may_overflow, np.inf, doubt)

    def term(self, value: Value, kind: Kind) -> Value:
        return _at_least(value, self._fraction(kind) * np.nan_to_num(abs(wide(value)), posinf=0))

    def total(self, value: Value) -> Value:
        """If the sizes of the terms add up to more than the type holds, some order may overflow."""
        if not (fraction := self._fraction(value.kind)):
            return value
        may_overflow = value.doubts() > fraction * largest(value.kind)
        return _at_least(value, np.where(may_overflow, np.inf, 0))
