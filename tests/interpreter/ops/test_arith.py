import math
import operator
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

import tilewright as tw
from tilewright.dialects.arith import CMPF_PREDICATES, CMPI_PREDICATES
from tilewright.interpreter.core.faults import RunError

from support.elements import applied, numbers, spelt, value
from support.running import assert_prints_as_runner, expect_fault, main

WIDTHS = [1, 4, 7, 8, 16, 33, 64]
NAN, INF = math.nan, math.inf


def signed(number, bits):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def edges(bits):
    top = 2 ** (bits - 1)
    return sorted({signed(n, bits) for n in (0, 1, 2, 3, -1, -3, bits - 1, bits, top, top - 1)})


def run_binary(op, bits, pairs, result=None):
    operands = (value(f"i{bits}", column) for column in zip(*pairs, strict=True))
    return numbers(applied(f"{op} : {{0}}", result or f"i{bits}", *operands))


def truncated(a, b):
    return int(Fraction(a, b))


ON_SIGNED = {
    **{f"{name}i": getattr(operator, name) for name in ("add", "sub", "mul", "xor")},
    **{"andi": operator.and_, "ori": operator.or_, "maxsi": max, "minsi": min},
    **{"divsi": truncated, "floordivsi": operator.floordiv, "ceildivsi": lambda a, b: -(-a // b)},
    **{"remsi": lambda a, b: a - b * truncated(a, b), "shrsi": operator.rshift},
}
ON_UNSIGNED = {
    **{"maxui": max, "minui": min, "shli": operator.lshift, "shrui": operator.rshift},
    **{"divui": operator.floordiv, "remui": operator.mod, "ceildivui": lambda a, b: -(-a // b)},
}


@pytest.mark.parametrize("bits", WIDTHS)
def test_integer_ops_match_python(bits):
    for name, function in (ON_SIGNED | ON_UNSIGNED).items():
        pairs, expected = [], []
        for pair in product(edges(bits), repeat=2):
            a, b = (n % 2**bits for n in pair) if name in ON_UNSIGNED else pair
            overflows = "div" in name and (a, b) == (-(2 ** (bits - 1)), -1)
            if not overflows and (b or not ("div" in name or "rem" in name)):
                pairs.append(pair)
                is_poison = name.startswith("sh") and b % 2**bits >= bits
                expected.append(None if is_poison else signed(function(a, b), bits))
        assert run_binary(f"arith.{name} %a, %b", bits, pairs) == expected, name


@pytest.mark.parametrize("bits", WIDTHS)
def test_integer_comparisons(bits):
    pairs = list(product(edges(bits), repeat=2))
    for name in CMPI_PREDICATES:
        read = (lambda n: n % 2**bits) if name[0] == "u" else int
        expected = [-getattr(operator, name[-2:])(read(a), read(b)) for a, b in pairs]
        assert run_binary(f"arith.cmpi {name}, %a, %b", bits, pairs, "i1") == expected


@pytest.mark.parametrize("bits", [1, 4, 32, 64])
@pytest.mark.parametrize("flag", ["nsw", "nuw"])
def test_overflow_flags_give_poison(bits, flag):
    read = (lambda n: n % 2**bits) if flag == "nuw" else (lambda n: signed(n, bits))
    for name in "addi", "subi", "muli", "shli":
        pairs = [p for p in product(edges(bits), repeat=2) if name != "shli" or 0 <= p[1] < bits]
        exact = [(ON_SIGNED | ON_UNSIGNED)[name](read(a), read(b)) for a, b in pairs]
        expected = [signed(each, bits) if read(each) == each else None for each in exact]
        assert run_binary(f"arith.{name} %a, %b overflow<{flag}>", bits, pairs) == expected


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("divsi", [-2, None, -64]),
        ("divui", [126, None, 64]),
        ("shrsi", [-1, None, -32]),
        ("shrui", [63, None, 32]),
    ],
)
def test_exact_gives_poison_where_bits_are_lost(op, expected):
    assert run_binary(f"arith.{op} %a, %b exact", 8, [(-4, 2), (7, 2), (-128, 2)]) == expected


@pytest.mark.parametrize(
    ("op", "pair", "message"),
    [
        *((name, (1, 0), "by zero") for name in ("divsi", "divui", "remsi", "remui", "ceildivui")),
        *((name, (-8, -1), "overflows") for name in ("divsi", "ceildivsi", "floordivsi")),
    ],
)
def test_undefined_divisions(op, pair, message):
    with pytest.raises(RunError, match=message):
        run_binary(f"arith.{op} %a, %b", 4, [(1, 1), pair])


@pytest.mark.parametrize("bits", WIDTHS)
def test_extended_ops(bits):
    a, b = map(np.array, zip(*product(edges(bits), repeat=2), strict=True))
    type, flags = f"vector<{len(a)}xi{bits}>", f"vector<{len(a)}xi1>"
    text = f"""func.func @main(%a: {type}, %b: {type}) -> ({type}, {type}, {type}, {flags}) {{
        %s:2 = arith.mulsi_extended %a, %b : {type}
        %u:2 = arith.mului_extended %a, %b : {type}
        %c:2 = arith.addui_extended %a, %b : {type}, {flags}
        return %s#0, %s#1, %u#1, %c#1 : {type}, {type}, {type}, {flags}
    }}"""
    found, a, b, count = tw.run(text, a, b), a.astype(object), b.astype(object), 2**bits
    expected = (
        a * b,
        a * b >> bits,
        a % count * (b % count) >> bits,
        (a % count + b % count) >> bits,
    )
    for got, want in zip(found, expected, strict=True):
        assert [int(n) % count for n in got] == [n % count for n in want]


@pytest.mark.parametrize(
    ("op", "source", "inputs", "target", "expected"),
    [
        ("extsi %a", "i1", [1, 0], "i4", [-1, 0]),
        ("extui %a", "i4", [-1, 7], "i64", [15, 7]),
        ("trunci %a", "i32", [255, 24, 2], "i4", [-1, -8, 2]),
        ("trunci %a overflow<nsw>", "i32", [-1, 8], "i4", [-1, None]),
        ("trunci %a overflow<nuw>", "i32", [-1, 8], "i4", [None, -8]),
        ("index_cast %a", "i8", [-1], "index", [-1]),
        ("index_castui %a", "i8", [-1], "index", [255]),
        ("sitofp %a", "i1", [1, 0], "f16", [-1.0, 0.0]),
        ("uitofp %a", "i1", [1, 0], "f16", [1.0, 0.0]),
        ("fptosi %a", "f32", [-8.5, 7.5, 8, -9, NAN], "i4", [-8, 7, None, None, None]),
        ("fptoui %a", "f32", [-0.5, 15.5, 16, -1, INF], "i4", [0, -1, None, None, None]),
        ("fptosi %a", "f64", [-(2.0**63), 2.0**63], "i64", [-(2**63), None]),
        ("fptoui %a", "f64", [2.0**63, 2.0**64], "i64", [-(2**63), None]),
        ("bitcast %a", "i4", [7, -1], "f4E2M1FN", [6.0, -6.0]),
        ("bitcast %a", "tf32", [1, -2], "i19", [127 << 10, -(128 << 10)]),
        ("bitcast %a", "i19", [127 << 10 | 512], "tf32", [1.5]),
        ("extf %a", "f8E8M0FNU", [2.0**-127, NAN], "f32", [2.0**-127, NAN]),
        ("extf %a fastmath<nnan>", "f16", [NAN, INF], "f32", [None, INF]),
        ("extf %a fastmath<fast>", "f16", [NAN, INF, 1], "f32", [None, None, 1.0]),
    ],
)
def test_casts(op, source, inputs, target, expected):
    found = applied(f"arith.{op} : {{0}} to {{r}}", target, value(source, inputs))
    assert spelt(numbers(found)) == spelt(expected)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("maximumf", [0.0, 0.0, -0.0, NAN, NAN, 2.0]),
        ("minimumf", [-0.0, -0.0, -0.0, NAN, NAN, 1.0]),
        ("maxnumf", [0.0, 0.0, -0.0, 1.0, 1.0, 2.0]),
        ("minnumf", [-0.0, -0.0, -0.0, 1.0, 1.0, 1.0]),
    ],
)
def test_float_extremes(op, expected):
    columns = [0.0, -0.0, -0.0, NAN, 1, 1], [-0.0, 0.0, -0.0, 1, NAN, 2]
    found = applied(f"arith.{op} %a, %b : {{r}}", "bf16", *(value("bf16", c) for c in columns))
    assert spelt(numbers(found)) == spelt(expected)


def test_negation_keeps_a_nans_payload():
    text = """func.func @main(%a: i16) -> i16 {
        %f = arith.bitcast %a : i16 to bf16
        %n = arith.negf %f : bf16
        %r = arith.bitcast %n : bf16 to i16
        return %r : i16
    }"""
    assert tw.run(text, 0xFF85) == 0x7F85


def test_scaled_casts_use_the_scales_exponent():
    scales = value("f32", [4, 7.5, NAN])
    op = "arith.scaling_{} %a, %b : {{0}}, {{1}} to {{r}}"
    found = applied(op.format("extf"), "f32", value("f4E2M1FN", [1.5, -6, 1]), scales)
    assert spelt(numbers(found)) == spelt([6.0, -24.0, NAN])
    found = applied(op.format("truncf"), "f8E4M3FN", value("f32", [6, 4.3, 1]), scales)
    assert spelt(numbers(found)) == spelt([1.5, 1.125, NAN])


def test_float_comparisons_match_the_runner():
    lines = [
        f"%x{i} = arith.constant {x} : f32" for i, x in enumerate(["1.0", "2.0", "0x7FC00000"])
    ]
    for name, (a, b) in product(CMPF_PREDICATES, [(0, 0), (0, 1), (1, 0), (0, 2)]):
        lines += [
            f"%{name}{a}{b} = arith.cmpf {name}, %x{a}, %x{b} : f32",
            f"%wide_{name}{a}{b} = arith.extui %{name}{a}{b} : i1 to i64",
            f"call @printI64(%wide_{name}{a}{b}) : (i64) -> ()",
        ]
    assert_prints_as_runner(main("\n".join(lines), "func.func private @printI64(i64)"))


def test_tensors_of_different_sizes_are_an_error():
    text = """func.func @main(%a: tensor<?xf32>, %b: tensor<?xf32>) {
        %r = arith.addf %a, %b : tensor<?xf32>
        return
    }"""
    expect_fault(text, "differ in shape", [1], [1, 2])


def test_types_past_64_bits_are_a_located_error():
    expect_fault(main("%a = arith.constant 1 : i128"), "type i128 cannot be run")
