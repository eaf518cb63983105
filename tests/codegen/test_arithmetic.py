"""Elementwise ops as machine code give the interpreter's results, with and without F16C and FMA."""

import re
from itertools import product

import numpy as np
import pytest

import tilewright as tw
from tilewright.dialects.arith import CMPF_PREDICATES, CMPI_PREDICATES, ROUNDING_MODES
from tilewright.interpreter.core.kinds import kind_of
from tilewright.ir import types
from tilewright.transforms.arith.float_layouts import LAYOUTS

from support.native import Compiled, assert_same, portable

COUNT = 4096
FLOATS = {str(type): type for type in LAYOUTS}
TYPES = {
    **FLOATS,
    **{f"i{n}": types.integer(n) for n in (1, 4, 8, 24, 32, 64)},
    "index": types.INDEX,
}
TARGETS = pytest.mark.parametrize("target", [lambda: None, portable], ids=["host", "portable"])


class Cases:
    """Each is a function that applies one op to four elements of its arrays at a time."""

    def __init__(self):
        self.rng, self.texts, self.calls = np.random.default_rng(0), [], []

    def add(self, op, inputs, outputs, arrays=None, tolerance=0):
        """In `op`, {0} and so on are the vector types of the inputs and then the outputs."""
        every = [*inputs, *outputs]
        name = re.sub(r"\W+", "_", f"{op.split(':')[0]} {' '.join(every)}")
        spelt = [f"memref<?x{t}>, vector<4x{t}>" for t in every]
        loads = (
            f"%{v} = vector.load %m{i}[%i] : {spelt[i]}"
            for i, v in zip(range(len(inputs)), "abc", strict=False)
        )
        stores = (
            f"vector.store %r#{i - len(inputs)}, %m{i}[%i] : {spelt[i]}"
            for i in range(len(inputs), len(every))
        )
        self.texts.append(f"""
            func.func @{name}({", ".join(f"%m{i}: memref<?x{t}>" for i, t in enumerate(every))}) {{
              affine.for %i = 0 to {COUNT} step 4 {{
                {" ".join(loads)}
                %r:{len(outputs)} = {op.format(*(f"vector<4x{t}>" for t in every))}
                {" ".join(stores)}
              }}
              return
            }}""")
        arrays = arrays or [self.values(type) for type in inputs]
        self.calls.append((name, op, inputs, outputs, arrays, tolerance))

    def values(self, type):
        """Any bits, and bits near the powers of two, where signs change and ties lie."""
        kind, rng = kind_of(TYPES[type]), self.rng
        bits = rng.integers(0, 2**64, COUNT, np.uint64)
        cleared = rng.integers(0, kind.bits + 1, COUNT).astype(np.uint64)
        edges = (bits >> cleared << cleared) + rng.integers(-1, 2, COUNT).astype(np.uint64)
        return kind.from_bits(np.where(rng.random(COUNT) < 0.3, bits, edges))

    def check(self, target=None):
        compiled = Compiled("".join(self.texts), target)
        assert not re.search(rb"__(trunc|extend|float|fix|gnu_)", compiled.object), "a libcall"
        # The interpreter takes the whole arrays at once.
        for name, op, inputs, outputs, arrays, tolerance in self.calls:
            spelt = [f"vector<{COUNT}x{type}>" for type in (*inputs, *outputs)]
            results = ", ".join(spelt[len(inputs) :])
            parameters = map("%{}: {}".format, "abc"[: len(inputs)], spelt)
            expected = tw.run(
                f"""func.func @main({", ".join(parameters)}) -> ({results}) {{
                  %r:{len(outputs)} = {op.format(*spelt)}
                  return {", ".join(f"%r#{i}" for i in range(len(outputs)))} : {results}
                }}""",
                *arrays,
            )
            blank = [np.zeros(COUNT, kind_of(TYPES[type]).dtype) for type in outputs]
            found = compiled.natively(name, *arrays, *blank)[len(inputs) :]
            assert_same(found, expected if outputs[1:] else [expected], name, tolerance)


def test_integers():
    cases = Cases()
    for type in "i1", "i4", "i24", "i64", "index":
        kind, pair = kind_of(TYPES[type]), [type, type]
        for op in ["addi", "subi", "muli", "xori", "minsi", "maxsi", "minui", "maxui"]:
            cases.add(f"arith.{op} %a, %b : {{0}}", pair, [type])
        for op in "mulsi_extended", "mului_extended":
            cases.add(f"arith.{op} %a, %b : {{0}}", pair, pair)
        cases.add("arith.addui_extended %a, %b : {0}, {3}", pair, [type, "i1"])
        for op in "absi", "ctlz", "cttz", "ctpop":
            cases.add(f"math.{op} %a : {{0}}", [type], [type])
        if type == "i1":
            continue
        x, y = cases.values(type), cases.values(type)
        for op in "shli", "shrsi", "shrui":
            cases.add(f"arith.{op} %a, %b : {{0}}", pair, [type], [x, np.abs(y % kind.bits)])
        divisors = np.where((y == 0) | (y == -1), 3, y)
        for op in ["divsi", "divui", "remsi", "remui", "ceildivsi", "ceildivui", "floordivsi"]:
            cases.add(f"arith.{op} %a, %b : {{0}}", pair, [type], [x, divisors])
        cases.add("math.ipowi %a, %b : {0}", pair, [type], [np.where(x == 0, 1, x), y])
    for predicate in CMPI_PREDICATES:
        cases.add(f"arith.cmpi {predicate}, %a, %b : {{0}}", ["i4", "i4"], ["i1"])
    for op, type in product(("index_cast", "index_castui"), ("i1", "i24", "i64")):
        cases.add(f"arith.{op} %a : {{0}} to {{1}}", [type], ["index"])
        cases.add(f"arith.{op} %a : {{0}} to {{1}}", ["index"], [type])
    cases.check()


@pytest.mark.first_tier("host")
@TARGETS
def test_conversions_round_once(target):
    cases = Cases()
    for (source, wide), (result, narrow) in product(FLOATS.items(), repeat=2):
        if types.bits_of(wide) <= types.bits_of(narrow) or types.bits_of(wide) < 16:
            continue
        cases.add("arith.extf %a : {0} to {1}", [result], [source])
        x = cases.values(source)
        with np.errstate(all="ignore"):  # half of them near the narrow type's own values
            near = cases.values(result).astype(np.float64) * cases.rng.choice(
                [1, 1.5, 1.25, 0.5, 1 + 2.0 ** -(LAYOUTS[narrow].mantissa_bits + 1)], COUNT
            )
            near = near.astype(x.dtype).view(f"u{x.itemsize}")
            near += cases.rng.integers(-1, 2, COUNT).astype(near.dtype)
            x[::2] = near.view(x.dtype)[::2]
            x = x if LAYOUTS[narrow].has_nan else np.where(np.isnan(x), np.ones_like(x), x)
        for mode in ["", *ROUNDING_MODES[1:] * (source == "f64")]:
            cases.add(f"arith.truncf %a {mode} : {{0}} to {{1}}", [source], [result], [x])
    for op, source, result in product(
        ("sitofp", "uitofp"), ("i8", "i64"), ("f16", "bf16", "f8E5M2")
    ):
        cases.add(f"arith.{op} %a : {{0}} to {{1}}", [source], [result])
    cases.add("arith.scaling_extf %a, %b : {0}, {1} to {2}", ["f4E2M1FN", "f8E8M0FNU"], ["bf16"])
    cases.add("arith.scaling_truncf %a, %b : {0}, {1} to {2}", ["f32", "f8E8M0FNU"], ["f8E5M2"])
    cases.add("arith.scaling_extf %a, %b : {0}, {1} to {2}", ["f8E5M2", "f32"], ["f32"])
    cases.check(target())


@pytest.mark.first_tier("portable")
@TARGETS
def test_float_arithmetic_rounds_once(target):
    cases = Cases()
    for type in "f32", "f16", "bf16", "f8E4M3FN":
        for op in [
            "addf",
            "subf",
            "mulf",
            "divf",
            "remf",
            "minimumf",
            "maximumf",
            "minnumf",
            "maxnumf",
        ]:
            cases.add(f"arith.{op} %a, %b : {{0}}", [type] * 2, [type])
        for op in ["absf", "ceil", "floor", "round", "roundeven", "trunc", "sqrt"]:
            cases.add(f"math.{op} %a : {{0}}", [type], [type])
        for op in ["isnan", "isinf", "isnormal", "isfinite"]:
            cases.add(f"math.{op} %a : {{0}}", [type], ["i1"])
        cases.add("arith.negf %a : {0}", [type], [type])
        cases.add("math.copysign %a, %b : {0}", [type] * 2, [type])
        cases.add("math.fma %a, %b, %c : {0}", [type] * 3, [type])
    for predicate in CMPF_PREDICATES:
        cases.add(f"arith.cmpf {predicate}, %a, %b : {{0}}", ["f8E5M2"] * 2, ["i1"])
    cases.check(target())


def test_the_c_librarys_functions():
    cases = Cases()
    names = "cbrt rsqrt erf erfc exp exp2 expm1 log log10 log1p log2 cos sin tan cosh sinh tanh"
    for type, tolerance in ("f64", 1e-14), ("f32", 1e-6), ("f16", 1e-3):
        x, y = cases.rng.uniform(-2, 2, (2, COUNT)).astype(kind_of(TYPES[type]).dtype)
        for op in *names.split(), "acos", "asin", "atan", "acosh", "asinh", "atanh":
            cases.add(f"math.{op} %a : {{0}}", [type], [type], [x], tolerance)
        for op in "atan2", "powf":
            cases.add(f"math.{op} %a, %b : {{0}}", [type] * 2, [type], [x, y], tolerance)
        cases.add("math.sincos %a : {0}", [type], [type] * 2, [x], tolerance)
        cases.add("math.clampf %a to [%b, %c] : {0}", [type] * 3, [type], [x, -abs(y), abs(y)])
        powers = cases.rng.integers(-3, 4, COUNT, np.int8)
        cases.add("math.fpowi %a, %b : {0}, {1}", [type, "i8"], [type], [x, powers], tolerance)
    cases.check()
