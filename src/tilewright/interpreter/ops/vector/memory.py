"""Loads and stores that do not check bounds.

An access starts at an element of the memref, and goes on by its strides. It may run past the end of
a row, as long as it stays inside the allocation.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from xdsl.ir import Operation

from tilewright.dialects import vector
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.memory import View, uniform
from tilewright.interpreter.core.shapes import check_access, counting, require_shape
from tilewright.interpreter.core.values import Value, where, with_rank
from tilewright.interpreter.ops.vector.masks import mask_on
from tilewright.interpreter.ops.vector.tensors import readable, updated
from tilewright.ir.layouts import is_buffer_resource
from tilewright.ir.types import shape_of


@means("vector.load")
def load(m: Machine, op: vector.LoadOp) -> Value:
    view: View = m[op.operands[0]]
    shape, start = m.shape(op.result.type), m.indices(op.operands[1:])
    if len(shape) == 1 and m.once(op, lambda: is_buffer_resource(op.operands[0].type)):
        view, positions, inside = _in_resource(m, view, start, shape)
        return view.read(positions, m.wanted(inside))
    return view.read(block(m, view, start, () if view.element_shape else shape), m.wanted())


@means("vector.store")
def store(m: Machine, op: vector.StoreOp) -> None:
    (value, view), start = m.values(op.operands[:2]), m.indices(op.operands[2:])
    if len(value.shape) == 1 and m.once(op, lambda: is_buffer_resource(op.operands[1].type)):
        view, positions, inside = _in_resource(m, view, start, value.shape)
        write(m, view, positions, value, inside)
        return
    write(m, view, block(m, view, start, () if view.element_shape else value.shape), value)


def _in_resource(
    m: Machine, view: View, start: Sequence[Array], shape: tuple[int, ...]
) -> tuple[View, Array, Array]:
    """The positions, and which count: those in a 32-bit word that lies wholly inside."""
    if view.element_shape or not view.kind.fills_bytes:
        raise Unsupported("a buffer resource of these elements cannot be run")
    check_access(m, view, shape, *start)
    first, steps = view.positions(start)[:, None], counting(shape, 0)
    per_word = max(1, 4 // view.kind.dtype.itemsize)
    ends = np.minimum((steps // per_word + 1) * per_word, shape[0])
    rest = (len(view.buffer.cells) - view.base[:, None]) // view.cells_per_element
    inside = (first + steps // per_word * per_word >= 0) & (
        first + ends <= (rest if view.valid is None else view.valid)
    )
    return view, first + steps, inside


@means("vector.maskedload", "vector.expandload")
def masked_load(m: Machine, op: vector.MaskedLoadOp | vector.ExpandLoadOp) -> Value:
    view, others, mask = m[op.base], m[op.pass_thru], m.known(op.mask, "a mask")
    columns = _packed(mask) if isinstance(op, vector.ExpandLoadOp) else None
    positions = block(m, view, m.indices(op.indices), others.shape, mask, columns)
    return where(mask, view.read(positions, m.wanted(mask)), others)


@means("vector.maskedstore", "vector.compressstore")
def masked_store(m: Machine, op: vector.MaskedStoreOp | vector.CompressStoreOp) -> None:
    view, value, mask = m[op.base], m[op.vector], m.known(op.mask, "a mask")
    columns = _packed(mask) if isinstance(op, vector.CompressStoreOp) else None
    positions = block(m, view, m.indices(op.indices), value.shape, mask, columns)
    write(m, view, positions, value, mask)


def _packed(mask: Array) -> Array:
    """For each element that is set: how many are set before it in its row."""
    counts: Array = np.cumsum(mask, -1) - 1
    return counts


@means("vector.gather")
def gather(m: Machine, op: vector.GatherOp) -> Value:
    view, others, mask = readable(m, op.base), m[op.pass_thru], mask_on(m, op, op.mask)
    assert mask is not None
    positions = _scattered(m, op, view, others.shape, mask)
    return where(mask, view.read(positions, m.wanted(mask)), others)


@means("vector.scatter")
def scatter(m: Machine, op: vector.ScatterOp) -> Value | None:
    """Where indices repeat, the last element stays."""
    value, mask = m[op.vector], m.known(op.mask, "a mask")
    return updated(
        m,
        op.base,
        lambda view: write(m, view, _scattered(m, op, view, value.shape, mask), value, mask),
    )


def _scattered(
    m: Machine,
    op: vector.GatherOp | vector.ScatterOp,
    view: View,
    shape: tuple[int, ...],
    mask: Array,
) -> Array:
    offsets: Value = m[op.indices]
    require_shape(offsets.shape, shape)
    require_shape(mask.shape[1:], shape)
    columns = offsets.kind.signed(m.known(offsets, "an index", mask))
    start = m.indices(op.offsets)
    check_access(m, view, shape, mask, *start)
    positions = _positions(m, view, start, [columns], mask)
    _require_aligned(m, view, positions, mask)
    return positions


def block(
    m: Machine,
    view: View,
    start: Sequence[Array],
    shape: tuple[int, ...],
    mask: Array | None = None,
    columns: Array | None = None,
) -> Array:
    """The positions [lanes, *shape] of a box in the last dimensions of the view.

    `columns` are the offsets within a row, if they are not 0, 1, 2 and so on.
    """
    check_access(m, view, shape, mask, *start)
    if mask is not None:
        require_shape(mask.shape[1:], shape)
    if len(shape) > max(len(start), 1):
        raise Unsupported(f"a vector of rank {len(shape)} in a memref of rank {len(start)}")
    offsets = [counting(shape, axis) for axis in range(len(shape))]
    if columns is not None:
        offsets[-1] = columns
    if "alignment" in m.op.properties:
        _require_aligned(m, view, with_rank(view.positions(start), len(shape) + 1), mask)
    return _positions(m, view, start, offsets, mask)


def _positions(
    m: Machine, view: View, start: Sequence[Array], offsets: Sequence[Array], mask: Array | None
) -> Array:
    """`offsets` [lanes, ...] are added to the last indices."""
    m.spend(steps=HEAVY)
    if not offsets:
        view.check(start, m.wanted())
        return view.positions(start)
    if not start:  # the one element of a 0-D memref starts a row
        (zero,), one = uniform([0]), uniform([1])
        view, start = replace(view, sizes=one, strides=one), [zero]
    firsts = [with_rank(index, offsets[0].ndim) for index in start]
    kept = len(firsts) - len(offsets)
    indices = [*firsts[:kept], *map(np.add, firsts[kept:], offsets)]
    if m.options.is_strict:
        view.check(indices, m.wanted(mask))
    elif mask is None:
        view.check(start, m.wanted())
    else:  # elements that are masked off may lie before the memref, and so may their row
        in_next_row = indices[-1] >= with_rank(view.sizes[-1], indices[-1].ndim)
        clipped = [np.maximum(first, 0) for first in firsts]
        pairs = zip(clipped, indices, strict=True)
        view.check(
            [np.where(in_next_row, at, np.minimum(at, i)) for at, i in pairs], m.wanted(mask)
        )
    return view.positions(indices)


def _require_aligned(m: Machine, view: View, positions: Array, mask: Array | None) -> None:
    """Allocations count as aligned to any boundary."""
    if "alignment" not in m.op.properties or view.kind.bits < 8:
        return
    alignment = cast(Any, m.op.properties["alignment"]).value.data
    cells = positions * view.cells_per_element
    if view.extent is None:
        cells = cells + with_rank(view.base, cells.ndim)
    misaligned = cells * view.buffer.cells.itemsize % alignment != 0
    if m.faults(misaligned if mask is None else misaligned & mask):
        raise Undefined(f"the address is not aligned to {alignment} bytes")


def write(
    m: Machine, view: View, positions: Array, value: Value, mask: Array | None = None
) -> None:
    view.write(positions, value, m.wanted(mask))
    m.spend(HEAVY * max(positions.size, value.data.size))


@means("vector.type_cast")
def type_cast(m: Machine, op: Operation) -> View:
    view: View = m[op.operands[0]]
    type = op.results[0].type
    sizes, inner = shape_of(type), layouts.element_shape(m, type)
    require_shape([*layouts.sizes_of(m, view), *view.element_shape], [*sizes, *inner])
    return layouts.as_dense(view, sizes, inner)
