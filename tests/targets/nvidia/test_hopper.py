"""The kernels with TMA and `wgmma` in the emulator, which fails on a race or an endless wait."""

import json
from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from tilewright.builder.hopper import HopperBuilder
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import BF16
from tilewright.formats.weights import panels_of
from tilewright.kernels.gpu.schedule import Copies, Sizes
from tilewright.runtime import gpu_groups
from tilewright.runtime.gpu_signature import launch_for
from tilewright.runtime.signature import Linear
from tilewright.targets.catalog import TARGETS, find_target

from support.float64 import assert_matches, normal, varied
from support.gpu_kernels import check, check_groups, recorded_launches, with_schedule
from support.planes import random_weights

pytestmark = pytest.mark.filterwarnings("error")

HOPPER = find_target("sm_90a")
PAIRS = [(w, x) for w, choices in HOPPER.operands.items() for x in choices]

launches = pytest.fixture(recorded_launches, name="launches")


def schedules(weights, activations):
    return HOPPER.convention.plan(Linear(FORMATS[weights], FORMATS[activations])).schedules


def with_tma(weights, activations):
    found = schedules(weights, activations)
    return [index for index, each in enumerate(found) if each.copies is Copies.TMA]


@pytest.mark.first_tier("f16-f16", "i8-i8", "fp8_e4m3-fp8_e5m2", "mxfp4-bf16", "int4_g128-bf16")
@pytest.mark.parametrize(("weights", "activations"), PAIRS)
def test_every_pair_at_ragged_sizes_and_whole_tiles(launches, weights, activations):
    for sizes in (33, 47, 160), (64, 64, 256), (3, 35, 528):
        check("sm_90a", weights, activations, *sizes)
    assert [bool(each.tensor_maps) for each in launches] == [True, True, False]


@pytest.mark.first_tier("f16-f16-*", "mxfp4-bf16-2")
@pytest.mark.parametrize(
    ("weights", "activations", "index"),
    [
        (*pair, index)
        for pair in [("f16", "f16"), ("fp8_e4m3", "fp8_e5m2"), ("mxfp4", "bf16")]
        for index in with_tma(*pair)
    ]
    + [("int4_g32", "bf16", 1), ("fp8_e4m3_b128", "fp8_e4m3", 2)],
)
def test_a_block_takes_several_tiles_and_goes_round_its_rings(
    monkeypatch, weights, activations, index
):
    schedule = schedules(weights, activations)[index]
    target = with_schedule(monkeypatch, "sm_90a", index, blocks=1, stages=3)
    m, n, k = schedule.tile
    check(target, weights, activations, m - 3, 2 * n + 5, k + 48)


@pytest.mark.exhaustive
def test_int4_with_narrow_scales_and_no_zero_points_in_the_largest_tile(launches):
    variant = {"zero_points": None, "scales": normal(70, 3, seed=3).astype("f2")}
    x, w = normal(130, 176).astype(BF16), random_weights("int4_g64", 70, 176, **variant)
    assert_matches(tw.linear(x, w, target="sm_90a", emulate=True), x, w)
    assert [each.entry for each in launches] == ["linear_tma"]


@pytest.mark.first_tier("f16-*")
@pytest.mark.parametrize(
    ("weights", "activations", "sizes", "entry"),
    [
        ("f16", "f16", (65, 0, 2, 30), "linear_tma_m128"),
        ("fp8_e4m3", "fp8_e4m3", (260, 1), "linear_tma_m1024"),
    ],
)
def test_a_block_takes_tiles_of_several_groups(launches, weights, activations, sizes, entry):
    check_groups("sm_90a", weights, activations, sizes, 132, 144)
    (launch,) = launches
    assert launch.entry == entry and launch.grid[0] <= 4


@pytest.mark.exhaustive
def test_one_tensor_map_reaches_experts_that_lie_far_apart(monkeypatch):
    monkeypatch.setattr(gpu_groups, "ALIGNMENT", (1 << 20) + 48)  # of each expert
    check_groups("sm_90a", "int4_g32", "bf16", (20, 9, 30), 20, 48)


@pytest.mark.parametrize(
    ("sizes", "k", "entry"),
    [
        ((3, 29), 64, "linear_m16"),
        ((3, 31), 64, "linear_tma_m128"),
        ((3, 31), 60, "linear"),
        ((3, 31), 0, "linear"),
        ((3000, 1), 64, "linear_tma"),
    ],
)
def test_groups_take_tma_unless_rows_are_few_or_cannot_be_addressed(sizes, k, entry):
    fields = HOPPER.convention.launch_fields(Linear(*[FORMATS["bf16"]] * 2, is_grouped=True))
    launch, _ = gpu_groups.launch_for_groups(fields, sizes, {"w": [0, 0]}, 4096, k, 132)
    assert launch.entry == entry
    assert launch.grid[0] <= 264 or not launch.tensor_maps


@pytest.mark.exhaustive
def test_nan_and_inf_stay_in_their_group():
    """A box of x takes rows of the next group, and the next expert lies past this one's edge."""
    x, experts = normal(40, 24).astype("f2"), normal(2, 5, 24).astype("f2")
    x[20:, 0], experts[1, 0] = np.nan, np.inf
    y = tw.grouped_linear(x, experts, [20, 20], target="sm_90a", emulate=True)
    assert_matches(y[:20], x[:20], experts[0])
    assert np.isnan(y[20:]).all()


def test_a_deep_stage_takes_several_boxes_and_warpgroups_can_split_k(monkeypatch):
    changes = {"contract": Sizes(8, 64, 64), "waves": Sizes(1, 1, 2), "steps": 4, "stages": 2}
    target = with_schedule(monkeypatch, "sm_90a", with_tma("mxfp4", "bf16")[0], **changes)
    check(target, "mxfp4", "bf16", 3, 70, 1056)


@pytest.mark.exhaustive
@pytest.mark.parametrize("weights", ["bf16", "mxfp6_e3m2"])
def test_the_ir_means_the_same_before_any_pass(monkeypatch, weights):
    monkeypatch.setitem(TARGETS, "unlowered", lambda: replace(HOPPER, passes=[]))
    check("unlowered", weights, "bf16", 17, 9, 72)


@pytest.mark.parametrize(
    ("weights", "k", "is_addressable"),
    [
        ("f16", 40, True),
        ("f16", 36, False),
        ("i8", 40, False),
        ("mxfp4", 8, True),
        ("u8", 0, False),
    ],
)
def test_rows_that_tma_cannot_address_take_another_entry(weights, k, is_addressable):
    for shape in None, (20, 5, k):
        manifest = json.loads(tw.kernel("sm_90a", weights=weights, shape=shape).emit("manifest"))
        assert bool(launch_for(manifest, 20, 5, k).tensor_maps) == is_addressable
        assert "tensor_maps" not in manifest  # the header's entry takes any size
    check("sm_90a", weights, manifest["activations"], 20, 5, k)


def test_the_grid_has_no_more_blocks_than_the_chip_holds_or_y_has_tiles():
    manifest = json.loads(tw.kernel("sm_90a", weights="bf16").emit("manifest"))
    assert launch_for(manifest, 4096, 4096, 64, multiprocessors=132).grid == (132, 1, 1)
    assert launch_for(manifest, 4096, 200, 64, multiprocessors=132).grid == (32, 1, 1)
    assert not launch_for(manifest, 32, 2**31, 64).tensor_maps  # coordinates have 32 bits


def test_fp8_sums_move_into_f32_after_128_products():
    x, w = (tw.quantize(varied(rows, 384, seed=rows), "fp8_e4m3") for rows in (17, 8))
    a, b = np.broadcast_arrays(x.elements[:, None], w.elements)
    runs = (slice(start, start + 128) for start in range(0, 384, 128))
    sums = sum(tw.dot(a[..., r], b[..., r], 0.0, format="e4m3", numerics="h100") for r in runs)
    y = tw.linear(x.dequantize(), w, activations="fp8_e4m3", target="sm_90a", emulate=True)
    np.testing.assert_array_equal(y, sums * x.scales[:, None] * w.scales)


def test_each_block_of_fp8_weights_is_summed_from_zero_and_then_scaled():
    x, w = tw.quantize(varied(17, 256), "fp8_e4m3"), random_weights("fp8_e4m3_b128", 8, 256)
    a, b = np.broadcast_arrays(x.elements[:, None], w.elements)
    runs = slice(0, 128), slice(128, 256)
    sums = [tw.dot(a[..., r], b[..., r], 0.0, format="e4m3", numerics="h100") for r in runs]
    total = sums[0] * w.scales[0, 0] + sums[1] * w.scales[0, 1]
    y = tw.linear(x.dequantize(), w, activations="fp8_e4m3", target="sm_90a", emulate=True)
    np.testing.assert_array_equal(y, total * x.scales[:, None])
    assert HOPPER.accuracy(x.dequantize(), panels_of(w), y, activations="fp8_e4m3").matches
    assert not HOPPER.accuracy(x.dequantize(), panels_of(w), y, activations="bf16").matches


def test_a_subnormal_fp8_factor_is_aligned_by_its_own_format():
    """2^-9 counts as 2^-6 in E4M3, so the last place that is kept is 2^-6 × 2^15 × 2^-13."""
    x, w = np.float32([[2**-9, 1, 448, *[0] * 13]] * 17), np.zeros((1, 16), "f4")
    w[0, [0, 1, 3]] = 2**15, 2**-5, 57344
    y = tw.linear(
        x, tw.quantize(w, "fp8_e5m2"), activations="fp8_e4m3", target="sm_90a", emulate=True
    )
    assert (y == 64).all()


def test_the_bound_for_fp8_allows_for_dropped_bits_but_not_for_a_lost_stage():
    x, w = (tw.quantize(normal(rows, 1024), "fp8_e4m3") for rows in (17, 8))
    x, matrix = x.dequantize(), w.dequantize()
    y = tw.linear(x, w, activations="fp8_e4m3", target="sm_90a", emulate=True)
    assert HOPPER.accuracy(x, panels_of(w), y).matches
    assert not HOPPER.accuracy(x, panels_of(w), y - x[:, :32] @ matrix[:, :32].T).matches

    # One large product, beside which each of the others is dropped whole.
    x = np.float32([[448, *[2.75] * 127]] * 17)
    w = tw.quantize(x[:1], "fp8_e4m3")
    y = tw.linear(x, w, activations="fp8_e4m3", target="sm_90a", emulate=True)
    assert (y == 448**2).all()
    assert HOPPER.accuracy(x, panels_of(w), y).matches
    assert not find_target("sm_90").accuracy(x, panels_of(w), y).matches


@pytest.mark.parametrize(
    ("argument", "body"),
    [
        ("", "%b = nvgpu.mbarrier.create -> <memorySpace = #gpu.address_space<workgroup>>"),
        (
            "%map: !nvgpu.tensormap.descriptor<tensor = memref<8x64xf16, 3>, swizzle = none,"
            " l2promo = none, oob = zero, interleave = none>",
            "",
        ),
    ],
)
def test_users_programs_with_hoppers_ops_are_refused(argument, body):
    text = f"gpu.module @m {{ gpu.func @k({argument}) kernel {{\n{body}\ngpu.return }} }}"
    with pytest.raises(tw.Error, match=r":\d+:\d+: error: .*nvgpu"):
        tw.compile(text, target="sm_90a").emit("asm")


def test_nan_and_inf_stay_in_their_rows_and_columns():
    x, w = normal(19, 40).astype("f2"), normal(5, 40).astype("f2")
    x[0, 0], x[18, 39], w[1, 0] = np.inf, np.nan, -np.inf
    assert_matches(tw.linear(x, w, target="sm_90a", emulate=True), x, w)


@pytest.mark.parametrize(
    ("left_out", "message"),
    [
        (lambda name, barriers: name == "await_phase" and barriers == "full", "race|in flight"),
        (lambda name, barriers: name == "await_phase" and barriers == "empty", "race|arriv"),
        (lambda name, barriers: name == "arrive", "never end"),
        (lambda name, barriers: name == "named_barrier", "race"),
    ],
)
def test_the_emulator_needs_each_wait_of_the_pipeline(monkeypatch, left_out, message):
    for name in "await_phase", "arrive", "named_barrier":

        def write(b, first, *rest, name=name, usual=getattr(HopperBuilder, name)):  # noqa: B008
            if not left_out(name, first.ssa.name_hint):
                usual(b, first, *rest)

        monkeypatch.setattr(HopperBuilder, name, write)
    target = with_schedule(monkeypatch, "sm_90a", with_tma("f16", "f16")[0], stages=2)
    with pytest.raises(tw.Error, match=message):
        check(target, "f16", "f16", 17, 8, 1024)
