"""int4, scaled int8 and block-wise FP8 on NVIDIA, emulated. Their scales apply to sums."""

import json

import numpy as np
import pytest

import tilewright as tw
from tilewright.formats.dtypes import BF16
from tilewright.runtime.gpu_signature import launch_for
from tilewright.targets import emulation
from tilewright.targets.target import lowered_entry

from support.float64 import assert_matches, normal, varied
from support.planes import random_weights, shuffled_groups

pytestmark = pytest.mark.filterwarnings("error")

OPTIONS = {"target": "sm_80", "emulate": True}


@pytest.mark.first_tier("int4_g32-*")
@pytest.mark.parametrize(
    ("format", "dtype"),
    [
        ("int4_g32", BF16),
        ("int4_g64", "f2"),
        ("int4_g128", BF16),
        ("int8_g32", "f2"),
        ("int8_row", BF16),
        ("fp8_e4m3_b128", BF16),
    ],
    ids=str,
)
def test_any_planes_match_float64_in_each_schedule(format, dtype):
    for m, n, k in (3, 19, 600), (17, 20, 139):
        x, w, bias = normal(m, k).astype(dtype), random_weights(format, n, k), normal(n)
        assert_matches(tw.linear(x, w, bias=bias, **OPTIONS), x, w, bias)


@pytest.mark.exhaustive
def test_variants_and_g_idx_alone_and_as_experts():
    x, scales = normal(4, 96).astype(BF16), normal(9, 3).astype("f2")
    experts = [
        random_weights("int4_g32", 9, 96, scales=scales, zero_points=None),
        random_weights("int4_g32", 9, 96, g_idx=shuffled_groups(96, 32)),
    ]
    y = tw.grouped_linear(x, experts, [2, 2], **OPTIONS)
    for rows, w in zip((slice(0, 2), slice(2, 4)), experts, strict=True):
        assert_matches(y[rows], x[rows], w)
        np.testing.assert_array_equal(tw.linear(x[rows], w, **OPTIONS), y[rows])


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("target", "format", "activations"),
    [("sm_80", "fp8_e4m3_b128", "bf16"), ("sm_120a", "nvfp4", "nvfp4")],
)
def test_concatenated_weights_keep_the_scales_of_their_rows(target, format, activations):
    w = tw.Weights.concatenate([random_weights(format, 5, 64, seed) for seed in (1, 2)])
    x = 6 * np.eye(2, 64, dtype="f4")  # exact in either format
    y = tw.linear(x, w, activations=activations, target=target, emulate=True)
    assert_matches(y, x, w)


@pytest.mark.exhaustive
def test_a_saved_kernel_takes_every_plane_whatever_the_weights_hold():
    (m, n, k), kernel = (3, 20, 70), tw.kernel("sm_80", weights="int4_g32")
    x, w = normal(m, k).astype(BF16), tw.quantize(varied(n, k), "int4_g32")
    manifest, y = json.loads(kernel.emit("manifest")), np.empty((m, n), "f4")
    names = [each["name"] for each in manifest["arguments"]]
    assert names == ["x", "w", "zero_points", "block_scales", "y", "m", "n", "k"]
    launch = launch_for(manifest, m, n, k)
    entry = lowered_entry(kernel._target, kernel._spec, launch.entry)
    emulation.launch(entry, [x, *kernel.pack(w), y, m, n, k], launch)
    assert_matches(y, x, w)


@pytest.mark.parametrize(
    ("target", "format", "message"),
    [
        ("sm_90a", "q4_k", "no kernel for q4_k weights.* int4_g128, .*with bf16, f16"),
        ("gfx942", "int4_g32", "no kernel for int4_g32 weights.* f16 with f16; bf16 with bf16"),
        ("sm_80", "int4_g32", "with f32 activations: they go with bf16, f16. To round x"),
    ],
)
def test_a_target_says_which_formats_it_has(target, format, message):
    variant = {"zero_points": None} if format == "int4_g32" else {}
    w = random_weights(format, 2, 256, **variant)
    with pytest.raises(tw.Error, match=message):
        tw.linear(normal(1, 256), w, target=target, emulate=True)
