"""The bound of `--verify` for epilogues, narrow outputs and weights with a minimum."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.checker.accuracy import compare_with_float64
from tilewright.formats.weights import panels_of, plain_weights

from support.epilogues import FUNCTIONS, OUTPUTS
from support.float64 import normal
from support.planes import WITH_PLANES, random_weights


def matches(x, w, y, **options):
    w = w if isinstance(w, tw.Weights) else plain_weights(w, "w")
    return compare_with_float64(x, panels_of(w), y, **options).matches


@pytest.mark.parametrize("out_dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("epilogue", FUNCTIONS)
def test_the_rounded_result_matches_and_no_other(epilogue, out_dtype):
    x, w = normal(9, 4), normal(50, 4)
    sums = x.astype(np.float64) @ w.T
    results = {name: f(sums).astype(OUTPUTS[out_dtype]) for name, f in FUNCTIONS.items()}
    for name, y in results.items():
        assert matches(x, w, y, epilogue=epilogue) == (name == epilogue)
    y = results[epilogue]
    y.view(f"u{y.itemsize}").flat[sums.argmax()] += 100 if out_dtype == "f32" else 2
    assert not matches(x, w, y, epilogue=epilogue)


@pytest.mark.parametrize(
    "sum, epilogue, right, wrong",
    [
        (7e4, None, np.inf, -np.inf),
        (7e4, "silu", np.inf, 65504),
        (6e4, "gelu", 6e4, np.inf),
        (1e-9, None, 0, 1e-7),
        (-np.inf, "relu", 0, np.nan),
        (-np.inf, "silu", np.nan, 0),
        (np.nan, "relu", np.nan, 0),
    ],
)
def test_the_ends_of_f16(sum, epilogue, right, wrong):
    x, w = np.float32([[sum]]), np.float32([[1]])
    assert matches(x, w, np.float16([[right]]), epilogue=epilogue)
    assert not matches(x, w, np.float16([[wrong]]), epilogue=epilogue)


def test_integer_sums():
    x, w = np.full((1, 1041), 127, np.int8), np.int8([[127], [-127]]).repeat(1041, 1)
    total = 127 * 127 * 1041  # which float32 rounds
    assert matches(x, w, np.int32([[total, 0]]), epilogue="relu")
    assert not matches(x, w, np.int32([[total + 1, 0]]), epilogue="relu")
    assert matches(x, w, np.float32([[total, -total]]))
    assert not matches(x, w, np.float32([[total + 4, -total]]))


def test_a_minimum_that_cancels_the_codes():
    """Every weight is 0, but the integer kernel rounds two large sums."""
    planes = {
        "elements": np.full((16, 256), 7, np.uint8),
        "scales": np.full((16, 8), 9, np.uint8),
        "mins": np.full((16, 8), 63, np.uint8),
        "super_scales": np.full((16, 1), 0.3, np.float16),
        "super_mins": np.full((16, 1), 0.3, np.float16),
    }
    w, x = tw.Weights.from_parts("q4_k", **planes), normal(1, 256)
    y, x = tw.linear(x, w, activations="int8_g32"), tw.quantize(x, "int8_g32").dequantize()
    assert not w.dequantize().any()
    assert matches(x, w, y, quantizes_x=True)
    assert not matches(x, w, y + 1, quantizes_x=True)
    assert not matches(x, w, y + 1e-3)


@pytest.mark.parametrize("format", WITH_PLANES)
def test_every_format_can_pass_and_fail(format):
    x, w = normal(2, 256), random_weights(format, 130, 256)
    y = (x.astype(np.float64) @ w.dequantize().T).astype(np.float32)
    for quantizes_x in False, True:
        assert matches(x, w, y, quantizes_x=quantizes_x)
        assert not matches(x, w, y * np.float32(1.01), quantizes_x=quantizes_x)
