"""The ops that only move a vector's elements, as maps between row-major positions.

A position of -1 stands for no element, and stays -1.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from tilewright.dialects.vector import ExtractOp, ShuffleOp
from tilewright.dialects.vector.slices import i64_values
from tilewright.formats.dtypes import Array
from tilewright.ir import types

# What each does to an array.
_MOVES: dict[str, Callable[[Any, Array, tuple[int, ...]], Array]] = {
    "vector.broadcast": lambda op, array, shape: np.broadcast_to(array, shape),
    "vector.extract": lambda op, array, shape: array[(*op.static_position.get_values(),)],
    "vector.extract_strided_slice": lambda op, array, shape: array[
        tuple(slice(at, at + shape[axis]) for axis, at in enumerate(i64_values(op.offsets)))
    ],
    "vector.shuffle": lambda op, array, shape: array[[*op.mask.get_values()]],
    "vector.shape_cast": lambda op, array, shape: array,
    "vector.transpose": lambda op, array, shape: array.transpose(op.permutation.get_values()),
}


def is_move(op: object) -> bool:
    """Whether each element of its result is a known one of its first operand."""
    if not isinstance(op, Operation) or op.name not in _MOVES:
        return False
    shape = types.shape_of(op.operands[0].type)
    if not (shape and types.shape_of(op.results[0].type)):
        return False
    if isinstance(op, ShuffleOp):
        return op.v1 is op.v2 and all(0 <= pick < shape[0] for pick in op.mask.get_values())
    return not isinstance(op, ExtractOp) or min(op.static_position.get_values(), default=0) >= 0


def origins(move: Operation) -> Array:
    """Where each element of its result comes from."""
    shape = types.shape_of(move.operands[0].type)
    positions = np.arange(prod(shape)).reshape(shape)
    return _MOVES[move.name](move, positions, types.shape_of(move.results[0].type)).ravel()


def look_up(places: Array, positions: Array) -> Array:
    return np.where(positions < 0, -1, places[positions])


def before_moves(value: SSAValue, positions: Array) -> tuple[SSAValue, Array]:
    """The same elements, in the vector in which they were computed."""
    while isinstance(op := value.owner, Operation) and is_move(op):
        value, positions = op.operands[0], look_up(origins(op), positions)
    return value, positions
