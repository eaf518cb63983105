"""What mlir-opt makes of our own programs, in ops and signatures that only passes write.

Each lowering must agree with its input, which holds the new ops' meanings to MLIR's. With one
change, it must not.
"""

import pytest

from support.checking import expect, function, mutated
from support.ir import assert_round_trips, upstream

FAT = "memref<?xf16, #amdgpu.address_space<fat_raw_buffer>>"
TO_LLVM, TO_AMD = "-convert-vector-to-llvm", "-convert-arith-to-amdgpu=chipset=gfx950"
DISTRIBUTE = "-test-vector-warp-distribute=distribute-transfer-write=1 propagate-distribution=1"
WARP = function(
    "(%lane: index, %m: memref<128xf32>, %v: vector<2xf32>) -> vector<2xf32>",
    "%c0 = arith.constant 0 : index",
    "%pad = arith.constant 0.0 : f32",
    "%r = gpu.warp_execute_on_lane_0(%lane)[32] args(%v : vector<2xf32>) -> (vector<2xf32>) {",
    "^bb0(%all: vector<64xf32>):",
    "%x = vector.transfer_read %m[%c0], %pad : memref<128xf32>, vector<64xf32>",
    '%y = "some_def"() : () -> vector<64xf32>',
    "%s = arith.subf %x, %all : vector<64xf32>",
    "%t = arith.maximumf %s, %y : vector<64xf32>",
    "gpu.yield %t : vector<64xf32> }",
)
WARP_SUM = function(
    "(%lane: index, %v: vector<2xi32>) -> i32",
    "%r = gpu.warp_execute_on_lane_0(%lane)[32] args(%v : vector<2xi32>) -> (i32) {",
    "^bb0(%all: vector<64xi32>):",
    "%s = vector.reduction <add>, %all : vector<64xi32> into i32",
    "gpu.yield %s : i32 }",
)
COPIES = function(
    "(%a: memref<4 x 8 x f32>, %b: memref<4x8xf32>)",
    "affine.for %i = 0 to 4 { affine.for %j = 2 to 6 {",
    "%x = affine.load %a[%i, %j] : memref<4x8xf32>",
    "affine.store %x, %b[%i, %j] : memref<4x8xf32> } }",
)
DMA = "-affine-data-copy-generate=generate-dma=1 fast-mem-space=2"
FILL = function(
    "(%t: tensor<?xf32>, %u: tensor<?xf32>, %x: f32, %i: index) -> tensor<?xf32>",
    "%r = tensor.insert %x into %t[%i] : tensor<?xf32>",
)
BUFFERIZE = "-one-shot-bufferize=bufferize-function-boundaries"


def one_op(arguments, result, op):
    return function(f"({arguments}) -> {result}", f"%r = {op}")


def masked(op, ending):
    arguments = (
        "%m: memref<?x8xf32>, %i: index, %at: vector<4xi32>, %k: vector<4xi1>, %v: vector<4xf32>"
    )
    text = f"{op} : memref<?x8xf32>, {'vector<4xi32>, ' * ('%at' in op)}vector<4xi1>, vector<4xf32>"
    if ending:
        return one_op(arguments, "vector<4xf32>", f"{text} into vector<4xf32>")
    return function(f"({arguments})", text)


# The program, the passes, an op that they must give, and a change to their output.
CASES = {
    "fp8 extf": (
        one_op(
            "%v: vector<7xf8E4M3FN>",
            "vector<7xf32>",
            "arith.extf %v : vector<7xf8E4M3FN> to vector<7xf32>",
        ),
        [TO_AMD],
        "ext_packed_fp8",
        "[1] :",
        "[0] :",
    ),
    "fp8 truncf": (
        one_op(
            "%v: vector<7xf32>",
            "vector<7xf8E5M2>",
            "arith.truncf %v : vector<7xf32> to vector<7xf8E5M2>",
        ),
        [TO_AMD],
        "packed_trunc_2xfp8",
        "word 1",
        "word 0",
    ),
    "fp4 scaling_extf": (
        function(
            "(%v: vector<8xf4E2M1FN>, %s: f8E8M0FNU) -> vector<8xf32>",
            "%b = vector.broadcast %s : f8E8M0FNU to vector<8xf8E8M0FNU>",
            "%r = arith.scaling_extf %v, %b",
            ": vector<8xf4E2M1FN>, vector<8xf8E8M0FNU> to vector<8xf32>",
        ),
        [TO_AMD],
        "scaled_ext_packed",
        "[3],",
        "[2],",
    ),
    "fp4 scaling_truncf": (
        one_op(
            "%v: f32, %s: f8E8M0FNU",
            "f4E2M1FN",
            "arith.scaling_truncf %v, %s : f32, f8E8M0FNU to f4E2M1FN",
        ),
        [TO_AMD],
        "packed_scaled_trunc",
        "undef[0]",
        "undef[1]",
    ),
    "atomic": (
        function(
            "(%v: f32, %m: memref<?xf32>, %i: i32)",
            "amdgpu.raw_buffer_atomic_fmax %v -> %m[%i] : f32 -> memref<?xf32>, i32",
        ),
        ["-amdgpu-emulate-atomics=chipset=gfx90a"],
        "atomic_cmpswap",
        "maximumf",
        "minimumf",
    ),
    "masked buffer load": (
        one_op(
            f"%m: {FAT}, %i: index, %k: vector<4xi1>, %p: vector<4xf16>",
            "vector<4xf16>",
            f"vector.maskedload %m[%i], %k, %p : {FAT},"
            " vector<4xi1>, vector<4xf16> into vector<4xf16>",
        ),
        ["-amdgpu-maskedload-to-load"],
        "vector.load",
        "cmpi ne",
        "cmpi eq",
    ),
    "distribution": (WARP, [DISTRIBUTE, "-canonicalize"], "affine.apply", "* 2", "* 1"),
    "warp to if": (
        WARP,
        ["-test-vector-warp-distribute=rewrite-warp-ops-to-scf-if"],
        "gpu.barrier",
        "* 2",
        "* 1",
    ),
    "warp sum": (
        WARP_SUM,
        [DISTRIBUTE, "-canonicalize"],
        "gpu.shuffle",
        "constant 16 :",
        "constant 8 :",
    ),
    "shuffle": (
        one_op(
            "%a: vector<2x3xf32>",
            "vector<3x2xf32>",
            "vector.transpose %a, [1, 0] : vector<2x3xf32> to vector<3x2xf32>",
        ),
        [TO_LLVM],
        "llvm.insertvalue",
        "extractvalue %0[1]",
        "extractvalue %0[0]",
    ),
    "broadcast": (
        one_op(
            "%a: f32, %b: f32",
            "vector<2x[4]xf32>",
            "vector.broadcast %a : f32 to vector<2x[4]xf32>",
        ),
        [TO_LLVM],
        "llvm.shufflevector",
        "insertelement %arg0",
        "insertelement %arg1",
    ),
    "reduction": (
        one_op("%a: vector<5xi8>", "i8", "vector.reduction <maxui>, %a : vector<5xi8> into i8"),
        [TO_LLVM],
        "reduce.umax",
        "umax",
        "smax",
    ),
    "masked reduction": (
        one_op(
            "%a: vector<5xi8>, %k: vector<5xi1>",
            "i8",
            "vector.mask %k { vector.reduction <add>, %a : vector<5xi8> into i8 }"
            " : vector<5xi1> -> i8",
        ),
        [TO_LLVM],
        "vp.reduce.add",
        "constant(5",
        "constant(4",
    ),
    "deinterleave": (
        function(
            "(%a: vector<[8]xi8>) -> vector<[4]xi8>",
            "%e, %r = vector.deinterleave %a : vector<[8]xi8> -> vector<[4]xi8>",
        ),
        [TO_LLVM],
        "deinterleave2",
        "[1] :",
        "[0] :",
    ),
    "scalable insert": (
        one_op(
            "%a: vector<4xi8>, %b: vector<[8]xi8>",
            "vector<[8]xi8>",
            "vector.scalable.insert %a, %b[4] : vector<4xi8> into vector<[8]xi8>",
        ),
        [TO_LLVM],
        "intr.vector.insert",
        "[4] :",
        "[0] :",
    ),
    "gather": (
        masked("vector.gather %m[%i, %i][%at], %k, %v", True),
        [TO_LLVM],
        "masked.gather",
        "constant(8",
        "constant(7",
    ),
    "masked store": (
        masked("vector.maskedstore %m[%i, %i], %k, %v", False),
        [TO_LLVM],
        "masked.store",
        "constant(8",
        "constant(7",
    ),
    "expand": (
        masked("vector.expandload %m[%i, %i], %k, %v", True),
        [TO_LLVM],
        "expandload",
        "constant(8",
        "constant(7",
    ),
    "type_cast": (
        one_op(
            "%m: memref<2x4xi8>",
            "memref<vector<2x4xi8>>",
            "vector.type_cast %m : memref<2x4xi8> to memref<vector<2x4xi8>>",
        ),
        [TO_LLVM],
        "llvm.struct",
        "constant(0",
        "constant(1",
    ),
    "print": (
        function("(%a: i8)", "vector.print %a : i8"),
        [TO_LLVM],
        "llvm.call",
        "extsi",
        "extui",
    ),
    "dma": (COPIES, [DMA], "affine.dma_start", "constant 4 :", "constant 2 :"),
    "memref dma": (COPIES, [DMA, "-lower-affine"], "memref.dma_start", "memref.dma_wait", "// "),
    "bufferized": (FILL, [BUFFERIZE], "-> memref", "return %arg0", "return %arg1"),
}


@pytest.mark.first_tier("fp8 extf", "atomic", "distribution", "gather", "dma", "bufferized")
@pytest.mark.parametrize("name", CASES)
def test_a_lowering_agrees_until_it_is_changed(name):
    before, passes, op, old, new = CASES[name]
    (after,) = upstream([before], *passes)
    assert op in after
    assert expect("same", before, after, trials=24).trials > 5
    expect("differs", before, mutated(after, old, new))


@pytest.mark.parametrize(
    ("before", "passes", "old", "new"),
    [
        (
            FILL.replace("@f", "private @f"),
            [BUFFERIZE, "-drop-equivalent-buffer-results"],
            "memref.store",
            "// ",
        ),
        (
            one_op("%a: i64, %b: i64", "i64", "arith.addi %a, %b : i64"),
            ["-arith-emulate-wide-int=widest-int-supported=32"],
            "extui",
            "extsi",
        ),
        (
            function(
                "(%a: i8) -> memref<i8>",
                "%r = memref.alloc() : memref<i8>",
                "memref.store %a, %r[] : memref<i8>",
            ).replace("@f", "private @f"),
            ["-buffer-results-to-out-params"],
            "memref.copy",
            "// ",
        ),
    ],
    ids=["in place", "wide", "out parameter"],
)
def test_a_guess_at_a_new_signature_can_only_agree(before, passes, old, new):
    (after,) = upstream([before], *passes)
    expect("same", before, after)
    expect("undecided", before, mutated(after, old, new), "we can only guess")


def test_the_new_ops_round_trip():
    passes = {TO_AMD, DMA, DISTRIBUTE, "-amdgpu-emulate-atomics=chipset=gfx90a"}
    texts = [
        upstream([text], *flags)[0] for text, flags, *_ in CASES.values() if flags[0] in passes
    ]
    cast = function(
        "(%m: memref<?xf16>, %n: i64, %v: vector<2xf16>, %i: i32, %x: f32)",
        "%f = amdgpu.fat_raw_buffer_cast %m resetOffset boundsCheck(false) validBytes(%n)",
        f": memref<?xf16> to {FAT}",
        "amdgpu.raw_buffer_store {indexOffset = 1 : i32} %v -> %m[%i] sgprOffset %i",
        ": vector<2xf16> -> memref<?xf16>, i32",
        "%s = amdgpu.packed_stoch_round_fp8 %x + %i into undef[2] : f32 to vector<4xf8E5M2>",
    )
    assert_round_trips(
        *(text.replace('"some_def"() : () ->', "ub.poison :") for text in [*texts, cast, WARP])
    )
