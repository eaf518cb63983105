"""Counted loops, which are unrolled or else taken by induction."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain, islice
from typing import Any

from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Attribute, Operation, Region

from tilewright.checker.proof.branches import TRIPS, either
from tilewright.checker.proof.elements import (
    Element,
    elements_of,
    only,
    unknown_element,
    value_of,
)
from tilewright.checker.proof.machine import Checkpoint, DeadEnd, SymbolicMachine
from tilewright.checker.proof.tensors import Tensor
from tilewright.checker.proof.terms.core import (
    Number,
    Term,
    Unprovable,
    add,
    all_of,
    and_,
    bounds,
    implies,
    multiply,
    not_,
    subtract,
)
from tilewright.checker.proof.terms.integers import (
    at_most,
    equal,
    less,
    maximum,
    minimum,
    modulo,
    wrap,
)
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import divergence
from tilewright.interpreter.core.kinds import INDEX, Kind
from tilewright.interpreter.core.values import Value
from tilewright.ir import types
from tilewright.ir.traversal import nested_ops

_FEW_TRIPS = 16  # a loop that cannot take more is followed to its end
_WRITING = ("store", "write", "copy", "scatter", "store_matrix", "call")


@dataclass(frozen=True)
class _Loop:
    op: Operation
    kind: Kind  # of its counter
    limits: tuple[Number, ...]  # start, stop and step
    trip: Callable[[list[Any]], list[Any]]  # from the counter and the carried values
    is_parallel: bool = False

    def counter(self, number: Number) -> Value:
        element = Element(wrap(number, self.kind.bits, signed=self.kind.bits > 1))
        return value_of(iter([element]), self.kind, [1])

    def run(self, m: SymbolicMachine, carried: list[Any]) -> list[Any]:
        return (_by_induction if m.by_induction else _unrolled)(m, self, carried)


@divergence.run_loop.register
def _run_loop(
    m: SymbolicMachine, body: Region, kind: Kind, limits: tuple[Array, ...], carried: list[Any]
) -> list[Any]:
    return _Loop(m.op, kind, tuple(map(only, limits)), partial(m.run, body)).run(m, carried)


def parallel(m: SymbolicMachine, op: Any) -> None:
    """As a nest of loops, in row-major order."""
    if op.results:
        raise Unprovable(f"there is no model of {op.name} with results")
    axes = _affine_axes(m, op) if op.name == "affine.parallel" else _scf_axes(m, op)
    for _, _, step in axes:
        m.forbid(at_most(step, 0))

    def trip(outer: list[Any], inner: list[Any]) -> list[Any]:
        if len(point := outer + inner) == len(axes):
            m.run(op.body, point)
            return []
        return _Loop(op, INDEX, axes[len(point)], partial(trip, point), True).run(m, [])

    m.chose_an_order = True
    trip([], [])


def _scf_axes(m: SymbolicMachine, op: Any) -> list[tuple[Number, ...]]:
    stated = (
        op.bounds() if op.name == "scf.forall" else (op.lower_bounds, op.upper_bounds, op.steps)
    )
    return [
        tuple(n if isinstance(n, int) else only(m.known(n, "a loop bound")) for n in axis)
        for axis in zip(*stated, strict=True)
    ]


def _affine_axes(m: SymbolicMachine, op: Any) -> list[tuple[Number, ...]]:
    from tilewright.interpreter.ops.affine import evaluate

    ends = []
    for pick, (map, groups, operands) in zip((maximum, minimum), op.bounds(), strict=True):
        inputs, dims = m.indices(operands), map.data.num_dims
        found = iter([only(evaluate(m, each, inputs, dims)) for each in map.data.results])
        ends.append([reduce(pick, islice(found, size)) for size in groups.get_values()])
    return list(zip(*ends, (step.value.data for step in op.steps), strict=True))


def _unrolled(m: SymbolicMachine, loop: _Loop, carried: list[Any]) -> list[Any]:
    start, stop, step = loop.limits
    longest = bounds(distance := subtract(stop, start))[1] // max(bounds(step)[0], 1)
    is_short, undecided = longest <= _FEW_TRIPS, 0
    running: Number = 1
    for trip in range(longest + 1):
        taken, work = multiply(step, trip), m.pool.work
        goes_on = less(taken, distance) if is_short else less(add(start, taken), stop)
        running, undecided = and_(running, goes_on), undecided + isinstance(goes_on, Term)
        if undecided > TRIPS and not is_short:
            m.leave_out(running)
            break
        if not and_(m.path, running):
            break
        once = partial(loop.trip, [loop.counter(add(start, taken)), *carried])
        carried = either(m, [(not_(running), partial(list, carried)), (running, once)])
        if isinstance(distance, int) and (work - m.pool.work) * (longest - trip - 1) > m.pool.work:
            raise Unprovable("it is too large")  # and so would be the trips to come
    return carried


def _by_induction(m: SymbolicMachine, loop: _Loop, carried: list[Any]) -> list[Any]:
    """Runs any one trip, from any state.

    If both versions enter the loop alike, and that trip ends alike in both, then they also leave
    the loop alike. So the state after it is again unknown, and has the same name in both.
    """
    if not all(isinstance(each, Value | Tensor) for each in carried):
        raise Unprovable("there is no induction over a loop that carries memory")
    (start, stop, step), name, outer = loop.limits, len(m.checkpoints), list(m.buffers)
    may_write = any(op.name.endswith(_WRITING) for op in nested_ops(loop.op))
    changing = [b for b in outer if may_write and not b.is_read_only and b.is_freed != 1]

    def constant_state() -> list[tuple[Number, int]]:
        return [(each.is_freed, each.history.changes * (each not in changing)) for each in outer]

    def note(limits: Sequence[Number], values: Sequence[Value | Tensor]) -> None:
        parts = (v.summary(m.pool) if isinstance(v, Tensor) else elements_of(v) for v in values)
        elements = [*map(Element, limits), *chain.from_iterable(parts)]
        form = loop.is_parallel, len(limits), _form(values), [(b.name, b.kind) for b in changing]
        memory = [each.history.snapshot() for each in changing]
        m.checkpoints.append(Checkpoint(form, m.path, elements, memory))

    def forget(when: str) -> list[Value | Tensor]:
        for number, buffer in enumerate(changing):
            contents = partial(unknown_element, m.pool, (name, when, "buffer", number), buffer.kind)
            buffer.history.replace(m.path, contents)
        pairs = enumerate(zip(carried, loop.op.result_types, strict=True))
        return [_unknown(m, (name, when, number), *pair) for number, pair in pairs]

    before, lowest = constant_state(), bounds(start)[0]
    note(loop.limits, carried)
    counter = m.pool.unknown(("counter", name), lowest, max(bounds(stop)[1], lowest + 1))
    is_reached = equal(modulo(subtract(counter, start), step), 0)
    is_trip = all_of([at_most(start, counter), less(counter, stop), is_reached])
    is_last = and_(is_trip, at_most(stop, add(counter, step)))
    m.last_trips.append(implies(less(start, stop), is_last))
    try:
        with m.assuming(is_trip):
            note([], yielded := loop.trip([loop.counter(counter), *forget("during")]))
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
