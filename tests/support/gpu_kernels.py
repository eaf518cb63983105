"""A GPU kernel in the emulator, against float64 or int64."""

import numpy as np

import tilewright as tw
from tilewright.formats.catalog import FORMATS

from support.float64 import assert_matches, normal, varied


def check(target, weights, activations, m, n, k):
    options = {"target": target, "emulate": True}
    if weights in ("i8", "u8"):
        rng, dtype = np.random.default_rng(k), FORMATS[weights].element
        x, w = (rng.integers(0, 256, (rows, k)).astype(dtype) for rows in (m, n))
        bias = rng.integers(-(2**31), 2**31, n)  # near enough to the ends that some sums wrap
        expected = (x.astype("i8") @ w.astype("i8").T + bias).astype("i4")
        np.testing.assert_array_equal(tw.linear(x, w, bias=bias, **options), expected, strict=True)
        return
    x = normal(m, k) if FORMATS[activations].block_scale is None else varied(m, k, seed=1)
    w, bias = tw.quantize(varied(n, k), weights), normal(n)
    y = tw.linear(x, w, bias=bias, activations=activations, **options)
    assert_matches(y, tw.quantize(x, activations).dequantize(), w, bias)


def hard_rows():
    """Of 64 values: plain, zero, tiny, huge, and with an inf or a NaN."""
    x = normal(7, 64) * np.float32([1, 0, 1e-41, 1e-36, 1e33, 1, 1])[:, None]
    x[5, 3], x[6, 60] = -np.inf, np.nan
    return x
