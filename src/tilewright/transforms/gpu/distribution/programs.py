"""Distributing the contracts of a user's kernel, in which each thread was to compute them whole.

That keeps the meaning if all lanes of a wave would compute and store the same tiles. A kernel for
which this is not shown, or which cannot be distributed, stays as it is.
"""

from collections.abc import Iterator

from xdsl.dialects.builtin import VectorType
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.dialects import gpu, scf
from tilewright.dialects.llvm import FenceOp
from tilewright.dialects.vector import ContractionOp, LoadOp, StoreOp, TransferWriteOp
from tilewright.ir.diagnostics import IRError
from tilewright.ir.traversal import nested_ops
from tilewright.transforms.gpu.distribution.contracts import distribute_contracts
from tilewright.transforms.gpu.distribution.unit import MatrixUnit
from tilewright.transforms.gpu.lanes.uniformity import Lanes, Uniformity
from tilewright.transforms.rewrite import Pass, Remark

# Distribution computes a tile again for each use, so a long chain would take exponential time.
_MAX_REPEATED = 256


def distribute_where_legal(unit: MatrixUnit) -> Pass:
    distribution, lanes = distribute_contracts(unit), unit.instructions[0].lanes

    def run(root: Operation, remark: Remark) -> None:
        for kernel in [op for op in nested_ops(root) if isinstance(op, gpu.FuncOp)]:
            if not any(isinstance(op, ContractionOp) for op in nested_ops(kernel)):
                continue
            copy = kernel.clone()
            own = set(nested_ops(copy))
            try:
                for write in list(_writes_of_sums(copy, lanes)):
                    # Other lanes now store what this one may go on to read.
                    for place in InsertPoint.before(write), InsertPoint.after(write):
                        Rewriter.insert_op(FenceOp.of("acq_rel", "wavefront", {}), place)
                distribution.run(copy, remark)
            except IRError as refusal:
                remark(kernel, f"each thread computes its contracts: {refusal.diagnostic.message}")
                continue
            for op in nested_ops(copy):
                if isinstance(op, LoadOp | StoreOp) and op not in own:
                    op.properties.pop("alignment")  # a user's tile may start anywhere
            Rewriter.replace_op(kernel, copy)

    return Pass(distribution.name, run)


def _writes_of_sums(kernel: gpu.FuncOp, lanes: int) -> Iterator[TransferWriteOp]:
    """The writes of contracts' results. Raises unless these and the contracts are uniform."""
    block = kernel.known_block_size
    if block is not None and block.get_values()[0] % lanes:
        raise IRError(kernel, "the block's rows are not whole waves")
    uniformity, repeats = Uniformity(kernel, lanes), dict[SSAValue, int]()
    sums: set[SSAValue] = set()
    for op in nested_ops(kernel):
        if isinstance(op, ContractionOp) or not sums.isdisjoint(op.operands):
            if max(uniformity.reaching(op), uniformity.of(_inputs(op, sums))) != Lanes.AGREE:
                raise IRError(op, "the lanes of a wave may differ here")
            sums.update(_made_from(op, sums))
            if isinstance(op, TransferWriteOp):
                yield op
        if not (op.regions or isinstance(op, ContractionOp)):
            count = 1 + sum(repeats.get(operand, 0) for operand in op.operands)
            repeats.update(dict.fromkeys(filter(_is_vector, op.results), count))
            if count > _MAX_REPEATED:
                raise IRError(op, "too many ops lead to this tile")


def _is_vector(value: SSAValue) -> bool:
    return isinstance(value.type, VectorType)


def _inputs(op: Operation, sums: set[SSAValue]) -> list[SSAValue]:
    """A loop may carry each lane's own values beside the sums."""
    is_loop = isinstance(op, scf.ForOp | scf.YieldOp)
    return [each for each in op.operands if not is_loop or each in sums]


def _made_from(op: Operation, sums: set[SSAValue]) -> list[SSAValue]:
    if isinstance(op, scf.YieldOp) and (owner := op.parent_op()) is not None:
        return [
            result for result, each in zip(owner.results, op.operands, strict=False) if each in sums
        ]
    return [] if isinstance(op, scf.ForOp) else list(op.results)
