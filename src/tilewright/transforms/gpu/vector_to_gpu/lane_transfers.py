"""The loads and stores by which each lane moves its part of a fragment."""

from collections.abc import Sequence
from typing import TypeAlias

from xdsl.dialects.builtin import AffineMapAttr, BoolAttr, IntegerAttr, MemRefType, i32
from xdsl.ir.affine import AffineExpr, AffineMap

from tilewright.builder import Builder, Value
from tilewright.dialects import affine, arith, gpu, nvgpu
from tilewright.ir import types
from tilewright.isa.nvidia.mma_sync import TILE_ROWS, in_tiles
from tilewright.transforms.gpu.vector_to_gpu.registers import Cell, Grid, Registers, held_in
from tilewright.transforms.gpu.vector_to_gpu.tiles import Tile

_LANE = AffineExpr.symbol(0)
_Offsets: TypeAlias = Sequence[AffineExpr]  # a row and a column, in terms of the lane


class LaneTransfer:
    """Writes the accesses of one tile."""

    def __init__(self, tile: Tile, grid: Grid, b: Builder) -> None:
        self._tile, self._grid, self._b = tile, grid, b
        self._memref = b.wrap(tile.memref)
        self._lane = b.value(gpu.LaneIdOp.name, [], types.INDEX)
        self._runs_are_contiguous = tile.contiguous_axis == grid.run_axis

    def load(self, *, may_use_ldmatrix: bool) -> Registers:
        blocks, load = self._grid.operands(), self._load_by_lane
        if may_use_ldmatrix and self._suits_ldmatrix():
            blocks, load = self._grid.blocks(2, 2), self._ldmatrix
        return {cell: at for cells in blocks for cell, at in held_in(load(cells), cells).items()}

    def store(self, registers: Registers) -> None:
        for cells in self._grid.operands():
            for cell in cells:
                run = self._b.extract(*registers[cell])
                self._b.store(run, self._memref, self._indices(cell, self._element(0)))

    def _suits_ldmatrix(self) -> bool:
        """It deals rows of 16 bytes into 32-bit registers, and transposes only 16-bit elements."""
        type = self._memref.type
        assert isinstance(type, MemRefType)
        bits = types.bits_of(type)
        return (
            gpu.is_workgroup_memory(type)
            and None not in (*self._tile.axes, self._tile.contiguous_axis)
            and bits * self._grid.run == 32
            and (self._runs_are_contiguous or bits == 16)
        )

    def _ldmatrix(self, cells: Sequence[Cell]) -> Value:
        """Each eight lanes give the addresses of one cell's rows in memory."""
        down, across = (last - first + 1 for first, last in zip(cells[0], cells[-1], strict=True))
        height, width = self._grid.cell_shape
        if self._tile.contiguous_axis == 1:
            offsets = _LANE % (TILE_ROWS * down), _LANE // (TILE_ROWS * down) * width
        elif across == 1:
            offsets = _LANE // TILE_ROWS * height, _LANE % TILE_ROWS
        else:
            column = _LANE % TILE_ROWS + _LANE // (TILE_ROWS * down) * width
            offsets = _LANE // TILE_ROWS % down * height, column
        return self._b.value(
            nvgpu.LdMatrixOp.name,
            [self._memref, *self._indices(cells[0], offsets)],
            types.vector(self._memref.element, len(cells), self._grid.run),
            numTiles=IntegerAttr(len(cells), i32),
            transpose=BoolAttr.from_bool(not self._runs_are_contiguous),
        )

    def _load_by_lane(self, cells: Sequence[Cell]) -> Value:
        b, run = self._b, self._grid.run
        result = b.zeros(self._memref.element, len(cells), run)
        for row, cell in enumerate(cells):
            if self._runs_are_contiguous:
                loaded = b.load(self._memref, self._indices(cell, self._element(0)), run)
                result = b.replace(result, loaded, row)
                continue
            for i in range(run):
                loaded = b.load(self._memref, self._indices(cell, self._element(i)))
                result = b.replace(result, loaded, row, i)
        return result

    def _element(self, i: int) -> _Offsets:
        """Where a lane's element `i` lies in its cell."""
        return in_tiles(TILE_ROWS, self._grid.run)(_LANE, i)[:: 1 if self._grid.run_axis else -1]

    def _indices(self, cell: Cell, offsets: _Offsets) -> list[Value]:
        pairs = zip(offsets, cell, self._grid.cell_shape, strict=True)
        moves = dict(zip(self._tile.axes, (at + n * size for at, n, size in pairs), strict=True))
        starts = enumerate(map(self._b.wrap, self._tile.indices))
        return [
            self._moved(start, moves[axis]) if axis in moves else start for axis, start in starts
        ]

    def _moved(self, start: Value, offset: AffineExpr) -> Value:
        number = arith.constant_int(start.ssa)
        dims = [start] if number is None or abs(number) >= 2**62 else []
        total = (AffineExpr.dimension(0) if dims else number or 0) + offset
        map = AffineMap(len(dims), 1, (total.simplify(len(dims), 1),))
        operands = [*dims, self._lane]
        return self._b.value(affine.ApplyOp.name, operands, types.INDEX, map=AffineMapAttr(map))
