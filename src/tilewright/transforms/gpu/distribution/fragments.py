"""Which elements of a wave's vector each lane holds, and where it holds them."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np

from tilewright.builder import Builder, Value
from tilewright.formats.dtypes import Array

# [lanes, fragments, count]: row-major positions in a vector. A fragment is what one op works on.
# Where an instruction reaches past the vector's edge, a lane holds padding, whose position is -1.
Table: TypeAlias = Array


class Pick(NamedTuple):
    """An element of a lane's own 1-D vector."""

    vector: Value
    position: int


# A lane's elements, one for each column of a table. They are gathered into fragments on demand.
Picks: TypeAlias = list[Pick]


def after_move(moved: Array, table: Table) -> Table | None:
    """The table of a move's result: those columns of its operand's that it keeps, in any order."""
    places = np.full(max(moved.max(), table.max()) + 2, -1)
    places[moved] = np.arange(len(moved))
    found = places[table]
    if (found >= 0).sum() != len(moved):  # it repeats elements
        return None
    is_kept = (found >= 0).any(axis=0)
    return found if (is_kept == (table >= 0).any(axis=0)).all() else found[:, None, is_kept]


def flat(table: Table) -> Array:
    """[lanes, columns]."""
    return table.reshape(len(table), -1)


def columns_of(table: Table) -> list[bytes]:
    """A key for each column. Equal keys stand for the same element in every lane."""
    return [column.tobytes() for column in flat(table).T.astype(np.int64)]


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


def from_scalars(b: Builder, scalars: Sequence[Value], count: int) -> Picks:
    return joined([b.from_elements(scalars[i : i + count]) for i in range(0, len(scalars), count)])
