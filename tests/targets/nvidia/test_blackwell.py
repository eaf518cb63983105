"""`sm_120a`'s kernels: in the emulator, which warns of a bank conflict, and as text."""

import json
import re
import subprocess
from itertools import product

import numpy as np
import pytest

import tilewright as tw
from tilewright.formats.catalog import FORMATS
from tilewright.formats.quantize import round_activations
from tilewright.ir.printing import to_text
from tilewright.runtime.gpu_signature import launch_for
from tilewright.runtime.signature import Linear
from tilewright.targets import emulation
from tilewright.targets.catalog import find_target
from tilewright.targets.target import lowered_entry
from tilewright.transforms.rewrite import ignore_remark

from support import mma_snippets
from support.float64 import assert_matches, normal, varied
from support.gpu_kernels import check, hard_rows, with_schedule
from support.oracles import mlir_opt, program, run

pytestmark = pytest.mark.filterwarnings("error")

NAME = "sm_120a"
TARGET = find_target(NAME)
MX_FLOATS = ["mxfp4", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp8_e4m3", "mxfp8_e5m2"]
SCALED = [*product(MX_FLOATS, MX_FLOATS), ("nvfp4", "nvfp4")]
# Between them, these have each packing as A and as B.
EACH_PACKING = [
    ("mxfp4", "mxfp4"),
    ("nvfp4", "nvfp4"),
    ("mxfp4", "mxfp8_e4m3"),
    ("mxfp6_e2m3", "mxfp4"),
    ("mxfp8_e5m2", "mxfp6_e3m2"),
]


def emulated(x, w, activations):
    bias = np.zeros(w.shape[0])  # as in `check`, so that the same lowered kernel serves
    return tw.linear(x, w, bias=bias, activations=activations, target=NAME, emulate=True)


@pytest.mark.first_tier("mxfp4-mxfp4", "nvfp4-nvfp4", "mxfp6_e2m3-mxfp4", "mxfp8_e5m2-mxfp6_e3m2")
@pytest.mark.parametrize(
    ("weights", "activations"), [*SCALED, ("f16", "f16"), ("fp8_e4m3", "fp8_e5m2")]
)
def test_every_pair_at_ragged_sizes_and_whole_tiles(weights, activations):
    for sizes in (33, 47, 160), (64, 64, 128):
        check(NAME, weights, activations, *sizes)


@pytest.mark.first_tier("nvfp4-nvfp4")
@pytest.mark.parametrize(("weights", "activations"), EACH_PACKING)
def test_the_other_schedules(monkeypatch, weights, activations):
    check(NAME, weights, activations, 11, 35, 1700)  # the ring of stages comes round again
    check(with_schedule(monkeypatch, NAME, -1), weights, activations, 100, 127, 136)


@pytest.mark.parametrize("sizes", [(1, 1, 1), (2, 3, 0), (1, 9, 17)])
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4"])
def test_the_smallest_sizes(format, sizes):
    check(NAME, format, format, *sizes)


@pytest.mark.first_tier("mxfp4-mxfp4", "nvfp4-*", "mxfp6_e2m3-*")
@pytest.mark.parametrize(("weights", "activations"), EACH_PACKING)
def test_every_code_at_extreme_scales(weights, activations):
    """One code to a row, since NaN and inf spoil their sum. Some of nvfp4's scales are negative."""
    format, rows = FORMATS[weights], np.arange(256)
    elements = np.zeros((len(rows), 32), np.uint8)
    elements[rows, rows % 32] = rows % 2**format.bits
    codes = np.uint8([0, 1, 10, 126, 127, 128, 140, 254, 255])
    scales = np.resize(codes, (len(rows), format.blocks(32)))
    outer = {"global_scale": 0.25} if format.row_factor else {}
    w = tw.Weights.from_parts(weights, elements, scales, **outer)
    x = np.full((1, 32), 1 if format.row_factor is None else 6 * 448, "f4")  # both are exact
    with np.errstate(all="ignore"):
        expected = (x * w.dequantize()).sum(axis=1)
    np.testing.assert_array_equal(emulated(x, w, activations)[0], expected)


def test_scale_byte_0_cancels_a_large_scale_of_x():
    w = tw.Weights.from_parts("mxfp4", np.full((1, 32), 2, np.uint8), np.uint8([[0]]))
    assert emulated(np.full((1, 32), 2.0**126), w, "mxfp4") == 16


@pytest.mark.first_tier("mxfp4-mxfp4", "nvfp4-*")
@pytest.mark.parametrize(("weights", "activations"), EACH_PACKING)
def test_each_row_of_x_is_rounded_on_its_own_and_nan_stays_in_its_row(weights, activations):
    x, w = hard_rows(), normal(5, 64)
    w[1, 0] = np.nan
    w = tw.quantize(w, weights)
    y, rounded = emulated(x, w, activations), round_activations(x, FORMATS[activations])
    assert_matches(y, rounded, w)
    assert np.isfinite(y).sum() == 5 * 4


def test_it_takes_every_pair_of_sm_90_and_all_fit_in_99_kib():
    for weights, choices in find_target("sm_90").operands.items():
        assert TARGET.operands[weights][: len(choices)] == choices
    for weights, choices in TARGET.operands.items():
        for activations in choices:
            fields = TARGET.convention.launch_fields(Linear(FORMATS[weights], FORMATS[activations]))
            assert max(each["shared_memory"] for each in [fields, *fields["variants"]]) <= 99 << 10


@pytest.mark.parametrize(("weights", "activations"), EACH_PACKING)
def test_weights_keep_their_own_width(weights, activations):
    w, format = tw.quantize(normal(64, 256), weights), FORMATS[weights]
    elements, scales, *_ = tw.kernel(NAME, weights=weights, activations=activations).pack(w)
    assert (8 * elements.nbytes, scales.nbytes) == (2**14 * format.bits, 2**14 // format.block)


@pytest.mark.parametrize(("weights", "activations"), [("nvfp4", "nvfp4"), ("mxfp6_e2m3", "mxfp4")])
def test_the_manifest_and_packed_operands_are_enough_for_a_launch(weights, activations):
    m, n, k = 5, 47, 72
    kernel = tw.kernel(NAME, weights=weights, activations=activations, shape=(m, n, k))
    manifest, y = json.loads(kernel.emit("manifest")), np.full((m, n), np.nan, "f4")
    x, w = tw.quantize(varied(m, k), activations), tw.quantize(varied(n, k), weights)
    packed_x = tw.kernel(NAME, weights=activations, activations=weights).pack(x)
    arguments, launch = [*packed_x, *kernel.pack(w), y], launch_for(manifest, m, n, k)
    assert len(arguments) == len(manifest["arguments"])
    emulation.launch(lowered_entry(TARGET, kernel._spec, launch.entry), arguments, launch)
    assert_matches(y, x.dequantize(), w)


@pytest.mark.first_tier("mxfp4-mxfp4-*", "nvfp4-*")
@pytest.mark.parametrize(
    ("weights", "activations", "instruction"),
    [
        ("mxfp4", "mxfp4", "kind::mxf4.block_scale"),
        ("nvfp4", "nvfp4", "kind::mxf4nvf4.block_scale"),
        ("mxfp4", "mxfp8_e4m3", "scale_vec::1X.f32.e2m1.e4m3"),
        ("mxfp6_e2m3", "mxfp6_e3m2", "scale_vec::1X.f32.e2m3.e3m2"),  # needs the most registers
        ("mxfp4", "bf16", "m16n8k16.row.col.f32.bf16"),
    ],
)
def test_each_entry_holds_its_instruction_and_assembles_with_no_spills(
    weights, activations, instruction, tmp_path
):
    ptx = tw.kernel(NAME, weights=weights, activations=activations, bias=True).emit("asm")
    (tmp_path / "kernel.ptx").write_text(ptx)
    command = [program("ptxas"), "-v", f"-arch={NAME}", "kernel.ptx"]
    report = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True, check=True)
    assert re.findall(r"(\d+) bytes (?:stack frame|spill stores)", report.stderr) == ["0"] * 6
    for body in ptx.split(".entry ")[1:]:
        assert instruction in body and "cp.async.cg.shared.global" in body
        assert ("ldmatrix" in body) == ("fp6" not in weights)
        assert "f32x2" not in body


@pytest.mark.first_tier("nvfp4-*")
@pytest.mark.parametrize(("weights", "activations"), [("nvfp4", "nvfp4"), ("mxfp6_e2m3", "mxfp4")])
def test_mlir_opt_reads_every_stage(weights, activations):
    kernel = tw.kernel(NAME, weights=weights, activations=activations, shape=(1, 40, 50), bias=True)
    module, stages = kernel._module(), [kernel.emit("mlir")]
    for each in TARGET.passes:
        each.run(module, ignore_remark)
        stages.append(to_text(module))
    mlir_opt("\n// -----\n".join(dict.fromkeys(stages)), "--split-input-file")
    assert "vector.contract" in stages[0] and "llvm.nvvm.mma.block.scale" in stages[-1]


def test_a_users_contract_reaches_the_tensor_cores(tmp_path):
    ptx = tw.compile(mma_snippets.product(mma_snippets.load("%x")), target=NAME).emit("asm")
    assert "wmma.mma.sync" in ptx
    (tmp_path / "a.ptx").write_text(ptx)
    run("ptxas", f"-arch={NAME}", tmp_path / "a.ptx", "-o", tmp_path / "a.cubin")


@pytest.mark.parametrize(
    ("weights", "activations", "message"),
    [
        ("nvfp4", "bf16", "they go with nvfp4"),
        ("mxfp4", "nvfp4", "they go with bf16, mxfp8_e4m3"),
        ("mxint8", "mxint8", "they go with bf16$"),
    ],
)
def test_an_unsupported_pair_lists_the_supported_ones(weights, activations, message):
    with pytest.raises(tw.Error, match=message):
        tw.kernel(NAME, weights=weights, activations=activations)
