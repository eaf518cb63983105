"""MFMA, WMMA and scaled extension, for distributing contracts across a wave."""

from dataclasses import replace
from itertools import product

from xdsl.dialects.builtin import IntegerAttr, i32
from xdsl.ir import Attribute

from tilewright.builder import Builder, Value
from tilewright.dialects.amdgpu import SCALES_PER_REGISTER, ScaledExtPackedMatrixOp
from tilewright.dialects.rocdl import CVT_SCALE_PK
from tilewright.formats.dtypes import I8, U8
from tilewright.ir import types
from tilewright.isa.amd import matrix_cores as amd
from tilewright.isa.instruction import Instruction
from tilewright.transforms.gpu.distribution.unit import MatrixUnit

_ZERO = IntegerAttr(0, i32)


def matrix_cores(chip: str) -> MatrixUnit:
    """Instructions that apply scales come first, and then the larger ones."""
    instructions = [each for each in amd.INSTRUCTIONS if chip in each.chips]
    instructions.sort(key=lambda each: (bool(each.block), each.shape), reverse=True)
    return MatrixUnit(instructions, _multiply, widen=_widen if chip == "gfx1250" else None)


def with_unsigned_bytes(unit: MatrixUnit) -> MatrixUnit:
    """MFMA's bytes are signed. An unsigned one is its low bits, less its top bit read as signed."""

    def multiply(b: Builder, form: Instruction, lhs: Value, rhs: Value, *rest: Value) -> Value:
        if form not in signed:
            return unit.multiply(b, form, lhs, rhs, *rest)
        halves = [
            [x & 0x7F, x & 0x80] if operand.element == U8 else [x]
            for x, operand in ((lhs, form.a), (rhs, form.b))
        ]
        added, subtracted = rest[0], b.constant(0, rest[0].type)
        for (i, x), (j, y) in product(*map(enumerate, halves)):
            if i == j:
                added = unit.multiply(b, signed[form], x, y, added)
            else:
                subtracted = unit.multiply(b, signed[form], x, y, subtracted)
        return added - subtracted

    signed = {
        replace(each, a=replace(each.a, element=a), b=replace(each.b, element=b)): each
        for each in unit.instructions
        if each.a.element == I8
        for a, b in ((U8, I8), (I8, U8), (U8, U8))
    }
    return replace(unit, instructions=[*unit.instructions, *signed], multiply=multiply)


def _multiply(
    b: Builder, instruction: Instruction, lhs: Value, rhs: Value, total: Value, *scales: Value
) -> Value:
    """Each scale gets a register of its own here. Scale packing then undoes that."""
    fields = dict(zip("mnk", (IntegerAttr(n, i32) for n in instruction.shape), strict=True))
    name = "wmma" if instruction in amd.WMMA else "scaled_mfma" if scales else "mfma"
    if scales:
        fields |= {"scalesIdxA": _ZERO, "scalesIdxB": _ZERO}
    factors = [b.extract(each, 0) if each.shape == (1,) else each for each in (lhs, rhs)]
    registers = [b.replace(b.zeros(each.type, SCALES_PER_REGISTER), each, 0) for each in scales]
    return b.value(f"amdgpu.{name}", [*factors, total, *registers], total.type, **fields)


def _widen(b: Builder, elements: Value, scale: Value, element: Attribute) -> Value | None:
    """AMD's sources disagree on which byte is read, and from which half of the wave. Here all
    bytes hold the scale, and both halves are in the same row, so that every reading is right.
    """
    if (intrinsic := CVT_SCALE_PK.get((elements.element, element))) is None:
        return None
    count, register = intrinsic.PACKED.count, b.broadcast(scale, SCALES_PER_REGISTER)
    parts = [
        b.value(
            ScaledExtPackedMatrixOp.name,
            [b.slice(elements, start, count), register],
            types.vector(element, count),
            blockSize=IntegerAttr(32, i32),
            firstScaleLane=_ZERO,
            firstScaleByte=_ZERO,
        )
        for start in range(0, elements.shape[0], count)
    ]
    return b.concatenate(parts)
