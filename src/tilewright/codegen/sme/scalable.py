"""Ops on scalable vectors, in LLVM's general intrinsics."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, Operation

from tilewright.codegen import arithmetic, constants, control, functions, memory, vectors
from tilewright.codegen.symbols import Unsupported
from tilewright.codegen.views import advance
from tilewright.codegen.writer import (
    Handler,
    Part,
    Parts,
    Writer,
    i64,
    lies_in_memory,
    row_type,
    stored_bytes,
)
from tilewright.dialects import vector
from tilewright.dialects.arm_sme.tile_types import TILE_TYPES
from tilewright.ir import types
from tilewright.ir.layouts import has_unit_last_stride
from tilewright.transforms.vector.scalable import has_scalable_types


def _row(w: Writer, type: Attribute, scalar: str = "") -> str:
    return row_type(type, scalar or w.scalar_type(type))


def _splat(w: Writer, scalar: Part, type: Attribute) -> Part:
    row = _row(w, type, scalar.type)
    first = w.compute(row, f"insertelement {row} poison, {scalar}, i64 0")
    picks = f"{_row(w, type, 'i32')} zeroinitializer"
    return w.compute(row, f"shufflevector {first}, {row} poison, {picks}")


def _broadcast(w: Writer, op: vector.BroadcastOp) -> Sequence[Parts]:
    source, type, rows = op.source.type, op.vector.type, w.parts[op.source]
    if not types.is_scalable(source):
        if isinstance(source, VectorType):  # whose rows have one element
            rows = [w.compute(w.scalar_type(type), f"extractelement {r}, i64 0") for r in rows]
        rows = [_splat(w, each, type) for each in rows]
    numbers = np.arange(len(rows)).reshape(types.shape_of(source)[:-1])
    return [[rows[int(i)] for i in np.broadcast_to(numbers, types.shape_of(type)[:-1]).flat]]


def _mask(w: Writer, op: Operation, bounds: Parts) -> Sequence[Parts]:
    type = op.results[0].type
    count = w.call("i64", "llvm.smax", [bounds[-1], i64(0)])
    row = w.call(_row(w, type), "llvm.get.active.lane.mask", [i64(0), count])
    return [vectors.masked_rows(w, row, types.shape_of(type)[:-1], bounds[:-1])]


def _constant_mask(w: Writer, op: vector.ConstantMaskOp) -> Sequence[Parts]:
    *outer, last = op.mask_dim_sizes.get_values()
    row = Part(_row(w, op.result.type), f"splat (i1 {int(last > 0)})")
    return [vectors.masked_rows(w, row, types.shape_of(op.result.type)[:-1], [*map(i64, outer)])]


def _interleave(w: Writer, op: vector.InterleaveOp) -> Sequence[Parts]:
    pairs = zip(w.parts[op.lhs], w.parts[op.rhs], strict=True)
    return [[w.call(_row(w, op.result.type), "llvm.vector.interleave2", pair) for pair in pairs]]


def _deinterleave(w: Writer, op: vector.DeinterleaveOp) -> Sequence[Parts]:
    half = _row(w, op.res1.type)
    both = f"{{{half}, {half}}}"
    pairs = [w.call(both, "llvm.vector.deinterleave2", [row]) for row in w.parts[op.source]]
    return [[w.compute(half, f"extractvalue {pair}, {i}") for pair in pairs] for i in (0, 1)]


def _part(intrinsic: str, w: Writer, op: Any) -> Sequence[Parts]:
    operands = [*reversed(w.flattened(op.operands)), i64(op.pos.value.data)]
    return [[w.call(w.part_types(op.result.type)[0], intrinsic, operands)]]


def _masked_address(w: Writer, op: Any, type: Attribute) -> Part:
    if len(types.shape_of(type)) != 1 or not has_unit_last_stride(op.base.type):
        raise Unsupported(op, "it does not move one contiguous row")
    address = memory.address_of(w, op, op.base, op.indices)
    return Part(f"ptr align {stored_bytes(type)}", address.text)


def _masked_load(w: Writer, op: vector.MaskedLoadOp) -> Sequence[Parts]:
    type, address = op.result.type, _masked_address(w, op, op.result.type)
    others = w.convert("zext", w.one(op.pass_thru), _row(w, type, w.stored_type(type)))
    loaded = w.call(others.type, "llvm.masked.load", [address, w.one(op.mask), others])
    return [[w.convert("trunc", loaded, _row(w, type))]]


def _masked_store(w: Writer, op: vector.MaskedStoreOp) -> Sequence[Parts]:
    type, address = op.vector.type, _masked_address(w, op, op.vector.type)
    row = w.convert("zext", w.one(op.vector), _row(w, type, w.stored_type(type)))
    w.call("void", "llvm.masked.store", [row, address, w.one(op.mask)])
    return []


def _extract(w: Writer, op: vector.ExtractOp) -> Sequence[Parts]:
    if lies_in_memory(op.vector.type):
        return _extract_from_memory(w, op)
    return vectors.HANDLERS[op.name](w, op)


def _extract_from_memory(w: Writer, op: vector.ExtractOp) -> Sequence[Parts]:
    position = [i64(max(i, 0)) if isinstance(i, int) else w.one(i) for i in op.get_mixed_position()]
    if not position:
        return [w.parts[op.vector]]
    start = memory.row_address(w, w.one(op.vector), op.vector.type, position[0])
    for lane in position[1:]:
        start = advance(w, start, types.element_of(op.vector.type), lane)
    return [memory.load(w, start, op.result.type)]


def _skipping_nan(intrinsic: str, w: Writer, op: Any) -> Sequence[Parts]:
    """LLVM 22 aborts on `minimumnum` of a vector that does not fill a register."""
    arithmetic.require_numbers(w, op)

    def unless_nan(row: Part, other: Part) -> Part:
        is_number = w.compute(_row(w, op.result.type, "i1"), f"fcmp ord {row}, {row.text}")
        return w.select(is_number, row, other)

    pairs = zip(w.parts[op.lhs], w.parts[op.rhs], strict=True)
    return [[w.call(a.type, intrinsic, [unless_nan(a, b), unless_nan(b, a)]) for a, b in pairs]]


_OWN: dict[str, Handler] = {
    "arith.maxnumf": partial(_skipping_nan, "llvm.maximum"),
    "arith.minnumf": partial(_skipping_nan, "llvm.minimum"),
    "vector.broadcast": _broadcast,
    "vector.constant_mask": _constant_mask,
    "vector.create_mask": lambda w, op: _mask(w, op, w.flattened(op.operands)),
    "vector.deinterleave": _deinterleave,
    "vector.extract": _extract,
    "vector.interleave": _interleave,
    "vector.maskedload": _masked_load,
    "vector.maskedstore": _masked_store,
    "vector.scalable.extract": partial(_part, "llvm.vector.extract"),
    "vector.scalable.insert": partial(_part, "llvm.vector.insert"),
    "vector.step": lambda w, op: [[w.call(_row(w, op.result.type), "llvm.stepvector", [])]],
}
# Their handlers for fixed vectors only pick whole rows, or never count their elements.
_ANY_LENGTH = {
    *arithmetic.HANDLERS,
    *constants.HANDLERS,
    *control.HANDLERS,
    *functions.HANDLERS,
    "vector.extract_strided_slice",
    "vector.insert",
    "vector.insert_strided_slice",
    "vector.load",
    "vector.store",
}


def _require_home(op: Operation) -> None:
    """A vector with a scalable number of rows must be a tile, or a read-only argument."""
    if op.name in functions.HANDLERS:
        # A tile is copied at once. Another result would be overwritten by the next call.
        held = [type for type in op.result_types if type not in TILE_TYPES]
    elif op.name in control.HANDLERS or op.name == "vector.extract":
        held = []
    else:
        held = [*op.operand_types, *op.result_types]
    for type in filter(lies_in_memory, held):
        raise Unsupported(op, f"SME has no register or instruction for this {type}")


def with_scalable_vectors(handlers: Mapping[str, Handler]) -> dict[str, Handler]:
    """Each op on scalable vectors then has a lowering that suits them, or is refused."""
    scalable = {name: handlers[name] for name in _ANY_LENGTH} | _OWN

    def choose(w: Writer, op: Operation) -> Sequence[Parts]:
        is_scalable = has_scalable_types(op)
        if is_scalable:
            _require_home(op)
        if (handler := (scalable if is_scalable else handlers).get(op.name)) is None:
            kind = "scalable" if is_scalable else "fixed"
            raise Unsupported(op, f"this target has no lowering for it on {kind} vectors")
        return handler(w, op)

    return dict.fromkeys({*handlers, *_OWN}, choose)
