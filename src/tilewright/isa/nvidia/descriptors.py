"""How TMA lays a tile out in shared memory, and how a descriptor tells `wgmma` where it is."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from tilewright.formats.dtypes import Array

CHUNK = 16  # bytes that stay together
ROWS = 8  # after which a swizzle repeats

_MODES = {CHUNK: 0, 128: 1, 64: 2, 32: 3}  # by the bytes of a row. Rows of one chunk: no swizzle
_FIELD = (1 << 14) - 1
BASE_OFFSET = 7 << 49  # the bits for a tile that does not start where its swizzle repeats

Addresses = TypeVar("Addresses", int, Array)


def swizzled(address: Addresses, row_bytes: int) -> Addresses:
    """Where a byte really lies. Chunks trade places in their row, so that a column is in all banks.

    It works on whole addresses, so a tile must start at a multiple of `ROWS * row_bytes`.
    """
    moved: Addresses = address ^ (address >> 3 & row_bytes - CHUNK)
    return moved


@dataclass(frozen=True)
class Descriptor:
    """Where a factor of `wgmma` lies. All fields are in bytes."""

    start: int
    leading: int  # without a swizzle, from one chunk of a row to the next
    stride: int  # from eight rows to the next eight
    row_bytes: int

    @property
    def bits(self) -> int:
        start, leading, stride = (
            each // CHUNK & _FIELD for each in (self.start, self.leading, self.stride)
        )
        return start | leading << 16 | stride << 32 | _MODES[self.row_bytes] << 62

    @classmethod
    def from_bits(cls, bits: int) -> "Descriptor":
        start, leading, stride = ((bits >> shift & _FIELD) * CHUNK for shift in (0, 16, 32))
        return cls(start, leading, stride, list(_MODES)[bits >> 62 & 3])

    def addresses(self, rows: int, depth_bytes: int) -> Array:
        """[rows, depth_bytes], for a factor whose rows run along K."""
        row, byte = np.indices((rows, depth_bytes), sparse=True)
        down = row // ROWS * self.stride + row % ROWS * self.row_bytes
        along = byte // self.row_bytes * self.leading + byte % self.row_bytes
        return swizzled(np.asarray(self.start + down + along), self.row_bytes)

    def mn_major_addresses(self, depth: int, width_bytes: int) -> Array:
        """[depth, width_bytes], for a factor whose rows run along M or N.

        With a swizzle, `leading` is from one run of `row_bytes` to the next. Without one, the two
        offsets trade roles.
        """
        if self.row_bytes > CHUNK:
            return self.addresses(depth, width_bytes)
        return replace(self, leading=self.stride, stride=self.leading).addresses(depth, width_bytes)
