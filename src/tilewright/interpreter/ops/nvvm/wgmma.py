"""A batch of `wgmma` in inline PTX, as `isa.nvidia.hopper` spells it."""

from xdsl.dialects.builtin import i32, i64

from tilewright.dialects import llvm
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.kinds import kind_of_operand
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.shapes import sliced, stacked
from tilewright.interpreter.core.values import Value, zeros
from tilewright.interpreter.gpu import warpgroups
from tilewright.interpreter.gpu.warpgroups import Warpgroup
from tilewright.interpreter.numerics.casts import reinterpreted
from tilewright.interpreter.ops.nvvm.mma_sync import require_registers
from tilewright.ir import types
from tilewright.isa.nvidia.hopper import A_REGISTERS, Batch, batch_of


def inline_asm(m: Machine, op: llvm.InlineAsmOp) -> tuple[Value, ...]:
    batch = m.once(op, lambda: _batch_in(op))
    instruction, values = batch.instruction, m.values(op.args)
    (rows, n, k), a, b = instruction.shape, instruction.a, instruction.b
    if batch.from_zero:
        start = zeros(kind_of_operand(instruction.c), (batch.sums,))
    else:
        start, values = stacked(*values[: batch.sums]), values[batch.sums :]
    each = len(values) // batch.steps
    steps = [values[first : first + each] for first in range(0, len(values), each)]

    def product(group: Warpgroup) -> Value:
        sums = warpgroups.to_matrix(instruction, "c", group.own(start))
        for *given, descriptor in steps:
            if a.is_in_shared_memory:
                left = group.factor(group.descriptor(given[0]), a, rows, k)
            else:
                held, shape = group.own(stacked(*given)), (instruction.layouts["a"].count,)
                fragments = reinterpreted(m, held, kind_of_operand(a), shape)
                left = warpgroups.to_matrix(instruction, "a", fragments)
            right = group.factor(group.descriptor(descriptor), b, n, k)
            sums = group.multiply(instruction, left, right, sums)
        group.commit()
        group.wait(0)
        return warpgroups.to_lanes(instruction, [sums])

    sums = warpgroups.by_warpgroup(m, product)
    return tuple(sliced(sums, i) for i in range(batch.sums))


def _batch_in(op: llvm.InlineAsmOp) -> Batch:
    if (batch := batch_of(op.asm_string.data, op.constraints.data)) is None:
        raise Unsupported(
            "this inline assembly is unsupported: only the batches of wgmma that our kernels hold"
            " can be run"
        )
    sums = [types.from_dtype(batch.instruction.c.element)] * batch.sums
    a = [i64] if batch.instruction.a.is_in_shared_memory else [i32] * A_REGISTERS
    operands = [*([] if batch.from_zero else sums), *[*a, i64] * batch.steps]
    require_registers(op, batch.instruction.name, operands, sums)
    return batch
