"""Watching workgroup memory for accesses whose order only timing decides.

Each cell keeps the time at which each agent last read it, wrote it and updated it atomically. An
access races with a rival one that its wave's clock has not reached. The lanes of one wave stay in
program order.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import banks
from tilewright.interpreter.core.clocks import TIME, Clocks, Unit
from tilewright.interpreter.core.faults import RunError, Undefined
from tilewright.interpreter.core.machine import Machine, place_of
from tilewright.interpreter.core.memory import Buffer
from tilewright.interpreter.core.values import with_rank

READ, WRITE, ATOMIC = "read", "write", "atomic update"
_RIVALS = {READ: (WRITE, ATOMIC), WRITE: (READ, WRITE, ATOMIC), ATOMIC: (READ, WRITE)}


class _Access(NamedTuple):
    kind: str
    cells: Array  # flat
    waves: Array  # that of each cell, or [waves, 1] if all of these reach every cell
    bits: Array | None = None  # the data of a write


class _Marks:
    """For one kind of access: when each agent last reached each cell, or else 0."""

    def __init__(self, buffer: Buffer, waves: int) -> None:
        self._buffer, self._waves = buffer, waves
        self._by_waves: Array | None = None  # [waves, cells], which holds their rows
        self.rows: dict[int, Array] = {}  # by agent
        self.latest: dict[int, int] = {}  # the latest time in each agent's row

    def add(self, cells: Array, waves: Array, among: range, time: int) -> None:
        if self._by_waves is None:
            flat = self._buffer.zeros(self._waves * len(self._buffer.cells), TIME)
            self._by_waves = flat.reshape(self._waves, -1)
            self.rows.update(enumerate(self._by_waves))
        self._by_waves[waves, cells] = time
        self.latest.update(dict.fromkeys(among, time))

    def add_unit(self, cells: Array, unit: Unit, time: int) -> None:
        if unit.agent not in self.rows:
            self.rows[unit.agent] = self._buffer.zeros(len(self._buffer.cells), TIME)
        self.rows[unit.agent][cells] = self.latest[unit.agent] = unit.latest = time


class RaceWatch:
    def __init__(self, m: Machine, buffer: Buffer) -> None:
        self._m, self._buffer = m, buffer
        self._clocks = m.workgroup.clocks
        self._marks: dict[str, _Marks] = {}
        self._copying: Array | None = None  # for each cell, when a copy in flight began, or else 0
        self._unit: tuple[Unit, Array] | None = None

    @contextmanager
    def by_unit(self, unit: Unit, waves: Array) -> Iterator[None]:
        """Accesses in here are only started by these waves, and go on until they are waited for."""
        self._unit = unit, waves
        try:
            yield
        finally:
            self._unit = None

    def access(self, cells: Array, wanted: Array | None, data: Array | None = None) -> None:
        """`cells` is [threads, ...], [waves, ...] or [1, ...]. A write gives its `data`."""
        m = self._m
        if self._clocks is not m.workgroup.clocks:  # all that another workgroup did is over
            self._clocks, self._marks, self._copying = m.workgroup.clocks, {}, None
        if m.workgroup is m.outside:
            return
        kind = ATOMIC if m.is_atomic else READ if data is None else WRITE
        if self._unit is not None:
            self._access_by_unit(
                kind, cells.ravel() if wanted is None else cells[wanted], *self._unit
            )
            return
        if m.options.check_accesses:
            banks.observe(m, cells, wanted, self._buffer.cells.itemsize)
        waves = np.arange(len(m.waves) if len(cells) == 1 else len(cells))
        if len(cells) == m.threads:
            waves //= m.workgroup.wave_size
        arrays = [cells, with_rank(waves + m.waves.start, cells.ndim)]
        if data is not None and kind == WRITE:
            arrays.append(data.view(f"u{data.itemsize}"))
        if wanted is None:
            arrays = [each.ravel() for each in np.broadcast_arrays(*arrays)]
        else:
            wanted, *arrays = np.broadcast_arrays(wanted, *arrays)
            arrays = [each[wanted] for each in arrays]
        self._access_by_waves(_Access(kind, *arrays))

    def start_copy(self, cells: Array) -> None:
        """Mark cells as the target of a copy in flight, after `access` has recorded the write."""
        if self._copying is None:
            self._copying = self._buffer.zeros(len(self._buffer.cells), TIME)
        self._copying[cells] = self._clocks.now

    def end_copy(self, op: Operation, cells: Array, threads: Array) -> None:
        """The waves that waited may now read it, and the others after a barrier."""
        if self._copying is None:  # a launch in between has ended it
            return
        self._copying[cells] = 0
        waves = self._m.waves.start + threads // self._m.workgroup.wave_size
        self._marks_of(WRITE).add(cells, waves, self._m.waves, self._clocks.tick(op))

    def _access_by_waves(self, access: _Access) -> None:
        m, (kind, cells, waves, bits) = self._m, access
        among = np.s_[m.waves.start : m.waves.stop]
        self._require_ordered(access, among)
        self._marks_of(kind).add(cells, waves, m.waves, self._clocks.tick(m.op))
        if bits is not None and len(m.waves) > 1:
            last = np.empty(len(self._buffer.cells), bits.dtype)
            last[cells] = bits
            if (differs := last[cells] != bits).any():  # waves of this very op may disagree
                self._require_ordered(_Access(kind, cells[differs], waves[differs]), among)

    def _access_by_unit(self, kind: str, cells: Array, unit: Unit, waves: Array) -> None:
        access = _Access(kind, cells, waves[:, None])
        self._require_ordered(access, waves)
        for rival in WRITE, ATOMIC:
            for agent, _, times in self._unseen(access, rival, self._clocks.fenced, waves):
                if agent not in self._clocks.units:
                    raise Undefined(
                        f"race on workgroup memory: this asynchronous {kind} follows the {rival}"
                        f" by wave {agent}, in {self._place(times.max())}, with no"
                        " nvvm.fence.proxy between them"
                    )
        self._marks_of(kind).add_unit(cells, unit, self._clocks.tick(self._m.op))

    def _unseen(
        self, access: _Access, rival: str, clocks: Array, among: Array | slice
    ) -> Iterator[tuple[int, Array, Array]]:
        """Each agent with rival accesses that the clocks have not reached: where, and when."""
        if (marks := self._marks.get(rival)) is None:
            return
        seen_by_all = clocks[among].min(axis=0).tolist()
        for agent, latest in marks.latest.items():
            if latest > seen_by_all[agent]:
                times = marks.rows[agent][access.cells]
                if times.max(initial=0) > seen_by_all[agent]:
                    is_unseen = times > clocks[:, agent][access.waves]
                    if is_unseen.any():
                        yield agent, is_unseen, np.where(is_unseen, times, 0)

    def _require_ordered(self, access: _Access, among: Array | slice) -> None:
        if self._copying is not None and (began := self._copying[access.cells].max(initial=0)):
            raise Undefined(
                f"race on workgroup memory: this {access.kind} reaches the target of a copy in"
                f" flight, from {self._place(began)}, which has not been waited for"
            )
        for rival in _RIVALS[access.kind]:
            races = []
            for agent, is_race, times in self._unseen(access, rival, self._clocks.ordered, among):
                if rival == WRITE:
                    is_race = is_race & ~self._repeats(access, times)
                if is_race.any():
                    at = int(is_race.argmax())
                    races.append((at, agent, int(times.flat[at])))
            if races:
                raise self._race(access, rival, *min(races))

    def _repeats(self, access: _Access, times: Array) -> Array:
        """Where a write stores what the same op has stored, as it does when it is not guarded."""
        if access.bits is None:
            return np.zeros(1, bool)
        own = [time for time in np.unique(times) if time and self._clocks.op_at(time) is self._m.op]
        held = self._buffer.cells[access.cells].view(access.bits.dtype)
        return np.asarray(np.isin(times, own) & (held == access.bits))

    def _race(self, access: _Access, rival: str, at: int, agent: int, time: int) -> Undefined:
        cell, wave = (each.flat[at] for each in np.broadcast_arrays(access.cells, access.waves))
        this = f"this {'asynchronous ' * (self._unit is not None)}{access.kind} by wave {wave}"
        byte = f"byte {cell * self._buffer.cells.itemsize}"
        if (unit := self._clocks.units.get(agent)) is None:
            return Undefined(
                f"race on workgroup memory: {this} and the {rival} by wave {agent}, in"
                f" {self._place(time)}, both reach {byte} with no barrier between them"
            )
        return Undefined(
            f"race on workgroup memory: {this} reaches {byte}, which {self._place(time)} may still"
            f" be {'reading' if rival == READ else 'writing'}: nothing orders it after a wait for"
            f" {unit.name}"
        )

    def _marks_of(self, kind: str) -> _Marks:
        if kind not in self._marks:
            self._marks[kind] = _Marks(self._buffer, self._clocks.waves)
        return self._marks[kind]

    def _place(self, time: int) -> str:
        return place_of(self._clocks.op_at(time))


def watch(m: Machine, buffer: Buffer) -> RaceWatch:
    if not isinstance(buffer.watch, RaceWatch):
        buffer.watch = RaceWatch(m, buffer)
    return buffer.watch


def require_idle(clocks: Clocks) -> None:
    """At a workgroup's end, when its memory passes to another."""
    for unit in clocks.units.values():
        if unit.latest > clocks.ordered[:, unit.agent].max():
            message = f"the workgroup ends with this in flight: no wave has waited for {unit.name}"
            raise RunError(clocks.op_at(unit.latest), Undefined(message))
