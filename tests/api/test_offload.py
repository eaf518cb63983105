"""What `tw.linear` does for every target, shown on the emulated host."""

import pickle

import numpy as np
import pytest

import tilewright as tw
from tilewright.formats.dtypes import BF16

from support.float64 import assert_matches, normal, varied
from support.planes import random_weights


@pytest.mark.parametrize("activations", [None, "bf16", "mxfp6_e2m3"])
def test_the_emulated_host_gives_the_native_bits(activations):
    x, w, bias = normal(2, 35), tw.quantize(varied(5, 35), "fp8_e4m3"), normal(5)
    y = tw.linear(x, w, bias=bias, activations=activations, emulate=True)
    assert_matches(y, tw.quantize(x, activations or "f32").dequantize(), w, bias)
    np.testing.assert_array_equal(y, tw.linear(x, w, bias=bias, activations=activations))


@pytest.mark.parametrize("format, scales", [("q5_0", np.float16), ("int4_g32", BF16)])
def test_16_bit_scales_are_emulated(format, scales):
    x, w = normal(1, 32), random_weights(format, 5, 32, scales=normal(5, 1).astype(scales))
    assert_matches(tw.linear(x, w, emulate=True), x, w)


def test_an_empty_sum_is_the_bias():
    x, w = np.zeros((2, 0), "i1"), np.zeros((3, 0), "u1")
    assert tw.linear(x, w, bias=[1, 2, 3], emulate=True).tolist() == [[1, 2, 3]] * 2


def test_a_kernel_pickles():
    kernel = tw.kernel(weights="mxfp4", activations="bf16", shape=(1, 2, 3), bias=True, name="up")
    assert pickle.loads(pickle.dumps(kernel)).emit("manifest") == kernel.emit("manifest")
