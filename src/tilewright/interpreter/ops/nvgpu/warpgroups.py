"""The `nvgpu.warpgroup` ops, with the descriptors that MLIR's lowering makes for them."""

from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import f32, i64

from tilewright.dialects import nvgpu
from tilewright.dialects.nvgpu.warpgroups import ROWS, matrix_of
from tilewright.formats.dtypes import F16
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.machine import Machine, place_of
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.shapes import sliced
from tilewright.interpreter.core.values import Value, zeros
from tilewright.interpreter.gpu import shared_window, warpgroups
from tilewright.interpreter.gpu.warpgroups import Warpgroup
from tilewright.ir import types
from tilewright.isa.instruction import Instruction
from tilewright.isa.nvidia import descriptors, hopper
from tilewright.isa.nvidia.descriptors import CHUNK, Descriptor


@dataclass(frozen=True)
class _Accumulator:
    sums: Value  # each thread's fragment of the first 64 rows, then of the next, and so on
    issued: dict[int, int]  # by the agent of each warpgroup: the time of the last wgmma into it


@means("nvgpu.warpgroup.generate.descriptor")
def generate_descriptor(m: Machine, op: nvgpu.WarpgroupGenerateDescriptorOp) -> Value:
    """Boxes lie one after another, and each has rows of one swizzle."""
    type: nvgpu.TensorMapType = m[op.tensor_map].type
    row = type.swizzle_bytes
    starts = shared_window.address_of(m, m[op.tensor]).tolist()
    bits = [Descriptor(at, type.box[0] * row, descriptors.ROWS * row, row).bits for at in starts]
    return Value(np.array(bits, np.int64), kind_of(i64))


@means("nvgpu.warpgroup.mma.init.accumulator")
def init_accumulator(m: Machine, op: nvgpu.WarpgroupMmaInitAccumulatorOp) -> _Accumulator:
    matrix = matrix_of(op.matrix_c)
    rows, columns = m.shape(matrix)
    return _Accumulator(zeros(kind_of(matrix), (rows * columns // hopper.WARPGROUP,)), {})


def _instruction(op: nvgpu.WarpgroupMmaOp) -> Instruction:
    a, b, c = map(matrix_of, op.operands)
    if c.element_type != f32 or a.element_type not in types.FLOAT_DTYPES:
        raise Unsupported("only f32 sums of f16, bf16 or fp8 factors can be run")
    factors = [types.FLOAT_DTYPES[each.element_type] for each in (a, b)]
    instruction = hopper.wgmma(types.shape_of(c)[1], *factors, a_in_registers=False)
    if op.transpose_b is not None and factors[0].itemsize != 2:
        raise Unsupported("wgmma can transpose only 16-bit factors")
    if (depth := types.shape_of(a)[1]) < 1 or depth % instruction.shape[2]:
        raise Unsupported(f"K must be a multiple of {instruction.shape[2]}")
    return instruction


@means("nvgpu.warpgroup.mma")
def mma(m: Machine, op: nvgpu.WarpgroupMmaOp) -> _Accumulator:
    instruction = m.once(op, lambda: _instruction(op))
    (_, n, k), (height, depth) = instruction.shape, types.shape_of(matrix_of(op.descriptor_a))
    size, issued = instruction.a.element.itemsize, {}
    is_a_mn_major, is_b_mn_major = op.transpose_a is not None, op.transpose_b is not None

    def product(group: Warpgroup) -> Value:
        a, b = (group.descriptor(m[each]) for each in (op.descriptor_a, op.descriptor_b))
        tiles = _tiles(instruction, group.own(m[op.matrix_c].sums), height)
        for first in range(0, depth, k):
            # These are the lowering's steps. They fit rows of 128 bytes when K is 64.
            bits = b + depth * first * size // CHUNK
            right = group.factor(bits, instruction.b, n, k, is_mn_major=is_b_mn_major)
            for i, sums in enumerate(tiles):
                bits = a + (first + depth * depth * i) * size // CHUNK
                left = group.factor(bits, instruction.a, ROWS, k, is_mn_major=is_a_mn_major)
                tiles[i] = group.multiply(instruction, left, right, sums)
        issued[group.unit.agent] = group.unit.latest
        group.commit()
        group.wait(max(op.wait_group.value.data, 0))
        return warpgroups.to_lanes(instruction, tiles)

    return _Accumulator(warpgroups.by_warpgroup(m, product), issued)


def _tiles(instruction: Instruction, fragments: Value, height: int) -> list[Value]:
    """[1, 64, N] for each 64 rows."""
    count = instruction.layouts["c"].count
    return [
        warpgroups.to_matrix(instruction, "c", sliced(fragments, slice(i, i + count)))
        for i in range(0, height // ROWS * count, count)
    ]


@means("nvgpu.warpgroup.mma.store")
def store(m: Machine, op: nvgpu.WarpgroupMmaStoreOp) -> None:
    """The op stores one matrix for the warpgroup, so each of its warps sees all of it."""
    accumulator: _Accumulator = m[op.matrix_d]
    groups, clocks = warpgroups.active(m), m.workgroup.clocks
    for group in groups:
        time = accumulator.issued.get(group.unit.agent, 0)
        if clocks.ordered[group.waves, group.unit.agent].min() < time:
            raise Undefined(
                f"these sums are still in flight, from {place_of(clocks.op_at(time))}:"
                " nvvm.wgmma.wait.group.sync.aligned must come first"
            )
    height, width = types.shape_of(matrix_of(op.matrix_d))
    layout = hopper.wgmma(width, F16, F16, a_in_registers=False).layouts["c"]  # as for any factors
    lanes, tops = np.arange(m.threads) % hopper.WARPGROUP, range(0, height, ROWS)
    rows = np.hstack([layout.rows[lanes] + top for top in tops])
    m.store(m[op.dst_memref], [rows, np.tile(layout.columns[lanes], len(tops))], accumulator.sums)
    for group in groups:
        clocks.meet(group.waves)
