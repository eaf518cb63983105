"""Scalable loads, stores and transfers that no single `arm_sme` op does."""

from collections.abc import Sequence
from functools import reduce
from operator import and_

from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Value
from tilewright.dialects import vector
from tilewright.dialects.arm_sme.attributes import HORIZONTAL
from tilewright.dialects.arm_sme.tile_types import mask_of
from tilewright.dialects.vector import Transfer
from tilewright.dialects.vector.shapes import rank_of
from tilewright.ir import types
from tilewright.transforms.rewrite import UNRELATED, Declined, Rewrite
from tilewright.transforms.sme import tiles
from tilewright.transforms.sme.from_vector import memory_objection
from tilewright.transforms.sme.rows import has_scalable_rows, row_type
from tilewright.transforms.sme.slices import Rows
from tilewright.transforms.sme.tiles import VERTICAL, is_tile, unmasked
from tilewright.transforms.vector.scalable import stack_array

_UNBOUNDED = 1 << 32  # more elements than any vector has


class MaskTransfer(Rewrite[Operation, list[int]]):
    """Turn the edge of the memref into a mask.

        vector.transfer_read %a[%i], %pad   ->   %m = vector.create_mask (size of %a) - %i
                                                 vector.maskedload %a[%i], %m, (broadcast %pad)

    A tile is moved slice by slice in the same way, along any dimension of the memref.
    """

    roots = (vector.TransferReadOp, vector.TransferWriteOp, vector.MaskOp)

    def match(self, op: Operation) -> list[int] | Declined:
        transfer, outer = unmasked(op)
        if not isinstance(transfer, Transfer) or not types.is_scalable(transfer.vector_type):
            return UNRELATED
        if rank_of(transfer.vector_type) > 1 and not is_tile(transfer.vector_type):
            return Declined("the vector is neither a row nor a tile")
        axes = [axis for axis in transfer.source_axes() if axis is not None]
        if len(axes) != rank_of(transfer.vector_type) or len(transfer.indices) - 1 not in axes:
            return Declined("the transfer broadcasts, or does not follow the last dimension")
        if outer is not None and outer.passthru is not None:
            return Declined("vector.mask adds a passthru value")
        return memory_objection(transfer.source.type, transfer.vector_type) or axes

    def rewrite(self, op: Operation, match: list[int], b: Builder) -> Sequence[Value]:
        transfer, outer = unmasked(op)
        type, base, at = (
            transfer.vector_type,
            b.wrap(transfer.source),
            [*map(b.wrap, transfer.indices)],
        )
        given = [b.wrap(mask) for mask in (transfer.mask, outer and outer.mask) if mask]
        room = {
            axis: b.constant(_UNBOUNDED) if in_bounds else b.dim(base, axis) - at[axis]
            for axis, in_bounds in zip(match, transfer.in_bounds, strict=True)
        }
        if not all(transfer.in_bounds):
            sizes = [room[axis] for axis in sorted(match)]
            if given and (box := tiles.box_of(given[0].ssa)) is not None:
                sizes = [b.min(size, b.wrap(own)) for size, own in zip(sizes, box, strict=True)]
                del given[0]
            given.append(b.value("vector.create_mask", sizes, mask_of(type)))
        mask = reduce(and_, given) if given else None

        if is_tile(type):
            layout = HORIZONTAL if match == sorted(match) else VERTICAL
            rows = Rows(b, base, at, min(match), type, None if mask is None else mask.ssa, layout)
            if op.results:
                return [rows.load(transfer.padding)]
            rows.store(b.wrap(transfer.vector))
        elif op.results and mask is None:
            return [b.value("vector.load", [base, *at], type)]
        elif op.results and mask is not None:
            others = b.broadcast_to(b.wrap(transfer.padding), type)
            return [b.value("vector.maskedload", [base, *at, mask, others], type)]
        elif mask is None:
            b.store(b.wrap(transfer.vector), base, at)
        else:
            b.op("vector.maskedstore", [base, *at, mask, b.wrap(transfer.vector)])
        return []


class AccessRows(Rewrite[vector.LoadOp | vector.StoreOp, None]):
    """A tile in a memref of more than two dimensions, or a 2-D mask that is stored."""

    roots = (vector.LoadOp, vector.StoreOp)

    def match(self, op: vector.LoadOp | vector.StoreOp) -> Declined | None:
        type = (op.result if isinstance(op, vector.LoadOp) else op.vector).type
        if not (is_tile(type) if op.results else has_scalable_rows(type)):
            return UNRELATED
        if len(op.indices) < 2:
            return Declined("the vector has more dimensions than the memref")
        return memory_objection(op.base.type, type)

    def rewrite(
        self, op: vector.LoadOp | vector.StoreOp, match: None, b: Builder
    ) -> Sequence[Value]:
        value = op.result if isinstance(op, vector.LoadOp) else op.vector
        rows = Rows(b, b.wrap(op.base), [*map(b.wrap, op.indices)], len(op.indices) - 2, value.type)
        if op.results:
            return [rows.load()]
        rows.store(b.wrap(value))
        return []


class ExtractLoadedRow(Rewrite[vector.ExtractOp, vector.LoadOp]):
    """A row of a load that fits no tile, such as the f16 values that are extended into one.

    The rows are copied to the stack where the load was, since the memory may change after it.
    """

    roots = (vector.ExtractOp,)

    def match(self, op: vector.ExtractOp) -> vector.LoadOp | Declined:
        load, type = op.vector.owner, op.vector.type
        if not isinstance(load, vector.LoadOp) or not has_scalable_rows(type) or is_tile(type):
            return UNRELATED
        if len(load.indices) < 2 or not op.static_position.get_values():
            return UNRELATED
        return memory_objection(load.base.type, type) or load

    def rewrite(self, op: vector.ExtractOp, match: vector.LoadOp, b: Builder) -> Sequence[Value]:
        (base, *outer, top, left), type = map(b.wrap, match.operands), row_type(op.vector.type)
        with b.at(InsertPoint.before(match)):
            stack, (height, _) = stack_array(b, op.vector.type)
            with b.loop("row", 0, height) as i:
                b.store(b.value("vector.load", [base, *outer, top + i, left], type), stack, [i, 0])
        index, *lane = tiles.position_of(b, op)
        row = b.value("vector.load", [stack, b.operand(index), b.constant(0)], type)
        return [b.extract(row, *lane, type=op.result.type)]
