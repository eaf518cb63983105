import re
from itertools import product

import pytest

from tilewright.ir.diagnostics import IRError
from tilewright.ir.printing import to_text
from tilewright.transforms.amd.to_rocdl import convert_amdgpu_to_rocdl
from tilewright.transforms.rewrite import ignore_remark

from support.ir import assert_round_trips, expect_rejected, read, remarks, run_passes, upstream

PASS = "convert-amdgpu-to-rocdl{chipset=gfx1250}"
FLAG = "-convert-amdgpu-to-rocdl=chipset=gfx1250"
NEW, OLD = "amdgpu.scaled_ext_packed_matrix", "amdgpu.scaled_ext_packed816"
SCALES = "vector<4xf8E8M0FNU>"

# The element type: its name in the intrinsic, how many a lane holds, and its rows of the tables.
SOURCES = {
    "f4E2M1FN": ("fp4", 8, "narrow"),
    "f6E2M3FN": ("fp6", 16, "narrow"),
    "f6E3M2FN": ("bf6", 16, "narrow"),
    "f8E4M3FN": ("fp8", 8, "fp8"),
    "f8E5M2": ("bf8", 8, "fp8"),
}
RESULTS = ("f16", "bf16", "f32")

# By block size: scaleSel for bytes 0 to 3 from the lower half of the wave, then from the upper.
SCALE_SEL = {
    ("narrow", 32): "0 - 2 -   4  -  6  -",
    ("narrow", 16): "1 3 - -   5  7  -  -",
    ("fp8", 32): "0 2 4 6   8 10 12 14",
    ("fp8", 16): "1 - - -   -  - 13  -",
}
OLD_SCALE_SEL = {
    ("narrow", 32): "0 - 2 -   4  -  6  -",
    ("narrow", 16): "1 - 3 -   5  -  7  -",
    ("fp8", 32): "0 2 4 6   - 10 12 14",
    ("fp8", 16): "1 - - -   -  - 13  -",
}


def function(name=NEW, source="f4E2M1FN", result="f16", size=32, lane=0, byte=0):
    count = SOURCES[source][1]
    source, result = f"vector<{count}x{source}>", f"vector<{count}x{result}>"
    return f"""func.func @f(%v: {source}, %s: {SCALES}) -> {result} {{
      %r = {name} %v scale(%s) blockSize({size}) firstScaleLane({lane}) firstScaleByte({byte})
        : {source}, {SCALES} -> {result}
      return %r : {result}
    }}"""


def combinations(name, table, lanes):
    """Each op's text, and the intrinsic and scaleSel that it must give, or None if reserved."""
    for source, result, size in product(SOURCES, RESULTS, (16, 32)):
        mnemonic, count, row = SOURCES[source]
        intrinsic = f"rocdl.cvt.scale.pk{count}.{result}.{mnemonic}"
        codes = table[row, size].split()
        for (lane, byte), code in zip(product(lanes, range(4)), codes, strict=True):
            text = function(name, source, result, size, lane, byte)
            yield text, None if code == "-" else (intrinsic, code)


def intrinsic_in(text):
    (found,) = re.findall(r"(rocdl\.\S+) %\w+, %\w+\[(\d+)\]", text)
    return found


@pytest.mark.parametrize(
    ("name", "table", "lanes"), [(NEW, SCALE_SEL, (0, 16)), (OLD, OLD_SCALE_SEL, (0, 1))]
)
def test_all_240_combinations(name, table, lanes):
    cases = dict(combinations(name, table, lanes))
    assert len(cases) == 240
    for text, expected in cases.items():
        if expected is None:
            assert str(expect_rejected(text, "is reserved", PASS)).startswith("test.mlir:2:")
        else:
            assert intrinsic_in(run_passes(text, PASS)) == expected


def test_mlir_opt_agrees_but_for_byte_1_in_blocks_of_16():
    legal = [text for text, expected in combinations(NEW, SCALE_SEL, (0, 16)) if expected]
    ours = upstream([run_passes(text, PASS) for text in legal])
    for text, our, their in zip(legal, ours, upstream(legal, FLAG), strict=True):
        if re.search(r"blockSize\(16\) \S+ firstScaleByte\(1\)", text):
            assert our != their
            their = their.replace("[1] :", "[3] :").replace("[5] :", "[7] :")
        assert our == their


def test_mlir_opt_refuses_the_same_combinations():
    reserved = [text for text, expected in combinations(NEW, SCALE_SEL, (0, 16)) if not expected]
    marked = [text.replace("\n", "\n// expected-error@+1 {{blockSize}}\n", 1) for text in reserved]
    assert NEW not in "".join(upstream(marked, "-verify-diagnostics"))


def test_the_old_spelling_is_printed_as_mlir_22_spells_it():
    cases = [case for case in combinations(OLD, OLD_SCALE_SEL, (0, 1)) if case[1]]
    reprinted = upstream([run_passes(text) for text, _ in cases])
    for text, (_, expected) in zip(reprinted, cases, strict=True):
        assert intrinsic_in(run_passes(text, PASS)) == expected


def test_the_old_spelling_in_generic_form():
    text = f"""func.func @f(%v: vector<8xf4E2M1FN>, %s: {SCALES}) -> vector<8xf16> {{
      %r = "{OLD}"(%v, %s)
        <{{blockSize = 16 : i32, firstScaleByte = 2 : i32, firstScaleLane = 1 : i32}}> {{note}}
        : (vector<8xf4E2M1FN>, {SCALES}) -> vector<8xf16>
      return %r : vector<8xf16>
    }}"""
    expected = function(NEW + " {note}", size=16, lane=16, byte=1)
    assert upstream([run_passes(text)]) == upstream([expected])
    expect_rejected(text.replace("blockSize = 16 : i32, ", ""), "blockSize")


@pytest.mark.parametrize(("name", "lane"), [(NEW, 1), (OLD, 16)])
def test_each_spelling_numbers_lanes_its_own_way(name, lane):
    expect_rejected(function(name, lane=lane), f"({lane}, 0) is reserved")


def test_casts_are_shared_and_placed_as_mlir_opt_places_them():
    attributes = "blockSize(32) firstScaleLane(0) firstScaleByte(0)"
    tail = f"{attributes} : vector<8xf8E5M2>, {SCALES} -> vector<8xf32>"
    text = f"""func.func @f(%v: vector<8xf8E5M2>, %c: i1) {{
      %s:2 = "test.scales"() : () -> ({SCALES}, {SCALES})
      "test.between"() : () -> ()
      scf.if %c {{
        %a = {NEW} %v scale(%s#0) {tail}
        "test.use"(%a) : (vector<8xf32>) -> ()
      }}
      %unused = {NEW} %v scale(%s#1) {tail}
      cf.br ^next(%v : vector<8xf8E5M2>)
    ^next(%w: vector<8xf8E5M2>):
      %b = {NEW} %w scale(%s#0) {tail}
      "test.use"(%b) : (vector<8xf32>) -> ()
      return
    }}"""
    assert upstream([run_passes(text, PASS)]) == upstream([text], FLAG)


def with_chipset(name):
    return f"convert-amdgpu-to-rocdl{{chipset={name}}}"


@pytest.mark.parametrize("chipset", ["gfx1251", "gfx125a", "gfx1260", "gfx1300"])
def test_later_chips(chipset):
    assert run_passes(function(), with_chipset(chipset)) == run_passes(function(), PASS)


@pytest.mark.parametrize("chipset", ["gfx90a", "gfx950", "gfx9ff", "gfx1100", "gfx124f"])
def test_an_older_chip_is_an_error_at_the_op(chipset):
    message = f"needs gfx1250 or later, but the chipset is {chipset}"
    error = expect_rejected(function(), message, with_chipset(chipset))
    assert str(error).startswith("test.mlir:2:")


def test_without_a_chipset_the_error_leaves_the_ir_alone():
    module = read(function())
    before = to_text(module)
    with pytest.raises(IRError, match="needs gfx1250"):
        convert_amdgpu_to_rocdl().run(module, ignore_remark)
    assert to_text(module) == before


@pytest.mark.parametrize("chipset", ["1250", "gfx", "gfx12", "gfx12g0", "gfxa250", "sm_90"])
def test_a_malformed_chipset_is_an_error_even_with_nothing_to_lower(chipset):
    expect_rejected("module {}", f"invalid chipset '{chipset}'", with_chipset(chipset))


BARRIER = "func.func @f() {\n amdgpu.lds_barrier\n return\n}"


@pytest.mark.parametrize("chip", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1200", "gfx1250"])
def test_the_barrier_equals_mlir_opts(chip):
    (theirs,) = upstream([BARRIER], f"-convert-amdgpu-to-rocdl=chipset={chip}")
    assert upstream([run_passes(BARRIER, with_chipset(chip))]) == [theirs]
    assert_round_trips(theirs)


def test_the_barrier_of_gfx908_stays_with_a_remark():
    assert run_passes(BARRIER, with_chipset("gfx908")) == run_passes(BARRIER)
    (remark,) = remarks(BARRIER, with_chipset("gfx908"))
    assert "inline assembly" in remark
