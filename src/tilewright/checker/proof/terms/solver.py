"""Asking z3, within a budget."""

from collections.abc import Hashable, Iterable
from math import ceil
from time import monotonic

from tilewright.checker.proof.terms.core import Number, Term, Unprovable, conjuncts, not_
from tilewright.checker.proof.terms.encodings import (
    BITWISE,
    SHIFTS,
    BitVectors,
    Encoding,
    Integers,
    parts_of,
)

# For all the questions about one function. z3 counts its own steps, so it gives the same answers on
# a busy machine. The clock is only a backstop.
_STEPS, _SECONDS = 1_600_000, 5
_STEPS_FOR_ONE = {Integers: 300_000, BitVectors: 1_000_000}
_MOST_TERMS = 10_000


class Solution:
    """What does not matter is 0."""

    def __init__(self, terms: list[Term], numbers: dict[str, int]) -> None:
        """`numbers` has the names that an `Encoding` gives."""
        self._points: dict[Hashable, list[tuple[tuple[int, ...], int]]] = {}
        for term in (each for each in terms if each.op == "unknown"):
            name = f"t{term.serial}"
            place = tuple(numbers.get(f"{name}_{i}", 0) for i in range(len(term.args)))
            self._points.setdefault(term.data[0], []).append((place, numbers.get(name, 0)))

    def points_of(self, function: Hashable) -> list[tuple[tuple[int, ...], int]]:
        """The arguments at which an unknown function matters, each with its value there."""
        return self._points.get(function, [])

    def of_variable(self, name: Hashable) -> int:
        return next((value for _, value in self.points_of(name)), 0)

    def __getitem__(self, x: Number) -> int:
        """Of a constant or a variable."""
        return x if isinstance(x, int) else self.of_variable(x.data[0])


class Solver:
    def __init__(self) -> None:
        self._steps, self._seconds = _STEPS, float(_SECONDS)
        self._answers: dict[frozenset[Number], Solution | None] = {}

    def solve(self, conditions: Iterable[Number]) -> Solution | None:
        """None if they cannot all hold. Raises `Unprovable` if the budget does not settle that."""
        conditions = conjuncts(conditions)
        if 0 in (key := frozenset(conditions)) or not key.isdisjoint(map(not_, conditions)):
            return None
        if key not in self._answers:
            self._answers[key] = self._solved(conditions)
        return self._answers[key]

    def _solved(self, conditions: list[Number]) -> Solution | None:
        if not (terms := parts_of(conditions)):
            return Solution([], {})
        if len(terms) > _MOST_TERMS:
            raise Unprovable("it is too large")
        has_bits = any(term.op in BITWISE or term.op in SHIFTS for term in terms)
        for encoding in (BitVectors, Integers) if has_bits else (Integers, BitVectors):
            if self._steps <= 0 or self._seconds <= 0:
                break
            answer, numbers = self._ask(encoding(conditions))
            if answer == "unsat":
                return None
            if answer == "sat" and not (has_bits and encoding is Integers):
                return Solution(terms, numbers)
        raise Unprovable("the solver used up its budget")

    def may_hold(self, conditions: Iterable[Number]) -> bool:
        try:
            return self.solve(conditions) is not None
        except Unprovable:
            return True

    def _ask(self, encoding: Encoding) -> tuple[str, dict[str, int]]:
        import z3

        context, start = z3.Context(), monotonic()  # no earlier question can steer the search
        is_bits = isinstance(encoding, BitVectors)
        solver = z3.SolverFor("QF_UFBV", context) if is_bits else z3.SimpleSolver(context)
        steps = min(self._steps, _STEPS_FOR_ONE[type(encoding)])
        solver.set(rlimit=steps, timeout=ceil(1000 * self._seconds), ctrl_c=False)
        solver.from_string(encoding.text)
        answer = str(solver.check())
        self._steps -= solver.statistics().get_key_value("rlimit count")
        self._seconds -= monotonic() - start
        if answer != "sat":
            return answer, {}
        model = solver.model()
        values = {each.name(): model[each] for each in model if not each.arity()}
        return answer, {
            name: value.as_signed_long() if is_bits else value.as_long()
            for name, value in values.items()
            if z3.is_bv_value(value) or z3.is_int_value(value)
        }
