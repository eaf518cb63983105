"""Barriers, fences and waits."""

from collections import defaultdict

import numpy as np
from xdsl.ir import Operation

from tilewright.dialects import nvvm
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import does_nothing, means
from tilewright.interpreter.core.values import index
from tilewright.interpreter.gpu import async_copies, barriers, scheduler, warpgroups, waves

does_nothing("nvvm.fence.mbarrier.init")  # within a workgroup, the barrier after it is enough


@means("nvvm.barrier")
def barrier(m: Machine, op: nvvm.BarrierOp) -> None:
    lanes, everyone = waves.wave_size(m), m.workgroup.clocks.waves
    given = op.barrier_id or index(0), op.number_of_threads or index(everyone * lanes)
    reached = defaultdict[int, list[tuple[int, int]]](list)
    for thread, number, count in waves.each_thread(m, *given):
        reached[m.wave_of(thread)].append((number, count))
    meetings = defaultdict[tuple[int, int], list[int]](list)
    for wave, terms in reached.items():
        if terms != terms[:1] * min(lanes, m.workgroup.threads - wave * lanes):
            raise Undefined("only some lanes of a wave reach this barrier")
        meetings[terms[0]].append(wave)
    waits = []
    for (number, count), members in meetings.items():
        if not 0 <= number < barriers.COUNT:
            raise Undefined(f"a barrier's id must be from 0 to {barriers.COUNT - 1}, not {number}")
        if count < 1 or count % lanes:
            raise Undefined(f"a barrier counts a positive multiple of {lanes} threads, not {count}")
        waits.append(barriers.arrive(m, number, count // lanes, np.array(members)))
    for wait in waits:
        scheduler.block(m, wait)


@means("nvvm.bar.warp.sync")
def sync_warp(m: Machine, op: nvvm.SyncWarpOp) -> None:
    """The lanes of a wave are in order already."""
    lanes, reached = waves.wave_size(m), defaultdict[tuple[int, int], int](int)
    for thread, mask in waves.each_thread(m, op.mask):
        reached[thread - thread % lanes, mask] |= 1 << thread % lanes
    for (first, mask), found in reached.items():
        if found != mask % 2 ** min(lanes, m.threads - first):
            raise Undefined(f"the mask is {mask % 2**32:#x}, but lanes {found:#x} reach this op")


@means("nvvm.fence.proxy")
def fence_proxy(m: Machine, op: nvvm.FenceProxyOp) -> None:
    if op.kind.data in (nvvm.Proxy.ASYNC, nvvm.Proxy.ASYNC_SHARED):
        m.workgroup.clocks.fence(
            np.unique(m.active_threads() // waves.wave_size(m)) + m.waves.start
        )


@means("nvvm.cp.async.bulk.commit.group")
def commit_stores(m: Machine, op: Operation) -> None:
    for (thread,) in waves.each_thread(m):
        async_copies.tma_stores(m, thread).groups.append(m.workgroup.clocks.now)


@means("nvvm.cp.async.bulk.wait_group")
def wait_for_stores(m: Machine, op: nvvm.CpAsyncBulkWaitGroupOp) -> None:
    """`read` makes no difference, since races on global memory are not looked for."""
    for (thread,) in waves.each_thread(m):
        unit, wave = async_copies.tma_stores(m, thread), np.array([m.wave_of(thread)])
        m.workgroup.clocks.see_groups(wave, unit, op.group.value.data)


@means("nvvm.wgmma.fence.aligned", "nvvm.setmaxregister")
def on_registers(m: Machine, op: Operation) -> None:
    """The interpreter has no registers, so it only checks that whole warpgroups run these."""
    warpgroups.active(m)


@means("nvvm.wgmma.commit.group.sync.aligned")
def commit_products(m: Machine, op: Operation) -> None:
    for group in warpgroups.active(m):
        group.commit()


@means("nvvm.wgmma.wait.group.sync.aligned")
def wait_for_products(m: Machine, op: nvvm.WgmmaWaitGroupOp) -> None:
    if (unfinished := op.group.value.data) < 0:
        raise Undefined("the number of groups cannot be negative")
    for group in warpgroups.active(m):
        group.wait(unfinished)
