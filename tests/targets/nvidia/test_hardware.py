"""NVIDIA's kernels on a real GPU. Without one these are skipped, in CI too."""

from itertools import product

import numpy as np
import pytest

import tilewright as tw
from tilewright.formats.catalog import FORMATS
from tilewright.runtime.cuda.driver import current_device
from tilewright.targets.catalog import NVIDIA_TARGETS, find_target

from support.cuda_driver import require_gpu
from support.float64 import normal, varied
from support.gpu_kernels import check, check_epilogue, check_groups, hard_rows

KERNELS = pytest.mark.parametrize(
    ("chip", "weights", "activations"),
    [
        (chip, weights, activations)
        for chip in NVIDIA_TARGETS
        for weights, choices in find_target(chip).operands.items()
        for activations in choices
    ],
)
# Each schedule, with rows that TMA can address and with rows that it cannot.
SMALL = (3, 35, 528), (12, 70, 2080), (5, 9, 97), (33, 47, 160), (200, 72, 176), (1030, 21, 144)
SMALL += (40, 20, 33), (257, 130, 97)
# More tiles than blocks, and more stages than slots.
LARGE = (1, 18000, 544), (9, 18001, 288), (100, 18000, 416), (500, 6001, 416), (2100, 4100, 800)
GROUPS = (0, 3, 18, 0, 1, 0), (1,) * 32, (65, 0, 2, 130), (700, 1, 300), (2300, 0, 5)


@KERNELS
def test_float64(chip, weights, activations):
    require_gpu(chip)
    wrong = {}
    for sizes in *SMALL, *LARGE, (20, 3, 0):
        print(sizes, flush=True)  # in case it hangs
        try:
            check(chip, weights, activations, *sizes, emulate=False)
        except AssertionError as error:
            wrong[sizes] = str(error)[:80]
    assert not wrong, str(wrong)


@KERNELS
def test_epilogues(chip, weights, activations):
    require_gpu(chip)
    exact = "relu", "i32" if FORMATS[weights].is_integer else "f16"
    for finish, sizes in product([exact, ("gelu", "bf16")], SMALL):
        print(finish, sizes, flush=True)
        check_epilogue(chip, weights, activations, sizes, *finish, emulate=False)


@KERNELS
def test_groups(chip, weights, activations):
    """In each schedule, with rows of x and w that start on 16 bytes and with rows that do not."""
    require_gpu(chip)
    options = {"epilogue": "silu", "out_dtype": "bf16", "emulate": False}
    large = (40, 0, 23, 90), (4500, 288)  # more tiles than blocks, and experts that lie far apart
    for sizes, (n, k) in *product(GROUPS, [(72, 528), (35, 97)]), large:
        print(sizes, n, k, flush=True)
        check_groups(chip, weights, activations, sizes, n, k, **options)


@KERNELS
def test_emulation(chip, weights, activations):
    """Bit for bit."""
    require_gpu(chip)
    if not chip.startswith("sm_{}{}".format(*current_device().capability)):
        pytest.skip("the emulation sums as the target's own chip does")
    if not FORMATS[activations].is_plain and chip != "sm_90a":
        pytest.skip("no results were recorded for this instruction")
    for sizes in SMALL:
        if FORMATS[activations].is_plain or (sizes[0] > 16 and sizes[2] % 16 == 0):
            results = [check(chip, weights, activations, *sizes, emulate=e) for e in (False, True)]
            np.testing.assert_array_equal(*(y.view(np.uint32) for y in results), str(sizes))


class TestTorch:
    @pytest.fixture
    def torch(self):
        require_gpu("sm_80")
        torch = pytest.importorskip("torch")
        return torch if torch.cuda.is_available() else pytest.skip("torch has no CUDA")

    def test_cuda_tensors_on_a_side_stream(self, torch):
        x, w = torch.from_numpy(normal(33, 160)).bfloat16(), tw.quantize(varied(47, 160), "mxfp4")
        with torch.cuda.stream(torch.cuda.Stream()):
            y = tw.linear(x.cuda(), w, target="sm_80")
            assert y.is_cuda
            assert torch.equal(y.cpu(), tw.linear(x, w, target="sm_80"))

    def test_groups_of_cuda_tensors_on_a_side_stream(self, torch):
        x, sizes = torch.from_numpy(normal(33, 160)).bfloat16(), [3, 0, 30]
        experts = [tw.quantize(varied(47, 160, seed=seed), "mxfp4") for seed in range(3)]
        options = {"epilogue": "silu", "out_dtype": "bf16", "target": "sm_80"}
        with torch.cuda.stream(torch.cuda.Stream()):
            y = tw.grouped_linear(x.cuda(), experts, sizes, **options)
            assert y.is_cuda
            assert torch.equal(y.cpu(), tw.grouped_linear(x, experts, sizes, **options))

    @pytest.mark.parametrize("format", ["fp8_e4m3", "fp8_e5m2"])
    def test_fp8_activations_are_quantized_as_on_the_host(self, torch, format):
        require_gpu("sm_90")
        x, w = np.vstack([hard_rows(), varied(500, 64)]), tw.quantize(np.eye(64), format)
        options = {"activations": format, "target": "sm_90"}
        y = tw.linear(torch.from_numpy(x).cuda(), w, **options)
        np.testing.assert_array_equal(y.cpu(), tw.linear(x, w, **options))

    @pytest.mark.parametrize("rows", [1, 300])
    @pytest.mark.parametrize("formats", [("mxfp4", None), ("fp8_e4m3", "fp8_e4m3")])
    def test_swapped_layers_in_a_cuda_graph(self, torch, formats, rows):
        from tilewright.torch import quantize_

        require_gpu("sm_80" if formats[1] is None else "sm_90")
        torch.manual_seed(0)
        layers = torch.nn.Linear(160, 96), torch.nn.ReLU(), torch.nn.Linear(96, 40)
        model = torch.nn.Sequential(*layers).to("cuda", torch.bfloat16)
        assert len(quantize_(model, *formats).swapped) == 2
        x = torch.zeros(rows, 160, dtype=torch.bfloat16, device="cuda")
        with torch.no_grad():
            model(x)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                y = model(x)
            x.normal_()
            graph.replay()
            assert torch.equal(y, model(x))
            expected = model.cpu()(x.cpu()).float()
        assert (y.cpu() - expected).norm() < 0.02 * expected.norm()

    def test_a_cold_call_is_not_captured(self, torch):
        x, w = torch.ones(1, 32, dtype=torch.bfloat16).cuda(), tw.quantize(normal(8, 32), "mxfp4")
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            x += 1
            with pytest.raises(tw.Error, match="call it once before"):
                tw.linear(x, w, target="sm_80")
