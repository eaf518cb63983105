"""Writing one `mma.sync` from its record."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ArrayAttr, DenseArrayBase, IntAttr, i64
from xdsl.ir import Attribute

from tilewright.builder import Builder, Value
from tilewright.dialects import nvvm
from tilewright.dialects.llvm import StructType
from tilewright.formats.catalog import I32
from tilewright.isa.instruction import Instruction
from tilewright.isa.nvidia import FACTOR_NAMES


def mma_sync(b: Builder, instruction: Instruction, lhs: Value, rhs: Value, acc: Value) -> Value:
    """Each matrix is a lane's elements as a 1-D vector, in the record's order. Integers wrap."""
    groups = [
        in_registers(b, value, nvvm.registers(instruction, role))
        for value, role in zip((lhs, rhs, acc), "abc", strict=True)
    ]
    fields = nvvm.registers(instruction, "c")
    struct = StructType(ArrayAttr(fields))
    if instruction.a.element in nvvm.FP8:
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
    return list(map(b.wrap, b.op("vector.to_elements", [value], registers).results))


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
