"""A scalable factor's elements at one k, taken without forming the factor.

SME has no value of a type such as `vector<[4]x2xf32>`, so its columns are read one by one.
"""

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Value
from tilewright.dialects import vector
from tilewright.dialects.arith.constants import splat_bits
from tilewright.dialects.vector.shapes import dims_of, vector_of
from tilewright.ir import types
from tilewright.transforms.matrix.products import with_mask
from tilewright.transforms.sme import tiles
from tilewright.transforms.vector.scalable import extent


def _plain_read(op: object) -> tuple[vector.TransferReadOp, list[SSAValue]] | None:
    """With its masks, if each is a box."""
    read, outer = tiles.unmasked(op) if isinstance(op, Operation) else (None, None)
    if not isinstance(read, vector.TransferReadOp) or (outer and outer.passthru):
        return None
    if None in read.source_axes() or read.padding.type != types.element_of(read.result.type):
        return None
    masks = [mask for mask in (read.mask, outer and outer.mask) if mask]
    return (read, masks) if all(map(tiles.box_of, masks)) else None


def _transposed(value: SSAValue) -> SSAValue | None:
    op = value.owner
    is_swap = isinstance(op, vector.TransposeOp) and op.permutation.get_values() == (1, 0)
    return op.operands[0] if isinstance(op, Operation) and is_swap else None


def _converted(value: SSAValue) -> SSAValue | None:
    op = value.owner
    is_unary = isinstance(op, Operation) and op.name.startswith("arith.") and len(op.operands) == 1
    return op.operands[0] if isinstance(op, Operation) and is_unary else None


def has_rows(value: SSAValue, axis: int) -> bool:
    """Whether `row_at` can take this 2-D vector apart along this axis."""
    if dims_of(value.type)[axis].scalable:
        return False
    while source := _converted(value) or _transposed(value):
        value, axis = source, axis if _converted(value) else 1 - axis
    return axis == 0 or _plain_read(value.owner) is not None or splat_bits(value) is not None


def row_at(b: Builder, value: SSAValue, axis: int, k: int) -> Value:
    op = value.owner
    type = vector_of(types.element_of(value.type), [dims_of(value.type)[1 - axis]])
    if source := _transposed(value):
        return row_at(b, source, 1 - axis, k)
    if isinstance(op, Operation) and (source := _converted(value)):
        return b.value(op.name, [row_at(b, source, axis, k)], type, **op.properties)
    if splat_bits(value) is not None:
        return b.splat_like(value, type)
    if (found := _plain_read(op)) is None:
        return b.extract(b.wrap(value), k, type=type)

    read, masks = found
    axes = [each for each in read.source_axes() if each is not None]
    along, across = axes[1 - axis], axes[axis]
    with b.at(InsertPoint.before(with_mask(read))):  # the memory may change after it
        memory, at = b.wrap(read.source), [*map(b.wrap, read.indices)]
        at[across] += k
        length = b.operand(extent(b, dims_of(type)[0]))
        if not [*read.in_bounds][axis]:
            length = b.select(at[across] < b.dim(memory, across), length, 0)
        for mask in masks:  # in the memref's order
            sizes = dict(zip(sorted(axes), map(b.wrap, tiles.box_of(mask) or ()), strict=True))
            length = b.select(sizes[across] > k, b.min(length, sizes[along]), 0)
        row = vector.TransferReadOp(
            read.source,
            [index.ssa for index in at],
            read.padding,
            type,
            ArrayAttr([[*read.in_bounds][1 - axis]]),
            AffineMapAttr(AffineMap(len(at), 0, (AffineExpr.dimension(along),))),
            tiles.first_lanes(b, length, type).ssa,
        )
        return b.wrap(b.insert(row).result)
