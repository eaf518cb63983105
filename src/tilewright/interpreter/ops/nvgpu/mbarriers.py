"""The `nvgpu.mbarrier` ops. A token is the number of a phase."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilewright.dialects import nvgpu
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.clocks import Clocks
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.kinds import BOOL, INDEX
from tilewright.interpreter.core.machine import Machine, place_of
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.memory import Buffer
from tilewright.interpreter.core.values import Value, index
from tilewright.interpreter.gpu import scheduler, shared_window, waves
from tilewright.interpreter.gpu.mbarriers import MBarrier


@dataclass(eq=False)
class _Group:
    place: str
    clocks: Clocks  # of its workgroup
    memory: Buffer  # 8 bytes for each, which give them their addresses
    barriers: dict[int, MBarrier] = field(default_factory=dict)


def barrier_of(m: Machine, op: Any, number: int) -> MBarrier:
    group: _Group = m[op.barriers]
    count = len(group.memory.cells)
    if group.clocks is not m.workgroup.clocks:
        raise Unsupported("an mbarrier can be used only in the launch that creates it")
    if not 0 <= number < count:
        raise Undefined(f"out of bounds: mbarrier {number} in a group of {count}")
    if number not in group.barriers:
        name = f"mbarrier {number} from {group.place}"
        group.barriers[number] = MBarrier(group.clocks, name)
    return group.barriers[number]


@means("nvgpu.mbarrier.create")
def create(m: Machine, op: nvgpu.MBarrierCreateOp) -> _Group:
    count = op.barriers.type.count

    def make() -> _Group:
        return _Group(place_of(op), m.workgroup.clocks, m.allocate(op, INDEX, count))

    return m.workgroup.shared(op, make)


@means("nvgpu.mbarrier.get")
def get(m: Machine, op: nvgpu.MBarrierGetOp) -> Value:
    for _, number in waves.each_thread(m, op.mbar_id):
        barrier_of(m, op, number)
    memory, kind = m[op.barriers].memory, m.kind(op.mbarrier_pointer)
    offsets = m.known(op.mbar_id, "an index") * memory.cells.itemsize
    return Value(kind.from_bits(shared_window.start_of(m, memory) + offsets), kind)


@means("nvgpu.mbarrier.init")
def initialize(m: Machine, op: nvgpu.MBarrierInitOp) -> None:
    together = defaultdict[tuple[int, int], set[int]](set)
    for thread, number, count in waves.each_thread(m, op.mbar_id, op.count, only_if=op.predicate):
        together[number, count].add(m.wave_of(thread))
    for (number, count), members in together.items():
        barrier_of(m, op, number).initialize(op, _sorted(members), count)


@means("nvgpu.mbarrier.arrive")
def arrive(m: Machine, op: nvgpu.MBarrierArriveOp) -> Value:
    phases = np.zeros(m.threads, np.int64)
    for thread, number in waves.each_thread(m, op.mbar_id):
        barrier = barrier_of(m, op, number)
        phases[thread] = barrier.phase
        barrier.arrive(op, m.wave_of(thread))
    return index(phases)


@means("nvgpu.mbarrier.arrive.nocomplete")
def arrive_without_completing(m: Machine, op: nvgpu.MBarrierArriveNoCompleteOp) -> Value:
    phases = np.zeros(m.threads, np.int64)
    for thread, number, count in waves.each_thread(m, op.mbar_id, op.count):
        if count < 1:
            raise Undefined(f"a thread must arrive at least once, not {count} times")
        barrier = barrier_of(m, op, number)
        phases[thread] = barrier.phase
        barrier.arrive(op, m.wave_of(thread), count)
        if barrier.phase != phases[thread]:
            raise Undefined(f"this must not end a phase, but ends one of {barrier.name}")
    return index(phases)


@means("nvgpu.mbarrier.arrive.expect_tx")
def arrive_and_expect(m: Machine, op: nvgpu.MBarrierArriveExpectTxOp) -> None:
    for thread, number, size in waves.each_thread(m, op.mbar_id, op.txcount, only_if=op.predicate):
        barrier_of(m, op, number).arrive(op, m.wave_of(thread), expected_bytes=size)


@means("nvgpu.mbarrier.try_wait.parity")
def wait(m: Machine, op: nvgpu.MBarrierTryWaitParityOp) -> None:
    def phase_of(barrier: MBarrier, wave: int, parity: int) -> int:
        """The current phase, or else the one before, for which there is no need to wait."""
        current = barrier.phase_seen_by(wave)
        return current - (current + parity) % 2

    for (barrier, phase), threads in _waits(m, op, op.phase_parity, phase_of).items():
        members = _sorted(set(map(m.wave_of, threads)))
        scheduler.block(m, barrier.wait_for(op, members, phase))
        barrier.pass_wait(op, members, phase)


@means("nvgpu.mbarrier.test.wait")
def test(m: Machine, op: nvgpu.MBarrierTestWaitOp) -> Value:
    """It gives false only when no other wave can make progress."""

    def phase_of(barrier: MBarrier, wave: int, phase: int) -> int:
        if not 0 <= barrier.phase_seen_by(wave) - phase <= 1:
            raise Undefined(f"the token is not of this phase of {barrier.name}, or the one before")
        return phase

    has_ended = np.zeros(m.threads, bool)
    for (barrier, phase), threads in _waits(m, op, op.token, phase_of).items():
        members = _sorted(set(map(m.wave_of, threads)))
        scheduler.block(m, poll := barrier.wait_for(op, members, phase, is_poll=True))
        if poll.is_over():
            barrier.pass_wait(op, members, phase)
            has_ended[threads] = True
    return Value(has_ended, BOOL)


def _waits(
    m: Machine, op: Any, operand: Any, phase_of: Callable[[MBarrier, int, int], int]
) -> dict[tuple[MBarrier, int], list[int]]:
    """The threads that wait for each phase of each barrier."""
    alike = defaultdict[tuple[int, int, int], list[int]](list)
    for thread, number, given in waves.each_thread(m, op.mbar_id, operand):
        alike[m.wave_of(thread), number, given].append(thread)
    waits = defaultdict[tuple[MBarrier, int], list[int]](list)
    for (wave, number, given), threads in alike.items():
        barrier = barrier_of(m, op, number)
        waits[barrier, phase_of(barrier, wave, given)] += threads
    return waits


def _sorted(members: set[int]) -> Array:
    return np.array(sorted(members))
