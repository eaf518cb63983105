"""Control flow that constants decide."""

from collections.abc import Sequence

from xdsl.ir import Region

from tilewright.builder import Builder, Value
from tilewright.dialects import cf, scf
from tilewright.dialects.arith import constant_int
from tilewright.ir.types import bits_of
from tilewright.transforms.generic.canonicalize.folding import signed, unsigned
from tilewright.transforms.regions import inline
from tilewright.transforms.rewrite import UNRELATED, Declined, Rewrite

_Choice = scf.IfOp | scf.IndexSwitchOp | scf.ExecuteRegionOp


class InlineChosenRegion(Rewrite[_Choice, Region]):
    """`scf.if %true { A } else { B }`  ->  `A`. Likewise a switch, and a plain region."""

    roots = (scf.IfOp, scf.IndexSwitchOp, scf.ExecuteRegionOp)

    def match(self, op: _Choice) -> Region | Declined:
        if isinstance(op, scf.ExecuteRegionOp):
            is_plain = len(op.region.blocks) == 1 and isinstance(
                op.region.block.last_op, scf.YieldOp
            )
            return op.region if is_plain and op.no_inline is None else UNRELATED
        if (choice := constant_int(op.operands[0])) is None:
            return UNRELATED
        if isinstance(op, scf.IfOp):
            return op.true_region if choice else op.false_region
        regions = dict(zip(op.cases.get_values(), op.case_regions, strict=True))
        return regions.get(signed(choice, 64), op.default_region)

    def rewrite(self, op: _Choice, match: Region, b: Builder) -> Sequence[Value]:
        return inline(b, match.block, []) if match.blocks else []


class InlineShortLoop(Rewrite[scf.ForOp, int]):
    """A loop that runs no times gives its initial values. One that runs once is its body.

    A step that is not positive, or that takes the counter out of its type, is left alone.
    """

    roots = (scf.ForOp,)

    def match(self, op: scf.ForOp) -> int | Declined:
        read, bits = signed if op.unsigned is None else unsigned, bits_of(op.lb.type)
        start, stop, step = (
            None if (known := constant_int(bound)) is None else read(known, bits)
            for bound in (op.lb, op.ub, op.step)
        )
        if step is not None and step <= 0:
            return UNRELATED
        if op.lb is op.ub or (start is not None and stop is not None and start >= stop):
            return 0
        if start is None or stop is None or step is None:
            return UNRELATED
        return 1 if stop <= start + step == read(start + step, bits) else UNRELATED

    def rewrite(self, op: scf.ForOp, match: int, b: Builder) -> Sequence[Value]:
        if match == 0:
            return [b.wrap(value) for value in op.iter_args]
        return inline(b, op.body.block, [*map(b.wrap, (op.lb, *op.iter_args))])


class TakeKnownBranch(Rewrite[cf.ConditionalBranchOp | cf.SwitchOp, cf.Edge]):
    """`cf.cond_br %true, ^a, ^b`  ->  `cf.br ^a`. Likewise a switch."""

    roots = (cf.ConditionalBranchOp, cf.SwitchOp)

    def match(self, op: cf.ConditionalBranchOp | cf.SwitchOp) -> cf.Edge | Declined:
        if (choice := constant_int(op.operands[0])) is None:
            return UNRELATED
        first, *others = op.edges()
        if isinstance(op, cf.ConditionalBranchOp):
            return first if choice else others[0]
        cases = [signed(case, bits_of(op.flag.type)) for case in op.cases()]
        return others[cases.index(choice)] if choice in cases else first

    def rewrite(
        self, op: cf.ConditionalBranchOp | cf.SwitchOp, match: cf.Edge, b: Builder
    ) -> Sequence[Value]:
        block, values = match
        b.insert(cf.BranchOp.create(operands=values, successors=[block]))
        return []


class DropTrueAssertion(Rewrite[cf.AssertOp, None]):
    roots = (cf.AssertOp,)

    def match(self, op: cf.AssertOp) -> Declined | None:
        return None if constant_int(op.arg) else UNRELATED

    def rewrite(self, op: cf.AssertOp, match: None, b: Builder) -> Sequence[Value]:
        return []
