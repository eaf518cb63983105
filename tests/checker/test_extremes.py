"""Sizes past the programs' constants, small domains, and large nests of loops."""

import numpy as np
import pytest

from tilewright.checker.execution import Run, Version
from tilewright.checker.functions import symbols
from tilewright.checker.inputs import Inputs, Memory
from tilewright.checker.reading import check_sources
from tilewright.checker.trials import Plan
from tilewright.interpreter.core.lockstep import Body
from tilewright.ir.diagnostics import Source

from support.checking import function, mutated, touched
from support.ir import read, upstream


def tried(before, after):
    """Without the solver."""
    (finding,) = check_sources(Source("a", before), Source("b", after), Plan(prove=False))
    return finding


COPY = function(
    "(%a: memref<?x?xi32>, %b: memref<?x?xi32>)",
    "%c0 = arith.constant 0 : index",
    "%c1 = arith.constant 1 : index",
    "%m = memref.dim %a, %c0 : memref<?x?xi32>",
    "%n = memref.dim %a, %c1 : memref<?x?xi32>",
    "affine.for %i = 0 to %m { affine.for %j = 0 to %n {",
    "%x = affine.load %a[%i, %j] : memref<?x?xi32>",
    "affine.store %x, %b[%i, %j] : memref<?x?xi32> } }",
)


@pytest.mark.parametrize(("size", "limit"), [("%m", 256), ("%n", 5000), ("%m", 100_000)])
def test_each_size_goes_past_each_constant(size, limit):
    after = mutated(COPY, f"to {size}", f"to min affine_map<()[s] -> (s, {limit})>()[{size}]")
    assert tried(COPY, after).kind == "differs"


@pytest.mark.parametrize("through", ["i8", "i10"])
def test_each_size_goes_past_a_narrow_type_that_its_counter_is_cast_to(through):
    lines = (
        f"%t = arith.index_cast %j : index to {through}",
        f"%k = arith.index_castui %t : {through} to index",
        "memref.store %x, %b[%i, %k]",
    )
    after = mutated(COPY, "affine.store %x, %b[%i, %j]", "\n".join(lines))
    assert tried(COPY, after).kind == "differs"


def test_a_constant_that_no_size_can_pass_is_reported():
    after = mutated(COPY, "to %m", "to min affine_map<()[s] -> (s, 16000000)>()[%m]")
    finding = tried(COPY, after)
    assert (finding.kind, "not past 16000000" in finding.reason) == ("same", True)


def one_wrong(signature, bits, cast):
    """`%r` is false, but in AFTER for one value of `%k`, which is no constant of either."""
    after = function(
        f"({signature}) -> i1",
        *cast,
        f"%three = arith.constant 3 : i{bits}",
        f"%key = arith.constant 77 : i{bits}",
        f"%t = arith.muli %k, %three : i{bits}",
        f"%r = arith.cmpi eq, %t, %key : i{bits}",
    )
    return function(f"({signature}) -> i1", "%r = arith.constant false"), after


@pytest.mark.parametrize(
    ("signature", "bits", "cast"),
    [
        ("%k: i16", 16, []),
        ("%x: bf16", 16, ["%k = arith.bitcast %x : bf16 to i16"]),
        ("%x: vector<2xi8>", 16, ["%k = llvm.bitcast %x : vector<2xi8> to i16"]),
        ("%x: f8E5M2, %other: i64", 8, ["%k = arith.bitcast %x : f8E5M2 to i8"]),
        ("%m: memref<1xi8>", 8, ["%k = affine.load %m[0] : memref<1xi8>"]),
    ],
)
def test_every_value_of_a_small_domain_is_tried(signature, bits, cast):
    assert tried(*one_wrong(signature, bits, cast)).kind == "differs"


def test_undefined_inputs_do_not_hide_the_rest_of_a_small_domain():
    parts = [f"%{n} = vector.extract %x[{i}] : i8 from vector<2xi8>" for i, n in enumerate("ab")]
    cast = ["%k = llvm.bitcast %x : vector<2xi8> to i16", *parts, "%q = arith.divui %a, %b : i8"]
    _, after = one_wrong("%x: vector<2xi8>", 16, cast)
    before = mutated(after, "return %r", "%no = arith.constant false\nreturn %no")
    assert tried(before, after).kind == "differs"


MATMUL = function(
    "(%a: memref<64x64xf32>, %b: memref<64x64xf32>, %c: memref<64x64xf32>)",
    "affine.for %i = 0 to 64 { affine.for %j = 0 to 64 { affine.for %k = 0 to 64 {",
    "%x = affine.load %a[%i, %k] : memref<64x64xf32>",
    "%y = affine.load %b[%k, %j] : memref<64x64xf32>",
    "%z = affine.load %c[%i, %j] : memref<64x64xf32>",
    "%p = arith.mulf %x, %y : f32",
    "%s = arith.addf %z, %p : f32",
    "affine.store %s, %c[%i, %j] : memref<64x64xf32> } } }",
)


@pytest.mark.exhaustive
def test_a_nest_of_64_cubed_is_judged():
    (tiled,) = upstream([MATMUL], "-affine-loop-tile=tile-size=24")
    assert tried(MATMUL, tiled).kind == "same"
    assert tried(MATMUL, mutated(MATMUL, "%k = 0 to 64", "%k = 0 to 63")).kind == "differs"
    backwards = MATMUL.replace("%i, %k]", "%i, 63 - %k]").replace("[%k,", "[63 - %k,")
    assert tried(MATMUL, backwards).kind == "rounding"


def test_a_fault_in_one_late_iteration_is_found():
    before = function(
        "(%m: memref<4000xi32>, %v: i32)",
        "affine.for %i = 0 to 4000 { affine.store %v, %m[%i] : memref<4000xi32> }",
    )
    assert tried(before, touched(before)).kind == "same"
    assert "index [4000]" in tried(before, mutated(before, "to 4000", "to 4001")).reason


def random_nest(rng):
    """Three loops, whose iterations may or may not meet in memory, or leave it."""

    def place():
        terms = [f"%{name} * {rng.choice([0, 1, 1, 6, 36])}" for name in "ijk"]
        return (
            f"%{rng.choice(['a', 'b'])}[{' + '.join(terms)} + {rng.integers(3)}] : memref<600xi32>"
        )

    lower = rng.choice(["0", "affine_map<(d) -> (d)>(%i)"])
    return function(
        "(%a: memref<600xi32>, %b: memref<600xi32>)",
        f"affine.for %i = 0 to {rng.integers(2, 8)} {{ affine.for %j = {lower} to 6 {{",
        f"affine.for %k = 0 to {rng.integers(2, 9)} step {rng.integers(1, 3)} {{",
        f"%x = affine.load {place()}",
        f"%y = affine.load {place()}",
        "%s = arith.subi %x, %y : i32",
        "%c = arith.cmpi sgt, %x, %y : i32",
        f"scf.if %c {{ affine.store %s, {place()} }}",
        f"affine.store %y, {place()} }} }} }}" if rng.random() < 0.3 else "} } }",
    )


def test_lockstep_changes_no_outcome():
    rng, spared = np.random.default_rng(0), 0
    for _ in range(120):
        text = random_nest(rng)
        table = symbols(read(text))
        entry = table["@f"]
        views = tuple(
            Memory(t, i, 0, 0, (600,), (1,)) for i, t in enumerate(entry.function_type.inputs)
        )
        inputs = Inputs(views, {i: rng.integers(-99, 99, 600, np.int32) for i in range(2)})
        serial = {r: Body([], [], 1, False) for op in entry.walk() for r in op.regions}
        ordered, together = (
            Run(Version(entry, table, 1, loops=loops), inputs, Plan().options)
            for loops in (serial, {})
        )
        assert str(ordered.error) == str(together.error), text
        for i in range(2) if ordered.error is None else ():
            assert (ordered.buffers[i].cells == together.buffers[i].cells).all(), text
        spared += together.steps < ordered.steps
    assert spared > 10


def summed(type, loops):
    return function(
        f"(%m: memref<?x{type}>) -> {type}",
        "%c0 = arith.constant 0 : index",
        f"%s0 = arith.constant 0.0 : {type}",
        f"%n = memref.dim %m, %c0 : memref<?x{type}>",
        *(
            f"%s{k} = affine.for %i = {bounds} iter_args(%t = %s0) -> {type} {{"
            f"%x = affine.load %m[%i] : memref<?x{type}>\n"
            f"%u = arith.addf %t, %x : {type}\n affine.yield %u : {type} }}"
            for k, bounds in enumerate(loops, 1)
        ),
        f"%r = arith.addf %s1, %s2 : {type}",
    )


@pytest.mark.first_tier("bf16-*")
@pytest.mark.parametrize(
    ("type", "rest", "kind"), [("bf16", "0", "differs"), ("f32", "%n", "rounding")]
)
def test_a_sum_that_changes_only_past_a_constant(type, rest, kind):
    first = "0 to min affine_map<()[s] -> (s, 1000)>()[%n]"
    before, after = summed(type, ["0 to %n", "0 to 0"]), summed(type, [first, f"1000 to {rest}"])
    assert tried(before, after).kind == kind


def test_a_dependence_through_an_unranked_memref_keeps_the_order():
    before = function(
        "(%u: memref<*xi32>)",
        "affine.for %i = 1 to 40 {",
        "%m = memref.cast %u : memref<*xi32> to memref<40xi32>",
        "%x = affine.load %m[%i - 1] : memref<40xi32>",
        "affine.store %x, %m[%i] : memref<40xi32> }",
    )
    assert tried(before, mutated(before, "%i - 1", "0")).kind == "same"


def test_a_loop_may_store_what_we_cannot_hold():
    before = function(
        "(%m: memref<40xi128>, %x: i128)",
        "affine.for %i = 0 to 40 { affine.store %x, %m[%i] : memref<40xi128> }",
    )
    assert tried(before, touched(before)).kind == "same"
