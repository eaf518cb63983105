"""Parallel loops as sequential ones."""

from collections.abc import Callable, Sequence

from xdsl.ir import Block

from tilewright.builder import Builder, Index, Value
from tilewright.dialects.scf.parallel import ForallOp, ParallelOp
from tilewright.transforms.rewrite import Declined, Rewrite
from tilewright.transforms.uses import replace_uses


def inline(b: Builder, block: Block, arguments: Sequence[Value]) -> list[Value]:
    """Move all but the terminator to where `b` writes, and give the terminator's operands."""
    for old, new in zip(block.args, arguments, strict=True):
        replace_uses(old, new.ssa)
    *ops, terminator = block.ops
    for op in ops:
        op.detach()
    b.move(ops)
    return [b.wrap(operand) for operand in terminator.operands]


def loop_nest(
    b: Builder,
    bounds: Sequence[tuple[Index, Index, Index]],
    initial: Sequence[Value],
    body: Callable[[list[Value], Sequence[Value]], Sequence[Value]],
) -> Sequence[Value]:
    """`body(counters, carried)` gives the next values to carry."""

    def nest(counters: list[Value], carried: Sequence[Value]) -> Sequence[Value]:
        if len(counters) == len(bounds):
            return body(counters, carried)
        return b.fold("i", bounds[len(counters)], carried, lambda i, *c: nest([*counters, i], c))

    return nest([], initial)


class ParallelToFor(Rewrite[ParallelOp, None]):
    """scf.parallel (%i, %j) ... scf.reduce   ->   scf.for %i { scf.for %j iter_args(...) }"""

    roots = (ParallelOp,)

    def match(self, op: ParallelOp) -> None:
        return None

    def rewrite(self, op: ParallelOp, match: None, b: Builder) -> Sequence[Value]:
        def body(counters: list[Value], carried: Sequence[Value]) -> list[Value]:
            values = inline(b, op.body.block, counters)
            steps = zip(next(iter(op.body.ops)).regions, carried, values, strict=True)
            return [inline(b, region.block, pair)[0] for region, *pair in steps]

        limits = zip(op.lower_bounds, op.upper_bounds, op.steps, strict=True)
        bounds = [(b.wrap(low), b.wrap(high), b.wrap(step)) for low, high, step in limits]
        return loop_nest(b, bounds, list(map(b.wrap, op.initial)), body)


class ForallToFor(Rewrite[ForallOp, None]):
    """scf.forall (%i, %j) in (4, %n)   ->   scf.for %i { scf.for %j }"""

    roots = (ForallOp,)

    def match(self, op: ForallOp) -> Declined | None:
        return Declined("it writes tensors") if op.results else None

    def rewrite(self, op: ForallOp, match: None, b: Builder) -> Sequence[Value]:
        lists = ([n if isinstance(n, int) else b.wrap(n) for n in each] for each in op.bounds())
        bounds = list(zip(*lists, strict=True))
        return loop_nest(b, bounds, [], lambda counters, _: inline(b, op.body.block, counters))
