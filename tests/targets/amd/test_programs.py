"""`tw.compile` for AMD's GPUs."""

import json
import re
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import tilewright as tw
from tilewright.api.compile import program_target
from tilewright.codegen.amd.bitcasts import bitcast
from tilewright.isa.amd import matrix_cores as amd

from support.amd_programs import FP4, SCALES, extension, function, plain, scaled, types_of
from support.native import Compiled
from support.oracles import run


def assembly(text, chip):
    code = tw.compile(text, target=chip).emit("asm")
    flags = "-triple=amdgcn-amd-amdhsa", f"-mcpu={chip}", "-filetype=obj", "-o", "/dev/null"
    run("llvm-mc-22", *flags, stdin=code)
    return code


def together(functions):
    return "\n".join(text.replace("@main", f"@f{i}") for i, text in enumerate(functions))


@pytest.mark.parametrize("chip", amd.CHIPS)
def test_llvm_selects_the_instruction_of_each_record(chip):
    records = [record for record in amd.INSTRUCTIONS if chip in record.chips]
    code = assembly(together((scaled if r.block else plain)(r) for r in records), chip)
    assert re.findall(r"v_(?:mfma|wmma)\w+", code) == [record.name for record in records]


def test_llvm_selects_every_scaled_extension():
    names = {
        "f4E2M1FN": "fp4",
        "f6E2M3FN": "fp6",
        "f6E3M2FN": "bf6",
        "f8E4M3FN": "fp8",
        "f8E5M2": "bf8",
    }
    cases = list(product(names, ["f16", "bf16", "f32"]))
    code = assembly(
        together(extension(source, 32, 0, 2, wide) for source, wide in cases), "gfx1250"
    )
    assert re.findall(r"v_cvt_scale_pk\d+_(\w+)_(\w+) .* scale_sel:(\d+)", code) == [
        (wide, names[source], "4" if source.startswith("f8") else "2") for source, wide in cases
    ]


ZEROS = f"arith.constant dense<5.877470e-39> : {SCALES}"


@pytest.mark.parametrize(
    "scales",
    [
        f"%s = {ZEROS}",
        f"""%z = {ZEROS}
        %cell = memref.alloca() : memref<{SCALES}>
        memref.store %z, %cell[] : memref<{SCALES}>
        %s = memref.load %cell[] : memref<{SCALES}>""",
    ],
    ids=["constants", "constants that only LLVM finds"],
)
def test_scale_byte_0_reaches_the_machine_code(scales):
    a, b, c = types_of(FP4)
    text = f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      {scales}
      %r = amdgpu.scaled_mfma 16x16x128 (%s[0] * %a) * (%s[0] * %b) + %c
        : {SCALES}, {a}, {SCALES}, {b}, {c}
      return %r : {c}
    }}"""
    code = assembly(text, "gfx950")
    (instruction,) = re.finditer(r"v_mfma_scale_\w+ .*, (v\d+), (v\d+) op_sel_hi:\[0,0,0\]", code)
    for register in instruction.groups():
        *_, last = re.findall(rf"v_mov_b32_e32 {register}, (\w+)", code[: instruction.start()])
        if last.startswith("s"):
            *_, last = re.findall(rf"s_mov\w+ {last}, (\w+)", code[: instruction.start()])
        assert int(last, 0) & 0xFF == 0


THREADS = """
gpu.module @m {
  gpu.func @swap(%x: memref<?xf32>) workgroup(%tile: memref<256xf32, #gpu.address_space<workgroup>>)
      kernel {
    %t = gpu.thread_id x
    %size = gpu.block_dim y
    %blocks = gpu.grid_dim z
    %i = arith.addi %size, %blocks : index
    %v = memref.load %x[%t] : memref<?xf32>
    %one = arith.constant 1 : i32
    %width = arith.constant 32 : i32
    %sum, %valid = gpu.shuffle xor %v, %one, %width : f32
    memref.store %sum, %tile[%t] : memref<256xf32, #gpu.address_space<workgroup>>
    gpu.barrier
    %w = memref.load %tile[%i] : memref<256xf32, #gpu.address_space<workgroup>>
    amdgpu.lds_barrier
    memref.store %w, %x[%t] : memref<?xf32>
    gpu.return
  }
}"""


@pytest.mark.parametrize(("chip", "lanes"), [("gfx942", 64), ("gfx950", 64), ("gfx1250", 32)])
def test_threads_barriers_and_shuffles(chip, lanes):
    code = assembly(THREADS, chip)
    assert code.count("ds_bpermute_b32") == 1
    assert len(re.findall(r"s_barrier$|s_barrier_wait", code, re.M)) == 2
    assert ".group_segment_fixed_size: 1024" in code
    assert f".wavefront_size: {lanes}" in code
    manifest = json.loads(tw.compile(THREADS, target=chip).emit("manifest"))
    assert [kernel["entry"] for kernel in manifest["kernels"]] == ["swap"]


def test_sizes_are_read_where_the_launch_puts_them():
    code = tw.compile(THREADS, target="gfx950").emit("llvm")
    read = re.findall(r"getelementptr i8, ptr addrspace\(4\) \S+, i32 (\d+)\n.* load i(\d+)", code)
    pattern = r"\.offset: +(\d+)\s+\.size: +(\d+)\s+\.value_kind: +hidden_(\w+)"
    hidden = {
        name: (int(at), int(size))
        for at, size, name in re.findall(pattern, assembly(THREADS, "gfx950"))
    }
    start = hidden["block_count_x"][0]
    assert [(start + int(at), int(bits) // 8) for at, bits in read] == [
        hidden["group_size_y"],
        hidden["block_count_z"],
    ]


def test_an_instruction_that_the_chip_lacks_is_an_error():
    with pytest.raises(tw.Error, match=r"<string>:\d+:\d+: error: .* it came with gfx950"):
        tw.compile(scaled(FP4), target="gfx942").emit("asm")
    dropped = """func.func @main(%a: vector<4xi8>, %c: vector<4xi32>) -> vector<4xi32> {
      %r = amdgpu.mfma 16x16x16 %a * %a + %c blgp = none : vector<4xi8>, vector<4xi8>, vector<4xi32>
      return %r : vector<4xi32>
    }"""
    with pytest.raises(tw.Error, match="LLVM cannot compile this for gfx942"):
        tw.compile(dropped, target="gfx942").emit("obj")


def from_bytes(element, bits, ending):
    """Two vectors of 32 elements, and then `ending`."""
    half = f"vector<32x{element}>"
    slices = (
        f"%{name} = vector.extract_strided_slice %all {{offsets = [{at}], sizes = [32],"
        f" strides = [1]}} : vector<64x{element}> to {half}"
        for name, at in (("a", 0), ("b", 32))
    )
    cast = f"%all = vector.bitcast %bytes : vector<{8 * bits}xi8> to vector<64x{element}>"
    return "\n".join([cast, *slices, ending.replace("HALF", half)])


@pytest.mark.parametrize(("element", "bits"), [("f4E2M1FN", 4), ("f6E3M2FN", 6)])
def test_narrow_elements_are_not_unpacked_on_their_way_to_an_instruction(element, bits):
    product = """%r = amdgpu.scaled_mfma 16x16x128 (%s[0] * %a) * (%s[0] * %b) + %c
        : f8E8M0FNU, HALF, f8E8M0FNU, HALF, vector<4xf32>"""
    arguments = {"bytes": f"vector<{8 * bits}xi8>", "s": "f8E8M0FNU", "c": "vector<4xf32>"}
    code = assembly(
        function(from_bytes(element, bits, product), arguments["c"], **arguments), "gfx950"
    )
    assert "v_mfma_scale" in code
    assert not re.search(r"scratch_|v_lsh[lr]rev_b|v_bfe|v_perm", code)


@pytest.mark.parametrize("bits", [1, 4, 6])
@pytest.mark.parametrize(
    "chosen",
    ["vector.shape_cast %b : HALF to HALF", "arith.xori %a, %b : HALF"],
    ids=["slice", "new"],
)
def test_amds_bitcasts_give_the_interpreters_bits_on_this_cpu(bits, chosen):
    words = f"vector<{bits}xi32>"
    body = from_bytes(f"i{bits}", bits, f"%x = {chosen}\n%r = llvm.bitcast %x : HALF to {words}")
    host = program_target("host")
    handlers = {**host.backend.handlers, "llvm.bitcast": bitcast, "vector.bitcast": bitcast}
    target = replace(host, backend=replace(host.backend, handlers=handlers))
    text = function(body, words, bytes=f"vector<{8 * bits}xi8>")
    given = np.random.default_rng(0).integers(-128, 128, 8 * bits, np.int8)
    (found,) = Compiled(text, target).natively("main", given)
    assert np.array_equal(found.view(np.int32), tw.run(text, given))


def test_gfx942s_fp8_has_no_other_arithmetic():
    body = "%r = vector.reduction <maxnumf>, %a : vector<8xf8E4M3FNUZ> into f8E4M3FNUZ"
    with pytest.raises(tw.Error, match="can only be moved"):
        assembly(function(body, "f8E4M3FNUZ", a="vector<8xf8E4M3FNUZ>"), "gfx942")
