"""Packing on several threads gives the same weights, and the same errors."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.formats.workers import packing_on

from support.float64 import normal
from support.planes import contents


@pytest.mark.parametrize(
    "format", ["mxfp4", "nvfp4", "int4_g32", "fp8_e4m3", "fp8_e4m3_b128", "bf16"]
)
def test_threads_change_nothing(format):
    matrix = normal(3101, 1056)
    with packing_on(3):
        divided = tw.quantize(matrix, format)
    assert contents(divided) == contents(tw.quantize(matrix, format))


def test_an_error_in_a_thread_is_raised():
    codes = np.zeros((3101, 1056), np.uint8)
    codes[-1, -1] = 16
    with packing_on(3), pytest.raises(tw.Error, match="holds the code 16"):
        tw.Weights.from_parts("mxfp4", codes, np.zeros((3101, 33), np.uint8))
