"""Reading and writing elements."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np
from xdsl.ir import Operation

from tilewright.formats.catalog import Array
from tilewright.interpreter import elementwise, layouts
from tilewright.interpreter.faults import Undefined
from tilewright.interpreter.machine import Machine
from tilewright.interpreter.meanings import means, prepares
from tilewright.interpreter.memory import View
from tilewright.interpreter.values import Value, where, zeros


@means("memref.prefetch", "memref.alloca_scope.return", "memref.atomic_yield")
def nothing(m: Machine, op: Operation) -> None:
    pass


@prepares("memref.load")
def load(m: Machine, op: Operation) -> Callable[..., Value]:
    return lambda view, *indices: m.load(view, [m.known(i, "an index") for i in indices])


@prepares("memref.store")
def store(m: Machine, op: Operation) -> Callable[..., None]:
    return lambda value, view, *at: m.store(view, [m.known(i, "an index") for i in at], value)


@means("memref.copy")
def copy(m: Machine, op: Operation) -> None:
    source, target = m.values(op.operands)
    sizes = [layouts.sizes_of(m, view) for view in (source, target)]
    if sizes[0] != sizes[1]:
        raise Undefined(f"a copy from sizes {sizes[0]} to sizes {sizes[1]}")
    layouts.fill(m, target, layouts.contents(m, source))


@means("memref.atomic_rmw")
def atomic(m: Machine, op: Operation) -> Value:
    operand = m[op.operands[0]]
    name = ATOMIC_KINDS[cast(Any, op.properties["kind"]).value.data]

    def updated(old: Value) -> Value:
        return operand if name == "assign" else elementwise.apply(m, f"arith.{name}", old, operand)

    return update(m, m[op.operands[1]], m.indices(op.operands[2:]), updated)


@means("memref.generic_atomic_rmw")
def generic_atomic(m: Machine, op: Operation) -> Value:
    view, indices = m[op.operands[0]], m.indices(op.operands[1:])
    return update(m, view, indices, lambda old: m.run(op.regions[0], [old])[0])


def update(
    m: Machine, view: View, indices: Sequence[Array], function: Callable[[Value], Value]
) -> Value:
    """Each thread changes an element, in the order of threads, and gets what was there."""
    found = zeros(view.kind, view.element_shape)
    for lanes in _turns(m, view, indices):
        with m.only(lanes):
            old = m.load(view, indices)
            m.store(view, indices, function(old))
        found = where(lanes, old, found)
        m.spend()
    return found


def _turns(m: Machine, view: View, indices: Sequence[Array]) -> Iterator[Array]:
    """Sets of threads that each reach different elements."""
    addresses = view.base + view.positions(indices) * view.cells_per_element
    waiting = np.arange(m.threads) if m.active is None else np.flatnonzero(m.active)
    while len(waiting):
        firsts = np.unique(np.broadcast_to(addresses, m.threads)[waiting], return_index=True)[1]
        yield np.isin(np.arange(m.threads), waiting[firsts])
        waiting = np.delete(waiting, firsts)


ATOMIC_KINDS = (
    *("addf", "addi", "andi", "assign", "maximumf", "maxnumf", "maxsi", "maxui"),
    *("minimumf", "minnumf", "minsi", "minui", "mulf", "muli", "ori", "xori"),
)
