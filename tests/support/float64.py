"""The float64 oracle for linear layers."""

import numpy as np

import tilewright as tw


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def varied(*shape, seed=0):
    """Each run of 16 has a magnitude of its own, so that a scale from the wrong block shows."""
    *outer, k = shape
    powers = np.random.default_rng(seed).integers(-6, 6, (*outer, k // 16 + 1))
    return np.ldexp(normal(*shape, seed=seed), np.repeat(powers, 16, axis=-1)[..., :k])


@np.errstate(all="ignore")
def assert_matches(y, x, w, bias=0.0):
    x = np.asarray(x).astype(np.float32).astype(np.float64)
    w = w.dequantize() if isinstance(w, tw.Weights) else w.astype(np.float32)
    w, bias = w.astype(np.float64), np.asarray(bias, np.float64)
    expected = x @ w.T + bias
    assert (y.dtype, y.shape) == (np.float32, expected.shape)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(y[~finite], expected[~finite])
    magnitude = np.abs(x) @ np.abs(w).T + np.abs(bias)
    bound = 4 * max(w.shape[1], 1) * (2.0**-24 * magnitude + 2.0**-149)
    assert (np.abs(y - expected) <= bound)[finite].all()
    # The bound grows with K, and alone would let one lost product pass.
    assert (np.abs(y - expected) <= 3e-6 * magnitude + 2.0**-140)[finite].all()
