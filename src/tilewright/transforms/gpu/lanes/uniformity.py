"""Uniformity analysis: whether the lanes of a wave hold the same value, and take the same branch.

A vector belongs to one thread, and a fragment to a whole wave. So an op on tiles can be distributed
only where the lanes agree. The rows of a workgroup are taken to be whole waves.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from tilewright.dialects import arith, gpu, memref, scf, vector
from tilewright.ir.traversal import nested_ops
from tilewright.ir.types import bits_of
from tilewright.transforms.gpu.lanes.loops import LOOP_BOUNDS, Carried, consumer_of


class Lanes(IntEnum):
    AGREE = 0  # proved
    MAY_DIFFER = 1
    DIFFER = 2  # plainly, as the lane's id does


class Entry(NamedTuple):
    """How the lanes come into a function that is no kernel."""

    reaching: Lanes
    arguments: Sequence[Lanes]


# These give the same result in all lanes that give them the same operands.
_DETERMINISTIC = (
    *("arith.", "math.", "index.", "affine.", "vector.", "scf.", "ub.", "memref.", "gpu.block_"),
    *("gpu.grid_dim", "gpu.subgroup_id", "gpu.dynamic_shared_memory", "gpu.thread_id"),
    *("gpu.global_id", "gpu.subgroup_size", "gpu.num_subgroups"),
)
# These give results that differ if an operand does. Any other op may remove the difference.
_KEEP_DIFFERENCES = {
    *("arith.addi", "arith.muli", "arith.shli", "arith.remsi", "arith.remui"),
    *("arith.index_cast", "arith.index_castui", "arith.sitofp", "arith.uitofp"),
    *("index.add", "index.mul", "memref.load", "memref.subview"),
}
_DIVISIONS = "arith.divui", "arith.divsi", "arith.floordivsi", "index.divu", "index.divs"
_SHIFTS = "arith.shrui", "arith.shrsi", "index.shru"


class Uniformity:
    """Follows differences forward from where they start. A value changes at most twice."""

    def __init__(self, root: Operation, wave_size: int, entry: Entry | None = None) -> None:
        self._wave_size = wave_size
        self._known: dict[SSAValue | Operation | Carried, Lanes] = {}
        self._blocks: dict[Block | None, Lanes] = {}
        ops = [root, *nested_ops(root)]
        for op in ops:
            for value, lanes in _sources(op):
                self._propagate(value, lanes)
        if entry is not None:
            for value, lanes in zip(root.regions[0].blocks[0].args, entry.arguments, strict=False):
                self._propagate(value, lanes)
        for op in ops:
            for region in op.regions:
                inside = _entered(op, entry.reaching) if entry and op is root else self._inside(op)
                self._blocks.update(dict.fromkeys(region.blocks, inside))

    def of(self, values: Iterable[SSAValue]) -> Lanes:
        return max((self._known.get(value, Lanes.AGREE) for value in values), default=Lanes.AGREE)

    def reaching(self, op: Operation) -> Lanes:
        """Whether they agree on running the op."""
        return self._blocks.get(op.parent, Lanes.MAY_DIFFER)

    def _propagate(self, source: SSAValue, lanes: Lanes) -> None:
        pending = [(source, lanes)]
        while pending:
            value, lanes = pending.pop()
            if not self._rises(value, lanes):
                continue
            for user in map(consumer_of, value.uses):
                if isinstance(user, scf.YieldOp | vector.YieldOp):
                    user = user.parent_op() or user
                if self._rises(user, passed := min(lanes, self._most_passed_by(user))):
                    pending += [(each, passed) for each in _outputs(user)]

    def _rises(self, item: SSAValue | Operation | Carried, lanes: Lanes) -> bool:
        if rises := lanes > self._known.get(item, Lanes.AGREE):
            self._known[item] = lanes
        return rises

    def _most_passed_by(self, user: Operation | Carried) -> Lanes:
        if isinstance(user, Carried):
            return Lanes.MAY_DIFFER
        if _gives_wave_id(user, self._wave_size):
            return Lanes.AGREE
        return Lanes.DIFFER if _keeps_differences(user) else Lanes.MAY_DIFFER

    def _inside(self, op: Operation) -> Lanes:
        if isinstance(op, gpu.FuncOp | gpu.LaunchOp):
            return _entered(op, Lanes.AGREE)
        if isinstance(op, vector.MaskOp):
            return self.reaching(op)
        if isinstance(op, scf.ForOp | scf.IfOp):
            return max(self.reaching(op), self.of(op.operands[:LOOP_BOUNDS]))
        return max(self.reaching(op), Lanes.MAY_DIFFER)


def _entered(function: Operation, reaching: Lanes) -> Lanes:
    return reaching if len(function.regions[0].blocks) == 1 else Lanes.MAY_DIFFER


def _sources(op: Operation) -> list[tuple[SSAValue, Lanes]]:
    """Its values that vary whatever its operands are. A lane's own memory counts as varying."""
    if isinstance(op, gpu.LaunchOp):
        return [(op.thread_ids[0], Lanes.DIFFER)]
    if isinstance(op, gpu.FuncOp):
        return [(buffer, Lanes.MAY_DIFFER) for buffer in op.private_buffers]
    if isinstance(op, gpu.LaneIdOp) or _is_along_x(op, gpu.ThreadIdOp, gpu.GlobalIdOp):
        return [(op.results[0], Lanes.DIFFER)]
    return [] if _is_deterministic(op) else [(result, Lanes.MAY_DIFFER) for result in op.results]


def _outputs(user: Operation | Carried) -> Sequence[SSAValue]:
    if isinstance(user, Carried):
        return user.argument, user.result
    return (*user.results, *user.body.block.args) if isinstance(user, scf.ForOp) else user.results


def _is_along_x(op: object, *ids: type[gpu.ThreadIdOp | gpu.GlobalIdOp]) -> bool:
    return isinstance(op, ids) and op.dimension.data == gpu.Dimension.X


def _is_deterministic(op: Operation) -> bool:
    if isinstance(op, memref.AllocaOp):
        return gpu.is_workgroup_memory(op.memref.type)
    if op.regions:
        return isinstance(op, scf.ForOp | scf.IfOp | vector.MaskOp)
    return op.name.startswith(_DETERMINISTIC) and "atomic" not in op.name


def _keeps_differences(op: Operation) -> bool:
    if isinstance(op, arith.CmpiOp):
        return arith.CMPI_PREDICATES[op.predicate.value.data] in ("eq", "ne")
    return op.name in _KEEP_DIFFERENCES


def _gives_wave_id(op: Operation, wave_size: int) -> bool:
    """As `thread_id x / 64` does."""
    if op.name not in (*_DIVISIONS, *_SHIFTS):
        return False
    thread, divisor = op.operands
    while isinstance(cast := thread.owner, Operation) and cast.name.startswith("arith.index_cast"):
        if bits_of(thread.type) < 32:
            return False
        thread = cast.operands[0]
    if not _is_along_x(thread.owner, gpu.ThreadIdOp, gpu.GlobalIdOp):
        return False
    is_size = isinstance(divisor.owner, Operation) and divisor.owner.name == "gpu.subgroup_size"
    by = wave_size if is_size else arith.constant_int(divisor)
    if by is None or by <= 0:
        return False
    return by >= wave_size.bit_length() - 1 if op.name in _SHIFTS else by % wave_size == 0
