"""Workgroups, and the waves in them.

Workgroups run one after another. The threads of one are numbered with x fastest, and consecutive
threads form a wave.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects.builtin import MemRefType, i8
from xdsl.ir import Operation, SSAValue

from tilewright.dialects.llvm import CallIntrinsicOp
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import layouts, races
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.values import Value, rearranged
from tilewright.interpreter.core.workgroup import Fiber, Triple, Workgroup
from tilewright.interpreter.gpu import scheduler
from tilewright.ir.layouts import is_workgroup_memory
from tilewright.ir.symbols import symbols_used_by
from tilewright.ir.traversal import nested_ops
from tilewright.isa.instruction import Layout
from tilewright.isa.nvidia.hopper import WARPGROUP
from tilewright.isa.nvidia.mma_sync import LANES

MAX_THREADS = 1024

# The ops that give each lane its own value, as prefixes of their names, by the wave size that they
# need. Under `gpu.subgroup_mma_*` alone all lanes agree, so one thread stands for the wave.
_LANES_OF_OPS = {
    LANES: (
        *("gpu.lane_id", "gpu.thread_id", "gpu.global_id", "gpu.shuffle"),
        *("gpu.all_reduce", "gpu.subgroup_reduce"),
        *("nvgpu.ldmatrix", "nvgpu.mma.sync", "nvvm.mma.sync", "llvm.nvvm.mma."),
        *("amdgpu.wmma", "amdgpu.scaled_ext_packed_matrix", "rocdl.cvt.scale.", "rocdl.wmma."),
    ),
    64: ("amdgpu.mfma", "amdgpu.scaled_mfma", "rocdl.mfma."),
}

_WARP_OP = "gpu.warp_execute_on_lane_0"  # which states its own

# The ops at which some waves wait for others, and those that four warps run together.
_WAITS = ("nvgpu.mbarrier.try_wait", "nvgpu.mbarrier.test.wait", "nvvm.barrier")
_WARPGROUP_OPS = ("nvgpu.warpgroup.mma", "nvvm.wgmma.", "nvvm.setmaxregister", "llvm.inline_asm")


def _names_in(function: Operation) -> set[str]:
    """Of the ops and intrinsics in it and its callees, outside their launches."""
    names, functions, launched = set(), [function], set()
    for each in functions:
        for op in nested_ops(each):
            if op.name.startswith("gpu.launch") or op.parent_op() in launched:
                launched.add(op)
                continue
            names.add(op.intrin.data if isinstance(op, CallIntrinsicOp) else op.name)
            if op.name == _WARP_OP:
                names.add(f"{_WARP_OP} {op.lanes}")  # type: ignore[attr-defined]
            functions += [callee for callee in symbols_used_by(op) if callee not in functions]
    return names


def _has_any(names: set[str], starts: tuple[str, ...]) -> bool:
    return any(name.startswith(starts) for name in names)


def _lanes_for(names: set[str]) -> int:
    stated = [int(name.split()[1]) for name in names if name.startswith(f"{_WARP_OP} ")]
    needed = [n for n, starts in _LANES_OF_OPS.items() if _has_any(names, starts)]
    return min(max(stated or needed, default=1), MAX_THREADS)


def lanes_of(function: Operation) -> int:
    """The size of the wave that it and its callees need, outside their launches, or else 1."""
    return _lanes_for(_names_in(function))


def _sizes_for(kernel: Operation) -> tuple[int, int]:
    """The threads in a wave, and those in a fiber: as many as can safely stay in lockstep."""
    names = _names_in(kernel)
    lanes = max(_lanes_for(names), LANES)
    if not _has_any(names, _WAITS):
        return lanes, MAX_THREADS
    return lanes, WARPGROUP if _has_any(names, _WARPGROUP_OPS) else lanes


@contextmanager
def as_workgroup(m: Machine, workgroup: Workgroup) -> Iterator[None]:
    outer = m.workgroup, m.fiber, m.threads, m.active
    m.workgroup, m.fiber, m.threads, m.active = workgroup, Fiber(), workgroup.threads, None
    with m.stack_scope():
        yield
        races.require_idle(workgroup.clocks)
    m.workgroup, m.fiber, m.threads, m.active = outer


def as_one_wave(m: Machine, lanes: int) -> AbstractContextManager[None]:
    return as_workgroup(m, Workgroup(block=(lanes, 1, 1), wave_size=max(lanes, LANES)))


def launch(
    m: Machine,
    kernel: Any,
    grid: Triple,
    block: Triple,
    arguments: Callable[[], Sequence[Any]],
    dynamic_bytes: int = 0,
) -> None:
    """Run a `gpu.launch` or `gpu.func`. `arguments` is asked once in each fiber."""
    if min(*grid, *block) < 1 or prod(block) > MAX_THREADS or dynamic_bytes < 0:
        raise Undefined(
            f"cannot launch {list(grid)} blocks of {list(block)} threads and {dynamic_bytes} "
            f"bytes: sizes must be positive, with at most {MAX_THREADS} threads"
        )
    wave_size, fiber_size = m.once(kernel, lambda: _sizes_for(kernel))

    def run(shared: Sequence[View]) -> None:
        with m.stack_scope():
            own = [_scoped(m, kernel, buffer.type, m.threads) for buffer in kernel.private_buffers]
            m.run(kernel.body, [*arguments(), *shared, *own])

    for number in range(prod(grid)):
        m.spend(steps=10 * HEAVY)
        workgroup = Workgroup(grid, block, coordinates(number, grid), wave_size)
        with as_workgroup(m, workgroup):
            workgroup.dynamic_memory = _scoped(m, kernel, MemRefType(i8, [dynamic_bytes]), 1)
            races.watch(m, workgroup.dynamic_memory.buffer)
            shared = [_scoped(m, kernel, buffer.type, 1) for buffer in kernel.workgroup_buffers]
            if workgroup.threads <= fiber_size:
                run(shared)
            else:
                scheduler.run_apart(m, fiber_size, partial(run, shared))
        for definition in [each for each in m.globals if _is_shared(each)]:
            m.free(m.globals.pop(definition).buffer, "its workgroup has ended")


def _scoped(m: Machine, kernel: Operation, type: MemRefType[Any], copies: int) -> View:
    view = layouts.new_view(m, kernel, type, type.get_shape(), copies=copies)
    view.buffer.cannot_free = "it belongs to the kernel"
    m.stack.append(view.buffer)
    return view


def _is_shared(definition: Any) -> bool:
    return is_workgroup_memory(definition.properties["type"])


def coordinates(number: Any, sizes: Triple) -> tuple[Any, ...]:
    """Of a block or thread, or of an array of them."""
    return number % sizes[0], number // sizes[0] % sizes[1], number // (sizes[0] * sizes[1])


def wave_size(m: Machine) -> int:
    return m.workgroup.wave_size


def each_thread(
    m: Machine, *operands: SSAValue[Any] | Value, only_if: SSAValue[Any] | None = None
) -> list[list[int]]:
    """Each active thread whose predicate holds, followed by its own number for each operand."""
    predicate = np.ones(1, bool) if only_if is None else m.known(only_if, "a predicate")
    threads = m.active_threads()
    threads = threads[predicate[threads % len(predicate)]]
    numbers = (m.known(each, "an operand", predicate) for each in operands)
    m.spend(steps=len(threads))
    rows: list[list[int]] = np.stack([threads, *(a[threads % len(a)] for a in numbers)], 1).tolist()
    return rows


def active_waves(m: Machine) -> Array | None:
    """[waves], or None for all. A wave takes part in a wave-level op whole or not at all."""
    if m.threads % wave_size(m):
        raise Unsupported(f"this op needs whole waves of {wave_size(m)}, not {m.threads} threads")
    if m.active is None:
        return None
    lanes = m.active.reshape(-1, wave_size(m))
    if (lanes != lanes[:, :1]).any():
        raise Undefined("only some lanes of a wave reach this op")
    return lanes[:, 0]


def by_wave(m: Machine, value: Value) -> Value:
    """[waves, lanes, *shape]."""
    active_waves(m)
    shape = (m.threads // wave_size(m), wave_size(m), *value.shape)
    return rearranged(lambda a: np.broadcast_to(a, (m.threads, *value.shape)).reshape(shape), value)


def by_thread(value: Value) -> Value:
    """Undo `by_wave`."""
    waves, lanes, *shape = value.data.shape
    return rearranged(lambda a: a.reshape(waves * lanes, *shape), value)


def in_waves(m: Machine, value: Value, lanes: int) -> Value:
    """[waves, lanes, count], for an op that needs waves of this size."""
    if wave_size(m) != lanes:
        raise Unsupported(f"this op needs waves of {lanes} lanes, but others need {wave_size(m)}")
    return rearranged(lambda array: array.reshape(len(array), lanes, -1), by_wave(m, value))


def to_matrix(m: Machine, value: Value, layout: Layout) -> Value:
    """[waves, rows, columns], from each lane's fragment."""
    return rearranged(layout.to_matrix, in_waves(m, value, len(layout.rows)))


def to_lanes(matrix: Value, layout: Layout, shape: tuple[int, ...]) -> Value:
    """Undo `to_matrix`. Each lane's fragment has this shape."""
    return rearranged(lambda array: layout.to_lanes(array).reshape(-1, *shape), matrix)
