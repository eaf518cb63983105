"""The float64 oracle for layers with an epilogue."""

import math

import ml_dtypes
import numpy as np

import tilewright as tw

OUTPUTS = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "i32": np.int32}
FUNCTIONS = {  # as their papers write them
    None: lambda s: s,
    "relu": lambda s: np.maximum(s, 0),
    "gelu": lambda s: s * (1 + np.vectorize(math.erf, "d")(s / math.sqrt(2))) / 2,
    "gelu_tanh": lambda s: s * (1 + np.tanh(math.sqrt(2 / math.pi) * (s + 0.044715 * s**3))) / 2,
    "silu": lambda s: s / (1 + np.exp(-s)),
}


@np.errstate(all="ignore")
def assert_finished(y, x, w, bias, epilogue, out_dtype):
    """y is `epilogue(x @ w.T + bias)`, rounded to `out_dtype`."""
    x, bias = np.asarray(x), 0 if bias is None else bias
    if x.dtype.kind in "iu":
        w = w.elements if isinstance(w, tw.Weights) else w
        sums = (x.astype(np.int64) @ w.T + bias).astype(np.int32).astype(np.float64)
        magnitude = np.abs(sums) / 5
    else:
        w = w.dequantize() if isinstance(w, tw.Weights) else w
        x, w = x.astype(np.float64), w.astype(np.float64)
        sums, magnitude = x @ w.T + bias, np.abs(x) @ np.abs(w).T + np.abs(bias)
    expected, dtype = FUNCTIONS[epilogue](sums), OUTPUTS[out_dtype]
    assert (y.dtype, y.shape) == (dtype, expected.shape)
    if out_dtype == "i32":
        return np.testing.assert_array_equal(y, expected)
    # Rounding keeps order, so y lies between the rounded ends of the interval.
    slack = np.nan_to_num(3e-6 * magnitude, nan=0, posinf=0)
    low, high = ((expected + each).astype(dtype) for each in (-slack, slack))
    is_right = (low <= y) & (y <= high) | np.isnan(y) & np.isnan(expected)
    assert is_right.all(), (np.argwhere(~is_right)[:4], y[~is_right][:4], expected[~is_right][:4])
    return None
