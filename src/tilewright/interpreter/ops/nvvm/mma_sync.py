"""`mma.sync` on registers, as an `nvvm` op or as LLVM's intrinsic."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, i8, i16, i32, i64
from xdsl.ir import Attribute, Operation

from tilewright.dialects import llvm, nvvm
from tilewright.formats.dtypes import E4M3, F32
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.kinds import kind_of, kind_of_operand
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.shapes import sliced, stacked
from tilewright.interpreter.core.values import Value, derived, rearranged
from tilewright.interpreter.gpu import waves
from tilewright.interpreter.gpu.matrix_product import multiply_on_lanes
from tilewright.interpreter.numerics.casts import reinterpreted, resize
from tilewright.interpreter.numerics.integers import SIGNED
from tilewright.interpreter.ops.nvgpu.warps import as_tf32
from tilewright.isa.instruction import Instruction, Operand
from tilewright.isa.nvidia import blackwell, mma_sync as nvidia

_INTRINSICS = {
    nvvm.intrinsic_name(each): each for each in (*nvidia.INSTRUCTIONS, *blackwell.INSTRUCTIONS)
}
_SCALE_OPERANDS = i32, i16, i16  # for A and for B: a register of scales, byte-id and thread-id


@means("nvvm.mma.sync")
def mma_sync(m: Machine, op: nvvm.MmaSyncOp) -> tuple[Value, ...]:
    return _on_registers(m, m.once(op, op.instruction), m.values(op.operands), op.saturates)


def call_intrinsic(m: Machine, op: llvm.CallIntrinsicOp) -> tuple[Value, ...]:
    return _on_registers(m, m.once(op, lambda: _called(op)), m.values(op.args), saturates=False)


def _called(op: llvm.CallIntrinsicOp) -> Instruction:
    if (instruction := _INTRINSICS.get(name := op.intrin.data)) is None:
        raise Unsupported(f"the interpreter has no meaning for the intrinsic {name}")
    a, b, c = (nvvm.registers(instruction, role) for role in "abc")
    scales = _SCALE_OPERANDS * 2 if instruction.block else ()
    require_registers(op, name, [*a, *b, *c, *scales], c)
    return instruction


def require_registers(
    op: Operation, name: str, operands: Sequence[Attribute], results: Sequence[Attribute]
) -> None:
    if [*op.operand_types, *op.result_types] != [*operands, llvm.StructType(ArrayAttr(results))]:
        raise Unsupported(f"these are not the registers that {name} takes and gives")


def _on_registers(
    m: Machine, instruction: Instruction, values: Sequence[Value], saturates: bool
) -> tuple[Value, ...]:
    operands = []
    for role in "abc":
        count = len(nvvm.registers(instruction, role))
        held = stacked(*values[:count])
        operand, layout = getattr(instruction, role), instruction.layouts[role]
        operands.append(_elements(m, held, operand, layout.count))
        values = values[count:]
    a, b, c = operands
    if instruction.a.element == F32:
        a, b = as_tf32(m, a), as_tf32(m, b)
    if instruction.block:
        scale_a = _selected(m, instruction, "scale_a", *values[: len(_SCALE_OPERANDS)])
        scale_b = _selected(m, instruction, "scale_b", *values[len(_SCALE_OPERANDS) :])
        d = multiply_on_lanes(m, instruction, a, b, c, scale_a, scale_b)
    elif saturates and not c.kind.is_float:
        wide = multiply_on_lanes(m, instruction, a, b, resize(SIGNED, m, c, kind_of(i64)))
        d = Value(wide.data.clip(-(2**31), 2**31 - 1).astype(np.int32), kind_of(i32), wide.doubt)
    else:
        d = multiply_on_lanes(m, instruction, a, b, c)
    d = reinterpreted(m, d, d.kind, held.shape)
    return tuple(sliced(d, i) for i in range(count))


def _elements(m: Machine, registers: Value, operand: Operand, count: int) -> Value:
    if operand.first_bit is None:
        return reinterpreted(m, registers, kind_of_operand(operand), (count,))
    bytes = reinterpreted(m, registers, kind_of(i8), (count,))
    return _unpadded(m, bytes, operand, operand.first_bit, operand.bits)


def _unpadded(m: Machine, bytes: Value, operand: Operand, first_bit: int, bits: int) -> Value:
    """PTX wants the other bits of each byte to be zero, and does not say what happens otherwise."""
    kind, whole = kind_of_operand(operand), bytes.kind.to_bits(bytes.data)
    codes = whole >> first_bit & 2**bits - 1
    elements = derived(kind.from_bits(codes), kind, bytes)
    return m.poisoned(elements, codes << first_bit != whole, "padding bits that are not zero")


def _selected(
    m: Machine, instruction: Instruction, role: str, register: Value, *selectors: Value
) -> Value:
    """The scales that byte-id and thread-id select, moved to where the record's layout has them."""
    count, group = instruction.layouts[role].count, blackwell.SCALE_LANES[role]
    choices = range(0, blackwell.SCALE_BYTES, count), range(nvidia.LANES_PER_ROW // group)
    byte, thread = (
        _selector(m, value, f"{name}-id-{role[-1]}", allowed)
        for value, name, allowed in zip(selectors, ("byte", "thread"), choices, strict=True)
    )
    bytes = reinterpreted(m, register, kind_of(i8), (blackwell.SCALE_BYTES,))
    chosen = rearranged(
        lambda array: np.roll(array, -thread * group, axis=1)[..., byte : byte + count],
        waves.in_waves(m, bytes, instruction.lanes),
    )
    scale = getattr(instruction, role)
    return _unpadded(m, waves.by_thread(chosen), scale, 0, 7 if scale.element == E4M3 else 8)


def _selector(m: Machine, value: Value, name: str, allowed: range) -> int:
    first = int(value.data[0])
    if value.doubts().any() or (value.data != first).any():
        raise Unsupported(f"{name} must be defined, and the same in all threads")
    if first not in allowed:
        raise Undefined(f"{name} is {first}, and not one of {list(allowed)}")
    return first
