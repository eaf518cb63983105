"""Which elements of a wave's vector each lane holds, and where it holds them."""

from collections.abc import Callable, Sequence
from itertools import groupby
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xdsl.ir import Operation, SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects.vector import ShuffleOp
from tilewright.dialects.vector.slices import i64_values
from tilewright.formats.dtypes import Array
from tilewright.ir import types

# [lanes, fragments, count]: row-major positions in a vector. A fragment is what one op works on.
Table: TypeAlias = Array


class Pick(NamedTuple):
    """An element of a lane's own 1-D vector."""

    vector: Value
    position: int


# A lane's elements, one for each column of a table. They are gathered into fragments on demand.
Picks: TypeAlias = list[Pick]

# What the ops that only move elements do to an array.
_MOVES: dict[str, Callable[[Any, Array, tuple[int, ...]], Array]] = {
    "vector.broadcast": lambda op, array, shape: np.broadcast_to(array, shape),
    "vector.extract_strided_slice": lambda op, array, shape: array[
        tuple(slice(at, at + shape[axis]) for axis, at in enumerate(i64_values(op.offsets)))
    ],
    "vector.shuffle": lambda op, array, shape: array[[*op.mask.get_values()]],
    "vector.shape_cast": lambda op, array, shape: array,
    "vector.transpose": lambda op, array, shape: array.transpose(op.permutation.get_values()),
}


def origins(op: object) -> Array | None:
    """If `op` only moves a vector's elements: where each one of its result comes from."""
    if not isinstance(op, Operation) or op.name not in _MOVES:
        return None
    if isinstance(op, ShuffleOp) and (op.v1 is not op.v2 or not _stays_in_first(op)):
        return None
    if not (shape := types.shape_of(op.operands[0].type)):
        return None
    positions = np.arange(prod(shape)).reshape(shape)
    return _MOVES[op.name](op, positions, types.shape_of(op.results[0].type)).ravel()


def _stays_in_first(op: ShuffleOp) -> bool:
    return all(0 <= pick < sum(types.shape_of(op.v1.type)[:1]) for pick in op.mask.get_values())


def after_move(moved: Array, table: Table) -> Table | None:
    """The table of a move's result: those columns of its operand's that it keeps, in any order."""
    places = np.full(max(moved.max(), table.max()) + 1, -1)
    places[moved] = np.arange(len(moved))
    found = places[table]
    is_kept = (found >= 0).all(axis=0)
    if found[:, is_kept].size != len(moved):  # lanes would hold parts of different sizes
        return None
    return found if is_kept.all() else found[:, None, is_kept]


def before_moves(value: SSAValue, table: Table) -> tuple[SSAValue, Table]:
    """The same elements, in the vector in which they were computed."""
    while (moved := origins(value.owner)) is not None:
        assert isinstance(value.owner, Operation)
        value, table = value.owner.operands[0], moved[table]
    return value, table


def columns_of(table: Table) -> list[bytes]:
    """A key for each column. Equal keys stand for the same element in every lane."""
    return [column.tobytes() for column in table.reshape(len(table), -1).T.astype(np.int64)]


def whole(vector: Value) -> Picks:
    return [Pick(vector, position) for position in range(vector.shape[0])]


def gathered(b: Builder, picks: Picks) -> Value:
    parts = []
    for vector, run in groupby(picks, lambda pick: pick.vector):
        positions = [pick.position for pick in run]
        is_whole = positions == list(range(vector.shape[0]))
        parts.append(vector if is_whole else b.shuffle(vector, vector, positions))
    return b.concatenate(parts)


def fragments(b: Builder, picks: Picks, count: int) -> list[Value]:
    return [gathered(b, picks[start : start + count]) for start in range(0, len(picks), count)]


def joined(vectors: Sequence[Value]) -> Picks:
    return [pick for vector in vectors for pick in whole(vector)]
