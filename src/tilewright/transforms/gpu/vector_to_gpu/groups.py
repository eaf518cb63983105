"""Ops that pass vectors to each other. A fragment is opaque, so they must all convert together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.dialects.builtin import VectorType
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from tilewright.dialects import arith, vector
from tilewright.dialects.gpu import Elementwise
from tilewright.ir.traversal import name_of, nested_ops
from tilewright.ir.types import shape_of
from tilewright.transforms.gpu.lanes.loops import Carried, consumer_of, producer_of

# maxnumf and minnumf are absent: they skip a NaN, where maxf and minf return it.
ELEMENTWISE = {
    "arith.addf": Elementwise.ADDF,
    "arith.subf": Elementwise.SUBF,
    "arith.mulf": Elementwise.MULF,
    "arith.divf": Elementwise.DIVF,
    "arith.maximumf": Elementwise.MAXF,
    "arith.minimumf": Elementwise.MINF,
    "arith.negf": Elementwise.NEGATEF,
    "arith.extf": Elementwise.EXTF,
    "arith.addi": Elementwise.ADDI,
    "arith.subi": Elementwise.SUBI,
    "arith.muli": Elementwise.MULI,
    "arith.divsi": Elementwise.DIVS,
    "arith.divui": Elementwise.DIVU,
}
SPLATS = (arith.ConstantOp, vector.BroadcastOp)
MOVES = (vector.TransposeOp, vector.ExtractStridedSliceOp)
INTEGER_EXTENSIONS = (arith.ExtSIOp, arith.ExtUIOp)


class Refusal(NamedTuple):
    """The op that keeps its group from converting, and why."""

    op: Operation
    reason: str


@dataclass
class Group:
    ops: list[Operation] = field(default_factory=list)
    carried: list[Carried] = field(default_factory=list)
    refusal: Refusal | None = None  # set if a vector comes from, or goes to, some other op

    def refuse(self, op: Operation, reason: str) -> None:
        self.refusal = self.refusal or Refusal(op, reason)


def tile_operands(op: Operation) -> Sequence[SSAValue] | None:
    """The operands that would become fragments, or None if the op has no MMA form."""
    if isinstance(op, (vector.TransferReadOp, *SPLATS)):
        return ()
    if isinstance(op, vector.TransferWriteOp):
        return op.operands[:1]
    if op.name in ELEMENTWISE or isinstance(
        op, (vector.ContractionOp, *MOVES, *INTEGER_EXTENSIONS)
    ):
        return op.operands
    return None


def find_groups(root: Operation, *, needs_a_contract: bool) -> Iterator[Group]:
    """Each group that computes something. One that only copies is better left as it is."""
    seen: set[SSAValue] = set()
    for op in nested_ops(root):
        if isinstance(op, vector.ContractionOp):
            start = op.lhs
        elif op.name in ELEMENTWISE and not needs_a_contract:
            start = op.results[0]
            if len(shape_of(start.type)) != 2:
                continue
        else:
            continue
        if start not in seen and isinstance(start.type, VectorType):
            yield _group_around(start, seen)


def _group_around(start: SSAValue, seen: set[SSAValue]) -> Group:
    group, pending = Group(), [start]
    members: set[Operation | Carried] = set()

    def add(member: Operation | Carried) -> None:
        if member in members:
            return
        members.add(member)
        if isinstance(member, Carried):
            group.carried.append(member)
            pending.extend((member.initial, member.argument, member.yielded, member.result))
            return
        group.ops.append(member)
        pending.extend((*(tile_operands(member) or ()), *member.results))
        if isinstance(member.parent_op(), vector.MaskOp):
            group.refuse(member, "the op is inside a vector.mask")
        if isinstance(member, vector.ContractionOp) and not shape_of(member.result.type):
            group.refuse(member, "the contract gives a scalar")

    while pending:
        value = pending.pop()
        if value in seen or not isinstance(value.type, VectorType):
            continue
        seen.add(value)
        producer = producer_of(value)
        if isinstance(producer, Carried) or tile_operands(producer) is not None:
            add(producer)
        else:
            what = "the result" if isinstance(value, OpResult) else "an argument"
            group.refuse(producer, f"{what} of {name_of(producer)} has no MMA form")
        for use in value.uses:
            user = consumer_of(use)
            if isinstance(user, Carried) or use.index < len(tile_operands(user) or ()):
                add(user)
            elif not user.regions and is_trivially_dead(user):
                group.ops.append(user)
            else:
                group.refuse(user, f"{name_of(user)} cannot take an MMA matrix")
    return group
