"""Assertions that keep vector accesses inside their memory. Masked-off elements do not count.

A transfer keeps to each dimension. The others may run past the end of a row, or of a view, so
they are held to the addresses of the memref that theirs is a view of.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.dialects.builtin import MemRefType, VectorType
from xdsl.ir import OpResult, SSAValue
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Index, Value
from tilewright.dialects import vector
from tilewright.dialects.memref import ExtractStridedMetadataOp
from tilewright.ir import types
from tilewright.ir.layouts import layout_of
from tilewright.transforms.linalg.aliases import MEMREF_VIEWS
from tilewright.transforms.linalg.assertions import Checks
from tilewright.transforms.linalg.sizes import size_of

_FAR = 1 << 48  # beyond any size, and far from overflow


def _reduced(b: Builder, kind: str, values: Value) -> Value:
    flat = b.reshape(values, types.element_count(values.type))
    attribute = vector.CombiningKindAttr(vector.CombiningKind(kind))
    return b.value("vector.reduction", [flat], values.element, kind=attribute)


def _extremes(b: Builder, offsets: Value, mask: Value) -> tuple[Value, Value]:
    """If the mask is empty, the least is far above every bound, and the greatest far below."""
    return (
        _reduced(b, "minsi", b.select(mask, offsets, _FAR)),
        _reduced(b, "maxsi", b.select(mask, offsets, -_FAR)),
    )


def _along(
    b: Builder, shape: tuple[int, ...], axis: int, mask: Value | None
) -> tuple[Index, Index]:
    """The first and last position that is accessed along a dimension of a vector."""
    if mask is None:
        return 0, shape[axis] - 1
    positions = np.indices(shape)[axis].ravel().tolist()
    return _extremes(b, b.constant(positions, types.vector(types.INDEX, *shape)), mask)


def _mask(b: Builder, op: Any) -> Value | None:
    mask = op.parent_op().mask if getattr(op, "is_masked", False) else getattr(op, "mask", None)
    return None if mask is None else b.wrap(mask)


def _transfer(c: Checks, op: Any) -> None:
    axes, mask = op.source_axes(), _mask(c.b, op)
    followed = sorted(axis for axis in axes if axis is not None)  # the order of a mask
    shape = tuple(types.shape_of(op.vector_type)[axes.index(axis)] for axis in followed)
    for axis, index in enumerate(map(c.b.wrap, op.indices)):
        if axis not in followed:
            c.inside(op.source, axis, index)
        elif not types.is_scalable(op.vector_type):
            first, last = _along(c.b, shape, followed.index(axis), mask)
            what = f"its elements inside dimension {axis}"
            c.at_most(0, index + first, what)
            if list(op.in_bounds)[axes.index(axis)]:
                c.at_most(index + last + 1, c.number(size_of(op.source, axis)), what)


def _strides(b: Builder, memref: Value) -> list[Value]:
    """In bytes."""
    results = ExtractStridedMetadataOp.types_for(memref.ssa.type)
    numbers = b.results(b.op(ExtractStridedMetadataOp.name, [memref], results))
    return [each * _bytes(memref) for each in numbers[2 + len(memref.shape) :]]


def _bytes(memref: Value) -> int:
    return -(-types.bits_of(memref.type) // 8)


def _has_addresses(array: SSAValue) -> bool:
    type = array.type
    is_strided = isinstance(type, MemRefType) and layout_of(type) is not None
    return is_strided and not isinstance(types.element_of(type), VectorType)


def _span(b: Builder, memref: Value) -> tuple[Value, Value]:
    """The address of its lowest byte, and one past its highest."""
    low = b.address(memref)
    high = low + _bytes(memref)
    sizes = [b.operand(size) for size in b.sizes(memref)]
    for size, stride in zip(sizes, _strides(b, memref), strict=True):
        low, high = low + b.min((size - 1) * stride, 0), high + b.max((size - 1) * stride, 0)
    for size in sizes:
        high = b.select(size > 0, high, low)
    return low, high


def _whole(memref: SSAValue) -> SSAValue:
    views = *MEMREF_VIEWS, ExtractStridedMetadataOp.name
    whole = memref
    while isinstance(memref, OpResult) and memref.op.name in views:
        memref = memref.op.operands[0]
        whole = memref if _has_addresses(memref) else whole
    return whole


def _require(c: Checks, part: tuple[Value, Value], whole: tuple[Value, Value]) -> None:
    c.at_most(whole[0], part[0], "its elements inside their buffer")
    c.at_most(part[1], whole[1], "its elements inside their buffer")


def _reinterpretation(c: Checks, op: Any) -> None:
    if _has_addresses(view := op.results[0]):
        c.b.point = InsertPoint.after(op)
        (low, high), whole = (_span(c.b, c.b.wrap(each)) for each in (view, _whole(view)))
        is_empty = low.equals(high)
        _require(
            c, (c.b.select(is_empty, whole[0], low), c.b.select(is_empty, whole[0], high)), whole
        )


def _access(c: Checks, op: Any) -> None:
    b, is_scattered = c.b, isinstance(op, vector.GatherOp | vector.ScatterOp)
    type = op.results[0].type if isinstance(op, _LOADS) else op.vector.type
    indices = op.offsets if is_scattered else op.indices
    if isinstance(types.element_of(op.base.type), VectorType):
        return c.element(op.base, indices)
    if types.is_scalable(type):
        return None
    # A tensor's buffer will be row-major, and counts in elements.
    is_memref, base = _has_addresses(op.base), b.wrap(op.base)
    strides = _strides(b, base) if is_memref else _row_major(b, base)
    start, size = (b.address(base), _bytes(base)) if is_memref else (b.constant(0), 1)
    for index, stride in zip(indices, strides, strict=True):
        start += b.wrap(index) * stride
    low = high = start
    steps = strides or [b.constant(size)]  # the one element of a 0-D memref starts a row
    for (first, last), step in zip(
        _reach(b, op, types.shape_of(type))[::-1], steps[::-1], strict=False
    ):
        ends = step * first, step * last
        low, high = low + b.min(*ends), high + b.max(*ends)
    if is_memref:
        inside = _span(b, b.wrap(_whole(op.base)))
    else:
        inside = b.constant(0), steps[0] * (b.sizes(base) or [1])[0]
    if (mask := _mask(b, op)) is not None:
        is_used = _reduced(b, "or", mask)
        low, high = b.select(is_used, low, inside[0]), b.select(is_used, high, inside[0] - size)
    _require(c, (low, high + size), inside)
    return None


def _row_major(b: Builder, array: Value) -> list[Value]:
    strides = [b.constant(1)]
    for size in reversed(b.sizes(array)):
        strides.insert(0, strides[0] * size)
    return strides[1:]


def _reach(b: Builder, op: Any, shape: tuple[int, ...]) -> list[tuple[Index, Index]]:
    """The least and greatest offset in each of the memref's last dimensions."""
    mask = _mask(b, op)
    if isinstance(op, vector.GatherOp | vector.ScatterOp):
        offsets = b.wrap(op.indices)
        if offsets.element != types.INDEX:
            offsets = offsets.cast("index_cast", types.INDEX)
        return [_extremes(b, offsets, b.wrap(op.mask))]
    if isinstance(op, vector.ExpandLoadOp | vector.CompressStoreOp) and len(shape) == 1:
        return [(0, _reduced(b, "add", b.wrap(op.mask).cast("index_castui", types.INDEX)) - 1)]
    return [_along(b, shape, axis, mask) for axis in range(len(shape))]


_LOADS = vector.LoadOp, vector.MaskedLoadOp, vector.ExpandLoadOp, vector.GatherOp
_ACCESSES = *_LOADS, vector.StoreOp, vector.MaskedStoreOp, vector.CompressStoreOp, vector.ScatterOp

VECTOR_CHECKS: dict[str, Callable[[Checks, Any], object]] = {
    **dict.fromkeys((each.name for each in _ACCESSES), _access),
    **dict.fromkeys((vector.TransferReadOp.name, vector.TransferWriteOp.name), _transfer),
    "memref.reinterpret_cast": _reinterpretation,
}
