"""How undefined elements and bounds on rounding pass through ops."""

import math

import numpy as np
import pytest

from support.elements import applied, numbers, value

POISON, INF = -1.0, math.inf


def doubts(op, result, *operands):
    return applied(op, result, *operands, bounded=True).doubts()[0].tolist()


def test_select_takes_only_the_chosen_side():
    condition = value("i1", [1, 0, 1, 1, 1], [0, 0, POISON, 1, 1])
    first = value("f32", [1, 1, 1, 1, 5], [0, 0, 0, 0, 0])
    second = value("f32", [2, 2, 2, 4, 5], [POISON, POISON, 0, 0.5, 0])
    found = doubts("arith.select %a, %b, %c : {0}, {r}", "f32", condition, first, second)
    assert found == [0, POISON, POISON, 3.5, 0]


@pytest.mark.parametrize("op", ["andi", "muli"])
def test_zero_does_not_stop_poison(op):
    operands = value("i8", [0, 0]), value("i8", [3, 3], [POISON, 0])
    assert numbers(applied(f"arith.{op} %a, %b : {{r}}", "i8", *operands)) == [None, 0]


def test_a_comparison_is_in_doubt_only_if_it_could_flip():
    operands = value("f32", [1, 1, 1, 1], [0.25, 0.25, 0, INF]), value("f32", [2, 1.125, 1, 2])
    for predicate in "olt", "oeq", "une":
        assert doubts(f"arith.cmpf {predicate}, %a, %b : {{0}}", "i1", *operands) == [0, 1, 0, 1]
    assert doubts("arith.cmpf ord, %a, %b : {0}", "i1", *operands) == [0, 0, 0, 1]


def test_a_cast_to_an_integer_is_in_doubt_only_if_it_could_change():
    source = value("f32", [2.5, 3, 3, 0], [0.25, 0.25, 0, 0.5])
    assert doubts("arith.fptosi %a : {0} to {r}", "i32", source) == [0, 1, 0, 0]


def test_a_divisor_that_may_be_zero_leaves_no_bound():
    operands = value("f32", [1, 1]), value("f32", [0.5, 2], [1, 1])
    assert doubts("arith.divf %a, %b : {r}", "f32", *operands) == [INF, pytest.approx(0.5)]


def test_library_functions_are_never_exact_but_rounding_to_integers_is():
    assert all(0 < each < 1e-5 for each in doubts("math.exp %a : {r}", "f32", value("f32", [0, 1])))
    assert doubts("math.floor %a : {r}", "f32", value("f32", [0.5, 1], [0.25, 0.25])) == [0, 1]


def test_either_zero_will_do_under_nsz():
    operands = value("f32", [-0.0, 1]), value("f32", [0, 1])
    first, second = doubts("arith.addf %a, %b fastmath<nsz> : {r}", "f32", *operands)
    assert first > second == 0


UNARY = [
    "absf",
    "sqrt",
    "rsqrt",
    "exp",
    "log",
    "sin",
    "cos",
    "tan",
    "cosh",
    "tanh",
    "atan",
    "erf",
    "round",
]
BINARY = [f"arith.{name}f" for name in ["add", "sub", "mul", "div", "rem", "maximum", "minnum"]]


@pytest.mark.parametrize(
    "op",
    [f"math.{name} %a" for name in UNARY]
    + [f"{name} %a, %b" for name in (*BINARY, "math.powf", "math.atan2", "math.copysign")]
    + ["math.fma %a, %b, %c"],
)
def test_the_bound_covers_every_input_within_its_own_bound(op):
    random, shape = np.random.default_rng(0), (op.count("%"), 2000)
    centres = np.round(random.normal(0, 2, shape), 1) + 0.0  # never -0.0
    radii = random.choice([0, 0.01, 0.5, 3], shape)
    moved = centres + radii * random.uniform(-1, 1, shape)
    operands = (value("f64", *pair) for pair in zip(centres, radii, strict=True))
    claimed = applied(f"{op} : {{r}}", "f64", *operands, bounded=True)
    actual = applied(f"{op} : {{r}}", "f64", *(value("f64", row) for row in moved))
    with np.errstate(all="ignore"):
        error = np.abs(actual.data - claimed.data)
    is_same = (actual.data == claimed.data) | np.isnan(actual.data) & np.isnan(claimed.data)
    bound = claimed.doubts()
    assert (is_same | np.isinf(bound) | (error <= bound * 1.001 + 1e-14)).all()
    assert np.isfinite(bound[:, (radii <= 0.01).all(axis=0)]).mean() > 0.2


@pytest.mark.parametrize("op", ["arith.addf %a, %b", "arith.subf %a, %b", "math.fma %b, %b, %a"])
def test_a_doubt_far_below_the_last_place_is_kept(op):
    operands = value("f32", [23, 23]), value("f32", [0, 0], [3e-42, 0])
    first, second = doubts(f"{op} : {{r}}", "f32", *operands)
    assert first > second == 0
