"""Constants and globals, bit for bit."""

import struct
from collections.abc import Sequence
from math import prod
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr, UnitAttr
from xdsl.ir import Attribute, Operation

from tilewright.codegen.symbols import Unsupported, is_internal, quoted
from tilewright.codegen.views import element_bytes, row_major
from tilewright.codegen.writer import Handler, Part, Parts, Writer, i64, stored_bytes
from tilewright.ir import types
from tilewright.ir.constants import bits_in, is_stored_as_in_mlir

_MAX_INITIALIZED = 1 << 27  # bytes of a global that are spelt out


def _float(bits: int) -> str:
    """LLVM spells a float as the bits of the equal double."""
    if ~bits & 0x7F800000:
        return "0x" + struct.pack(">d", *struct.unpack("<f", struct.pack("<I", bits))).hex().upper()
    return f"0x{bits >> 31 << 63 | 0x7FF << 52 | (bits & 0x7FFFFF) << 29:016X}"


_SPELLINGS = {
    "half": "0xH{:04X}".format,
    "bfloat": "0xR{:04X}".format,
    "float": _float,
    "double": "0x{:016X}".format,
}


def _literal(scalar: str, bits: int) -> str:
    if scalar in _SPELLINGS:
        return _SPELLINGS[scalar](bits)
    return str(bits - (bits << 1 & 1 << int(scalar[1:])))


def constant_parts(w: Writer, type: Attribute, bits: Sequence[int]) -> Parts:
    """From the bits of every element, or of one for a splat."""
    rows, scalar = w.part_types(type), w.scalar_type(type)
    if rows == [scalar]:
        return [Part(scalar, _literal(scalar, bits[0]))]

    def row(elements: Sequence[int]) -> Part:
        if len(set(elements)) == 1:
            return Part(rows[0], f"splat ({scalar} {_literal(scalar, elements[0])})")
        return Part(rows[0], f"<{', '.join(f'{scalar} {_literal(scalar, e)}' for e in elements)}>")

    if len(bits) == 1:
        return [row(bits)] * len(rows)
    length = len(bits) // len(rows)
    return [row(bits[start : start + length]) for start in range(0, len(bits), length)]


def _bits(op: Operation, value: Attribute) -> list[int]:
    if not isinstance(value, IntegerAttr | FloatAttr | DenseIntOrFPElementsAttr):
        raise Unsupported(op, "its value is not a number or dense elements")
    return bits_in(value)


def _constant(w: Writer, op: Operation) -> Sequence[Parts]:
    type, value = op.results[0].type, op.properties["value"]
    bits = _bits(op, value)
    if w.part_types(cast(Any, value).type) != w.part_types(type):
        raise Unsupported(op, "its value and its result differ in type")
    return [constant_parts(w, type, bits)]


def _poison(w: Writer, op: Operation) -> Sequence[Parts]:
    text = "undef" if op.name == "llvm.mlir.undef" else "poison"
    return [[Part(type, text) for type in w.part_types(op.results[0].type)]]


def _stored(op: Operation, value: Attribute, type: Attribute) -> bytes:
    """Of every element, or of one for a splat. Weights are too many to take one by one."""
    if isinstance(value, DenseIntOrFPElementsAttr) and is_stored_as_in_mlir(
        value.get_element_type()
    ):
        return value.data.data
    return np.array(_bits(op, value), f"<u{stored_bytes(type)}").tobytes()


def define_global(w: Writer, op: Any, space: int = 0) -> str:
    type, value = op.properties["type"], op.properties.get("initial_value")
    size = prod(type.get_shape()) * element_bytes(type)
    if size >= 1 << 31:
        raise Unsupported(op, "a global must be smaller than 2 GiB")
    if value is None:
        linkage, content = "external ", ""
    else:
        linkage, content = "internal " * is_internal(op), " zeroinitializer"
        if not isinstance(value, UnitAttr) and (data := _stored(op, value, type)).strip(b"\0"):
            if size > _MAX_INITIALIZED:
                raise Unsupported(op, f"its initial value is over {_MAX_INITIALIZED >> 20} MiB")
            content = f" c{quoted(data * (size // len(data)))}"
    kind = "constant" if "constant" in op.properties else "global"
    kind = f"addrspace({space}) " * bool(space) + kind
    name = w.symbols[op.properties["sym_name"].data]
    return f"{name} = {linkage}{kind} [{size} x i8]{content}, align {alignment_of(op, type)}\n"


def alignment_of(op: Operation, type: Attribute) -> int:
    """Of the memory that an op allocates."""
    asked: Any = op.properties.get("alignment")
    alignment = max(0 if asked is None else asked.value.data, stored_bytes(type))
    if alignment.bit_count() != 1 or alignment > 1 << 28:
        raise Unsupported(op, "its alignment is not a power of two up to 2^28")
    return int(alignment)


def _get_global(w: Writer, op: Any) -> Sequence[Parts]:
    pointer = Part("ptr", w.symbols[op.properties["name"].root_reference.data])
    return [row_major(w, pointer, list(map(i64, types.shape_of(op.results[0].type)))).parts]


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("arith.constant", "llvm.mlir.constant"), _constant),
    **dict.fromkeys(("index.constant", "index.bool.constant"), _constant),
    **dict.fromkeys(("ub.poison", "llvm.mlir.poison", "llvm.mlir.undef"), _poison),
    "index.sizeof": lambda w, op: [[i64(64)]],
    "memref.get_global": _get_global,
}
