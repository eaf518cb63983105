"""Where in memory each lane's elements lie, as offsets from a transfer's indices."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.formats.dtypes import Array


def memory_offsets(rank: int, axes: Sequence[int | None], coordinates: Sequence[Array]) -> Array:
    """[memref axes, ...] from [vector axes, ...]. A vector axis that follows None is broadcast."""
    offsets = np.zeros((rank, *coordinates[0].shape), np.int64)
    for axis, along in zip(axes, coordinates, strict=True):
        if axis is not None:
            offsets[axis] = along
    return offsets


class BitField(NamedTuple):
    """The term `(lane >> low) % 2**width * stride`."""

    low: int
    width: int
    stride: int


def bit_fields(by_lane: Array) -> list[BitField] | None:
    """Terms that add up to `by_lane[lane] - by_lane[0]`, if there are any such."""
    numbers, bits = by_lane - by_lane[0], np.arange(len(by_lane).bit_length() - 1)
    strides = numbers[1 << bits].tolist()
    if ((np.arange(len(numbers))[:, None] >> bits & 1) @ strides != numbers).any():
        return None
    fields, low = [], 0
    for bit in range(1, len(strides) + 1):
        if bit == len(strides) or strides[bit] != 2 * strides[bit - 1]:
            if strides[low]:
                fields.append(BitField(low, bit - low, strides[low]))
            low = bit
    return fields
