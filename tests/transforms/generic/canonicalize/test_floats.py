from itertools import product
from math import isnan

import pytest

from tilewright.dialects.arith import CMPF_PREDICATES, ConstantOp

from support.folding import assert_folds_as_upstream, assert_stays, returning
from support.ir import read, run_passes


def cast(name, value, source, target):
    body = f"%c = arith.constant {value} : {source}  %r = arith.{name} %c : {source} to {target}"
    return returning(target, body)


def binary(op, a, b, type, result=None):
    body = f"%a = arith.constant {a} : {type}  %b = arith.constant {b} : {type}  %r = {op} : {type}"
    return returning(result or type, body)


def test_arithmetic_rounds_as_upstream():
    pairs = [
        ("0.1", "3.0"),
        ("-0.0", "7.0"),
        ("6.0e4", "1.0e-3"),
        ("6.0e4", "6.1e4"),
        ("3.0e-8", "0.3"),
    ]
    cases = product(["addf", "subf", "mulf", "divf"], pairs, ["f16", "bf16", "f32", "f64"])
    assert_folds_as_upstream(
        *(binary(f"arith.{name} %a, %b", a, b, type) for name, (a, b), type in cases),
        binary("arith.divf %a, %b", "-1.0", "0.0", "f32"),
        binary("arith.mulf %a, %b", "dense<[0.1, -0.0]>", "dense<3.0>", "vector<2xf16>"),
        binary("arith.negf %a", "0.0", "0.0", "f32"),
    )


def test_comparisons_fold_as_upstream():
    pairs = [("1.0", "2.0"), ("2.0", "1.0"), ("0.0", "-0.0"), ("0x7FC00000", "1.0")]
    assert_folds_as_upstream(
        *(
            binary(f"arith.cmpf {predicate}, %a, %b", a, b, "f32", "i1")
            for predicate, (a, b) in product(CMPF_PREDICATES, pairs)
        )
    )


def with_argument(name, number):
    body = f"%c = arith.constant {number} : f32  %r = arith.{name} %x, %c : f32"
    return returning("f32", body, "%x: f32")


def test_identities_respect_the_sign_of_zero():
    identities = [("addf", "-0.0"), ("subf", "0.0"), ("mulf", "1.0"), ("divf", "1.0")]
    assert_folds_as_upstream(*(with_argument(*each) for each in identities))
    for name, number in [("addf", "0.0"), ("subf", "-0.0"), ("mulf", "0.0")]:
        assert_stays(with_argument(name, number), f"arith.{name}")


def test_exact_casts_fold_as_upstream():
    widths = {
        "f4E2M1FN": 4,
        "f6E2M3FN": 6,
        "f6E3M2FN": 6,
        "f8E4M3FN": 8,
        "f8E5M2": 8,
        "f8E8M0FNU": 8,
    }
    nans = {
        "f8E4M3FN": [0x7F, 0xFF],
        "f8E5M2": [0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF],
        "f8E8M0FNU": [0xFF],
    }
    texts = []
    for type, bits in widths.items():
        codes = [code for code in range(1 << bits) if code not in nans.get(type, [])]
        value, shape = f'dense<"0x{bytes(codes).hex()}">', f"vector<{len(codes)}x{{}}>"
        texts.append(cast("extf", value, shape.format(type), shape.format("f32")))
    assert_folds_as_upstream(
        *texts,
        cast("extf", "0xFC00", "f16", "f64"),
        cast("truncf", "-0.0", "f32", "bf16"),
        cast("truncf", "1.5", "f32", "f4E2M1FN"),
        cast("truncf", "0.25", "f32", "f8E8M0FNU"),
        cast("sitofp", "-3", "i8", "f16"),
        cast("uitofp", "-3", "i8", "f16"),
        cast("fptosi", "-2.75", "f32", "i8"),
        cast("fptoui", "255.5", "f32", "i8"),
        cast("bitcast", "-1.5", "f32", "i32"),
        cast("bitcast", "-6", "i4", "f4E2M1FN"),
        cast("bitcast", "dense<[1.0, -2.0]>", "vector<2xf16>", "vector<2xbf16>"),
    )


@pytest.mark.parametrize("type", ["f8E8M0FNU", "f8E4M3FN", "f8E5M2"])
def test_a_nan_extends_to_a_nan(type):
    after = read(run_passes(cast("extf", "0xFF", type, "f32"), "canonicalize"))
    (constant,) = (op for op in after.walk() if isinstance(op, ConstantOp))
    assert str(constant.result.type) == "f32"
    assert isnan(constant.value.value.data)


@pytest.mark.parametrize(
    ("name", "value", "source", "target"),
    [
        ("truncf", "0.1", "f32", "f16"),
        ("truncf", "0x7F800000", "f32", "f8E4M3FN"),
        ("truncf", "0x7FC00000", "f32", "f4E2M1FN"),
        ("truncf", "0.0", "f32", "f8E8M0FNU"),
        ("truncf", "-2.0", "f32", "f8E8M0FNU"),
        ("extf", "0xFE", "f8E8M0FNU", "f16"),
        ("extf", "1.0", "f32", "f128"),
        ("sitofp", "16777217", "i32", "f32"),
        ("fptosi", "128.0", "f32", "i8"),
        ("fptoui", "-1.0", "f32", "i8"),
        ("fptosi", "0x7FC00000", "f32", "i8"),
        ("bitcast", "0x7F800001", "f32", "i32"),
        ("bitcast", "0x7F800001", "i32", "f32"),
    ],
)
def test_inexact_and_undefined_casts_stay(name, value, source, target):
    assert_stays(cast(name, value, source, target), f"arith.{name}")


def test_values_that_the_flags_exclude_are_not_folded():
    assert_stays(binary("arith.divf %a, %b fastmath<ninf>", "1.0", "0.0", "f32"), "arith.divf")
    comparison = "arith.cmpf oeq, %a, %b fastmath<nnan>"
    assert_stays(binary(comparison, "0x7FC00000", "0.0", "f32", "i1"), "arith.cmpf")
