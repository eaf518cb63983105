"""`vector` ops on tile-sized vectors as `arm_sme` ops."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Value
from tilewright.dialects import arm_sme, vector
from tilewright.dialects.arm_sme.attributes import HORIZONTAL, LayoutAttr
from tilewright.dialects.arm_sme.tile_types import slice_of
from tilewright.dialects.vector import Transfer
from tilewright.dialects.vector.shapes import rank_of
from tilewright.ir import types
from tilewright.ir.layouts import has_unit_last_stride
from tilewright.transforms.rewrite import UNRELATED, Declined, Pass, Remark, Rewrite, apply_rewrites
from tilewright.transforms.sme import tiles
from tilewright.transforms.sme.tiles import VERTICAL, is_tile, unmasked
from tilewright.transforms.vector.scalable import stack_array


def convert_vector_to_arm_sme() -> Pass:
    """Turn outer products, transfers and other vector ops on SME tiles into arm_sme ops."""

    def run(root: Operation, remark: Remark) -> None:
        apply_rewrites(root, [TransposeWhileReading()], remark)
        apply_rewrites(root, REWRITES, remark)

    return Pass("convert-vector-to-arm-sme", run)


def memory_objection(memory: Attribute, type: Attribute) -> Declined | None:
    """Why rows of this vector cannot be moved to and from the memory directly."""
    if not isinstance(memory, MemRefType) or memory.element_type != types.element_of(type):
        return Declined("the source is not a memref of the vector's elements")
    if not has_unit_last_stride(memory):
        return Declined("the memref's last dimension is not contiguous")
    return None


def _tile_objection(memory: Attribute, type: Attribute) -> Declined | None:
    if not is_tile(type):
        is_near = types.is_scalable(type) and rank_of(type) == 2
        return Declined("the vector is not the size of a tile") if is_near else UNRELATED
    if len(types.shape_of(memory)) != 2:
        return Declined("the source does not have two dimensions")
    return memory_objection(memory, type)


def _load(
    b: Builder,
    type: Attribute,
    base: SSAValue,
    at: Sequence[SSAValue],
    layout: LayoutAttr = HORIZONTAL,
    padding: SSAValue | None = None,
    mask: SSAValue | None = None,
) -> Value:
    operands = base, at, padding if mask else None, mask
    op = arm_sme.TileLoadOp.build(
        operands=operands, result_types=[type], properties={"layout": layout}
    )
    return b.wrap(b.insert(op).result)


def _store(
    b: Builder,
    tile: SSAValue,
    base: SSAValue,
    at: Sequence[SSAValue],
    layout: LayoutAttr = HORIZONTAL,
    mask: SSAValue | None = None,
) -> None:
    operands = tile, base, at, mask
    b.insert(arm_sme.TileStoreOp.build(operands=operands, properties={"layout": layout}))


class _Access(NamedTuple):
    transfer: Transfer
    mask: SSAValue | None
    layout: LayoutAttr


def _tile_access(op: Operation) -> _Access | Declined:
    transfer, outer = unmasked(op)
    if not isinstance(transfer, Transfer):
        return UNRELATED
    if declined := _tile_objection(transfer.source.type, transfer.vector_type):
        return declined
    if not all(transfer.in_bounds):
        return Declined("the transfer may run out of bounds")
    if None in (axes := transfer.source_axes()):
        return Declined("the transfer broadcasts")
    if outer is not None and (outer.passthru or transfer.mask):
        return Declined("vector.mask adds a passthru value or a second mask")
    mask = transfer.mask if outer is None else outer.mask
    return _Access(transfer, mask, HORIZONTAL if axes == [0, 1] else VERTICAL)


class TransferTile(Rewrite[Operation, _Access]):
    """vector.transfer_read %a[%i, %j], %pad, %m   ->   arm_sme.tile_load %a[%i, %j], %pad, %m

    A transposing map gives the vertical layout. The masks of both ops follow the memory's order.
    """

    roots = (vector.TransferReadOp, vector.TransferWriteOp, vector.MaskOp)

    def match(self, op: Operation) -> _Access | Declined:
        return _tile_access(op)

    def rewrite(self, op: Operation, match: _Access, b: Builder) -> Sequence[Value]:
        op, mask, layout = match
        if isinstance(op, vector.TransferReadOp):
            return [_load(b, op.vector_type, op.source, op.indices, layout, op.padding, mask)]
        _store(b, op.vector, op.source, op.indices, layout, mask)
        return []


class TransposeWhileReading(Rewrite[vector.TransposeOp, _Access]):
    """vector.transpose (vector.transfer_read %a)   ->   arm_sme.tile_load %a layout<vertical>

    The load stays where the read was, so that it passes no write.
    """

    roots = (vector.TransposeOp,)

    def match(self, op: vector.TransposeOp) -> _Access | Declined:
        read = op.vector.owner
        if op.permutation.get_values() != (1, 0) or not op.vector.has_one_use():
            return UNRELATED
        access = _tile_access(read) if isinstance(read, Operation) else UNRELATED
        return UNRELATED if isinstance(access, Declined) else access

    def rewrite(self, op: vector.TransposeOp, match: _Access, b: Builder) -> Sequence[Value]:
        read, layout = match.transfer, VERTICAL if match.layout == HORIZONTAL else HORIZONTAL
        assert isinstance(read, vector.TransferReadOp) and isinstance(op.vector, OpResult)
        with b.at(InsertPoint.before(op.vector.op)):
            at = read.source, read.indices
            return [_load(b, read.vector_type, *at, layout, read.padding, match.mask)]


class AccessTile(Rewrite[vector.LoadOp | vector.StoreOp, None]):
    """vector.load %a[%i, %j]   ->   arm_sme.tile_load %a[%i, %j]"""

    roots = (vector.LoadOp, vector.StoreOp)

    def match(self, op: vector.LoadOp | vector.StoreOp) -> Declined | None:
        tile = op.result if isinstance(op, vector.LoadOp) else op.vector
        return _tile_objection(op.base.type, tile.type)

    def rewrite(
        self, op: vector.LoadOp | vector.StoreOp, match: None, b: Builder
    ) -> Sequence[Value]:
        if isinstance(op, vector.LoadOp):
            return [_load(b, op.result.type, op.base, op.indices)]
        _store(b, op.vector, op.base, op.indices)
        return []


class WriteSlice(Rewrite[vector.TransferWriteOp, arm_sme.ExtractTileSliceOp]):
    """vector.transfer_write (arm_sme.extract_tile_slice %t[%i])   ->   arm_sme.store_tile_slice"""

    roots = (vector.TransferWriteOp,)

    def match(self, op: vector.TransferWriteOp) -> arm_sme.ExtractTileSliceOp | Declined:
        if not isinstance(row := op.vector.owner, arm_sme.ExtractTileSliceOp) or op.is_masked:
            return UNRELATED
        if not all(op.in_bounds):
            return Declined("the transfer may run out of bounds")
        if not op.permutation_map.data.is_minor_identity():
            return Declined("the transfer does not follow the memref's last dimension")
        return memory_objection(op.source.type, op.vector_type) or row

    def rewrite(
        self, op: vector.TransferWriteOp, match: arm_sme.ExtractTileSliceOp, b: Builder
    ) -> Sequence[Value]:
        mask = op.mask or tiles.all_lanes(b, op.vector_type).ssa
        operands = match.tile, match.tile_slice_index, mask, op.source, *op.indices
        b.op("arm_sme.store_tile_slice", [*map(b.wrap, operands)], [], {"layout": match.layout})
        return []


class MultiplyTile(Rewrite[Operation, None]):
    """vector.mask (vector.create_mask %m, %n) {     ->   arm_sme.outerproduct %a, %b acc(%t)
         vector.outerproduct %a, %b, %t }                   masks(first %m, first %n)

    Without an accumulator, a product of -0 becomes +0: the instruction adds to a zero tile.
    """

    roots = (vector.OuterProductOp, vector.MaskOp)

    def match(self, op: Operation) -> Declined | None:
        product, outer = unmasked(op)
        if not isinstance(product, vector.OuterProductOp):
            return UNRELATED
        if not is_tile(type := product.result.type):
            return Declined("the result is not the size of a tile" * types.is_scalable(type))
        if product.kind != vector.ADD:
            return Declined(f"SME cannot combine products by '{product.kind.data}'")
        if outer is not None and tiles.box_of(outer.mask) is None:
            return Declined("the mask does not come from vector.create_mask")
        return None

    def rewrite(self, op: Operation, match: None, b: Builder) -> Sequence[Value]:
        product, outer = unmasked(op)
        box = tiles.box_of(outer.mask if outer else None) or ()
        masks = [tiles.first_lanes(b, b.wrap(size), product.lhs.type).ssa for size in box]
        operands = [product.lhs, product.rhs, *(masks or (None, None)), product.acc]
        new = arm_sme.OuterProductOp.build(operands=operands, result_types=op.result_types)
        return [b.wrap(b.insert(new).result)]


class BroadcastToTile(Rewrite[vector.BroadcastOp, None]):
    """vector.broadcast %x   ->   scf.for %i { arm_sme.insert_tile_slice %row, %tile[%i] }"""

    roots = (vector.BroadcastOp,)

    def match(self, op: vector.BroadcastOp) -> Declined | None:
        if not is_tile(op.vector.type):
            return UNRELATED
        return Declined("the source has two dimensions") if rank_of(op.source.type) > 1 else None

    def rewrite(self, op: vector.BroadcastOp, match: None, b: Builder) -> Sequence[Value]:
        row = b.broadcast_to(b.wrap(op.source), slice_of(op.vector.type))
        return [tiles.by_slices(b, tiles.new_tile(b, op.vector.type), lambda index, tile: row)]


class TransposeTile(Rewrite[vector.TransposeOp, None]):
    """vector.transpose %t   ->   tile_store %t, %stack;  tile_load %stack layout<vertical>"""

    roots = (vector.TransposeOp,)

    def match(self, op: vector.TransposeOp) -> Declined | None:
        return None if is_tile(op.result.type) else UNRELATED

    def rewrite(self, op: vector.TransposeOp, match: None, b: Builder) -> Sequence[Value]:
        if op.permutation.get_values() == (0, 1):
            return [b.wrap(op.vector)]
        stack, origin = stack_array(b, op.result.type)[0].ssa, [b.constant(0).ssa] * 2
        _store(b, op.vector, stack, origin)
        return [_load(b, op.result.type, stack, origin, VERTICAL)]


class IndexTile(Rewrite[vector.ExtractOp | vector.InsertOp, None]):
    """vector.extract %t[%i, %j]   ->   vector.extract (arm_sme.extract_tile_slice %t[%i])[%j]"""

    roots = (vector.ExtractOp, vector.InsertOp)

    def match(self, op: vector.ExtractOp | vector.InsertOp) -> Declined | None:
        if not is_tile((op.vector if isinstance(op, vector.ExtractOp) else op.dest).type):
            return UNRELATED
        return Declined("the position is poison") if -1 in op.static_position.get_values() else None

    def rewrite(
        self, op: vector.ExtractOp | vector.InsertOp, match: None, b: Builder
    ) -> Sequence[Value]:
        if not (position := tiles.position_of(b, op)):
            return [b.wrap(op.operands[0])]
        index, *lane = position
        if isinstance(op, vector.ExtractOp):
            row = tiles.get_slice(b, b.wrap(op.vector), index)
            return [b.extract(row, *lane, type=op.result.type)]
        row, tile = b.wrap(op.source), b.wrap(op.dest)
        if lane:
            row = b.replace(tiles.get_slice(b, tile, index), row, *lane)
        return [tiles.set_slice(b, row, tile, index)]


class PrintTile(Rewrite[vector.PrintOp, None]):
    """vector.print %t   ->   scf.for %i { vector.print (arm_sme.extract_tile_slice %t[%i]) }"""

    roots = (vector.PrintOp,)

    def match(self, op: vector.PrintOp) -> Declined | None:
        return None if any(map(is_tile, op.operand_types)) else UNRELATED

    def rewrite(self, op: vector.PrintOp, match: None, b: Builder) -> Sequence[Value]:
        tile = b.wrap(op.operands[0])
        with b.loop("slice", 0, tiles.slice_count(b, tile.type)) as index:
            b.op(op.name, [tiles.get_slice(b, tile, index)], [], op.properties)
        return []


REWRITES: tuple[Rewrite[Any, Any], ...] = (
    *(TransferTile(), AccessTile(), WriteSlice(), MultiplyTile()),
    *(BroadcastToTile(), TransposeTile(), IndexTile(), PrintTile()),
)
