"""`tw.grouped_linear` on the host, and emulated for CPUs."""

from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.runtime import host_kernel

from support.epilogues import assert_finished
from support.float64 import normal
from support.planes import random_weights, shuffled_groups

N, K = 37, 96


def looped(x, experts, sizes, bias=None, **options):
    biases = bias if np.ndim(bias) == 2 else [bias] * len(sizes)
    groups = zip(experts, sizes, accumulate(sizes), biases, strict=True)
    return np.concatenate(
        [tw.linear(x[stop - size : stop], w, bias=b, **options) for w, size, stop, b in groups]
    )


def assert_as_looped(x, experts, sizes, **options):
    y = tw.grouped_linear(x, experts, sizes, **options)
    assert_array_equal(y, looped(x, experts, sizes, **options), strict=True)
    return y


@pytest.mark.parametrize(
    "sizes", [[1, 0, 3, 20], [0, 0, 0, 1], [0, 3000, 0, 1], [0, 0, 0, 0], [7]], ids=str
)
@pytest.mark.parametrize("threads", [1, 3])
def test_groups_of_any_size(sizes, threads):
    x, stack, bias = normal(sum(sizes), K), normal(len(sizes), N, K), normal(len(sizes), N)
    y = assert_as_looped(x, stack, sizes, bias=bias, threads=threads)
    for w, b, size, stop in zip(stack, bias, sizes, accumulate(sizes), strict=True):
        assert_finished(y[stop - size : stop], x[stop - size : stop], w, b, None, "f32")


@pytest.mark.parametrize("n, k", [(0, K), (N, 0)])
def test_empty_experts(n, k):
    assert_as_looped(normal(3, k), normal(2, n, k), [1, 2], bias=normal(2, n))


def test_arrays_in_any_layout_and_one_bias_for_all():
    w = normal(N, K)
    experts = [w, np.asfortranarray(w + 1), normal(N, 2 * K)[:, ::2], w.astype(np.float64) * 2]
    assert_as_looped(normal(4, K), experts, np.uint8([1] * 4), bias=normal(N))
    assert_as_looped(normal(2, K), normal(2, K, N).transpose(0, 2, 1), (1, 1), bias=normal(N))


@pytest.mark.exhaustive
@pytest.mark.parametrize("activations", [None, "int8_g32", "nvfp4"])
def test_variants_of_one_format(activations):
    experts = [
        tw.quantize(normal(N, K), "int4_g32"),
        random_weights("int4_g32", N, K),
        random_weights("int4_g32", N, K, seed=1, g_idx=shuffled_groups(K, 32)),
    ]
    assert_as_looped(normal(3, K), experts, [1, 1, 1], activations=activations)


@pytest.mark.exhaustive
def test_integers():
    x, stack = (normal(12, K) * 40).astype(np.int8), (normal(3, N, K) * 40).astype(np.int8)
    bias = np.arange(3 * N).reshape(3, N)
    y = assert_as_looped(x, stack, [2, 0, 10], bias=bias, epilogue="relu")
    assert_finished(y[2:], x[2:], stack[2], bias[2], "relu", "i32")


def test_an_epilogue_out_and_tensors():
    torch = pytest.importorskip("torch")
    x, stack, bias = normal(2, K), normal(3, N, K), normal(3, N)
    options = {"epilogue": "silu", "out_dtype": "bf16"}
    y = assert_as_looped(x, stack, [1, 0, 1], bias=bias, **options)
    out = np.zeros_like(y)
    assert tw.grouped_linear(x, iter(stack), [1, 0, 1], bias=bias, out=out, **options) is out
    assert_array_equal(out, y)
    *tensors, bias = map(torch.tensor, (x, stack, [1, 0, 1], bias))
    found = tw.grouped_linear(*tensors, bias=bias, **options)
    assert found.dtype == torch.bfloat16
    assert_array_equal(found.float().numpy(), y.astype(np.float32))


def test_it_is_one_native_call(monkeypatch):
    (launch, job), launches = host_kernel._dispatcher(), []
    counting = lambda record: launches.append(launch(record)), job
    monkeypatch.setattr(host_kernel, "_dispatcher", lambda: counting)
    arguments = normal(24, K), normal(4, N, K), [1, 0, 3, 20]
    expected = looped(*arguments, bias=normal(N))
    monkeypatch.delattr(host_kernel.HostKernel, "__call__")
    assert_array_equal(tw.grouped_linear(*arguments, bias=normal(N)), expected)
    assert len(launches) == 1


def test_concurrent_callers():
    stack, bias, sizes = normal(4, 200, 300), normal(200), [150, 1, 0, 5]
    inputs = [normal(sum(sizes), 300, seed=seed) for seed in range(4)] * 10
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: tw.grouped_linear(x, stack, sizes, bias=bias), inputs))
    for x, y in zip(inputs, results, strict=True):
        assert_array_equal(y, looped(x, stack, sizes, bias))


@pytest.mark.first_tier("sme2")
@pytest.mark.parametrize("target", ["host", "sme", "sme2"])
def test_emulated(target):
    x, stack, bias = normal(5, 9), normal(3, 19, 9), normal(3, 19)
    options = {"epilogue": "silu", "out_dtype": "f16", "target": target, "emulate": True}
    y = tw.grouped_linear(x, stack, [2, 0, 3], bias=bias, **options)
    assert_finished(y[:2], x[:2], stack[0], bias[0], "silu", "f16")
    assert_finished(y[2:], x[2:], stack[2], bias[2], "silu", "f16")


W, SHARED = normal(4, 32), np.zeros(256, np.float32)
OUT = SHARED[:12].reshape(3, 4)
REFUSALS = {
    r"sum to the 3 rows of x, not to 4": {"sizes": [2, 2]},
    r"not to 18446744073709551619": {"sizes": np.uint64([2**64 - 1, 4])},
    r"sizes\[1\] is -1": {"sizes": [4, -1]},
    r"for each of 2 experts, not shape \(3,\)": {"sizes": [1, 1, 1]},
    r"for each of 2 experts, not shape \(\)": {"sizes": 3},
    r"sizes must be integers, not float64": {"sizes": [1.0, 2.0]},
    r"sizes must be integers, not bool": {"sizes": [True, True]},
    r"there are no experts": {"experts": [], "sizes": []},
    r"not ndarray of shape \(4, 32\)": {"experts": W},
    r"not Weights of shape \(4, 32\)": {"experts": tw.quantize(W, "mxfp4")},
    r"not NoneType": {"experts": None},
    r"not dict": {"experts": {"a": W, "b": W}},
    r"not str": {"experts": "ab"},
    r"experts\[1\] has shape \(3, 32\), but experts\[0\] has \(4, 32\)": {"experts": [W, W[:3]]},
    r"experts\[1\] has format mxfp4, but .* f32": {"experts": [W, tw.quantize(W, "mxfp4")]},
    r"experts\[1\] must have 2 dimensions": {"experts": [W, W[0]]},
    r"x must have 2 dimensions": {"x": normal(1, 3, 32)},
    r"the experts have shape \(4, 32\), so x needs 32 columns, not 31": {"x": normal(3, 31)},
    r"cannot multiply integers by floats": {"x": np.ones((3, 32), np.int8)},
    r"bias must have shape \(2, 4\) or \(4,\), not \(3, 4\)": {"bias": normal(3, 4)},
    r"bias must be floating point": {"bias": np.ones((2, 4), int)},
    r"out must be float32 of shape \(3, 4\)": {"out": np.empty((3, 5), np.float32)},
    r"out overlaps bias": {"out": OUT, "bias": SHARED[:4]},
    r"out overlaps an expert": {"out": OUT, "experts": [W, SHARED[:128].reshape(4, 32)]},
    r"threads must be": {"threads": 0},
    r"unknown epilogue": {"epilogue": "tanh"},
    r"unknown target": {"target": "tpu"},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    arguments = {"x": normal(3, 32), "experts": [W, W], "sizes": [1, 2]} | REFUSALS[message]
    with pytest.raises(tw.Error, match=message):
        tw.grouped_linear(**arguments)
