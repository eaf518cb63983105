"""Users' contracts reach each target's matrix unit, and keep their meaning."""

import re
from functools import cache

import numpy as np
import pytest

import tilewright as tw
from tilewright.api.compile import program_target
from tilewright.codegen.llvm_ir import to_llvm_ir
from tilewright.ir.limits import room_for_ir
from tilewright.ir.printing import to_text
from tilewright.ir.verification import verify
from tilewright.transforms.remarks import Remarks

from support.contract_cases import CASES, NT
from support.contracts import Program, emulator
from support.ir import read, upstream
from support.oracles import run
from support.qemu import Executable

LANES = {"gfx942": 64, "gfx950": 64}


@cache
@room_for_ir()
def lowered(text, target):
    module, remarks = read(text), Remarks()
    for each in program_target(target).passes:
        each.run(module, remarks)
    verify(module)
    return module, remarks


def llvm_ir(module, target):
    chosen = program_target(target)
    return chosen.machine.with_header(to_llvm_ir(module, chosen.backend).text)


def assembled(module, target, folder):
    code = program_target(target).machine.assembly(llvm_ir(module, target))
    if target.startswith("sm_"):
        (folder / "a.ptx").write_text(code)
        run("ptxas", "-O0", f"-arch={target}", folder / "a.ptx", "-o", folder / "a.cubin")
    elif target.startswith("gfx"):
        flags = "-triple=amdgcn-amd-amdhsa", f"-mcpu={target}", "-filetype=obj"
        run("llvm-mc-22", *flags, "-o", folder / "a.o", stdin=code)
    return code


def assert_right(program, target):
    module, _ = lowered(program.text, target)
    if target != "sme":
        program.assert_results(emulator(module, LANES.get(target, 32)))
        return
    machine = program_target(target).machine
    executable = Executable(machine.object(llvm_ir(module, target)), entry="main")
    for bits in 128, 512:
        program.assert_results(
            lambda *arrays, bits=bits: executable(*program.in_c(arrays), vector_bits=bits)
        )


INSTRUCTIONS = {
    ("sm_80", "bias_relu_truncf"): "m16n8k16.row.col.f32.f16.f16.f32",
    ("sm_80", "u8"): "m16n8k32.row.col.s32.u8.u8.s32",
    ("sm_80", "fp8"): "m16n8k16.row.col.f32.f16.f16.f32",
    ("sm_80", "mx_by_bf16"): "m16n8k16.row.col.f32.bf16.bf16.f32",
    ("sm_80", "out_of_bounds"): "m16n8k16.row.col.f32.f16.f16.f32",
    ("sm_80", "rows_less_their_maximum"): "m16n8k16.row.col.f32.f16.f16.f32",
    ("sm_90", "two_fp8"): "m16n8k32.row.col.f32.e4m3.e5m2.f32",
    ("sm_90a", "batched"): "m16n8k16.row.col.f32.f16.f16.f32",
    ("sm_120a", "mx_packed"): "kind::mxf4.block_scale",
    ("sm_120a", "mx_by_fp8"): "kind::mxf8f6f4.block_scale",
    ("sm_120a", "nvfp4_with_negative_scales"): "m16n8k16.row.col.f32.f16.f16.f32",
    ("gfx942", "ragged"): "v_mfma_f32_",
    ("gfx942", "sums_in_two_layouts"): "v_mfma_f32_16x16x16_f16",
    ("gfx950", "mx_packed"): "v_mfma_scale_f32_16x16x128_f8f6f4",
    ("gfx950", "mx_ragged"): "v_mfma_scale_f32_",
    ("gfx950", "mx_by_blocks"): "v_mfma_scale_f32_16x16x128_f8f6f4",
    ("gfx950", "short_blocks"): "v_mfma_f32_16x16x32_bf16",
    ("gfx1250", "mx_packed"): "v_cvt_scale_pk8_bf16_fp4",
    ("gfx1250", "masked_contract"): "v_wmma_f32_16x16x32_f16",
    ("sme", "f32"): r"fmopa\s.*z\d+\.s",
    ("sme", "ragged"): r"\bfmopa\s.*z\d+\.h",
    ("sme", "transposed"): "bfmopa",
    ("sme", "u8_by_i8"): "usmopa",
}


@pytest.mark.first_tier("sm_80-bias*", "sm_120a-mx_packed", "gfx*-mx_packed", "sme-ragged")
@pytest.mark.parametrize(("target", "name"), INSTRUCTIONS)
def test_the_instruction_is_in_the_assembly(target, name, tmp_path):
    program = CASES[name]()
    assert_right(program, target)
    module, remarks = lowered(program.text, target)
    assert not remarks.warnings
    assert re.search(INSTRUCTIONS[target, name], assembled(module, target, tmp_path))


# Each spelling runs on one target in turn, of those that have an instruction for its types.
ONLY = {"f32": ["gfx942"], "f64": ["sm_80"], "u8": ["gfx942"], "u8_by_i8": ["sm_80", "gfx950"]}
ONLY |= {name: ["gfx950", "sm_120a"] for name in CASES if name.startswith("mx")}
IN_TURN = "sm_80", "gfx950", "sme", "sm_120a", "gfx942"
SPELLINGS = [
    (target, name)
    for i, name in enumerate(CASES)
    for target in ONLY.get(name, [IN_TURN[i % len(IN_TURN)]])
    if (target, name) not in INSTRUCTIONS
]


@pytest.mark.first_tier("*-batch_inside", "*-loop_over_k", "*-masked_transfers")
@pytest.mark.parametrize(("target", "name"), SPELLINGS)
def test_any_spelling_keeps_the_matrix_unit(target, name):
    program = CASES[name]()
    program.assert_results(lambda *arrays: tw.run(program.text, *arrays))
    assert_right(program, target)
    module, remarks = lowered(program.text, target)
    assert not remarks.warnings
    assert re.search(r"mma|mfma|mopa|arm_sme.outerproduct", to_text(module))


def test_mlir_reads_the_lowered_ir():
    cases = [("sm_80", "out_of_bounds"), ("gfx950", "mx_packed"), ("sme", "ragged")]
    assert all(upstream([to_text(lowered(CASES[x]().text, target)[0]) for target, x in cases]))


def test_four_scales_share_a_register(tmp_path):
    code = assembled(lowered(CASES["mxfp4"]().text, "gfx950")[0], "gfx950", tmp_path)
    products = re.findall(r"v_mfma_scale.* (v\d+, v\d+) (op_sel.*\])", code)
    registers, selectors = map(set, zip(*products, strict=True))
    assert (len(registers), len(selectors)) == (1, 4)


@pytest.mark.first_tier("gfx950")
@pytest.mark.parametrize("target", ["gfx950", "gfx1250"])
def test_no_product_sinks_into_the_branch_that_stores_it(target, tmp_path):
    code = assembled(lowered(CASES["mx_packed"]().text, target)[0], target, tmp_path)
    steps = re.findall(r"saveexec|s_or_b\d+ exec|v_mfma|v_wmma", code)
    assert steps[-3:-1] in (["v_mfma", "saveexec"], ["v_wmma", "saveexec"])


def plain(*types, spec=NT, **options):
    p = Program()
    return p.write(p.product(spec, *types, **({"m": 4, "n": 4, "k": 8} | options))).text


def scaled_in_f32(p):
    x = p.cast("extf", p.read((4, 8), "f16"), "f32")
    x = p.binary("mulf", x, p.read((4, 8), "f32"), np.multiply)
    return p.write(p.contract(NT, x, x, p.read((4, 4), "f32"))).text


ANY_MASK = plain(box={"k": 3}).replace(
    "vector.create_mask %c3, %c4, %c4", "arith.constant dense<1>"
)
MISSES = [
    ("sm_80", plain("f32"), "would round its f32 factors to tf32"),
    ("sm_90", plain(("f16", "bf16"), "f32", ["extf"] * 2), "tf32"),
    ("sm_90", scaled_in_f32(Program()), "tf32"),
    ("gfx942", plain("i16", "i32"), "multiplies i16 by i16 into i32"),
    ("gfx1250", plain("i8", "i32"), "multiplies i8 by i8 into i32"),
    ("gfx950", plain(spec="mk,mk->m"), "dot products"),
    ("gfx950", plain(spec="mk,nkj->mn", j=2), "a loop that only one factor has"),
    ("gfx942", ANY_MASK, "its mask does not come from"),
    ("sme", plain().replace("<add>", "<maximumf>"), "combines its products by 'maximumf'"),
    ("sme", plain("f64", "f64"), "multiplies f64 by f64"),
]


@pytest.mark.parametrize(("target", "text", "reason"), MISSES, ids=[x[2][-24:] for x in MISSES])
def test_a_contract_that_misses_gets_one_located_warning(target, text, reason):
    (warning,) = lowered(text, target)[1].warnings
    assert reason in warning.message
    assert "vector.contract" in text.splitlines()[warning.position.line - 1]


def test_python_and_the_command_show_the_warning(command, tmp_path):
    with pytest.warns(tw.PerformanceWarning, match=r"<string>:\d+:\d+: warning: .* tf32"):
        tw.compile(plain("f32"), target="sm_80")
    (tmp_path / "a.mlir").write_text(plain("f32"))
    (tmp_path / "b.mlir").write_text(plain())
    status, _, said = command("compile", "a.mlir", "--target", "sm_80")
    assert status == 0 and re.match(r"a.mlir:\d+:\d+: warning: .* tf32", said)
    assert command("compile", "b.mlir", "--target", "sm_80")[2] == ""
    said = command("compile", "b.mlir", "--target", "sm_80", "--remarks")[2]
    assert re.search(r"remark: this becomes 1 × mma.sync.*, with 4x4x8 padded to 16x8x8", said)


ATTENTION = """
func.func @main(%Q: memref<16x16xf16>, %K: memref<48x16xf16>, %V: memref<48x16xf16>,
                %O: !out, %steps: !out) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : !tile
  %lowest = arith.constant dense<-1.0e30> : !row
  %nothing = arith.constant dense<0.0> : !row
  %q = vector.load %Q[%c0, %c0] : memref<16x16xf16>, !halves
  %r:3 = affine.for %j = 0 to 48 step 16 iter_args(%top = %lowest, %total = %nothing, %o = %zeros)
      -> (!row, !row, !tile) {
    %k = vector.load %K[%j, %c0] : memref<48x16xf16>, !halves
    %v = vector.load %V[%j, %c0] : memref<48x16xf16>, !halves
    %s = vector.contract #scores %k, %q, %zeros : !halves, !halves into !tile
    %highest = vector.multi_reduction <maximumf>, %s, %top [0] : !tile to !row
    %tops = vector.broadcast %highest : !row to !tile
    %below = arith.subf %s, %tops : !tile
    %p = math.exp %below : !tile
    %drop = arith.subf %top, %highest : !row
    %factor = math.exp %drop : !row
    %old = arith.mulf %total, %factor : !row
    %sum = vector.multi_reduction <add>, %p, %old [0] : !tile to !row
    %factors = vector.broadcast %factor : !row to !tile
    %kept = arith.mulf %o, %factors : !tile
    %narrow = arith.truncf %p : !tile to !halves
    %new = vector.contract #mix %v, %narrow, %kept : !halves, !halves into !tile
    vector.store %new, %steps[%c0, %c0] : !out, !tile
    affine.yield %highest, %sum, %new : !row, !row, !tile
  }
  %totals = vector.broadcast %r#1 : !row to !tile
  %result = arith.divf %r#2, %totals : !tile
  vector.store %result, %O[%c0, %c0] : !out, !tile
  return
}"""
ALIASES = """
!row = vector<16xf32> !tile = vector<16x16xf32> !halves = vector<16x16xf16> !out = memref<16x16xf32>
#mk = affine_map<(m, n, k) -> (m, k)> #nk = affine_map<(m, n, k) -> (n, k)>
#km = affine_map<(m, n, k) -> (k, m)> #kn = affine_map<(m, n, k) -> (k, n)>
#mn = affine_map<(m, n, k) -> (m, n)> #loops = ["parallel", "parallel", "reduction"]
#scores = {indexing_maps = [#mk, #nk, #mn], iterator_types = #loops}
#mix = {indexing_maps = [#km, #kn, #mn], iterator_types = #loops}"""


@pytest.mark.first_tier("gfx942-*")
@pytest.mark.parametrize(("target", "products"), [("sm_80", 4), ("gfx942", 2), ("gfx1250", 2)])
def test_attention_with_an_online_softmax_stays_in_registers(target, products):
    module, remarks = lowered(ALIASES + ATTENTION, target)
    assert not [each for each in remarks if "whole" in each.message.split()]
    assert len(re.findall(r"= (?:nvvm.mma|rocdl.mfma|rocdl.wmma)", to_text(module))) == products
    q, k, v = np.random.default_rng(0).standard_normal((3, 48, 16)).astype("f2")
    found, steps = np.zeros((2, 16, 16), "f4")
    emulator(module, LANES.get(target, 32))(q[:16], k, v, found, steps)
    weights = np.exp(np.float64(q[:16]) @ k.T)
    np.testing.assert_allclose(found.T, weights @ v / weights.sum(1, keepdims=True), atol=2e-3)


def test_a_contract_on_tensors():
    text = re.sub(r"\) {", ") -> tensor<4x4xf32> {", plain().replace("memref", "tensor"), count=1)
    text = text.replace("vector.transfer_write", "%r = vector.transfer_write")
    program = tw.compile(text.replace("return", "return %r : tensor<4x4xf32>"), target="gfx942")
    assert "amdgpu.mfma" in program.emit("mlir", stage="spread-contracts")
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 4, 8)).astype("f2")
    c = np.ones((4, 4), "f4")
    np.testing.assert_array_equal(program(a, b, c, c, emulate=True), np.float64(a) @ b.T + 1)


def test_one_that_misses_does_not_hold_back_the_others():
    p = Program()
    x = p.product(NT, m=16, n=8, k=16)
    y = p.contract("mk,kn->mn", x, p.read((8, 8), "f32"), p.splat(0, (16, 8), "f32"))
    p.write(p.contract(NT, p.read((16, 8), "f16"), p.read((8, 8), "f16"), y))
    module, remarks = lowered(p.text, "sm_80")
    assert (len(remarks.warnings), to_text(module).count("mma.sync")) == (1, 2)
    assert_right(p, "sm_80")


def test_lanes_do_not_race_to_write_rows_that_overlap():
    text = re.sub(r"memref<4x4xf32>(?=\) {|\nreturn)", "memref<4x4xf32, strided<[1, 1]>>", plain())
    assert any("needs sums whole" in each.message for each in lowered(text, "gfx942")[1])


def test_a_mask_may_be_larger_than_any_vector():
    p = Program()
    p.write(p.product(NT, "f32", box={"m": 2, "n": 3, "k": 5}, m=16, n=16, k=80))
    assert_right(p, "sm_80")
