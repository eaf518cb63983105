"""What a memref's type says about its view, and new memrefs of a type."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from math import prod
from typing import Any, TypeAlias

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, NoneAttr, VectorType
from xdsl.ir import Attribute, Operation

from tilewright.dialects.memref import layout_of
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import races
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.memory import View, uniform, view_of
from tilewright.interpreter.core.values import Value
from tilewright.ir import types
from tilewright.ir.layouts import is_workgroup_memory

# The offset, and then each stride. None stands for a dynamic one.
Layout: TypeAlias = list[int | None]


def row_major(sizes: Sequence[Any], last: Any = 1) -> list[Any]:
    """The strides of a dense array. The numbers may be arrays."""
    return [prod(sizes[axis + 1 :], start=last) for axis in range(len(sizes))]


def stated_layout(type: MemRefType[Any]) -> Layout | None:
    """None for the default layout, and for a map that no strides describe."""
    if isinstance(type.layout, NoneAttr) or (layout := layout_of(type)) is None:
        return None
    return [None if each == DYNAMIC_INDEX else each for each in (layout.offset, *layout.strides)]


def _contradictions(
    view: View, type: MemRefType[Any], *, is_lenient: bool
) -> Iterator[tuple[str, Array, Array]]:
    """Each number of the view that its type fixes: a name, the number, and where it is wrong."""
    shape = type.get_shape()
    if len(shape) != len(view.sizes):
        yield "rank {}", np.array([len(view.sizes)]), np.ones(1, bool)
        return
    for axis, (size, stated) in enumerate(zip(view.sizes, shape, strict=True)):
        if stated != DYNAMIC_INDEX:
            yield f"size {{}} in dimension {axis}", size, size != stated
    offset, *strides = stated_layout(type) or [0, *row_major(view.sizes)]
    is_filled = prod(view.sizes, start=np.ones(1, np.int64)) > 0
    if offset is not None:
        yield "offset {}", view.offset, (view.offset != offset) & (is_filled | (not is_lenient))
    for axis, (size, stride) in enumerate(zip(view.sizes, view.strides, strict=True)):
        if strides[axis] is not None:  # the stride of a single element is never used
            wrong = (stride != strides[axis]) & (size > 1) & is_filled
            yield f"stride {{}} in dimension {axis}", stride, wrong


def _named(name: str, numbers: Array, wrong: Array) -> str:
    return name.format((numbers * wrong)[wrong][0])


def mismatch(view: View, type: MemRefType[Any]) -> tuple[str, Array] | None:
    """The first number of the view that its type contradicts, and the lanes in which it does."""
    found = (each for each in _contradictions(view, type, is_lenient=True) if each[2].any())
    return next(((_named(*each), each[2]) for each in found), None)


def as_type(m: Machine, view: View, type: Attribute) -> View:
    """The view, which must be what the type says."""
    if not isinstance(type, MemRefType):
        return view
    for found in _contradictions(view, type, is_lenient=m.options.is_lenient):
        if m.faults(found[2]):
            raise Undefined(f"a memref with {_named(*found)} cannot have type {type}")
    return view


def element_shape(m: Machine, type: Attribute) -> tuple[int, ...]:
    element = types.element_of(type)
    if not isinstance(element, VectorType) and types.element_of(element) != element:
        raise Unsupported(f"values of type {type} cannot be run")
    return m.shape(element)


def new_view(
    m: Machine,
    op: Operation,
    type: MemRefType[Any],
    sizes: Sequence[int],
    layout: Layout | None = None,
    copies: int = 1,
) -> View:
    """Uninitialized memory. With several copies, each thread has its own."""
    if any(size < 0 for size in sizes):
        raise Undefined(f"a size is negative: {list(sizes)}")
    offset, *stated = layout or stated_layout(type) or [0, *row_major(sizes)]
    span = 1 + sum(abs(s or 0) * max(size - 1, 0) for s, size in zip(stated, sizes, strict=True))
    strides: list[int] = []
    for size, stride in reversed(list(zip(sizes, stated, strict=True))):
        strides.insert(0, span if stride is None else stride)
        span *= max(size, 1) if stride is None else 1
    reaches = [offset or 0, *(s * (size - 1) for s, size in zip(strides, sizes, strict=True))]
    low = sum(min(reach, 0) for reach in reaches)
    high = reaches[0] + sum(max(reach, 0) for reach in reaches[1:])
    kind, inner = kind_of(type), element_shape(m, type)
    if not all(sizes):
        low, high, strides = 0, -1, [min(stride, 2**62) for stride in strides]
    cells = (high + 1 - low) * prod(inner)
    buffer = m.allocate(op, kind, cells * copies)
    if copies == 1 and is_workgroup_memory(type):
        races.watch(m, buffer)
    view = view_of(buffer, kind, offset or 0, sizes, strides, inner, base=-low * prod(inner))
    return view if copies == 1 else one_per_thread(view, copies, cells)


def one_per_thread(view: View, threads: int, cells: int) -> View:
    """Give each thread its own run of `cells`, one after another. It may reach no others."""
    return replace(view, base=view.base + cells * np.arange(threads), extent=cells)


def as_dense(view: View, sizes: Sequence[int], element_shape: tuple[int, ...]) -> View:
    """The same memory in another shape, in row-major order."""
    strides = uniform(row_major(sizes))
    return replace(view, sizes=uniform(sizes), strides=strides, element_shape=element_shape)


def is_dense(view: View) -> Array:
    """[lanes]: whether the elements lie one after another, in row-major order."""
    axes = zip(view.sizes, view.strides, row_major(view.sizes), strict=True)
    fits = ((size <= 1) | (stride == dense) for size, stride, dense in axes)
    return reduce(np.logical_and, fits, np.ones(1, bool))


def sizes_of(m: Machine, view: View) -> list[int]:
    return [m.uniform(size, "the size of a memref") for size in view.sizes]


def every_position(m: Machine, view: View) -> Array:
    """[lanes, *sizes]."""
    sizes = sizes_of(m, view)
    lanes = max(map(len, (view.base, view.offset, *view.strides)))
    m.check_size(lanes * prod(max(size, 1) for size in (*sizes, *view.element_shape)))
    if not all(sizes):
        return np.zeros((1, *sizes), np.int64)
    return view.positions([axis[None] for axis in np.indices(sizes, sparse=True)])


def contents(m: Machine, view: View) -> Value:
    """[lanes, *sizes, *element_shape]."""
    return view.read(every_position(m, view), m.wanted())


def fill(m: Machine, view: View, value: Value) -> None:
    view.write(every_position(m, view), value, m.wanted())
    m.spend(HEAVY * value.data.size)
