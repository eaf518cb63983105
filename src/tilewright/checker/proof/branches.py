"""Branches, which go both ways, and the loops that are made of them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.ir import Region

from tilewright.checker.proof.elements import (
    only,
)
from tilewright.checker.proof.machine import DeadEnd, Returned, SymbolicMachine
from tilewright.checker.proof.tensors import Tensor
from tilewright.checker.proof.terms.arrays import TermArray
from tilewright.checker.proof.terms.core import (
    Number,
    Term,
    and_,
    any_of,
    not_,
)
from tilewright.checker.proof.terms.integers import equal
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import divergence
from tilewright.interpreter.core.machine import Jump

if TYPE_CHECKING:  # dialects are slow to import, so only those in use are
    from tilewright.dialects import cf, scf

TRIPS = 4  # for which a loop is followed, if its end depends on the inputs


def either(m: SymbolicMachine, ways: Sequence[tuple[Number, Callable[[], list[Any]]]]) -> list[Any]:
    """Exactly one of the conditions holds."""
    results: list[Any] | None = None
    for condition, run in ways:
        if and_(m.path, condition):
            with suppress(DeadEnd), m.assuming(condition):
                found = run()
                join = partial(joined, condition)
                results = found if results is None else list(map(join, found, results))
    if results is None:
        raise DeadEnd
    return results


def joined(condition: Number, chosen: Any, other: Any) -> Any:
    if isinstance(chosen, Tensor) or isinstance(other, Tensor):
        return Tensor.of(chosen).where(condition, Tensor.of(other))
    lanes: Any = TermArray([condition], np.dtype(bool))
    return divergence.joined(lanes, [chosen], [other])[0]


@divergence.run_cases.register
def _run_cases(m: SymbolicMachine, cases: Sequence[tuple[Array, Region]]) -> list[Any]:
    ways = [(only(lanes), partial(m.run, way) if way.blocks else list) for lanes, way in cases]
    return either(m, ways)


def while_(m: SymbolicMachine, op: "scf.WhileOp") -> list[Any]:
    def from_top(carried: list[Any], undecided: int) -> list[Any]:
        while True:
            condition, *passed = m.run(op.before_region, carried)
            if isinstance(goes_on := only(m.known(condition, "a loop condition")), Term):
                break
            if not goes_on:
                return passed
            carried = m.run(op.after_region, passed)

        def again() -> list[Any]:
            if undecided == TRIPS:
                m.leave_out(1)
                raise DeadEnd
            return from_top(m.run(op.after_region, passed), undecided + 1)

        return either(m, [(not_(goes_on), lambda: passed), (goes_on, again)])

    return from_top(m.values(op.arguments), 0)


def conditional_branch(m: SymbolicMachine, op: "cf.ConditionalBranchOp") -> Jump | Returned:
    condition = only(m.known(op.cond, "a branch"))
    return _branch(m, op, [condition, not_(condition)])


def switch(m: SymbolicMachine, op: "cf.SwitchOp") -> Jump | Returned:
    kind = m.kind(op.flag)
    flag = only(kind.to_bits(m.known(op.flag, "a branch")))
    matches: list[Number] = []
    for case in op.cases():  # of equal cases, the first is taken
        matches.append(and_(equal(flag, case % 2**kind.bits), not_(any_of(matches))))
    return _branch(m, op, [not_(any_of(matches)), *matches])


def _branch(m: SymbolicMachine, op: "cf.Branching", conditions: list[Number]) -> Jump | Returned:
    """Each way runs to the end of the region."""
    jumps = [Jump(block, m.values(values)) for block, values in op.edges()]
    if 1 in conditions:
        return jumps[conditions.index(1)]
    if m.forks.count(op) > TRIPS:
        m.leave_out(1)
        raise DeadEnd
    m.forks.append(op)
    try:
        runs = [partial(m.run_from, jump.block, jump.arguments) for jump in jumps]
        return Returned(either(m, list(zip(conditions, runs, strict=True))))
    finally:
        m.forks.pop()
