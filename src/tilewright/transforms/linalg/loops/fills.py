"""Starting a reduction from a number, in place of a pass that fills its output with it."""

from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from tilewright.dialects.linalg import StructuredOp
from tilewright.ir.traversal import nested_ops
from tilewright.ir.types import shape_of
from tilewright.transforms.linalg.aliases import may_overlap, memrefs_of, touches_no_memory
from tilewright.transforms.linalg.generics import filled_with, plain_loops
from tilewright.transforms.linalg.loops.nest import Nest

_REACH = 64  # ops, from a reduction back to its fill


def nests_in(root: Operation) -> list[Nest]:
    """Of the ops on buffers that lie in no other. The fills that they take over are removed."""
    nests = {op: Nest(op) for op in _outermost(root) if not op.results}
    for nest in list(nests.values()):
        for output in nest.carried:
            if (fill := _fill_before(nest, output)) and (value := filled_with(fill)) is not None:
                nest.initial[output] = value
                del nests[fill]
                Rewriter.erase_op(fill)
    return [*nests.values()]


def _outermost(root: Operation) -> list[StructuredOp]:
    ops = [op for op in nested_ops(root) if isinstance(op, StructuredOp)]
    inner = {each for op in ops for each in nested_ops(op)}
    return [op for op in ops if op not in inner]


def _fill_before(nest: Nest, output: int) -> StructuredOp | None:
    """The last op to touch the output, if it writes that alone, and the nest writes all of it."""
    memref, map = nest.op.operands[output], nest.op.maps[output]
    loops, axes = plain_loops(map), zip(map.results, shape_of(memref.type), strict=True)
    ones = sum(size == 1 and not index.used_dims() for index, size in axes)
    others = [value for value in memrefs_of(nest.op) if may_overlap(value, memref)]
    if len(set(loops)) + ones != len(map.results) or len(others) > 1:
        return None
    op: Operation | None = nest.op
    for _ in range(_REACH):
        if op is None or (op := op.prev_op) is None:
            break
        if isinstance(op, StructuredOp) and not Nest(op).is_ordered:
            if any(may_overlap(value, memref) for value in memrefs_of(op)):
                return op if tuple(op.outs) == (memref,) else None
        elif op.name != "memref.dealloc" and not touches_no_memory(op):
            break
    return None
