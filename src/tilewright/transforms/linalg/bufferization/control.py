"""Tensors that pass through calls, loops and branches.

A function borrows its arguments. Everything else that crosses the edge of a region is a whole
allocation, whose ownership goes with it.
"""

from collections.abc import Sequence

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.ir.traversal import nested_ops
from tilewright.transforms.linalg.bufferization.ownership import (
    Buffer,
    Ownership,
    Storage,
    buffer_type,
    is_tensor,
)
from tilewright.transforms.uses import replace_uses

LOOPS = ("scf.for", "scf.while", "affine.for")
BRANCHES = ("scf.if", "scf.index_switch", "affine.if")  # exactly one of their regions runs, once
CALLS = ("func.call", "func.call_indirect")
TERMINATORS = (
    *("func.return", "scf.yield", "scf.condition", "affine.yield", "memref.alloca_scope.return"),
    *("cf.br", "cf.cond_br", "cf.switch"),
)


def receive(s: Ownership, values: Sequence[SSAValue], owner: Block | None) -> None:
    """Turn the tensors among these results or block arguments into memrefs."""
    for value in tuple(values):
        if is_tensor(value.type):
            memref = Rewriter.replace_value_with_new_type(value, buffer_type(value.type))
            replace_uses(memref, value)  # its users keep the tensor until their turn comes
            s.bind(value, s.wrap(s.b.wrap(memref), owner))


def receive_results(s: Ownership, op: Operation) -> None:
    with s.b.at(InsertPoint.after(op)):
        receive(s, op.results, s.block)


def hand_over(s: Ownership, op: Operation) -> None:
    """The op's tensors. Where it chooses among successors, they all get the same ones."""
    takers: dict[tuple[SSAValue, int], list[int]] = {}
    for index, value in enumerate(op.operands):
        if value in s.tensors:
            takers.setdefault((value, 0 if op.successors[1:] else index), []).append(index)
    for (value, _), indices in takers.items():
        taken = s.take(value, s.uses(*indices))
        for index in indices:
            op.operands[index] = taken.ssa


def lend(s: Ownership, op: Operation) -> None:
    for index, value in enumerate(op.operands):
        if value in s.tensors:
            op.operands[index] = s.b.cast_memref(s.whole(value).memref, buffer_type(value.type)).ssa


def last_used_in(s: Ownership, branch: Operation) -> list[Storage]:
    """What this block owns and needs no more after the branch. Each side may then reuse it."""
    used = (s.tensors.get(value) for op in nested_ops(branch) for value in op.operands)
    storages = dict.fromkeys(held.storage for held in used if isinstance(held, Buffer))
    return [each for each in storages if each.owner is s.block and not s.is_used_later(each)]
