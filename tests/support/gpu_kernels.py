"""A GPU kernel against float64 or int64."""

import math
from dataclasses import replace
from itertools import accumulate, pairwise

import ml_dtypes
import numpy as np

import tilewright as tw
from tilewright.formats.catalog import FORMATS
from tilewright.formats.quantize import round_activations
from tilewright.formats.weights import panels_of
from tilewright.targets import emulation
from tilewright.targets.catalog import TARGETS, find_target

from support.epilogues import FUNCTIONS, OUTPUTS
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
    _assert_sums_match(target, y, x, w, bias, activations)
    return y


def small_operands(weights, m, n, k, seed=0):
    """x, w and a bias, whose sums lie where the epilogues bend."""
    if weights in ("i8", "u8"):
        rng, dtype = np.random.default_rng([seed, k]), FORMATS[weights].element
        x, w = (rng.integers(0, 3, (rows, k)).astype(dtype) for rows in (m, n))
        return x, w, rng.integers(-k - 3, -k + 4, n)
    w = tw.quantize(varied(n, k, seed=seed + 2) / (8 * math.sqrt(k + 1)), weights)
    return normal(m, k), w, normal(n, seed=seed)


def _assert_sums_match(target, y, x, w, bias, activations):
    if y.dtype == np.int32:
        np.testing.assert_array_equal(y, x.astype("f8") @ w.astype("f8").T + bias)
        return
    x, target = round_activations(x, FORMATS[activations]), find_target(target)
    if activations in target.short_sums and x.size:
        accuracy = target.accuracy(x, panels_of(w), y - bias, activations=activations)
        assert accuracy.matches and accuracy.relative_error < 2e-3, accuracy
    else:
        assert_matches(y, x, w, bias)


@np.errstate(over="ignore")
def _assert_is_epilogue_of(y, sums, epilogue, out_dtype):
    """y is the epilogue of these sums in float64, rounded once to `out_dtype`."""
    expected = FUNCTIONS[epilogue](sums.astype("f8"))
    assert (y.dtype, y.shape) == (OUTPUTS[out_dtype], sums.shape)
    if epilogue in (None, "relu"):
        np.testing.assert_array_equal(y.astype("f8"), expected.astype(y.dtype).astype("f8"))
    else:
        rounding = float(ml_dtypes.finfo(y.dtype).eps) / 2
        np.testing.assert_allclose(y.astype("f8"), expected, rtol=rounding + 2e-6, atol=2e-7)


def check_epilogue(target, weights, activations, sizes, epilogue, out_dtype, *, emulate=True):
    x, w, bias = small_operands(weights, *sizes)
    options = {"bias": bias, "activations": activations, "target": target, "emulate": emulate}
    sums = tw.linear(x, w, **options)
    _assert_sums_match(target, sums, x, w, bias, activations)
    y = tw.linear(x, w, epilogue=epilogue, out_dtype=out_dtype, **options)
    _assert_is_epilogue_of(y, sums, epilogue, out_dtype)


def check_groups(target, weights, activations, sizes, n, k, *, emulate=True, **finish):
    """`finish` is nothing, or an epilogue and an out_dtype."""
    operands = (small_operands(weights, sum(sizes), n, k, seed) for seed in range(len(sizes)))
    (x, *_), experts, biases = zip(*operands, strict=True)
    options = {"activations": activations, "target": target, "emulate": emulate}
    y = tw.grouped_linear(x, experts, sizes, bias=np.stack(biases), **options)
    rows = (slice(*ends) for ends in pairwise(accumulate(sizes, initial=0)))
    for some, w, bias in zip(rows, experts, biases, strict=True):
        _assert_sums_match(target, y[some], x[some], w, bias, activations)
    if finish:
        finished = tw.grouped_linear(x, experts, sizes, bias=np.stack(biases), **options, **finish)
        _assert_is_epilogue_of(finished, y, **finish)


def hard_rows():
    """Of 64 values: plain, zero, tiny, huge, and with an inf or a NaN."""
    x = normal(7, 64) * np.float32([1, 0, 1e-41, 1e-36, 1e33, 1, 1])[:, None]
    x[5, 3], x[6, 60] = -np.inf, np.nan
    return x


def recorded_launches(monkeypatch):
    """A list, to which each emulated launch is added."""
    found, launch = [], emulation.launch

    def record(function, given, how, **options):
        found.append(how)
        launch(function, given, how, **options)

    monkeypatch.setattr(emulation, "launch", record)
    return found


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
