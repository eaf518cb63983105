"""`epilogue=` and `out_dtype=` of `tw.linear` and `tw.kernel`."""

import json
import math
import pickle
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tilewright.runtime.epilogues import EPILOGUE_NAMES

from support import oracles
from support.epilogues import FUNCTIONS, OUTPUTS, assert_finished
from support.float64 import normal
from support.planes import random_weights, shuffled_groups

N, K = 37, 70
SILU = {"epilogue": "silu", "out_dtype": "bf16"}


def applied(epilogue, values, out_dtype=None, **options):
    """To each of these sums."""
    x, w = np.ones((1, 0), np.float32), np.ones((len(values), 0), np.float32)
    return tw.linear(x, w, bias=values, epilogue=epilogue, out_dtype=out_dtype, **options)[0]


@pytest.mark.first_tier("*-f32")
@pytest.mark.parametrize(
    "epilogue, out_dtype", list(product(EPILOGUE_NAMES, ["f32", "f16", "bf16"]))
)
def test_every_epilogue_and_output(epilogue, out_dtype):
    x, w, bias = normal(1, K), normal(N, K), normal(N)
    bias[:7] = np.nan, np.inf, -np.inf, 3e38, -3e38, 7e4, -1e20
    y = tw.linear(x, w, bias=bias, epilogue=epilogue, out_dtype=out_dtype)
    assert_finished(y, x, w, bias, epilogue, out_dtype)


def errors_in_ulps(epilogue, s):
    """Against formulas in which nothing cancels."""
    x = s.astype(np.float64)
    with np.errstate(over="ignore"):
        exact = {
            "gelu": lambda: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
            "gelu_tanh": lambda: x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
            "silu": lambda: x / (1 + np.exp(-x)),
        }[epilogue]()
    error = np.abs(applied(epilogue, s) - exact)
    return np.where(error < 3e-37, 0, error / np.spacing(np.abs(exact).astype(np.float32))), error


@pytest.mark.parametrize(
    "epilogue, most, growth", [("gelu", 4, 2), ("gelu_tanh", 2, 2), ("silu", 2.3, 0)]
)
def test_the_stated_accuracy(epilogue, most, growth):
    sizes = np.concatenate([np.linspace(0, 14, 50_000), np.geomspace(1e-30, 200, 20_000)])
    s = np.concatenate([sizes, -sizes]).astype(np.float32)
    ulps, error = errors_in_ulps(epilogue, s)
    assert (ulps <= most + growth * s.clip(None, 0) ** 2).all()
    assert (error <= 2.4 * 2.0**-24 * np.abs(s)).all()


@pytest.mark.first_tier("F-9", "converted-1")
@pytest.mark.parametrize("m", [1, 9])
@pytest.mark.parametrize("kind", ["C", "F", "converted", "mxint8", "g_idx", "q4_k"])
def test_every_kind_of_weights(kind, m):
    n, k = (2100, 64) if kind == "converted" else (N, 256)
    x, matrix, bias = normal(m, k), normal(n, k), normal(n)
    w = {
        "C": lambda: matrix,
        "F": lambda: np.asfortranarray(matrix),
        "converted": lambda: matrix.astype(np.float64),
        "mxint8": lambda: tw.quantize(matrix, "mxint8"),
        "g_idx": lambda: random_weights("int4_g32", n, k, g_idx=shuffled_groups(k, 32)),
        "q4_k": lambda: random_weights("q4_k", n, k),
    }[kind]()
    activations = "int8_g32" if kind in ("mxint8", "q4_k") else "f32"
    y = tw.linear(x, w, bias=bias, activations=activations, **SILU)
    assert_finished(y, tw.quantize(x, activations).dequantize(), w, bias, *SILU.values())


@pytest.mark.first_tier("relu-None-*")
@pytest.mark.parametrize(
    "epilogue, out_dtype, expected",
    [("relu", None, "i32"), ("relu", "f16", "f16"), (None, "f32", "f32"), ("gelu", None, "f32")],
)
def test_integer_products(epilogue, out_dtype, expected):
    x, w = ((normal(rows, K) * 40).astype(np.int8) for rows in (3, N))
    bias = np.arange(N, dtype=np.int32) - 2**30 * (np.arange(N, dtype=np.int32) % 3 - 1)
    y = tw.linear(x, w, bias=bias, epilogue=epilogue, out_dtype=out_dtype)
    assert_finished(y, x, w, bias, epilogue, expected)


@pytest.mark.parametrize("m, order", [(1, "C"), (9, "F")])
def test_a_sum_that_overflows_is_summed_again_first(m, order):
    x = np.tile(np.float32([-3e38] * 300 + [3e38] * 301), (m, 1))
    w, bias = np.ones((N, 601), np.float32, order), np.zeros(N)
    assert_allclose(tw.linear(x, w, bias=bias, **SILU).astype(np.float32), 3e38, rtol=2**-8)


@pytest.mark.exhaustive
def test_a_sum_of_blocks_that_overflows_is_summed_again_first():
    x, w = np.ldexp(normal(3, K), 125), tw.quantize(np.ldexp(normal(N, K), -20), "mxfp4")
    y = tw.linear(x, w, activations="mxint8", **SILU)
    assert_finished(y, tw.quantize(x, "mxint8").dequantize(), w, None, *SILU.values())


def test_threads_give_the_same_bits():
    x, w, bias = normal(70, 400), np.asfortranarray(normal(333, 400)), normal(333)
    one, *others = (tw.linear(x, w, bias=bias, threads=count, **SILU) for count in (1, 2, 3))
    assert all(each.tobytes() == one.tobytes() for each in others)


def test_out_and_tensors():
    torch = pytest.importorskip("torch")
    x, w, bias = normal(1, 1, K).astype(ml_dtypes.bfloat16), normal(N, K), normal(N)
    out = np.empty((1, 1, N), ml_dtypes.bfloat16)
    assert tw.linear(x, w, bias=bias, out=out, **SILU) is out
    assert_finished(out, x, w, bias, *SILU.values())
    tensor = torch.tensor(x.astype(np.float32)).bfloat16()
    options = {"bias": bias, "epilogue": "SiLU", "out_dtype": torch.bfloat16}
    for given in None, torch.empty(1, 1, N, dtype=torch.bfloat16):
        y = tw.linear(tensor, w, out=given, **options)
        assert y.dtype == torch.bfloat16
        assert_array_equal(y.float().numpy(), out.astype(np.float32))


@pytest.mark.parametrize("name", ["f16", "bf16", "f32"])
def test_spellings_of_out_dtype(name):
    dtype = np.dtype(OUTPUTS[name])
    for spelling in name.upper(), dtype, dtype.type, dtype.name:
        assert tw.linear(normal(0, K), normal(N, K), out_dtype=spelling).dtype == dtype


@pytest.mark.first_tier("sme-*")
@pytest.mark.parametrize(
    "target, dtype, epilogue, out_dtype",
    [
        ("host", np.float32, "gelu", "bf16"),
        ("host", np.int8, "silu", "f16"),
        ("sme", np.float16, "gelu_tanh", "bf16"),
        ("sme2", np.int8, "relu", "i32"),
        ("sme2", np.float32, "gelu", "f16"),
    ],
)
def test_emulated(target, dtype, epilogue, out_dtype):
    x, w = ((normal(rows, 9) * 3).astype(dtype) for rows in (10, N))
    y = tw.linear(x, w, epilogue=epilogue, out_dtype=out_dtype, target=target, emulate=True)
    assert_finished(y, x, w, None, epilogue, out_dtype)


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", ["host", "sme"])
def test_emulated_epilogues_have_the_bits_of_machine_code(target):
    s = np.append(np.linspace(-15, 9, 60), [np.inf, -np.inf, np.nan]).astype(np.float32)
    assert_array_equal(applied("gelu", s, target=target, emulate=True), applied("gelu", s))


@pytest.mark.parametrize(
    "dtype, options, message",
    [
        ("f4", {"epilogue": "swish"}, "unknown epilogue 'swish': choose from relu, gelu"),
        ("f4", {"epilogue": FUNCTIONS["relu"]}, "unknown epilogue"),
        ("f4", {"epilogue": ["relu"]}, "unknown epilogue"),
        ("f4", {"out_dtype": np.float64}, "unknown out_dtype 'float64': choose from f32, f16"),
        ("f4", {"out_dtype": "i32"}, "cannot be i32: these products are summed in floats"),
        ("i1", {"out_dtype": "i32", "epilogue": "gelu"}, "cannot be i32: gelu gives floats"),
        ("f4", {"out_dtype": "f16", "out": np.empty((2, 2), "f4")}, "out must be float16"),
    ],
)
def test_refusals(dtype, options, message):
    with pytest.raises(tw.Error, match=message):
        tw.linear(np.ones((2, 2), dtype), np.ones((2, 2), dtype), **options)


@pytest.mark.parametrize("target", ["host", "sme"])
def test_a_kernel_describes_its_epilogue(target):
    plain, kernel = (tw.kernel(target, weights="f16", bias=True, **each) for each in ({}, SILU))
    manifest = json.loads(kernel.emit("manifest"))
    (y,) = (each for each in manifest["arguments"] if each["name"] == "y")
    assert (manifest["epilogue"], y["dtype"]) == ("silu", "bfloat16")
    assert manifest["workspace"] > json.loads(plain.emit("manifest"))["workspace"]
    header = kernel.emit("header")
    assert "silu(x @ w.T + bias) as bfloat16" in header and "uint16_t *y" in header
    assert f"WORKSPACE_BYTES {manifest['workspace']}" in header
    assert "silu as bfloat16" in repr(kernel)


@pytest.mark.parametrize(
    "weights, options", [("f16", SILU), ("f16", {"out_dtype": "f16"}), ("i8", {"epilogue": "relu"})]
)
def test_a_kernel_keeps_its_epilogue_in_a_pickle(weights, options):
    kernel = tw.kernel(weights=weights, **options)
    assert pickle.loads(pickle.dumps(kernel)).emit("header") == kernel.emit("header")


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", ["host", "sme"])
def test_emitted_kernels_are_valid_and_need_no_library(target, tmp_path):
    kernel = tw.kernel(target, weights="f16", shape=(3, N, K), epilogue="gelu", out_dtype="bf16")
    before, after = kernel.emit("mlir"), kernel.emit("mlir", stage="expand-float-truncations")
    assert "math.erfc" in oracles.mlir_opt(before)
    assert "math.erfc" not in oracles.mlir_opt(after)
    assert "fdiv" in kernel.emit("llvm") and "div" in kernel.emit("asm")
    (tmp_path / "k.o").write_bytes(kernel.emit("obj"))
    oracles.run("ld.lld-22", "--entry=linear", tmp_path / "k.o", "-o", tmp_path / "k")
