"""Writing one `mma.sync` from its record."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, DenseArrayBase, IntAttr, i8, i16, i32, i64
from xdsl.ir import Attribute, SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects import nvvm
from tilewright.dialects.llvm import StructType
from tilewright.dialects.vector import BitCastOp, ExtractOp, ShuffleOp
from tilewright.formats.dtypes import I32
from tilewright.ir import types
from tilewright.isa.instruction import Instruction
from tilewright.isa.nvidia.blackwell import SCALE_BYTES
from tilewright.isa.nvidia.mma_sync import FACTOR_NAMES
from tilewright.transforms.matrix.moves import is_move, origins


def mma_sync(
    b: Builder, instruction: Instruction, lhs: Value, rhs: Value, acc: Value, *scales: Value
) -> Value:
    """Each matrix is a lane's elements as a 1-D vector, in the record's order. Integers wrap."""
    groups = [
        _in_bytes(b, value, operand.first_bit)
        if (operand := getattr(instruction, role)).first_bit is not None
        else in_registers(b, value, nvvm.registers(instruction, role))
        for value, role in zip((lhs, rhs, acc), "abc", strict=True)
    ]
    fields = nvvm.registers(instruction, "c")
    struct = StructType(ArrayAttr(fields))
    if scales or instruction.a.element in nvvm.FP8:
        groups += [_scale_operands(b, each) for each in scales]
        operands = [register for group in groups for register in group]
        whole = b.intrinsic(nvvm.intrinsic_name(instruction), operands, struct)
    else:
        op = nvvm.MmaSyncOp.build(
            operands=[[register.ssa for register in group] for group in groups],
            result_types=[struct],
            properties=_properties(instruction),
        )
        whole = b.wrap(b.insert(op).result)
    results = fields_of(b, whole)
    if fields[0] == nvvm.HALVES:
        return b.concatenate(results)
    return b.value("vector.from_elements", results, acc.type)


def fields_of(b: Builder, struct: Value) -> list[Value]:
    return [
        b.value("llvm.extractvalue", [struct], type, position=DenseArrayBase.from_list(i64, [i]))
        for i, type in enumerate(struct.ssa.type.fields)
    ]


def in_registers(b: Builder, value: Value, registers: Sequence[Attribute]) -> list[Value]:
    if registers[0] == nvvm.HALVES:
        return [b.slice(value, 2 * index, 2) for index in range(len(registers))]
    if value.element != registers[0]:
        value = b.reinterpret(value, registers[0])
    return b.results(b.op("vector.to_elements", [value], registers))


def _origin(b: Builder, value: Value) -> tuple[Value, list[int]]:
    """The vector from which these elements were picked, and their positions in it."""
    if not value.shape and isinstance(op := value.ssa.owner, ExtractOp):
        return b.wrap(op.operands[0]), list(op.static_position.get_values())
    source, positions = value.ssa, np.arange(value.shape[0])
    while isinstance(op := source.owner, ShuffleOp) and is_move(op) and _is_whole_bytes(op.v1):
        source, positions = op.v1, origins(op)[positions]
    return b.wrap(source), positions.tolist()


def _is_whole_bytes(vector: SSAValue) -> bool:
    return types.element_count(vector.type) * types.bits_of(vector.type) % 8 == 0


def _word(b: Builder, bytes: Value, picks: Sequence[int]) -> Value:
    return b.extract(b.reinterpret(b.shuffle(bytes, bytes, picks), i32), 0)


def _scale_operands(b: Builder, scales: Value) -> list[Value]:
    """A register, byte-id and thread-id. Scales stay in the word in which they were loaded."""
    source, positions = _origin(b, scales)
    word, byte = divmod(positions[0] - positions[0] % len(positions), SCALE_BYTES)
    picks = [min(word * SCALE_BYTES + i, source.shape[0] - 1) for i in range(SCALE_BYTES)]
    picks[byte : byte + len(positions)] = positions
    return [_word(b, source, picks), b.constant(byte, i16), b.constant(0, i16)]


def _in_bytes(b: Builder, elements: Value, first_bit: int) -> list[Value]:
    """Registers in which each narrow element has a byte to itself.

    The bytes that hold four elements are gathered into a word. Elements that start at the same
    bit of theirs then take one shift and one mask together, or two if they go on in the next byte.
    """
    (source, positions), bits = _origin(b, elements), types.bits_of(elements.type)
    cast = source.ssa.owner
    stream = b.reinterpret(b.wrap(cast.source) if isinstance(cast, BitCastOp) else source, i8)
    registers = []
    for starts in np.reshape(positions, (-1, 4)) * bits:
        masks: dict[tuple[int, int], int] = {}  # by the byte of an element, and its shift left
        for place, start in enumerate(starts.tolist()):
            for bit in range(bits):
                byte, at = divmod(start % 8 + bit, 8)
                key = byte, first_bit + bit - at
                masks[key] = masks.get(key, 0) | 1 << 8 * place + first_bit + bit
        terms = []
        for (byte, shift), mask in masks.items():
            word = _word(b, stream, np.minimum(starts // 8 + byte, stream.shape[0] - 1).tolist())
            terms.append((word << shift if shift > 0 else word >> -shift) & mask)
        registers.append(reduce(or_, terms))
    return registers


def _properties(instruction: Instruction) -> dict[str, Attribute | None]:
    a, b = (nvvm.MmaType(FACTOR_NAMES[each.element]) for each in (instruction.a, instruction.b))
    wraps = nvvm.OverflowAttr(nvvm.Overflow.WRAPPED) if instruction.c.element == I32 else None
    return {
        "shape": nvvm.ShapeAttr(*map(IntAttr, instruction.shape)),
        "layoutA": nvvm.LayoutAttr(nvvm.Layout.ROW),
        "layoutB": nvvm.LayoutAttr(nvvm.Layout.COL),
        "multiplicandAPtxType": nvvm.MmaTypeAttr(a),
        "multiplicandBPtxType": nvvm.MmaTypeAttr(b),
        "intOverflowBehavior": wraps,
    }
