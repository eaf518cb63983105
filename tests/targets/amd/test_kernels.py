"""The machine code of AMD's kernels."""

import json
import re
import runpy
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

import tilewright as tw
from tilewright.ir.printing import to_text
from tilewright.transforms.rewrite import ignore_remark

from support.amd_hazards import wmma_hazards
from support.amd_programs import KERNELS, MX_FLOATS
from support.ir import upstream
from support.oracles import ROOT, program, run

COUNTING = runpy.run_path(ROOT / "benchmarks/amd_main_loop.py")
# In the entry for few rows, and in the general one.
PLAIN = {
    ("gfx942", "f16"): ("f32_16x16x16_f16", "f32_32x32x8_f16"),
    ("gfx942", "bf16"): ("f32_16x16x16_bf16", "f32_32x32x8_bf16"),
    ("gfx942", "i8"): ("i32_16x16x32_i8", "i32_32x32x16_i8"),
    ("gfx950", "f16"): ("f32_16x16x32_f16", "f32_32x32x16_f16"),
    ("gfx950", "bf16"): ("f32_16x16x32_bf16", "f32_32x32x16_bf16"),
    ("gfx950", "i8"): ("i32_16x16x64_i8", "i32_32x32x32_i8"),
}
LDS_KIB = {"gfx942": 64, "gfx950": 160, "gfx1250": 320}
SCALED = "scale_f32_16x16x128_f8f6f4", "scale_f32_32x32x64_f8f6f4"
WIDENINGS = ["pk8_bf16_fp8", "pk8_bf16_bf8", "pk16_bf16_fp6", "pk16_bf16_bf6", "pk8_bf16_fp4"]


@cache
def assembly_and_manifest(chip, weights, activations):
    kernel = tw.kernel(chip, weights=weights, activations=activations, bias=True)
    return kernel.emit("asm"), json.loads(kernel.emit("manifest"))


def mnemonics(lines, start):
    return {line.split()[0] for line in lines if line.startswith(start)}


def field(line, name):
    """The assembly leaves out a field that is 0."""
    return int(found[1]) if (found := re.search(rf" {name}:\[?(\d)", line)) else 0


def selected_bytes(line):
    low, high = (re.search(rf"{name}:\[(\d),(\d)", line) for name in ("op_sel", "op_sel_hi"))
    return [int(low[side] if low else 0) + 2 * int(high[side]) for side in (1, 2)]


def assert_described_as_in_the_manifest(metadata, entry, arguments, chip):
    """HIP launches by this metadata, which the emulator never sees."""
    fields = dict(re.findall(r"\.(\w+): +(\S+)", metadata))
    assert fields["symbol"] == f"{entry['entry']}.kd"
    assert fields["group_segment_fixed_size"] == "0"
    assert int(fields["max_flat_workgroup_size"]) == entry["block"][0]
    assert int(fields["wavefront_size"]) == (32 if chip == "gfx1250" else 64)
    assert re.findall(r"offset: +(\d+)\s+\.size: +(\d+)\s+\.value_kind: +(\w+)", metadata) == [
        (str(8 * i), "8", "by_value" if each["kind"] == "scalar" else "global_buffer")
        for i, each in enumerate(arguments)
    ]


@pytest.mark.first_tier("gfx942-bf16-*", "gfx950-mxfp4-mxfp8_e4m3", "gfx1250-mxfp4-*")
@pytest.mark.parametrize(("chip", "weights", "activations"), KERNELS)
def test_every_kernel_assembles_without_scratch_memory(chip, weights, activations):
    code, manifest = assembly_and_manifest(chip, weights, activations)
    flags = "-triple=amdgcn-amd-amdhsa", f"-mcpu={chip}", "-filetype=obj", "-o", "/dev/null"
    run("llvm-mc-22", *flags, stdin=code)
    assert re.findall(r"\.private_segment_fixed_size: (\d+)", code) == ["0", "0"]
    assert not re.search(r"^\s(scratch|flat)_", code, re.M)

    loops = COUNTING["main_loops"](code)
    for size, entry in enumerate([*manifest["variants"], manifest]):
        assert entry["shared_memory"] <= LDS_KIB[chip] * 1024
        described = code.split("amdhsa.kernels:")[1].split(".args:")[size + 1]
        assert_described_as_in_the_manifest(described, entry, manifest["arguments"], chip)
        loop = loops[entry["entry"]]
        assert mnemonics(loop, "global_load") & {"global_load_dwordx4", "global_load_b128"}
        assert mnemonics(loop, "ds_") & {"ds_write_b128", "ds_store_b128"}
        if chip == "gfx1250":
            widening = f"v_cvt_scale_{WIDENINGS[MX_FLOATS.index(weights)]}"
            assert mnemonics(loop, ("v_wmma", "v_cvt")) == {"v_wmma_f32_16x16x32_bf16", widening}
            assert "v_dual_" not in code  # LLVM overlooks their hazards against WMMA
            continue
        assert mnemonics(loop, "v_mfma") == {f"v_mfma_{PLAIN.get((chip, weights), SCALED)[size]}"}
        if weights in MX_FLOATS:
            products = [line for line in loop if line.startswith("v_mfma")]
            types = {(field(line, "cbsz"), field(line, "blgp")) for line in products}
            assert types == {(MX_FLOATS.index(weights), MX_FLOATS.index(activations))}
            for side in zip(*map(selected_bytes, products), strict=True):
                assert set(side) == {0, 1, 2, 3}


@pytest.mark.exhaustive
@pytest.mark.parametrize(("chip", "weights"), [("gfx942", "bf16"), ("gfx1250", "mxfp4")])
def test_epilogues_and_groups_need_no_scratch_memory_and_store_words(chip, weights):
    kernel = tw.kernel(chip, weights=weights, bias=True, epilogue="gelu", out_dtype="bf16")
    code = tw.Kernel(replace(kernel._spec, is_grouped=True), kernel._target).emit("asm")
    assert re.findall(r"\.private_segment_fixed_size: (\d+)", code) == ["0", "0"]
    assert re.search(r"global_store_(dwordx2|b64)", code)
    assert list(wmma_hazards(code)) == []


@pytest.mark.first_tier("mxfp4")
@pytest.mark.parametrize("weights", MX_FLOATS)
def test_no_instruction_touches_a_wmmas_registers_too_soon(weights):
    code, _ = assembly_and_manifest("gfx1250", weights, "bf16")
    assert "v_wmma" in code
    assert list(wmma_hazards(code)) == []


@pytest.mark.parametrize("nops", range(5))
def test_a_hazard_is_found_until_four_instructions_have_passed(nops):
    lines = ["v_wmma_f32_16x16x32_bf16 v[0:7], v[8:15], v[16:23], v[0:7]", *["v_nop"] * nops]
    lines += "v_dual_mov_b32 v30, v31 :: v_dual_mov_b32 v9, v32", "s_endpgm"
    assert any(wmma_hazards("\n".join(lines))) == (nops < 4)


@pytest.mark.parametrize("chip", ["gfx1250", "gfx950"])
def test_only_gfx1250_kernels_start_with_its_entry_sequence(chip, tmp_path):
    """In the object as LLVM's disassembler reads it, and in the assembly."""
    sequence = ["s_mov_b64 s[64:65], 0", "v_nop", "global_prefetch_b8 v0, s[64:65] scope:SCOPE_SE"]
    own = tw.compile("func.func @linear() { return }", target=chip)
    for code in own, tw.kernel(chip, weights="mxfp4", shape=(1, 16, 128)):
        (tmp_path / "a.o").write_bytes(code.emit("obj"))
        for text in run("llvm-objdump-22", "-d", tmp_path / "a.o"), code.emit("asm"):
            starts = re.findall(r"\blinear\w*>?:\n((?:.*\n){3})", text)
            assert starts
            for start in starts:
                found = [line.split("//")[0].strip() for line in start.splitlines()]
                assert (found == sequence) == (chip == "gfx1250")


@pytest.mark.exhaustive
def test_the_docs_give_the_main_loops_instructions():
    page = (ROOT / "docs/amd.md").read_text()
    for pair in COUNTING["PAIRS"]:
        for row in COUNTING["rows"](*pair.split(",")):
            assert row in page
            on, off = map(int, row.split("|")[-3:-1])
            assert on < off


@pytest.mark.first_tier("gfx950-*")
@pytest.mark.parametrize(
    ("chip", "weights", "activations"),
    [("gfx942", "i8", "i8"), ("gfx950", "mxfp6_e2m3", "mxfp8_e5m2"), ("gfx1250", "mxfp4", "bf16")],
)
def test_mlir_opt_reads_every_stage_and_gives_the_same_rocdl(chip, weights, activations):
    kernel = tw.kernel(chip, weights=weights, activations=activations, shape=(5, 47, 160))
    module = kernel._module()
    stages = {"built": to_text(module)}
    for each in kernel._target.passes:
        each.run(module, ignore_remark)
        stages[each.name] = to_text(module)
    read = dict(zip(stages, upstream(stages.values(), "-canonicalize"), strict=True))
    lowering = f"-convert-amdgpu-to-rocdl=chipset={chip}"  # which folds other ops as it goes
    (theirs,) = upstream([stages["pack-scales"]], lowering, "-canonicalize")
    assert "rocdl." in theirs
    assert read["convert-amdgpu-to-rocdl"] == theirs


@pytest.mark.first_tier("gfx950-*")
@pytest.mark.parametrize(
    ("chip", "weights"), [("gfx942", "bf16"), ("gfx950", "mxfp4"), ("gfx1250", "mxfp4")]
)
def test_an_hsaco_is_a_shared_object_with_the_kernels_descriptor(command, chip, weights):
    program("ld.lld-22")
    arguments = "--target", chip, "--weights", weights, "--shape", "64x2880x2880", "--name", "up"
    assert command("kernel", *arguments, "--emit", "hsaco", "-o", "up.hsaco") == (0, "", "")
    listing = run("llvm-readelf-22", "-h", "--dyn-syms", "--notes", "up.hsaco")
    for expected in "DYN (Shared object file)", " up.kd", f"amdgcn-amd-amdhsa--{chip}":
        assert expected in listing


def test_an_object_needs_no_linker_and_an_hsaco_says_that_it_does(monkeypatch, tmp_path):
    kernel = tw.kernel("gfx942", weights="f16", shape=(1, 8, 8))
    for name in "PATH", "ROCM_PATH":
        monkeypatch.setenv(name, str(tmp_path))
    assert kernel.emit("obj").startswith(b"\x7fELF")
    with pytest.raises(tw.Error, match="needs LLVM's linker"):
        kernel.emit("hsaco")
    broken = Path(tmp_path, "ld.lld")
    broken.write_text("#!/bin/sh\necho too old >&2; exit 1")
    broken.chmod(0o755)
    with pytest.raises(tw.Error, match="failed: too old"):
        kernel.emit("hsaco")
    with pytest.raises(tw.Error, match="unknown kind of output 'hsaco'"):
        tw.kernel("host", weights="f16").emit("hsaco")
