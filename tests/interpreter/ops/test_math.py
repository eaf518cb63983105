import math

import numpy as np
import pytest

import tilewright as tw
from tilewright.interpreter.core.faults import RunError

from support.elements import applied, numbers, spelt, value
from support.running import main, printed, printed_by_runner

UNARY = [
    "absf",
    "ceil",
    "floor",
    "round",
    "roundeven",
    "trunc",
    "cbrt",
    "rsqrt",
    "sqrt",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log10",
    "log1p",
    "log2",
    "cos",
    "sin",
    "tan",
    "cosh",
    "sinh",
    "tanh",
    "acos",
    "asin",
    "atan",
    "acosh",
    "asinh",
    "atanh",
]


def test_float_functions_match_the_runner():
    ops = [f"math.{name} %x : f64" for name in UNARY]
    ops += [f"math.{name} %x, %y : f64" for name in ("atan2", "copysign", "powf")]
    ops += ["math.fma %x, %y, %x : f64", "math.fpowi %x, %n : f64, i32"]
    lines = ["%y = arith.constant -3.0 : f64", "%n = arith.constant -3 : i32"]
    for i, op in enumerate(ops):
        lines += [
            f"%{i} = {op}",
            f"call @printF64(%{i}) : (f64) -> ()",
            "call @printComma() : () -> ()",
        ]
    declarations = f"""func.func private @printF64(f64)
        func.func private @printComma()
        func.func @all(%x: f64) {{ {chr(10).join(lines)} return }}"""
    calls = (
        f"%{i} = arith.constant {x} : f64\ncall @all(%{i}) : (f64) -> ()"
        for i, x in enumerate([-2.5, -0.5, -0.0, 0.3, 1.0, 1.5, 2.5, "0x7FF0000000000000"])
    )
    text = main("\n".join(calls), declarations)
    ours, theirs = (
        np.array(run(text).split(",")[:-1], float) for run in (printed, printed_by_runner)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    wrong = (np.signbit(ours) != np.signbit(theirs)) & ~np.isnan(ours)
    # Upstream computes these as exp(x) - 1 and log(1 + x), which loses the sign of zero.
    assert {ops[i % len(ops)].split()[0] for i in np.flatnonzero(wrong)} <= {
        "math.expm1",
        "math.log1p",
    }


@pytest.mark.parametrize("bits", [1, 4, 32, 64])
def test_counting_bits(bits):
    inputs = sorted({n % 2**bits for n in (0, 1, 6, -1, 2 ** (bits - 1))})
    digits = [f"{n:0{bits}b}" for n in inputs]
    for name, count in {
        "ctlz": lambda text: bits - len(text.lstrip("0")),
        "cttz": lambda text: bits - len(text.rstrip("0")),
        "ctpop": lambda text: text.count("1"),
    }.items():
        found = applied(f"math.{name} %a : {{r}}", f"i{bits}", value(f"i{bits}", inputs))
        assert [n % 2**bits for n in numbers(found)] == list(map(count, digits))


def test_integer_functions():
    assert numbers(applied("math.absi %a : {r}", "i4", value("i4", [-8, -7, 3]))) == [-8, 7, 3]
    operands = value("i8", [3, 0, 2, -1, -1, 1]), value("i8", [5, 0, -1, -3, -2, -9])
    assert numbers(applied("math.ipowi %a, %b : {r}", "i8", *operands)) == [-13, 1, 0, -1, 1, 1]
    with pytest.raises(RunError, match="division by zero"):
        applied("math.ipowi %a, %b : {r}", "i8", value("i8", [0]), value("i8", [-1]))


def test_classification():
    inputs = value("f16", [0, 2**-15, 2**-14, -math.inf, math.nan])
    expected = {"finite": "11100", "inf": "00010", "nan": "00001", "normal": "00100"}
    for name, digits in expected.items():
        assert numbers(applied(f"math.is{name} %a : {{0}}", "i1", inputs)) == [
            -int(d) for d in digits
        ]


def test_clamping():
    operands = (value("f32", each) for each in ([-5, 0.5, 5, math.nan], [0] * 4, [1] * 4))
    found = applied("math.clampf %a to [%b, %c] : {r}", "f32", *operands)
    assert spelt(numbers(found)) == spelt([0.0, 0.5, 1.0, math.nan])


def test_a_power_of_one_half_is_not_the_square_root():
    text = """func.func @main(%x: vector<3xf64>) -> vector<3xf64> {
      %half = arith.constant dense<0.5> : vector<3xf64>
      %r = math.powf %x, %half : vector<3xf64>
      return %r : vector<3xf64> }"""
    result = tw.run(text, np.array([-np.inf, -0.0, 4.0]))
    assert result.tobytes() == np.array([np.inf, 0.0, 2.0]).tobytes()
