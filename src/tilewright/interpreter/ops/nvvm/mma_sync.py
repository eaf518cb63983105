"""`mma.sync` on registers, as an `nvvm` op or as LLVM's intrinsic."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, IntegerType, Signedness, i32, i64
from xdsl.ir import Attribute

from tilewright.dialects import llvm, nvvm, types
from tilewright.formats.catalog import F32, U8, DType
from tilewright.interpreter.casts import reinterpreted, resize
from tilewright.interpreter.faults import Unsupported
from tilewright.interpreter.integers import SIGNED
from tilewright.interpreter.kinds import kind_of
from tilewright.interpreter.machine import Machine
from tilewright.interpreter.meanings import means
from tilewright.interpreter.ops.nvgpu.warps import as_tf32, multiply
from tilewright.interpreter.values import Value, rearranged
from tilewright.isa import nvidia
from tilewright.isa.instruction import Instruction

_INTRINSICS = {nvvm.intrinsic_name(each): each for each in nvidia.INSTRUCTIONS}
_INTEGERS: dict[DType, Attribute] = {
    U8: IntegerType(8, Signedness.UNSIGNED),
    nvidia.I4: types.integer(4),
}


@means("nvvm.mma.sync")
def mma_sync(m: Machine, op: nvvm.MmaSyncOp) -> tuple[Value, ...]:
    return _on_registers(m, m.once(op, op.instruction), m.values(op.operands), op.saturates)


def call_intrinsic(m: Machine, op: llvm.CallIntrinsicOp) -> tuple[Value, ...]:
    return _on_registers(m, m.once(op, lambda: _called(op)), m.values(op.args), saturates=False)


def _called(op: llvm.CallIntrinsicOp) -> Instruction:
    if (instruction := _INTRINSICS.get(name := op.intrin.data)) is None:
        raise Unsupported(f"the interpreter has no meaning for the intrinsic {name}")
    a, b, c = (nvvm.registers(instruction, role) for role in "abc")
    if [*op.operand_types, *op.result_types] != [*a, *b, *c, llvm.StructType(ArrayAttr(c))]:
        raise Unsupported(f"these are not the registers that {name} takes and gives")
    return instruction


def _on_registers(
    m: Machine, instruction: Instruction, values: Sequence[Value], saturates: bool
) -> tuple[Value, ...]:
    operands = []
    for role in "abc":
        count, dtype = len(nvvm.registers(instruction, role)), getattr(instruction, role).element
        held = rearranged(lambda *arrays: np.stack(arrays, 1), *values[:count])
        kind = kind_of(_INTEGERS.get(dtype) or types.from_dtype(dtype))
        operands.append(reinterpreted(m, held, kind, (instruction.layouts[role].count,)))
        values = values[count:]
    a, b, c = operands
    if instruction.a.element == F32:
        a, b = as_tf32(m, a), as_tf32(m, b)
    if saturates and not c.kind.is_float:
        wide = multiply(m, instruction, a, b, resize(SIGNED, m, c, kind_of(i64)))
        d = Value(wide.data.clip(-(2**31), 2**31 - 1).astype(np.int32), kind_of(i32), wide.doubt)
    else:
        d = multiply(m, instruction, a, b, c)
    d = reinterpreted(m, d, d.kind, held.shape)
    return tuple(rearranged(lambda array, i=i: array[:, i], d) for i in range(count))
