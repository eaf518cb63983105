"""Factors that `wgmma` reads from shared memory itself.

Following each element back through the ops that move it gives the byte at which it lies. If
some descriptor names just those bytes, it takes the place of the read and of those ops.
"""

import numpy as np
from xdsl.dialects.builtin import MemRefType, i64
from xdsl.ir import SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects.vector import TransferReadOp
from tilewright.formats.dtypes import Array
from tilewright.ir.diagnostics import IRError
from tilewright.ir.layouts import is_workgroup_memory
from tilewright.isa.nvidia.descriptors import CHUNK, ROWS, Descriptor
from tilewright.transforms.gpu.distribution.accesses import Access, window_of
from tilewright.transforms.gpu.distribution.fragments import Table
from tilewright.transforms.gpu.distribution.lane_numbers import LaneNumbers
from tilewright.transforms.matrix.moves import before_moves


def shared_read(value: SSAValue) -> TransferReadOp | None:
    """The read from shared memory whose elements this value holds unchanged, if there is one."""
    op = before_moves(value, np.zeros(0, int))[0].owner
    if not isinstance(op, TransferReadOp) or not isinstance(op.source.type, MemRefType):
        return None
    return op if is_workgroup_memory(op.source.type) else None


def descriptors(b: Builder, lanes: LaneNumbers, value: SSAValue, tiles: Table) -> list[Value]:
    """One for each of `tiles` [rows, tiles, k]. The read must start where a swizzle does.

    Nothing may write to its memory before the contract.
    """
    read = shared_read(value)
    window = window_of(read)
    assert read is not None and window is not None
    access = Access(b, lanes, window, before_moves(value, tiles)[1], is_aligned=True)
    addresses = access.addresses(access.offsets).reshape(tiles.shape)
    found = [_describe(tile, access.size) for tile in addresses.swapaxes(0, 1)]
    start = (access.first_address() // CHUNK).cast("index_castui", i64)
    if None in found or window.edges or window.masks:
        raise IRError(read, "no descriptor says how this tile lies in shared memory")
    return [start + each.bits for each in found if each is not None]


def _describe(addresses: Array, size: int) -> Descriptor | None:
    rows, depth = addresses.shape
    start = int(addresses[0, 0])
    for row_bytes in 128, 64, 32:
        stride = int(addresses[ROWS, 0]) - start if rows > ROWS else ROWS * row_bytes
        candidate = Descriptor(start, CHUNK, stride, row_bytes)
        if np.array_equal(candidate.addresses(rows, depth * size)[:, ::size], addresses):
            return candidate
    return None
