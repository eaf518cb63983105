import pytest

from tilewright.errors import Error
from tilewright.ir.parsing import parse

from support.growth import calls_made
from support.ir import assert_round_trips, expect_rejected, read
from support.snippets import assert_both_reject, function

A, B, C = (f'!gpu.mma_matrix<16x16xf16, "{role}Op">' for role in "ABC")
SHARED = "#gpu.address_space<workgroup>"
GRID = (
    "blocks(%bx, %by, %bz) in (%gx = %i, %gy = %j, %gz = %i)"
    " threads(%tx, %ty, %tz) in (%sx = %j, %sy = %i, %sz = %j)"
)
SIZES = "blocks in (%i, %j, %i) threads in (%j, %i, %j)"


def on_host(body):
    return f"""
    module attributes {{gpu.container_module}} {{
      gpu.module @kernels {{
        gpu.func @k(%x: f16) kernel {{ gpu.return }}
        gpu.func @helper() {{ gpu.return }}
      }}
      func.func @f(%m: memref<16x16xf16>, %i: index, %j: index, %n: i32, %x: f16,
                   %a: {A}, %b: {B}, %c: {C}, %any: memref<*xf16>, %t: !gpu.async.token,
                   %columns: memref<16x16xf16, strided<[1, 16]>>, %short: memref<8x16xf16>) {{
        {body}
        return
      }}
    }}"""


def in_module(body):
    return f"gpu.module @m {{ {body} }}"


def test_matrix_ops_round_trip():
    assert_round_trips(
        on_host(f"""
        %0 = gpu.subgroup_mma_load_matrix %m[%i, %j] {{leadDimension = 16 : index, transpose}}
          : memref<16x16xf16> -> {A}
        %1 = gpu.subgroup_mma_constant_matrix %x : {B}
        %2 = gpu.subgroup_mma_compute %0, %1, %c {{a_transpose}} : {A}, {B} -> {C}
        %3 = gpu.subgroup_mma_elementwise maxf %2, %c : ({C}, {C}) -> {C}
        %4 = gpu.subgroup_mma_extract_thread_local %3[%i] : {C} -> f16
        %5 = gpu.subgroup_mma_insert_thread_local %4, %3[%j] : f16, {C} -> {C}
        gpu.subgroup_mma_store_matrix %5, %m[%i, %j] {{leadDimension = 0 : index}}
          : {C}, memref<16x16xf16>"""),
        'func.func private @f(!gpu.mma_matrix<8x32xui8, "AOp">)',
    )


def test_kernels_round_trip():
    ids = ["thread_id", "block_id", "block_dim", "grid_dim", "global_id", "cluster_id"]
    ids += ["cluster_dim", "cluster_block_id", "cluster_dim_blocks"]
    lines = [f"gpu.{name} {rest}" for name in ids for rest in ("x", "z upper_bound 8")]
    lines += ["gpu.lane_id", "gpu.lane_id upper_bound 32", "gpu.subgroup_id : index"]
    lines += ["gpu.subgroup_size upper_bound 64 : index", "gpu.num_subgroups : index"]
    queries = "\n".join(f"%v{number} = {line}" for number, line in enumerate(lines))
    assert_round_trips(
        in_module(""),
        'gpu.module @m <#gpu.select_object<0>> [#nvvm.target<chip = "sm_80">] attributes {x} {}',
        in_module("gpu.func @g(%x: f32) -> (f32 {a.b}) { gpu.return %x : f32 }"),
        in_module(f"""
        gpu.func @k(%m: memref<4xf32, #gpu.address_space<global>> {{a.b}}, %x: f32, %n: i32)
            workgroup(%w: memref<4xf32, {SHARED}> {{llvm.align = 16 : i64}}, %u: memref<4xf32, 3>)
            private(%p: memref<1xf32, #gpu.address_space<private>>)
            kernel attributes {{known_block_size = array<i32: 32, 1, 1>, other}} {{
          {queries}
          %y, %valid = gpu.shuffle xor %x, %n, %n : f32
          %bytes = gpu.dynamic_shared_memory : memref<?xi8, {SHARED}>
          gpu.barrier
          gpu.printf "plain"
          gpu.printf "%f %d\\n", %y, %n : f32, i32
          gpu.return
        }}"""),
    )


def test_host_ops_round_trip():
    assert_round_trips(
        on_host(f"""
        gpu.host_register %any : memref<*xf16>
        gpu.host_unregister %any : memref<*xf16>
        %0 = gpu.wait async
        %d, %1 = gpu.alloc async [%0, %t] (%i) : memref<?x16xf16>
        %e = gpu.alloc host_shared () : memref<4xf16>
        %2 = gpu.memcpy async [%1] %d, %m : memref<?x16xf16>, memref<16x16xf16>
        gpu.memset %e, %x : memref<4xf16>, f16
        gpu.dealloc [%2] %d : memref<?x16xf16>
        gpu.wait [%2]
        gpu.launch_func @kernels::@k {SIZES} args(%x : f16)
        gpu.launch_func <%n : i32> @kernels::@k
          blocks in (%n, %n, %n) threads in (%n, %n, %n) : i32 args(%x : f16)
        %3 = gpu.launch_func async [%t] @kernels::@k clusters in (%i, %i, %j) {SIZES}
          dynamic_shared_memory_size %n args(%x : f16) {{other}}
        gpu.launch {GRID} {{ gpu.terminator }}
        %4 = gpu.launch async [%3] clusters(%cx, %cy, %cz) in (%nx = %i, %ny = %i, %nz = %j) {GRID}
            dynamic_shared_memory_size %n module(@p) function(@q)
            workgroup(%w: memref<4xf32, 3>) private(%p: memref<1xf32, 5>) {{
          "test.use"(%cx, %ny, %bz, %gx, %ty, %sz, %w, %p)
            : (index, index, index, index, index, index, memref<4xf32, 3>, memref<1xf32, 5>) -> ()
          gpu.terminator
        }} {{other}}""")
    )


def load(source, type="memref<16x16xf16>", matrix=A):
    lead = "{leadDimension = 16 : index}"
    return on_host(f"%0 = gpu.subgroup_mma_load_matrix {source} {lead} : {type} -> {matrix}")


REJECTED = {
    "must hold si8": load("%m[%i, %j]", matrix=A.replace("f16", "bf16")),
    "two static dimensions": load("%m[%i, %j]", matrix=A.replace("16x16", "?x16")),
    "the role": load("%m[%i, %j]", matrix=A.replace("AOp", "DOp")),
    "an index for each": load("%m[%i]"),
    "stride 1": load("%columns[%i, %j]", "memref<16x16xf16, strided<[1, 16]>>"),
    "can be stored": on_host(
        "gpu.subgroup_mma_store_matrix %a, %m[%i, %j] {leadDimension = 16 : index}"
        f" : {A}, memref<16x16xf16>"
    ),
    "in order": on_host(f"%0 = gpu.subgroup_mma_compute %b, %a, %c : {B}, {A} -> {C}"),
    "MxK": on_host(f"%0 = gpu.subgroup_mma_compute %a, %b, %c : {A}, {B} -> {C}").replace(
        B, B.replace("16x16", "8x16")
    ),
    "takes 2": on_host(f"%0 = gpu.subgroup_mma_elementwise addf %a : ({A}) -> {A}"),
    "does not apply": on_host(f"%0 = gpu.subgroup_mma_elementwise negates %a : ({A}) -> {A}"),
    "each dynamic size": on_host("%0 = gpu.alloc () : memref<?xf16>"),
    "one shape": on_host("gpu.memcpy %m, %short : memref<16x16xf16>, memref<8x16xf16>"),
    "memref's element type": on_host("gpu.memset %m, %n : memref<16x16xf16>, i32"),
    "can be printed": on_host('gpu.printf "%d", %m : memref<16x16xf16>'),
    "1-D vector": on_host("%0, %1 = gpu.shuffle up %i, %n, %n : index"),
    "memref<?xi8": on_host("%0 = gpu.dynamic_shared_memory : memref<?xi8>"),
    "three values": on_host(f"gpu.launch {GRID.replace(', %bz', '')} {{ gpu.terminator }}"),
    "no gpu.module": on_host(f"gpu.launch_func @other::@k {SIZES}"),
    "not a kernel": on_host(f"gpu.launch_func @kernels::@helper {SIZES}"),
    "match the type": on_host(f"gpu.launch_func @kernels::@k {SIZES} args(%n : i32)"),
    "cannot return": in_module("gpu.func @k(%x: f32) -> f32 kernel { gpu.return %x : f32 }"),
    "result types": in_module("gpu.func @k() -> f32 { gpu.return }"),
    "must be a memref": in_module("gpu.func @k() workgroup(%w: f32) { gpu.return }"),
    "in private memory": in_module(
        f"gpu.func @k() private(%w: memref<4xf32, {SHARED}>) {{ gpu.return }}"
    ),
}


@pytest.mark.parametrize("message", REJECTED)
def test_invalid_ops_are_rejected(message):
    expect_rejected(REJECTED[message], message)


def test_finding_kernels_takes_linear_work():
    def calls(count):
        kernels = "".join(f"gpu.func @k{n}() kernel {{ gpu.return }}\n" for n in range(count))
        launches = "".join(f"gpu.launch_func @many::@k{n} {SIZES}\n" for n in range(count))
        module = f"gpu.module @many {{ {kernels} }} gpu.module"
        return calls_made(read, on_host(launches).replace("gpu.module", module))

    calls(1)  # imports the dialects
    assert calls(400) < 4.1 * calls(100)


SUM = "{ ^bb0(%a: f32, %b: f32): %s = arith.addf %a, %b : f32 gpu.yield %s : f32 }"


def test_reductions_round_trip():
    assert_round_trips(
        function(f"""
        gpu.all_reduce add %f32 {{}} : (f32) -> f32
        gpu.all_reduce xor %i8 uniform {{}} {{a.b}} : (i8) -> i8
        gpu.all_reduce %f32 {SUM} : (f32) -> f32
        %row = ub.poison : vector<4xf16>
        gpu.subgroup_reduce maximumf %row uniform : (vector<4xf16>) -> vector<4xf16>
        gpu.subgroup_reduce minui %i8 cluster(size = 4) : (i8) -> i8
        gpu.subgroup_reduce mul %f32 cluster(size = 4, stride = 2) {{a.b}} : (f32) -> f32
        """)
    )


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("gpu.all_reduce %f32 {} : (f32) -> f32", "either"),
        (f"gpu.all_reduce add %f32 {SUM} : (f32) -> f32", "either"),
        (f"gpu.all_reduce %f16 {SUM} : (f16) -> f16", "region's arguments"),
        ("gpu.all_reduce and %f32 {} : (f32) -> f32", "cannot combine"),
        ("gpu.all_reduce add %index {} : (index) -> index", "integer or a float"),
        ("gpu.subgroup_reduce minnumf %i8 : (i8) -> i8", "cannot combine"),
        ("gpu.subgroup_reduce add %s.f32 : (vector<[4]xf32>) -> vector<[4]xf32>", "fixed 1-D"),
        ("gpu.subgroup_reduce add %i8 cluster(size = 3) : (i8) -> i8", "powers of two"),
        ("gpu.subgroup_reduce add %i8 {cluster_stride = 2 : i32} : (i8) -> i8", "needs its size"),
    ],
)
def test_invalid_reductions_are_rejected(op, message):
    assert_both_reject(function(op), message)


def test_mappings_are_read_without_allowing_unregistered_dialects():
    loops = (
        f"scf.forall (%i, %j) in (4, 4) {{}} {{mapping = [#gpu.{unit}<{a}>, #gpu.{unit}<{b}>]}}"
        for unit in ("block", "warpgroup", "warp", "thread", "lane")
        for a, b in (("y", "x"), ("linear_dim_1", "linear_dim_0"))
    )
    text = function("\n".join(loops))
    parse(text)
    assert_round_trips(text)


def test_a_missing_attribute_names_the_flag_that_lets_it_pass():
    with pytest.raises(Error, match="registered, which needs -allow-unregistered-dialect\n"):
        parse("module attributes {a.b = [#gpu.mask<1>]} {}")
