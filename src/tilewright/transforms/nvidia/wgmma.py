"""`wgmma`, for distributing contracts across a warpgroup."""

from xdsl.dialects.builtin import ArrayAttr, StringAttr, UnitAttr, i32, i64

from tilewright.builder import Builder, Value
from tilewright.dialects.arith.constants import splat_bits
from tilewright.dialects.llvm import InlineAsmOp, StructType
from tilewright.dialects.nvvm import FP8
from tilewright.isa.instruction import Instruction
from tilewright.isa.nvidia import hopper
from tilewright.isa.nvidia.accumulation import SHORT_SUM
from tilewright.transforms.gpu.distribution.unit import MatrixUnit
from tilewright.transforms.nvidia.nvvm_products import fields_of, in_registers

_STEPS = SHORT_SUM // 32  # an instruction takes 32 fp8 products
_WIDEST_FP8 = 128  # a thread has no registers for two sets of wider sums


def warpgroups() -> MatrixUnit:
    instructions = [
        each
        for each in hopper.instructions()
        if each.a.element not in FP8 or each.shape[1] <= _WIDEST_FP8
    ]
    return MatrixUnit(instructions, _multiply, steps=_STEPS)


def _multiply(b: Builder, instruction: Instruction, *operands: Value) -> Value:
    """The chip sums fp8 products in just 14 bits, so each batch of them starts from zero."""
    *factors, total = operands
    is_first = splat_bits(total.ssa) == 0  # then no register need be cleared
    batch = hopper.Batch(instruction, len(factors) // 2, is_first or instruction.a.element in FP8)
    fields = [total.element] * batch.sums
    registers = [] if batch.from_zero else in_registers(b, total, fields)
    for factor in factors:
        registers += [factor] if factor.type == i64 else in_registers(b, factor, [i32] * 4)
    op = InlineAsmOp.build(
        operands=[[register.ssa for register in registers]],
        result_types=[StructType(ArrayAttr(fields))],
        properties={
            "asm_string": StringAttr(batch.ptx),
            "constraints": StringAttr(batch.constraints),
            "has_side_effects": UnitAttr(),
        },
    )
    sums = b.from_elements(fields_of(b, b.wrap(b.insert(op).results[0])))
    return total + sums if batch.from_zero and not is_first else sums
