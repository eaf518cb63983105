"""Distributing the contracts of a user's IR, in which each thread was to compute them whole.

That keeps the meaning if all lanes of a wave would compute the same. A contract for which this is
not shown, or which no instruction takes, stays as it is, with a warning.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from xdsl.ir import Operation, SSAValue

from tilewright.builder import Builder
from tilewright.dialects import gpu
from tilewright.dialects.vector import ContractionOp
from tilewright.ir.traversal import nested_ops
from tilewright.isa.instruction import Instruction
from tilewright.transforms.gpu.distribution.contracts import Distributor, Wave
from tilewright.transforms.gpu.distribution.unit import InstructionGrid, MatrixUnit, best_grid
from tilewright.transforms.gpu.lanes.calls import CallGraphUniformity
from tilewright.transforms.gpu.lanes.uniformity import Lanes, Uniformity
from tilewright.transforms.matrix.factors import ExpandScalingExtension
from tilewright.transforms.matrix.products import with_mask
from tilewright.transforms.remarks import misses_matrix_unit
from tilewright.transforms.rewrite import Declined, Pass, Remark, apply_rewrites


def distribute_where_legal(
    unit: MatrixUnit,
    synchronize: Callable[[Builder], None],
    objection: Callable[[Instruction], Declined | None] = lambda instruction: None,
) -> Pass:
    """`synchronize` orders a wave's accesses. `objection` keeps an instruction from users' IR."""
    lanes = unit.instructions[0].lanes
    allowed = replace(unit, instructions=[x for x in unit.instructions if not objection(x)])

    def plan(op: ContractionOp) -> InstructionGrid | Declined:
        if isinstance(grid := best_grid(op, allowed), InstructionGrid):
            return grid
        refused = best_grid(op, unit)
        return (isinstance(refused, InstructionGrid) and objection(refused.instruction)) or grid

    def run(root: Operation, remark: Remark) -> None:
        if not any(isinstance(op, ContractionOp) for op in nested_ops(root)):
            return
        apply_rewrites(root, [ExpandScalingExtension()], remark)
        calls, plans = CallGraphUniformity(root, lanes), []
        for function in calls.functions:
            grids = []
            for op in (op for op in nested_ops(function) if isinstance(op, ContractionOp)):
                if isinstance(grid := plan(op), InstructionGrid):
                    grid = _why_lanes_differ(op, function, calls, lanes) or grid
                if isinstance(grid, Declined):
                    remark(op, misses_matrix_unit(grid.reason))
                else:
                    remark(op, _describe(grid))
                    grids.append(grid)
            if grids:
                agree = partial(_agree, calls.of(function))
                plans.append((function, grids, Wave(agree, remark, synchronize=synchronize)))
        for function, grids, wave in plans:
            Distributor(function, unit, grids, wave).run()

    return Pass("spread-contracts", run)


def _agree(uniformity: Uniformity, op: Operation, values: Sequence[SSAValue]) -> bool:
    return max(uniformity.reaching(op), uniformity.of(values)) == Lanes.AGREE


def _why_lanes_differ(
    op: ContractionOp, function: Operation, calls: CallGraphUniformity, lanes: int
) -> Declined | None:
    for kernel in calls.entries(function):
        block = kernel.known_block_size if isinstance(kernel, gpu.FuncOp) else None
        if block is not None and (width := block.get_values()[0]) % lanes:
            return Declined(f"the block's width, {width}, is no multiple of a wave's {lanes} lanes")
    uniformity = calls.of(function)
    if uniformity.reaching(op) != Lanes.AGREE:
        return Declined(f"all {lanes} lanes of a wave may not reach it together")
    names = "first factor", "second factor", "accumulator", "mask"
    for name, value in zip(names, (*op.operands, with_mask(op).operands[0]), strict=True):
        if uniformity.of([value]) != Lanes.AGREE:
            return Declined(f"its {name} may differ between the {lanes} lanes of a wave")
    return None


def _describe(grid: InstructionGrid) -> str:
    shape = "x".join(str(grid.product.size(group)) for group in "mnk")
    sizes = zip("mnk", grid.instruction.shape, strict=True)
    padded = "x".join(str(grid.counts[group] * size) for group, size in sizes)
    said = f"this becomes {grid.count} × {grid.instruction.name}"
    return said if padded == shape else f"{said}, with {shape} padded to {padded}"
