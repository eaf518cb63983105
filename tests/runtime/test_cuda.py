"""The CUDA runtime, through the real cuda-bindings, on a stand-in for the driver."""

import gc
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tilewright as tw
from tilewright.api import cuda_tensors
from tilewright.formats.dtypes import BF16
from tilewright.formats.torch_tensors import array_as_tensor
from tilewright.runtime.cuda import driver
from tilewright.targets.catalog import targets_for
from tilewright.torch import QuantizedLinear

import gpu_check
from support import cuda_driver
from support.cuda_tensors import OnDevice, lend_to_torch
from support.float64 import assert_matches
from support.gpu_kernels import hard_rows
from support.oracles import ROOT
from support.planes import random_weights, shuffled_groups

STREAM = 0x5EA0
RANDOM = np.random.default_rng(0)
X = RANDOM.integers(-4, 5, (3, 64)).astype(BF16)
W = RANDOM.choice([-6, -1.5, 0, 0.5, 1, 4], (5, 64)).astype(np.float32)  # exact in mxfp4
BIAS = np.arange(5, dtype=np.float32)
Y = X.astype(np.float32) @ W.T + BIAS


@cache
def kernel(weights):
    return tw.kernel("sm_90", weights=weights, bias=True)


def linear(x=X, w=None, bias=BIAS, **options):
    w = tw.quantize(W, "mxfp4") if w is None else w
    return tw.linear(x, w, bias=bias, target="sm_90", **options)


@pytest.fixture
def gpu(request):
    with cuda_driver.installed(**getattr(request, "param", {})) as mock:
        mock.expect(kernel("mxfp4"))
        yield mock
        cuda_tensors.target_for.cache_clear()
        assert not mock.faults
        if mock.memory:  # a traceback may hold weights
            gc.collect()
        assert not mock.memory


@pytest.fixture
def on_device(gpu, monkeypatch):
    lend_to_torch(gpu, monkeypatch, STREAM)
    return lambda array: array_as_tensor(array).clone().as_subclass(OnDevice)


def test_weights_stay_on_the_device_until_they_are_dropped(gpu):
    w = tw.quantize(W, "mxfp4")
    np.testing.assert_array_equal(linear(w=w), Y)
    assert sorted(map(len, gpu.memory.values())) == sorted(
        b.nbytes for b in kernel("mxfp4").pack(w)
    )
    assert gpu._limits and not gpu.contexts
    gpu.calls.clear()
    with ThreadPoolExecutor() as pool:  # a thread that has no context
        np.testing.assert_array_equal(pool.submit(linear, w=w).result(), Y)
    assert gpu.calls.count("cuMemcpyHtoD") == 2  # x and the bias
    assert "cuModuleLoadData" not in gpu.calls
    del w
    assert not gpu.memory


def test_empty_sizes(gpu):
    assert linear(X[:0]).shape == (0, 5)
    assert not gpu.launches
    y = linear(X[:, :0], tw.quantize(W[:, :0], "mxfp4"))
    np.testing.assert_array_equal(y, np.broadcast_to(BIAS, (3, 5)))


def test_an_array_of_weights_is_copied_for_each_call(gpu):
    gpu.expect(kernel("bf16"))
    w = np.asfortranarray(W.astype(BF16))
    np.testing.assert_array_equal(linear(w=w), Y)
    w[...] = 0
    np.testing.assert_array_equal(linear(w=w)[0], BIAS)


def test_every_status_is_checked_and_nothing_leaks(gpu):
    linear()
    used = set(gpu.calls) - {"cuInit", "cuCtxPopCurrent", "cuCtxSynchronize", "cuMemFree"}
    assert len(used) > 12
    for name in sorted(used):
        driver.device.cache_clear()
        gpu.failing = {name: cuda_driver.OUT_OF_MEMORY}
        with pytest.raises(tw.Error, match=f"{name} failed with CUDA_ERROR_OUT_OF_MEMORY"):
            linear()
        assert not gpu.contexts


@pytest.mark.parametrize(
    ("gpu", "message"),
    [
        ({"capability": (8, 6)}, "Mock GPU is sm_86, too old for sm_90 kernels.*emulate"),
        ({"capability": (12, 0), "shared_memory": 1024}, r"needs \d+ bytes of shared memory"),
    ],
    indirect=["gpu"],
)
def test_an_unfit_gpu_is_refused(gpu, message):
    with pytest.raises(tw.Error, match=message):
        linear()


def test_absent_hardware_mentions_emulation(gpu, monkeypatch):
    gpu.failing["cuInit"] = cuda_driver.NO_DEVICE
    with pytest.raises(tw.Error, match=r"CUDA_ERROR_NO_DEVICE.*emulate"):
        linear()
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(tw.Error, match=r"pip install cuda-bindings.*emulate"):
        linear()


def test_tensors_are_not_copied_and_use_the_current_stream(gpu, on_device):
    gpu.expect(kernel("bf16"))
    x, w, bias = on_device(X[None]), on_device(W.astype(BF16)), on_device(BIAS)
    y = linear(x, w, bias)
    assert y.is_cuda
    np.testing.assert_array_equal(y.cpu(), Y[None])
    assert gpu.launches == [("linear_m16", STREAM, x.data_ptr())]
    assert not [name for name in gpu.calls if name.startswith("cuMem") or "Synchronize" in name]


def test_tensors_are_converted_where_they_must_be(gpu, on_device):
    shifted = on_device(np.append(X[0, 0], X))[1:].view(X.shape)
    columns = on_device(np.ascontiguousarray(X.T.astype(np.float64))).T
    out = on_device(np.zeros_like(Y))
    for x in shifted, columns:
        assert linear(x, activations="bf16", out=out.zero_()) is out
        np.testing.assert_array_equal(out.cpu(), Y)


@pytest.mark.first_tier("bf16")
@pytest.mark.parametrize("weights", ["bf16", "mxfp4"])
def test_tensor_maps_are_built_for_the_operands_of_each_call(gpu, weights):
    gpu.expect(tw.kernel("sm_90a", weights=weights, bias=True))
    x, w = np.tile(X, (7, 1)), tw.quantize(W, weights)
    for rows in 21, 18:
        y = tw.linear(x[:rows], w, bias=BIAS, target="sm_90a")
        np.testing.assert_array_equal(y, np.tile(Y, (7, 1))[:rows])
    assert ["_tma" in entry for entry, *_ in gpu.launches] == [True, True]


@pytest.mark.parametrize("gpu", [{"capability": (10, 0)}], indirect=True)
def test_hoppers_own_kernels_are_refused_on_later_chips(gpu):
    with pytest.raises(tw.Error, match="sm_100, and sm_90a kernels run only on sm_90"):
        tw.linear(X, W.astype(BF16), target="sm_90a")


def test_only_a_warm_call_on_device_tensors_can_be_captured(gpu, on_device):
    x, w, bias = on_device(X), tw.quantize(W, "mxfp4"), on_device(BIAS)
    linear(x, w, bias)
    gpu.capturing.add(STREAM)  # the stand-in now faults on an allocation or a wait
    np.testing.assert_array_equal(linear(x, w, bias).cpu(), Y)
    with pytest.raises(tw.Error, match="CUDA graph: its weights are not on the device yet"):
        linear(x, tw.quantize(W, "mxfp4"), bias)
    with pytest.raises(tw.Error, match="CUDA graph: bias is on the host"):
        linear(x, w, BIAS)
    gpu.capturing.clear()


@pytest.mark.parametrize("format", ["fp8_e4m3", "fp8_e5m2"])
def test_fp8_activations_are_quantized_on_the_device_as_on_the_host(gpu, on_device, format):
    gpu.expect(kernel(format))
    x, w = hard_rows(), tw.quantize(W, format)
    expected = linear(x, w, activations=format)
    gpu.capturing.add(STREAM)
    y = linear(on_device(x), w, on_device(BIAS), activations=format)
    gpu.capturing.clear()
    np.testing.assert_array_equal(y.cpu(), expected)
    assert np.isfinite(expected).all(axis=1).sum() >= 4


@pytest.mark.first_tier("*sm_90*", "*sm_120a")
@pytest.mark.parametrize(
    ("gpu", "target"),
    [
        ({}, "sm_90a"),
        ({"capability": (8, 9)}, "sm_80"),
        ({"capability": (10, 0)}, "sm_90"),
        ({"capability": (12, 0), "shared_memory": 99 << 10}, "sm_120a"),
        ({"capability": (12, 1), "shared_memory": 99 << 10}, "sm_80"),
    ],
    indirect=["gpu"],
)
def test_a_swapped_layer_takes_the_best_target_of_its_inputs_gpu(gpu, on_device, target):
    gpu.kernels.clear()
    gpu.expect(tw.kernel(target, weights="mxfp4", bias=True))
    layer = QuantizedLinear(tw.quantize(W, "mxfp4"), torch.from_numpy(BIAS), None, torch.bfloat16)
    y = layer(on_device(X))
    assert y.is_cuda
    assert torch.equal(y.cpu(), torch.from_numpy(Y).bfloat16())
    with pytest.raises(tw.Error, match=r"Mock GPU takes this layer.*name one as activations"):
        layer(on_device(X).float())


def test_tensors_take_an_epilogue_and_an_out_dtype(gpu, on_device):
    finish = {"epilogue": "relu", "out_dtype": torch.bfloat16}
    gpu.expect(tw.kernel("sm_90", weights="mxfp4", bias=True, **finish))
    y = linear(on_device(X), **finish)
    assert torch.equal(y.cpu(), torch.from_numpy(Y).relu().bfloat16())
    with pytest.raises(tw.Error, match=r"out must be a CUDA tensor of torch\.bfloat16"):
        linear(on_device(X), out=on_device(Y), **finish)


class TestGroups:
    SIZES = 0, 2, 0, 1
    MATRICES = np.stack([0 * W, W, 0 * W, -W[::-1]])
    BIASES = np.arange(20, dtype=np.float32).reshape(4, 5)
    PRODUCTS = np.vstack([X[:2].astype("f4") @ W.T, X[2:].astype("f4") @ -W[::-1].T])
    EXPECTED = PRODUCTS + BIASES[[1, 1, 3]]

    def call(self, x, experts, sizes=SIZES, bias=BIASES, **options):
        return tw.grouped_linear(x, experts, sizes, bias=bias, target="sm_90", **options)

    def experts(self):
        return [tw.quantize(each, "mxfp4") for each in self.MATRICES]

    def test_one_launch_reads_experts_that_stay_on_the_device(self, gpu):
        gpu.expect(kernel("mxfp4"), grouped=True)
        experts = self.experts()
        np.testing.assert_array_equal(self.call(X, experts), self.EXPECTED)
        assert (len(gpu.launches), len(gpu.memory)) == (1, 4)  # two buffers of each that is used
        gpu.calls.clear()
        y = self.call(X, experts[::-1], (2, 0, 1, 0), BIAS)
        np.testing.assert_array_equal(y[2], Y[2])
        linear(w=experts[1])
        assert gpu.calls.count("cuMemcpyHtoD") == 3 + 2  # x and the bias for each, and one table

    def test_tensors_stay_on_the_device_and_on_their_stream(self, gpu, on_device):
        gpu.expect(kernel("mxfp4"), grouped=True)
        x, experts, bias = on_device(X), self.experts(), on_device(self.BIASES)
        self.call(x, experts, bias=bias)
        gpu.calls.clear()
        out = on_device(np.zeros_like(Y))
        assert self.call(x, experts, on_device(np.array(self.SIZES)), bias, out=out) is out
        np.testing.assert_array_equal(out.cpu(), self.EXPECTED)
        assert gpu.launches[1:] == [("linear_m16", STREAM, x.data_ptr())]
        assert not [name for name in gpu.calls if name.startswith("cuMem") or "Synchronize" in name]
        assert self.call(x[:0], experts, [0] * 4).shape == (0, 5)

    @pytest.mark.exhaustive
    def test_hoppers_tensor_maps_reach_every_expert(self, gpu, on_device):
        gpu.expect(tw.kernel("sm_90a", weights="int4_g32", bias=True), grouped=True)
        experts = [random_weights("int4_g32", 5, 64, seed) for seed in range(3)]
        x, bias = np.tile(X, (14, 1)), self.BIASES[:3]
        for given in x, on_device(x):
            y = tw.grouped_linear(given, experts, (30, 0, 12), bias=bias, target="sm_90a")
            y = y if given is x else y.cpu().numpy()
            assert_matches(y[:30], x[:30], experts[0], bias[0])
            assert_matches(y[30:], x[30:], experts[2], bias[2])
        assert [entry for entry, *_ in gpu.launches] == ["linear_tma_m128"] * 2

    @pytest.mark.exhaustive
    def test_plain_experts_may_lie_anywhere(self, gpu, on_device):
        gpu.expect(kernel("bf16"), grouped=True)
        stack = self.MATRICES.astype(BF16)
        mixed = [*stack[:3], tw.quantize(stack[3], "bf16")]
        for experts in stack, mixed:
            np.testing.assert_array_equal(self.call(X, experts), self.EXPECTED)
        for experts in stack, on_device(stack), [on_device(stack[0]), *mixed[1:]]:
            np.testing.assert_array_equal(self.call(on_device(X), experts).cpu(), self.EXPECTED)
        # Neither the rows of these experts nor the second of them start on 16 bytes.
        y = self.call(on_device(X[:, :3]), on_device(stack[:, :, :3].copy()), bias=on_device(BIAS))
        expected = [
            X[i, :3].astype("f4") @ self.MATRICES[e, :, :3].T for i, e in enumerate([1, 1, 3])
        ]
        np.testing.assert_array_equal(y.cpu(), expected + BIAS)

    @pytest.mark.exhaustive
    def test_fp8_activations_are_quantized_on_the_device(self, gpu, on_device):
        gpu.expect(kernel("fp8_e4m3"), grouped=True)
        experts = [tw.quantize(each, "fp8_e4m3") for each in self.MATRICES]
        y = self.call(on_device(X), experts, activations="fp8_e4m3")
        expected = self.call(X, experts, activations="fp8_e4m3", emulate=True)
        np.testing.assert_array_equal(y.cpu(), expected)

    @pytest.mark.exhaustive
    def test_each_expert_has_its_own_variant_and_g_idx(self, gpu, on_device):
        gpu.expect(kernel("int4_g32"))
        gpu.expect(kernel("int4_g32"), grouped=True)
        experts = [tw.quantize(W, "int4_g32")]  # which has narrow scales and no zero points
        experts += [
            random_weights("int4_g32", 5, 64, i, g_idx=shuffled_groups(64, 32, i)) for i in (1, 2)
        ]
        y = self.call(on_device(X), experts, (1, 1, 1), BIAS).cpu().numpy()
        for row, w in enumerate(experts):
            assert_matches(y[row], X[row], w, BIAS)
        assert_matches(linear(on_device(X), experts[1]).cpu().numpy(), X, experts[1], BIAS)

    def test_bad_groups_of_tensors_are_refused(self, gpu, on_device):
        x, experts, stack = on_device(X), self.experts(), on_device(self.MATRICES)
        for message, changes in {
            "sizes must sum to the 3 rows": {"sizes": [1, 1, 1, 1]},
            "sizes must be integers": {"sizes": on_device(np.float32(self.SIZES))},
            r"experts\[1\] has shape": {"experts": [stack[0], stack[1, :2]]},
            r"experts\[1\] has format": {"experts": [experts[0], stack[1]]},
            r"experts\[0\] must have two dimensions": {"experts": [stack]},
            "x must have two dimensions": {"x": x[None]},
            r"bias must have shape \(4, 5\) or": {"bias": on_device(Y)},
            "out overlaps bias": {"out": (y := on_device(Y)), "bias": y[0]},
        }.items():
            with pytest.raises(tw.Error, match=message):
                self.call(**{"x": x, "experts": experts} | changes)
        gpu.capturing.add(STREAM)
        with pytest.raises(tw.Error, match="CUDA graph: the sizes of groups are read on the host"):
            self.call(x, experts)
        gpu.capturing.clear()
        assert not gpu.launches


def test_bad_tensors_are_refused(gpu, on_device):
    x, y = on_device(X), on_device(Y)
    for message, arguments in {
        "needs shape": {"x": x[:, :32]},
        "name one as activations": {"x": x.float()},
        "x has dtype": {"x": x.long()},
        "bias must have shape": {"x": x, "bias": y},
        "two dimensions": {"x": x, "w": x[0]},
        "out must be a CUDA tensor": {"x": x, "out": Y},
        "out must be contiguous": {"x": x, "out": y.T.contiguous().T},
        "out overlaps bias": {"x": x, "out": y, "bias": y[1]},
        "move it to the CPU": {"x": x, "emulate": True},
    }.items():
        with pytest.raises(tw.Error, match=message):
            linear(**arguments)
    with pytest.raises(tw.Error, match="name an NVIDIA target"):
        tw.linear(x, W)
    assert not gpu.launches


def test_the_documented_launch_of_a_saved_kernel(gpu, monkeypatch, tmp_path):
    page = (ROOT / "docs/cuda.md").read_text()
    saving, launching = re.findall(r"^```py\w*\n(.*?)^```", page, re.M | re.S)[-2:]
    assert "tilewright" not in launching
    monkeypatch.chdir(tmp_path)
    exec(saving, saved := {})
    gpu.expect(saved["k"])
    exec(launching, launched := {})
    expected = launched["x"].astype(np.float32) @ saved["w"].dequantize().T
    np.testing.assert_allclose(launched["y"], expected, rtol=1e-5, atol=1e-4)


@pytest.fixture
def torch_with_cuda(on_device, monkeypatch):
    """Every pair of events is 16 ms apart. A graph's launches run while they are captured."""
    event = SimpleNamespace(record=lambda: None, elapsed_time=lambda end: 16.0)
    answers = {"is_available": True, "current_device": 0, "Event": event}
    answers |= {"current_stream": SimpleNamespace(cuda_stream=STREAM), "graph": nullcontext()}
    answers |= {"CUDAGraph": SimpleNamespace(replay=lambda: None)}
    for name, answer in (answers | {"synchronize": None}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor: tensor.as_subclass(OnDevice))
    monkeypatch.setattr("tilewright.cli.bench.gpu_timing._MOST_COPIES", 2)
    monkeypatch.setitem(sys.modules, "triton", None)


def test_the_benchmark_checks_what_it_times(gpu, torch_with_cuda, command, monkeypatch):
    gpu.expect(tw.kernel("sm_90", weights="u8"))
    words = "bench", "--target", "sm_90", "--shape", "2x8x32", "--weights", "u8", "--rounds", "1"
    status, output, _ = command(*words)
    assert not status
    assert re.search(r"2x8x32 +u8 +u8 +0.0e\+00 +2000.0 +0.0 +1.00x", output)
    assert {stream for _, stream, _ in gpu.launches} == {STREAM}

    monkeypatch.setattr(gpu, "cuLaunchKernel", lambda *arguments: None)
    status, output, _ = command(*words)
    assert (status, "WRONG" in output) == (1, True)


@pytest.mark.exhaustive
def test_the_benchmark_stores_floats_as_cublas_does(gpu, torch_with_cuda, command):
    gpu.expect(tw.kernel("sm_90", weights="mxfp4", out_dtype="bf16"))
    words = "--shape", "2x8x32", "--weights", "mxfp4", "--rounds", "1"
    status, output, _ = command("bench", "--target", "sm_90", *words)
    assert not status
    assert re.search(r"2x8x32 +mxfp4 +bf16 +\d.\de-03", output)


def test_gpu_check_times_more_peers_and_says_why_one_is_left_out(gpu, torch_with_cuda, monkeypatch):
    gpu.expect(tw.kernel("sm_90", weights="u8"))
    monkeypatch.setattr(gpu_check, "gpu", gpu_check.Gpu)
    gpu_check.prepare(("sm_90", "u8", "u8"), (2, 8, 32))
    gpu_check.measure()
    row = gpu_check.finish()
    assert (row.accuracy.matches, [*row.peers], [*row.left_out]) == (True, ["cuBLAS"], ["Triton"])


@pytest.mark.parametrize(
    ("gpu", "names"),
    [
        ({"capability": (8, 6)}, ["sm_80"]),
        ({"capability": (9, 0)}, ["sm_90a", "sm_90", "sm_80"]),
        ({"capability": (10, 0)}, ["sm_90", "sm_80"]),
        ({"capability": (12, 0)}, ["sm_120a", "sm_90", "sm_80"]),
    ],
    indirect=["gpu"],
)
def test_the_targets_that_a_gpu_runs(gpu, names):
    assert [target.name for target in targets_for(driver.device(0))] == names


@pytest.mark.parametrize("gpu", [{"capability": (7, 5)}], indirect=True)
def test_a_gpu_that_runs_no_target_is_told_so(gpu):
    with pytest.raises(tw.Error, match=r"sm_75, too old for sm_80 kernels: use a newer GPU$"):
        targets_for(driver.device(0))


def test_the_runtime_imports_no_compiler():
    code = "import sys, tilewright.runtime.cuda.kernel\n"
    code += "assert not {'xdsl', 'llvmlite'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("gpu", [{"capability": (12, 0)}], indirect=True)
def test_weights_are_packed_anew_for_other_activations(gpu):
    w = tw.quantize(W, "mxfp4")
    for activations in "bf16", "mxfp4", "mxfp8_e4m3":
        gpu.expect(tw.kernel("sm_120a", weights="mxfp4", activations=activations, bias=True))
        y = tw.linear(X, w, bias=BIAS, activations=activations, target="sm_120a")
        np.testing.assert_array_equal(y, Y)
