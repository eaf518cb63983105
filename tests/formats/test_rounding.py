"""The scale search against brute force, and GPTQ against its paper. Both oracles are float64."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright.formats import rounding
from tilewright.formats.catalog import MADE_FORMATS
from tilewright.formats.rounding import quantize_with_search

N, K = 20, 150  # the last block is short
RANDOM = np.random.default_rng(0)
W = (RANDOM.standard_t(5, (N, K)) * RANDOM.uniform(0.5, 2, (N, 1))).astype(np.float32)
X = RANDOM.normal(size=(400, K)) + RANDOM.normal(size=(400, 6)) @ RANDOM.normal(size=(6, K))
X *= RANDOM.uniform(0.2, 3, K)
H = X.T @ X
SCALED = [name for name, format in MADE_FORMATS.items() if not format.is_plain]


def every_value(dtype):
    with np.errstate(invalid="ignore"):
        codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=f"u{dtype.itemsize}")
        values = codes.view(dtype).astype(float)
    return np.unique(values[np.isfinite(values)])


def levels(w):
    """What the elements can stand for, before scaling."""
    if w.format.startswith("int4"):
        return np.arange(-8.0, 8)
    if w.elements.dtype == np.int8:
        return np.arange(-127.0, 128) / (64 if w.format == "mxint8" else 1)
    return every_value(w.elements.dtype)


def steps(w):
    """The scale of each weight."""
    if w.scales is None:
        return np.ones(w.shape)
    scales = w.scales.astype(float).reshape(len(w.scales), -1) * (w.global_scale or 1)
    block = K if w.scales.ndim == 1 else MADE_FORMATS[w.format].block
    return np.broadcast_to(scales.repeat(block, axis=1)[:, :K], w.shape)


def nearest(values, step, grid):
    return grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, values / step)] * step


def papers_gptq(w, hessian, step, grid):
    """Equations 2 and 3 of Frantar et al. 2022, with no Cholesky factor and no batching."""
    w, result = w.astype(float), np.empty(w.shape)
    inverse = np.linalg.inv(hessian + 0.01 * hessian.diagonal().mean() * np.eye(K))
    for q in np.argsort(-hessian.diagonal(), kind="stable"):
        result[:, q] = nearest(w[:, q], step[:, q], grid)
        w -= np.outer((w[:, q] - result[:, q]) / inverse[q, q], inverse[q])
        inverse -= np.outer(inverse[:, q], inverse[q]) / inverse[q, q]
    return result


def output_error(w):
    return np.square(X @ (w.dequantize() - W).T).sum()


@pytest.mark.parametrize("format", [name for name in MADE_FORMATS if name != "f32"])
def test_gptq_is_the_papers(format):
    w = quantize_with_search(W, format, H)
    expected = papers_gptq(W, H, steps(w), levels(w))
    # float32 may round a near tie the other way, and the rest of that row then differs.
    same_rows = np.isclose(w.dequantize(), expected, rtol=1e-6, atol=0).all(axis=1)
    assert same_rows.sum() >= (N // 2 if format == "f16" else N - 1)
    assert (w.format, w.g_idx) == (format, None)
    assert output_error(w) < 0.6 * output_error(tw.quantize(W, format))


def test_f32_is_exact():
    assert np.array_equal(quantize_with_search(W, "f32", H).dequantize(), W)


def block_errors(values, importance, block):
    return np.add.reduceat(np.square(values - W) * importance, np.arange(0, K, block), axis=1)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("format", "slack"), [("mxfp4", 1e-6), ("mxint8", 1e-6), ("nvfp4", 0.02)])
def test_the_search_beside_every_scale(format, slack, is_weighted):
    """nvfp4 has scales beyond the neighbours that are better yet, but seldom."""
    diagonal = H.diagonal() if is_weighted else np.ones(K)
    w = quantize_with_search(W, format, np.diag(diagonal) if is_weighted else None)
    importance, block = diagonal + 0.01 * diagonal.mean(), MADE_FORMATS[format].block
    scales = every_value(w.scales.dtype)
    tried = [nearest(W, s * (w.global_scale or 1), levels(w)) for s in scales[scales > 0]]
    least = np.min([block_errors(each, importance, block) for each in tried], axis=0)
    assert block_errors(w.dequantize(), importance, block).sum() <= least.sum() * (1 + slack)


@pytest.mark.parametrize("format", SCALED)
def test_the_search_rounds_to_nearest_and_makes_no_block_worse(format):
    w, plain = quantize_with_search(W, format), tw.quantize(W, format)
    assert np.allclose(w.dequantize(), nearest(W, steps(w), levels(w)), rtol=1e-6, atol=0)
    block = K if w.scales.ndim == 1 else MADE_FORMATS[format].block
    found, before = (block_errors(each.dequantize(), 1, block) for each in (w, plain))
    if format == "fp8_e4m3_b128":
        found, before = found.sum(axis=0), before.sum(axis=0)
    assert (found <= before * (1 + 1e-5)).all()
    assert found.sum() < before.sum() or format.startswith("mx")
    assert w.nbytes == plain.nbytes


@pytest.mark.parametrize("format", MADE_FORMATS)
def test_rows_with_nan_or_inf_are_as_quantize_has_them(format):
    matrix = W.copy()
    matrix[0, 3], matrix[1, 140], matrix[2] = np.nan, -np.inf, 0
    values = quantize_with_search(matrix, format, H).dequantize()
    assert np.array_equal(values[:3], tw.quantize(matrix, format).dequantize()[:3], equal_nan=True)
    assert np.isfinite(values[2:]).all()


@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "int4_g32", "fp8_e4m3"])
@pytest.mark.parametrize("largest", [1e-30, 3.3e38])
def test_magnitudes_whose_squares_do_not_fit(format, largest):
    factor = largest / float(abs(W).max())
    matrix = W.astype(float) * factor
    found, plain = quantize_with_search(matrix, format, H), tw.quantize(matrix, format)
    errors = [np.square(X @ (w.dequantize() - matrix).T).sum() for w in (found, plain)]
    assert errors[0] < errors[1]


def test_weights_of_dead_inputs_round_to_nearest():
    x = X[:3].copy()  # far fewer tokens than columns, too
    x[:, 30:70] = 0
    w = quantize_with_search(W, "nvfp4", (x.T @ x).astype(np.float32))
    expected = nearest(W, steps(w), levels(w))
    assert np.allclose(w.dequantize()[:, 30:70], expected[:, 30:70], rtol=1e-6, atol=0)


def test_many_rows_are_rounded_in_pieces(monkeypatch):
    matrix = np.tile(W, (30, 1))
    monkeypatch.setattr(rounding, "_GPTQ_ELEMENTS", 250 * K)
    for format in "nvfp4", "fp8_e4m3_b128":
        values = quantize_with_search(matrix, format, H).dequantize()
        errors = np.square(X @ (values - matrix).T).sum(axis=0).reshape(-1, N).sum(axis=1)
        assert (errors < 0.6 * output_error(tw.quantize(W, format))).all()


@pytest.mark.parametrize("shape", [(0, 32), (4, 0)])
def test_empty_matrices(shape):
    assert quantize_with_search(np.zeros(shape), "nvfp4").shape == shape
