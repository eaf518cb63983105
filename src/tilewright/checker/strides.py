"""Choosing the strides that a memref type leaves open."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC, MemRefType

from tilewright.ir.layouts import Layout, is_row_major, layout_of, packed_strides


def has_free_strides(type: MemRefType[Any]) -> bool:
    return not is_row_major(type) and layout_of(type) is not None


def layout_for(type: MemRefType[Any]) -> Layout:
    """Only its indices reach a memref that no strides describe, so it may as well be row-major."""
    return layout_of(type) or Layout(packed_strides(type.get_shape()))


def fit_layout(
    type: MemRefType[Any],
    layout: Layout,
    sizes: Sequence[int],
    gaps: Sequence[int],
    *,
    column_major: bool,
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Sizes and strides under which no two indices meet, unless the type itself has them meet.

    A dynamic size is cut down to fit under the next static stride. A dynamic stride steps over all
    that lies inside it, and over its gap.
    """
    if not has_free_strides(type):
        return tuple(sizes), packed_strides(sizes)
    fitted, strides = list(sizes), list(layout.strides)
    static = [axis for axis, stride in enumerate(strides) if stride != DYNAMIC]
    for axis in static:
        above = [abs(strides[a]) for a in static if 0 < abs(strides[axis]) < abs(strides[a])]
        if above and type.get_shape()[axis] == DYNAMIC:
            fitted[axis] = min(fitted[axis], min(above) // abs(strides[axis]))
    span = 1 + sum(abs(strides[axis]) * max(0, fitted[axis] - 1) for axis in static)
    free = [axis for axis in range(len(strides)) if axis not in static]
    for axis in free if column_major else reversed(free):
        strides[axis] = span + gaps[axis]
        span = strides[axis] * max(1, fitted[axis])
    return tuple(fitted), tuple(strides)
