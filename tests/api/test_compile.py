"""`tw.compile` and `tilewright compile`."""

import json
import sys

import numpy as np
import pytest

import tilewright as tw
from tilewright.api.compile import program_target
from tilewright.formats.dtypes import E8M0
from tilewright.ir.diagnostics import LocatedError

from support.ir import upstream
from support.native import Compiled
from support.oracles import ROOT, run

LIBRARY = """
func.func private @report(i8, vector<2xf16>, memref<*xf32>) -> f64

func.func @sum(%m: memref<?x2xf32, strided<[?, 1], offset: ?>>, %start: f32) -> f32 {
  %c0 = arith.constant 0 : index
  %rows = memref.dim %m, %c0 : memref<?x2xf32, strided<[?, 1], offset: ?>>
  %total = affine.for %i = 0 to %rows iter_args(%sum = %start) -> f32 {
    %row = affine.vector_load %m[%i, 0] : memref<?x2xf32, strided<[?, 1], offset: ?>>, vector<2xf32>
    %next = vector.reduction <add>, %row, %sum : vector<2xf32> into f32
    affine.yield %next : f32
  }
  return %total : f32
}

func.func @make(%n: index, %flag: i1, %v: vector<2x2xi16>)
    -> (memref<?xf32>, i1, vector<2x2xi16>, f64) {
  %m = memref.alloc(%n) : memref<?xf32>
  %u = memref.cast %m : memref<?xf32> to memref<*xf32>
  %byte = arith.constant -2 : i8
  %halves = arith.constant dense<[1.0, -2.0]> : vector<2xf16>
  %answer = call @report(%byte, %halves, %u) : (i8, vector<2xf16>, memref<*xf32>) -> f64
  %root = math.cbrt %answer : f64
  %t = vector.transpose %v, [1, 0] : vector<2x2xi16> to vector<2x2xi16>
  vector.print %t : vector<2x2xi16>
  return %m, %flag, %t, %root : memref<?xf32>, i1, vector<2x2xi16>, f64
}

func.func @"not C\\22"() { return }
func.func private @hidden() { return }
"""

CALLER = r"""
#include <stdio.h>
#include <stdlib.h>
#include "library.h"

double report(int8_t byte, const uint16_t *halves, const tilewright_unranked *m) {
    printf("%d %x %d %d\n", byte, halves[1], (int)m->rank, (int)m->sizes[0]);
    return 27;
}

int main(void) {
    float data[] = {1, 2, 4, 8, 16, 32, 64}, *made;
    int16_t tile[] = {1, 2, 3, -4}, turned[4];
    int64_t size;
    uint8_t flag;
    double root;
    printf("%g\n", sum(data, 2, 3, 1, 0.5f));
    make(5, 1, tile, &made, &size, &flag, turned, &root);
    printf("%d %d %d %g\n", (int)size, flag, turned[1], root);
    free(made);
}
"""


def test_an_object_links_into_a_c_program(command, tmp_path):
    source = tmp_path / "library.mlir"
    source.write_text(LIBRARY)
    (tmp_path / "main.c").write_text(CALLER)
    for kind, name in ("obj", "library.o"), ("header", "library.h"):
        arguments = ["compile", str(source), "--target", "host", "--emit", kind, "-o"]
        assert command(*arguments, name)[0] == 0
    files = tmp_path / "main.c", tmp_path / "library.o"
    run("cc", "-Wall", "-Werror", *files, "-lm", "-o", tmp_path / "main")
    expected = ["54.5", "-2 c000 1 5", "( ( 1, 3 ), ( 2, -4 ) )", "5 1 3 3"]
    assert run(tmp_path / "main").splitlines() == expected


def test_the_manifest_lists_what_is_linked():
    manifest = json.loads(tw.compile(LIBRARY).emit("manifest"))
    assert [each["entry"] for each in manifest["functions"]] == ["sum", "make", 'not C"']
    assert [each["entry"] for each in manifest["imports"]] == ["report"]
    names = [argument["name"] for argument in manifest["functions"][0]["arguments"]]
    assert names == ["arg0", "arg0_size0", "arg0_stride0", "arg0_offset", "arg1"]


def test_mlir_opt_reads_every_stage():
    texts = [LIBRARY, *(path.read_text() for path in (ROOT / "tests/api/programs").iterdir())]
    stages = [each.name for each in program_target("host").passes]
    emitted = [tw.compile(text).emit("mlir", stage=stage) for text in texts for stage in stages]
    assert len(upstream(emitted)) == len(emitted)


def test_a_program_emits_more_than_once():
    program = tw.compile(LIBRARY, target="host")
    assert '"not C\\"":' in program.emit("asm")
    assert "affine.for" in program.emit("mlir")
    with pytest.raises(tw.Error, match="a stage applies to mlir"):
        program.emit("llvm", stage="lower-affine")


def test_a_kernels_own_ir_compiles_as_a_users():
    kernel = tw.kernel(weights="mxfp4", shape=(3, 16, 32))
    rng = np.random.default_rng(0)
    x, w = (
        rng.integers(-3, 4, (3, 32)).astype("f4"),
        tw.quantize(rng.normal(size=(16, 32)), "mxfp4"),
    )
    words, scales = kernel.pack(w)
    buffers = [x, words, scales.view(E8M0), np.zeros(48, "f4"), np.zeros(336 * 1024, "f4")]
    left = Compiled(kernel.emit("mlir")).natively("linear", *(b.ravel() for b in buffers), 0, 1)
    np.testing.assert_array_equal(left[3].reshape(3, 16), x @ w.dequantize().T)


def test_shared_operands_do_not_multiply_the_work():
    type = "vector<2x2xf32>"
    squares = "\n".join(f"%{i + 1} = arith.mulf %{i}, %{i} : {type}" for i in range(60))
    text = f"""func.func @f(%0: {type}) -> vector<2xf32> {{ {squares}
        %row = vector.extract %60[1] : vector<2xf32> from {type}  return %row : vector<2xf32> }}"""
    assert tw.compile(text).emit("llvm").count("fmul") == 120


def test_kernels_import_no_general_pass():
    program = (
        "import sys, tilewright as tw; tw.kernel(weights='f32').emit('llvm'); print(*sys.modules)"
    )
    loaded = set(run(sys.executable, "-c", program).split())
    assert not {"tilewright.targets.cpu.programs", "tilewright.dialects.affine"} & loaded


@pytest.mark.parametrize(
    "body, message",
    [
        ("%0 = arith.constant dense<1> : vector<[4]xi8>", "is scalable"),
        ("%0 = arith.constant dense<1> : vector<100000000xi8>", "more than 16384 elements"),
        ("%0 = arith.constant 1 : i128", "from 1 to 64 bits"),
        ("%0 = arith.constant 1.0 : f128", "no values of f128"),
        ("%0 = arith.constant 1.0 : f8E5M2FNUZ", "no values of f8E5M2FNUZ"),
        ("%0 = memref.alloc() : memref<4xf32, strided<[2]>>", "not row-major"),
        ("%0 = memref.alloc() : memref<4xf32, affine_map<(i) -> (i mod 2)>>", "no strides"),
        ("%0 = gpu.thread_id x", "gpu.thread_id"),
        ('"other.op"() : () -> ()', "other.op"),
        ('llvm.call_intrinsic "llvm.no.such"() : () -> ()', "LLVM cannot compile"),
        ('llvm.call_intrinsic "llvm.amdgcn.s.barrier"() : () -> ()', "LLVM cannot compile"),
    ],
)
def test_what_cannot_be_lowered_is_a_located_error(body, message):
    with pytest.raises(LocatedError, match=r"^<string>:2:\d+: error: ") as caught:
        tw.compile(f"func.func @f() {{\n{body}\nreturn }}").emit("obj")
    assert message in caught.value.diagnostic.message


@pytest.mark.parametrize(
    "text, message",
    [
        ('func.func @"llvm.trap"() { return }', "a linker cannot"),
        ('func.func @"a\\00b"() { return }', "a linker cannot"),
        ("func.func @exp(%x: f64) -> f64 { %y = math.exp %x : f64 return %y : f64 }", "rename"),
        ("memref.global @g : memref<100000000xf32> = dense<1.0>", "over 128 MiB"),
        ("module { module {} }", "only functions and globals"),
    ],
)
def test_symbols_that_cannot_be_linked(text, message):
    with pytest.raises(LocatedError, match=message):
        tw.compile(text).emit("llvm")
