"""`mma.sync` and what feeds it. The layouts of fragments are in `isa.nvidia.mma_sync`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import FloatTF32Type
from xdsl.ir import SSAValue

from tilewright.dialects import nvgpu
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import races
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.values import Value, rearranged
from tilewright.interpreter.gpu import async_copies, waves
from tilewright.interpreter.gpu.matrix_product import multiply_on_lanes
from tilewright.interpreter.numerics.casts import float_to_float
from tilewright.isa.nvidia.mma_sync import LANES, LANES_PER_ROW, TILE_ROWS

_TF32 = kind_of(FloatTF32Type())
_TF32_BITS = np.uint32(0xFFFFE000)


@means("nvgpu.mma.sync")
def mma_sync(m: Machine, op: nvgpu.MmaSyncOp) -> Value:
    """Without `tf32Enabled` or a chip's numerics, f32 factors keep all their bits."""
    if (instruction := m.once(op, op.instruction)) is None:
        types = ", ".join(str(each) for each in (*op.operand_types, op.result.type))
        raise Unsupported(f"there is no mma.sync of shape {list(op.shape)} on {types}")
    a, b, c = m.values(op.operands)
    if op.tf32_enabled is not None:
        a, b = as_tf32(m, a), as_tf32(m, b)
    return multiply_on_lanes(m, instruction, a, b, c)


def as_tf32(m: Machine, value: Value) -> Value:
    """The low 13 bits are dropped."""
    kept = (value.data.view(np.uint32) & _TF32_BITS).view(np.float32)
    if value.doubt is None:
        return Value(kept, value.kind)
    return Value(kept, value.kind, float_to_float(m, value, _TF32, "toward_zero").doubt)


def _run_of(
    m: Machine, view: View, indices: Sequence[SSAValue[Any]], count: int, used: Array
) -> Array:
    """The positions [lanes, count] that follow an address. It matters only where `used`."""
    at = [m.known(index, "an index", used) for index in indices]
    view.check(at, m.wanted(used))
    first = view.positions(at)
    if m.options.check_accesses:
        size = count * view.kind.bits
        start = view.base * min(8 * view.buffer.cells.itemsize, view.kind.bits)
        if m.faults(used & ((start + first * view.kind.bits) % size != 0)):
            raise Undefined(f"the address is not aligned to {size // 8} bytes")
    positions: Array = first[:, None] + np.arange(count)
    return positions


@means("nvgpu.ldmatrix")
def ldmatrix(m: Machine, op: nvgpu.LdMatrixOp) -> Value:
    view, (tiles, per_lane) = m[op.memref], m.shape(op.result.type)
    if waves.wave_size(m) != LANES or view.kind is not m.kind(op.result) or view.element_shape:
        raise Unsupported("this needs a wave of 32, and a memref of the result's elements")
    races.watch(m, view.buffer)
    gives_row = np.arange(m.threads) % LANES < tiles * TILE_ROWS
    positions = _run_of(m, view, op.indices, LANES_PER_ROW * per_lane, gives_row)
    rows = waves.by_wave(m, view.read(positions, m.wanted(gives_row)))

    def distributed(data: Array) -> Array:
        matrices = data[:, : tiles * TILE_ROWS].reshape(len(data), tiles, TILE_ROWS, -1)
        matrices = matrices.swapaxes(2, 3) if op.transpose else matrices
        return matrices.reshape(len(data), tiles, LANES, per_lane).swapaxes(1, 2)

    return waves.by_thread(rearranged(distributed, rows))


@means("nvgpu.device_async_copy")
def async_copy(m: Machine, op: nvgpu.DeviceAsyncCopyOp) -> list[None]:
    source, target, count = m[op.src], m[op.dst], op.dst_elements.value.data
    taken = np.array([count]) if op.src_elements is None else m.known(op.src_elements, "a size")
    if m.faults((taken < 0) | (taken > count)):
        raise Undefined(f"the number of source elements must be from 0 to {count}")
    positions = _run_of(m, source, op.src_indices, count, taken > 0)
    value = source.read(positions, m.wanted(np.arange(count) < taken[:, None]))
    positions = _run_of(m, target, op.dst_indices, count, np.ones(1, bool))
    async_copies.start(m, target, positions, value)
    return [None]


@means("nvgpu.device_async_create_group")
def create_group(m: Machine, op: nvgpu.DeviceAsyncCreateGroupOp) -> list[None]:
    async_copies.close_group(m)
    return [None]


@means("nvgpu.device_async_wait")
def wait(m: Machine, op: nvgpu.DeviceAsyncWaitOp) -> None:
    async_copies.wait(m, 0 if op.num_groups is None else max(op.num_groups.value.data, 0))
