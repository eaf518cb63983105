"""The loops of a CPU: parallel ones outside, for threads, and one that takes vectors."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import cast

from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Block, Operation
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.builder import Builder, Index, Value
from tilewright.dialects.scf import ForOp
from tilewright.errors import Error
from tilewright.ir.traversal import nested_ops
from tilewright.ir.types import INDEX
from tilewright.transforms.arith.compound import IndexToArith
from tilewright.transforms.generic.affine_lowering import LowerAffine
from tilewright.transforms.linalg.generics import plain_loops
from tilewright.transforms.linalg.loops.fills import nests_in
from tilewright.transforms.linalg.loops.lanes import Lanes
from tilewright.transforms.linalg.loops.nest import Nest
from tilewright.transforms.linalg.loops.overlaps import guard_against_overlaps
from tilewright.transforms.linalg.loops.parallel import parallel
from tilewright.transforms.linalg.loops.rows import Rows, group_by_rows
from tilewright.transforms.linalg.loops.transposes import tiling_of, write_tiles
from tilewright.transforms.linalg.loops.vectorization import combiners, lanes_of, vectorize
from tilewright.transforms.rewrite import Driver, Pass, Remark, remove_dead_ops

_TASK = 16384  # the work that is worth an iteration of its own
_LONGEST_ROW = 1 << 17  # elements. A longer one leaves the cache, and threads had better split it
_SHORT = 8  # ops in a body
_REDUCING = 8  # instructions that reduce a vector to a number


@dataclass(frozen=True)
class _Choice:
    """The loop that takes vectors."""

    cost: float
    loop: int
    width: int
    has_gathers: bool


def vectorize_linalg(*, lanes: int = 8) -> Pass:
    """Lower structured ops on buffers to parallel loops around vectors of `lanes` to a register.

        linalg.generic ins(%x) outs(%sums)    ->    scf.parallel (%row):
                                                      %v = for %i step 16: %v + %x[%row, %i : 16]
                                                      %sums[%row] += the sum of %v

    Consecutive ops that pass rows to each other share the loop over those.
    """
    if not 2 <= lanes <= 64 or lanes.bit_count() != 1:
        raise Error(f"lanes must be a power of two from 2 to 64, not {lanes}")

    def run(root: Operation, remark: Remark) -> None:
        guard_against_overlaps(root)
        while nests := nests_in(root):
            _lower(nests, lanes, remark)
            remove_dead_ops(root)

    return Pass("lower-linalg", run)


def _lower(nests: Sequence[Nest], lanes: int, remark: Remark) -> None:
    for nest in nests:  # so that steps between indices show
        Driver([LowerAffine(), IndexToArith()]).run(list(nested_ops(nest.op)))
    tilings = {nest: tiling_of(nest, lanes) for nest in nests}
    choices = {nest: _choose(nest, nest.outer, lanes) for nest in nests}
    rows = {nest: None if tilings[nest] else _rows_of(nest, choices[nest]) for nest in nests}
    for group in group_by_rows(rows):
        last = group.nests[-1]
        b = Builder(InsertPoint.before(last.op))
        b.location, alone = last.op.location, partial(_write_alone, b, last, choices[last])
        if group.nests[1:]:
            _write_together(b, group, lanes)
        elif tiling := tilings[last]:
            write_tiles(b, last, tiling, alone)
        else:
            alone()
        for nest in group.nests:
            if not (choices[nest] or tilings[nest]) and nest.outer + nest.inner:
                remark(nest.op, f"not vectorized: {_why_not(nest)}")
            Rewriter.erase_op(nest.op)


def _why_not(nest: Nest) -> str:
    if nest.is_ordered:
        return "its body has side effects, or its memrefs may overlap"
    if not nest.outer:
        return "it is one reduction, which is short, scattered or must keep its order"
    return "its elements are no numbers, or would mostly be taken one by one"


def _rows_of(nest: Nest, choice: _Choice | None) -> int | None:
    """How many outer loops stand outside the one that takes vectors, unless its rows are long."""
    is_outer = choice is not None and choice.loop in nest.outer
    depth = nest.outer.index(choice.loop) if choice and is_outer else len(nest.outer)
    return depth if nest.count(nest.outer[depth:] + nest.inner) <= _LONGEST_ROW else None


def _choose(nest: Nest, outer: Sequence[int], lanes: int) -> _Choice | None:
    """The cheapest among these outer loops and the innermost one, by a trial of the scalar code."""
    if nest.is_ordered:
        return None
    point = Block(arg_types=[INDEX] * len(nest.outer))
    b = Builder(InsertPoint.at_end(point))
    counters = dict(zip(nest.outer, point.args, strict=True))
    innermost = nest.write_point(b, {loop: b.wrap(each) for loop, each in counters.items()})
    b.op("scf.yield")
    trips, candidates = nest.count(nest.inner), []
    for loop in reversed(outer):
        blocks = [(point, 1), *([(innermost.body.block, trips)] if innermost else [])]
        candidates.append((loop, Lanes(point, counters[loop]), blocks))
    if innermost and _may_reorder(nest, innermost):
        candidates.append((nest.inner[-1], lanes_of(innermost), [(innermost.body.block, trips)]))
    choices = []
    for loop, found, blocks in candidates:
        size = max(nest.count([loop]), 1)
        cost, as_scalars = (
            sum(times * found.cost(block, used) for block, times in blocks)
            for used in (min(lanes, size), 1)
        )
        cost += _REDUCING * len(nest.carried) * trips / size if loop in nest.inner else 0
        # Several registers at once hide the latency of a sum.
        is_short_sum = bool(nest.carried) and len(nest.op.body.block.ops) <= _SHORT
        width = lanes * (1 if found.has_gathers else 4 if is_short_sum else 2)
        if found.fit_vectors and cost <= as_scalars:
            choices.append(_Choice(cost, loop, width, found.has_gathers))
    point.drop_all_references()
    return min(choices, key=lambda choice: choice.cost, default=None)


def _may_reorder(nest: Nest, innermost: ForOp) -> bool:
    outputs = range(len(nest.op.ins), len(nest.op.operands))
    stored = (plain_loops(nest.op.maps[k]) for k in outputs if k not in nest.carried)
    return combiners(innermost) is not None and all({*nest.inner} <= {*each} for each in stored)


def _write_together(b: Builder, group: Rows, lanes: int) -> None:
    first, depth = group.nests[0], group.depth
    work = sum(nest.work(nest.outer[depth:] + nest.inner) for nest in group.nests)
    with parallel(b, [(first.size(b, loop), 1) for loop in first.outer[:depth]], work) as row:
        for nest in group.nests:
            b.location = nest.op.location
            choice = _choose(nest, nest.outer[depth:], lanes)
            _write_rest(b, nest, dict(zip(nest.outer, row, strict=False)), choice)
    for dealloc in group.deallocs:
        dealloc.detach()
        b.move([dealloc])


def _write_alone(b: Builder, nest: Nest, choice: _Choice | None) -> None:
    """Threads share the first loops, and parts of the one that takes vectors if it is long."""
    vector = [choice.loop] if choice and choice.loop in nest.outer else []
    shared, own = [loop for loop in nest.outer if loop not in vector], list(nest.inner)
    part = 0
    if choice and vector:
        if choice.has_gathers and shared:
            # As in a transpose, the next iteration of another loop reuses the lines of the cache.
            part = choice.width
            own.append(shared.pop())
        else:
            part = -(-_TASK // max(nest.work(own) * choice.width, 1)) * choice.width
        if DYNAMIC_INDEX != nest.shape[choice.loop] <= part:
            part, own = 0, own + vector
    while not part and shared[1:] and nest.work([*own, shared[-1]]) <= _TASK:
        own.append(shared.pop())
    ranges = [(nest.size(b, loop), 1) for loop in shared]
    ranges += [(nest.size(b, loop), part) for loop in vector if part]
    with parallel(b, ranges, nest.work(own) * min(part or 1, nest.count(vector) or 1)) as at:
        bounds = (at[-1], b.min(at[-1] + part, ranges[-1][0])) if part else None
        _write_rest(b, nest, dict(zip(shared, at, strict=False)), choice, bounds)


def _write_rest(
    b: Builder,
    nest: Nest,
    known: Mapping[int, Value],
    choice: _Choice | None,
    bounds: tuple[Index, Index] | None = None,
) -> None:
    """The loops other than those known. `bounds` may narrow the one that takes vectors."""
    at, chosen = dict(known), None
    rest = [loop for loop in nest.outer if loop not in known]
    with ExitStack() as stack:
        for loop in sorted(rest, key=lambda loop: choice is not None and loop == choice.loop):
            is_chosen = choice is not None and loop == choice.loop
            start, stop = bounds if bounds and is_chosen else (0, nest.size(b, loop))
            at[loop] = stack.enter_context(b.loop("i", start, stop))
            chosen = cast(ForOp, b.point.block.parent_op()) if is_chosen else None
        innermost = nest.write_point(b, at)
    if choice and (loop_op := chosen or innermost):
        size = nest.shape[choice.loop]
        vectorize(b, loop_op, choice.width, None if size == DYNAMIC_INDEX else size)
