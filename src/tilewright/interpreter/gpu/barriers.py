"""A workgroup's 16 barriers, at which whole waves meet. `gpu.barrier` is number 0."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.machine import Machine, place_of
from tilewright.interpreter.core.workgroup import Wait

COUNT = 16


@dataclass(eq=False)
class _Meeting:
    size: int  # in waves
    terms: Hashable  # on which all of them must agree
    place: str
    waves: list[int] = field(default_factory=list)
    ended: int = 0  # the time


def arrive(m: Machine, number: int, size: int, waves: Array, *, at_one_op: bool = False) -> Wait:
    """These waves join a meeting of `size` waves, and must then wait for its end."""
    clocks, terms = m.workgroup.clocks, (size, m.op if at_one_op else None)
    latest = m.workgroup.shared(_Meeting, dict[int, _Meeting])
    meeting = latest.get(number)
    if meeting is None or meeting.ended:
        if meeting and (clocks.ordered[waves][:, meeting.waves] < meeting.ended).any():
            raise _too_many(m, number, meeting)
        meeting = latest[number] = _Meeting(size, terms, m.once(m.op, lambda: place_of(m.op)))
    elif meeting.terms != terms:
        raise Undefined(
            f"wave {meeting.waves[0]} waits at barrier {number} in {meeting.place}, with another"
            " number of threads or at another gpu.barrier"
        )
    meeting.waves += waves.tolist()
    if len(meeting.waves) > size:
        raise _too_many(m, number, meeting)
    if len(meeting.waves) == size:
        meeting.ended = clocks.tick(m.op)
        clocks.meet(np.array(meeting.waves))

    def describe() -> str:
        missing = (size - len(meeting.waves)) * m.workgroup.wave_size
        return f"{missing} more threads at barrier {number}"

    return Wait(m.op, waves, lambda: bool(meeting.ended), describe)


def _too_many(m: Machine, number: int, meeting: _Meeting) -> Undefined:
    return Undefined(
        f"more than the {meeting.size * m.workgroup.wave_size} threads that {meeting.place}"
        f" counts may be at barrier {number} at once"
    )
