"""`mma.sync` and `ldmatrix`, for distributing contracts across a warp."""

from math import gcd

from tilewright.isa.nvidia import blackwell
from tilewright.isa.nvidia.mma_sync import INSTRUCTIONS
from tilewright.transforms.gpu.distribution.accesses import Access
from tilewright.transforms.gpu.distribution.fragments import Picks, whole
from tilewright.transforms.gpu.distribution.unit import MatrixUnit
from tilewright.transforms.gpu.lanes.ldmatrix import MAX_TILES, ROW_BYTES, match_ldmatrix
from tilewright.transforms.nvidia.nvvm_products import mma_sync


def tensor_cores(chip: str) -> MatrixUnit:
    instructions = [each for each in (*blackwell.INSTRUCTIONS, *INSTRUCTIONS) if chip in each.chips]
    return MatrixUnit(instructions, mma_sync, _load_matrices)


def _load_matrices(access: Access) -> Picks | None:
    if access.is_guarded or not access.is_aligned:
        return None
    b, ldmatrix = access.b, match_ldmatrix(access.memory, access.offsets, 8 * access.size)
    if ldmatrix is None or not access.is_contiguous or access.alignment(ldmatrix.rows) < ROW_BYTES:
        return None
    registers = ldmatrix.rows.shape[1]
    tiles = gcd(registers, MAX_TILES)
    picks: Picks = []
    for first in range(0, registers, tiles):
        loaded = ldmatrix.emit(b, access.indices(ldmatrix.offsets(first, tiles)), tiles)
        picks += whole(b.reshape(loaded, tiles * ldmatrix.per_register))
    return picks
