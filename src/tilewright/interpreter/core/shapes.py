"""Changing the shape of a value. Axes are those of the vector: the lanes stay in front."""

from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from tilewright.formats.catalog import Array
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.values import Value, rearranged


def prepared_shape(m: Machine, type: Attribute) -> Callable[[], tuple[int, ...]]:
    """Found once for each vscale, which the program may change."""
    at_vscale = cache(lambda vscale: m.shape(type))
    return lambda: at_vscale(m.vscale)


def reshaped(value: Value, shape: Sequence[int]) -> Value:
    return rearranged(lambda a: a.reshape(len(a), *shape), value)


def transposed(value: Value, order: Sequence[int]) -> Value:
    return rearranged(lambda a: a.transpose(0, *(axis + 1 for axis in order)), value)


def sliced(value: Value, *key: Any) -> Value:
    return rearranged(lambda a: a[:, *key], value)


def concatenated(*values: Value) -> Value:
    """Along the first axis."""
    return rearranged(lambda *arrays: np.concatenate(arrays, 1), *values)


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
