"""Copies that end when their thread waits for their group: `cp.async`, and TMA's stores."""

import numpy as np

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import races
from tilewright.interpreter.core.clocks import Unit
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.values import Value
from tilewright.interpreter.core.workgroup import Copy


def start(m: Machine, target: View, positions: Array, value: Value) -> None:
    """The data is written at once, but to reach it before it has arrived is a race."""
    watch = races.watch(m, target.buffer)
    target.write(positions, value, m.wanted())
    cells = target.cells_at(positions)
    cells = np.broadcast_to(cells.reshape(len(cells), -1), (m.threads, cells[0].size))
    started = _active(m)
    watch.start_copy(cells[started])
    op = m.op

    def arrive(threads: Array) -> None:
        if target.buffer.freed_by is None:
            watch.end_copy(op, cells[threads], np.flatnonzero(threads)[:, None])

    m.fiber.copies.append(Copy(arrive, started, m.fiber.closed_groups))


def close_group(m: Machine) -> None:
    m.fiber.closed_groups = m.fiber.closed_groups + _active(m)


def wait(m: Machine, unfinished: int) -> None:
    """Until all have arrived but the newest groups, and the copies that are in none."""
    fiber, active = m.fiber, _active(m)
    m.spend(steps=len(fiber.copies))
    for copy in fiber.copies:
        arriving = copy.pending & active & (copy.group < fiber.closed_groups - unfinished)
        if arriving.any():
            copy.arrive(arriving)
            copy.pending = copy.pending & ~arriving
    fiber.copies = [copy for copy in fiber.copies if copy.pending.any()]


def tma_stores(m: Machine, thread: int) -> Unit:
    """Each thread has its own groups."""
    name = f"its group of stores by thread {m.fiber.first_thread + thread}"
    return m.workgroup.shared(name, lambda: m.workgroup.clocks.new_unit(name))


def _active(m: Machine) -> Array:
    return np.ones(m.threads, bool) if m.active is None else m.active
