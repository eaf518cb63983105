"""What an mbarrier does, and the uses of one whose outcome timing would decide.

A phase ends when all its arrivals have come and all the bytes that they expect have landed. Here a
TMA load lands at once, but a wave sees it only through a wait for its phase. Which phase a wave
means follows from its clock, and not from how far this run happens to have got.
"""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.clocks import Clocks
from tilewright.interpreter.core.faults import RunError, Undefined
from tilewright.interpreter.core.machine import place_of
from tilewright.interpreter.core.workgroup import Wait

MAX_COUNT = 2**20 - 1  # of arrivals, and of bytes


class _Passed(NamedTuple):
    """A wait that the current phase let through."""

    waves: Array
    time: int


class MBarrier:
    def __init__(self, clocks: Clocks, name: str) -> None:
        self._clocks, self.name = clocks, name
        self.unit = clocks.new_unit(f"that phase of {name}")  # the TMA loads that signal it
        self._count = self._arrivals = self._bytes = 0  # the last two are what the phase lacks
        self._starts: list[int] = []  # the time at which each phase began
        self._released: Array | None = None  # the clock of all arrivals so far
        self._ended: Array | None = None  # and of those in the phases that have ended
        self._passed: list[_Passed] = []

    @property
    def phase(self) -> int:
        return len(self._starts) - 1

    def initialize(self, op: Operation, waves: Array, count: int) -> None:
        """Waves may all run one op for this, as they may all store one value."""
        if not 1 <= count <= MAX_COUNT:
            raise Undefined(f"an mbarrier counts from 1 to {MAX_COUNT} arrivals, not {count}")
        if not self._starts:
            self._count = self._arrivals = count
            self._starts.append(self._clocks.tick(op))
        else:
            first = self._clocks.op_at(self._starts[0])
            is_later = self._clocks.ordered[waves, self.unit.agent].any()
            if is_later or (first, self._count) != (op, count):
                raise Undefined(f"{self.name} is already initialized, by {place_of(first)}")
        self._clocks.see(waves, self.unit, self._starts[0])

    def phase_seen_by(self, wave: int) -> int:
        """The earliest that it can be in, as the wave runs its next op."""
        if not self._starts:
            raise Undefined(f"{self.name} is not initialized, or no barrier follows that")
        phase = bisect_right(self._starts, self._clocks.ordered[wave, self.unit.agent]) - 1
        if phase < 0:
            first = place_of(self._clocks.op_at(self._starts[0]))
            raise Undefined(f"{self.name} may not be initialized yet: no barrier follows {first}")
        return phase

    def arrive(self, op: Operation, wave: int, count: int = 1, expected_bytes: int = 0) -> None:
        if not 0 <= expected_bytes <= MAX_COUNT:
            raise Undefined(f"a phase expects from 0 to {MAX_COUNT} bytes, not {expected_bytes}")
        phase = self.phase_seen_by(wave)
        if phase < self.phase or count > self._arrivals:
            raise Undefined(
                f"too many arrivals: phase {phase} of {self.name} takes {self._count}, and"
                f" nothing orders this one by wave {wave} after a wait for its end"
            )
        self._clocks.tick(op)
        self._released = self._clocks.release(np.array([wave]), self._released)
        self._arrivals -= count
        self._bytes += expected_bytes
        self._end_phase_if_complete(op)

    def land(self, op: Operation, wave: int, size: int) -> None:
        """The bytes of a load that the wave has started. They may come before they are expected."""
        if (phase := self.phase_seen_by(wave)) < self.phase:
            raise Undefined(
                f"too many bytes: phase {phase} of {self.name} does not expect these {size}, and"
                " nothing orders this load after a wait for its end"
            )
        self._bytes -= size
        self._end_phase_if_complete(op)

    def wait_for(self, op: Operation, waves: Array, phase: int, *, is_poll: bool = False) -> Wait:
        """Until `phase` has ended. Phase -1 ends with the initialization."""

        def describe() -> str:
            lacks = f"{self._arrivals} of its {self._count} arrivals and {self._bytes} bytes"
            return f"phase {phase} of {self.name}, which lacks {lacks}"

        return Wait(op, waves, lambda: self.phase > phase, describe, is_poll)

    def pass_wait(self, op: Operation, waves: Array, phase: int) -> None:
        """The waves now see all that came before the arrivals of that phase, and its loads."""
        if self.phase > phase + 1:
            raise self._overtaken(op, phase)
        if self._ended is not None:
            self._clocks.acquire(waves, self._ended)
        self._clocks.see(waves, self.unit, self._starts[-1])
        self._passed.append(_Passed(waves, self._clocks.tick(op)))

    def _end_phase_if_complete(self, op: Operation) -> None:
        if self._arrivals or self._bytes > 0:
            return
        if self._bytes < 0:
            raise Undefined(
                f"too many bytes: phase {self.phase} of {self.name} gets {-self._bytes} more than"
                " it expects"
            )
        assert self._released is not None
        for waves, time in self._passed:
            if self._released[0, waves].max() < time:  # one may arrive for its whole warpgroup
                raise self._overtaken(self._clocks.op_at(time), self.phase - 1)
        self._starts.append(self._clocks.tick(op))
        self._arrivals, self._ended, self._passed = self._count, self._released, []

    def _overtaken(self, op: Operation, phase: int) -> RunError:
        message = (
            f"this wait may never end: phase {phase + 1} of {self.name} can end before it looks,"
            " and a wait cannot tell the phase after that from the one before"
        )
        return RunError(op, Undefined(message))
