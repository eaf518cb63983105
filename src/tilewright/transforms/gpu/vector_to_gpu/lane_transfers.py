"""The loads and stores by which each lane moves its part of a fragment."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import AffineMapAttr
from xdsl.ir.affine import AffineExpr, AffineMap

from tilewright.builder import Builder, Value
from tilewright.dialects import affine, arith, gpu
from tilewright.formats.dtypes import Array
from tilewright.ir import types
from tilewright.isa.nvidia.mma_sync import LANES, LANES_PER_ROW, TILE_ROWS
from tilewright.transforms.gpu.lanes.addresses import bit_fields, memory_offsets
from tilewright.transforms.gpu.lanes.ldmatrix import LdMatrix, match_ldmatrix
from tilewright.transforms.gpu.vector_to_gpu.registers import Cell, Grid, Registers, held_in
from tilewright.transforms.gpu.vector_to_gpu.tiles import Tile


class LaneTransfer:
    """Writes the accesses of one tile, in the form that MLIR's pass gives them."""

    def __init__(self, tile: Tile, grid: Grid, b: Builder) -> None:
        self._tile, self._grid, self._b = tile, grid, b
        self._memref = b.wrap(tile.memref)
        self._lane = b.value(gpu.LaneIdOp.name, [], types.INDEX)

    def load(self, *, may_use_ldmatrix: bool) -> Registers:
        blocks, load = self._grid.operands(), self._load_by_lane
        if may_use_ldmatrix and None not in self._tile.axes and self._match_ldmatrix([(0, 0)]):
            blocks, load = self._grid.blocks(2, 2), self._ldmatrix
        return {cell: at for cells in blocks for cell, at in held_in(load(cells), cells).items()}

    def store(self, registers: Registers) -> None:
        for cells in self._grid.operands():
            for cell in cells:
                run = self._b.extract(*registers[cell])
                self._b.store(run, self._memref, self._indices(self._offsets([cell])[..., 0]))

    def _match_ldmatrix(self, cells: Sequence[Cell]) -> LdMatrix | None:
        return match_ldmatrix(self._memref, self._offsets(cells), types.bits_of(self._memref.type))

    def _ldmatrix(self, cells: Sequence[Cell]) -> Value:
        ldmatrix = self._match_ldmatrix(cells)
        assert ldmatrix is not None
        offsets = ldmatrix.offsets(0, len(cells))
        # With fewer than four tiles the last lanes are ignored. MLIR has them go on along the row.
        length = np.ptp(offsets[-1]) + LANES_PER_ROW * ldmatrix.per_register
        offsets[-1] += np.arange(LANES) // (TILE_ROWS * len(cells)) * length
        return ldmatrix.emit(self._b, self._indices(offsets), len(cells))

    def _load_by_lane(self, cells: Sequence[Cell]) -> Value:
        b, run = self._b, self._grid.run
        result = b.zeros(self._memref.element, len(cells), run)
        for row, cell in enumerate(cells):
            offsets = self._offsets([cell])
            if self._tile.contiguous_axis == self._grid.run_axis:
                loaded = b.load(self._memref, self._indices(offsets[..., 0]), run)
                result = b.replace(result, loaded, row)
                continue
            for i in range(run):
                loaded = b.load(self._memref, self._indices(offsets[..., i]))
                result = b.replace(result, loaded, row, i)
        return result

    def _offsets(self, cells: Sequence[Cell]) -> Array:
        """[axes, lanes, elements]"""
        tile = self._tile
        return memory_offsets(len(tile.indices), tile.axes, self._grid.coordinates(cells))

    def _indices(self, offsets: Array) -> list[Value]:
        return [
            self._moved(start, offsets[axis]) if axis in self._tile.axes else start
            for axis, start in enumerate(map(self._b.wrap, self._tile.indices))
        ]

    def _moved(self, start: Value, by_lane: Array) -> Value:
        number = arith.constant_int(start.ssa)
        dims = [start] if number is None or abs(number) >= 2**62 else []
        total = (AffineExpr.dimension(0) if dims else number or 0) + _affine(by_lane)
        map = AffineMap(len(dims), 1, (total.simplify(len(dims), 1),))
        operands = [*dims, self._lane]
        return self._b.value(affine.ApplyOp.name, operands, types.INDEX, map=AffineMapAttr(map))


def _affine(by_lane: Array) -> AffineExpr:
    """With the lane as its symbol."""
    fields, total = bit_fields(by_lane), AffineExpr.constant(int(by_lane[0]))
    assert fields is not None
    for low, width, stride in fields:
        field = AffineExpr.symbol(0) // 2**low
        total += (field if 2 ** (low + width) == LANES else field % 2**width) * stride
    return total
