"""Loads and stores of tiles and of their slices.

Each slice is a row in memory, whatever the layout. A mask is laid out as the memory is.
"""

from typing import TypeAlias

from tilewright.dialects import arm_sme
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.memory import uniform
from tilewright.interpreter.core.shapes import stretched
from tilewright.interpreter.core.values import Value, where, zeros
from tilewright.interpreter.ops.arm_sme.tiles import oriented, slice_of, with_slice
from tilewright.interpreter.ops.vector.masks import mask_on
from tilewright.interpreter.ops.vector.memory import block, write

_Load: TypeAlias = arm_sme.TileLoadOp | arm_sme.LoadTileSliceOp
_Store: TypeAlias = arm_sme.TileStoreOp | arm_sme.StoreTileSliceOp


@means("arm_sme.tile_load")
def load_tile(m: Machine, op: arm_sme.TileLoadOp) -> Value:
    shape = m.shape(op.tile_type)
    padding = zeros(m.kind(op.result), ()) if op.padding is None else m[op.padding]
    return oriented(_load(m, op, stretched(m, padding, shape)), op.layout.data)


@means("arm_sme.load_tile_slice")
def load_slice(m: Machine, op: arm_sme.LoadTileSliceOp) -> Value:
    """The instruction zeroes the elements that are masked off."""
    tile: Value = m[op.tile]
    slice = _load(m, op, zeros(tile.kind, tile.shape[1:]))
    return with_slice(m, slice, tile, m[op.tile_slice_index], op.layout.data)


@means("arm_sme.tile_store")
def store_tile(m: Machine, op: arm_sme.TileStoreOp) -> None:
    _store(m, op, oriented(m[op.tile], op.layout.data))


@means("arm_sme.store_tile_slice")
def store_slice(m: Machine, op: arm_sme.StoreTileSliceOp) -> None:
    _store(m, op, slice_of(m, m[op.tile], m[op.tile_slice_index], op.layout.data))


def _load(m: Machine, op: _Load, others: Value) -> Value:
    mask = mask_on(m, op, op.mask)
    found: Value = m[op.base].read(_positions(m, op, others.shape, mask), m.wanted(mask))
    return found if mask is None else where(mask, found, others)


def _store(m: Machine, op: _Store, value: Value) -> None:
    mask = mask_on(m, op, op.mask)
    write(m, m[op.base], _positions(m, op, value.shape, mask), value, mask)


def _positions(m: Machine, op: _Load | _Store, shape: tuple[int, ...], mask: Array | None) -> Array:
    view, start = m[op.base], m.indices(op.indices)
    if (missing := len(view.sizes) - len(start)) < 0:
        raise Undefined(f"{len(start)} indices into a memref of rank {len(view.sizes)}")
    if view.sizes and m.any((view.strides[-1] != 1) & (view.sizes[-1] > 1)):
        raise Undefined("a slice of a tile must be contiguous in memory")
    return block(m, view, [*start, *uniform([0] * missing)], shape, mask)
