"""When NVIDIA's `ldmatrix` can load a fragment, and from which addresses.

It loads up to four tiles of 8 rows of 16 bytes from shared memory, each into one register of every
lane. Each eight lanes give the addresses of one tile's rows. It transposes only 16-bit elements.
"""

from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import BoolAttr, IntegerAttr, i32

from tilewright.builder import Builder, Value
from tilewright.dialects import nvgpu
from tilewright.formats.dtypes import Array
from tilewright.ir import types
from tilewright.ir.layouts import is_workgroup_memory
from tilewright.isa.nvidia.mma_sync import LANES, LANES_PER_ROW, TILE_ROWS

MAX_TILES, ROW_BYTES = 4, 16


class LdMatrix(NamedTuple):
    memory: Value
    rows: Array  # [axes, tiles, rows]: the offsets at which they start
    per_register: int  # elements
    transposed: bool

    def offsets(self, first: int, tiles: int) -> Array:
        """[axes, lanes]: the row that each lane names, to load these tiles."""
        lane = np.arange(LANES)
        return self.rows[:, first + lane // TILE_ROWS % tiles, lane % TILE_ROWS]

    def emit(self, b: Builder, indices: list[Value], tiles: int) -> Value:
        return b.value(
            nvgpu.LdMatrixOp.name,
            [self.memory, *indices],
            types.vector(self.memory.element, tiles, self.per_register),
            numTiles=IntegerAttr(tiles, i32),
            transpose=BoolAttr.from_bool(self.transposed),
        )


def match_ldmatrix(memory: Value, offsets: Array, bits: int) -> LdMatrix | None:
    """For offsets [axes, lanes, elements] of elements that take `bits` each.

    It is for the caller to know that the memref's last stride is 1, and that rows are aligned.
    """
    axes, per_register = len(offsets), 32 // bits
    if not is_workgroup_memory(memory.ssa.type) or bits > 32 or offsets.shape[2] % per_register:
        return None
    width = LANES_PER_ROW * per_register
    by_register = offsets.reshape(axes, TILE_ROWS, LANES_PER_ROW, -1, per_register)
    tiles = np.moveaxis(by_register, 3, 1).reshape(axes, -1, TILE_ROWS, width)
    for transposed in (False, True) if bits == 16 else (False,):
        rows = tiles.swapaxes(2, 3) if transposed else tiles
        from_start = rows - rows[..., :1]
        if not from_start[:-1].any() and (from_start[-1] == np.arange(width)).all():
            return LdMatrix(memory, rows[..., 0], per_register, transposed)
    return None
