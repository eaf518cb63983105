"""NVIDIA's kernels in the emulator, which fails on a race and warns of a bank conflict."""

import json
import pickle
from itertools import product

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright.checker.accuracy import compare_with_float64
from tilewright.formats.catalog import FORMATS
from tilewright.formats.weights import panels_of
from tilewright.kernels.gpu.schedule import Copies
from tilewright.runtime.gpu_signature import launch_for
from tilewright.targets import emulation
from tilewright.targets.target import lowered_entry

from support.float64 import assert_matches, normal, varied
from support.gpu_kernels import check, with_schedule

pytestmark = pytest.mark.filterwarnings("error")

BF16 = ml_dtypes.bfloat16
MX = [name for name in FORMATS if name.startswith("mx")]
PAIRS = [
    *((name, name) for name in ("f16", "bf16", "i8", "u8")),
    *product(["fp8_e4m3", "fp8_e5m2"], repeat=2),
    *((name, "bf16") for name in MX),
]


@pytest.mark.first_tier("f16-f16", "u8-u8", "fp8_e4m3-fp8_e5m2", "mxfp4-bf16", "mxfp6_e2m3-bf16")
@pytest.mark.parametrize(("weights", "activations"), PAIRS)
def test_every_pair_at_ragged_sizes_and_whole_tiles(weights, activations):
    for sizes in (33, 47, 160), (64, 64, 128), (3, 35, 528):
        check("sm_90", weights, activations, *sizes)


@pytest.mark.first_tier("sm_80-*")
@pytest.mark.parametrize(
    ("target", "weights", "activations"),
    [
        ("sm_90", "f16", "f16"),
        ("sm_90", "mxfp6_e3m2", "bf16"),
        ("sm_80", "i8", "i8"),
        ("sm_80", "mxfp4", "bf16"),
    ],
)
def test_the_largest_tiles(monkeypatch, target, weights, activations):
    check(
        with_schedule(monkeypatch, target, -1),
        weights,
        activations,
        100,
        127 if target == "sm_80" else 200,
        72,
    )


@pytest.mark.parametrize(
    ("weights", "activations", "m", "n", "k"),
    [
        ("f16", "f16", 128, 128, 256),
        ("f16", "f16", 17, 4, 400),  # the ring of stages comes round again
        ("mxfp4", "bf16", 1, 16, 2080),
        ("f16", "f16", 17, 3, 331),  # rows of x and w start anywhere
        ("u8", "u8", 2, 5, 263),
        ("mxint8", "bf16", 9, 33, 35),
        ("bf16", "bf16", 1, 1, 1),
        ("mxfp4", "bf16", 2, 3, 0),
        ("i8", "i8", 17, 3, 0),
    ],
)
def test_other_sizes(weights, activations, m, n, k):
    check("sm_90", weights, activations, m, n, k)


def test_blocks_cover_y_in_bands(monkeypatch):
    check(with_schedule(monkeypatch), "bf16", "bf16", 10 * 16 - 1, 33, 8)


def test_stages_can_pass_through_registers(monkeypatch):
    target = with_schedule(monkeypatch, copies=Copies.REGISTERS, stages=2)
    for k in 1056, 515:
        check(target, "mxfp4", "bf16", 3, 20, k)


def test_rows_without_padding_are_reported_as_bank_conflicts(monkeypatch):
    with pytest.warns(RuntimeWarning, match="ldmatrix has a 8-way bank conflict"):
        check(with_schedule(monkeypatch, row_padding=0), "bf16", "bf16", 1, 1, 8)


def test_a_missing_barrier_is_reported_as_a_race(monkeypatch):
    monkeypatch.setattr("tilewright.builder.gpu.GpuBuilder.barrier", lambda b: None)
    with pytest.raises(tw.Error, match="race on workgroup memory"):
        check(with_schedule(monkeypatch), "bf16", "bf16", 1, 1, 8)


@pytest.mark.first_tier("mxfp4", "mxfp6_e2m3", "mxint8")
@pytest.mark.parametrize("format", MX)
def test_every_code_decodes_at_extreme_scales(format):
    """One code to a row, since NaN and inf spoil their whole sum."""
    element, scales = FORMATS[format], np.uint8([0, 1, 10, 127, 140, 254, 255])
    codes = np.arange(2**element.bits, dtype=np.uint8)
    elements = np.zeros((len(codes), 32), np.uint8)
    elements[codes, codes % 32] = codes
    x = np.ones((1, 32), BF16)
    for shift in 0, 3:
        chosen = scales[(np.arange(len(codes)) + shift) % len(scales), None]
        w = tw.Weights.from_parts(format, elements, chosen)
        y = tw.linear(x, w, bias=np.zeros(len(codes)), target="sm_90", emulate=True)
        with np.errstate(all="ignore"):
            expected = w.dequantize().sum(axis=1).astype(BF16).astype("f4")
        np.testing.assert_array_equal(y[0], expected)


@pytest.mark.parametrize(("x", "w"), [(1e36, 1e-3), (3e38, 1e-30), (1e-3, 1e36), (1e20, 1e16)])
def test_row_scales_do_not_overflow_a_finite_product(x, w):
    inputs, weights = np.full((1, 32), x, "f4"), tw.quantize(np.full((2, 32), w), "fp8_e5m2")
    y = tw.linear(inputs, weights, activations="fp8_e5m2", target="sm_90", emulate=True)
    np.testing.assert_allclose(y, 32 * x * w, rtol=1e-6)


def test_nan_and_inf_stay_in_their_rows_and_columns():
    x, w = normal(3, 40).astype("f2"), normal(5, 40).astype("f2")
    x[0, 0], x[2, 39], w[1, 0] = np.inf, np.nan, -np.inf
    assert_matches(tw.linear(x, w, bias=np.zeros(5), target="sm_90", emulate=True), x, w)


@pytest.mark.parametrize(("target", "chip"), [("sm_80", "a100"), ("sm_90", "h100")])
def test_sums_round_as_on_the_chip(target, chip):
    x, w = varied(17, 96).astype("f2"), varied(8, 96, seed=1).astype("f2")
    a, b = np.broadcast_arrays(x[:, None], w)
    expected = tw.dot(a, b, 0.0, format="f16", numerics=chip)
    np.testing.assert_array_equal(tw.linear(x, w, target=target, emulate=True), expected)


@pytest.mark.parametrize(("weights", "shape"), [("mxfp4", (5, 47, 72)), ("fp8_e4m3", None)])
def test_the_manifest_and_packed_weights_are_enough_for_a_launch(weights, shape):
    kernel = pickle.loads(pickle.dumps(tw.kernel("sm_90", weights=weights, shape=shape, name="up")))
    manifest, (m, n, k) = json.loads(kernel.emit("manifest")), (5, 47, 72)
    x, w = tw.quantize(normal(m, k), manifest["activations"]), tw.quantize(varied(n, k), weights)
    y = np.full((m, n), np.nan, "f4")
    inputs = [x.elements] if x.scales is None else [x.elements, x.scales]
    arguments = [*inputs, *kernel.pack(w), y, *([] if shape else [m, n, k])]
    assert len(arguments) == len(manifest["arguments"])
    launch = launch_for(manifest, m, n, k)
    assert launch.entry == ("up" if shape else "up_m16")
    entry = lowered_entry(kernel._target, kernel._spec, launch.entry)
    emulation.launch(entry, arguments, launch)
    assert_matches(y, x.dequantize(), w)


def test_mx_weights_stay_packed():
    w = tw.quantize(normal(64, 256), "mxfp4")
    assert sum(b.nbytes for b in tw.kernel("sm_80", weights="mxfp4").pack(w)) == 64 * 8 * 17


def test_16_bit_x_is_used_as_given_and_float32_is_never_rounded_unasked():
    x, w = normal(1, 8), normal(2, 8).astype(BF16)
    assert_matches(tw.linear(x.astype(BF16), w, target="sm_80", emulate=True), x.astype(BF16), w)
    for dtype in "f4", "f8", "f2":
        with pytest.raises(tw.Error, match=r"they go with bf16\. To round x, name one"):
            tw.linear(x.astype(dtype), w, target="sm_80", emulate=True)


@pytest.mark.parametrize(
    ("weights", "activations", "message"),
    [
        ("fp8_e4m3", None, "f16 with f16; .*mxfp4, mxint8, fp8_e4m3_b128 with bf16"),
        ("mxfp4", "mxfp4", "they go with bf16"),
        ("i8", "u8", "they go with i8"),
    ],
)
def test_an_unsupported_pair_lists_the_supported_ones(weights, activations, message):
    with pytest.raises(tw.Error, match=message):
        tw.kernel("sm_80", weights=weights, activations=activations)


@pytest.mark.parametrize("weights", ["f16", "mxfp8_e5m2"])
def test_verify_allows_for_factors_near_zero(command, weights):
    """Each result is outside the host's bound, and inside the one that is stated for NVIDIA."""
    if weights == "f16":
        x, w = np.float16([[2**-24, 2**-14]]), tw.quantize([[2.0**15, 2.0**-10]], "f16")
    else:
        x, w = np.float32([[2**100]]), tw.Weights.from_parts(weights, *np.uint8([[[1]], [[0]]]))
    np.save("x.npy", x)
    tw.save("w.safetensors", {"w": w})
    activations = "f16" if weights == "f16" else "bf16"
    y = tw.linear(x, w, activations=activations, target="sm_80", emulate=True)
    flags = "--activations", activations, "--target", "sm_80", "--emulate", "--verify"
    assert command("linear", "x.npy", "w.safetensors", *flags)[0] == 0
    assert not compare_with_float64(x, panels_of(w), y).matches
