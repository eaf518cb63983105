"""Computing 2-D scalable vectors one row at a time.

Only tiles have registers (in ZA). A mask, or another vector with a scalable number of rows, is
never formed: each row is computed where it is needed.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import DenseArrayBase, i64
from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.builder import Builder, Value
from tilewright.dialects import arith, vector
from tilewright.dialects.arith.constants import splat_bits
from tilewright.dialects.vector import dims_of
from tilewright.dialects.vector.shapes import rank_of, vector_of
from tilewright.ir import types
from tilewright.ir.diagnostics import IRError
from tilewright.ir.registry import dialect, op_class
from tilewright.ir.traversal import nested_ops
from tilewright.transforms.rewrite import UNRELATED, Declined, Rewrite
from tilewright.transforms.sme import tiles
from tilewright.transforms.sme.tiles import is_tile

_ARITHMETIC = (*dialect("arith").operations, *dialect("math").operations)
ELEMENTWISE: tuple[type[Operation], ...] = (
    *(op for op in _ARITHMETIC if op is not arith.ConstantOp),
    vector.FMAOp,
    vector.BitCastOp,
)


def has_scalable_rows(type: Attribute) -> bool:
    return rank_of(type) == 2 and dims_of(type)[0].scalable


def row_type(type: Attribute) -> Attribute:
    return vector_of(types.element_of(type), dims_of(type)[1:])


def _has_equal_rows(value: SSAValue) -> bool:
    op = value.owner
    if isinstance(op, vector.BroadcastOp):
        return not has_scalable_rows(op.source.type)
    return isinstance(op, vector.ConstantMaskOp) or splat_bits(value) is not None


def _is_computed(value: SSAValue) -> bool:
    return isinstance(value.owner, ELEMENTWISE) and not is_tile(value.type)


def _on_rows(b: Builder, op: Operation, rows: dict[SSAValue, Value]) -> Sequence[Value]:
    """An elementwise op, on rows in place of its 2-D operands."""
    operands = [rows.get(operand, b.wrap(operand)) for operand in op.operands]
    return b.results(b.op(op.name, operands, [*map(row_type, op.result_types)], op.properties))


def row_of(b: Builder, whole: SSAValue, index: Value) -> Value:
    rows: dict[SSAValue, Value] = {}
    _add_rows(b, [whole], index, rows)
    return rows[whole]


def _add_rows(
    b: Builder, wholes: Sequence[SSAValue], index: Value, rows: dict[SSAValue, Value]
) -> None:
    """Compute this row of each, and of what they are computed from, unless `rows` has it."""
    pending = list(reversed(wholes))
    while pending:
        value = pending.pop()
        if value in rows:
            continue
        if not (isinstance(value, OpResult) and _is_computed(value)):
            rows[value] = _given_row(b, value, index)
        elif missing := [v for v in value.op.operands if rank_of(v.type) and v not in rows]:
            pending += [value, *missing]
        else:
            rows.update(zip(value.op.results, _on_rows(b, value.op, rows), strict=True))


def _given_row(b: Builder, value: SSAValue, index: Value) -> Value:
    op, type = value.owner, row_type(value.type)
    if (box := tiles.box_of(value)) is not None:
        height, width = map(b.wrap, box)
        return tiles.first_lanes(b, b.select(index < height, width, 0), type)
    if not _has_equal_rows(value):
        return b.extract(b.wrap(value), index, type=type)
    if isinstance(op, vector.BroadcastOp):
        source = b.wrap(op.source)
        if rank_of(source.type) == 2:
            source = b.extract(source, 0, type=row_type(source.type))
        return b.broadcast_to(source, type)
    if isinstance(op, vector.ConstantMaskOp):
        sizes = DenseArrayBase.from_list(i64, op.mask_dim_sizes.get_values()[1:])
        return b.value(op.name, [], type, mask_dim_sizes=sizes)
    return b.splat_like(value, type)


class ExtractRow(Rewrite[vector.ExtractOp, None]):
    """vector.extract (create_mask %m, %n)[%i]   ->   create_mask (%i < %m ? %n : 0)"""

    roots = (vector.ExtractOp,)

    def match(self, op: vector.ExtractOp) -> Declined | None:
        whole = op.vector
        if not has_scalable_rows(whole.type) or not op.static_position.get_values():
            return UNRELATED
        is_known = _is_computed(whole) or _has_equal_rows(whole) or tiles.box_of(whole)
        return None if is_known else UNRELATED

    def rewrite(self, op: vector.ExtractOp, match: None, b: Builder) -> Sequence[Value]:
        index, *lane = tiles.position_of(b, op)
        return [b.extract(row_of(b, op.vector, b.operand(index)), *lane, type=op.result.type)]


class ComputeTile(Rewrite[Operation, None]):
    """arith.addf %s, %t   ->   scf.for %i { %s[%i] = arith.addf %s[%i], %t[%i] }

    It overwrites an operand, so that it needs no further tile where that is not used again.
    """

    roots = ELEMENTWISE

    def match(self, op: Operation) -> Declined | None:
        return None if any(map(is_tile, op.result_types)) else UNRELATED

    def rewrite(self, op: Operation, match: None, b: Builder) -> Sequence[Value]:
        return [self._result(b, op, result) for result in op.results]

    def _result(self, b: Builder, op: Operation, result: OpResult) -> Value:
        if not is_tile(result.type):
            raise IRError(op, f"cannot lower {op.name} for SME: only one result is a tile")
        held = [v for v in op.operands if v.type == result.type and not _has_equal_rows(v)]
        reused = next((v for v in held if v.has_one_use()), held[0] if held else None)

        def row(index: Value, tile: Value) -> Value:
            rows = {reused: tiles.get_slice(b, tile, index)} if reused else {}
            _add_rows(b, [v for v in op.operands if rank_of(v.type)], index, rows)
            return _on_rows(b, op, rows)[result.index]

        return tiles.by_slices(b, b.wrap(reused) if reused else tiles.new_tile(b, result.type), row)


class FillTile(Rewrite[Operation, None]):
    """arith.constant dense<0>   ->   arm_sme.zero; other equal rows fill each slice."""

    roots = (
        arith.ConstantOp,
        vector.BroadcastOp,
        op_class("ub.poison"),
        op_class("llvm.mlir.undef"),
    )

    def match(self, op: Operation) -> Declined | None:
        if not is_tile(op.results[0].type):
            return UNRELATED
        if (op.operands or op.name == "arith.constant") and not _has_equal_rows(op.results[0]):
            return Declined("its rows differ")
        return None

    def rewrite(self, op: Operation, match: None, b: Builder) -> Sequence[Value]:
        (result,), bits = op.results, splat_bits(op.results[0])
        tile = tiles.new_tile(b, result.type, zero=bits == 0)
        if bits == 0 or not _has_equal_rows(result):
            return [tile]
        return [tiles.by_slices(b, tile, lambda index, _: row_of(b, result, index))]


def remake_at_each_use(op: Operation) -> None:
    """Give each use of an op's result a copy of the op, just before it."""
    for use in sorted(op.results[0].uses, key=lambda use: use.index):
        user, parent = use.operation, use.operation.parent_op()
        copy = op.clone()
        copy.location = op.location
        Rewriter.insert_op(
            copy, InsertPoint.before(parent if isinstance(parent, vector.MaskOp) else user)
        )
        user.operands[use.index] = copy.results[0]
    Rewriter.erase_op(op)


def sink_splats(root: Operation) -> None:
    """A splat that is made far from its uses would hold a tile all the way to them."""
    for op in list(nested_ops(root)):
        if len(op.results) == 1 and is_tile(op.results[0].type) and _has_equal_rows(op.results[0]):
            remake_at_each_use(op)
