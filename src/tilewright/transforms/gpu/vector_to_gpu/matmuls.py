"""Reading a contract, in any layout, as `A @ B + C`."""

from typing import NamedTuple

from xdsl.ir import SSAValue

from tilewright.dialects import vector
from tilewright.transforms.rewrite import Declined


class Factor(NamedTuple):
    value: SSAValue
    transposed: bool


def factors_of(
    op: vector.ContractionOp, *, transposed: bool = False
) -> tuple[Factor, Factor] | Declined:
    """The A and B whose product is what the contract adds to `acc`, or the transpose of that."""
    lhs, rhs, acc = op.loops()
    kinds = [iterator.data for iterator in op.iterator_types]
    summed = [loop for loop, kind in enumerate(kinds) if kind == vector.IteratorType.REDUCTION]
    if len(acc) == 2 and len(summed) == 1 and summed[0] not in acc:
        (m, n), k = acc[::-1] if transposed else acc, summed[0]
        operands = [(op.lhs, lhs), (op.rhs, rhs)]
        for (a, a_loops), (b, b_loops) in (operands, operands[::-1]):
            if set(a_loops) == {m, k} and set(b_loops) == {k, n}:
                return Factor(a, a_loops[0] == k), Factor(b, b_loops[1] == k)
    return Declined("the contract is not a product of two matrices")
