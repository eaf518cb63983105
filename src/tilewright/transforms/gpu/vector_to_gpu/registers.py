"""A fragment as the registers of each lane, for `mma.sync`.

A matrix is a grid of cells, and a lane holds one run of consecutive elements of each: a register,
or two for a wide accumulator. `in_tiles` says which.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from tilewright.builder import Builder, Value
from tilewright.dialects import nvgpu
from tilewright.dialects.gpu import Role
from tilewright.formats.dtypes import Array
from tilewright.isa.nvidia.mma_sync import LANES, LANES_PER_ROW, TILE_ROWS, in_tiles
from tilewright.transforms.gpu.vector_to_gpu.fragments import Fragment

Cell: TypeAlias = tuple[int, int]  # its row and column in the grid
# For each cell, a vector with a row for each of several cells, and this one's row.
Registers: TypeAlias = Mapping[Cell, tuple[Value, int]]


class Grid(NamedTuple):
    shape: tuple[int, ...]  # of the matrix
    role: Role
    run: int

    @classmethod
    def of(cls, fragment: Fragment) -> "Grid":
        role, factor = fragment.form.role, fragment.form.factor
        run = 2 if factor is None else nvgpu.elements_per_register(factor)
        return cls(fragment.shape, role, run)

    @property
    def run_axis(self) -> int:
        """A lane's runs go along K in the factors, and along the rows of an accumulator."""
        return 0 if self.role == Role.B else 1

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return (TILE_ROWS, LANES_PER_ROW * self.run)[:: 1 if self.run_axis else -1]

    def in_cells(self, sizes: Sequence[int]) -> Cell:
        return sizes[0] // self.cell_shape[0], sizes[1] // self.cell_shape[1]

    def fits_cells(self, sizes: Sequence[int]) -> bool:
        return not (sizes[0] % self.cell_shape[0] or sizes[1] % self.cell_shape[1])

    def coordinates(self, cells: Sequence[Cell]) -> list[Array]:
        """The rows and the columns, each [lanes, elements], of what the lanes hold of the cells."""
        in_cell = in_tiles(TILE_ROWS, self.run)(*np.indices((LANES, self.run)))
        axes = zip(in_cell[:: 1 if self.run_axis else -1], self.cell_shape, strict=True)
        return [
            np.hstack([within + cell[axis] * size for cell in cells])
            for axis, (within, size) in enumerate(axes)
        ]

    def blocks(self, down: int, across: int) -> Iterator[list[Cell]]:
        """The grid in blocks of this many cells, or fewer at its edges."""
        rows, columns = self.in_cells(self.shape)
        for row, column in product(range(0, rows, down), range(0, columns, across)):
            yield block((row, column), (min(down, rows - row), min(across, columns - column)))

    def operands(self) -> Iterator[list[Cell]]:
        """The blocks that the largest instructions take."""
        return self.blocks(2, 2 if self.role == Role.A else 1)


def block(first: Cell, size: Cell) -> list[Cell]:
    """Down and then across, which is the order of an instruction's registers."""
    return [(first[0] + i, first[1] + j) for j in range(size[1]) for i in range(size[0])]


def held_in(value: Value, cells: Sequence[Cell]) -> dict[Cell, tuple[Value, int]]:
    return {cell: (value, row) for row, cell in enumerate(cells)}


def gathered(registers: Registers, cells: Sequence[Cell], b: Builder) -> Value:
    """One vector, with a row for each of these cells."""
    places = [registers[cell] for cell in cells]
    source, start = places[0]
    if places != [(source, start + i) for i in range(len(cells))]:
        return b.stack([b.extract(*place) for place in places])
    return b.tile(source, (start, 0), (len(cells), source.shape[1]))
