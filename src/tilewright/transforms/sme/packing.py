"""Operands that lie in memory as the widening products want them."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects.arm_sme.tile_types import scalable
from tilewright.dialects.vector import DeinterleaveOp, InterleaveOp
from tilewright.transforms.rewrite import UNRELATED, Declined, Rewrite


def deinterleaved(b: Builder, packed: Value, ways: int) -> list[Value]:
    """The first of each `ways` elements, then the second, and so on. Fusion undoes this."""
    if ways == 1:
        return [packed]
    half = scalable(packed.element, packed.shape[0] // 2)
    halves = b.results(b.op(DeinterleaveOp.name, [packed], [half, half]))
    even, odd = (deinterleaved(b, each, ways // 2) for each in halves)
    return [part for pair in zip(even, odd, strict=True) for part in pair]


class CancelInterleave(Rewrite[InterleaveOp, SSAValue]):
    """vector.interleave (vector.deinterleave %packed)   ->   %packed"""

    roots = (InterleaveOp,)

    def match(self, op: InterleaveOp) -> SSAValue | Declined:
        split = op.lhs.owner
        if isinstance(split, DeinterleaveOp) and split.results == (op.lhs, op.rhs):
            return split.source
        return UNRELATED

    def rewrite(self, op: InterleaveOp, match: SSAValue, b: Builder) -> Sequence[Value]:
        return [b.wrap(match)]
