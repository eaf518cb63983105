"""Parallel loops as sequential ones."""

from collections.abc import Sequence

from tilewright.builder import Builder, Value
from tilewright.dialects.scf.parallel import ForallOp, ParallelOp
from tilewright.ir.traversal import children
from tilewright.transforms.regions import inline, loop_nest
from tilewright.transforms.rewrite import Rewrite


class ParallelToFor(Rewrite[ParallelOp, None]):
    """scf.parallel (%i, %j) ... scf.reduce   ->   scf.for %i { scf.for %j iter_args(...) }"""

    roots = (ParallelOp,)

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

    def rewrite(self, op: ForallOp, match: None, b: Builder) -> Sequence[Value]:
        def body(counters: list[Value], shared: Sequence[Value]) -> Sequence[Value]:
            inline(b, op.body.block, [*counters, *shared])
            latest = {each.ssa: each for each in shared}
            for insertion in children(next(iter(op.body.ops))):
                part, whole, *box = insertion.operands
                operands = [b.wrap(part), latest[whole], *map(b.wrap, box)]
                latest[whole] = b.value(
                    "tensor.insert_slice", operands, whole.type, **insertion.properties
                )
            return [*latest.values()]

        lists = ([n if isinstance(n, int) else b.wrap(n) for n in each] for each in op.bounds())
        return loop_nest(b, [*zip(*lists, strict=True)], [*map(b.wrap, op.outputs)], body)
