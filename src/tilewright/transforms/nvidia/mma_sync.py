"""`mma.sync` and `ldmatrix`, for spreading contracts over a warp."""

import numpy as np
from xdsl.dialects.builtin import BoolAttr, IntegerAttr, i32

from tilewright.dialects import nvgpu
from tilewright.ir import types
from tilewright.ir.layouts import is_workgroup_memory
from tilewright.isa.nvidia import blackwell
from tilewright.isa.nvidia.mma_sync import INSTRUCTIONS, LANES, LANES_PER_ROW, TILE_ROWS
from tilewright.transforms.gpu.distribution.accesses import Access
from tilewright.transforms.gpu.distribution.shares import Share, whole
from tilewright.transforms.gpu.distribution.unit import MatrixUnit
from tilewright.transforms.nvidia.nvvm_products import mma_sync

_TILES_AT_ONCE = 4
_ROW_BYTES = 16


def tensor_cores(chip: str) -> MatrixUnit:
    instructions = [each for each in (*blackwell.INSTRUCTIONS, *INSTRUCTIONS) if chip in each.chips]
    return MatrixUnit(instructions, mma_sync, _load_matrices)


def _load_matrices(access: Access) -> Share | None:
    """If each register is its lane's part of a tile of 8 rows of 16 bytes, in shared memory."""
    b, memory, per_register = access.b, access.memory, 4 // access.size
    axes, _, columns = access.offsets.shape
    if not is_workgroup_memory(memory.ssa.type) or not per_register or columns % per_register:
        return None
    # [axes, row of a tile, lane of the row, register, element]
    offsets = access.offsets.reshape(axes, TILE_ROWS, LANES_PER_ROW, -1, per_register)
    starts = offsets[:, :, :1, :, :1]
    along = np.arange(LANES_PER_ROW * per_register).reshape(LANES_PER_ROW, 1, per_register)
    if (
        (offsets[:-1] != starts[:-1]).any()
        or (offsets[-1] != starts[-1] + along).any()
        or not access.is_contiguous
        or access.alignment(starts) < _ROW_BYTES
    ):
        return None
    registers, lane = offsets.shape[3], np.arange(LANES)
    tiles = int(np.gcd(registers, _TILES_AT_ONCE))
    share: Share = []
    for first in range(0, registers, tiles):
        at = access.indices(starts[:, lane % TILE_ROWS, 0, first + lane // TILE_ROWS % tiles, 0])
        loaded = b.value(
            nvgpu.LdMatrixOp.name,
            [memory, *at],
            types.vector(memory.element, tiles, per_register),
            transpose=BoolAttr.from_bool(False),
            numTiles=IntegerAttr(tiles, i32),
        )
        share += whole(b.reshape(loaded, tiles * per_register))
    return share
