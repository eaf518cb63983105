"""A vector belongs to one thread, and a fragment to a subgroup whose lanes must all agree."""

from collections.abc import Sequence

from xdsl.ir import Block, Operation, SSAValue

from tilewright.dialects import gpu
from tilewright.dialects.traversal import nested_ops
from tilewright.transforms.vector_to_gpu.fragments import Plan
from tilewright.transforms.vector_to_gpu.groups import LOOP_BOUNDS, SPLATS, Refusal

# Ops whose result differs between lanes if an operand does. Others, such as the division that
# turns a thread's id into its subgroup's, may remove the difference.
_KEEP_DIFFERENCES = {
    *("arith.addi", "arith.muli", "arith.shli", "arith.remsi", "arith.remui"),
    *("arith.index_cast", "arith.index_castui", "arith.sitofp", "arith.uitofp"),
    *("index.add", "index.mul", "memref.load", "memref.subview"),
}


class Lanes:
    """Finds the plain cases of lanes that disagree. Uniformity can seldom be proved."""

    def __init__(self, root: Operation) -> None:
        self._varying: set[SSAValue] = set()
        self._launch: dict[Block | None, Operation | None] = {}
        for op in nested_ops(root):
            if _counts_lanes(op) or (op.name in _KEEP_DIFFERENCES and self._varies(op.operands)):
                self._varying.update(op.results)
            launch = self._launch.get(op.parent)
            if isinstance(op, gpu.LaunchOp):
                self._varying.add(op.thread_ids[0])
                launch = op
            for region in op.regions:
                self._launch.update(dict.fromkeys(region.blocks, launch))

    def check(self, plan: Plan) -> Refusal | None:
        users: list[tuple[Operation, Sequence[SSAValue], Sequence[SSAValue]]] = [
            (step.op, step.op.operands, [fragment.value for fragment in step.inputs])
            for step in plan.steps
        ]
        users += [
            (each.loop, each.loop.operands[:LOOP_BOUNDS], [each.initial, each.yielded])
            for each, _ in plan.carried
        ]
        for op, operands, tiles in users:
            if self._varies(operands):
                return Refusal(op, "an operand differs between the lanes of a subgroup")
            if any(self._enters_launch(tile, op) for tile in tiles):
                return Refusal(op, "a vector comes from outside the gpu.launch")
        return None

    def _varies(self, values: Sequence[SSAValue]) -> bool:
        return not self._varying.isdisjoint(values)

    def _enters_launch(self, tile: SSAValue, user: Operation) -> bool:
        owner = tile.owner
        if isinstance(owner, SPLATS):
            return False
        home = owner if isinstance(owner, Block) else owner.parent
        return self._launch.get(home) is not self._launch.get(user.parent)


def _counts_lanes(op: Operation) -> bool:
    if isinstance(op, gpu.ThreadIdOp | gpu.GlobalIdOp):
        return op.dimension.data == gpu.Dimension.X
    return isinstance(op, gpu.LaneIdOp)
