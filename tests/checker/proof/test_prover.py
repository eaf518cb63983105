"""What is proved, what is only bounded, and what the solver finds that trials miss."""

import json
import pickle
import sys

import pytest

import tilewright as tw

from support.checking import ADD, OPAQUE, check_command, expect, function, mutated  # noqa: F401
from support.oracles import run
from support.proving import solver_alone, trials_alone

C = [f"%c{n} = arith.constant {n} : index" for n in range(3)]
ROW, PLANE = "memref<?xi32>", "memref<?x?xf32, strided<[?, ?], offset: ?>>"
TENSOR = "tensor<?xf32>"


def scalar(*lines):
    return function("(%x: i32, %y: i32) -> i32", *lines)


def rare(value, type="i32"):
    """`%rare` is the value, unless three times that is 3003. No constant leads a trial there."""
    return [
        f"%three = arith.constant 3 : {type}",
        f"%key = arith.constant 3003 : {type}",
        f"%triple = arith.muli {value}, %three : {type}",
        f"%is = arith.cmpi eq, %triple, %key : {type}",
        f"%rare = arith.select %is, %three, {value} : {type}",
    ]


def each_element(*lines, loop="scf.for %i = %c0 to %n step %c1", stored="%x"):
    return function(
        f"(%a: {ROW}, %b: {ROW})",
        *C,
        f"%n = memref.dim %a, %c0 : {ROW}",
        f"{loop} {{",
        f"%x = memref.load %a[%i] : {ROW}",
        *lines,
        f"memref.store {stored}, %b[%i] : {ROW}",
        "}",
    )


DOUBLED = "%y = arith.addi %x, %x : i32"
SHIFTED = "%one = arith.constant 1 : i32", "%y = arith.shli %x, %one : i32"
PARALLEL = "scf.parallel (%i) = (%c0) to (%n) step (%c1)"
COUNTER = 'memref.global "private" @g : memref<i32> = dense<0>\n'
GLOBAL = "%g = memref.get_global @g : memref<i32>", "%r = memref.load %g[] : memref<i32>"

# BEFORE, AFTER, and an edit that makes AFTER wrong.
PAIRS = {
    "bits": (
        scalar("%r = arith.addi %x, %y : i32"),
        scalar(
            "%o = arith.ori %x, %y : i32",
            "%a = arith.andi %x, %y : i32",
            "%r = arith.addi %o, %a : i32",
        ),
        ("andi", "xori"),
    ),
    "poison may become anything": (
        scalar("%s = arith.addi %x, %y overflow<nsw> : i32", "%r = arith.maxsi %s, %s : i32"),
        scalar("%r = arith.addi %y, %x : i32"),
        ("%y, %x :", "%y, %x overflow<nuw> :"),
    ),
    "undefined behaviour may go": (
        scalar("%q = arith.divui %x, %y : i32", "%r = arith.addi %x, %x : i32"),
        scalar("%q = arith.remui %y, %y : i32", "%r = arith.addi %x, %x : i32"),
        ("remui %y, %y", "remui %y, %x"),
    ),
    "unstructured branches": (
        scalar("%r = arith.maxsi %x, %y : i32"),
        scalar(
            "%k = arith.cmpi slt, %x, %y : i32",
            "cf.cond_br %k, ^end(%y : i32), ^end(%x : i32)",
            "^end(%r: i32):",
        ),
        ("slt", "ult"),
    ),
    "any sizes and strides": (
        function(
            f"(%m: {PLANE}, %i: index, %j: index) -> f32",
            f"%t = memref.transpose %m (i, j) -> (j, i) : {PLANE} to {PLANE}",
            f"%r = memref.load %t[%i, %j] : {PLANE}",
        ),
        function(
            f"(%m: {PLANE}, %i: index, %j: index) -> f32", f"%r = memref.load %m[%j, %i] : {PLANE}"
        ),
        ("[%j, %i]", "[%i, %j]"),
    ),
    "padding as a mask": (
        function(
            f"(%m: {ROW}, %pad: i32) -> vector<4xi32>",
            *C,
            f"%r = vector.transfer_read %m[%c1], %pad : {ROW}, vector<4xi32>",
        ),
        function(
            f"(%m: {ROW}, %pad: i32) -> vector<4xi32>",
            *C,
            f"%n = memref.dim %m, %c0 : {ROW}",
            "%left = arith.subi %n, %c1 : index",
            "%k = vector.create_mask %left : vector<4xi1>",
            "%p = vector.broadcast %pad : i32 to vector<4xi32>",
            f"%r = vector.maskedload %m[%c1], %k, %p : {ROW}, vector<4xi1>, vector<4xi32>",
            "  into vector<4xi32>",
        ),
        ("%n, %c1", "%n, %c2"),
    ),
    "tensors of any size": (
        function(
            f"(%t: {TENSOR}, %o: index, %n: index, %i: index) -> f32",
            f"%s = tensor.extract_slice %t[%o] [%n] [2] : {TENSOR} to {TENSOR}",
            f"%r = tensor.extract %s[%i] : {TENSOR}",
        ),
        function(
            f"(%t: {TENSOR}, %o: index, %n: index, %i: index) -> f32",
            "%j = affine.apply affine_map<(o, i) -> (o + i * 2)>(%o, %i)",
            f"%r = tensor.extract %t[%j] : {TENSOR}",
        ),
        ("i * 2", "i"),
    ),
    "a gather": (
        function(
            "(%t: tensor<2x3xi8>, %i: vector<1xindex>, %p: vector<1xi8>) -> i8",
            *C,
            "%k = arith.constant dense<true> : vector<1xi1>",
            "%v = vector.gather %t[%c1, %c0] [%i], %k, %p",
            "  : tensor<2x3xi8>, vector<1xindex>, vector<1xi1>, vector<1xi8> into vector<1xi8>",
            "%r = vector.extract %v[0] : i8 from vector<1xi8>",
        ),
        function(
            "(%t: tensor<2x3xi8>, %i: vector<1xindex>, %p: vector<1xi8>) -> i8",
            "%flat = tensor.collapse_shape %t [[0, 1]] : tensor<2x3xi8> into tensor<6xi8>",
            "%j = vector.extract %i[0] : index from vector<1xindex>",
            "%at = affine.apply affine_map<(j) -> (j + 3)>(%j)",
            "%r = tensor.extract %flat[%at] : tensor<6xi8>",
        ),
        ("j + 3", "j + 2"),
    ),
    "floats as unknown functions": (
        function(
            "(%v: vector<2xf32>) -> f32",
            "%e = math.exp %v : vector<2xf32>",
            "%r = vector.extract %e[1] : f32 from vector<2xf32>",
        ),
        function(
            "(%v: vector<2xf32>) -> f32",
            "%x = vector.extract %v[1] : f32 from vector<2xf32>",
            "%r = math.exp %x : f32",
        ),
        ("math.exp", "math.sin"),
    ),
    "a loop of any length": (
        each_element(DOUBLED, stored="%y"),
        each_element(*SHIFTED, stored="%y"),
        ("constant 1 : i32", "constant 2 : i32"),
    ),
    "a parallel loop": (
        each_element(DOUBLED, stored="%y", loop=PARALLEL),
        each_element(*SHIFTED, stored="%y", loop=PARALLEL),
        ("(%c0) to", "(%c1) to"),
    ),
    "memory of its own": (
        scalar(
            "%m = memref.alloc() : memref<i32>",
            "memref.store %x, %m[] : memref<i32>",
            "%r = memref.load %m[] : memref<i32>",
            "memref.dealloc %m : memref<i32>",
        ),
        scalar(
            "%m = memref.alloca() : memref<i32>",
            "memref.store %x, %m[] : memref<i32>",
            "%r = memref.load %m[] : memref<i32>",
        ),
        ("memref.store %x, %m[] : memref<i32>", ""),
    ),
    "a global": (
        COUNTER + scalar(*GLOBAL, *["memref.store %x, %g[] : memref<i32>"] * 2),
        COUNTER + scalar(*GLOBAL, "memref.store %x, %g[] : memref<i32>"),
        ("store %x", "store %y"),
    ),
    "a returned view": (
        function(
            "(%m: memref<8xi32>) -> memref<2xi32, strided<[1], offset: ?>>",
            "%o = arith.constant 3 : index",
            "%r = memref.subview %m[%o] [2] [1] : memref<8xi32>",
            "  to memref<2xi32, strided<[1], offset: ?>>",
        ),
    )
    * 2
    + (("constant 3", "constant 4"),),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_right_rewrite_is_proved_and_a_wrong_one_refuted(name):
    before, after, edit = PAIRS[name]
    assert expect("same", before, after, ", proved", trials=4).proved
    assert solver_alone(before, mutated(after, *edit)).kind == "differs"


@pytest.mark.parametrize(
    ("before", "after", "phrase"),
    [
        (
            scalar("%r = arith.addi %x, %y : i32"),
            scalar(*rare("%x"), "%r = arith.addi %rare, %y : i32"),
            "%arg0 = 1001",
        ),
        (each_element(), each_element(*rare("%x"), stored="%rare"), "is 1001 before, and 3 after"),
    ],
    ids=["an argument", "in memory, in a loop"],
)
def test_the_solver_finds_what_trials_miss(before, after, phrase, check_command):  # noqa: F811
    assert trials_alone(before, after, trials=8).kind == "same"
    assert not expect("differs", before, after, phrase, trials=8).proved
    assert check_command("a.mlir", "b.mlir", "--save", "bug.json", a=before, b=after)[0] == 1
    status, out, _ = check_command("--replay", "bug.json")
    assert status == 1 and "differs" in out


SCALABLE = function(
    "(%v: vector<[2]xi8>) -> vector<[2]xi8>", "%r = arith.xori %v, %v : vector<[2]xi8>"
)
COPY = function(f"(%a: {ROW}, %b: {ROW})", f"memref.copy %a, %b : {ROW} to {ROW}")
LATE = "%late = arith.constant 1000003 : index", "%end = arith.minsi %n, %late : index"


def affine(expression):
    map = f"affine_map<(i) -> ({expression})>"
    return function("(%i: index) -> index", f"%r = affine.apply {map}(%i)")


@pytest.mark.parametrize(
    ("before", "after", "bound"),
    [
        (
            each_element(),
            each_element(loop=f"{LATE[0]}\n{LATE[1]}\nscf.for %i = %c0 to %end step %c1"),
            "no loop of variable length takes over 4 trips",
        ),
        (COPY, each_element(), "each dynamic size is 3"),
        (SCALABLE, mutated(SCALABLE, "xori", "subi"), "vscale is 1, 2, 4, 8 or 16"),
        (
            function(
                "(%i: index) -> index",
                "%j = affine.apply affine_map<(i) -> (i * 3)>(%i)",
                "%r = affine.apply affine_map<(j) -> (j floordiv 3)>(%j)",
            ),
            affine("i"),
            "inputs are ordinary",
        ),
    ],
    ids=["trips", "sizes", "vscale", "overflow"],
)
def test_a_bound_is_stated_and_is_no_proof(before, after, bound):
    found = solver_alone(before, after)
    assert found.kind == "same" and not found.proved
    assert f"proved only where {bound}" in str(found)


def test_a_loop_that_cannot_pass_the_bound_is_proved():
    def summed(step, *lines):
        return function(
            "(%n: index) -> index",
            *C,
            "%end = arith.andi %n, %c2 : index",
            f"%r = scf.for %i = %c0 to %end step {step} iter_args(%s = %c0) -> index {{",
            f"%t = arith.addi %s, {step} : index",
            "scf.yield %t : index }",
        )

    assert solver_alone(summed("%c1"), summed("%c2")).proved


ONE = function("(%a: f32) -> f32", "%k = arith.constant 1.0 : f32", "%r = arith.mulf %a, %k : f32")
NEGATED = function("(%a: f32) -> f32", "%n = arith.negf %a : f32", "%r = arith.negf %n : f32")
SWAPPED = [
    function(
        "(%a: memref<i32>, %b: memref<i32>, %x: i32, %y: i32)",
        *[f"memref.store %{v}, %{m}[] : memref<i32>" for v, m in ("xa", "yb")][::order],
    )
    for order in (1, -1)
]
STORE = "memref.store %x, %a[] : memref<i32>"
AROUND_GLOBAL = [
    COUNTER + function("(%a: memref<i32>, %x: i32) -> i32", *lines)
    for lines in ((STORE, *GLOBAL), (*GLOBAL, STORE))
]
STORED = function("(%a: memref<i32>, %x: i32)", STORE)
ASSUMED = "%b = memref.assume_alignment %a, 64 : memref<i32>\nmemref.store %x, %b"
ASSERTING = function("(%c: i1)", 'cf.assert %c, "bad"')
COPIED = mutated(COUNTER, '" @', '" constant @') + function(
    "() -> memref<i32>",
    GLOBAL[0],
    "%r = memref.alloc() : memref<i32>",
    "memref.copy %g, %r : memref<i32> to memref<i32>",
)


@pytest.mark.parametrize(
    ("before", "after", "options", "reason"),
    [
        (ONE, NEGATED, {}, "the interpreter does not show"),
        (OPAQUE, OPAQUE, {}, "no model of test.use"),
        (*SWAPPED, {"alias": True}, "arguments that overlap"),
        (each_element(), each_element(loop=PARALLEL), {}, "AFTER has parallel loops"),
        (*AROUND_GLOBAL, {"alias": True}, "arguments that overlap"),
        (STORED, mutated(STORED, "memref.store %x, %a", ASSUMED), {}, "an alignment"),
        (STORED, mutated(STORED, "%a[]", "%a[] {alignment = 64}"), {}, "an alignment"),
        (COPIED, mutated(COPIED, "return %r", "return %g"), {}, "the interpreter does not show"),
        (ASSERTING, function("(%c: i1)"), {}, "lacks an assertion"),
    ],
    ids=[
        *("a law of floats", "an unknown op", "aliases", "a loop made parallel"),
        *("an argument that is a global", "an assumed alignment", "an aligned store"),
        *("a constant in place of its copy", "a lost assertion"),
    ],
)
def test_what_is_not_modelled_is_not_proved(before, after, options, reason):
    found = solver_alone(before, after, **options)
    assert (found.kind, found.proved, found.bound) == ("same", False, None)
    assert reason in found.unproved


def test_a_proof_settles_code_that_no_trial_reaches():
    def guarded(value):
        return scalar(
            "%key = arith.constant 3 : i32",  # no square leaves 3 when divided by 4
            "%square = arith.muli %x, %x : i32",
            "%k = arith.cmpi eq, %square, %key : i32",
            f"%r = scf.if %k -> i32 {{ scf.yield {value} : i32 }} else {{ scf.yield %x : i32 }}",
        )

    assert trials_alone(guarded("%y"), guarded("%key")).kind == "undecided"
    assert expect("same", guarded("%y"), guarded("%key")).proved


def test_a_function_that_is_never_defined_is_not_proved():
    def divided(name):
        lines = "%z = arith.subi %y, %y : i32", f"%r = arith.{name} %x, %z : i32"
        return scalar(*lines)

    assert not expect("undecided", divided("divui"), divided("remui")).proved


def test_a_verdict_is_proved_only_if_each_function_is():
    verdict = tw.check(ADD, ADD)
    assert verdict.proved and pickle.loads(pickle.dumps(verdict)).proved
    before, after = (ADD + mutated(each, "@f", "@g") for each in (ONE, NEGATED))
    assert not expect("same", before, after, "proved").proved


def test_the_command_reports_proofs_and_bounds(check_command):  # noqa: F811
    files = {"a": ADD + mutated(SCALABLE, "@f", "@g") + mutated(ONE, "@f", "@h")}
    files["b"] = ADD + mutated(SCALABLE, "@f", "@g") + mutated(NEGATED, "@f", "@h")
    status, out, _ = check_command("a.mlir", "b.mlir", **files)
    assert status == 0 and "proved only where vscale" in out
    assert out.endswith("1 proved for all inputs, 2 only tested.\n")
    results = json.loads(check_command("a.mlir", "b.mlir", "--json")[1])["results"]
    found = [(each["proved"], bool(each["bound"]), bool(each["unproved"])) for each in results]
    assert found == [(True, False, False), (False, True, False), (False, False, True)]


def test_z3_and_dialects_are_imported_only_when_needed():
    proved = f"tw.check({ADD!r}, {ADD!r}).proved"
    script = f"import sys, tilewright as tw; assert {proved}; print(*sys.modules)"
    loaded = run(sys.executable, "-c", script).split()
    assert "z3" not in loaded and "tilewright.dialects.amdgpu" not in loaded
