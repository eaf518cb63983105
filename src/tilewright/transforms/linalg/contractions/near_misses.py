"""Ops that multiply matrices in a form which `matching` does not read. Each deserves a warning."""

from xdsl.ir import Operation, SSAValue

from tilewright.dialects.linalg import IndexOp, IteratorType, StructuredOp
from tilewright.ir.traversal import nested_ops

SUMS, DIFFERENCES = ("arith.addf", "arith.addi"), ("arith.subf", "arith.subi")
PRODUCTS = "arith.mulf", "arith.muli"
_CASTS = "arith.ext", "arith.trunc", "arith.sitofp", "arith.uitofp", "arith.fpto"


def holds_a_matrix_product(op: StructuredOp) -> bool:
    """Whether a product of rows by columns is added to an output, through any conversions."""
    depth = {loop for loop, kind in enumerate(op.iterators) if kind is IteratorType.REDUCTION}
    loops = _loops_of_values(op)
    for total, value in zip(op.body.block.args[len(op.ins) :], op.yielded, strict=True):
        terms = _operands(value, *SUMS, *DIFFERENCES, "math.fma")
        if total not in (_operands(value, *DIFFERENCES)[:1] or terms):
            continue
        products = (
            [_operands(term, *PRODUCTS) for term in terms] if len(terms) == 2 else [terms[:2]]
        )
        for factors in filter(None, products):
            x, w = (loops.get(each, set()) for each in factors)
            if x & w & depth and (x ^ w) - depth:
                return True
    return False


def _loops_of_values(op: StructuredOp) -> dict[SSAValue, set[int]]:
    """Along which each value of the body changes."""
    block = op.body.block
    loops: dict[SSAValue, set[int]] = {
        argument: map.used_dims() for argument, map in zip(block.args, op.maps, strict=True)
    }
    for each in block.ops:
        read = (value for inner in (each, *nested_ops(each)) for value in inner.operands)
        used = {loop for value in read for loop in loops.get(value, ())}
        for result in each.results:
            loops[result] = {each.dim.value.data} if isinstance(each, IndexOp) else used
    return loops


def _unconverted(value: SSAValue) -> SSAValue:
    while isinstance(op := value.owner, Operation) and op.name.startswith(_CASTS):
        value = op.operands[0]
    return value


def _operands(value: SSAValue, *names: str) -> list[SSAValue]:
    """Of the op that gives the value, if it is one of these."""
    op = _unconverted(value).owner
    return (
        [*map(_unconverted, op.operands)] if isinstance(op, Operation) and op.name in names else []
    )
