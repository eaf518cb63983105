"""Loads, stores and the stack.

In memory a vector is its elements in row-major order, with no padding and no packing of bits.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import gcd, prod
from typing import Any

from xdsl.dialects.builtin import VectorType, f32, f64
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.codegen.constants import alignment_of
from tilewright.codegen.symbols import Unsupported
from tilewright.codegen.views import (
    advance,
    dot,
    known,
    offset_of,
    row_major,
    sizes_of,
    times,
    view_of,
)
from tilewright.codegen.writer import (
    Handler,
    Part,
    Parts,
    Writer,
    i64,
    lies_in_memory,
    row_type,
    scalar_of,
    stored_bytes,
)
from tilewright.dialects import memref
from tilewright.dialects.vector.shapes import dims_of, vector_of
from tilewright.ir import types

_MAX_ALIGNMENT = 1 << 12  # no instruction gains from more, and LLVM has a limit
_MAX_VSCALE = 16
_ATOMICS = {
    **{"assign": "xchg", "addi": "add", "andi": "and", "ori": "or", "xori": "xor", "addf": "fadd"},
    **{"maxs": "max", "mins": "min", "maxu": "umax", "minu": "umin"},
    **{"maximumf": "fmaximum", "minimumf": "fminimum", "maxnumf": "fmax", "minnumf": "fmin"},
}


def most_bytes(type: Attribute) -> int:
    """The size of a number or a vector at the largest vector length."""
    sizes = (dim.size * _MAX_VSCALE**dim.scalable for dim in dims_of(type))
    return int(prod(sizes) * stored_bytes(type))


def length(w: Writer, type: Attribute, axis: int) -> Part:
    size, is_scalable = dims_of(type)[axis]
    return times(w, w.call("i64", "llvm.vscale", []), i64(size)) if is_scalable else i64(size)


def row_address(w: Writer, start: Part, type: Attribute, index: Part) -> Part:
    return advance(w, start, scalar_of(type), times(w, index, length(w, type, -1)))


def _rows(
    w: Writer, start: Part, type: Attribute, strides: Parts | None, alignment: int
) -> Iterator[str]:
    """Where each row of a value lies, with what is left of the first row's alignment."""
    shape, size = types.shape_of(type), stored_bytes(type)
    if strides is None:
        counts = (i64(prod(shape[axis:-1])) for axis in range(1, len(shape)))
        strides = [times(w, count, length(w, type, -1)) for count in counts]
    for position in product(*map(range, shape[:-1])):
        offset = dot(w, list(map(i64, position)), strides)
        kept = gcd(max(alignment, size), size * (int(offset.text) if offset.text.isdigit() else 1))
        yield f"{advance(w, start, scalar_of(type), offset)}, align {kept}"


def _stated_alignment(op: Operation) -> int:
    stated: Any = op.properties.get("alignment")
    return 1 if stated is None else min(int(stated.value.data), _MAX_ALIGNMENT)


def _stored_row(w: Writer, type: Attribute) -> str:
    if isinstance(type, VectorType):
        return row_type(type, w.stored_type(type))
    return w.stored_type(type)


def load(
    w: Writer, start: Part, type: Attribute, strides: Parts | None = None, alignment: int = 1
) -> Parts:
    """A number or a vector. Without `strides` between its rows, they follow each other."""
    if lies_in_memory(type):
        return [start]
    row, stored = w.part_types(type)[0], _stored_row(w, type)
    rows = _rows(w, start, type, strides, alignment)
    return [w.convert("trunc", w.compute(stored, f"load {stored}, {at}"), row) for at in rows]


def store(
    w: Writer,
    rows: Parts,
    start: Part,
    type: Attribute,
    strides: Parts | None = None,
    alignment: int = 1,
) -> None:
    if lies_in_memory(type):
        one = vector_of(scalar_of(type), dims_of(type)[1:])
        with w.loop(length(w, type, 0)) as index:
            source, target = (row_address(w, each, type, index) for each in (rows[0], start))
            store(w, load(w, source, one), target, one)
        return
    stored = _stored_row(w, type)
    for row, at in zip(rows, _rows(w, start, type, strides, alignment), strict=True):
        w.do(f"store {w.convert('zext', row, stored)}, {at}")


def address_of(w: Writer, op: Operation, base: SSAValue, indices: Sequence[SSAValue]) -> Part:
    """Indices that are left out at the end are 0."""
    view = view_of(w, base)
    offset = offset_of(w, op, view.along(range(len(indices))), w.flattened(indices))
    return advance(w, view.pointer, types.element_of(base.type), offset)


def _row_strides(w: Writer, op: Operation, base: SSAValue, type: Attribute) -> Parts | None:
    shape = types.shape_of(type)
    if type == types.element_of(base.type) or prod(shape) == 1:
        return None
    strides = view_of(w, base).strides
    if prod(shape[: -len(strides)] if strides else shape) != 1:
        raise Unsupported(op, "the vector has more dimensions than the memref")
    padded = [*[i64(0)] * len(shape), *strides]
    return [known(op, stride) for stride in padded[-len(shape) : -1]]


def _load(w: Writer, op: Operation) -> Sequence[Parts]:
    (base, *indices), type = op.operands, op.results[0].type
    start, strides = address_of(w, op, base, indices), _row_strides(w, op, base, type)
    return [load(w, start, type, strides, _stated_alignment(op))]


def _store(w: Writer, op: Operation) -> Sequence[Parts]:
    value, base, *indices = op.operands
    start, strides = address_of(w, op, base, indices), _row_strides(w, op, base, value.type)
    store(w, w.parts[value], start, value.type, strides, _stated_alignment(op))
    return []


def _atomic(w: Writer, op: memref.AtomicRMWOp) -> Sequence[Parts]:
    kind, type = memref.ATOMIC_KINDS[op.kind.value.data], op.value.type
    is_whole = types.is_integer(type) and w.scalar_type(type) == w.stored_type(type)
    if kind not in _ATOMICS or not (is_whole or type in (f32, f64)):
        raise Unsupported(op, f"there is no atomic {kind} of {type}")
    address, value = address_of(w, op, op.memref, op.indices), w.one(op.value)
    return [[w.compute(value.type, f"atomicrmw {_ATOMICS[kind]} {address}, {value} acq_rel")]]


def _prefetch(w: Writer, op: memref.PrefetchOp) -> Sequence[Parts]:
    hints = bool(op.is_write), op.locality.value.data, bool(op.is_data_cache)
    address = address_of(w, op, op.memref, op.indices)
    if op.is_data_cache:  # CPUs have no general way to prefetch instructions
        w.call("void", "llvm.prefetch", [address, *(Part("i32", str(int(h))) for h in hints)])
    return []


def _alloca(w: Writer, op: Any) -> Sequence[Parts]:
    type = op.results[0].type
    sizes = sizes_of(w, op, type, op.operands)
    count = times(w, i64(prod(types.shape_of(type.element_type))), *sizes)
    pointer = w.allocate(f"{w.stored_type(type)}, {count}, align {alignment_of(op, type)}")
    return [row_major(w, pointer, sizes).parts]


def _reshape(w: Writer, op: Any) -> Sequence[Parts]:
    (source, shape), type = op.operands, op.results[0].type
    if len(w.parts[shape]) != 4 or shape.type.get_shape() != (len(types.shape_of(type)),):
        raise Unsupported(op, "the rank of its result is known only at run time")
    table, element, sizes = view_of(w, shape), shape.type.element_type, []
    for axis in range(type.get_num_dims()):
        at = advance(w, table.pointer, element, offset_of(w, op, table, [i64(axis)]))
        sizes.append(w.convert("sext", load(w, at, element)[0], "i64"))
    view = view_of(w, source)
    return [row_major(w, advance(w, view.pointer, type.element_type, view.offset), sizes).parts]


HANDLERS: dict[str, Handler] = {
    "memref.alloca": _alloca,
    "memref.atomic_rmw": _atomic,
    "memref.load": _load,
    "memref.prefetch": _prefetch,
    "memref.reshape": _reshape,
    "memref.store": _store,
    "vector.load": _load,
    "vector.store": _store,
}
