"""Making vectors from elements or rows, and taking them apart."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX

from tilewright.dialects import vector
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.kinds import INDEX
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.meanings import means, prepares
from tilewright.interpreter.core.shapes import (
    counting,
    gathered,
    require_shape,
    reshaped,
    scattered,
    sliced,
    stacked,
    stretched,
)
from tilewright.interpreter.core.values import Value, derived, index, rearranged, with_rank

Position = Sequence[int | Value]


@means("vector.vscale")
def vscale(m: Machine, op: vector.VectorScaleOp) -> Value:
    return index(m.vscale)


@means("vector.step")
def step(m: Machine, op: vector.StepOp) -> Value:
    return Value(counting(m.shape(op.result.type), 0), INDEX)


@prepares("vector.broadcast")
def broadcast(m: Machine, op: vector.BroadcastOp) -> Callable[[Value], Value]:
    shape = m.per_vscale(m.shape, op.vector.type)
    return lambda source: stretched(m, source, shape())


@means("vector.from_elements")
def from_elements(m: Machine, op: vector.FromElementsOp) -> Value:
    return reshaped(stacked(*m.values(op.operands)), m.shape(op.dest.type))


@means("vector.to_elements")
def to_elements(m: Machine, op: vector.ToElementsOp) -> list[Value]:
    row, count = reshaped(m[op.source], [-1]), len(op.results)
    require_shape(row.shape, [count])
    m.spend(steps=count)
    return [sliced(row, i) for i in range(count)]


@prepares("vector.extract")
def extract(m: Machine, op: vector.ExtractOp) -> Callable[..., Value]:
    stated, shape = op.static_position.get_values(), m.per_vscale(m.shape, op.result.type)

    def part_of(whole: Value, *dynamic: Value) -> Value:
        part = extracted(m, whole, _position(stated, dynamic))
        if part.shape == shape():
            return part
        # A scalar and a vector of one element stand for each other.
        require_shape([prod(part.shape)], [prod(shape())])
        return reshaped(part, shape())

    return part_of


@prepares("vector.insert")
def insert(m: Machine, op: vector.InsertOp) -> Callable[..., Value]:
    stated = op.static_position.get_values()
    return lambda part, whole, *dynamic: inserted(m, part, whole, _position(stated, dynamic))


def _position(stated: Sequence[int], dynamic: Sequence[Value]) -> Position:
    operands = iter(dynamic)
    return [next(operands) if at == DYNAMIC_INDEX else at for at in stated]


def extracted(m: Machine, whole: Value, position: Position) -> Value:
    """What lies at a position in the leading dimensions. Out of bounds, it is poison."""
    if _is_static(position):
        return sliced(whole, *position)
    key, outside = _key(whole, position)
    return _doubted(m, gathered(whole, key), position, outside)


def inserted(m: Machine, part: Value, whole: Value, position: Position) -> Value:
    require_shape(part.shape, whole.shape[len(position) :])
    if _is_static(position):
        return overwritten(part, whole, position)
    key, outside = _key(whole, position)
    m.check_size(max(part.lanes, whole.lanes, len(outside)) * prod(whole.shape))
    return _doubted(m, scattered(part, whole, key), position, outside)


def overwritten(part: Value, whole: Value, key: Sequence[Any]) -> Value:
    """At the same integers and slices in every lane."""

    def place(part: Array, whole: Array) -> Array:
        result = whole.copy()
        result[:, *key] = part
        return result

    return rearranged(place, part, whole)


def _is_static(position: Position) -> bool:
    return all(isinstance(at, int) and at != vector.POISON_INDEX for at in position)


def _key(whole: Value, position: Position) -> tuple[list[Array], Array]:
    """Indices [lanes] that are safe to use, and the lanes in which the real ones are not."""
    wanted = [np.array([at]) if isinstance(at, int) else at.data for at in position]
    key = [np.minimum(np.maximum(i, 0), n - 1) for i, n in zip(wanted, whole.shape, strict=False)]
    return key, reduce(np.logical_or, map(np.not_equal, key, wanted))


def _doubted(m: Machine, result: Value, position: Position, outside: Array) -> Value:
    m.spend(steps=HEAVY)
    if doubted := [at for at in position if isinstance(at, Value) and at.doubt is not None]:
        moved = derived(result.data, result.kind, *doubted)
        bound = np.maximum(moved.doubts(), result.doubts())
        result = derived(result.data, result.kind, moved, result, bound=bound)
    return m.poisoned(result, with_rank(outside, result.data.ndim), "a position out of bounds")
