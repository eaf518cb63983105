"""What the SME rewrites share: recognizing tiles and masks, and loops over a tile's slices."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Index, Value
from tilewright.dialects import arm_sme, vector
from tilewright.dialects.arm_sme.attributes import HORIZONTAL, LayoutAttr
from tilewright.dialects.arm_sme.tile_types import TILE_TYPES, mask_of, slice_of
from tilewright.dialects.vector.traits import MaskableOp
from tilewright.transforms.vector.scalable import extent

VERTICAL = LayoutAttr(arm_sme.Layout.VERTICAL)


def is_tile(type: Attribute) -> bool:
    return type in TILE_TYPES


def unmasked(op: Operation) -> tuple[Any, vector.MaskOp | None]:
    """The op that does the work, and the `vector.mask` around it.

    A masked op is rewritten through its `vector.mask`, so by itself it gives None.
    """
    if isinstance(op, vector.MaskOp):
        return op.masked_op, op
    return None if isinstance(op, MaskableOp) and op.is_masked else op, None


def box_of(mask: SSAValue | None) -> Sequence[SSAValue] | None:
    """The sizes, if `vector.create_mask` made this mask."""
    return mask.owner.operands if mask and isinstance(mask.owner, vector.CreateMaskOp) else None


def first_lanes(b: Builder, count: Value, row: Attribute) -> Value:
    return b.value("vector.create_mask", [count], mask_of(row))


def all_lanes(b: Builder, row: Attribute) -> Value:
    return b.local_constant(1, mask_of(row))


def slice_count(b: Builder, tile: Attribute) -> Value:
    return b.operand(extent(b, vector.dims_of(tile)[0]))


def new_tile(b: Builder, type: Attribute, *, zero: bool = False) -> Value:
    return b.value("arm_sme.zero" if zero else "arm_sme.get_tile", [], type)


def get_slice(b: Builder, tile: Value, at: Index) -> Value:
    return b.value("arm_sme.extract_tile_slice", [tile, b.operand(at)], slice_of(tile.type))


def set_slice(
    b: Builder, row: Value, tile: Value, at: Index, layout: LayoutAttr = HORIZONTAL
) -> Value:
    operands = [row, tile, b.operand(at)]
    return b.value("arm_sme.insert_tile_slice", operands, tile.type, layout=layout)


def outer_product(b: Builder, lhs: Value, rhs: Value, sums: Value, mask: Value | None) -> Value:
    if mask is None:
        return b.value("vector.outerproduct", [lhs, rhs, sums], sums.type)
    with b.at(InsertPoint.at_end(body := Block())):
        b.op("vector.yield", [outer_product(b, lhs, rhs, sums, None)])
    return b.wrap(b.op("vector.mask", [mask], [sums.type], regions=[Region(body)]).results[0])


def by_slices(b: Builder, start: Value, row: Callable[[Value, Value], Value]) -> Value:
    """Overwrite `start`, slice by slice, with `row(index, tile so far)`."""

    def step(index: Value, tile: Value) -> list[Value]:
        return [set_slice(b, row(index, tile), tile, index)]

    return b.fold("slice", (0, slice_count(b, start.type), 1), [start], step)[0]


def position_of(b: Builder, op: vector.ExtractOp | vector.InsertOp) -> list[Index]:
    return [each if isinstance(each, int) else b.wrap(each) for each in op.get_mixed_position()]
