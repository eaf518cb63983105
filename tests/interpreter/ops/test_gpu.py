import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw

from support.oracles import shared
from support.running import expect_fault, printed

CONSTANTS = "\n".join(f"%c{i} = arith.constant {i} : index" for i in (0, 1, 2, 3, 16, 32, 63, 64))
SHARED = "#gpu.address_space<workgroup>"


def function(arguments, body):
    return f"func.func @main({arguments}) {{ {CONSTANTS}\n {body}\n return }}"


def kernel(arguments, body, grid=(1, 1, 1), block=(32, 1, 1), extra=""):
    sizes = "%gx = %c{}, %gy = %c{}, %gz = %c{}", "%sx = %c{}, %sy = %c{}, %sz = %c{}"
    return function(
        arguments,
        f"""gpu.launch blocks(%bx, %by, %bz) in ({sizes[0].format(*grid)})
            threads(%tx, %ty, %tz) in ({sizes[1].format(*block)}) {extra} {{
            {body}\n gpu.terminator }}""",
    )


def matrix(element, role):
    return f'!gpu.mma_matrix<16x16x{element}, "{role}Op">'


def load(name, memory, element, role, at="%c0, %c0", options="leadDimension = 16 : index"):
    return (
        f"%{name.upper()} = gpu.subgroup_mma_load_matrix %{name}[{at}] {{{options}}}"
        f" : memref<?x?x{memory}> -> {matrix(element, role)}\n"
    )


def store(value, element, at="%c0, %c0", options="leadDimension = 16 : index"):
    return (
        f"gpu.subgroup_mma_store_matrix {value}, %c[{at}] {{{options}}}"
        f" : {matrix(element, 'C')}, memref<?x?x{element}>\n"
    )


def product(memory, factor, total, row="%c0", b_options="leadDimension = 16 : index"):
    """The arguments, and c[row:] += a[row:] @ b."""
    return f"%a: memref<?x?x{memory}>, %b: memref<?x?x{memory}>, %c: memref<?x?x{total}>", (
        load("a", memory, factor, "A", f"{row}, %c0")
        + load("b", memory, factor, "B", options=b_options)
        + load("c", total, total, "C", f"{row}, %c0")
        + f"%D = gpu.subgroup_mma_compute %A, %B, %C : {matrix(factor, 'A')}, "
        + f"{matrix(factor, 'B')} -> {matrix(total, 'C')}\n"
        + store("%D", total, f"{row}, %c0")
    )


def small(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-9, 9, shape).astype(dtype)


def test_ids():
    body = """%x = gpu.global_id x
        %y = gpu.global_id y
        %lane = gpu.lane_id
        %wave = gpu.subgroup_id : index
        memref.store %lane, %out[%c0, %y, %x] : memref<2x6x32xindex>
        memref.store %wave, %out[%c1, %y, %x] : memref<2x6x32xindex>"""
    out = np.zeros((2, 6, 32), np.int64)
    tw.run(kernel("%out: memref<2x6x32xindex>", body, (2, 2, 1), (16, 3, 1)), out)
    wave, lane = np.divmod(np.tile(np.arange(48).reshape(3, 16), (2, 2)), 32)
    assert_array_equal(out, [lane, wave])


REVERSE = f"""%v = memref.load %a[%bx, %tx] : memref<2x64xf32>
    memref.store %v, %s[%tx] : memref<64xf32, {SHARED}>
    gpu.barrier
    %other = arith.subi %c63, %tx : index
    %w = memref.load %s[%other] : memref<64xf32, {SHARED}>
    memref.store %w, %a[%bx, %tx] : memref<2x64xf32>"""


def test_workgroup_memory():
    a = small(2, 64, dtype=np.float32)
    expected, extra = a[:, ::-1].copy(), f"workgroup(%s : memref<64xf32, {SHARED}>)"
    tw.run(kernel("%a: memref<2x64xf32>", REVERSE, (2, 1, 1), (64, 1, 1), extra), a)
    assert_array_equal(a, expected)
    half = kernel("%a: memref<2x64xf32>", REVERSE, (2, 1, 1), (32, 1, 1), extra)
    expect_fault(half, "uninitialized memory", a)


def test_a_named_kernel_with_dynamic_and_private_memory():
    text = f"""module attributes {{gpu.container_module}} {{
      gpu.module @kernels {{
        gpu.func @reverse(%a: memref<2x64xf32>) private(%p : memref<index, 5>) kernel {{
          {CONSTANTS}
          %id = gpu.thread_id x
          memref.store %id, %p[] : memref<index, 5>
          %tx = memref.load %p[] : memref<index, 5>
          %bx = gpu.block_id x
          %bytes = gpu.dynamic_shared_memory : memref<?xi8, {SHARED}>
          %s = memref.view %bytes[%c0][] : memref<?xi8, {SHARED}> to memref<64xf32, {SHARED}>
          {REVERSE}
          gpu.return
        }}
      }}
      func.func @main(%host: memref<2x64xf32>, %size: i32) {{
        {CONSTANTS}
        %t0 = gpu.wait async
        %a, %t1 = gpu.alloc async [%t0] () : memref<2x64xf32>
        %one = arith.constant 1.0 : f32
        gpu.memset %a, %one : memref<2x64xf32>, f32
        gpu.memcpy %a, %host : memref<2x64xf32>, memref<2x64xf32>
        gpu.launch_func @kernels::@reverse blocks in (%c2, %c1, %c1) threads in (%c64, %c1, %c1)
            dynamic_shared_memory_size %size args(%a : memref<2x64xf32>)
        gpu.memcpy %host, %a : memref<2x64xf32>, memref<2x64xf32>
        gpu.dealloc %a : memref<2x64xf32>
        return
      }} }}"""
    a = small(2, 64, dtype=np.float32)
    expected = a[:, ::-1].copy()
    tw.run(text, a, 256)
    assert_array_equal(a, expected)
    expect_fault(text, "out of bounds", a, 128)


@pytest.mark.parametrize(
    "mode, source",
    [
        ("xor", lambda i: i ^ 3),
        ("up", lambda i: i - 3),
        ("down", lambda i: i + 3),
        ("idx", lambda i: 3),
    ],
)
def test_shuffles_in_a_function_with_no_launch(mode, source):
    text = f"""func.func @main(%offset: i32, %width: i32) -> i32 {{
        %lane = gpu.lane_id
        %mine = arith.index_cast %lane : index to i32
        %theirs, %valid = gpu.shuffle {mode} %mine, %offset, %width : i32
        %none = arith.constant -1 : i32
        %found = arith.select %valid, %theirs, %none : i32
        return %found : i32 }}"""
    expected = [source(i) if i < 16 and 0 <= source(i) < 16 else -1 for i in range(32)]
    assert tw.run(text, 3, 16).tolist() == expected
    expect_fault(text.replace("return %found", "return %theirs"), "outside the shuffle", 3, 16)


def test_printf():
    body = """%f = arith.constant 1.5 : f32
        %n = arith.constant -1 : i32
        gpu.printf "%lld: %5.2f %d %x 100%%\\n", %tx, %f, %n, %n : index, f32, i32, i32"""
    lines = printed(kernel("", body, block=(2, 1, 1))).splitlines()
    assert lines == [f"{i}:  1.50 -1 ffffffff 100%" for i in range(2)]


@pytest.mark.parametrize(
    "memory, factor, total, dtype",
    [
        ("f16", "f16", "f32", np.float16),
        ("i8", "si8", "i32", np.int8),
        ("i8", "ui8", "i32", np.uint8),
    ],
)
def test_each_wave_multiplies_its_own_tile(memory, factor, total, dtype):
    transposed = "leadDimension = 24 : index, transpose"
    arguments, body = product(memory, factor, total, "%row", transposed)
    body = "%wave = gpu.subgroup_id : index\n %row = arith.muli %wave, %c16 : index\n" + body
    a, b = small(32, 16, dtype=dtype), small(16, 24, dtype=dtype)
    c = small(32, 16, dtype=np.float32 if total == "f32" else np.int32)
    expected = a.astype(float) @ b[:, :16].T + c
    tw.run(kernel(arguments, body, block=(64, 1, 1)), a, b, c)
    assert_array_equal(c, expected)


@pytest.mark.parametrize("name", ["a100-f16", "h100-f16", "h100-tf32"])
def test_numerics_give_what_the_chip_gave(name):
    rows, (chip, format) = np.load(shared(f"tensor-cores/{name}.npz")), name.split("-")
    element, dtype = ("f16", np.float16) if format == "f16" else ("f32", np.float32)
    a, b = (np.pad(rows[x][:16], [(0, 0), (0, 16 - rows[x].shape[1])]).astype(dtype) for x in "ab")
    found = {}
    for numerics in chip, None:
        c = np.diag(rows["c"][:16])
        tw.run(function(*product(element, element, "f32")), a, b.T.copy(), c, numerics=numerics)
        found[numerics] = c.diagonal().tobytes()
    assert found[chip] == rows["d"][:16].tobytes() != found[None]


@pytest.mark.parametrize(
    "name, element, expected",
    [
        ("subf", "f32", np.subtract),
        ("maxf", "f32", np.maximum),
        ("negatef", "f32", lambda a, b: -a),
        ("divs", "i32", lambda a, b: np.trunc(a / b)),
        ("negates", "i32", lambda a, b: -a),
    ],
)
def test_elementwise(name, element, expected):
    type, count = matrix(element, "C"), 1 if name.startswith("neg") else 2
    body = f"""{load("c", element, element, "C")}
        %K = gpu.subgroup_mma_constant_matrix %k : {type}
        %D = gpu.subgroup_mma_elementwise {name} {", ".join(["%C", "%K"][:count])}
            : ({", ".join([type] * count)}) -> {type}
        {store("%D", element)}"""
    c = small(16, 16, dtype=np.float32 if element == "f32" else np.int32)
    wanted = expected(c.copy(), 2)
    tw.run(function(f"%c: memref<?x?x{element}>, %k: {element}", body), c, 2)
    assert_array_equal(c, wanted)


def test_a_matrix_may_lie_in_memory_of_a_wider_type():
    body = load("c", "f32", "f16", "C", "%c0, %c1", "leadDimension = 18 : index, transpose")
    body += store("%C", "f16", options="leadDimension = 18 : index").replace("?xf16", "?xf32")
    c = small(16, 18)
    expected = np.hstack([c[:, 2:].T, c[:, 16:]])
    tw.run(function("%c: memref<?x?xf32>", body), c.view(np.float32))
    assert_array_equal(c, expected)


def in_some_threads(op):
    return f"%few = arith.cmpi ult, %tx, %c3 : index\n scf.if %few {{ {op} }}"


@pytest.mark.parametrize(
    "body, block, message",
    [
        (in_some_threads("gpu.barrier"), 32, "only some threads"),
        (in_some_threads(load("c", "f16", "f16", "C")), 32, "only some lanes"),
        (
            "%i = arith.andi %tx, %c1 : index\n" + load("c", "f16", "f16", "C", "%c0, %i"),
            32,
            "differs",
        ),
        (load("c", "f16", "f16", "C"), 16, "whole waves"),
        (load("c", "f16", "f16", "C", "%c1, %c0"), 32, "out of bounds"),
        ("%i = gpu.thread_id x upper_bound 16", 32, "upper_bound"),
        ('gpu.printf "%d"', 1, "more arguments"),
        ("", 0, "sizes must be positive"),
    ],
)
def test_faults(body, block, message):
    expect_fault(kernel("%c: memref<?x?xf16>", body, block=(block, 1, 1)), message, small(16, 16))


@pytest.mark.parametrize("transpose", [False, True])
def test_ldmatrix_deals_as_the_ptx_manual_shows(transpose):
    text = f"""func.func @main(%a: memref<16x8xf16, 3>) -> vector<2x2xf16> {{
        {CONSTANTS}
        %lane = gpu.lane_id
        %v = nvgpu.ldmatrix %a[%lane, %c0]
            {{numTiles = 2 : i32, transpose = {str(transpose).lower()}}}
            : memref<16x8xf16, 3> -> vector<2x2xf16>
        return %v : vector<2x2xf16> }}"""
    tiles = np.arange(128, dtype=np.float16).reshape(2, 8, 8)
    found = tw.run(text, tiles.reshape(16, 8))
    for lane, tile, i in np.ndindex(32, 2, 2):
        row, column = lane // 4, 2 * (lane % 4) + i
        assert found[lane, tile, i] == tiles[tile, *((column, row) if transpose else (row, column))]


def test_an_async_copy_arrives_when_it_is_waited_for():
    text = f"""func.func @main(%a: memref<4xf32>, %s: memref<4xf32, 3>) -> f32 {{
        {CONSTANTS}
        %t = nvgpu.device_async_copy %a[%c0], %s[%c0], 4, %c3 : memref<4xf32> to memref<4xf32, 3>
        %g = nvgpu.device_async_create_group %t
        nvgpu.device_async_wait %g {{numGroups = 0 : i32}}
        %v = memref.load %s[%c1] : memref<4xf32, 3>
        return %v : f32 }}"""
    a, s = np.float32([1, 2, 3, 4]), np.ones(4, np.float32)
    assert tw.run(text, a, s) == 2
    assert s.tolist() == [1, 2, 3, 0]
    expect_fault(text.replace("numGroups = 0", "numGroups = 1"), "a copy in flight", a, s)


def reduced(op, threads, only_below=64):
    """What each thread gets for its own number."""
    body = f"""%x = arith.index_cast %tx : index to i32
        %limit = arith.constant {only_below} : index
        %takes_part = arith.cmpi ult, %tx, %limit : index
        scf.if %takes_part {{
            %r = {op} : (i32) -> i32
            memref.store %r, %out[%tx] : memref<?xi32>
        }}"""
    out = np.zeros(threads, np.int32)
    tw.run(kernel("%out: memref<?xi32>", body, block=(threads, 1, 1)), out)
    return out[:only_below].tolist()


def test_a_workgroup_reduces_by_name_or_by_a_body():
    body = "{ ^b(%p: i32, %q: i32): %s = arith.addi %p, %q : i32\n gpu.yield %s : i32 }"
    assert reduced("gpu.all_reduce maxsi %x {}", 63) == [62] * 63
    assert reduced(f"gpu.all_reduce %x {body}", 63) == [sum(range(63))] * 63


def test_a_wave_reduces_the_lanes_that_take_part():
    first = [sum(range(32))] * 32
    assert reduced("gpu.subgroup_reduce add %x", 63) == first + [sum(range(32, 63))] * 31
    assert reduced("gpu.subgroup_reduce add %x", 64, only_below=34) == [*first, 65, 65]
    clusters = reduced("gpu.subgroup_reduce add %x cluster(size = 4, stride = 2)", 16)
    assert clusters == [12, 16] * 4 + [44, 48] * 4


@pytest.mark.parametrize("op", ["subgroup_reduce add %x uniform", "all_reduce add %x uniform {}"])
def test_a_uniform_reduction_needs_every_thread(op):
    with pytest.raises(tw.Error, match="only some"):
        reduced(f"gpu.{op}", 64, only_below=34)
