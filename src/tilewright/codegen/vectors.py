"""Ops that move elements between and within rows, and masks."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects.builtin import VectorType
from xdsl.ir import Operation, SSAValue

from tilewright.codegen.constants import constant_parts
from tilewright.codegen.views import dot
from tilewright.codegen.writer import Handler, Part, Parts, Writer, i64
from tilewright.dialects import vector
from tilewright.dialects.vector.slices import i64_values
from tilewright.formats.dtypes import Array
from tilewright.ir import types


def _shape(value: SSAValue) -> tuple[int, ...]:
    """A 0-D vector is held as one row of one element."""
    return types.shape_of(value.type) or (1,)


def _shuffled(w: Writer, first: Part, second: Part, picks: Iterable[int], scalar: str) -> Part:
    mask = [f"i32 {'poison' if pick < 0 else pick}" for pick in picks]
    instruction = f"shufflevector {first}, {second}, <{len(mask)} x i32> <{', '.join(mask)}>"
    return w.compute(f"<{len(mask)} x {scalar}>", instruction)


def _splat(w: Writer, scalar: Part, length: int) -> Part:
    type = f"<{length} x {scalar.type}>"
    first = w.compute(type, f"insertelement {type} poison, {scalar}, i64 0")
    return _shuffled(w, first, first, [0] * length, scalar.type)


def _gathered(w: Writer, picks: Sequence[tuple[Part, int] | None], type: str, scalar: str) -> Part:
    """The row that takes each element from a lane of some row. None is poison."""
    sources = dict.fromkeys(pick[0] for pick in picks if pick is not None)
    result = None
    for source in sources:
        lanes = [pick[1] if pick is not None and pick[0] == source else -1 for pick in picks]
        if source.type != type or any(lane not in (-1, i) for i, lane in enumerate(lanes)):
            source = _shuffled(w, source, source, lanes, scalar)
        blend = (i if lane < 0 else len(lanes) + i for i, lane in enumerate(lanes))
        result = source if result is None else _shuffled(w, result, source, blend, scalar)
    return result or Part(type, "poison")


def _rearranging(move: Callable[..., Array | tuple[Array, ...]]) -> Handler:
    """`move(op, *operands)` does the op in NumPy, on arrays of the elements' numbers."""

    def rearrange(w: Writer, op: Operation) -> Sequence[Parts]:
        places: list[tuple[Part, int] | None] = []
        numbered = []
        for operand in op.operands:
            shape = _shape(operand)
            numbered.append(len(places) + np.arange(prod(shape)).reshape(shape))
            places += product(w.parts[operand], range(shape[-1]))
        places.append(None)  # for the number -1
        moved = move(op, *numbered)
        results = []
        for result, numbers in zip(op.results, moved if op.results[1:] else [moved], strict=True):
            type, scalar = w.part_types(result.type)[0], w.scalar_type(result.type)
            rows = np.reshape(numbers, (-1, _shape(result)[-1])).tolist()
            results.append([_gathered(w, [places[i] for i in row], type, scalar) for row in rows])
        return results

    return rearrange


def _box(offsets: Iterable[int], sizes: Iterable[int]) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(offsets, sizes, strict=True))


def _insert_slice(op: vector.InsertStridedSliceOp, source: Array, dest: Array) -> Array:
    dest[_box(i64_values(op.offsets), (1,) * (dest.ndim - source.ndim) + source.shape)] = source
    return dest


def _pick(op: vector.ShuffleOp, first: Array, second: Array) -> Array:
    return np.concatenate([first, second, np.full_like(first, -1)])[list(op.mask.get_values())]


_MOVES: dict[str, Callable[..., Array | tuple[Array, ...]]] = {
    "vector.deinterleave": lambda op, x: (x[..., ::2], x[..., 1::2]),
    "vector.extract_strided_slice": lambda op, x: x[_box(*map(i64_values, (op.offsets, op.sizes)))],
    "vector.insert_strided_slice": _insert_slice,
    "vector.interleave": lambda op, x, y: np.stack([x, y], axis=-1),
    "vector.shape_cast": lambda op, x: x,
    "vector.transpose": lambda op, x: x.transpose(op.permutation.get_values() or None),
}


def _shuffle(w: Writer, op: vector.ShuffleOp) -> Sequence[Parts]:
    if op.v1.type != op.v2.type or len(_shape(op.v1)) != 1:
        return _rearranging(_pick)(w, op)
    scalar = w.scalar_type(op.v1.type)
    return [[_shuffled(w, w.one(op.v1), w.one(op.v2), op.mask.get_values(), scalar)]]


def _broadcast(w: Writer, op: vector.BroadcastOp) -> Sequence[Parts]:
    source_shape, shape, rows = _shape(op.source), _shape(op.vector), w.parts[op.source]
    if not isinstance(op.source.type, VectorType):
        rows = [_splat(w, rows[0], shape[-1])]
    elif shape[-len(source_shape) :] != source_shape:
        return _rearranging(lambda op, x: np.broadcast_to(x, shape))(w, op)
    return [[*rows] * (prod(shape[:-1]) // len(rows))]


def _locate(w: Writer, op: Any, whole: SSAValue) -> tuple[Part, int, Part | None]:
    """The first row that the op's position selects, how many it does, and the lane if any.

    A poison position may select anything, so it selects the first.
    """
    position = [
        i64(max(each, 0)) if isinstance(each, int) else w.one(each)
        for each in op.get_mixed_position()
    ]
    outer, part = _shape(whole)[:-1], op.source if isinstance(op, vector.InsertOp) else op.result
    # An element may be given as a number or as a vector.
    is_element = prod(_shape(part)) == 1 and not types.is_scalable(part.type)
    if is_element:
        position += [i64(0)] * (len(outer) + 1 - len(position))
    leading = position[: len(outer)]
    first = dot(w, leading, [i64(prod(outer[axis + 1 :])) for axis in range(len(leading))])
    return first, prod(outer[len(position) :]), position[-1] if is_element else None


def _selected(w: Writer, rows: Parts, first: Part, count: int) -> Parts:
    if first.text.lstrip("-").isdigit():
        start = int(first.text) // count * count % len(rows)  # it may be out of bounds
        return rows[start : start + count]
    chosen = rows[:count]
    for start in range(count, len(rows), count):
        here = w.compare("eq", first, i64(start))
        chosen = [w.select(here, rows[start + i], old) for i, old in enumerate(chosen)]
    return chosen


def _extract(w: Writer, op: vector.ExtractOp) -> Sequence[Parts]:
    first, count, lane = _locate(w, op, op.vector)
    rows = _selected(w, w.parts[op.vector], first, count)
    if lane is None:
        return [rows]
    element = w.compute(w.scalar_type(op.result.type), f"extractelement {rows[0]}, {lane}")
    return [[w.convert("bitcast", element, w.part_types(op.result.type)[0])]]


def _insert(w: Writer, op: vector.InsertOp) -> Sequence[Parts]:
    first, count, lane = _locate(w, op, op.dest)
    rows, new = list(w.parts[op.dest]), w.parts[op.source]
    if lane is not None:
        (row,) = _selected(w, rows, first, 1)
        element = w.convert("bitcast", new[0], w.scalar_type(op.dest.type))
        new = [w.compute(row.type, f"insertelement {row}, {element}, {lane}")]
    for start in range(0, len(rows), count):
        if first == i64(start):
            rows[start : start + count] = new
        elif first.text.startswith("%"):
            here = w.compare("eq", first, i64(start))
            for i, row in enumerate(new, start):
                rows[i] = w.select(here, row, rows[i])
    return [rows]


def _from_elements(w: Writer, op: vector.FromElementsOp) -> Sequence[Parts]:
    rows = [Part(type, "poison") for type in w.part_types(op.dest.type)]
    for index, element in enumerate(w.flattened(op.elements)):
        at, lane = divmod(index, _shape(op.dest)[-1])
        rows[at] = w.compute(rows[at].type, f"insertelement {rows[at]}, {element}, i64 {lane}")
    return [rows]


def _to_elements(w: Writer, op: vector.ToElementsOp) -> Sequence[Parts]:
    scalar = w.scalar_type(op.source.type)
    places = product(w.parts[op.source], range(_shape(op.source)[-1]))
    return [[w.compute(scalar, f"extractelement {row}, i64 {lane}")] for row, lane in places]


def _step(w: Writer, length: int) -> Part:
    return constant_parts(w, types.vector(types.INDEX, length), range(length))[0]


def _mask(w: Writer, op: Operation, bounds: Parts) -> Sequence[Parts]:
    *outer, length = _shape(op.results[0])
    last = _splat(w, bounds[-1], length)
    row = w.compute(f"<{length} x i1>", f"icmp slt {_step(w, length)}, {last.text}")
    return [masked_rows(w, row, outer, bounds[:-1])]


def masked_rows(w: Writer, row: Part, sizes: Sequence[int], bounds: Parts) -> Parts:
    """This row within the bounds of the leading dimensions, and a clear one outside."""
    rows, clear = [row], Part(row.type, "zeroinitializer")
    for size, bound in zip(sizes[::-1], bounds[::-1], strict=True):
        inside = [w.compare("slt", i64(i), bound) for i in range(size)]
        rows = [w.select(is_inside, row, clear) for is_inside in inside for row in rows]
    return rows


HANDLERS: dict[str, Handler] = {
    **{name: _rearranging(move) for name, move in _MOVES.items()},
    "vector.broadcast": _broadcast,
    "vector.constant_mask": lambda w, op: _mask(w, op, [*map(i64, op.mask_dim_sizes.get_values())]),
    "vector.create_mask": lambda w, op: _mask(w, op, w.flattened(op.operands)),
    "vector.extract": _extract,
    "vector.from_elements": _from_elements,
    "vector.insert": _insert,
    "vector.shuffle": _shuffle,
    "vector.step": lambda w, op: [[_step(w, _shape(op.result)[0])]],
    "vector.to_elements": _to_elements,
}
