"""Lowering `vector.contract` to a microkernel: multiply-adds on a register tile."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from tilewright.builder import Builder, Value
from tilewright.dialects.vector import ADD, ContractionOp
from tilewright.ir import types
from tilewright.ir.types import is_scalable
from tilewright.transforms.rewrite import Declined, Rewrite

_MAX_PRODUCTS = 16384


def are_column_dots(op: ContractionOp) -> bool:
    """Whether the operands are indexed [k, n], [k, n] and [n]."""
    lhs, rhs, acc = op.loops()
    return len(lhs) == 2 and lhs == rhs and acc == lhs[1:]


def why_not_unrolled(op: ContractionOp) -> Declined | None:
    if op.is_masked:
        return Declined("the contraction is masked")
    if any(map(is_scalable, op.operand_types)):
        return Declined("an operand is a scalable vector")
    if op.kind != ADD:
        return Declined("the products are not added")
    match op.loops():
        case [(m, k), (rhs_k, n), acc] if rhs_k == k and acc == (m, n):
            pass
        case _ if not are_column_dots(op):
            return Declined("the operands are not indexed as a matmul's, or as columns")
    if len({types.element_of(operand.type) for operand in op.operands}) > 1:
        return Declined("the operands are not widened to the accumulator's type")
    if prod(types.shape_of(op.acc.type)) * types.shape_of(op.rhs.type)[0] > _MAX_PRODUCTS:
        return Declined("the contraction is too large to unroll")
    return None


@dataclass(frozen=True)
class ContractToMultiplyAdds(Rewrite[ContractionOp, None]):
    """For each k and each row m, add lhs[m, k] times row k of rhs to row m of the accumulator.

                                                 %row = vector.extract %rhs[k]
        vector.contract (m,k)(k,n)(m,n)    ->    %one = vector.extract %lhs[m, k]
            %lhs, %rhs, %acc                     %all = vector.broadcast %one
                                                 vector.fma %all, %row, %acc_m

    Each result is summed in the order of k, wherever it sits in the tile. A tile of one row sums
    even and odd k apart, since one chain of multiply-adds would wait on its own latency.
    Dot products of columns, (k,n)(k,n)(n), need no broadcast.
    """

    roots = (ContractionOp,)
    has_fma: bool

    def match(self, op: ContractionOp) -> Declined | None:
        return why_not_unrolled(op)

    def rewrite(self, op: ContractionOp, match: None, b: Builder) -> Sequence[Value]:
        lhs, rhs, acc = map(b.wrap, op.operands)
        if are_column_dots(op):
            for k in range(lhs.shape[0]):
                acc = b.multiply_add(b.extract(lhs, k), b.extract(rhs, k), acc, self.has_fma)
            return [acc]
        (rows, depth), columns = lhs.shape, acc.shape[1]
        chains = 2 if rows == 1 else 1
        sums = {(m, 0): b.extract(acc, m) for m in range(rows)}
        for k in range(depth):
            row = b.extract(rhs, k)
            for m in range(rows):
                factor, chain = b.broadcast(b.extract(lhs, m, k), columns), (m, k % chains)
                if chain not in sums:
                    sums[chain] = factor * row
                else:
                    sums[chain] = b.multiply_add(factor, row, sums[chain], self.has_fma)
        if (0, 1) in sums:
            sums[0, 0] += sums.pop((0, 1))
        return [b.stack(list(sums.values()))]
