"""Ops that only move elements or bits: these, slices, positions and masks."""

import numpy as np
import pytest

from support.running import expect_fault, main, printed
from support.vector_runs import (
    assert_cases_print_as_runner,
    constant,
    evaluate,
    function,
    random,
)

CUBE, ROW = "vector<2x3x4xi16>", "vector<4xi16>"
MOVES = {
    f"vector.transpose %a, [2, 0, 1] : {CUBE} to $": "4x2x3xi16",
    f"vector.shape_cast %a : {CUBE} to $": "6x1x4xi16",
    f"vector.shuffle %a, %b [3, 0, 3] : {CUBE}, {CUBE}": "3x3x4xi16",
    "vector.shuffle %z, %z [1, 0, 1] : vector<i16>, vector<i16>": "3xi16",
    f"vector.interleave %a, %b : {CUBE} -> $": "2x3x8xi16",
    "vector.interleave %z, %z : vector<i16> -> $": "2xi16",
    f"vector.broadcast %v : {ROW} to $": "2x1x4xi16",
    "vector.broadcast %z : vector<i16> to $": "2x2xi16",
    f"vector.extract %a[1] : $ from {CUBE}": "3x4xi16",
    f"vector.insert %v, %a[1, 2] : {ROW} into $": "2x3x4xi16",
    "vector.insert %s, %a[1, 2, %i] : i16 into $": "2x3x4xi16",
    "vector.insert %s, %z[] : i16 into $": "i16",
    "vector.from_elements %s, %t, %t, %s, %s, %s : $": "2x3xi16",
    "vector.extract_strided_slice %a {offsets = [1, 1], sizes = [1, 2], strides = [1, 1]}"
    f" : {CUBE} to $": "1x2x4xi16",
    f"vector.insert_strided_slice %v, %a {{offsets = [1, 2, 0], strides = [1]}} : {ROW} into $": (
        "2x3x4xi16"
    ),
    "vector.step : $": "5xindex",
    "vector.constant_mask [1, 2] : $": "2x3xi1",
    "vector.create_mask %i, %i : $": "3x4xi1",
    "vector.create_mask %i : $": "i1",
    **{
        f"vector.bitcast %a : {CUBE} to vector<2x3x{row}>": f"2x3x{row}"
        for row in ("1xi64", "2xi32", "8xi8", "16xi4", "32xi2", "64xi1")
    },
}


def test_moves_match_the_runner():
    rng = np.random.default_rng(4)
    shapes = {"%a": (2, 3, 4), "%b": (2, 3, 4), "%v": (4,), "%s": ()}
    common = "".join(constant(name, random(rng, s, "i16"), "i16") for name, s in shapes.items())
    common += f"""
        %i = arith.constant 2 : index
        %t = vector.extract %a[1, 0, %i] : i16 from {CUBE}
        %z = vector.broadcast %t : i16 to vector<i16>"""
    cases = [
        f"{common}\n%r = {op}\nvector.print %r : $".replace("$", f"vector<{type}>")
        for op, type in MOVES.items()
    ]
    cases.append(f"""{common}
        %even, %odd = vector.deinterleave %v : {ROW} -> vector<2xi16>
        %e:2 = vector.to_elements %even : vector<2xi16>
        vector.print %e#1 : i16
        vector.print %odd : vector<2xi16>""")
    assert_cases_print_as_runner(cases)


@pytest.mark.parametrize(("element", "bits"), [("f6E2M3FN", 6), ("f4E2M1FN", 4), ("i3", 3)])
def test_narrow_elements_take_the_lowest_bits_first(element, bits):
    words, count = random(np.random.default_rng(5), 3, "i32"), 96 // bits
    narrow, integers = f"vector<{count}x{element}>", f"vector<{count}xi{bits}>"
    there = f"%n = vector.bitcast %w : vector<3xi32> to {narrow}\n"
    body = f"{there}%r = vector.bitcast %n : {narrow} to {integers}"
    codes = evaluate("%w: vector<3xi32>", integers, body, words).astype(int) % 2**bits
    whole = int.from_bytes(words.tobytes(), "little")
    assert codes.tolist() == [whole >> bits * i & 2**bits - 1 for i in range(count)]
    body = f"{there}%r = vector.bitcast %n : {narrow} to vector<3xi32>"
    assert evaluate("%w: vector<3xi32>", "vector<3xi32>", body, words).tolist() == words.tolist()


@pytest.mark.parametrize("vscale", [1, 3])
def test_scalable_vectors(vscale):
    text = main("""
        %v = vector.step : vector<[4]xindex>
        %n = vector.vscale
        %high = vector.scalable.extract %v[2] : vector<[2]xindex> from vector<[4]xindex>
        %pair = vector.scalable.extract %v[2] : vector<2xindex> from vector<[4]xindex>
        %w = vector.scalable.insert %pair, %v[0] : vector<2xindex> into vector<[4]xindex>
        %k = vector.constant_mask [1, 1] : vector<2x[1]xi1>
        vector.print %n : index
        vector.print %high : vector<[2]xindex>
        vector.print %w : vector<[4]xindex>
        vector.print %k : vector<2x[1]xi1>""")
    rows = range(2 * vscale, 4 * vscale), [2, 3, *range(2, 4 * vscale)], [1] * vscale, [0] * vscale
    high, whole, ones, zeros = (f"( {', '.join(map(str, row))} )" for row in rows)
    assert printed(text, vscale=vscale) == f"{vscale}\n{high}\n{whole}\n( {ones}, {zeros} )\n"


@pytest.mark.parametrize(
    ("type", "op", "cause"),
    [
        ("i16", f"vector.extract %v[-1] : i16 from {ROW}", "a position out of bounds"),
        ("i16", f"vector.extract %v[%i] : i16 from {ROW}", "a position out of bounds"),
        (ROW, f"vector.insert %s, %v[%i] : i16 into {ROW}", "a position out of bounds"),
        (ROW, f"vector.shuffle %v, %v [0, -1, 2, 3] : {ROW}, {ROW}", "poison"),
        (ROW, f"vector.scalable.extract %w[4] : {ROW} from vector<[4]xi16>", "a slice out of"),
    ],
)
def test_poison(type, op, cause):
    values = np.arange(4, dtype=np.int16)
    text = function(f"%v: {ROW}, %w: vector<[4]xi16>, %s: i16, %i: index", type, f"%r = {op}")
    expect_fault(text, f"depends on {cause}", values, values, 1, 4)


def test_poison_spoils_only_the_elements_that_hold_its_bits():
    def using(index):
        return main(f"""
            %v = arith.constant dense<[1, 2, 3, 4]> : vector<4xi4>
            %p = vector.shuffle %v, %v [0, 1, -1, 3] : vector<4xi4>, vector<4xi4>
            %b = vector.bitcast %p : vector<4xi4> to vector<2xi8>
            %e = vector.extract %b[{index}] : i8 from vector<2xi8>
            vector.print %e : i8""")

    assert printed(using(0)) == "33\n"
    expect_fault(using(1), "poison from vector.shuffle")


def test_an_empty_vector_mask_selects():
    body = f"%r = vector.mask %k, %b {{ vector.yield %a : {ROW} }} : vector<4xi1> -> {ROW}"
    a = np.arange(4, dtype=np.int16)
    result = evaluate(f"%k: vector<4xi1>, %a: {ROW}, %b: {ROW}", ROW, body, a % 2 == 1, a, a + 10)
    assert result.tolist() == [10, 1, 12, 3]


def test_sizes_that_differ_only_at_run_time_are_an_error():
    text = main("""
        %v = arith.constant dense<1> : vector<[2]xi16>
        %r = vector.bitcast %v : vector<[2]xi16> to vector<4xi8>""")
    expect_fault(text, "do not match", vscale=2)
