"""The packed layout in which GPU kernels read the operands that they decode or scale by blocks.

A matrix is padded with zeros and cut into tiles, which are stored in row-major order. Within a
tile, the elements are in an order that puts those of one lane side by side.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from tilewright.formats.arrays import allocate, padded, row_chunks
from tilewright.formats.dtypes import U8, Array
from tilewright.formats.panels import PANEL, Panels, to_stream, unpack
from tilewright.formats.record import Format

WORD = np.dtype(np.uint32)


def is_tiled(format: Format) -> bool:
    """Otherwise an instruction takes its elements as they are, and they lie in row-major order."""
    return bool(format.block_planes) or (format.has_integer_elements and not format.is_integer)


@dataclass(frozen=True, eq=False)
class Tiling:
    """A tile's row and column are written as digits, and so is its place in memory.

    `Tiling({"r": 4}, {"a": 2, "b": 8}, "a r b")` stores the left half of a 4×16 tile first.
    """

    rows: Mapping[str, int]  # each digit's name and base, from the most significant down
    columns: Mapping[str, int]
    stored: str

    @property
    def shape(self) -> tuple[int, int]:
        return prod(self.rows.values()), prod(self.columns.values())

    @property
    def order(self) -> list[int]:
        """The permutation from a tiled matrix's digits in row-major order to the stored order."""
        names = ["tile_row", *self.rows, "tile_column", *self.columns]
        return [names.index(name) for name in ["tile_row", "tile_column", *self.stored.split()]]

    def digits(self, rows: int, columns: int) -> tuple[int, ...]:
        """The bases of a matrix of whole tiles, in row-major order."""
        down, across = rows // self.shape[0], columns // self.shape[1]
        return down, *self.rows.values(), across, *self.columns.values()

    def arrange(self, matrix: Array) -> Array:
        """One row for each row of tiles."""
        whole = padded(matrix, *self.shape)
        tiles = whole.reshape(self.digits(*whole.shape)).transpose(self.order)
        return tiles.reshape(len(tiles), prod(tiles.shape[1:]))


@dataclass(frozen=True)
class Packing:
    """A tile of either kind fills a multiple of 16 bytes."""

    elements: Tiling
    scales: Tiling  # of the matrix [rows, blocks], for every plane that has a number to a block

    def pack(self, source: Panels, format: Format) -> dict[str, Array]:
        """The elements, as a bit stream in words, and the block planes of `format`, by name.

        `format` is a variant that can hold the values of `source`.
        """
        n, k = source.shape
        height, width = self.elements.shape
        words_per_row = -(-k // width) * width * height * format.bits // 32
        words = allocate((-(-n // height), words_per_row), WORD)
        sides = {
            plane: allocate((n, format.blocks(k)), plane.type) for plane in format.block_planes
        }
        for rows in row_chunks(source.shape, max(height, PANEL)) if k else ():
            parts = unpack(source, rows)
            stream = to_stream(format.bits, self.elements.arrange(parts["elements"])).view(WORD)
            words[rows.start // height :][: len(stream)] = stream
            for plane, side in sides.items():
                side[rows] = parts.get(plane.name, plane.default)
        return {"elements": words} | {
            plane.name: self.scales.arrange(side.view(U8) if side.itemsize == 1 else side)
            for plane, side in sides.items()
        }
