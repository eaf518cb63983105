"""Which values may differ between the lanes of a wave, in a kernel whose rows are whole waves."""

from collections.abc import Iterator

from xdsl.ir import Operation, SSAValue

from tilewright.dialects import gpu, memref, scf
from tilewright.dialects.arith import constant_int
from tilewright.ir.traversal import nested_ops
from tilewright.transforms.regions import LOOP_BOUNDS

# Ops of these dialects give the same result in all lanes that give them the same operands.
_REPEATABLE = (
    *("arith.", "math.", "index.", "affine.", "vector.", "scf.", "ub.", "memref.", "gpu.block_"),
    *("gpu.grid_dim", "gpu.subgroup_id", "gpu.dynamic_shared_memory", "gpu.thread_id"),
)


def varying_values(kernel: gpu.FuncOp, lanes: int) -> set[SSAValue]:
    """All but those that are shown to be the same. A lane's own memory counts as varying."""
    pending = list[SSAValue](kernel.private_buffers)
    for op in nested_ops(kernel):
        if _starts_to_vary(op):
            pending += op.results
    varying = set(pending)
    for value in pending:
        for use in value.uses:
            if not _numbers_waves(use.operation, lanes):
                new = [each for each in _follows(use.operation, use.index) if each not in varying]
                varying.update(new)
                pending += new
    return varying


def may_diverge(op: Operation, varying: set[SSAValue]) -> bool:
    """Whether only some lanes of a wave might reach it."""
    owner = op.parent_op()
    if owner is None or isinstance(owner, gpu.FuncOp):
        return owner is None or len(owner.body.blocks) > 1
    if not isinstance(owner, scf.ForOp | scf.IfOp):
        return True
    return not varying.isdisjoint(owner.operands[:LOOP_BOUNDS]) or may_diverge(owner, varying)


def _is_thread_x(op: object) -> bool:
    return isinstance(op, gpu.ThreadIdOp) and op.dimension.data == gpu.Dimension.X


def _starts_to_vary(op: Operation) -> bool:
    if isinstance(op, memref.AllocaOp):
        return not gpu.is_workgroup_memory(op.memref.type)
    if op.regions and not isinstance(op, scf.ForOp | scf.IfOp):
        return True
    return _is_thread_x(op) or "atomic" in op.name or not op.name.startswith(_REPEATABLE)


def _numbers_waves(op: Operation, lanes: int) -> bool:
    """As `thread_id x / 64` does."""
    if op.name not in ("arith.divui", "arith.divsi", "arith.shrui", "index.divu"):
        return False
    if not _is_thread_x(op.operands[0].owner) or (by := constant_int(op.operands[1])) is None:
        return False
    return by >= lanes.bit_length() - 1 if op.name == "arith.shrui" else by % lanes == 0


def _follows(user: Operation, index: int) -> Iterator[SSAValue]:
    """What varies if this operand does."""
    if user.name == "scf.yield" and (owner := user.parent_op()) is not None:
        user, index = owner, index + LOOP_BOUNDS
    if not isinstance(user, scf.ForOp):
        yield from user.results
    elif index < LOOP_BOUNDS:
        yield from (*user.results, *user.body.block.args)
    else:
        yield user.results[index - LOOP_BOUNDS]
        yield user.body.block.args[index - LOOP_BOUNDS + 1]
