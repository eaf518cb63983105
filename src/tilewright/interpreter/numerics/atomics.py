"""Updates of memory that threads make one at a time, and the operations that they can use."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.kinds import Kind
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.values import Value, where, zeros
from tilewright.interpreter.numerics import elementwise


def combined(m: Machine, name: str, old: Value, new: Value) -> Value:
    """By one of the kinds of `memref.atomic_rmw`."""
    return new if name == "assign" else elementwise.apply(m, _arith_op(name), old, new)


def identity(name: str, kind: Kind) -> Value:
    """Where a reduction starts. A sum starts at +0, so that one of -0 is +0."""
    if name == "assign":
        raise Unsupported("`assign` is not a reduction")
    return zeros(kind, ()) if name == "addf" else elementwise.identity(_arith_op(name), kind)


def _arith_op(name: str) -> str:
    return f"arith.{name}i" if name.endswith(("s", "u")) else f"arith.{name}"


def update(
    m: Machine, view: View, indices: Sequence[Array], function: Callable[[Value], Value]
) -> Value:
    """Each thread changes an element, in the order of threads, and gets what was there."""
    found = zeros(view.kind, view.element_shape)
    m.is_atomic = True
    for lanes in _turns(m, view, indices):
        with m.only(lanes):
            old = m.load(view, indices)
            m.store(view, indices, function(old))
        found = where(lanes, old, found)
        m.spend(2 * HEAVY * m.threads, steps=4 * HEAVY)
    m.is_atomic = False
    return found


def _turns(m: Machine, view: View, indices: Sequence[Array]) -> Iterator[Array]:
    """Sets of threads that each reach different elements."""
    addresses = view.base + view.positions(indices) * view.cells_per_element
    waiting = m.active_threads()
    addresses = np.broadcast_to(addresses, m.threads)[waiting]
    order = np.argsort(addresses, kind="stable")
    ascending = addresses[order]
    turns = np.full(m.threads, -1)  # how many earlier threads reach the same element
    turns[waiting[order]] = np.arange(len(order)) - np.searchsorted(ascending, ascending)
    return (turns == turn for turn in range(turns.max() + 1))
