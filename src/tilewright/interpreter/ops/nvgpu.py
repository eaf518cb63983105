"""The `nvgpu` dialect's loads and copies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tilewright.dialects import nvgpu
from tilewright.formats.catalog import Array
from tilewright.interpreter import waves
from tilewright.interpreter.faults import Undefined, Unsupported
from tilewright.interpreter.machine import Machine
from tilewright.interpreter.meanings import means
from tilewright.interpreter.memory import View
from tilewright.interpreter.values import Value, rearranged

_TILE_ROWS = 8
_LANES_PER_ROW = 4


def _run_of(
    m: Machine, view: View, indices: Sequence[SSAValue[Any]], count: int, used: Array
) -> Array:
    """The positions [lanes, count] that follow an address. It matters only where `used`."""
    at = [m.known(index, "an index", used) for index in indices]
    view.check(at, m.wanted(used))
    positions: Array = view.positions(at)[:, None] + np.arange(count)
    return positions


@means("nvgpu.ldmatrix")
def ldmatrix(m: Machine, op: nvgpu.LdMatrixOp) -> Value:
    view, (tiles, per_lane) = m[op.memref], m.shape(op.result.type)
    if waves.wave_size(m) != 32 or view.kind is not m.kind(op.result) or view.element_shape:
        raise Unsupported("this needs a wave of 32, and a memref of the result's elements")
    gives_row = np.arange(m.threads) % 32 < tiles * _TILE_ROWS
    positions = _run_of(m, view, op.indices, _LANES_PER_ROW * per_lane, gives_row)
    rows = waves.by_wave(m, view.read(positions, m.wanted(gives_row)))

    def dealt(data: Array) -> Array:
        matrices = data[:, : tiles * _TILE_ROWS].reshape(len(data), tiles, _TILE_ROWS, -1)
        matrices = matrices.swapaxes(2, 3) if op.transpose else matrices
        return matrices.reshape(len(data), tiles, 32, per_lane).swapaxes(1, 2)

    return waves.by_thread(rearranged(dealt, rows))


@means("nvgpu.device_async_copy")
def async_copy(m: Machine, op: nvgpu.DeviceAsyncCopyOp) -> list[None]:
    """The destination is undefined until the copy is waited for, or the kernel ends."""
    source, target, count = m[op.src], m[op.dst], op.dst_elements.value.data
    taken = np.array([count]) if op.src_elements is None else m.known(op.src_elements, "a size")
    if m.any((taken < 0) | (taken > count)):
        raise Undefined(f"the number of source elements must be from 0 to {count}")
    positions = _run_of(m, source, op.src_indices, count, taken > 0)
    value = source.read(positions, m.wanted(np.arange(count) < taken[:, None]))

    positions, acting = _run_of(m, target, op.dst_indices, count, np.ones(1, bool)), m.wanted()
    target.write(positions, m.undefined(op, "a copy in flight", value.kind, value.shape), acting)

    def arrive() -> None:
        if target.buffer.freed_by is None:
            target.write(positions, value, acting)

    m.workgroup.copies[-1].append(arrive)
    return [None]


@means("nvgpu.device_async_create_group")
def create_group(m: Machine, op: nvgpu.DeviceAsyncCreateGroupOp) -> list[None]:
    m.workgroup.copies.append([])
    return [None]


@means("nvgpu.device_async_wait")
def wait(m: Machine, op: nvgpu.DeviceAsyncWaitOp) -> None:
    pending = 0 if op.num_groups is None else max(op.num_groups.value.data, 0)
    m.workgroup.finish_copies(keep=pending + 1)  # and the open group
