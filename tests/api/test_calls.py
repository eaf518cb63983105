"""Calling a compiled program: its arguments and results, its checks, its threads and its cache."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import ml_dtypes
import numpy as np
import pytest
import torch

import tilewright as tw
from tilewright.api.calls import native

from support import linalg_layers as layers, oracles, qemu
from support.linalg_layers import numbers

MATMUL = """
func.func @f(%x: tensor<?x?xf32>, %w: tensor<?x?xf32>, %c: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %y = linalg.matmul ins(%x, %w : tensor<?x?xf32>, tensor<?x?xf32>)
      outs(%c : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}"""
DOT = """
func.func @f(%x: tensor<9xf32>, %c: tensor<f32>) -> tensor<f32> {
  %y = linalg.dot ins(%x, %x : tensor<9xf32>, tensor<9xf32>) outs(%c : tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}"""
STRIDED = "memref<?x?xf32, strided<[?, ?], offset: ?>>"
PLAIN = f"""
func.func @numbers(%a: i8, %b: f16, %c: i1, %d: index, %v: vector<3xi4>)
    -> (i8, f16, i1, index, vector<3xi4>) {{
  %0 = arith.muli %a, %a : i8
  %1 = arith.addf %b, %b : f16
  %2 = arith.addi %v, %v : vector<3xi4>
  return %0, %1, %c, %d, %2 : i8, f16, i1, index, vector<3xi4>
}}
func.func @double(%m: {STRIDED}, %n: memref<?x?xf32>) {{
  linalg.add ins(%m, %m : {STRIDED}, {STRIDED}) outs(%n : memref<?x?xf32>)
  return
}}
func.func @divide(%m: memref<?xi32>, %i: index) -> i32 {{
  %c0 = arith.constant 0 : index
  %c7 = arith.constant 7 : i32
  %j = memref.load %m[%i] : memref<?xi32>
  %k = arith.index_cast %j : i32 to index
  %x = memref.load %m[%k] : memref<?xi32>
  %y = arith.divsi %c7, %x : i32
  return %y : i32
}}
func.func @quotient(%a: i32, %b: i32) -> i32 {{
  %y = arith.floordivsi %a, %b : i32
  return %y : i32
}}
func.func @views(%m: memref<2x3xf32>)
    -> (memref<3xf32, strided<[1], offset: 3>>, memref<2x3xf32>) {{
  %row = memref.subview %m[1, 0] [1, 3] [1, 1]
      : memref<2x3xf32> to memref<3xf32, strided<[1], offset: 3>>
  %new = memref.alloc() : memref<2x3xf32>
  memref.copy %m, %new : memref<2x3xf32> to memref<2x3xf32>
  return %row, %new : memref<3xf32, strided<[1], offset: 3>>, memref<2x3xf32>
}}
func.func private @missing()
func.func @incomplete() {{
  call @missing() : () -> ()
  return
}}
func.func @unranked(%m: memref<*xf32>) {{ return }}
"""
GATHER = """
func.func @f(%table: tensor<?xf32>, %at: tensor<?x?xi64>, %out: tensor<?x?xf32>)
    -> tensor<?x?xf32> {
  %y = linalg.map ins(%at : tensor<?x?xi64>) outs(%out : tensor<?x?xf32>) (%i: i64, %o: f32) {
    %index = arith.index_cast %i : i64 to index
    %found = tensor.extract %table[%index] : tensor<?xf32>
    linalg.yield %found : f32
  }
  return %y : tensor<?x?xf32>
}"""

compiled = cache(tw.compile)


def operands(m, n, k):
    rng = np.random.default_rng(0)
    return [rng.integers(-3, 4, shape).astype(np.float32) for shape in ((m, k), (k, n), (m, n))]


@pytest.mark.parametrize("sizes", [(20, 7, 5), (20, 0, 5), (20, 7, 0), (300, 500, 200)])
def test_a_tensor_is_never_changed(sizes):
    x, w, c = operands(*sizes)
    before = c.copy()
    for threads in 1, 3, None:
        np.testing.assert_array_equal(
            compiled(MATMUL)(x, w, c, threads=threads), x @ w + before, strict=True
        )
    np.testing.assert_array_equal(c, before)


def test_arrays_of_any_layout_and_float_dtype():
    x, w, c = operands(20, 7, 5)
    unaligned = np.frombuffer(b"\0" + c.tobytes(), np.float32, offset=1).reshape(c.shape)
    for given in (
        (x.astype(">f4"), np.asfortranarray(w), unaligned),
        (x.tolist(), w[::-1].copy()[::-1], c.astype("f8")),
    ):
        np.testing.assert_array_equal(compiled(MATMUL)(*given), x @ w + c, strict=True)


def test_torch_tensors_give_torch_tensors():
    x, w, c = operands(20, 7, 5)
    y = compiled(MATMUL)(torch.tensor(x, requires_grad=True), torch.tensor(w).bfloat16(), c)
    assert torch.equal(y, torch.tensor(x @ w + c))


@pytest.mark.parametrize("emulate", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, w, c: (x, w), r"@f takes \(tensor.*but was given 2 arguments"),
        (
            lambda x, w, c: (x[0], w, c),
            r"argument 0 of @f has type tensor<\?x\?xf32>, but was given shape \(5,\)",
        ),
        (lambda x, w, c: (x, "w", c), "argument 1 of @f must be an array"),
        (lambda x, w, c: (x, w * 1j, c), "was given values of dtype complex"),
        (
            lambda x, w, c: (x, w[1:], c),
            r"^<string>:3:8: error: @f cannot take \(20, 5\), \(4, 7\), \(20, 7\): linalg.matmul"
            " needs dimension 1 of operand 0 to equal dimension 0 of operand 1",
        ),
        (lambda x, w, c: (x, w, c[:, 1:]), "compared 7 with 6"),
    ],
)
def test_arrays_that_do_not_fit_are_refused_before_any_code_runs(
    change, message, emulate, monkeypatch
):
    monkeypatch.setattr(native.HostProgram, "__call__", None)
    with pytest.raises(tw.Error, match=message):
        compiled(MATMUL)(*change(*operands(20, 7, 5)), emulate=emulate)


@pytest.mark.parametrize(
    ("op", "result", "good", "bad"),
    [
        ("tensor.cast %t : tensor<?xf32> to $", "4", 4, 5),
        ("tensor.extract_slice %t[1] [3] [2] : tensor<?xf32> to $", "3", 6, 5),
        (
            "tensor.expand_shape %t [[0, 1]] output_shape [%c2, 3] : tensor<?xf32> into $",
            "?x3",
            6,
            7,
        ),
        ("tensor.concat dim(0) %t, %t : (tensor<?xf32>, tensor<?xf32>) -> $", "6", 3, 4),
        ("linalg.conv_1d ins(%t, %e : tensor<?xf32>, $) outs(%e : $) -> $", "3", 5, 4),
        (
            "linalg.pack %t inner_dims_pos = [0] inner_tiles = [2] into %e : tensor<?xf32> -> $",
            "3x2",
            6,
            5,
        ),
    ],
)
def test_each_op_checks_its_dynamic_sizes(op, result, good, bad):
    text = f"""func.func @f(%t: tensor<?xf32>, %e: $) -> $ {{
      %c2 = arith.constant 2 : index
      %r = {op}
      return %r : $
    }}""".replace("$", f"tensor<{result}xf32>")
    program, e = tw.compile(text), np.ones([int(n) for n in result.replace("?", "2").split("x")])
    t = np.arange(good)
    np.testing.assert_array_equal(program(t, e, emulate=True), tw.run(text, t, e, entry="f"))
    with pytest.raises(
        tw.Error, match=f"^<string>:3:12: error: @f cannot take .*{op.split()[0]} needs"
    ):
        program(np.arange(bad), e, emulate=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "choose the entry from numbers, double"),
        ({"entry": "absent"}, "no function @absent"),
        ({"entry": ["double"]}, "entry must be the name"),
        ({"entry": "double", "threads": 0}, "threads must be"),
        ({"entry": "double", "emulate": "yes"}, "emulate must be"),
        ({"entry": "incomplete"}, "@missing is only declared"),
        ({"entry": "unranked"}, "which Python cannot pass"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(tw.Error, match=message):
        compiled(PLAIN)(**options)


@pytest.mark.parametrize("target", ["gfx942", "sme2"])
def test_absent_hardware_is_named(target):
    with pytest.raises(tw.Error, match="use emulate=True"):
        tw.compile(MATMUL, target=target)(*operands(2, 2, 2))


@pytest.mark.parametrize("emulate", [False, True])
def test_numbers_and_vectors_are_as_tw_run_has_them(emulate):
    arguments = 200, 0.1, True, -5, [3, -8, 7]
    found = compiled(PLAIN)(*arguments, entry="numbers", emulate=emulate)
    for each, expected in zip(found, tw.run(PLAIN, *arguments, entry="numbers"), strict=True):
        assert type(each) is type(expected)
        np.testing.assert_array_equal(each, expected, strict=True)
    with pytest.raises(tw.Error, match="in which 300 does not fit"):
        compiled(PLAIN)(300, *arguments[1:], entry="numbers", emulate=emulate)


def test_memrefs_are_changed_in_place():
    m, whole = (
        np.broadcast_to(numbers("f32", 900)[::-1], (700, 900)),
        np.zeros((700, 1800), np.float32),
    )
    assert compiled(PLAIN)(m, whole[:, ::2], entry="double") is None
    np.testing.assert_array_equal(whole[:, ::2], 2 * m)
    assert not whole[:, 1::2].any()
    with pytest.raises(tw.Error, match="argument 1 of @double is read-only"):
        compiled(PLAIN)(m, m, entry="double")
    with pytest.raises(tw.Error, match="needs dtype float32, not bfloat16"):
        compiled(PLAIN)(m, m.astype(ml_dtypes.bfloat16), entry="double")


def test_a_broadcast_tensor_cannot_be_written():
    text = """
    func.func @f(%from: memref<2x3xf32>, %to: memref<2x3xf32>) {
      memref.copy %from, %to : memref<2x3xf32> to memref<2x3xf32>
      return
    }"""
    with pytest.raises(tw.Error, match="argument 1 of @f is broadcast"):
        compiled(text)(numbers("f32", 2, 3), torch.zeros(3).expand(2, 3))


def test_returned_memrefs_are_the_callers_own():
    m = numbers("f32", 2, 3)
    row, new = compiled(PLAIN)(m, entry="views")
    np.testing.assert_array_equal(row, m[1], strict=True)
    np.testing.assert_array_equal(new, m, strict=True)
    assert not np.shares_memory(row, m)


def test_a_failure_in_machine_code_is_a_located_error():
    m = np.array([1, 2, 3, 0, 9, 6, 0], np.int32)
    for i, message in (
        (7, "cannot take"),
        (4, r":\d+:8: error: memref.load needs an index"),
        (5, "division by zero"),
    ):
        with pytest.raises(tw.Error, match=message):
            compiled(PLAIN)(m, i, entry="divide")
    assert compiled(PLAIN)(m, 0, entry="divide") == 3
    with pytest.raises(tw.Error, match="one that overflows"):
        compiled(PLAIN)(-(2**31), -1, entry="quotient")
    assert compiled(PLAIN)(1 - 2**31, -1, entry="quotient") == 2**31 - 1


def test_a_failure_in_a_task_ends_only_its_own_call():
    table, at = numbers("f32", 10), np.arange(2_000_000).reshape(1000, -1) % 10
    bad, out = at.copy(), np.zeros(at.shape, np.float32)
    bad[-1, -1] = 10

    def call(number):
        if number % 2:
            return np.testing.assert_array_equal(compiled(GATHER)(table, at, out), table[at])
        with pytest.raises(tw.Error, match=r"6:14: error: tensor\.extract needs an index inside"):
            compiled(GATHER)(table, bad, out)

    call(0)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(call, range(6)))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_results_are_freed():
    def resident():
        with open("/proc/self/statm") as file:  # noqa: PTH123
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    arrays = operands(1000, 1000, 1)
    before = compiled(MATMUL)(*arrays) is None or resident()
    for _ in range(40):
        compiled(MATMUL)(*arrays)
    assert resident() - before < 40e6


def test_another_program_object_takes_the_code_from_the_cache(monkeypatch):
    x, w, c = operands(20, 7, 5)
    compiled(MATMUL)(x, w, c)
    monkeypatch.setattr(native, "Compilation", None)
    again = tw.compile("\ufeff" + MATMUL.replace("\n", "\r\n"))
    np.testing.assert_array_equal(again(x, w, c), x @ w + c)
    with pytest.raises(tw.Error, match=r"^<string>:3:8: error"):
        again(x, x, c)


def test_weights_may_be_resources():
    w = numbers("bf16", 2, 3)
    text = f"""func.func @f() -> tensor<2x3xbf16> {{
      %w = arith.constant dense_resource<torch.w_0> : tensor<2x3xbf16>
      return %w : tensor<2x3xbf16>
    }}
    {{-# dialect_resources: {{ builtin: {{ torch.w_0: "0x02000000{w.tobytes().hex()}" }} }} #-}}"""
    np.testing.assert_array_equal(tw.compile(text)(), w, strict=True)
    np.testing.assert_array_equal(tw.run(text, entry="f"), w, strict=True)
    assert "dense_resource<torch.w_0>" in oracles.mlir_opt(text)
    with pytest.raises(tw.Error, match=r"^<string>:2:12: error: its resource has 12 bytes"):
        tw.compile(text.replace("2x3", "2x4")).emit("llvm")


C_CALLER = """
#include <stdio.h>
#include <stdlib.h>
#include "f.h"
int main(void) {
    float x[] = {1, 2, 3, 4, 5, 6}, w[] = {1, 10, 100}, c[] = {0.5, 0.25}, *y;
    int64_t rows, columns;
    f(x, 2, 3, w, 3, 1, c, 2, 1, &y, &rows, &columns);
    printf("%dx%d %g %g", (int)rows, (int)columns, y[0], y[1]);
    free(y);
}"""


@pytest.mark.exhaustive
def test_c_calls_it_by_the_header(tmp_path):
    program = compiled(MATMUL)
    (tmp_path / "f.h").write_text(program.emit("header"))
    (tmp_path / "f.o").write_bytes(program.emit("obj"))
    main = tmp_path / "main"
    oracles.run(
        "cc",
        "-Wall",
        "-Werror",
        f"-I{tmp_path}",
        tmp_path / "f.o",
        "-xc",
        "-",
        "-o",
        main,
        stdin=C_CALLER,
    )
    assert subprocess.check_output([main], text=True) == "2x1 321.5 654.25"
    manifest = json.loads(program.emit("manifest"))
    assert [each["entry"] for each in manifest["functions"] + manifest["imports"]] == ["f"]
    exported = oracles.run("nm", "--defined-only", "--extern-only", tmp_path / "f.o")
    assert [line.split()[-1] for line in exported.splitlines()] == ["f"]


SME_CALLER = """
static _Alignas(64) char heap[1 << 23];
static unsigned long used;
void *aligned_alloc(unsigned long alignment, unsigned long size) {
    return heap + (used += size) - size;
}
void free(void *pointer) {}
int fflush(void *file) { return 0; }
long write(int file, const void *data, unsigned long size) { return 0; }
void abort(void) { __builtin_trap(); }
void layer(void *x, long m, void *w, void *bias, float **y, long *rows);
void entry(void *x, void *w, void *bias, float *out) {
    float *y;
    long rows;
    layer(x, 33, w, bias, &y, &rows);
    for (long i = 0; i < rows * 47; i++) out[i] = y[i];
}"""


@pytest.mark.exhaustive
def test_an_sme_object_runs_under_qemu():
    arguments, expected = layers.layer_case("f16")
    objects = tw.compile(layers.layer("f16"), target="sme").emit("obj"), qemu.compile_c(SME_CALLER)
    qemu.Executable(*objects, entry="entry")(*arguments, y := np.zeros(expected.shape, np.float32))
    np.testing.assert_allclose(y, expected, rtol=1e-5, atol=3e-5)


def test_the_command_shows_warnings_and_remarks(command, tmp_path):
    (tmp_path / "a.mlir").write_text(MATMUL.replace("f32", "f64"))
    status, _, said = command("compile", "a.mlir")
    assert status == 0 and said.startswith("a.mlir:3:8: warning: this contraction misses")
    (tmp_path / "b.mlir").write_text(DOT)
    assert command("compile", "b.mlir")[::2] == (0, "")
    assert (
        "b.mlir:3:8: remark: this is no matrix product"
        in command("compile", "b.mlir", "--remarks")[2]
    )


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        ("i mod 4", [0, 1, 2, 3, 0, 1]),
        ("(i + 2) mod 16", [2, 3, 4, 5, 6, 7]),
        ("((i + 5) mod 8) floordiv 2", [2, 3, 3, 0, 0, 1]),
        ("2 * (i mod 4)", [0, 2, 4, 6, 0, 2]),
        ("3 - (i + 1) mod 4", [2, 1, 0, 3, 2, 1]),
    ],
)
def test_a_map_that_wraps_must_stay_inside_its_operand(index, expected):
    text = f"""!t = tensor<?xi32>
    func.func @main(%x: !t, %y: !t) -> !t {{
      %r = linalg.generic {{iterator_types = ["parallel"],
          indexing_maps = [affine_map<(i) -> ({index})>, affine_map<(i) -> (i)>]}}
          ins(%x : !t) outs(%y : !t) {{
      ^bb0(%a: i32, %b: i32):
        linalg.yield %a : i32
      }} -> !t
      return %r : !t
    }}"""
    x, y = np.arange(max(expected) + 1, dtype=np.int32), np.zeros(6, np.int32)
    for call in tw.compile(text), lambda *arrays: tw.run(text, *arrays):
        assert call(x, y).tolist() == expected
        with pytest.raises(tw.Error, match=r"its loops to stay inside|the loops reach index"):
            call(x[:-1], y)
