"""Users' contracts in kernels of several waves."""

import re

import numpy as np
import pytest

import tilewright as tw
from tilewright.api.compile import program_target
from tilewright.ir.printing import to_text
from tilewright.transforms.remarks import Remarks

from support.amd_programs import TYPES
from support.ir import read
from support.programs import sample
from support.programs.matrices import Matrices, WarpMatrices

IN_BOUNDS = "{in_bounds = [true, true]}"
MAPS = ", ".join(f"affine_map<(m, n, k) -> ({each})>" for each in ("m, k", "n, k", "m, n"))


def program(
    element="f16", total="f32", k=32, threads=128, row="%wave_row", around="STORE", more=""
):
    """Each group of 64 threads adds A × Bᵀ to its own 16 rows of C, twice."""
    factor, wide, sums = (f"vector<16x{n}x{t}>" for n, t in ((k, element), (k, total), (16, total)))
    a, c = f"memref<32x{k + 1}x{element}>", f"memref<32x16x{total}>"
    extend = {"f": "arith.extf", "i": "arith.extsi"}[total[0]]
    if element == total:
        extend = "vector.shape_cast"
    store = f"vector.transfer_write %sum, %C[{row}, %c0] {IN_BOUNDS} : {sums}, {c}"
    return f"""module attributes {{gpu.container_module}} {{
    gpu.module @kernels {{
      gpu.func @k(%A: {a}, %B: {a}, %C: {c}) kernel
          attributes {{known_block_size = array<i32: {threads}, 1, 1>}} {{
        {"".join(f"%c{n} = arith.constant {n} : index " for n in (0, 1, 2, 16, 32, 64))}
        %thread = gpu.thread_id x
        %wave = arith.divui %thread, %c64 : index
        %wave_row = arith.muli %wave, %c16 : index
        %half = arith.divui %thread, %c32 : index
        %odd = arith.remui %half, %c2 : index
        %half_row = arith.muli %odd, %c16 : index
        %pad = ub.poison : {element}
        %zero = ub.poison : {total}
        %a = vector.transfer_read %A[{row}, %c1], %pad {IN_BOUNDS} : {a}, {factor}
        %b = vector.transfer_read %B[%c1, %c0], %pad {IN_BOUNDS} : {a}, {factor}
        %c = vector.transfer_read %C[{row}, %c0], %zero {IN_BOUNDS} : {c}, {sums}
        %x = {extend} %a : {factor} to {wide}
        %y = {extend} %b : {factor} to {wide}
        %sum = scf.for %i = %c0 to %c2 step %c1 iter_args(%t = %c) -> {sums} {{
          %d = vector.contract {{indexing_maps = [{MAPS}], kind = #vector.kind<add>,
            iterator_types = ["parallel", "parallel", "reduction"]}} %x, %y, %t
            : {wide}, {wide} into {sums}
          scf.yield %d : {sums}
        }}
        {around.replace("STORE", store)}
        {more}
        gpu.return
      }}
    }} // kernels
    func.func @main(%A: {a}, %B: {a}, %C: {c}) {{
      %c1 = arith.constant 1 : index
      %n = arith.constant {threads} : index
      gpu.launch_func @kernels::@k blocks in (%c1, %c1, %c1) threads in (%n, %c1, %c1)
        args(%A : {a}, %B : {a}, %C : {c})
      return
    }} }}"""


def distribute(text, chip):
    return tw.compile(text, target=chip).emit("mlir", stage="spread-contracts")


@pytest.mark.parametrize(
    ("chip", "element", "total", "k", "instruction"),
    [
        ("gfx942", "f16", "f32", 32, "v_mfma_f32_16x16x16_f16"),
        ("gfx942", "f32", "f32", 8, "v_mfma_f32_16x16x4_f32"),
        ("gfx950", "i8", "i32", 64, "v_mfma_i32_16x16x64_i8"),
        ("gfx950", "f4E2M1FN", "f32", 128, "v_mfma_f32_16x16x128_f8f6f4"),
        ("gfx1250", "bf16", "f32", 32, "v_wmma_f32_16x16x32_bf16"),
    ],
)
def test_a_wave_divides_what_all_its_lanes_would_compute(chip, element, total, k, instruction):
    threads = 32 if chip == "gfx1250" else 128
    text = program(element, total, k, threads)
    after = distribute(text, chip)
    assert "vector.contract" not in after
    assert "alignment" not in after
    assert instruction in tw.compile(text, target=chip).emit("asm")

    assert_same_sums(text, after, element, total, k)


def assert_same_sums(text, after, element="f16", total="f32", k=32):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 32, k + 1)).astype(TYPES[element])
    found, wanted = np.ones((2, 32, 16), TYPES[total])
    tw.run(text, a, b, wanted)
    kernels = re.search(r"gpu\.module.*\n  }", after, re.S)[0]
    tw.run(re.sub(r"gpu\.module.*// kernels", lambda _: kernels, text, flags=re.S), a, b, found)
    assert (wanted != 1).any()
    np.testing.assert_array_equal(found, wanted)


DOUBLINGS = "\n".join(
    f"%v{i + 1} = arith.addf %v{i}, %v{i} : vector<16x16xf32>" for i in range(40)
).replace("%v0", "%sum")


@pytest.mark.parametrize(
    "changes",
    [
        {"around": "%first = arith.cmpi eq, %thread, %c0 : index\n scf.if %first { STORE }"},
        {"around": "scf.for %j = %thread to %c1 step %c1 { STORE }"},
        {"k": 21},
        {
            "more": """%e = vector.extract %sum[2, 3] : f32 from vector<16x16xf32>
            memref.store %e, %C[%wave_row, %c0] : memref<32x16xf32>"""
        },
        {
            "more": f"""%own = memref.alloca() : memref<16x16xf32>
            vector.transfer_write %sum, %own[%c0, %c0] {IN_BOUNDS}
              : vector<16x16xf32>, memref<16x16xf32>"""
        },
        {
            "more": f"""{DOUBLINGS}
            vector.transfer_write %v40, %C[%wave_row, %c0] {IN_BOUNDS}
              : vector<16x16xf32>, memref<32x16xf32>"""
        },
    ],
    ids=["branch", "loop", "ragged", "whole", "private", "chain"],
)
def test_the_sums_may_go_anywhere(changes):
    after = distribute(text := program(**changes), "gfx942")
    assert "vector.contract" not in after
    assert_same_sums(text, after, k=changes.get("k", 32))


def warnings(text, chip):
    module, remarks = read(text), Remarks()
    for each in program_target(chip).passes:
        each.run(module, remarks)
        if each.name == "spread-contracts":
            break
    assert len(remarks.warnings) == to_text(module).count("vector.contract")
    return [each.message.partition(": ")[2] for each in remarks.warnings]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (program(row="%half_row"), "its first factor may differ between the 64 lanes of a wave"),
        (program(threads=32), "the block's width, 32, is no multiple of a wave's 64 lanes"),
        (program().replace("= %c0 to", "= %odd to"), "all 64 lanes of a wave may not reach it"),
    ],
    ids=["halves differ", "half a wave", "loop"],
)
def test_where_lanes_differ_each_thread_keeps_its_contract(text, reason):
    (warning,) = warnings(text, "gfx942")
    assert warning.startswith(reason)


CALLS = f"""
func.func private @tile(%A: memref<64x16xf16>, %i: index) -> vector<16x16xf32> {{
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : vector<16x16xf32>
  %a = vector.load %A[%i, %c0] : memref<64x16xf16>, vector<16x16xf16>
  %d = vector.contract {{indexing_maps = [{MAPS}],
    iterator_types = ["parallel", "parallel", "reduction"]}} %a, %a, %zeros
    : vector<16x16xf16>, vector<16x16xf16> into vector<16x16xf32>
  return %d : vector<16x16xf32>
}}
func.func @main(%A: memref<64x16xf16>, %C: memref<16x16xf32>) {{
  %c0 = arith.constant 0 : index
  %lane = gpu.lane_id
  %d = func.call @tile(%A, ROW) : (memref<64x16xf16>, index) -> vector<16x16xf32>
  vector.store %d, %C[%c0, %c0] : memref<16x16xf32>, vector<16x16xf32>
  return
}}"""


def test_a_function_knows_what_its_callers_agree_on():
    assert not warnings(CALLS.replace("ROW", "%c0"), "sm_80")
    assert "may differ" in warnings(CALLS.replace("ROW", "%lane"), "sm_80")[0]


def test_what_differs_in_a_wave_of_64_may_be_the_same_in_one_of_32():
    assert "amdgpu.wmma" in distribute(program(row="%half_row"), "gfx1250")


def test_a_kernels_own_ir_compiles_to_its_instructions():
    text = tw.kernel("gfx950", weights="mxfp4", shape=(1, 32, 512)).emit("mlir")
    assert "v_mfma_scale_f32_16x16x128_f8f6f4" in tw.compile(text, target="gfx950").emit("asm")


SCALED = f"""
gpu.module @kernels {{
  gpu.func @k(%A: memref<16x128xf4E2M1FN>, %S: memref<16xf8E8M0FNU>, %C: memref<16x16xf32>)
      kernel {{
    %c0 = arith.constant 0 : index
    %pad = ub.poison : f4E2M1FN
    %one = ub.poison : f8E8M0FNU
    %zeros = arith.constant dense<0.0> : vector<16x16xf32>
    %a = vector.transfer_read %A[%c0, %c0], %pad {IN_BOUNDS}
      : memref<16x128xf4E2M1FN>, vector<16x128xf4E2M1FN>
    %s = vector.transfer_read %S[%c0], %one {{in_bounds = [true]}}
      : memref<16xf8E8M0FNU>, vector<16xf8E8M0FNU>
    %elements = arith.extf %a : vector<16x128xf4E2M1FN> to vector<16x128xWIDE>
    %scales = arith.extf %s : vector<16xf8E8M0FNU> to vector<16xWIDE>
    %across = vector.broadcast %scales : vector<16xWIDE> to vector<128x16xWIDE>
    %down = vector.transpose %across, [1, 0] : vector<128x16xWIDE> to vector<16x128xWIDE>
    %x = arith.mulf %elements, %down : vector<16x128xWIDE>
    %d = vector.contract {{indexing_maps = [{MAPS}],
      iterator_types = ["parallel", "parallel", "reduction"]}} %x, %x, %zeros
      : vector<16x128xWIDE>, vector<16x128xWIDE> into vector<16x16xf32>
    vector.transfer_write %d, %C[%c0, %c0] {IN_BOUNDS} : vector<16x16xf32>, memref<16x16xf32>
    gpu.return
  }}
}}"""


@pytest.mark.parametrize(("chip", "product"), [("gfx950", "mfma"), ("gfx1250", "wmma")])
def test_no_instruction_takes_over_scales_that_overflow_in_f16(chip, product):
    assert "amdgpu.scaled_" in distribute(SCALED.replace("WIDE", "bf16"), chip)
    after = distribute(SCALED.replace("WIDE", "f16"), chip)
    assert set(re.findall(r"amdgpu\.(\w+)", after)) == {product}


def test_a_kernels_arguments_are_the_same_in_all_lanes():
    text = (
        program().replace("@k(", "@k(%given: vector<16x32xf32>, ").replace("%x, %y", "%given, %y")
    )
    assert not warnings(text[: text.index("func.func")] + "}", "gfx942")


class WaveMatrices(Matrices):
    """One sum at the sizes of MFMA, in global memory."""

    MEMREFS = ("memref<40x40x{}>",)
    ODD_MEMREFS = tuple(each.replace(", 3>", ">") for each in WarpMatrices.ODD_MEMREFS)
    TERMS = WarpMatrices.TERMS

    def shape(self):
        return 16, 16

    def statement(self):
        make, element = self.pick([self.contract, self.loop]), self.pick(["f32", "i32"])
        self.write(make((16, 16), element, self.between(1, 2), False), (16, 16), element)

    def repeat(self, action, *counts):
        action()


@pytest.mark.exhaustive
def test_generated_programs_keep_their_meaning():
    kinds = []
    for text in sample(WaveMatrices.programs(["tensors", "scalable vectors"]), 12):
        if "amdgpu.mfma" in (after := distribute(text, "gfx942")):
            before = tw.compile(text, target="gfx942").emit("mlir", stage="check-fnuz")
            kinds.append(tw.check(before, after, trials=2).kind)
    assert "differs" not in kinds
    assert len(kinds) - kinds.count("undecided") >= 3
