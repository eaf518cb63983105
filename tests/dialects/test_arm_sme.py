import itertools
import re
import subprocess

import pytest

from tilewright.dialects.arm_sme import DIALECT
from tilewright.ir.diagnostics import LocatedError

from support.ir import SEPARATOR, assert_round_trips, expect_rejected, read, run_passes
from support.oracles import program

TILE, ROW, MASK = "vector<[4]x[4]xf32>", "vector<[4]xf32>", "vector<[4]xi1>"
MEMORY = "memref<?x?xf32>"
VALUES = {
    "t": TILE,
    "v": ROW,
    "m": MASK,
    "tm": "vector<[4]x[4]xi1>",
    "a": MEMORY,
    "flat": "memref<?xf32>",
    "ints": "memref<?x?xi32>",
    "pad": "f32",
    "i": "index",
    "h": "vector<[8]xf16>",
    "hm": "vector<[8]xi1>",
    "w": "vector<[8]xi16>",
}
HALVES = f"vector<[8]xf16>, vector<[8]xf16> into {TILE}"
WIDENING_OPS = [op.name for op in DIALECT.operations if op.name.endswith("way")]


def function(body, values=VALUES):
    arguments = ", ".join(f"%{name}: {type}" for name, type in values.items())
    return f"func.func @f({arguments}) {{\n  {body}\n  return\n}}"


def generic(name, operands, result=TILE, segments=None):
    properties = f"<{{operandSegmentSizes = array<i32: {segments}>}}>" if segments else ""
    names = ", ".join(f"%{each}" for each in operands.split())
    types = ", ".join(VALUES[each] for each in operands.split())
    return f'"arm_sme.{name}"({names}) {properties} : ({types}) -> ({result})'


def accepted_by_upstream(texts):
    """The positions of the texts that mlir-opt reads without an error."""
    named = [text.replace("@f(", f"@f{index}(") for index, text in enumerate(texts)]
    command = [program("mlir-opt-22"), "-split-input-file"]
    result = subprocess.run(command, input=SEPARATOR.join(named), text=True, capture_output=True)
    return [int(index) for index in re.findall(r"func\.func @f(\d+)", result.stdout)]


def is_accepted(text):
    try:
        read(text)
    except LocatedError:
        return False
    return True


def test_every_form_round_trips():
    lines = [
        f"arm_sme.get_tile : {TILE}",
        "arm_sme.zero {tile_id = 15 : i32} : vector<[1]x[1]xi128>",
        f"arm_sme.copy_tile %t {{note}} : {TILE}",
        *(f"arm_sme.streaming_vl <{size}>" for size in ("byte", "half", "word", "double")),
        f"arm_sme.outerproduct %v, %v {{kind = #arm_sme.kind<sub>}} : {ROW}, {ROW}",
        f"arm_sme.outerproduct %v, %v kind<add> : {ROW}, {ROW}",
        f"arm_sme.fmops_2way %h, %h masks(%hm, %hm) acc(%t) {{tile_id = 1 : i32}} : {HALVES}",
        generic("outerproduct", "v v t", segments="1, 1, 0, 0, 1"),
    ]
    for layout in "", "layout<horizontal>", "layout<vertical>":
        lines += [
            f"arm_sme.tile_load %a[%i, %i] {layout} : {MEMORY}, {TILE}",
            f"arm_sme.tile_load %a[%i, %i], %pad, %tm {layout} {{note}} : {MEMORY}, {TILE}",
            f"arm_sme.tile_store %t, %a[%i, %i] {layout} : {MEMORY}, {TILE}",
            f"arm_sme.tile_store %t, %a[%i, %i], %tm {layout} : {MEMORY}, {TILE}",
            f"arm_sme.load_tile_slice %a[%i, %i], %m, %t, %i {layout} : {MEMORY}, {MASK}, {TILE}",
            f"arm_sme.store_tile_slice %t, %i, %m, %a[%i] {layout} : {MEMORY}, {MASK}, {TILE}",
            f"arm_sme.insert_tile_slice %v, %t[%i] {layout} : {ROW} into {TILE}",
            f"arm_sme.extract_tile_slice %t[%i] {layout} : {ROW} from {TILE}",
        ]
    for count in range(4):
        for clauses in itertools.permutations(["kind<sub>", "acc(%t)", "masks(%m, %m)"], count):
            lines.append(f"arm_sme.outerproduct %v, %v {' '.join(clauses)} : {ROW}, {ROW}")
    assert_round_trips(function("\n  ".join(lines)))


def test_products_take_the_types_that_upstream_takes():
    inputs = [f"vector<{each}>" for each in ("[16]xi8", "[8]xi16", "[8]xf16", "[8]xbf16")]
    inputs += [f"vector<{each}>" for each in ("[4]xi16", "8xi16", "[2]xf64", "[2]x[4]xf32")]
    tiles = [f"vector<{each}>" for each in ("[4]x[4]xf32", "[4]x[4]xi32", "[2]x[2]xi64")]
    texts = [
        function(f"{name} %x, %x : {type}, {type} into {tile}", {"x": type})
        for name, type, tile in itertools.product(WIDENING_OPS, inputs, tiles)
    ]
    texts += [
        function(f"arm_sme.outerproduct %x, %x : {type}, {type}", {"x": type})
        for type in [*inputs, "f32", "vector<f32>", "vector<[2]xindex>", "tensor<4xf32>"]
    ]
    accepted = [index for index, text in enumerate(texts) if is_accepted(text)]
    assert accepted == accepted_by_upstream(texts)
    assert len(WIDENING_OPS) == 14
    assert_round_trips(*(texts[index] for index in accepted))


INVALID = [
    ("arm_sme.zero : vector<[4]x4xf32>", "result #0 must be a vector type that fits"),
    ("arm_sme.get_tile : vector<[8]x[8]xf32>", "fits into a SME tile"),
    ("arm_sme.get_tile : vector<[4]x[4]xsi32>", "fits into a SME tile"),
    (f"arm_sme.copy_tile %v : {ROW}", "fits into a SME tile"),
    (f"arm_sme.zero {{tile_id = 0}} : {TILE}", "tile ID should be a 32-bit"),
    ("arm_sme.streaming_vl <quad>", "byte"),
    (f"arm_sme.insert_tile_slice %h, %t[%i] : vector<[8]xf16> into {TILE}", "'tile' slice"),
    (f"arm_sme.extract_tile_slice %t[%i] : vector<4xf32> from {TILE}", "'tile' slice"),
    ("arm_sme.extract_tile_slice %pad[%i] : f32 from f32", "operand #0 must be"),
    (f"arm_sme.tile_load %flat[%i] : memref<?xf32>, {TILE}", "must be 2D memref"),
    (f"arm_sme.tile_load %ints[%i, %i] : memref<?x?xi32>, {TILE}", "same element type"),
    (f"arm_sme.tile_load %a[%i, %i], %pad, : {MEMORY}, {TILE}", "provided or neither"),
    (generic("tile_load", "a i i i tm", segments="1, 2, 1, 1"), "padding type matches"),
    (generic("tile_load", "a i i pad m", segments="1, 2, 1, 1"), "same shape as result"),
    (generic("tile_store", "t a i i m", "", "1, 1, 2, 1"), "same shape as valueToStore"),
    (f"arm_sme.tile_store %t, %flat[%i] : memref<?xf32>, {TILE}", "operand #1 must be 2D"),
    (generic("load_tile_slice", "a hm t i i"), "a slice of `result`"),
    (generic("store_tile_slice", "t i m ints i", ""), "same element type"),
    (generic("store_tile_slice", "t i tm a i", ""), "a slice of `tile`"),
    (f"arm_sme.outerproduct %v, %h : {ROW}, vector<[8]xf16>", "{lhs, rhs} have same type"),
    (f"arm_sme.outerproduct %v, %v acc(%t) acc(%t) : {ROW}, {ROW}", "':'"),
    (f"arm_sme.outerproduct %v, %v masks(, %m) : {ROW}, {ROW}", "provided or neither"),
    (generic("outerproduct", "h h", segments="1, 1, 0, 0, 0"), "a slice of `result`"),
    (generic("outerproduct", "v v tm", segments="1, 1, 0, 0, 1"), "`acc` have the same type"),
    (generic("outerproduct", "v v hm m", segments="1, 1, 1, 1, 0"), "same shape as lhs"),
    (generic("fmopa_2way", "h h hm m", segments="1, 1, 1, 1, 0"), "same shape as rhs"),
    (generic("fmopa_2way", "w w", segments="1, 1, 0, 0, 0"), "operand #0 must be vector<[8]xf16>"),
    (generic("smopa_4way", "w w", "vector<[4]x[4]xi32>", "1, 1, 0, 0, 0"), "element size * 4"),
    (f"arm_sme.fmopa_2way %h, %h kind<sub> : {HALVES}", "':'"),
]


@pytest.mark.parametrize(("line", "message"), INVALID)
def test_invalid_ops_are_refused(line, message):
    expect_rejected(function(line), message)


def test_upstream_refuses_them_too():
    valid = f"arm_sme.zero : {TILE}"
    lines = [valid, *(line for line, _ in INVALID)]
    assert accepted_by_upstream([function(line) for line in lines]) == [0]


def test_loads_see_stores_and_unused_results_go():
    load = f"arm_sme.tile_load %a[%i, %i] : {MEMORY}, {TILE}"
    body = f"""
        %unused = arm_sme.outerproduct %v, %v : {ROW}, {ROW}
        %before = {load}
        arm_sme.store_tile_slice %t, %i, %m, %a[%i, %i] : {MEMORY}, {MASK}, {TILE}
        %after = {load}
        arm_sme.tile_store %before, %a[%i, %i] : {MEMORY}, {TILE}
        arm_sme.tile_store %after, %a[%i, %i] : {MEMORY}, {TILE}"""
    kept = re.findall(r"arm_sme\.(\w+)", run_passes(function(body), "cse"))
    assert kept == ["tile_load", "store_tile_slice", "tile_load", "tile_store", "tile_store"]
