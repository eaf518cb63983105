"""Users' IR for the SME targets, as machine code under QEMU."""

import json
import re

import numpy as np
import pytest

import tilewright as tw
from tilewright.codegen.sme.abi import ROUTINES
from tilewright.dialects.arm_sme import WIDENING_OPS

from support import oracles
from support.ir import upstream
from support.listing import Listing
from support.qemu import Executable, compile_c
from support.sme import Step, chain
from support.sme_runs import FUSED, LAST, assert_runs_as_interpreted, function, spelled


def mnemonics(executable):
    return re.findall(r"\b\w*mop[as]\b", "\n".join(Listing(executable).code.values()))


FORMS = [
    (widening, str(narrow), str(wide))
    for widening in dict.fromkeys(widening for widening, _ in WIDENING_OPS)
    for narrow, wide in widening.elements
]


@pytest.mark.first_tier("f-f16-*", "su-i8-*", "u-i16-*")
@pytest.mark.parametrize(
    ("widening", "narrow", "wide"), FORMS, ids=[f"{w.prefix}-{n}-{t}" for w, n, t in FORMS]
)
def test_each_fused_form(widening, narrow, wide):
    """Adding and subtracting, each with and without masks, onto one tile."""
    extensions = widening.lhs.removeprefix("arith."), widening.rhs.removeprefix("arith.")
    steps = [
        Step(narrow, *extensions, kind, masked, same_masks=way > 0 and "f" in narrow)
        for kind, masked in (("add", False), ("sub", True), ("add", True))
        for way in range(widening.ways)
    ]
    target = "sme2" if (narrow, wide) == ("i16", "i32") else "sme"
    executable = assert_runs_as_interpreted(
        chain(steps, wide), [0], target=target, stages=[FUSED], vscales=[1, 4], specials=0.03
    )
    name = "bf" if narrow == "bf16" else widening.prefix
    assert mnemonics(executable) == [f"{name}mop{kind}" for kind in "asa"]


@pytest.mark.parametrize("narrow", ["f16", "bf16"])
def test_a_masked_off_lane_never_meets_an_infinity(narrow):
    """Held to the IR as it was written, which a fused pair with these masks would turn to NaN."""
    text = chain([Step(narrow, masked=True)] * 2)
    executable = assert_runs_as_interpreted(text, [0], stages=[None], vscales=[2], specials=0.3)
    assert mnemonics(executable) == ["fmopa", "fmopa"]


@pytest.mark.parametrize("flags, fuses", [("nnan,ninf", True), ("fast", True), ("nnan", False)])
def test_fastmath_can_allow_fusing_under_any_masks(flags, fuses):
    text = chain([Step(masked=True)] * 2).replace("_in : ", f"_in fastmath<{flags}> : ")
    assert ("fmopa_2way" in tw.compile(text, target="sme").emit("mlir", stage=FUSED)) == fuses


@pytest.mark.parametrize("second, fuses", [("%m, %n", True), ("%m, %m", False)])
def test_products_under_equal_boxes_fuse(second, fuses):
    tile, row = "vector<[4]x[4]xf32>", "vector<[4]xf32>"
    products = "".join(
        f"""%k{i} = vector.create_mask {box} : vector<[4]x[4]xi1>
        %t{i + 1} = vector.mask %k{i} {{ vector.outerproduct %x, %x, %t{i} : {row}, {row} }}
            : vector<[4]x[4]xi1> -> {tile}
        """
        for i, box in enumerate(["%m, %n", second])
    )
    text = f"""func.func @f(%a: vector<[4]xf16>, %t0: {tile}, %m: index, %n: index) -> {tile} {{
        %x = arith.extf %a : vector<[4]xf16> to {row}
        {products} return %t2 : {tile} }}"""
    assert ("fmopa_2way" in tw.compile(text, target="sme").emit("mlir", stage=FUSED)) == fuses


@pytest.mark.parametrize("wide", ["f32", "f64"])
def test_plain_products(wide):
    steps = [Step("f16", kind="add"), Step("bf16", kind="sub", masked=True)]
    executable = assert_runs_as_interpreted(chain(steps, wide, acc=False), [0], specials=0.1)
    assert mnemonics(executable) == ["fmopa", "fmops"]


@pytest.mark.parametrize(
    ("narrow", "wide", "expected"),
    [("i16", "i32", []), ("i8", "i32", ["smopa", "smops", "smops"]), ("i32", "i64", [])],
)
def test_integer_products_that_do_not_fuse_stay_right(narrow, wide, expected):
    steps = [Step(narrow, "extsi", "extsi"), *[Step(narrow, "extsi", "extsi", "sub", True)] * 2]
    assert mnemonics(assert_runs_as_interpreted(chain(steps, wide), [0], vscales=[2])) == expected


PROGRAMS = {
    "products of halves": function(
        "(%a: vector<[8]xf16>, %b: vector<[8]xf16>, %t: !halves, %p: vector<[8]xi1>) -> !halves",
        """%r = arm_sme.outerproduct %a, %b kind<sub> acc(%t) masks(%p, %p)
              : vector<[8]xf16>, vector<[8]xf16>
        return %r : !halves""",
    ),
    "products of other kinds and masks": function(
        "(%a: !row, %b: !row, %t: !tile, %m: !mask) -> !tile",
        """%s = vector.outerproduct %a, %b, %t {kind = #vector.kind<maximumf>} : !row, !row
        %r = vector.mask %m { vector.outerproduct %b, %a, %s : !row, !row } : !mask -> !tile
        return %r : !tile""",
    ),
    "arithmetic on tiles": function(
        "(%s: !tile, %t: !tile, %bias: !row) -> (!words, !tile)",
        """%two = arith.constant dense<2.5> : !tile
        %rows = vector.broadcast %bias : !row to !tile
        %p = arith.mulf %s, %two : !tile
        %q = arith.addf %p, %rows : !tile
        %less = arith.cmpf olt, %q, %t : !tile
        %r = arith.select %less, %p, %t : !mask, !tile
        %i = arith.fptosi %r : !tile to !words
        %u = vector.transpose %q, [1, 0] : !tile to !tile
        return %i, %u : !words, !tile""",
    ),
    "slices and elements": function(
        "(%t: !bytes, %v: vector<[16]xi8>) -> (!bytes, vector<[16]xi8>)",
        """%e = vector.extract %t[2, %c5] : i8 from !bytes
        %s = vector.insert %e, %t[%c7, 1] : i8 into !bytes
        %u = arm_sme.insert_tile_slice %v, %s[%c3] layout<vertical> : vector<[16]xi8> into !bytes
        %r = arm_sme.extract_tile_slice %u[%c1] layout<vertical> : vector<[16]xi8> from !bytes
        return %u, %r : !bytes, vector<[16]xi8>""",
    ),
    "what streaming mode lacks": function(
        "(%a: !matrix, %v: !row, %p: !lanes) -> (!row, !row, !row)",
        """%step = vector.step : vector<[4]xindex>
        %g = vector.gather %a[%c1, %c2][%step], %p, %v
              : !matrix, vector<[4]xindex>, !lanes, !row into !row
        %sum = vector.reduction <add>, %g : !row into f32
        %column = vector.transfer_read %a[%c9, %c3], %sum
              {permutation_map = affine_map<(i, j) -> (i)>} : !matrix, !row
        vector.scatter %a[%c0, %c1][%step], %p, %v : !matrix, vector<[4]xindex>, !lanes, !row
        %fixed = vector.load %a[%c4, %c4] : !matrix, vector<4xf32>
        %square = arith.mulf %fixed, %fixed : vector<4xf32>
        %r = vector.scalable.insert %square, %v[0] : vector<4xf32> into !row
        return %g, %column, %r : !row, !row, !row""",
    ),
    "several rows": function(
        "(%v: vector<2x[4]xbf16>, %a: vector<2xf32>) -> (vector<2x[4]xf32>, vector<2x[4]xi1>)",
        """%w = arith.extf %v : vector<2x[4]xbf16> to vector<2x[4]xf32>
        %b = vector.extract %w[1] : !row from vector<2x[4]xf32>
        %r = vector.outerproduct %a, %b, %w : vector<2xf32>, !row
        %m = vector.create_mask %c1, %c3 : vector<2x[4]xi1>
        return %r, %m : vector<2x[4]xf32>, vector<2x[4]xi1>""",
    ),
    "narrow matrices": function(
        "(%a: memref<66x66xf16>, %v: vector<1x[4]xi32>) -> !tile",
        """%zero = arith.constant 0.0 : f16
        %h = vector.transfer_read %a[%c63, %c1], %zero : memref<66x66xf16>, vector<[4]x[4]xf16>
        memref.store %zero, %a[%c63, %c1] : memref<66x66xf16>
        %wide = arith.extf %h : vector<[4]x[4]xf16> to !tile
        %twice = arith.addf %h, %h : vector<[4]x[4]xf16>
        vector.store %twice, %a[%c0, %c2] : memref<66x66xf16>, vector<[4]x[4]xf16>
        %rows = vector.broadcast %v : vector<1x[4]xi32> to !words
        %signs = vector.bitcast %rows : !words to !tile
        %r = math.copysign %wide, %signs : !tile
        return %r : !tile""",
    ),
    "more results than tiles": function(
        "(%t: !bytes) -> (!bytes, !bytes)",
        """%s = arith.constant dense<123> : !bytes
        %twice = arith.addi %t, %t : !bytes
        %limit = arith.constant dense<5> : !bytes
        %above = arith.cmpi sgt, %twice, %limit : !bytes
        %r = arith.select %above, %twice, %limit : vector<[16]x[16]xi1>, !bytes
        return %r, %s : !bytes, !bytes""",
    ),
    "tiles that outlive calls": function(
        "(%a: !row, %t: !tile) -> (!tile, !tile, !row)",
        """%kept = vector.outerproduct %a, %a, %t : !row, !row
        %twice = arith.addf %a, %a : !row
        %got = func.call @g(%a, %kept) : (!row, !tile) -> !tile
        %sum = arith.addf %twice, %a : !row
        return %kept, %got, %sum : !tile, !tile, !row""",
    )
    + spelled(
        """func.func private @g(%a: !row, %t: !tile) -> !tile {
          %r = vector.outerproduct %a, %a, %t : !row, !row
          return %r : !tile
        }"""
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_run_and_keep_sve_inside_streaming_mode(name):
    executable = assert_runs_as_interpreted(PROGRAMS[name], vscales=[1, 16])
    Listing(executable).assert_no_sve_outside_streaming_mode()


def test_numbers_win_over_nan_in_a_vector_that_fills_no_register():
    text = function(
        "(%a: vector<[2]xf32>, %b: vector<[2]xf32>) -> (vector<[2]xf32>, vector<[2]xf32>)",
        """%low = arith.minnumf %a, %b : vector<[2]xf32>
        %high = arith.maxnumf %a, %b : vector<[2]xf32>
        return %low, %high : vector<[2]xf32>, vector<[2]xf32>""",
    )
    assert_runs_as_interpreted(text, vscales=[16], specials=0.9)


TRANSFERS = function(
    "(%a: !matrix, %b: memref<3x70x5x67xf32>, %any: !mask, %i: index, %m: index, %n: index)"
    " -> (!tile, !tile, !row)",
    """%zero = arith.constant 0.0 : f32
    %pad = arith.constant -42.0 : f32
    %box = vector.create_mask %m, %n : !mask
    %edge = vector.transfer_read %a[%i, %i], %zero, %box : !matrix, !tile
    %turned = vector.transfer_read %a[%c1, %c2], %pad, %box
        {in_bounds = [true, true], permutation_map = affine_map<(i, j) -> (j, i)>} : !matrix, !tile
    vector.transfer_write %edge, %b[%c2, %i, %c3, %c1], %any
        {permutation_map = affine_map<(h, i, j, k) -> (k, i)>} : !tile, memref<3x70x5x67xf32>
    vector.mask %box {
      vector.transfer_write %turned, %a[%c3, %c0] {in_bounds = [true, true]} : !tile, !matrix
    } : !mask
    %row = vector.transfer_read %a[%c69, %i], %pad : !matrix, !row
    vector.transfer_write %row, %a[%c0, %c65] : !row, !matrix
    return %edge, %turned, %row : !tile, !tile, !row""",
)


def test_transfers_at_edges_and_under_masks():
    assert_runs_as_interpreted(TRANSFERS, [65, 3, 1000], [0, 1000, -1], [2, -5, 2])


def test_every_stage_is_read_by_mlir_and_means_the_same():
    program = tw.compile(TRANSFERS, target="sme")
    stages = [
        *("compute-tiles-by-rows", "convert-vector-to-arm-sme", "convert-arm-sme-to-scf"),
        *("lower-scalable-vectors", "allocate-arm-sme-tiles"),
    ]
    assert_runs_as_interpreted(TRANSFERS, [66, 7, 3], stages=stages, vscales=[2])
    others = [tw.compile(text, target="sme").emit("mlir", stage=LAST) for text in PROGRAMS.values()]
    assert all(upstream([*(program.emit("mlir", stage=stage) for stage in stages), *others]))


def test_packed_operands_go_straight_into_the_product():
    text = function(
        "(%packed: vector<[8]xf16>) -> !tile",
        """%even, %odd = vector.deinterleave %packed : vector<[8]xf16> -> vector<[4]xf16>
        %x = arith.extf %even : vector<[4]xf16> to !row
        %y = arith.extf %odd : vector<[4]xf16> to !row
        %s = vector.outerproduct %x, %x : !row, !row
        %r = vector.outerproduct %y, %y, %s : !row, !row
        return %r : !tile""",
    )
    assert "interleave" not in tw.compile(text, target="sme").emit("llvm")


def test_it_links_into_c_with_its_header_and_prints_a_tile(tmp_path):
    """ZA is lazily saved across each call to `printf`, which here destroys it."""
    text = function(
        "(%a: memref<?xi32>, %scale: i32) -> index",
        """%v = vector.load %a[%c0] : memref<?xi32>, vector<[4]xi32>
        %t = vector.outerproduct %v, %v : vector<[4]xi32>, vector<[4]xi32>
        vector.print %t : !words
        %n = arm_sme.streaming_vl <word>
        return %n : index""",
    ) + spelled(
        """func.func @scribble(%out: memref<f32>) {
          %t = arith.constant dense<7.0> : !tile
          %e = vector.extract %t[0, 0] : f32 from !tile
          %z = arm_sme.zero : !bytes
          %b = vector.extract %z[0, 0] : i8 from !bytes
          memref.store %e, %out[] : memref<f32>
          vector.print %b : i8
          return
        }"""
    )
    program = tw.compile(text, target="sme")
    source = f"""{program.emit("header")}
    static int64_t *next, depth;
    int printf(const char *format, ...) {{
        if (depth || format[0] != '%') return 0;
        __builtin_va_list numbers;
        __builtin_va_start(numbers, format);
        *next++ = __builtin_va_arg(numbers, int64_t);
        float ignored;
        depth++, scribble(&ignored), depth--;
        return 0;
    }}
    int64_t start(int32_t *a, int64_t *printed) {{ next = printed; return f(a, 8, 1); }}"""
    executable = Executable(program.emit("obj"), compile_c(source), entry="start")
    a, printed = np.arange(2, 10, dtype=np.int32), np.zeros((8, 8), np.int64)
    assert executable(a, printed, vector_bits=256, returns=np.int64) == 8
    np.testing.assert_array_equal(printed, np.outer(a, a))
    (tmp_path / "f.o").write_bytes(program.emit("obj"))
    assert oracles.run("llvm-nm-22", "-uj", tmp_path / "f.o").split() == ["printf"]
    manifest = json.loads(program.emit("manifest"))
    assert (manifest["target"], manifest["functions"][0]["returns"]) == ("sme", "int64_t")


def test_a_library_function_is_called_for_each_lane():
    text = function("(%v: !row) -> !row", "%r = math.exp %v : !row\nreturn %r : !row")
    library = compile_c("float expf(float x) { return 2 * x + 1; }")
    executable = Executable(tw.compile(text, target="sme").emit("obj"), library, entry="f")
    values, results = np.arange(32, dtype=np.float32), np.zeros(32, np.float32)
    executable(values, results, vector_bits=1024)
    np.testing.assert_array_equal(results, 2 * values + 1)


def test_the_command_compiles_for_sme2(command, tmp_path):
    (tmp_path / "pair.mlir").write_text(chain([Step("i16", "extui", "extui")] * 2, "i32"))
    status, output, _ = command("compile", "pair.mlir", "--target", "sme2", "--emit", "asm")
    assert status == 0 and "umopa" in output


def test_the_abi_routines_are_what_their_assembly_says(tmp_path):
    for name, lines in ROUTINES.items():
        source = "\n".join(text for _, text in lines)
        flags = "-triple=aarch64", "-mattr=+sme", "-filetype=obj"
        oracles.run("llvm-mc-22", *flags, "-o", tmp_path / "r.o", stdin=source)
        listing = oracles.run("llvm-objdump-22", "-d", tmp_path / "r.o")
        words = [int(word, 16) for word in re.findall(r": ([0-9a-f]{8}) ", listing)]
        assert words == [word for word, _ in lines], name


@pytest.mark.parametrize(
    ("signature", "line", "message"),
    [
        (
            "(%a: vector<[8]xi16>) -> !words",
            "%r = arm_sme.smopa_2way %a, %a : vector<[8]xi16>, vector<[8]xi16> into !words",
            "needs the target sme2",
        ),
        (
            "(%a: memref<?x?xf32>) -> vector<[8]x[8]xf32>",
            "%r = vector.load %a[%c0, %c0] : memref<?x?xf32>, vector<[8]x[8]xf32>",
            "no register or instruction for this vector<[8]x[8]xf32>",
        ),
        (
            "(%a: memref<?x?xf32, strided<[?, 2]>>) -> !tile",
            "%r = arm_sme.tile_load %a[%c0, %c0] : memref<?x?xf32, strided<[?, 2]>>, !tile",
            "arm_sme.tile_load",
        ),
        ("(%i: index) -> !mask", "%r = vector.create_mask %i, %i : !mask", "no register"),
        (
            "(%i: index) -> vector<[1]x[1]xi128>",
            "%r = arm_sme.zero : vector<[1]x[1]xi128>",
            "i128 is not from 1 to 64 bits wide",
        ),
        (
            "(%t: !words) -> !words",
            "%r, %carry = arith.addui_extended %t, %t : !words, !mask",
            "only one result is a tile",
        ),
        (
            "(%v: vector<[8]xf32>) -> vector<[8]x[8]xf32>",
            "%r = vector.outerproduct %v, %v : vector<[8]xf32>, vector<[8]xf32>",
            "is not a tile",
        ),
        ("(%r: vector<[3]xf32>) -> vector<[3]xf32>", "", "for SME: the rows of vector<[3]xf32>"),
        ("(%r: vector<[4]x2xf32>) -> vector<[4]x2xf32>", "", "not in its last dimension"),
        ("(%r: vector<2x[4]x[4]xf32>) -> vector<2x[4]x[4]xf32>", "", "has more than two"),
        ("(%r: !row, %a: memref<2x!row>) -> !row", "", "its element, vector<[4]xf32>, is scalable"),
        (
            "(%g: () -> !mask) -> !mask",
            "%r = func.call_indirect %g() : () -> !mask",
            "this vector<[4]x[4]xi1>",
        ),
    ],
)
def test_refusals_are_located(signature, line, message):
    text = function(signature, f"{line}\nreturn %r : {signature.rpartition('-> ')[2]}")
    with pytest.raises(tw.Error, match=rf"<string>:\d+:\d+: error: .*{re.escape(message)}"):
        tw.compile(text, target="sme").emit("llvm")
