"""Branches, which go both ways, and loops, which are unrolled or else taken by induction."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, count
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Attribute, Region

from tilewright.checker.proof.elements import (
    Element,
    elements_of,
    only,
    unknown_element,
    value_of,
)
from tilewright.checker.proof.machine import Checkpoint, DeadEnd, Returned, SymbolicMachine
from tilewright.checker.proof.memory import SymbolicBuffer
from tilewright.checker.proof.tensors import Tensor
from tilewright.checker.proof.terms.arrays import TermArray
from tilewright.checker.proof.terms.core import (
    Number,
    Term,
    Unprovable,
    add,
    all_of,
    and_,
    any_of,
    bounds,
    implies,
    multiply,
    not_,
    subtract,
)
from tilewright.checker.proof.terms.integers import at_most, equal, less, modulo, wrap
from tilewright.dialects import cf, scf
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import divergence
from tilewright.interpreter.core.kinds import Kind
from tilewright.interpreter.core.machine import Jump
from tilewright.interpreter.core.values import Value
from tilewright.ir import types
from tilewright.ir.traversal import nested_ops

TRIPS = 4  # for which a loop is followed, if its end depends on the inputs
_FEW_TRIPS = 16  # a loop that cannot take more is followed to its end
_WRITING = ("store", "write", "copy", "scatter", "store_matrix", "call", "atomic_rmw")


def _either(
    m: SymbolicMachine, ways: Sequence[tuple[Number, Callable[[], list[Any]]]]
) -> list[Any]:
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
    return _either(m, ways)


@divergence.run_loop.register
def _run_loop(
    m: SymbolicMachine, body: Region, kind: Kind, limits: tuple[Array, ...], carried: list[Any]
) -> list[Any]:
    start, stop, step = map(only, limits)
    if m.by_induction:
        return _by_induction(m, body, kind, (start, stop, step), carried)
    longest = bounds(subtract(stop, start))[1] // max(bounds(step)[0], 1)
    if isinstance(less(start, stop), int) and isinstance(subtract(stop, start), int):
        m.pool.spend(max(longest, 0))  # so that a long one fails at once
    running: Number = 1
    undecided = 0
    for trip in count():
        counter = add(start, multiply(step, trip))
        goes_on = less(0, subtract(stop, counter)) if longest <= _FEW_TRIPS else less(counter, stop)
        running = and_(running, goes_on if trip <= longest else 0)
        undecided += isinstance(goes_on, Term)
        if undecided > TRIPS and longest > _FEW_TRIPS:
            m.leave_out(running)
            break
        if not and_(m.path, running):
            break
        once = partial(m.run, body, [_counter(counter, kind), *carried])
        carried = _either(m, [(not_(running), partial(list, carried)), (running, once)])
    return carried


def _counter(number: Number, kind: Kind) -> Value:
    element = Element(wrap(number, kind.bits, signed=kind.bits > 1))
    return value_of(iter([element]), kind, [1])


def _by_induction(
    m: SymbolicMachine, body: Region, kind: Kind, limits: tuple[Number, ...], carried: list[Any]
) -> list[Any]:
    """Runs any one trip, from any state.

    If both versions enter the loop alike, and that trip ends alike in both, then they also leave
    the loop alike. So the state after it is again unknown, and has the same name in both.
    """
    if not all(isinstance(each, Value | Tensor) for each in carried):
        raise Unprovable("there is no induction over a loop that carries memory")
    (start, stop, step), loop = limits, len(m.checkpoints)
    outer = list(m.buffers)
    may_write = any(op.name.endswith(_WRITING) for op in nested_ops(body.parent_op() or m.op))
    changing = [
        each for each in outer if may_write and not each.is_read_only and each.is_freed != 1
    ]

    def constant_state() -> list[tuple[Number, int]]:
        return [(each.is_freed, each.history.changes * (each not in changing)) for each in outer]

    def forget(when: str) -> list[Value | Tensor]:
        for number, buffer in enumerate(changing):
            name = loop, when, "buffer", number
            buffer.history.replace(m.path, partial(unknown_element, m.pool, name, buffer.kind))
        pairs = enumerate(zip(carried, body.block.args[1:], strict=True))
        return [_unknown(m, (loop, when, number), like, arg.type) for number, (like, arg) in pairs]

    before = constant_state()
    _note(m, [Element(each) for each in limits], carried, changing)
    lowest = bounds(start)[0]
    counter = m.pool.unknown(("counter", loop), lowest, max(bounds(stop)[1], lowest + 1))
    is_reached = equal(modulo(subtract(counter, start), step), 0)
    is_trip = all_of([at_most(start, counter), less(counter, stop), is_reached])
    m.last_trips.append(
        implies(less(start, stop), and_(is_trip, at_most(stop, add(counter, step))))
    )
    try:
        with m.assuming(is_trip):
            yielded = m.run(body, [_counter(counter, kind), *forget("during")])
            _note(m, [], yielded, changing)
    except DeadEnd:
        raise Unprovable("a loop's body is always undefined") from None
    if before != constant_state() or _form(carried) != _form(yielded):
        raise Unprovable("a loop changes more than an induction covers")
    return forget("after")


def _form(values: Sequence[Value | Tensor]) -> list[object]:
    return [(v.kind, v.shape if isinstance(v, Value) else len(v.sizes)) for v in values]


def _unknown(
    m: SymbolicMachine, name: Hashable, like: Value | Tensor, type: Attribute
) -> Value | Tensor:
    if isinstance(like, Tensor):
        return like.forgotten(m.pool, name, [n == DYNAMIC_INDEX for n in types.shape_of(type)])
    elements = (unknown_element(m.pool, (name, i), like.kind) for i in range(like.data.size))
    return value_of(elements, like.kind, like.data.shape)


def _note(
    m: SymbolicMachine,
    limits: list[Element],
    values: Sequence[Value | Tensor],
    buffers: Sequence[SymbolicBuffer],
) -> None:
    parts = (v.summary(m.pool) if isinstance(v, Tensor) else elements_of(v) for v in values)
    elements = [*limits, *chain.from_iterable(parts)]
    form = len(limits), _form(values), [(each.name, each.kind) for each in buffers]
    m.checkpoints.append(
        Checkpoint(form, m.path, elements, [b.history.snapshot() for b in buffers])
    )


def while_(m: SymbolicMachine, op: scf.WhileOp) -> list[Any]:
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

        return _either(m, [(not_(goes_on), lambda: passed), (goes_on, again)])

    return from_top(m.values(op.arguments), 0)


def conditional_branch(m: SymbolicMachine, op: cf.ConditionalBranchOp) -> Jump | Returned:
    condition = only(m.known(op.cond, "a branch"))
    return _branch(m, op, [condition, not_(condition)])


def switch(m: SymbolicMachine, op: cf.SwitchOp) -> Jump | Returned:
    kind = m.kind(op.flag)
    flag = only(kind.to_bits(m.known(op.flag, "a branch")))
    matches: list[Number] = []
    for case in op.cases():  # of equal cases, the first is taken
        matches.append(and_(equal(flag, case % 2**kind.bits), not_(any_of(matches))))
    return _branch(m, op, [not_(any_of(matches)), *matches])


def _branch(m: SymbolicMachine, op: cf.Branching, conditions: list[Number]) -> Jump | Returned:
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
        return Returned(_either(m, list(zip(conditions, runs, strict=True))))
    finally:
        m.forks.pop()
