"""NVIDIA's kernels as text, for `ptxas`, `mlir-opt` and a CUDA compiler's preprocessor."""

import json
import re
import subprocess
from dataclasses import replace

import pytest

import tilewright as tw
from tilewright.ir.printing import to_text
from tilewright.targets.catalog import find_target
from tilewright.transforms.rewrite import ignore_remark

from support.gpu_kernels import with_schedule
from support.oracles import mlir_opt, program, run

# The most that a block can have. Chips after the A100 run its code with less than it has.
SHARED_BYTES = {"sm_80": 99 << 10, "sm_90": 227 << 10, "sm_90a": 226 << 10}  # less mbarriers
PTX_TYPES = {"i8": "s8", "fp8_e4m3": "e4m3", "fp8_e5m2": "e5m2"}
SCALED = [  # whose scales apply to sums
    ("sm_80", "int4_g32", "bf16", None),
    ("sm_90", "int4_g128", "f16", None),
    ("sm_80", "fp8_e4m3_b128", "bf16", None),
    ("sm_90a", "int8_row", "bf16", (2000, 64, 64)),
    ("sm_90a", "int4_g32", "bf16", None),
    ("sm_90a", "fp8_e4m3_b128", "fp8_e4m3", None),
]
KERNELS = [
    (target, weights, activations, None)
    for target in SHARED_BYTES
    for weights, choices in find_target(target).operands.items()
    for activations in choices
    if not weights.startswith(("int", "fp8_e4m3_b128"))
]
FIXED = [
    ("sm_90", "f16", "f16", (4096, 4096, 4096)),
    ("sm_90", "mxfp4", "bf16", (1, 14336, 4096)),
    ("sm_90a", "bf16", "bf16", (4096, 4096, 4096)),
    ("sm_80", "u8", "u8", (33, 47, 161)),
]


def assemble(ptx, target, folder):
    """For each entry: its bytes of stack, of spills, and its registers."""
    (folder / "kernel.ptx").write_text(ptx)
    command = [program("ptxas"), "-v", f"-arch={target}", "kernel.ptx"]
    result = subprocess.run(command, cwd=folder, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr
    assert not re.search(r"warning|C75\d\d", result.stderr)  # serialized wgmma, ignored setmaxnreg
    pattern = (
        r"entry function '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill.*?Used (\d+) reg"
    )
    return {name: [*map(int, rest)] for name, *rest in re.findall(pattern, result.stderr, re.S)}


def assert_fits_a_multiprocessor(entry, body, registers):
    """A warpgroup that asks for more registers than its block has would wait for ever."""
    blocks, threads = entry["blocks_per_multiprocessor"], entry["block"][0]
    assert blocks * (entry["shared_memory"] + 2048) <= 228 << 10
    assert blocks * threads * registers <= 1 << 16
    if trades := dict(re.findall(r"setmaxnreg\.(\w+)\S+\s+(\d+)", body)):
        assert (
            int(trades["dec"]) * 128 + int(trades["inc"]) * (threads - 128) <= registers * threads
        )


def assert_loads_end_before_a_release(body):
    """Or TMA could overwrite a stage whose scales are still on their way to registers."""
    stages = re.findall(r"try_wait(?:(?!try_wait).)*?mbarrier\.arrive\.shared", body, re.S)
    assert stages
    for stage in stages:
        accesses = re.findall(r"ld\.shared|fence\.proxy\.async", stage)
        assert accesses[-1:] != ["ld.shared"]


@pytest.mark.first_tier("sm_80-mxfp4-*", "sm_90-fp8_e4m3-fp8_e5m2-*", "sm_90a-bf16-bf16-(*")
@pytest.mark.parametrize(
    ("target", "weights", "activations", "shape"), KERNELS + FIXED + SCALED, ids=str
)
def test_each_entry_holds_its_instruction_and_assembles_with_no_spills(
    target, weights, activations, shape, tmp_path
):
    kernel = tw.kernel(
        target, weights=weights, activations=activations, shape=shape, bias=not shape
    )
    ptx, manifest = kernel.emit("asm"), json.loads(kernel.emit("manifest"))
    entries = {each["entry"]: each for each in [manifest, *manifest["variants"]]}
    used = assemble(ptx, target, tmp_path)
    assert used.keys() == entries.keys()

    second = weights if weights in PTX_TYPES else activations
    factors = ".".join(PTX_TYPES.get(name, name) for name in (activations, second))
    bodies = {text.split("(")[0]: text for text in ptx.split(".entry ")[1:]}
    for name, (stack, spills, registers) in used.items():
        assert (stack, spills) == (0, 0)
        assert ".local" not in bodies[name]
        assert entries[name]["shared_memory"] <= SHARED_BYTES[target]
        if "tensor_maps" in entries[name]:
            assert re.search(rf"wgmma\.mma_async\S+\.\w32\.{factors} ", bodies[name])
            assert_fits_a_multiprocessor(entries[name], bodies[name], registers)
            assert_loads_end_before_a_release(bodies[name])
            continue
        assert re.search(
            rf"mma\.sync\.aligned\.m16n8k\d+\.row\.col\.\w32\.{factors}\.", bodies[name]
        )
        assert "ldmatrix" in bodies[name]
        if shape is None:
            assert "cp.async.cg.shared.global" in bodies[name]
            assert "st.global.v4" in bodies[name]
        if name == "linear_m16":  # reading memory quickly takes many warps at once
            assert registers <= 80


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("target", "weights", "shape"),
    [
        ("sm_80", "mxfp4", None),
        ("sm_90a", "int4_g64", None),
        ("sm_90a", "fp8_e4m3", (2000, 64, 64)),  # which is short of registers
    ],
)
def test_epilogues_and_groups_spill_nothing_and_store_words(target, weights, shape, tmp_path):
    finish = {"bias": True, "epilogue": "gelu", "out_dtype": "bf16"}
    kernel = tw.kernel(target, weights=weights, shape=shape, **finish)
    ptx = tw.Kernel(replace(kernel._spec, is_grouped=not shape), kernel._target).emit("asm")
    used = assemble(ptx, target, tmp_path)
    assert {(stack, spills) for stack, spills, _ in used.values()} == {(0, 0)}
    assert all("st.global.v2.b32" in body for body in ptx.split(".entry ")[1:])


@pytest.mark.exhaustive
def test_groups_with_scales_and_a_bias_fit_beside_the_widest_fp8_sums(monkeypatch, tmp_path):
    kernel = tw.kernel(with_schedule(monkeypatch, "sm_90a", -2), weights="fp8_e4m3", bias=True)
    ptx = tw.Kernel(replace(kernel._spec, is_grouped=True), kernel._target).emit("asm")
    assert "setmaxnreg" in ptx
    assert [used[:2] for used in assemble(ptx, "sm_90a", tmp_path).values()] == [[0, 0]]


@pytest.mark.parametrize("shape", [(0, 3, 16), (3, 0, 16), (3, 3, 0), (2**31 - 1, 1, 2**31 - 1)])
def test_fixed_sizes_at_their_limits_assemble(shape, tmp_path):
    assert assemble(tw.kernel("sm_80", weights="mxfp4", shape=shape).emit("asm"), "sm_80", tmp_path)


@pytest.mark.first_tier("f16", "mxfp6_e2m3")
@pytest.mark.parametrize("weights", ["f16", "i8", "u8", "fp8_e4m3", "mxfp6_e2m3"])
def test_mlir_opt_reads_every_stage(weights):
    kernel = tw.kernel("sm_90", weights=weights, shape=(1, 40, 50), bias=True)
    module, stages = kernel._module(), {"": kernel.emit("mlir")}
    for each in find_target("sm_90").passes:
        each.run(module, ignore_remark)
        stages[each.name] = to_text(module)
    mlir_opt("\n// -----\n".join(dict.fromkeys(stages.values())), "--split-input-file")
    assert "vector.contract" in stages[""]
    assert ("nvgpu.mma.sync" in stages["convert-vector-to-gpu"]) == (weights in ("f16", "i8"))
    assert "memref.subview" not in stages["fold-memref-alias-ops"]


@pytest.mark.first_tier("mxfp4")
@pytest.mark.parametrize("weights", ["f16", "fp8_e4m3", "mxfp4"])
def test_mlir_opt_reads_every_stage_with_tma(weights):
    kernel = tw.kernel("sm_90a", weights=weights, shape=(2000, 40, 64), bias=True)
    module, stages = kernel._module(), [kernel.emit("mlir")]
    for each in find_target("sm_90a").passes:
        each.run(module, ignore_remark)
        stages.append(to_text(module))
    mlir_opt("\n// -----\n".join(dict.fromkeys(stages)), "--split-input-file")
    assert "nvgpu.tma.async.load" in stages[0] and "wgmma" in stages[-1]


def test_the_command_writes_a_stage_and_a_header_that_c_reads(command):
    flags = "kernel", "--target", "sm_80", "--weights", "mxfp4", "--shape", "1x32x64"
    status, text, _ = command(*flags, "--stage", "spread-contracts")
    assert (status, "vector.contract" in text, "mma.sync" in text) == (0, False, True)
    status, header, _ = command(*flags, "--emit", "header")
    assert status == 0
    run("cc", "-fsyntax-only", "-xc", "-", stdin=header)
    assert "__global__\nvoid linear(" in run("cc", "-E", "-P", "-D__CUDACC__", "-", stdin=header)
