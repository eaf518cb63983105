"""Which values must lie in the same tile, and the copies that make this always possible."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from xdsl.ir import Block, Operation, Region, SSAValue, Use
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.dialects import arm_sme, cf
from tilewright.ir.diagnostics import IRError
from tilewright.ir.traversal import name_of
from tilewright.transforms.sme.liveness import CHOICES, own_regions, tiles_among
from tilewright.transforms.sme.tiles import is_tile
from tilewright.transforms.uses import replace_uses

_LOOPS = {"scf.for", "affine.for"}
_CALLS = {"func.call", "func.call_indirect", "func.return"}


class Tie(NamedTuple):
    """Operands that hand their tile on to these values."""

    operands: Sequence[tuple[Operation, int]]
    values: Sequence[SSAValue]


def ops_of(body: Region) -> Iterator[Operation]:
    """In the order of the text, without those of nested functions."""
    pending = [op for block in body.blocks for op in block.ops][::-1]
    while pending:
        yield (op := pending.pop())
        pending += [i for r in own_regions(op) for block in r.blocks for i in block.ops][::-1]


def copy_of(value: SSAValue, point: InsertPoint, near: Operation) -> SSAValue:
    copy = arm_sme.CopyTileOp.create(operands=[value], result_types=[value.type])
    copy.location = near.location
    Rewriter.insert_op(copy, point)
    return copy.result


def _tile_operands(op: Any, start: int = 0, stop: int | None = None) -> list[tuple[Operation, int]]:
    return [(op, i) for i in range(len(op.operands))[start:stop] if is_tile(op.operands[i].type)]


def _ties(senders: Sequence[Any], receivers: Sequence[Sequence[SSAValue]]) -> list[Tie]:
    """The n-th tile operand of each sender goes to the n-th tile of each receiver."""
    sent = [_tile_operands(sender) for sender in senders]
    received = zip(*map(tiles_among, receivers), strict=True)
    return [Tie([each[n] for each in sent], values) for n, values in enumerate(received)]


def ties_of(op: Operation) -> list[Tie]:
    if isinstance(op, arm_sme.TileOp):
        overwrites = _tile_operands(op) and not isinstance(op, arm_sme.CopyTileOp)
        return _ties([op], [op.results]) if overwrites else []
    if op.name in _LOOPS:
        body = op.regions[0].block
        return _ties([op, body.last_op], [body.args, op.results])
    if op.name == "scf.while":
        before, after = (region.block for region in op.regions)
        into_before = _ties([op, after.last_op], [before.args])
        return into_before + _ties([before.last_op], [after.args, op.results])
    if op.name in CHOICES:
        ends = [block.last_op for region in op.regions for block in region.blocks]
        exits = [e for e in ends if e and not e.successors and e.name != "ub.unreachable"]
        return _ties(exits, [op.results])
    if isinstance(op, cf.Branching):
        arguments = [argument for block in op.successors for argument in tiles_among(block.args)]
        return [Tie([at], [to]) for at, to in zip(_tile_operands(op), arguments, strict=True)]
    entries = [region.blocks[0] for region in own_regions(op) if region.blocks]
    passed_in = [v for block in (*entries, *op.successors) for v in block.args]
    if tiles_among([*passed_in, *(op.results if entries else ())]):
        raise IRError(op, f"cannot follow an SME tile through {name_of(op)}")
    return []


def isolate(ties: Sequence[Tie]) -> None:
    """Copy into and out of each tie, so that its values are alive only for an instant."""
    received: dict[SSAValue, None] = {}
    for tie in ties:
        for op, index in tie.operands:
            op.operands[index] = copy_of(op.operands[index], InsertPoint.before(op), op)
        received |= dict.fromkeys(tie.values)
    for value in received:
        owner = value.owner
        point = (
            InsertPoint.at_start(owner) if isinstance(owner, Block) else InsertPoint.after(owner)
        )
        copy: Any = copy_of(value, point, defining_op(value))
        replace_uses(value, copy)
        copy.op.operands[0] = value


def defining_op(value: SSAValue) -> Operation:
    op = value.owner.parent_op() if isinstance(value.owner, Block) else value.owner
    assert op is not None
    return op


def pass_through_memory(body: Region) -> set[SSAValue]:
    """Tiles cross calls in memory. Copy them in and out, and give the values that lie there."""
    calls = [op for op in ops_of(body) if op.name in _CALLS]
    arriving = tiles_among([*body.blocks[0].args, *(r for op in calls for r in op.results)])
    in_memory = set(arriving)
    for op in calls:
        for _, index in _tile_operands(op):
            if op.operands[index] not in in_memory:
                op.operands[index] = copy_of(op.operands[index], _once_known(op, index), op)
                in_memory.add(op.operands[index])
    for value in arriving:
        for use in list(value.uses):
            if (user := use.operation).name not in _CALLS:
                point = InsertPoint.before(_outermost(use, value))
                user.operands[use.index] = copy_of(value, point, user)
    return in_memory


def _once_known(call: Operation, index: int) -> InsertPoint:
    """Where to store a tile: as early as can be, so a function can return more than ZA holds."""
    source = call.operands[index].owner
    if isinstance(source, Operation) and source.parent is call.parent:
        return InsertPoint.after(source)
    return InsertPoint.before(call)


def _outermost(use: Use, value: SSAValue) -> Operation:
    """The user, or the loop that reads the value's slices, which should not load it each time."""
    user, parent = use.operation, use.operation.parent_op()
    reads_slice = isinstance(user, arm_sme.ExtractTileSliceOp | arm_sme.StoreTileSliceOp)
    if (
        reads_slice
        and parent
        and parent.name in _LOOPS
        and defining_op(value).parent_op() != parent
    ):
        return parent
    return user
