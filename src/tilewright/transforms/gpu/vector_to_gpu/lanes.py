"""A vector belongs to one thread, and a fragment to a subgroup whose lanes must all agree."""

from collections.abc import Iterable
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from tilewright.dialects import arith, gpu, scf
from tilewright.ir.traversal import nested_ops
from tilewright.transforms.gpu.vector_to_gpu.fragments import Plan
from tilewright.transforms.gpu.vector_to_gpu.groups import SPLATS, Refusal
from tilewright.transforms.regions import LOOP_BOUNDS, yield_of

# Ops whose result differs between lanes if an operand does. Others, such as the division that
# turns a thread's id into its subgroup's, may remove the difference.
_KEEP_DIFFERENCES = {
    *("arith.addi", "arith.muli", "arith.shli", "arith.remsi", "arith.remui"),
    *("arith.index_cast", "arith.index_castui", "arith.sitofp", "arith.uitofp"),
    *("index.add", "index.mul", "memref.load", "memref.subview"),
}


class _Place(NamedTuple):
    launch: Operation | None = None
    is_divergent: bool = False


class Lanes:
    """Finds the plain cases of lanes that disagree. That they agree can seldom be proved."""

    def __init__(self, root: Operation) -> None:
        self._varying: set[SSAValue] = set()
        self._places: dict[Block | None, _Place] = {}
        for op in nested_ops(root):
            if _counts_lanes(op) or (_keeps_differences(op) and self._varies(op.operands)):
                self._varying.update(op.results)
            if op.regions:
                self._enter(op)

    def check(self, plan: Plan) -> Refusal | None:
        users = [(step.op, [each.value for each in step.inputs]) for step in plan.steps]
        for op, _ in users:
            if self._varies(op.operands):
                return Refusal(op, "an operand differs between the lanes of a subgroup")
        users += [(yield_of(c.loop), [c.initial, c.yielded]) for c, _ in plan.carried]
        for op, tiles in users:
            place = self._place_of(op)
            if place.is_divergent:
                return Refusal(op, "only some lanes of a subgroup may reach the op")
            for owner in (tile.owner for tile in tiles):
                if not isinstance(owner, SPLATS) and self._place_of(owner).launch != place.launch:
                    return Refusal(op, "a vector comes from outside the gpu.launch")
        return None

    def _enter(self, op: Operation) -> None:
        place = self._place_of(op)
        if isinstance(op, gpu.LaunchOp):
            self._varying.add(op.thread_ids[0])
            place = _Place(launch=op)
        elif isinstance(op, scf.IfOp | scf.ForOp) and self._varies(op.operands[:LOOP_BOUNDS]):
            place = place._replace(is_divergent=True)
        for region in op.regions:
            self._places.update(dict.fromkeys(region.blocks, place))

    def _place_of(self, item: Operation | Block) -> _Place:
        return self._places.get(item if isinstance(item, Block) else item.parent, _Place())

    def _varies(self, values: Iterable[SSAValue]) -> bool:
        return not self._varying.isdisjoint(values)


def _counts_lanes(op: Operation) -> bool:
    if isinstance(op, gpu.ThreadIdOp | gpu.GlobalIdOp):
        return op.dimension.data == gpu.Dimension.X
    return isinstance(op, gpu.LaneIdOp)


def _keeps_differences(op: Operation) -> bool:
    if isinstance(op, arith.CmpiOp):
        return arith.CMPI_PREDICATES[op.predicate.value.data] in ("eq", "ne")
    return op.name in _KEEP_DIFFERENCES
