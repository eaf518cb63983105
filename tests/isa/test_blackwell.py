"""The block-scaled `mma.sync`, against CuTe's layouts in CUTLASS's `mma_traits_sm120.hpp`.

A layout is a shape and strides. The lane comes first, then the element, each with its fastest
digit first. They give a column-major position in A, in C, or in B's transpose.
"""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tilewright.isa.nvidia import blackwell

FACTORS = {
    32: {
        "a": ((4, 8, 4, 2, 2), (64, 1, 16, 8, 256)),
        "b": ((4, 8, 4, 2), (32, 1, 8, 128)),
    },
    64: {
        "a": ((4, 8, 8, 2, 2), (128, 1, 16, 8, 512)),
        "b": ((4, 8, 8, 2), (64, 1, 8, 256)),
    },
}
SUMS = (4, 8, 2, 2), (32, 1, 16, 8)

each_record = pytest.mark.parametrize("record", blackwell.INSTRUCTIONS, ids=lambda r: r.name)


def cute(shape, strides):
    """[lanes, elements]"""
    digits = np.unravel_index(np.arange(np.prod(shape)), shape, order="F")
    return np.dot(strides, digits).reshape(-1, 32).T


@each_record
def test_factors_and_sums_lie_as_in_cute(record):
    a, b, c = (record.layouts[role] for role in "abc")
    expected = FACTORS[record.shape[2]]
    assert_array_equal(a.rows + 16 * a.columns, cute(*expected["a"]))
    assert_array_equal(b.columns + 8 * b.rows, cute(*expected["b"]))
    assert_array_equal(c.rows + 16 * c.columns, cute(*SUMS))


@each_record
def test_scales_lie_as_in_cute(record):
    """`SFALayout` and `SFBLayout` give a lane the scale of every k, so one for each of a block."""
    a, b, k = record.layouts["scale_a"], record.layouts["scale_b"], record.shape[2]
    a_places, b_places = cute((2, 2, 8, k), (8, 0, 1, 16)), cute((4, 8, k), (0, 1, 8))
    assert_array_equal(a.rows.repeat(record.block, 1), a_places % 16)
    assert_array_equal(a.columns.repeat(record.block, 1), a_places // 16 // record.block)
    assert_array_equal(b.columns.repeat(record.block, 1), b_places % 8)
    assert_array_equal(b.rows.repeat(record.block, 1), b_places // 8 // record.block)


@each_record
def test_the_lanes_that_are_read_are_those_of_the_ptx_manual(record):
    """For thread-id 0: `%laneid` % 4 is 0 or 1 for A, and 0 for B."""
    for role, members in ("scale_a", {0, 1}), ("scale_b", {0}):
        layout = record.layouts[role]
        assert set(layout.lane.ravel() % 4) == members
        matrix = np.arange(layout.lane.size).reshape(layout.lane.shape)
        assert_array_equal(layout.to_matrix(layout.to_lanes(matrix)), matrix)
