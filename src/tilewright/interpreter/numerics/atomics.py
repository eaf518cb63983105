"""Updates of memory that threads make one at a time, and the operations that they can use."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from xdsl.ir import Attribute

from tilewright.formats.catalog import Array
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.rounding import round_to
from tilewright.interpreter.core.values import Value, where, zeros
from tilewright.interpreter.numerics import elementwise

_FLOAT_IDENTITIES = {
    **{"addf": 0.0, "mulf": 1.0, "maximumf": -np.inf, "minimumf": np.inf},
    **{"maxnumf": np.nan, "minnumf": np.nan},
}


def combined(m: Machine, name: str, old: Value, new: Value) -> Value:
    """By one of the kinds of `memref.atomic_rmw`."""
    if name == "assign":
        return new
    return elementwise.apply(m, f"arith.{name}{'i' * (name[-1] in 'su')}", old, new)


def identity(name: str, type: Attribute) -> Value:
    kind = kind_of(type)
    top = 2 ** (kind.bits - 1)
    if name == "assign":
        raise Unsupported("`assign` is not a reduction")
    if kind.is_float:
        return Value(round_to(kind, np.array([_FLOAT_IDENTITIES[name]])), kind)
    number = {"muli": 1, "andi": -1, "minu": -1, "maxs": -top, "mins": top - 1}.get(name, 0)
    return Value(kind.from_bits(np.array([number])), kind)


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
