"""Constants and elementwise ops."""

import struct
from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr
from xdsl.ir import Attribute, Operation

from tilewright.codegen.writer import Handler, Part, Parts, Unsupported, Writer
from tilewright.dialects import types
from tilewright.dialects.arith import CMPI_PREDICATES, CmpiOp, ConstantOp
from tilewright.dialects.llvm import CallIntrinsicOp


def _binary(instruction: str) -> str:
    return instruction + " {0}, {1.text}"


def _cast(instruction: str) -> str:
    return instruction + " {0} to {type}"


# Numbers stand for the operands, with their types.
_INSTRUCTIONS = {
    "arith.addi": _binary("add"),
    "arith.subi": _binary("sub"),
    "arith.muli": _binary("mul"),
    "arith.divui": _binary("udiv"),
    "arith.andi": _binary("and"),
    "arith.ori": _binary("or"),
    "arith.xori": _binary("xor"),
    "arith.shli": _binary("shl"),
    "arith.shrui": _binary("lshr"),
    "arith.addf": _binary("fadd"),
    "arith.subf": _binary("fsub"),
    "arith.mulf": _binary("fmul"),
    "arith.extsi": _cast("sext"),
    "arith.extui": _cast("zext"),
    "arith.trunci": _cast("trunc"),
    "arith.extf": _cast("fpext"),
    "arith.sitofp": _cast("sitofp"),
    "arith.bitcast": _cast("bitcast"),
    "vector.bitcast": _cast("bitcast"),
    "arith.select": "select {0}, {1}, {2}",
    "arith.minsi": "call {type} @llvm.smin({0}, {1})",
    "arith.maxsi": "call {type} @llvm.smax({0}, {1})",
    "vector.fma": "call {type} @llvm.fma({0}, {1}, {2})",
}
_ONLY_MOVE_BITS = {"arith.bitcast", "vector.bitcast", "arith.select"}


def _by_rows(w: Writer, op: Operation, template: str) -> Sequence[Parts]:
    row_types = w.part_types(op.results[0].type)
    # A scalar, such as the condition of a select, serves every row.
    operands = [[*w.parts[v]] * (len(row_types) // len(w.parts[v])) for v in op.operands]
    rows = zip(row_types, *operands, strict=True)
    return [[w.compute(type, template.format(*row, type=type)) for type, *row in rows]]


def _elementwise(w: Writer, op: Operation) -> Sequence[Parts]:
    if op.name not in _ONLY_MOVE_BITS:
        for value in (*op.operands, *op.results):
            element = types.element_of(value.type)
            if not types.is_integer(element) and element not in w.floats:
                raise Unsupported(op, f"this target has no arithmetic on {element}")
    return _by_rows(w, op, _INSTRUCTIONS[op.name])


def _compare(w: Writer, op: CmpiOp) -> Sequence[Parts]:
    return _by_rows(w, op, _binary(f"icmp {CMPI_PREDICATES[op.predicate.value.data]}"))


def _intrinsic(w: Writer, op: CallIntrinsicOp) -> Sequence[Parts]:
    (type,) = ["void"] if op.result is None else w.part_types(op.result.type)
    result = w.call(type, op.intrin.data, w.flattened(op.args))
    return [[result] for _ in op.results]


def _literal(w: Writer, value: float, type: Attribute) -> str:
    if types.is_integer(type):
        return str(int(value))
    if type in w.floats:  # LLVM spells every float as the bits of a double
        return "0x" + struct.pack(">d", value).hex().upper()
    dtype = types.FLOAT_DTYPES[type]
    return str(np.array(value, dtype).view(f"u{dtype.itemsize}"))


def _constant(w: Writer, op: ConstantOp) -> Sequence[Parts]:
    row_types, scalar = w.part_types(op.result.type), w.scalar_type(op.result.type)
    element = types.element_of(op.result.type)
    if isinstance(op.value, IntegerAttr | FloatAttr):
        return [[Part(scalar, _literal(w, op.value.value.data, element))]]
    if not isinstance(op.value, DenseIntOrFPElementsAttr):
        raise Unsupported(op, "its value is held outside the IR")

    values = op.value.get_values()
    length = len(values) // len(row_types)
    rows = []
    for start in range(0, len(values), length):
        row = [f"{scalar} {_literal(w, v, element)}" for v in values[start : start + length]]
        text = f"splat ({row[0]})" if len(set(row)) == 1 else f"<{', '.join(row)}>"
        rows.append(Part(row_types[0], text))
    return [rows]


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_INSTRUCTIONS, _elementwise),
    "arith.cmpi": _compare,
    "arith.constant": _constant,
    "llvm.call_intrinsic": _intrinsic,
}
