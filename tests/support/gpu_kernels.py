"""A GPU kernel against float64 or int64."""

from dataclasses import replace

import numpy as np

import tilewright as tw
from tilewright.formats.catalog import FORMATS
from tilewright.formats.quantize import round_activations
from tilewright.formats.weights import panels_of
from tilewright.targets.catalog import TARGETS, find_target

from support.float64 import assert_matches, normal, varied


def check(target, weights, activations, m, n, k, *, emulate=True):
    """Gives the result."""
    options = {"target": target, "emulate": emulate}
    if weights in ("i8", "u8"):
        rng, dtype = np.random.default_rng(k), FORMATS[weights].element
        x, w = (rng.integers(0, 256, (rows, k)).astype(dtype) for rows in (m, n))
        bias = rng.integers(-(2**31), 2**31, n)  # near enough to the ends that some sums wrap
        expected = ((x.astype("f8") @ w.astype("f8").T).astype("i8") + bias).astype("i4")
        y = tw.linear(x, w, bias=bias, **options)
        np.testing.assert_array_equal(y, expected, strict=True)
        return y
    x = normal(m, k) if not FORMATS[activations].block_planes else varied(m, k, seed=1)
    w, bias = tw.quantize(varied(n, k), weights), normal(n)
    y = tw.linear(x, w, bias=bias, activations=activations, **options)
    x = round_activations(x, FORMATS[activations])
    if weights not in find_target(target).short_sums:
        assert_matches(y, x, w, bias)
    elif k:
        accuracy = find_target(target).accuracy(x, panels_of(w), y - bias)
        assert accuracy.matches and accuracy.relative_error < 2e-3, accuracy
    else:
        np.testing.assert_array_equal(y, np.broadcast_to(bias, y.shape))
    return y


def hard_rows():
    """Of 64 values: plain, zero, tiny, huge, and with an inf or a NaN."""
    x = normal(7, 64) * np.float32([1, 0, 1e-41, 1e-36, 1e33, 1, 1])[:, None]
    x[5, 3], x[6, 60] = -np.inf, np.nan
    return x


def with_schedule(monkeypatch, name="sm_90", index=0, **changes):
    """Names a target that always uses one of its schedules, with these changes."""
    target = find_target(name)

    def plan(spec):
        usual = target.convention.plan(spec)
        return replace(usual, schedules=[replace(usual.schedules[index], max_m=None, **changes)])

    convention = replace(target.convention, plan=plan)
    changed = replace(target, convention=convention, build=convention.build)
    monkeypatch.setitem(TARGETS, "changed", lambda: changed)
    return "changed"
