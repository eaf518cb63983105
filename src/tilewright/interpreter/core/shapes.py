"""Changing the shape of a value. Axes are those of the vector: the lanes stay in front."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.values import Value, rearranged, with_rank


def reshaped(value: Value, shape: Sequence[int]) -> Value:
    return rearranged(lambda a: a.reshape(len(a), *shape), value)


def transposed(value: Value, order: Sequence[int]) -> Value:
    return rearranged(lambda a: a.transpose(0, *(axis + 1 for axis in order)), value)


def sliced(value: Value, *key: Any) -> Value:
    return rearranged(lambda a: a[:, *key], value)


def concatenated(*values: Value) -> Value:
    """Along the first axis."""
    return rearranged(lambda *arrays: np.concatenate(arrays, 1), *values)


def stacked(*values: Value) -> Value:
    """Along a new first axis."""
    return rearranged(lambda *arrays: np.stack(arrays, 1), *values)


def gathered(whole: Value, indices: Sequence[Array]) -> Value:
    """Index the leading axes. The indices are [lanes, ...], so each lane may have its own."""
    key = _key(whole.lanes, indices)
    return rearranged(lambda a: a[key], whole)


def scattered(part: Value, whole: Value, indices: Sequence[Array]) -> Value:
    """`whole`, with `part` where `gathered` would read."""
    lanes = max(part.lanes, whole.lanes, *map(len, indices))

    def place(part: Array, whole: Array) -> Array:
        result = np.broadcast_to(whole, (lanes, *whole.shape[1:])).copy()
        result[_key(lanes, indices)] = part
        return result

    return rearranged(place, part, whole)


def _key(lanes: int, indices: Sequence[Array]) -> tuple[Array, ...]:
    return with_rank(np.arange(lanes), indices[0].ndim if indices else 1), *indices


def stretched(m: Machine, value: Value, shape: Sequence[int]) -> Value:
    """Broadcast, with new axes in front."""
    m.check_size(value.lanes * prod(shape))
    padded = (1,) * (len(shape) - len(value.shape)) + value.shape
    return rearranged(
        lambda a: np.broadcast_to(a.reshape(len(a), *padded), (len(a), *shape)), value
    )


def counting(shape: Sequence[int], axis: int) -> Array:
    """0, 1, 2 and so on along one axis. It has length 1 along the lanes and the other axes."""
    return np.arange(shape[axis]).reshape(1, *(n if i == axis else 1 for i, n in enumerate(shape)))


def check_access(m: Machine, view: View, shape: Sequence[int], *arrays: Array | None) -> None:
    """Before reading or writing a vector. There is one for each thread if anything differs."""
    given = view.base, view.offset, m.active, *arrays
    m.check_size(max(len(array) for array in given if array is not None) * prod(shape))


def require_shape(found: Sequence[int], expected: Sequence[int]) -> None:
    """For what the verifier lets pass, such as a fixed size where a scalable one belongs."""
    if tuple(found) != tuple(expected):
        raise Undefined(f"vectors of sizes {list(found)} and {list(expected)} do not match")


def to_tiles(whole: Value, tile: Sequence[int]) -> Value:
    """[tiles, *tile], in row-major order. A tile may lack leading axes of length 1."""
    sizes = _grid_and_tile(whole.shape, tile)
    cut = reshaped(whole, sizes.ravel("F").tolist())
    order = np.arange(sizes.size).reshape(-1, 2).ravel("F").tolist()
    return reshaped(transposed(cut, order), (-1, *tile))


def from_tiles(tiles: Value, shape: Sequence[int]) -> Value:
    """Undo `to_tiles`."""
    sizes = _grid_and_tile(shape, tiles.shape[1:])
    order = np.arange(sizes.size).reshape(2, -1).ravel("F").tolist()
    return reshaped(transposed(reshaped(tiles, sizes.ravel().tolist()), order), shape)


def _grid_and_tile(shape: Sequence[int], tile: Sequence[int]) -> Array:
    padded = [1] * (len(shape) - len(tile)) + [*tile]
    return np.array([np.floor_divide(shape, padded), padded], int)
