"""The inputs reach what they must: each program agrees with itself, and each planted bug shows."""

import pytest

from support.checking import expect, function, mutated

C = ("%c0 = arith.constant 0 : index", "%c1 = arith.constant 1 : index")
STRIDED = "memref<?x?xf32, strided<[?, ?], offset: ?>>"
TILE = "memref<4x4xf32, strided<[64, ?], offset: ?>>"
MAPS = ", ".join(f"affine_map<(m, n, k) -> {each}>" for each in ("(m, k)", "(k, n)", "(m, n)"))
MATRIX = '!gpu.mma_matrix<16x16xf16, "COp">'

# Each program, and the edits that break it.
PROGRAMS = {
    "indices through a strided subview": (
        function(
            "(%m: memref<12x32xf32>, %o: index, %s: index, %i: index, %j: index) -> f32",
            "%c0 = arith.constant 0 : index",
            f"%v = memref.subview %m[%o, 1] [4, 4] [2, %s] : memref<12x32xf32> to {TILE}",
            f"%r = memref.load %v[%i, %j] : {TILE}",
        ),
        [
            ("[%i, %j]", "[%j, %i]"),
            ("[%i, %j]", "[%i, %c0]"),
            ("[%o, 1]", "[%c0, 1]"),
            ("[2, %s]", "[2, %j]"),
        ],
    ),
    "a transfer that runs over the edge": (
        function(
            f"(%m: {STRIDED}, %i: index, %j: index, %k: vector<4xi1>) -> vector<4xf32>",
            "%pad = arith.constant 7.0 : f32",
            f"%r = vector.transfer_read %m[%i, %j], %pad, %k : {STRIDED}, vector<4xf32>",
        ),
        [
            ("7.0", "0.0"),
            ("%pad, %k", "%pad"),
            ("%pad, %k", "%pad, %k {in_bounds = [true]}"),
            ("%pad, %k", "%pad, %k {permutation_map = affine_map<(a, b) -> (a)>}"),
        ],
    ),
    "dynamic strides and offsets": (
        function(
            f"(%m: {STRIDED}) -> index",
            *C,
            f"%b, %o, %n:2, %s:2 = memref.extract_strided_metadata %m : {STRIDED}",
            "  -> memref<f32>, index, index, index, index, index",
            "%t = arith.muli %s#0, %s#1 : index",
            "%r = arith.addi %t, %o : index",
        ),
        [("%t, %o", "%t, %c0"), ("%s#0, %s#1", "%s#0, %c1"), ("%s#0, %s#1", "%n#1, %s#1")],
    ),
    "trip counts": (
        function(
            "(%m: memref<?xi32>, %from: index, %n: index, %step: index, %init: i32) -> i32",
            *C,
            "%r = scf.for %i = %from to %n step %step iter_args(%sum = %init) -> i32 {",
            "  %x = memref.load %m[%i] : memref<?xi32>",
            "  %next = arith.addi %sum, %x : i32",
            "  scf.yield %next : i32",
            "}",
        ),
        [
            ("= %from to", "= %c0 to"),
            ("step %step", "step %c1"),
            ("addi %sum", "addi %init"),
            (
                "%r = scf.for %i = %from to %n",
                "%once = arith.addi %from, %c1 : index\n"
                "%end = arith.maxsi %n, %once : index\n%r = scf.for %i = %from to %end",
            ),
        ],
    ),
    "sizes that must agree": (
        function(
            "(%a: memref<?x?xf32>, %b: memref<?x?xf32>, %c: memref<?x?xf32>)",
            *C,
            "%m = memref.dim %a, %c0 : memref<?x?xf32>",
            "%k = memref.dim %a, %c1 : memref<?x?xf32>",
            "memref.copy %a, %b : memref<?x?xf32> to memref<?x?xf32>",
            "scf.parallel (%i, %j) = (%c0, %c0) to (%m, %k) step (%c1, %c1) {",
            "  %x = memref.load %b[%i, %j] : memref<?x?xf32>",
            "  memref.store %x, %c[%j, %i] : memref<?x?xf32>",
            "}",
        ),
        [("%c[%j, %i]", "%c[%i, %j]"), ("to (%m, %k)", "to (%m, %m)")],
    ),
    "indices that are held in a vector": (
        function(
            "(%m: memref<?xf32>, %at: vector<4xi32>, %k: vector<4xi1>, "
            "%p: vector<4xf32>) -> vector<4xf32>",
            *C,
            "%z = arith.constant dense<0.0> : vector<4xf32>",
            "%w = vector.shuffle %at, %at [0, 1, 2, 3] : vector<4xi32>, vector<4xi32>",
            "%r = vector.gather %m[%c0] [%w], %k, %p",
            "  : memref<?xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> into vector<4xf32>",
        ),
        [("2, 3]", "3, 2]"), ("%k, %p", "%k, %z"), ("%m[%c0]", "%m[%c1]")],
    ),
    "signs of a scalar": (
        function(
            "(%a: i32, %b: i32) -> i64",
            "%m = arith.maxsi %a, %b : i32",
            "%h = arith.trunci %m : i32 to i16",
            "%r = arith.extsi %h : i16 to i64",
        ),
        [("maxsi", "maxui"), ("extsi", "extui")],
    ),
    "the lowest integer": (
        function(
            "(%a: i32) -> i1",
            "%z = arith.constant 0 : i32",
            "%n = arith.subi %z, %a : i32",
            "%r = arith.cmpi sgt, %n, %z : i32",
        ),
        [("sgt, %n, %z", "slt, %a, %z")],
    ),
    "narrow integers": (
        function(
            "(%a: vector<8xi4>) -> vector<8xi8>",
            "%r = arith.extsi %a : vector<8xi4> to vector<8xi8>",
        ),
        [("extsi", "extui")],
    ),
    "vscale": (
        function(
            "(%m: memref<?xf32>, %v: vector<[4]xf32>)",
            *C,
            "%c4 = arith.constant 4 : index",
            "%c8 = arith.constant 8 : index",
            "%s = vector.vscale",
            "%n = arith.muli %s, %c4 : index",
            "%k = vector.create_mask %n : vector<[4]xi1>",
            "vector.maskedstore %m[%c0], %k, %v : memref<?xf32>, vector<[4]xi1>, vector<[4]xf32>",
        ),
        [("create_mask %n", "create_mask %c4"), ("create_mask %n", "create_mask %c8")],
    ),
    "a contraction in bf16": (
        function(
            "(%a: vector<32x32xbf16>, %b: vector<32x32xbf16>, "
            "%c: vector<32x32xbf16>) -> vector<32x32xbf16>",
            f"%r = vector.contract {{indexing_maps = [{MAPS}],",
            '  iterator_types = ["parallel", "parallel", "reduction"]} %a, %b, %c',
            "  : vector<32x32xbf16>, vector<32x32xbf16> into vector<32x32xbf16>",
        ),
        [("-> (k, n)", "-> (n, k)"), ("%a, %b, %c", "%b, %a, %c")],
    ),
    "one element of a large memref": (
        function(
            "(%m: memref<1024x1024xf16>, %x: f16)",
            "%i = arith.constant 1023 : index",
            "%j = arith.constant 1000 : index",
            "memref.store %x, %m[%i, %j] : memref<1024x1024xf16>",
        ),
        [("1000", "1001")],
    ),
    "tensors": (
        function(
            "(%t: tensor<?x4xi16>, %i: index, %j: index) -> i16",
            "%r = tensor.extract %t[%i, %j] : tensor<?x4xi16>",
        ),
        [("[%i, %j]", "[%j, %j]")],
    ),
    "memrefs of vectors": (
        function(
            "(%m: memref<?xvector<4xf32>>, %i: index) -> f32",
            "%v = memref.load %m[%i] : memref<?xvector<4xf32>>",
            "%r = vector.extract %v[2] : f32 from vector<4xf32>",
        ),
        [("%v[2]", "%v[3]")],
    ),
    "an unranked memref": (
        function(
            "(%u: memref<*xi8>, %i: index, %j: index) -> i8",
            "%m = memref.cast %u : memref<*xi8> to memref<?xi8>",
            "%r = memref.load %m[%i] : memref<?xi8>",
        ),
        [("%m[%i]", "%m[%j]")],
    ),
    "an MMA matrix": (
        function(
            f"(%x: {MATRIX}, %m: memref<32x32xf16>, %i: index, %j: index)",
            "gpu.subgroup_mma_store_matrix %x, %m[%i, %j] {leadDimension = 32 : index}",
            f"  : {MATRIX}, memref<32x32xf16>",
        ),
        [(": index}", ": index, transpose}"), ("= 32", "= 16"), ("[%i, %j]", "[%j, %i]")],
    ),
    "values that differ between lanes": (
        function(
            "(%x: f32) -> f32",
            "%by = arith.constant 1 : i32",
            "%width = arith.constant 32 : i32",
            "%r, %ok = gpu.shuffle xor %x, %by, %width : f32",
        ),
        [("constant 1", "constant 2")],
    ),
    "the scales of a wave": (
        function(
            "(%a: vector<32xf4E2M1FN>, %b: vector<32xf6E3M2FN>, %s: vector<4xf8E8M0FNU>,"
            " %c: vector<4xf32>) -> vector<4xf32>",
            "%r = amdgpu.scaled_mfma 16x16x128 (%s[0] * %a) * (%s[1] * %b) + %c",
            "  : vector<4xf8E8M0FNU>, vector<32xf4E2M1FN>, vector<4xf8E8M0FNU>,",
            "    vector<32xf6E3M2FN>, vector<4xf32>",
        ),
        [("%s[1]", "%s[2]"), ("(%s[0] * %a) * (%s[1] * %b)", "(%s[1] * %a) * (%s[0] * %b)")],
    ),
    "a GPU kernel": (
        """gpu.module @kernels {
          gpu.func @k(%m: memref<?x?xindex>) workgroup(%w: memref<4xf32, 3>) kernel {
            %b = gpu.block_id x
            %t = gpu.thread_id x
            memref.store %t, %m[%b, %t] : memref<?x?xindex>
            gpu.return
          }
        }""",
        [("block_id x", "block_id y"), ("thread_id x", "thread_id y")],
    ),
}
EDITS = [(name, *edit) for name, (_, edits) in PROGRAMS.items() for edit in edits]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_agrees_with_itself(name):
    text = PROGRAMS[name][0]
    assert expect("same", text, text, trials=8).trials >= 5


@pytest.mark.parametrize(("name", "old", "new"), EDITS)
def test_a_planted_bug_shows(name, old, new):
    text = PROGRAMS[name][0]
    expect("differs", text, mutated(text, old, new))


@pytest.mark.parametrize(
    "type",
    [
        "f64",
        "f16",
        "bf16",
        "f8E4M3FN",
        "f8E5M2",
        "f8E8M0FNU",
        "f6E2M3FN",
        "f6E3M2FN",
        "f4E2M1FN",
        "i1",
        "i4",
        "ui8",
        "index",
    ],
)
def test_elements_of_every_type_are_told_apart(type):
    text = function(
        f"(%v: vector<4x{type}>) -> {type}",
        f"%r = vector.extract %v[1] : {type} from vector<4x{type}>",
    )
    expect("same", text, text, trials=8)
    expect("differs", text, mutated(text, "[1]", "[2]"))


def test_memrefs_overlap_only_on_request():
    load = "%r = memref.load %a[%c0] : memref<4xf32>"
    store = "memref.store %x, %b[%c0] : memref<4xf32>"
    signature = "(%a: memref<4xf32>, %b: memref<4xf32>, %x: f32) -> f32"
    before, after = function(signature, C[0], load, store), function(signature, C[0], store, load)
    expect("same", before, after)
    expect("differs", before, after, "%arg1 = the buffer of %arg0", alias=True)
    exclusive = (mutated(text, ", %x: f32", " {llvm.noalias}, %x: f32") for text in (before, after))
    expect("same", *exclusive, alias=True)
