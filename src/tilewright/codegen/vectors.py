"""Ops that move elements between and within rows."""

from collections.abc import Iterable, Sequence
from math import prod

from xdsl.ir import SSAValue

from tilewright.codegen.writer import Handler, Part, Parts, Unsupported, Writer
from tilewright.dialects import types
from tilewright.dialects.vector import BroadcastOp, ExtractOp, InsertOp, ShuffleOp


def _shuffled(w: Writer, first: Part, second: Part, picks: Iterable[int], scalar: str) -> Part:
    mask = [f"i32 {'poison' if pick < 0 else pick}" for pick in picks]
    instruction = f"shufflevector {first}, {second}, <{len(mask)} x i32> <{', '.join(mask)}>"
    return w.compute(f"<{len(mask)} x {scalar}>", instruction)


def _shuffle(w: Writer, op: ShuffleOp) -> Sequence[Parts]:
    if op.v1.type != op.v2.type or len(types.shape_of(op.v1.type)) != 1:
        raise Unsupported(op, "its operands are not 1-D vectors of one length")
    scalar = w.scalar_type(op.v1.type)
    return [[_shuffled(w, w.one(op.v1), w.one(op.v2), op.mask.get_values(), scalar)]]


def _broadcast(w: Writer, op: BroadcastOp) -> Sequence[Parts]:
    source_shape, shape = types.shape_of(op.source.type), types.shape_of(op.vector.type)
    row_types, rows = w.part_types(op.vector.type), w.parts[op.source]
    if not source_shape:
        type = row_types[0]
        first = w.compute(type, f"insertelement {type} poison, {rows[0]}, i64 0")
        rows = [_shuffled(w, first, first, [0] * shape[-1], rows[0].type)]
    elif shape[-len(source_shape) :] != source_shape:
        raise Unsupported(op, "it stretches a dimension")
    return [[*rows] * (len(row_types) // len(rows))]


def _locate(op: ExtractOp | InsertOp, whole: SSAValue) -> tuple[slice, int | None]:
    """The rows that the op's position selects, and the lane if it goes down to one element."""
    if op.dynamic_position:
        raise Unsupported(op, "its position is known only at run time")
    position, outer = op.static_position.get_values(), types.shape_of(whole.type)[:-1]
    start = sum(i * prod(outer[axis + 1 :]) for axis, i in enumerate(position[: len(outer)]))
    lane = position[-1] if len(position) > len(outer) else None
    return slice(start, start + prod(outer[len(position) :])), lane


def _extract(w: Writer, op: ExtractOp) -> Sequence[Parts]:
    selected, lane = _locate(op, op.vector)
    rows = w.parts[op.vector][selected]
    if lane is None:
        return [rows]
    return [[w.compute(w.scalar_type(op.result.type), f"extractelement {rows[0]}, i64 {lane}")]]


def _insert(w: Writer, op: InsertOp) -> Sequence[Parts]:
    selected, lane = _locate(op, op.dest)
    rows, new = list(w.parts[op.dest]), w.parts[op.source]
    if lane is not None:
        row = rows[selected.start]
        new = [w.compute(row.type, f"insertelement {row}, {new[0]}, i64 {lane}")]
    rows[selected] = new
    return [rows]


HANDLERS: dict[str, Handler] = {
    "vector.broadcast": _broadcast,
    "vector.extract": _extract,
    "vector.insert": _insert,
    "vector.shuffle": _shuffle,
}
