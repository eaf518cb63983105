"""Other views of the same buffer, and a view's numbers."""

from dataclasses import replace
from math import prod
from typing import Any, cast

import numpy as np
from xdsl.ir import Operation

from tilewright.dialects import memref
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means, means_unverified
from tilewright.interpreter.core.memory import View, uniform
from tilewright.interpreter.core.operands import (
    box,
    groups,
    mixed,
    require_inside,
    require_sizes,
    size_along,
    static,
)
from tilewright.interpreter.core.values import Value, index
from tilewright.interpreter.gpu import shared_window
from tilewright.ir import types
from tilewright.ir.layouts import is_workgroup_memory

_ZERO, _ONE = uniform([0, 1])


@means("memref.cast", "memref.memory_space_cast")
def cast_(m: Machine, op: Operation) -> View:
    return layouts.as_type(m, m[op.operands[0]], op.results[0].type)


@means("memref.assume_alignment")
def assume_alignment(m: Machine, op: Operation) -> list[View]:
    return m.values(op.operands)


@means_unverified("memref.distinct_objects")
def distinct_objects(m: Machine, op: Operation) -> list[View]:
    views = m.values(op.operands)
    if len({view.buffer for view in views}) < len(views):
        raise Undefined("these memrefs may overlap")
    return views


@means("memref.rank")
def rank(m: Machine, op: Operation) -> Value:
    return index(len(m[op.operands[0]].sizes))


@means("memref.dim")
def dim(m: Machine, op: Operation) -> Value:
    return size_along(m, m[op.operands[0]].sizes, op.operands[1])


@means("memref.extract_strided_metadata")
def metadata(m: Machine, op: Operation) -> list[Any]:
    view: View = m[op.operands[0]]
    base = replace(view, offset=_ZERO, sizes=(), strides=())
    return [base, *map(index, (view.offset, *view.sizes, *view.strides))]


@means("memref.extract_aligned_pointer_as_index")
def pointer(m: Machine, op: Operation) -> Value:
    view: View = m[op.operands[0]]
    is_shared = is_workgroup_memory(cast(Any, op.operands[0].type))
    start = shared_window.start_of(m, view.buffer) if is_shared else m.address_of(view.buffer)
    return index(start + view.base * view.buffer.cells.itemsize)


@means("memref.subview")
def subview(m: Machine, op: memref.SubviewOp) -> View:
    view: View = m[op.operands[0]]
    offsets, sizes, steps = slice = box(m, op)
    require_inside(m, slice, view.sizes)
    kept = m.once(op, op.kept_dimensions)
    return replace(
        view,
        offset=view.positions(offsets),
        sizes=tuple(sizes[axis] for axis in kept),
        strides=tuple(view.strides[axis] * steps[axis] for axis in kept),
    )


@means("memref.reinterpret_cast")
def reinterpret_cast(m: Machine, op: Operation) -> View:
    (offset,), sizes, strides = box(m, op)
    view = replace(m[op.operands[0]], offset=offset, sizes=sizes, strides=strides)
    return layouts.as_type(m, view, op.results[0].type)


@means("memref.transpose")
def transpose(m: Machine, op: memref.TransposeOp) -> View:
    view: View = m[op.operands[0]]
    order = op.axes()
    sizes, strides = (tuple(each[axis] for axis in order) for each in (view.sizes, view.strides))
    return replace(view, sizes=sizes, strides=strides)


@means("memref.collapse_shape")
def collapse_shape(m: Machine, op: Operation) -> View:
    view: View = m[op.operands[0]]
    sizes, strides = [], []
    for group in groups(op):
        size, stride = _ONE, view.strides[group[-1]]
        is_broken = np.zeros(1, bool)
        for axis in reversed(group):
            counts = view.sizes[axis] > 1
            stride = np.where(counts & (size == 1), view.strides[axis], stride)
            is_broken = is_broken | counts & (view.strides[axis] != size * stride)
            size = size * view.sizes[axis]
        if m.faults(is_broken & (prod(view.sizes) > 0)):
            raise Undefined(f"dimensions {group} are not contiguous, so they cannot be collapsed")
        sizes.append(size)
        strides.append(stride)
    return replace(view, sizes=tuple(sizes), strides=tuple(strides))


@means("memref.expand_shape")
def expand_shape(m: Machine, op: Operation) -> View:
    view: View = m[op.operands[0]]
    sizes = mixed(m, static(op, "static_output_shape"), iter(op.operands[1:]))
    require_sizes(m, sizes)
    strides = []
    for group, size, stride in zip(groups(op), view.sizes, view.strides, strict=True):
        parts = [sizes[axis] for axis in group]
        if m.faults(size != prod(parts)):
            raise Undefined(
                f"the sizes of dimensions {group} do not multiply to the size that they expand"
            )
        strides += layouts.row_major(parts, stride)
    return replace(view, sizes=sizes, strides=tuple(strides or [_ONE] * len(sizes)))


@means("memref.reshape")
def reshape(m: Machine, op: Operation) -> View:
    view, shape = m.values(op.operands)
    sizes = tuple(shape.kind.signed(m.known(layouts.contents(m, shape), "a size")).T)
    require_sizes(m, sizes)
    if m.faults(prod(sizes, start=_ONE) != prod(view.sizes)):
        raise Undefined("a reshape must keep the number of elements")
    reshaped = replace(view, sizes=sizes, strides=tuple(layouts.row_major(sizes, _ONE)))
    return layouts.as_type(m, reshaped, op.results[0].type)


@means("memref.view")
def view_bytes(m: Machine, op: Operation) -> View:
    source: View = m[op.operands[0]]
    type, shift = op.results[0].type, m.known(op.operands[1], "an offset")
    sizes = mixed(m, types.shape_of(type), iter(op.operands[2:]))
    require_sizes(m, sizes)
    view = View(
        source.buffer,
        m.kind(op.results[0]),
        _ZERO,
        sizes,
        tuple(layouts.row_major(sizes, _ONE)),
        layouts.element_shape(m, type),
        base=source.base + source.offset + shift,
    )
    if not view.kind.fills_bytes:
        raise Unsupported(f"how {view.kind.type} lies in bytes depends on the lowering")
    length = prod(sizes, start=float(view.cells_per_element))
    if m.faults((shift < 0) | (shift + length > source.sizes[0])):
        raise Undefined("out of bounds: this view does not lie within its source")
    return view
