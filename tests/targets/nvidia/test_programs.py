"""Users' IR for NVIDIA: its PTX against upstream's and ptxas, and its meaning after each pass."""

import json
import re
from functools import cache

import numpy as np
import pytest

import tilewright as tw
from tilewright.api.compile import program_target
from tilewright.interpreter import exchange
from tilewright.interpreter.calling import entering
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.options import Options
from tilewright.interpreter.gpu import waves
from tilewright.ir.printing import to_text
from tilewright.ir.traversal import nested_ops

from support.ir import read, run_passes, upstream
from support.oracles import mlir_opt, run, shared

TARGET = program_target("sm_80")
DTYPES = {"f16": np.float16, "f32": np.float32, "f64": np.float64, "i8": np.int8, "i32": np.int32}
ZERO = "%c0 = arith.constant 0 : index"
SHARED = "#gpu.address_space<workgroup>"


def optimized(llvm_ir):
    return TARGET.machine.assembly(llvm_ir)


@cache
def ptx_of(text):
    """In this process, which is quicker than `emit`."""
    return optimized(TARGET.llvm_ir(read(text)))


@pytest.fixture
def assemble(tmp_path):
    def assemble(ptx):
        (tmp_path / "a.ptx").write_text(ptx)
        run("ptxas", "-O0", "-arch=sm_80", tmp_path / "a.ptx", "-o", tmp_path / "a.cubin")
        return ptx

    return assemble


def kernel(arguments, body, more="", block="32, 1, 1"):
    return f"""gpu.module @m {{ gpu.func @k({arguments}) {more} kernel
        attributes {{known_block_size = array<i32: {block}>}} {{ {ZERO}\n{body}\ngpu.return }} }}"""


def launched(text, *arrays, block=(32, 1, 1), grid=(1, 1, 1)):
    """Run the lowered kernel, which must still be IR that mlir-opt reads, on copies."""
    module, m = TARGET.lower(read(text)), Machine(Options())
    upstream([to_text(module)])
    function = next(op for op in nested_ops(module) if op.name == "gpu.func")
    copies = [array.copy() for array in arrays]
    pairs = zip(copies, function.arguments, strict=False)
    memories = [exchange.MemoryArgument(m, function, a, given.type, "it") for a, given in pairs]
    with entering(function):
        waves.launch(m, function, grid, block, lambda: [each.view for each in memories], 0)
    for memory in memories:
        memory.finish()
    return copies


def random_arguments(text):
    random = np.random.default_rng(0)
    types = re.findall(r"%\w+: memref<([\dx]+)x(\w+)>", text)
    return [random.integers(-4, 5, [*map(int, s.split("x"))]).astype(DTYPES[e]) for s, e in types]


def contract(sizes, factor="f16", total="f32", extend=("", ""), row=None, start=0):
    """C += A @ B, where A starts at this column of rows of this length."""
    m, n, k = sizes
    shapes = {"a": (m, k, row or k), "b": (k, n, n), "c": (m, n, n)}
    arguments, lines, types = [], [ZERO, f"%at = arith.constant {start} : index"], []
    for (name, (r, c, length)), how in zip(shapes.items(), (*extend, ""), strict=True):
        element = total if name == "c" else factor
        memref, vector = f"memref<{r}x{length}x{element}>", f"vector<{r}x{c}x{element}>"
        arguments.append(f"%{name.upper()}: {memref}")
        types.append(f"vector<{r}x{c}x{total}>" if how else vector)
        lines += [
            f"%{name}_pad = ub.poison : {element}",
            f"%{name}{'0' * bool(how)} = vector.transfer_read %{name.upper()}"
            f"[%c0, {'%at' if name == 'a' else '%c0'}], %{name}_pad {{in_bounds = [true, true]}}"
            f" : {memref}, {vector}",
            f"%{name} = arith.{how} %{name}0 : {vector} to {types[-1]}" * bool(how),
        ]
    maps = ", ".join(f"affine_map<(m, n, k) -> ({each})>" for each in ("m, k", "k, n", "m, n"))
    body = "\n".join(lines)
    return f"""func.func @main({", ".join(arguments)}) {{ {body}
      %d = vector.contract {{indexing_maps = [{maps}],
          iterator_types = ["parallel", "parallel", "reduction"]}} %a, %b, %c
          : {types[0]}, {types[1]} into {types[2]}
      vector.transfer_write %d, %C[%c0, %c0] {{in_bounds = [true, true]}} : {vector}, {memref}
      return
    }}"""


CONTRACTS = {
    "wmma.mma.sync.aligned.row.row.m16n16k16.f16.f16": contract((16, 16, 16), total="f16"),
    "wmma.mma.sync.aligned.row.row.m32n8k16.f32.f32": contract((32, 8, 16), extend=["extf"] * 2),
    "wmma.mma.sync.aligned.row.row.m8n32k16.s32.u8.u8.s32": contract(
        (8, 32, 16), "i8", "i32", ["extui"] * 2
    ),
    "wmma.mma.sync.aligned.row.row.m8n8k4.f64.f64.f64.f64": contract((8, 8, 4), "f64", "f64"),
    "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32": contract((16, 8, 32)),
    # WMMA cannot read these rows, or mix these signs.
    "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16": contract(
        (16, 16, 16), total="f16", row=20
    ),
    "mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32": contract(
        (16, 16, 16), "i8", "i32", ["extsi"] * 2, row=32, start=4
    ),
    "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 from 16 bytes in": contract(
        (16, 16, 16), row=32, start=8
    ),
    "": contract((3, 5, 7), "f32"),
}


@pytest.mark.parametrize("instruction", CONTRACTS)
def test_a_function_becomes_a_kernel_of_one_warp(instruction, assemble):
    text = CONTRACTS[instruction]
    ptx = assemble(ptx_of(text))
    assert ".maxntid 32, 1, 1" in ptx
    assert set(re.findall(r"[\w.]*mma\.sync\S*", ptx)) == set(instruction.split()[:1])
    arrays = random_arguments(text)
    results = launched(text, *arrays)
    tw.run(text, *arrays)
    np.testing.assert_array_equal(results[2], arrays[2])


@pytest.mark.parametrize("sizes", [(16, 16, 8), (16, 8, 8), (16, 8, 4)])
def test_f32_factors_keep_all_their_bits(sizes):
    assert "mma" not in ptx_of(contract(sizes, "f32"))


def test_tf32_is_used_where_the_ir_asks_for_the_tensor_cores(assemble):
    text = run_passes(contract((16, 16, 8), "f32"), "convert-vector-to-gpu")
    assert "wmma.mma.sync.aligned.row.row.m16n16k8.f32.tf32.tf32.f32" in assemble(ptx_of(text))


@pytest.mark.parametrize(("row", "start", "loads"), [(24, 8, 2), (20, 0, 1), (24, 1, 1)])
def test_only_aligned_rows_of_shared_memory_are_read_by_ldmatrix(row, start, loads, assemble):
    text = re.sub(r"(memref<\w+xf16)>", r"\1, 3>", contract((16, 8, 16), row=row, start=start))
    ptx = assemble(ptx_of(text))
    assert (ptx.count("ldmatrix"), ptx.count("mma.sync")) == (loads, 1)
    assert set(re.findall(r"ld\.shared\S*", ptx)) <= {"ld.shared.b16"}


def test_what_stays_off_the_tensor_cores_is_a_loop():
    ptx = ptx_of(contract((16, 16, 16), "i32", "i32"))
    assert "mma" not in ptx
    assert 0 < len(re.findall(r"\bm(?:ad|ul)\.lo", ptx)) < 256  # of 4,096 products


def test_the_reference_kernel_extends_inside_the_instruction(assemble):
    patch = shared("reference/vector-to-mma-extf.txt").read_text()
    added = patch[patch.index("+#map1") :].splitlines()
    text = "\n".join(line[1:] for line in added if line.startswith("+"))
    ptx = assemble(tw.compile(text, target="sm_80").emit("asm"))
    assert re.findall(r"wmma\.mma\S*", ptx) == ["wmma.mma.sync.aligned.row.col.m16n16k16.f32.f16"]
    a, b, c, d = random_arguments(text)
    np.testing.assert_array_equal(launched(text, a, b, c, d)[3], a @ b.T + c)


def matrix(shape, element, role):
    return f'!gpu.mma_matrix<{shape}x{element}, "{role}Op">'


def wmma(m, n, k, factor, total, transposed=""):
    stored = factor.lstrip("su")
    types = dict(
        zip("ABC", ((f"{m}x{k}", factor), (f"{k}x{n}", factor), (f"{m}x{n}", total)), strict=True)
    )
    a, b, c = (matrix(*types[role], role) for role in "ABC")

    def place(role):
        flag = ", transpose" * (role in transposed)
        return f"%{role}[%c0, %c0] {{leadDimension = 32 : index{flag}}}"

    flags = ", ".join(f"{role.lower()}_transpose" for role in "AB" if role in transposed)
    factors, sums = f"memref<32x32x{stored}>", f"memref<32x32x{total}>"
    body = f"""
      %a = gpu.subgroup_mma_load_matrix {place("A")} : {factors} -> {a}
      %b = gpu.subgroup_mma_load_matrix {place("B")} : {factors} -> {b}
      %c = gpu.subgroup_mma_load_matrix {place("C")} : {sums} -> {c}
      %d = gpu.subgroup_mma_compute %a, %b, %c {{{flags}}} : {a}, {b} -> {c}
      gpu.subgroup_mma_store_matrix %d, {place("C")} : {c}, {sums}"""
    return kernel(f"%A: {factors}, %B: {factors}, %C: {sums}", body)


NVGPU = kernel(
    "%x: memref<64x8xf16>, %y: memref<32x4xf32>, %n: index",
    """
    %t = gpu.thread_id x
    %c2 = arith.constant 2 : index
    %copy = nvgpu.device_async_copy %x[%t, %c0], %s[%t, %c0], 8, %n {bypassL1}
        : memref<64x8xf16> to memref<64x8xf16, 3>
    %small = nvgpu.device_async_copy %x[%t, %c2], %s[%n, %c2], 2
        : memref<64x8xf16> to memref<64x8xf16, 3>
    %group = nvgpu.device_async_create_group %copy, %small
    nvgpu.device_async_wait %group {numGroups = 1 : i32}
    gpu.barrier
    %a = nvgpu.ldmatrix %s[%t, %c0] {numTiles = 4 : i32, transpose = false}
        : memref<64x8xf16, 3> -> vector<4x2xf16>
    %b = nvgpu.ldmatrix %s[%n, %c0] {numTiles = 2 : i32, transpose = true}
        : memref<64x8xf16, 3> -> vector<2x2xf16>
    %c = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : vector<2x2xf32>
    %d = nvgpu.mma.sync(%a, %b, %c) {mmaShape = [16, 8, 16]}
        : (vector<4x2xf16>, vector<2x2xf16>, vector<2x2xf32>) -> vector<2x2xf32>
    %low = vector.extract %d[0] : vector<2xf32> from vector<2x2xf32>
    %high = vector.extract %d[1] : vector<2xf32> from vector<2x2xf32>
    %all = vector.shuffle %low, %high [0, 1, 2, 3] : vector<2xf32>, vector<2xf32>
    vector.store %all, %y[%t, %c0] {alignment = 16} : memref<32x4xf32>, vector<4xf32>
    """,
    "workgroup(%s: memref<64x8xf16, 3>)",
)


def data_flow(ptx):
    """The matrix instructions, copies and stores. Registers are numbered as they appear there."""
    ptx = re.sub(r"\[.*?\]", "[]", ptx)
    for register, number in re.findall(r"mov\.b32\s+(%r\d+), (\w+);", ptx):
        ptx = re.sub(rf"{register}\b", number, ptx)
    found = re.findall(r"^\s*((?:w?mma|ldmatrix|cp\.async|st\.global|bar)[^;]*);", ptx, re.M)
    numbers, text = {}, "\n".join(" ".join(each.split()) for each in found)
    return re.sub(r"%r\w+", lambda r: f"%{numbers.setdefault(r[0], len(numbers))}", text)


@pytest.mark.parametrize(
    "text",
    [
        wmma(16, 16, 16, "f16", "f32", "B"),
        wmma(32, 8, 16, "f16", "f16", "AC"),
        wmma(8, 32, 16, "f16", "f32"),
        wmma(16, 16, 16, "si8", "i32", "AB"),  # upstream crashes on the other shapes of bytes
        wmma(16, 16, 8, "f32", "f32"),
        NVGPU,
    ],
    ids=range(6),
)
def test_instructions_and_their_operands_are_upstreams(text, assemble):
    passes = "convert-nvgpu-to-nvvm,gpu.module(convert-gpu-to-nvvm{use-bare-ptr-memref-call-conv})"
    passes += ",convert-nvvm-to-llvm,convert-to-llvm,canonicalize,reconcile-unrealized-casts"
    module = mlir_opt(text, f"-pass-pipeline=builtin.module({passes})")
    module = re.sub(r"gpu\.module @m", "", module.strip()).split("\n", 2)[2].rsplit("}", 2)[0]
    theirs = run("mlir-translate-22", "-mlir-to-llvmir", stdin=module)
    ours = data_flow(assemble(ptx_of(text)))
    assert "mma.sync" in ours
    assert ours == data_flow(optimized(TARGET.machine.with_header(theirs)))


def test_a_factor_keeps_its_layout_through_loops_and_arithmetic(assemble):
    a, b, c = (matrix("16x16", "f16", role) for role in "ABC")
    memref, place = "memref<16x16xf16>", "%x[%c0, %c0] {leadDimension = 16 : index"
    body = f"""
      %a0 = gpu.subgroup_mma_load_matrix {place}, transpose}} : {memref} -> {a}
      %b = gpu.subgroup_mma_constant_matrix %v : {b}
      %c = gpu.subgroup_mma_constant_matrix %v : {c}
      %a = scf.for %i = %c0 to %n step %n iter_args(%old = %a0) -> {a} {{
        %new = gpu.subgroup_mma_elementwise mulf %old, %a0 : ({a}, {a}) -> {a}
        scf.yield %new : {a}
      }}
      %d = gpu.subgroup_mma_compute %a, %b, %c : {a}, {b} -> {c}
      gpu.subgroup_mma_store_matrix %d, {place}}} : {c}, {memref}"""
    ptx = assemble(ptx_of(kernel(f"%x: {memref}, %v: f16, %n: index", body)))
    assert "wmma.mma.sync.aligned.col.row" in ptx
    assert "mul.rn.f16x2" in ptx


@pytest.mark.parametrize("threads", [(64, 1, 1), (9, 5, 1)])
def test_reductions_in_whole_and_ragged_warps(threads, assemble):
    text = kernel(
        "%y: memref<64x3xi32>",
        """
        %c1 = arith.constant 1 : index
        %c2 = arith.constant 2 : index
        %c32 = arith.constant 32 : index
        %lane = gpu.lane_id
        %warp = gpu.subgroup_id : index
        %first = arith.muli %warp, %c32 : index
        %t = arith.addi %first, %lane : index
        %x = memref.load %y[%t, %c0] : memref<64x3xi32>
        %sum = gpu.subgroup_reduce add %x : (i32) -> i32
        %most = gpu.subgroup_reduce maxsi %x cluster(size = 4, stride = 2) : (i32) -> i32
        %all = gpu.all_reduce %x uniform {
        ^bb0(%p: i32, %q: i32):
          %r = arith.xori %p, %q : i32
          gpu.yield %r : i32
        } : (i32) -> i32
        memref.store %sum, %y[%t, %c0] : memref<64x3xi32>
        memref.store %most, %y[%t, %c1] : memref<64x3xi32>
        memref.store %all, %y[%t, %c2] : memref<64x3xi32>
        """,
        block=", ".join(map(str, threads)),
    )
    assert "shfl.sync" in assemble(ptx_of(text))
    y, count = np.random.default_rng(0).integers(-99, 99, (64, 3), np.int32), np.prod(threads)
    x, t = y[:count, 0], np.arange(count)
    expected = [
        [x[t // 32 == i // 32].sum(), x[t & ~6 == i & ~6].max(), np.bitwise_xor.reduce(x)]
        for i in t
    ]
    np.testing.assert_array_equal(launched(text, y, block=threads)[0][:count], expected)


LAUNCHES = f"""
memref.global "private" constant @table : memref<2xf32> = dense<[3.0, 5.0]>
func.func private @scaled(%x: f32, %i: index) -> f32 {{
  %table = memref.get_global @table : memref<2xf32>
  %scale = memref.load %table[%i] : memref<2xf32>
  %y = arith.mulf %x, %scale : f32
  return %y : f32
}}
func.func @main(%y: memref<2x4xf32>, %z: memref<?xi8>, %n: index) {{
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c2, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c4, %sy = %c1, %sz = %c1)
      workgroup(%s: memref<4xf32, {SHARED}>) {{
    %x = memref.load %y[%bx, %tx] : memref<2x4xf32>
    memref.store %x, %s[%tx] : memref<4xf32, {SHARED}>
    gpu.barrier
    %other = arith.xori %tx, %c1 : index
    %swapped = memref.load %s[%other] : memref<4xf32, {SHARED}>
    %result = func.call @scaled(%swapped, %bx) : (f32, index) -> f32
    memref.store %result, %y[%bx, %tx] : memref<2x4xf32>
    gpu.terminator
  }}
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %n, %sy = %c1, %sz = %c1) {{
    %s = gpu.dynamic_shared_memory : memref<?xi8, {SHARED}>
    %bytes = vector.load %s[%tx] {{alignment = 16}} : memref<?xi8, {SHARED}>, vector<16xi8>
    vector.store %bytes, %z[%n] {{alignment = 16}} : memref<?xi8>, vector<16xi8>
    gpu.printf "%ld\\n", %tx : index
    gpu.terminator
  }}
  vector.print %n : index
  return
}}"""


def test_launch_bodies_become_kernels(assemble):
    ptx = assemble(ptx_of(LAUNCHES))
    for instruction in ".extern .shared", "ld.shared.v4.b32", "st.global.v4.b32", "vprintf":
        assert instruction in ptx
    y = np.arange(8, dtype=np.float32).reshape(2, 4)
    (result,) = launched(LAUNCHES, y, grid=(2, 1, 1), block=(4, 1, 1))
    np.testing.assert_array_equal(result, y[:, [1, 0, 3, 2]] * [[3], [5]])

    first, second = json.loads(tw.compile(LAUNCHES, target="sm_90").emit("manifest"))["kernels"]
    assert (first["entry"], first["grid"], first["block"]) == ("main_kernel", [2, 1, 1], [4, 1, 1])
    assert (second["entry"], second["grid"], second["block"]) == ("main_kernel_1", None, None)
    assert [each["c_type"] for each in second["arguments"]] == ["int8_t *", "int64_t", "int64_t"]


def test_lanes_keep_in_step_around_a_buffer_of_one_thread(assemble):
    text = f"""func.func @main(%y: memref<4xi32>) {{ {ZERO}
      %held = memref.alloc() : memref<4xi32>
      memref.copy %y, %held : memref<4xi32> to memref<4xi32>
      affine.for %i = 1 to 4 {{
        %before = affine.load %held[%i - 1] : memref<4xi32>
        %own = affine.load %held[%i] : memref<4xi32>
        %sum = arith.addi %before, %own : i32
        affine.store %sum, %held[%i] : memref<4xi32>
      }}
      memref.copy %held, %y : memref<4xi32> to memref<4xi32>
      memref.dealloc %held : memref<4xi32>
      return
    }}"""
    assemble(ptx_of(text))
    np.testing.assert_array_equal(launched(text, np.int32([1, 2, 3, 4]))[0], [1, 3, 6, 10])


def test_a_token_holds_nothing():
    body = """%a = nvgpu.device_async_create_group
      gpu.barrier
      %b = arith.select %c, %a, %a : !nvgpu.device.async.token
      nvgpu.device_async_wait %b"""
    assert "cp.async.wait_group" in ptx_of(kernel("%c: i1", body))


def test_assumed_alignment_widens_accesses():
    body = """%aligned = memref.assume_alignment %x, 16 : memref<16xf32>
      %c8 = arith.constant 8 : index
      %v = vector.load %aligned[%c0] : memref<16xf32>, vector<4xf32>
      vector.store %v, %y[%c8] : memref<16xf32>, vector<4xf32>"""
    ptx = ptx_of(kernel("%x: memref<16xf32>, %y: memref<16xf32> {llvm.align = 16}", body))
    accesses = re.findall(r"\b(?:ld|st)\.global\S*", ptx)
    assert len(accesses) == 2
    assert all(each.endswith((".v4.b32", ".v2.b64")) for each in accesses)


@pytest.mark.parametrize("kind", ["obj", "header"])
def test_kinds_that_ptx_lacks(kind):
    with pytest.raises(tw.Error, match=r"emit (asm|the manifest)"):
        tw.compile(contract((16, 8, 16)), target="sm_90").emit(kind)


def test_llvm_does_not_abort_the_process():
    fields = "(f32, f32, f32, f32)"
    name = "llvm.nvvm.mma.m16n8k32.row.col.f32.e4m3.e4m3.f32"
    body = f"""%d = llvm.call_intrinsic "{name}"(%a, %a, %a, %a, %a, %a, %c, %c, %c, %c)
          : (i32, i32, i32, i32, i32, i32, {fields[1:]} -> !llvm.struct<{fields}>
      %first = llvm.extractvalue %d[0] : !llvm.struct<{fields}>
      memref.store %first, %y[] : memref<f32>"""
    with pytest.raises(tw.Error, match=r"<string>:\d+:\d+: error: LLVM cannot compile .* sm_80"):
        tw.compile(kernel("%a: i32, %c: f32, %y: memref<f32>", body), target="sm_80").emit("asm")


REFUSALS = {
    "no WMMA instruction takes": wmma(16, 16, 32, "f16", "f32"),
    "no WMMA instruction multiplies": wmma(16, 16, 16, "si8", "f32"),
    "can only be the extf": wmma(16, 16, 16, "f32", "f32"),
    "16 bytes apart": wmma(16, 16, 16, "f16", "f32").replace("= 32 :", "= 20 :"),
    "cannot launch another": kernel(
        "%n: index",
        """gpu.launch blocks(%a, %b, %c) in (%d = %n, %e = %n, %f = %n)
            threads(%g, %h, %i) in (%j = %n, %k = %n, %l = %n) { gpu.terminator }""",
    ),
    "no heap": kernel("", "%a = memref.alloc() : memref<4xf32>"),
    "over 49152": kernel("", "", "workgroup(%s: memref<49153xi8, 3>)"),
    "from 1 to 1024 threads": kernel("", "", block="64, 64, 1"),
    "cannot be given this name": kernel("", "").replace("@k", "@a.b"),
    "driver cannot be given": kernel("", "").replace("@k", "@function_name"),
    "cannot be passed": kernel(f"%a: {matrix('16x16', 'f16', 'A')}", ""),
    "no lowering": kernel("%x: f32", "%y = math.sin %x : f32"),
    "there is no kernel": "func.func private @f()",
    "mark it `uniform`": kernel(
        "%c: i1, %x: f32", "scf.if %c { %y = gpu.subgroup_reduce add %x : (f32) -> f32 }"
    ),
    "every lane of a wave": """func.func @f(%a: memref<i32>, %x: i32) {
        %old = memref.atomic_rmw addi %x, %a[] : (i32, memref<i32>) -> i32
        return }""",
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_have_a_location(message):
    with pytest.raises(tw.Error, match=r"<string>:\d+:\d+: error: ") as caught:
        tw.compile(REFUSALS[message], target="sm_80").emit("llvm")
    assert message in str(caught.value)
