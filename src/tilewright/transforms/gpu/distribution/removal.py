"""Removing the wave's ops once the lanes' own stand beside them."""

from collections.abc import Callable, Container, Iterator, Sequence

from xdsl.dialects.builtin import VectorType
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter
from xdsl.transforms.dead_code_elimination import is_trivially_dead, would_be_trivially_dead

from tilewright.builder import Builder
from tilewright.dialects import scf, vector
from tilewright.ir.traversal import nested_ops
from tilewright.transforms.gpu.lanes.loops import (
    LOOP_BOUNDS,
    Carried,
    LoopRetyping,
    carried_by,
    producer_of,
)
from tilewright.transforms.matrix.products import with_mask


def remove_unneeded(
    root: Operation,
    b: Builder,
    loops: LoopRetyping,
    originals: Container[Operation],
    replaced: Sequence[Operation],
    substitute: Callable[[SSAValue, Operation], SSAValue],
) -> None:
    """Follow operands back from the ops that must stay, and drop what that does not reach.

    `substitute` gives the value that such an op is to use, and may write more ops with `b`.
    """
    pending: list[Operation | Carried] = []
    for op in nested_ops(root):
        if isinstance(op, scf.ForOp):
            pending += [op, *(x for x in carried_by(op) if not _is_vector(x.result))]
        elif not _is_part(op) and (op not in originals or _must_stay(op)):
            pending.append(op)
    needed: set[Operation | Carried] = set(replaced)
    b.on_insert = pending.append
    while pending:
        if (user := pending.pop()) not in needed:
            needed.add(user)
            for op, index in _operands(user):
                op.operands[index] = value = substitute(op.operands[index], op)
                if not loops.is_new(value):
                    pending.append(producer_of(value))

    for op in replaced:
        Rewriter.erase_op(op)
    for op in nested_ops(root):
        for each in carried_by(op) if isinstance(op, scf.ForOp) else ():
            loops.replace(each, [], keep=each in needed)
    loops.apply()
    for op in reversed(list(nested_ops(root))):
        if not (isinstance(op, scf.ForOp) or _is_part(op)) and is_trivially_dead(op):
            Rewriter.erase_op(op)


def _is_vector(value: SSAValue) -> bool:
    return isinstance(value.type, VectorType)


def _must_stay(op: Operation) -> bool:
    return not would_be_trivially_dead(op) or bool(op.regions and not isinstance(op, vector.MaskOp))


def _is_part(op: Operation) -> bool:
    """Whether it stays or goes with a `vector.mask`, or with what a loop carries."""
    is_yield = isinstance(op, scf.YieldOp) and isinstance(op.parent_op(), scf.ForOp)
    return is_yield or with_mask(op) is not op


def _operands(user: Operation | Carried) -> Iterator[tuple[Operation, int]]:
    if isinstance(user, Carried):
        yield from ((user.loop, LOOP_BOUNDS + user.position), (user.terminator, user.position))
        return
    count = LOOP_BOUNDS if isinstance(user, scf.ForOp) else len(user.operands)
    yield from ((user, index) for index in range(count))
    if isinstance(user, vector.MaskOp):
        yield from _operands(next(iter(user.body.ops)))
