"""Vector clocks: which accesses to workgroup memory happen before which, in any timing.

An agent is a wave, or a unit that works while the waves go on, such as TMA. Time counts the events
of one workgroup in the order in which they are run here. A wave's clock holds, for each agent, the
time up to which that agent's events are sure to be over. Only synchronization moves it on.
"""

from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import Operation

from tilewright.formats.dtypes import Array

TIME = np.dtype(np.int32)

# A clock has two rows. The second counts only what a `fence.proxy` has shown to TMA and `wgmma`.
_ORDERED, _FENCED = 0, 1


@dataclass(eq=False)
class Unit:
    """An asynchronous agent, such as TMA or a warpgroup's tensor cores."""

    agent: int
    name: str  # of what a wave must wait for
    latest: int = 0  # the time of its last access
    groups: list[int] = field(default_factory=list)  # when each was closed, if it has groups


class Clocks:
    def __init__(self, waves: int) -> None:
        self.waves = waves  # they are the first agents
        self.units: dict[int, Unit] = {}  # by agent
        self._events: list[Operation] = []
        self._clocks = np.zeros((waves, 2, waves), TIME)
        np.fill_diagonal(self._clocks[:, _ORDERED], np.iinfo(TIME).max)  # program order

    @property
    def now(self) -> int:
        return len(self._events)

    @property
    def ordered(self) -> Array:
        """[waves, agents]."""
        return self._clocks[:, _ORDERED]

    @property
    def fenced(self) -> Array:
        """[waves, agents]."""
        return self._clocks[:, _FENCED]

    def tick(self, op: Operation) -> int:
        """The time of a new event. The first is 1."""
        self._events.append(op)
        return self.now

    def op_at(self, time: int) -> Operation:
        return self._events[time - 1]

    def new_unit(self, name: str) -> Unit:
        unit = Unit(self._clocks.shape[-1], name)
        self.units[unit.agent] = unit
        self._clocks = np.pad(self._clocks, [(0, 0), (0, 0), (0, 1)])
        return unit

    def release(self, waves: Array, earlier: Array | None = None) -> Array:
        """One clock for all that these waves have done and seen, joined with an `earlier` one."""
        clock: Array = np.minimum(self._clocks[waves].max(axis=0), self.now)
        if earlier is not None:
            shared = clock[:, : earlier.shape[-1]]
            np.maximum(shared, earlier, out=shared)
        return clock

    def acquire(self, waves: Array, clock: Array) -> None:
        shared = np.s_[waves, :, : clock.shape[-1]]
        self._clocks[shared] = np.maximum(self._clocks[shared], clock)

    def meet(self, waves: Array) -> None:
        self.acquire(waves, self.release(waves))

    def see(self, waves: Array, unit: Unit, time: int) -> None:
        """The waves have waited for what the unit began up to this time."""
        self.ordered[waves, unit.agent] = np.maximum(self.ordered[waves, unit.agent], time)

    def see_groups(self, waves: Array, unit: Unit, unfinished: int) -> None:
        """The waves have waited for all of the unit's groups but the newest."""
        if unfinished < len(unit.groups):
            self.see(waves, unit, unit.groups[-1 - unfinished])

    def fence(self, waves: Array) -> None:
        self.fenced[waves] = np.minimum(self.ordered[waves], self.now)
