"""Slices, reshapes and casts, which become views of the same memory."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, MemRefType, TensorType, i64
from xdsl.ir import Attribute, Operation

from tilewright.builder import Builder, Index, Value
from tilewright.dialects import memref
from tilewright.dialects.common.shaped import Box, mixed, static_part
from tilewright.ir import types
from tilewright.ir.layouts import Layout, plus, times, verified_layout, view_type
from tilewright.transforms.linalg.bufferization.ownership import (
    Buffer,
    Empty,
    Ownership,
    Use,
    buffer_type,
)
from tilewright.transforms.linalg.generics import copy
from tilewright.transforms.linalg.indices import product, wrapped


def _refined(type: Attribute, sizes: Sequence[Index]) -> list[Index]:
    """The sizes, with the type's numbers where it has them."""
    pairs = zip(types.shape_of(type), sizes, strict=True)
    return [size if stated == DYNAMIC_INDEX else stated for stated, size in pairs]


def _kept_axes(op: Box, part: Attribute) -> list[int]:
    """The dimensions of a box that a slice of this type has. The others have size 1."""
    wanted, kept = types.shape_of(part), list[int]()
    for axis, size in enumerate(static_part(op.lists()[1])):
        if wanted[len(kept) : len(kept) + 1] == (size,):
            kept.append(axis)
    return kept


def _slice_sizes(b: Builder, op: Box, part: Attribute) -> list[Index]:
    sizes = wrapped(b, op.lists()[1])
    return [sizes[axis] for axis in _kept_axes(op, part)]


def _subview(b: Builder, whole: Value, op: Box, part: Attribute) -> Value:
    offsets, _, steps = map(static_part, op.lists())
    strides, offset = verified_layout(whole.ssa.type)
    layout = Layout(
        tuple(times(strides[axis], steps[axis]) for axis in _kept_axes(op, part)),
        reduce(plus, map(times, offsets, strides), offset),
    )
    type = view_type(whole.ssa.type, types.shape_of(part), layout)
    return b.wrap(b.insert(memref.SubviewOp.get(whole.ssa, *op.lists(), type)).result)


def _extract_slice(s: Ownership, op: Any) -> None:
    sizes = _slice_sizes(s.b, op, op.result.type)
    if isinstance(s.tensors[op.source], Empty):
        s.bind(op.result, Empty(op.result.type, sizes))
        return
    whole = s.read(op.source)
    overwriters = whole.overwriters | {
        Use(s.first[user], use.index)
        for use in op.source.uses
        if (user := use.operation).name == "tensor.insert_slice"
        and use.index == 1
        and user.parent is op.parent
        and isinstance(user, Box)
        and list(map(list, user.lists())) == list(map(list, op.lists()))
    }
    view = _subview(s.b, whole.memref, op, op.result.type)
    s.bind(op.result, Buffer(view, sizes, whole.storage, False, overwriters))


def _is_in_its_place(op: Any, part: Buffer, whole: Buffer | Empty) -> bool:
    """Whether a slice was computed in the very box that it is inserted into."""
    view = part.memref.ssa.owner
    return (
        isinstance(whole, Buffer)
        and isinstance(view, memref.SubviewOp)
        and view.source is whole.memref.ssa
        and list(map(list, view.lists())) == list(map(list, op.lists()))
    )


def _insert_slice(s: Ownership, op: Any) -> None:
    part, held = s.read(op.source), s.tensors[op.dest]
    if _is_in_its_place(op, part, held):
        s.bind(op.result, held)
        return
    if isinstance(held, Buffer) and held.storage is part.storage and held.storage.owner is s.block:
        part = s.copy(part)  # the two boxes may overlap
    whole = s.writable(op.dest, s.uses(0, 1))
    copy(s.b, part.memref, _subview(s.b, whole.memref, op, op.source.type))
    s.bind(op.result, whole)


def _cast(s: Ownership, op: Operation) -> None:
    (source,), (result,) = op.operands, op.results
    held, type = s.tensors[source], result.type
    if not isinstance(type, TensorType):  # its buffer keeps the rank, so that it can be copied
        s.bind(result, s.whole(source))
    elif isinstance(held, Empty):
        s.bind(result, Empty(type, _refined(type, held.sizes)))
    else:
        buffer = s.read(source)
        old = buffer.memref.type
        if not isinstance(source.type, TensorType) and len(buffer.sizes) != len(type.shape):
            unranked = s.b.cast_memref(buffer.memref, buffer_type(source.type))
            view = s.b.cast_memref(unranked, buffer_type(type))
            s.bind(result, replace(buffer, memref=view, sizes=s.b.sizes(view)))
            return
        layout = None if buffer.is_whole else verified_layout(buffer.memref.ssa.type)
        new = view_type(old, type.get_shape(), layout) if isinstance(old, MemRefType) else None
        view = s.b.cast_memref(buffer.memref, new or buffer_type(type))
        s.bind(result, replace(buffer, memref=view, sizes=_refined(type, buffer.sizes)))


def _regroup(s: Ownership, op: Any) -> None:
    """Only a whole buffer is sure to be contiguous."""
    held, type = s.tensors[op.src], op.result.type
    properties, dynamic = {"reassociation": op.reassociation}, list[Value]()
    if op.name == "tensor.collapse_shape":
        sizes = [product([held.sizes[axis] for axis in group]) for group in op.groups()]
    else:
        sizes = _refined(type, wrapped(s.b, mixed(op.static_output_shape, op.output_shape)))
        properties["static_output_shape"] = DenseArrayBase.from_list(i64, types.shape_of(type))
        dynamic = s.b.dynamic_sizes(type, sizes)
    if isinstance(held, Empty):
        s.bind(op.result, Empty(type, sizes))
        return
    buffer, name = s.whole(op.src), op.name.replace("tensor", "memref")
    view = s.b.value(name, [buffer.memref, *dynamic], buffer_type(type), **properties)
    s.bind(op.result, replace(buffer, memref=view, sizes=sizes))


def _reshape(s: Ownership, op: Operation) -> None:
    (source, shape), type = op.operands, buffer_type(op.results[0].type)
    buffer = s.whole(source)
    view = s.b.value("memref.reshape", [buffer.memref, s.whole(shape).memref], type)
    s.bind(op.results[0], replace(buffer, memref=view, sizes=s.b.sizes(view)))


HANDLERS = {
    "tensor.cast": _cast,
    "tensor.collapse_shape": _regroup,
    "tensor.expand_shape": _regroup,
    "tensor.extract_slice": _extract_slice,
    "tensor.insert_slice": _insert_slice,
    "tensor.reshape": _reshape,
}
