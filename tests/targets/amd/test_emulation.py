"""AMD's kernels in the emulator, after their last pass. It fails on a race."""

import json
import pickle

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright.formats.catalog import FORMATS
from tilewright.ir.traversal import nested_ops
from tilewright.runtime.gpu_signature import launch_for
from tilewright.targets import emulation
from tilewright.targets.target import lowered_entry

from support.amd_programs import KERNELS, MX_FLOATS
from support.float64 import assert_matches, normal, varied
from support.gpu_kernels import check


@pytest.mark.first_tier(
    "gfx942-*",
    "gfx950-bf16-*",
    "gfx950-mxfp4-mxfp4",
    "gfx950-mxfp6_e3m2-mxfp8_e5m2",
    "gfx1250-mxfp4-*",
)
@pytest.mark.parametrize(("target", "weights", "activations"), KERNELS)
def test_every_pair_at_ragged_sizes_and_whole_tiles(target, weights, activations):
    for sizes in (33, 47, 160), (128, 128, 256):
        check(target, weights, activations, *sizes)


# A layout follows the elements' width, so one kernel stands for all with the same widths.
BY_WIDTHS = {(chip, FORMATS[w].bits, FORMATS[x].bits): (chip, w, x) for chip, w, x in KERNELS}


@pytest.mark.first_tier("gfx942-i8-*", "*-mxfp4-mxfp4", "gfx1250-mxfp4-*")
@pytest.mark.parametrize(("target", "weights", "activations"), BY_WIDTHS.values())
def test_few_rows_over_several_stages(target, weights, activations):
    check(target, weights, activations, 3, 35, 1056)


@pytest.mark.first_tier("*-mxfp4-mxfp4-*", "gfx942-*", "gfx1250-mxfp6*")
@pytest.mark.parametrize(
    ("target", "weights", "activations", "m", "n", "k"),
    [
        ("gfx950", "mxfp4", "mxfp4", 1, 40, 2880),
        ("gfx950", "mxfp4", "mxfp8_e4m3", 40, 24, 2880),
        ("gfx1250", "mxfp4", "bf16", 2, 40, 2880),
        ("gfx950", "mxfp6_e3m2", "mxfp4", 129, 130, 35),
        ("gfx1250", "mxfp6_e2m3", "bf16", 130, 129, 67),  # rows of x start anywhere
        ("gfx942", "f16", "f16", 33, 3, 131),
        ("gfx950", "i8", "i8", 17, 5, 263),
        ("gfx950", "mxfp4", "mxfp4", 1, 1, 1),
        ("gfx950", "mxfp4", "mxfp4", 2, 3, 0),
        ("gfx942", "bf16", "bf16", 33, 3, 0),
    ],
)
def test_other_sizes(target, weights, activations, m, n, k):
    check(target, weights, activations, m, n, k)


@pytest.mark.first_tier("gfx950-mxfp4", "gfx950-mxfp6_e2m3", "gfx1250-mxfp8_e4m3")
@pytest.mark.parametrize("format", MX_FLOATS)
@pytest.mark.parametrize("target", ["gfx950", "gfx1250"])
def test_every_code_at_extreme_scales(target, format):
    """One code to a row, since NaN and inf spoil their whole sum."""
    codes = np.arange(2 ** FORMATS[format].bits, dtype=np.uint8)
    elements = np.zeros((len(codes), 32), np.uint8)
    elements[codes, codes % 32] = codes
    scales = np.resize(np.uint8([0, 1, 10, 127, 140, 254, 255]), (len(codes), 1))
    w, activations = tw.Weights.from_parts(format, elements, scales), "bf16"
    with np.errstate(all="ignore"):
        expected = w.dequantize().sum(axis=1)
        if target == "gfx950":
            activations = format
        else:
            expected = expected.astype(ml_dtypes.bfloat16).astype("f4")
    options = {"activations": activations, "target": target, "emulate": True}
    y = tw.linear(np.ones((1, 32)), w, bias=np.zeros(len(codes)), **options)
    np.testing.assert_array_equal(y[0], expected)


def test_scale_byte_0_cancels_a_large_scale_of_x():
    w = tw.Weights.from_parts("mxfp4", np.full((1, 32), 2, np.uint8), np.uint8([[0]]))
    options = {"activations": "mxfp4", "target": "gfx950", "emulate": True}
    assert tw.linear(np.full((1, 32), 2.0**126), w, bias=[0.0], **options) == 16


@pytest.mark.parametrize("format", ["mxfp4", "bf16"])
def test_nan_stays_in_its_row_and_column(format):
    x, w = normal(3, 40), normal(5, 40)
    x[2, 39], w[1, 0] = np.nan, np.nan
    options = {"activations": format, "target": "gfx950", "emulate": True}
    y = tw.linear(x, tw.quantize(w, format), bias=np.zeros(5), **options)
    assert_matches(y, tw.quantize(x, format).dequantize(), tw.quantize(w, format))


@pytest.mark.parametrize(("m", "is_fixed"), [(5, False), (40, True)])
def test_the_manifest_and_packed_operands_are_enough_for_a_launch(m, is_fixed):
    n, k = 47, 72
    shape = (m, n, k) if is_fixed else None
    kernel = tw.kernel("gfx950", weights="mxfp4", activations="mxfp6_e2m3", shape=shape, name="up")
    kernel = pickle.loads(pickle.dumps(kernel))
    manifest, y = json.loads(kernel.emit("manifest")), np.full((m, n), np.nan, "f4")
    x, w = tw.quantize(varied(m, k), "mxfp6_e2m3"), tw.quantize(varied(n, k), "mxfp4")
    packed_x = tw.kernel("gfx950", weights=x.format).pack(x)
    arguments = [*packed_x, *kernel.pack(w), y, *([] if is_fixed else [m, n, k])]
    launch = launch_for(manifest, m, n, k)
    assert launch.entry == ("up" if is_fixed else "up_m32")

    entry = lowered_entry(kernel._target, kernel._spec, launch.entry)
    dialects = {op.name.partition(".")[0] for op in nested_ops(entry)}
    assert dialects & {"amdgpu", "rocdl"} == {"rocdl"}
    emulation.launch(entry, arguments, launch)
    assert_matches(y, x.dequantize(), w)


def test_without_the_emulator_the_error_names_it():
    with pytest.raises(tw.Error, match="emulate"):
        tw.linear(np.ones((1, 8), "f2"), np.ones((1, 8), "f2"), target="gfx942")


@pytest.mark.parametrize(
    ("target", "weights", "activations", "message"),
    [
        ("gfx942", "mxfp4", None, "f16 with f16; bf16 with bf16; i8 with i8"),
        ("gfx950", "mxfp4", "bf16", "they go with mxfp4, mxfp8_e4m3"),
        ("gfx1250", "mxint8", None, "mxfp4 with bf16"),
    ],
)
def test_an_unsupported_pair_lists_the_supported_ones(target, weights, activations, message):
    with pytest.raises(tw.Error, match=message):
        tw.kernel(target, weights=weights, activations=activations)
