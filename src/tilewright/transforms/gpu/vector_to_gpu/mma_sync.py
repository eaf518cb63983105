"""Fragments as plain vectors in each lane, which `nvgpu.mma.sync` multiplies."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects import arith, nvgpu, vector
from tilewright.dialects.vector import Transfer
from tilewright.dialects.vector.slices import i64_array, i64_values
from tilewright.ir import types
from tilewright.isa.instruction import Instruction
from tilewright.transforms.gpu.lanes.loops import Carried
from tilewright.transforms.gpu.vector_to_gpu.fragments import Fragment, Inputs, Step
from tilewright.transforms.gpu.vector_to_gpu.groups import MOVES, SPLATS
from tilewright.transforms.gpu.vector_to_gpu.lane_transfers import LaneTransfer
from tilewright.transforms.gpu.vector_to_gpu.registers import (
    Cell,
    Grid,
    Registers,
    block,
    gathered,
    held_in,
)
from tilewright.transforms.gpu.vector_to_gpu.tiles import Tile, rows_overlap, tile_of
from tilewright.transforms.rewrite import Declined

# A thread has 255 registers. The limit also bounds the ops that one contract is unrolled to.
MAX_CELLS = 256
_FOLDED = (arith.ExtFOp, arith.ExtSIOp)  # the instruction's integers are signed


class MmaSync:
    needs_a_contract = True

    def inputs(self, producer: Operation | Carried, fragment: Fragment, plain: Inputs) -> Inputs:
        """A contract multiplies the narrowest type that both factors were extended from."""
        if not isinstance(producer, vector.ContractionOp) or isinstance(plain, Declined):
            return plain
        a, b, c = plain
        shared = [each for each in _elements_of(a.value) if each in _elements_of(b.value)]
        for factor in reversed(shared):
            if _instruction(factor, a, c):
                a, b = (x._replace(form=x.form._replace(factor=factor)) for x in (a, b))
                return a, b, c
        if any(isinstance(each.value.owner, arith.ExtUIOp) for each in (a, b)):
            return Declined("nvgpu.mma.sync has no unsigned factors")
        shape = "x".join(map(str, (*c.shape, a.shape[1])))
        return Declined(f"no mma.sync divides a {shape} product of {a.element} into {c.element}")

    def check(self, step: Step) -> Declined | None:
        op, grid = step.op, Grid.of(step.fragment)
        cell = "x".join(map(str, grid.cell_shape))
        if not grid.fits_cells(grid.shape):
            return Declined(f"the vector is not made of whole {cell} tiles")
        if prod(grid.in_cells(grid.shape)) > MAX_CELLS:
            return Declined(f"the vector has more than {MAX_CELLS} tiles of {cell}")
        if isinstance(op, vector.ExtractStridedSliceOp) and not grid.fits_cells(_start(step)):
            return Declined(f"the slice does not start at a whole {cell} tile")
        if isinstance(op, Transfer) and isinstance(tile := _tile(op, step.fragment), Declined):
            return tile
        return None

    def has_aligned_rows(self, op: Transfer) -> bool:
        """As `ldmatrix` needs them. The pass takes that on trust, as MLIR's does."""
        return True

    def emit(self, step: Step, inputs: Sequence[Registers], b: Builder) -> Registers | None:
        op, grid = step.op, Grid.of(step.fragment)
        if isinstance(op, Transfer):
            tile = _tile(op, step.fragment)
            assert isinstance(tile, Tile)
            if isinstance(op, vector.TransferReadOp):
                return LaneTransfer(tile, grid, b).load(may_use_ldmatrix=self.has_aligned_rows(op))
            LaneTransfer(tile, grid, b).store(inputs[0])
            return None
        if isinstance(op, vector.ContractionOp):
            return _multiply(step, inputs, b)
        if isinstance(op, vector.ExtractStridedSliceOp):
            size = grid.in_cells(grid.shape)
            cells = zip(block((0, 0), size), block(grid.in_cells(_start(step)), size), strict=True)
            return {cell: inputs[0][source] for cell, source in cells}
        if _element(step.fragment) != step.fragment.element:
            return inputs[0]  # the instruction does the extending
        operand_types = self.types_of(step.fragment)
        if isinstance(op, SPLATS):
            splats = {
                type: b.splat_like(op.results[0], type) for type in dict.fromkeys(operand_types)
            }
            return self.from_values(step.fragment, [splats[type] for type in operand_types])
        results = [
            b.value(op.name, [gathered(each, cells, b) for each in inputs], type, **op.properties)
            for cells, type in zip(grid.operands(), operand_types, strict=True)
        ]
        return self.from_values(step.fragment, results)

    def types_of(self, fragment: Fragment) -> list[Attribute]:
        grid = Grid.of(fragment)
        return [types.vector(fragment.element, len(cells), grid.run) for cells in grid.operands()]

    def to_values(self, fragment: Fragment, held: Registers, b: Builder) -> list[Value]:
        return [gathered(held, cells, b) for cells in Grid.of(fragment).operands()]

    def from_values(self, fragment: Fragment, values: Sequence[Value]) -> Registers:
        pairs = zip(values, Grid.of(fragment).operands(), strict=True)
        return {cell: at for pair in pairs for cell, at in held_in(*pair).items()}


def _elements_of(value: SSAValue) -> Iterator[Attribute]:
    """Its element type, and then each narrower one that it was extended from."""
    yield types.element_of(value.type)
    while isinstance(op := value.owner, (*_FOLDED, *MOVES)):
        value = op.operands[0]
        if isinstance(op, _FOLDED):
            yield types.element_of(value.type)


def _element(fragment: Fragment) -> Attribute:
    """What its registers hold: a factor is not extended past the instruction's type."""
    return min(fragment.element, fragment.form.factor or fragment.element, key=types.bits_of)


def _instruction(factor: Attribute, a: Fragment, c: Fragment) -> Instruction | None:
    sizes = *c.shape, a.shape[1]
    for each in nvgpu.mma_syncs(factor, c.element):
        if not any(size % part for size, part in zip(sizes, each.shape, strict=True)):
            return each
    return None


def _multiply(step: Step, inputs: Sequence[Registers], b: Builder) -> Registers:
    """One instruction for each of its tiles, in the order of K."""
    left, _, total = step.inputs
    instruction = _instruction(_element(left), left, total)
    assert instruction is not None
    m, n, k = instruction.shape
    grids, shapes = [Grid.of(each) for each in step.inputs], [(m, k), (k, n), (m, n)]
    operands: list[dict[Cell, Value]] = [{}, {}, {}]  # by their first row and column

    def cells(role: int, start: Cell) -> list[Cell]:
        return block(grids[role].in_cells(start), grids[role].in_cells(shapes[role]))

    def operand(role: int, start: Cell) -> Value:
        if start not in operands[role]:
            operands[role][start] = gathered(inputs[role], cells(role, start), b)
        return operands[role][start]

    (rows, columns), depth = total.shape, left.shape[1]
    mma_shape = i64_array(instruction.shape)
    for p, i, j in product(range(0, depth, k), range(0, rows, m), range(0, columns, n)):
        x, y, z = operand(0, (i, p)), operand(1, (p, j)), operand(2, (i, j))
        operands[2][i, j] = b.value(nvgpu.MmaSyncOp.name, [x, y, z], z.type, mmaShape=mma_shape)
    sums = (held_in(value, cells(2, start)) for start, value in operands[2].items())
    return {cell: at for each in sums for cell, at in each.items()}


def _start(step: Step) -> tuple[int, ...]:
    assert isinstance(step.op, vector.ExtractStridedSliceOp)
    offsets = (*i64_values(step.op.offsets), 0, 0)[:2]
    return offsets[:: -1 if step.fragment.form.transposed else 1]


def _tile(op: Transfer, fragment: Fragment) -> Tile | Declined:
    tile = tile_of(op, transposed=fragment.form.transposed)
    if isinstance(tile, Declined) or isinstance(op, vector.TransferReadOp):
        return tile
    if tile.contiguous_axis != 1:
        return Declined("the rows of the write are not contiguous")
    return rows_overlap(fragment.shape, tile.strides[0]) or tile
