"""Fusing elementwise producers into their consumers."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineMap
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import get_effects

from tilewright.builder import Builder
from tilewright.dialects.linalg import IndexOp, StructuredOp
from tilewright.ir.traversal import nested_ops
from tilewright.transforms.generic.affine_lowering import apply_map
from tilewright.transforms.linalg.generics import (
    filled_with,
    is_permutation,
    loop_index,
    plain_loops,
    rebuilt,
)
from tilewright.transforms.rewrite import UNRELATED, Declined, Pass, Remark, remove_dead_ops
from tilewright.transforms.uses import replace_uses

_MAX_INPUTS = 32
_FREE = ("arith.constant", "arith.ext", "arith.bitcast", "linalg.")  # to compute again


class _Fusion(NamedTuple):
    producer: StructuredOp
    loops: AffineMap  # the producer's, from the consumer's
    operand: int


def fuse_elementwise() -> Pass:
    """Compute an elementwise op on tensors in the op that reads it, so that it needs no buffer.

        %e = linalg.generic ins(%x) { math.exp }           %s = linalg.generic ins(%x) {
        %s = linalg.generic ins(%e) { arith.addf }    ->     math.exp; arith.addf }

    No element is computed more often than before, unless it is only moved or widened. Results
    that nothing uses are dropped.
    """

    def run(root: Operation, remark: Remark) -> None:
        if not _on_tensors(root):
            return
        for op in _on_tensors(root):
            _measure_outs_instead(op)
        remove_dead_ops(root)
        for op in reversed(_on_tensors(root)):
            _drop_unused_results(op)
        remove_dead_ops(root)
        for op in _on_tensors(root):
            _fill_again(op)
        remove_dead_ops(root)
        for op in reversed(_on_tensors(root)):  # so that each body is copied once
            if op.parent is not None:
                _fuse_into(op, remark)
        remove_dead_ops(root)

    return Pass("fuse-elementwise", run)


def _on_tensors(root: Operation) -> list[StructuredOp]:
    return [op for op in nested_ops(root) if isinstance(op, StructuredOp) and op.results]


def _measure_outs_instead(op: StructuredOp) -> None:
    for result, out in zip(op.results, op.outs, strict=True):
        result.replace_uses_with_if(out, lambda use: use.operation.name == "tensor.dim")


def _gives_all_sizes(maps: Sequence[AffineMap]) -> bool:
    return len({loop for each in maps for loop in plain_loops(each)}) == maps[0].num_dims


def _replace(op: StructuredOp, new: Sequence[SSAValue], old: Sequence[SSAValue]) -> None:
    for before, after in zip(old, new, strict=True):
        replace_uses(before, after)
    Rewriter.erase_op(op)


def _drop_unused_results(op: StructuredOp) -> None:
    """Such as the position that a front end computes beside each maximum."""
    block, first, end = op.body.block, len(op.ins), op.body.block.last_op
    needed = {v for v, result in zip(op.yielded, op.results, strict=True) if result.first_use}
    if end is None or all(each.first_use for each in op.results) or get_effects(op) != set():
        return
    for each in reversed(list(block.ops)):
        if not needed.isdisjoint(each.results):
            needed.update(v for inner in (each, *nested_ops(each)) for v in inner.operands)
    kept = [k for k, each in enumerate(op.results) if each.first_use]
    dropped = [block.args[first + k] for k in range(len(op.results)) if k not in kept]
    maps = [*op.maps[:first], *(op.maps[first + k] for k in kept)]
    if not kept or not needed.isdisjoint(dropped) or not _gives_all_sizes(maps):
        return
    new = rebuilt(op, op.ins, [op.outs[k] for k in kept], maps)
    end.operands = [end.operands[k] for k in kept]
    remove_dead_ops(new)
    for argument in dropped:
        block.erase_arg(argument)
    _replace(op, new.results, [op.results[k] for k in kept])


def _fill_again(op: StructuredOp) -> None:
    """Give each output a fill of its own. A shared one would have to be kept, and copied."""
    for index, out in enumerate(op.outs, len(op.ins)):
        if isinstance(fill := out.owner, StructuredOp) and filled_with(fill) is not None:
            origin = fill.outs[0].owner
            if isinstance(origin, Operation) and origin.name == "tensor.empty":
                Rewriter.insert_op(own := fill.clone(), InsertPoint.before(op))
                op.operands[index] = own.results[0]


def _fuse_into(op: StructuredOp, remark: Remark) -> None:
    while True:
        matches = [_match(op, operand) for operand in range(len(op.ins))]
        if not (found := [each for each in matches if isinstance(each, _Fusion)]):
            break
        op = _fused(op, found[0])
    for operand, declined in enumerate(matches):
        if isinstance(declined, Declined) and declined.reason:
            remark(op, f"the producer of input {operand} is not fused: {declined.reason}")


def _is_only_written(op: StructuredOp, operand: int) -> bool:
    is_unread = op.body.block.args[operand].first_use is None
    return operand >= len(op.ins) and is_unread and is_permutation(op.maps[operand])


def _is_free(op: StructuredOp) -> bool:
    """Whether reading its inputs costs no more than reading its result. A transpose's may."""
    order = plain_loops(op.maps[-1])
    ranks = ([*map(order.index, plain_loops(each))] for each in op.maps)
    is_in_order = all(each == sorted(each) for each in ranks)
    return is_in_order and all(each.name.startswith(_FREE) for each in op.body.ops)


def _match(op: StructuredOp, operand: int) -> _Fusion | Declined:
    value, maps = op.operands[operand], op.maps
    if not isinstance(value, OpResult) or not isinstance(producer := value.op, StructuredOp):
        return UNRELATED
    written, read = producer.maps[-1], maps[operand]
    if len(producer.results) != 1 or not is_permutation(written):
        return Declined("it is no elementwise op with one result")
    if get_effects(producer) != set():
        return Declined("its body has side effects")
    if len(op.ins) + len(producer.ins) > _MAX_INPUTS:
        return Declined(f"together they have over {_MAX_INPUTS} inputs")
    alike = _alike(op, operand)
    if not _is_free(producer):
        if any(
            use.operation is not op or not (use.index in alike or _is_only_written(op, use.index))
            for use in value.uses
        ):
            return Declined("its result has another use")
        loops = [loop for loop, size in enumerate(op.loop_sizes()) if size != 1]
        if producer.parent is not op.parent or not {*loops} <= {*plain_loops(read)}:
            return Declined("each element would be computed several times")
    indices = (
        read.results[written.results.index(AffineDimExpr(i))] for i in range(written.num_dims)
    )
    fusion = _Fusion(producer, AffineMap(read.num_dims, 0, tuple(indices)), operand)
    others = [each for k, each in enumerate(maps) if k not in alike]
    if not _gives_all_sizes([*others, *(map for _, map, _ in _inputs(fusion))]):
        return Declined("no operand would give the size of a loop")
    return fusion


def _alike(op: StructuredOp, operand: int) -> list[int]:
    """The inputs that read the same elements as this one."""
    pairs = [*zip(op.ins, op.maps, strict=False)]
    return [k for k, pair in enumerate(pairs) if pair == pairs[operand]]


def _inputs(fusion: _Fusion) -> list[tuple[SSAValue, AffineMap, SSAValue]]:
    """What the producer reads: each operand, its map in the consumer, and its block argument."""
    op, loops = fusion.producer, fusion.loops
    return [
        (value, _composed(map, loops), argument)
        for k, (value, map, argument) in enumerate(
            zip(op.operands, op.maps, op.body.block.args, strict=True)
        )
        if k < len(op.ins) or argument.first_use is not None
    ]


def _composed(map: AffineMap, loops: AffineMap) -> AffineMap:
    indices = (index.replace_dims_and_symbols(loops.results, ()) for index in map.results)
    return AffineMap(loops.num_dims, 0, tuple(indices))


def _fused(op: StructuredOp, fusion: _Fusion) -> StructuredOp:
    producer, block, maps = fusion.producer, op.body.block, op.maps
    alike, first = _alike(op, fusion.operand), len(op.ins)
    outs = [
        producer.outs[0] if out is producer.results[0] and _is_only_written(op, k) else out
        for k, out in enumerate(op.outs, first)
    ]
    gone = [block.args[k] for k in alike]
    inputs = [(v, maps[k], block.args[k]) for k, v in enumerate(op.ins) if k not in alike]
    values: dict[SSAValue, SSAValue] = {}
    for value, map, argument in _inputs(fusion):
        known = [held for *source, held in inputs if source == [value, map]]
        if not known:
            known = [block.insert_arg(argument.type, len(inputs) + len(gone))]
            inputs.append((value, map, known[0]))
        values[argument] = known[0]

    b = Builder(InsertPoint.at_start(block))
    b.location = producer.location
    for each in list(producer.body.ops)[:-1]:
        if isinstance(each, IndexOp):
            counters = [loop_index(b, loop).ssa for loop in range(fusion.loops.num_dims)]
            values[each.result] = apply_map(b, fusion.loops, counters)[each.dim.value.data].ssa
        else:
            b.move([each.clone(values)])
    for argument in gone:
        replace_uses(argument, values.get(producer.yielded[0], producer.yielded[0]))
        block.erase_arg(argument)

    new = rebuilt(op, [v for v, _, _ in inputs], outs, [*(m for _, m, _ in inputs), *maps[first:]])
    _replace(op, new.results, op.results)
    if producer.results[0].first_use is None:
        Rewriter.erase_op(producer)
    return new
