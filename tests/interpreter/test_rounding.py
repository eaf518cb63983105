"""Float results against exact fractions."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest

from tilewright.dialects.arith import ROUNDING_MODES

from support.elements import (
    IEEE,
    NARROW_FLOATS,
    applied,
    magnitudes,
    neighbours,
    numbers,
    rounded,
    spelt,
    value,
)

TYPES = [*NARROW_FLOATS, *IEEE]
OPERATIONS = {
    "arith.addf %a, %b": operator.add,
    "arith.subf %a, %b": operator.sub,
    "arith.mulf %a, %b": operator.mul,
    "arith.divf %a, %b": operator.truediv,
    "arith.remf %a, %b": lambda a, b: a - b * int(a / b),
    "math.fma %a, %b, %c": lambda a, b, c: a * b + c,
}


def samples(name, seed, count=80):
    """Nonzero values: near 1, where results interact, and at both ends of the range."""
    random = np.random.default_rng(seed)
    signs = 1 if name == "f8E8M0FNU" else random.choice([-1, 1], count)
    if name not in IEEE:
        return (random.choice(magnitudes(name)[1:], count) * signs).tolist()
    bits, lowest, highest = IEEE[name]
    exponents = [0, 0, 1, -1, -2, bits, -bits, -bits - 1, highest, lowest, lowest - 3, lowest // 2]
    sizes = np.ldexp(1 + random.random(count) * 0.99, random.choice(exponents, count))
    return [rounded(name, each) for each in sizes * signs]


@pytest.mark.parametrize("name", TYPES[:-1])
def test_truncation_rounds_once_in_every_mode(name):
    inputs = [1e300, -1e300, 1e-300, -1e-300]
    for number in [*samples(name, 0, 20), float(neighbours(name, Fraction(1))[-1])]:
        below, above, *_ = neighbours(name, abs(Fraction(number)) * (1 + Fraction(1, 2**40)))
        tie = math.copysign((below + above) / 2, number)
        inputs += [number, tie, math.nextafter(tie, 0), math.nextafter(tie, 2 * tie)]
    for mode in ROUNDING_MODES:
        found = applied(f"arith.truncf %a {mode} : {{0}} to {{r}}", name, value("f64", inputs))
        assert spelt(numbers(found)) == spelt(rounded(name, each, mode) for each in inputs), mode


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, [math.inf, -math.inf, math.nan, -0.0]) for name in ("bf16", "tf32", "f8E5M2")),
        ("f8E4M3FN", [math.nan, math.nan, math.nan, -0.0]),
        ("f8E4M3FNUZ", [math.nan, math.nan, math.nan, 0.0]),
        ("f8E8M0FNU", [math.nan, math.nan, math.nan, 2.0**-127]),
        ("f4E2M1FN", [6.0, -6.0, -0.0, -0.0]),
    ],
)
def test_special_values_become_what_the_type_has(name, expected):
    special = value("f32", [math.inf, -math.inf, math.nan, -0.0])
    assert spelt(numbers(applied("arith.truncf %a : {0} to {r}", name, special))) == spelt(expected)


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize("name", TYPES)
def test_arithmetic_is_correctly_rounded_and_says_when_it_was_exact(name, bounded):
    for op, function in OPERATIONS.items():
        columns = [samples(name, seed) for seed in range(op.count("%"))]
        if len(columns) == 3:  # cancel some products nearly
            pairs = zip(columns[0][::2], columns[1][::2], strict=True)
            products = [rounded(name, -Fraction(a) * Fraction(b)) for a, b in pairs]
            columns[2][::2] = [each if math.isfinite(each) else 1.0 for each in products]
        found = applied(f"{op} : {{r}}", name, *(value(name, c) for c in columns), bounded=bounded)
        for got, doubt, *inputs in zip(numbers(found), found.doubts()[0], *columns, strict=True):
            if not (exact := function(*map(Fraction, inputs))):
                assert got == 0 or name == "f8E8M0FNU"
                continue
            assert repr(got) == repr(rounded(name, exact)), (op, inputs)
            if bounded and math.isfinite(got):
                error = abs(Fraction(got) - exact)
                assert (doubt == 0) == (error == 0), (op, inputs)
                assert doubt == math.inf or float(error) <= doubt * 1.001


@pytest.mark.parametrize("name", TYPES)
def test_an_integer_is_rounded_once(name):
    ties = [2**top + 2 ** (top - bits) for top in (30, 54, 62) for bits in (8, 11, 24)]
    inputs = [tie + nudge for tie in [*ties, 2**60 + 2**7] for nudge in (-1, 0, 1)]
    for op, extra in ("sitofp", [-(2**63), -3, *(-n for n in inputs)]), ("uitofp", [2**64 - 1, 5]):
        found = applied(f"arith.{op} %a : {{0}} to {{r}}", name, value("i64", inputs + extra))
        assert spelt(numbers(found)) == spelt(rounded(name, each) for each in inputs + extra)


def test_fma_of_special_values():
    inf, big = math.inf, 1e308
    columns = [-0.0, 0.0, inf, big, big, 1.0], [1.0, inf, 1.0, big, 2.0, 1.0]
    addends = [-0.0, 1.0, -inf, -inf, -big, -1.0]
    operands = (value("f64", each) for each in (*columns, addends))
    found = numbers(applied("math.fma %a, %b, %c : {r}", "f64", *operands))
    assert spelt(found) == spelt([-0.0, math.nan, math.nan, -inf, big, 0.0])


@pytest.mark.parametrize("name", ["f16", "bf16", "f32", "f64"])
def test_a_square_root_is_exact_only_for_squares(name):
    found = applied("math.sqrt %a : {r}", name, value(name, [0, 2.25, 2, math.inf]), bounded=True)
    assert numbers(found) == [0, 1.5, rounded(name, math.sqrt(2)), math.inf]
    assert (found.doubts()[0] > 0).tolist() == [False, False, True, False]
