import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tilewright.formats.dtypes import E2M1, E2M3, E3M2, E4M3, E5M2, E8M0, F16, float_info
from tilewright.formats.narrowing import narrowed, widened

# Every tie of every type, and the float32 on each side of it.
VALUES = ((np.arange(1 << 20, dtype=np.uint32) << 12) + np.uint32([[0], [1], [2**32 - 1]])).view(
    "f4"
)


def bits(array):
    return array.view(f"u{array.itemsize}")


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("element", [F16, E4M3, E5M2, E2M3, E3M2, E2M1], ids=str)
@np.errstate(all="ignore")
def test_narrowing_gives_the_bits_of_astype(element, saturate):
    values = VALUES if element == F16 else VALUES[:, ::64]
    largest = float(float_info(element).max)
    wanted = np.where(saturate & np.isfinite(values), values.clip(-largest, largest), values)
    actual = narrowed(values, element, saturate=saturate)
    assert np.array_equal(bits(actual), bits(wanted.astype(element)))


@pytest.mark.parametrize("element", [F16, E4M3, E8M0], ids=str)
def test_widening_gives_the_bits_of_astype(element):
    codes = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8).view(element).T
    assert_array_equal(bits(widened(codes)), bits(codes.astype(np.float32)))
