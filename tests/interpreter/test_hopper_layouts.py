"""`wgmma`'s registers, descriptors and swizzles, against NVIDIA's own statements of them.

A CuTe layout is a shape and strides: a number's digits, fastest first, times the strides.
"""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tilewright.isa.nvidia import hopper
from tilewright.isa.nvidia.descriptors import Descriptor

LBO, SBO, START = 2048, 4096, 1024


def cute(shape, strides):
    return np.dot(strides, np.unravel_index(np.arange(np.prod(shape)), shape, order="F"))


def test_registers_are_those_of_cutlass():
    """`CLayout_64xN`, `ALayout_64x16` and `ALayout_64x32` in `mma_traits_sm90_gmma.hpp`."""
    a_layouts = {
        16: ((4, 8, 4, 2, 2, 2), (128, 1, 16, 64, 8, 512)),
        32: ((4, 8, 4, 4, 2, 2), (256, 1, 16, 64, 8, 1024)),
    }
    for record in hopper.instructions():
        _, n, k = record.shape
        expected = {"a": a_layouts[k], "c": ((4, 8, 4, 2, 2, n // 8), (128, 1, 16, 64, 8, 512))}
        for role, layout in record.layouts.items():
            positions = cute(*expected[role]).reshape(-1, 128).T
            assert_array_equal(layout.rows + 64 * layout.columns, positions, record.name)


def swizzle(bits, addresses):
    """CuTe's `Swizzle<bits, 4, 3>`."""
    return addresses ^ (addresses & (2**bits - 1) << 7) >> 3


# The PTX manual's canonical layouts for elements of a byte (T = 16): the mode's code, the
# swizzle's bits, and the strides of ((8, m), (T, 2)) and of ((T, 2^bits, m), (8, k)).
CANONICAL = [
    (0, 0, (16, SBO, 1, LBO), (1, 16, SBO, 16, LBO)),
    (3, 1, (32, SBO, 1, 16), (1, 16, LBO, 32, SBO)),
    (2, 2, (64, SBO, 1, 16), (1, 16, LBO, 64, SBO)),
    (1, 3, (128, SBO, 1, 16), (1, 16, LBO, 128, SBO)),
]


@pytest.mark.parametrize(("code", "bits", "k_major", "mn_major"), CANONICAL)
def test_descriptors_are_those_of_the_ptx_manual(code, bits, k_major, mn_major):
    word = START >> 4 | LBO >> 4 << 16 | SBO >> 4 << 32 | code << 62
    descriptor = Descriptor.from_bits(word)
    assert descriptor.bits == word
    expected = swizzle(bits, START + cute((8, 3, 16, 2), k_major))
    assert_array_equal(descriptor.addresses(24, 32).ravel("F"), expected)
    expected = swizzle(bits, START + cute((16, 2**bits, 3, 8, 2), mn_major))
    assert_array_equal(descriptor.mn_major_addresses(16, 3 * 16 * 2**bits).ravel(), expected)
