"""Which verdict each kind of mismatch gets, and what is said about it."""

import pytest

import tilewright as tw

from support.checking import (
    ADD,
    LEFT_SUM,
    OPAQUE,
    RIGHT_SUM,
    SUBTRACT,
    UNREADABLE,
    expect,
    function,
    mutated,
    touched,
)

IDENTITY = "func.func @f(%a: f32) -> f32 {\n  return %a : f32\n}"


def test_a_difference_is_shown_on_a_small_input():
    verdict = expect("differs", ADD, SUBTRACT)
    assert str(verdict).splitlines()[1:] == [
        "  result #0 is 1.0 before, and -1.0 after",
        "  input:",
        "    %arg0 = 0.0 : f32",
        "    %arg1 = 1.0 : f32",
    ]


def test_same_says_how_many_trials_ran():
    assert expect("same", ADD, mutated(ADD, "%a, %b :", "%b, %a :"), trials=20).trials in range(
        15, 21
    )
    constant = function("() -> i32", "%r = arith.constant 1 : i32")
    expect("same", constant, constant, "(1 trial)")


def test_a_seed_fixes_the_report():
    reports = [str(tw.check(LEFT_SUM, RIGHT_SUM, seed=seed)) for seed in (1, 1, 2)]
    assert reports[0] == reports[1] != reports[2]


@pytest.mark.parametrize("type", ["f64", "f32", "f16", "bf16", "f8E5M2", "f8E4M3FN"])
def test_reassociation_is_rounding(type):
    before, after = (text.replace("f32", f"vector<32x{type}>") for text in (LEFT_SUM, RIGHT_SUM))
    expect("rounding", before, after)


def test_a_reciprocal_is_rounding():
    before = function(
        "(%a: f32) -> f32", "%c = arith.constant 3.0 : f32", "%r = arith.divf %a, %c : f32"
    )
    expect("rounding", before, mutated(mutated(before, "divf", "mulf"), "3.0", "0.333333343"))


def test_an_error_below_any_fixed_tolerance_differs():
    before = function(
        "(%a: f32) -> f32", "%c = arith.constant 2.0 : f32", "%r = arith.mulf %a, %c : f32"
    )
    expect("differs", before, mutated(before, "2.0", "2.00000024"))


def test_an_error_in_a_result_that_is_never_exact_differs():
    before = function(
        "(%a: f32) -> f32",
        "%c = arith.constant 0.1 : f32",
        "%s = arith.addf %a, %c : f32",
        "%r = math.exp %s : f32",
    )
    expect("differs", before, mutated(before, "0.1", "0.1001"), "rounding can explain")


def test_the_sign_of_zero_is_rounding():
    before = function(
        "(%a: f32) -> f32", "%z = arith.constant 0.0 : f32", "%r = arith.addf %a, %z : f32"
    )
    expect("rounding", before, IDENTITY, "0.0 before, and -0.0 after")


def test_all_nans_are_alike():
    before = function("() -> f32", "%r = arith.constant 0x7FC00000 : f32")
    expect("same", before, mutated(before, "0x7FC00000", "0xFFC00001"))


def test_a_branch_on_a_rounded_value_hides_no_difference():
    before = function(
        "(%a: f32, %b: f32) -> f32",
        "%c = arith.constant 0.1 : f32",
        "%s = arith.addf %a, %c : f32",
        "%e = math.exp %s : f32",
        "%k = arith.cmpf ogt, %e, %b : f32",
        "%r = scf.if %k -> f32 { scf.yield %a : f32 } else { scf.yield %b : f32 }",
    )
    expect("same", before, before)
    expect("differs", before, mutated(before, "yield %a", "yield %c"))
    assert tw.check(before, mutated(before, "ogt", "olt")).kind in ("differs", "undecided")


HALF_POISON = function(
    "(%a: f32) -> vector<2xf32>",
    "%p = ub.poison : vector<2xf32>",
    "%r = vector.insert %a, %p[0] : f32 into vector<2xf32>",
)
SPLAT = function("(%a: f32) -> vector<2xf32>", "%r = vector.broadcast %a : f32 to vector<2xf32>")


def test_what_is_undefined_before_may_be_anything_after():
    expect("same", HALF_POISON, SPLAT)
    expect("differs", SPLAT, HALF_POISON, "result #0[1]", "undefined after")


def test_undefined_behaviour_only_after_differs():
    before = function("(%a: i32, %b: i32) -> i32", "%r = arith.addi %a, %b : i32")
    after = mutated(before, "%r =", "%q = arith.divui %a, %b : i32\n %r =")
    assert expect("same", after, before).trials
    expect(
        "differs", before, mutated(before, "%b : i32", "%b overflow<nsw> : i32"), "undefined after"
    )
    load = function("(%m: memref<4xi8>, %i: index) -> i8", "%r = memref.load %m[%i] : memref<4xi8>")
    stray = "%c = arith.constant 4 : index\n%x = memref.load %m[%c] : memref<4xi8>\n%r ="
    expect("differs", load, mutated(load, "%r =", stray), "AFTER is undefined: <after>:3: out of")


ALWAYS_OUTSIDE = function(
    "(%m: memref<4xf32>) -> f32",
    "%i = arith.constant 4 : index",
    "%r = memref.load %m[%i] : memref<4xf32>",
)
POISON = function("(%a: f32) -> f32", "%r = ub.poison : f32")
DECLARED = "func.func private @g()\n" + function("()", "func.call @g() : () -> ()")
FOREVER = function(
    "(%a: f32) -> f32", "cf.br ^loop\n^loop:\ncf.br ^loop\n^end:", "%r = arith.negf %a : f32"
)
HUGE = function("(%m: memref<1000000x1000000xf32>)", "gpu.barrier")


@pytest.mark.parametrize(
    ("before", "after", "phrase"),
    [
        ("", "", "no function"),
        ("func.func private @g()", "func.func private @g()", "no function"),
        (ADD, "", "AFTER does not define it"),
        (ADD, ADD + mutated(ADD, "@f", "@g"), "BEFORE does not define it"),
        (ADD, ADD.replace("f32", "f64"), "signature has changed"),
        (function("(%a: f32)"), OPAQUE, "<after>:2: the interpreter has no meaning for test.use"),
        (ADD, mutated(ADD, "arith.addf", "tosa.add"), "no meaning for tosa.add"),
        (function("()"), DECLARED, "no meaning for @g"),
        (ALWAYS_OUTSIDE, touched(ALWAYS_OUTSIDE), "too few valid trials"),
        (POISON, IDENTITY, "depends on poison"),
        (FOREVER, touched(FOREVER), "limit of 1000 steps"),
        (IDENTITY, FOREVER, "BEFORE ends where AFTER does not"),
        (HUGE, touched(HUGE), "memory limit"),
        (ADD, ADD + '"test.launch"() : () -> ()', "not in a function"),
    ],
)
def test_undecided(before, after, phrase):
    expect("undecided", before, after, phrase, max_steps=1000)


@pytest.mark.parametrize("text", [ALWAYS_OUTSIDE, FOREVER, HUGE])
def test_a_function_that_cannot_be_tried_is_the_same_if_it_is_unchanged(text):
    expect("same", text, text, "it is unchanged", max_steps=1000)


def test_a_function_has_changed_if_what_it_uses_has():
    before = "memref.global constant @g : memref<f32> = dense<0.0>\n" + mutated(
        ALWAYS_OUTSIDE, "%i =", "%g = memref.get_global @g : memref<f32>\n%i ="
    )
    expect("undecided", before, mutated(before, "0.0", "-0.0"), "@f: undecided")


def test_the_gravest_function_decides():
    opaque = mutated(UNREADABLE, "@f", "@g")
    expect("differs", ADD + opaque, SUBTRACT + opaque, "@f: differs", "@g: undecided")
    expect("undecided", LEFT_SUM + opaque, RIGHT_SUM + opaque, "@f: rounding")


def test_functions_in_nested_modules_count():
    before, after = (
        f"module {{ module @a {{ {ADD} }} module {{ {f} }} }}" for f in (ADD, SUBTRACT)
    )
    expect("differs", before, after, "@a::@f: same", "#1::@f: differs")


def guarded(condition, value):
    return function(
        "(%x: i64) -> i64",
        "%key = arith.constant 123456789123 : i64",
        "%two = arith.constant 2 : i64",
        "%square = math.ipowi %x, %two : i64",  # of which the solver has no model
        f"%k = arith.cmpi eq, {condition} : i64",
        f"%r = scf.if %k -> i64 {{ %v = arith.constant {value} : i64\n scf.yield %v : i64 }}",
        "else { scf.yield %x : i64 }",
    )


def test_a_branch_on_a_constant_of_the_program_is_reached():
    expect("differs", guarded("%x, %key", 1), guarded("%x, %key", 2), "123456789123")


def test_changed_code_that_never_ran_is_not_the_same():
    before = guarded("%square, %key", 1)
    expect("undecided", before, guarded("%square, %key", 2), "no valid trial reached")
    expect("undecided", before, mutated(before, "%square, %key", "%key, %square"))
    expect("same", before, before)


def test_code_behind_a_constant_condition_need_not_run():
    before = mutated(guarded("%key, %key", 1), "cmpi eq", "cmpi ne")
    expect("same", before, "func.func @f(%x: i64) -> i64 { return %x : i64 }")


def test_an_outlined_function_is_checked_through_its_caller():
    caller = function("(%a: f32, %b: f32) -> f32", "%r = func.call @g(%a, %b) : (f32, f32) -> f32")
    expect("same", ADD, caller + mutated(ADD, "@f", "private @g"))
    expect("differs", ADD, caller + mutated(SUBTRACT, "@f", "private @g"))


def test_globals_are_compared():
    before = "memref.global @g : memref<f32> = dense<1.0>\n" + function(
        "(%a: f32)",
        "%m = memref.get_global @g : memref<f32>",
        "memref.store %a, %m[] : memref<f32>",
    )
    after = "memref.global @g : memref<f32> = dense<1.0>\n" + function("(%a: f32)")
    expect("differs", before, after, "@g is 0.0 before, and 1.0 after")
    expect("differs", after, before, "@g is 1.0 before, and 0.0 after")


def test_a_write_between_the_rows_of_a_view_differs():
    type = "memref<2x2xi8, strided<[4, 1]>>"
    after = function(
        f"(%m: {type}, %v: i8)",
        f"%g = memref.reinterpret_cast %m to offset: [2], sizes: [], strides: [] : {type}",
        "  to memref<i8, strided<[], offset: 2>>",
        "memref.store %v, %g[] : memref<i8, strided<[], offset: 2>>",
    )
    expect("differs", function(f"(%m: {type}, %v: i8)"), after, "outside its view, at element 2")


def test_a_returned_copy_is_not_the_argument():
    before = "func.func @f(%m: memref<4xf32>) -> memref<4xf32> { return %m : memref<4xf32> }"
    after = function(
        "(%m: memref<4xf32>) -> memref<4xf32>",
        "%r = memref.alloc() : memref<4xf32>",
        "memref.copy %m, %r : memref<4xf32> to memref<4xf32>",
    )
    expect("differs", before, after, "a view of %arg0 before, and memory of its own after")
    expect("same", after, after)
    expect("differs", after, after.replace("alloc()", "alloca()"), "freed only in AFTER")


def test_printed_output_is_compared():
    def printing(text):
        return (
            text.replace(") -> f32", ")")
            .replace("return %r", "vector.print %r")
            .replace("}", "return }")
        )

    expect("differs", printing(ADD), printing(SUBTRACT), "line 1 of the output is '1' before")
    assert tw.check(printing(LEFT_SUM), printing(RIGHT_SUM)).kind in ("same", "rounding")
    hello = function("()", 'vector.print str "hello 1"')
    expect("differs", hello, mutated(hello, "1", "2"))
    expect("differs", hello, function("()"), "missing after")


@pytest.mark.parametrize(
    ("arguments", "options", "phrase"),
    [
        ((ADD, b""), {}, "must be MLIR text"),
        ((ADD, "junk"), {}, "<after>:1:1: error"),
        ((mutated(ADD, "addf", "adf"), ADD), {}, "<before>:2:8: error"),
        ((ADD, ADD), {"trials": 0}, "trials must be"),
        ((ADD, ADD), {"seed": -1}, "seed must be"),
        ((ADD, ADD), {"max_steps": "many"}, "max_steps must be"),
    ],
)
def test_bad_input(arguments, options, phrase):
    with pytest.raises(tw.Error, match=phrase):
        tw.check(*arguments, **options)


def test_a_loop_whose_order_matters_may_not_become_parallel():
    serial = function(
        "(%m: memref<8xi32>)",
        "affine.for %i = 1 to 8 {",
        "%x = affine.load %m[%i - 1] : memref<8xi32>",
        "%y = arith.addi %x, %x : i32",
        "affine.store %y, %m[%i] : memref<8xi32> }",
    )
    parallel = mutated(serial, "for %i = 1 to 8", "parallel (%i) = (1) to (8)")
    expect("differs", serial, parallel, "backwards")
    expect("same", parallel, parallel)
    expect("same", parallel, serial)
    expect("same", *(mutated(text, "%i - 1", "%i") for text in (serial, parallel)))


def test_a_lost_barrier_is_not_called_the_same():
    before = function(
        "(%m: memref<32xi32>)",
        "%i = gpu.lane_id",
        "%x = affine.load %m[31 - symbol(%i)] : memref<32xi32>",
        "gpu.barrier",
        "memref.store %x, %m[%i] : memref<32xi32>",
    )
    expect("undecided", before, mutated(before, "gpu.barrier", ""), "fewer barriers")
    expect("same", mutated(before, "gpu.barrier", "gpu.barrier\ngpu.barrier"), before)


def test_one_negative_number_or_zero_does_not_hide_the_rest():
    def reduced(how, op):
        return function(
            "(%a: vector<64xf32>) -> f32",
            f"%b = {op} : vector<64xf32>",
            f"%r = vector.reduction <{how}>, %b : vector<64xf32> into f32",
        )

    expect("differs", reduced("add", "math.log %a"), reduced("add", "math.sqrt %a"), trials=2)
    expect("differs", reduced("mul", "math.absf %a"), reduced("mul", "arith.mulf %a, %a"))


def test_running_past_a_row_is_neither_an_alarm_nor_agreement():
    def loading(column):
        return function(
            "(%m: memref<2x4xi8>) -> vector<2xi8>",
            "%z = arith.constant 0 : index",
            f"%c = arith.constant {column} : index",
            "%r = vector.load %m[%z, %c] : memref<2x4xi8>, vector<2xi8>",
        )

    expect("undecided", loading(3), loading(4), "too few valid trials")
    expect("differs", loading(2), loading(4), "out of bounds")


def test_a_private_function_is_judged_by_its_callers():
    callee = mutated(ADD, "@f", "private @g")
    before = callee + function("(%a: f32) -> f32", "%r = call @g(%a, %a) : (f32, f32) -> f32")
    inlined = function("(%a: f32) -> f32", "%r = arith.addf %a, %a : f32")
    expect("same", before, inlined, "@g: same")
    expect("differs", before, mutated(inlined, "addf", "mulf"))
    expect("undecided", before, mutated(before, "addf %a, %b", "addf %a, %a"), "fit it to its")
    expect("differs", callee, mutated(callee, "addf", "mulf"))
    expect("same", callee + inlined, inlined, "private and unused")


def test_sizes_that_must_fit_other_numbers_are_found():
    before = function(
        "(%t: tensor<?x?xi8>, %u: tensor<?xi8>) -> tensor<?x?xi8>",
        "%c = tensor.cast %u : tensor<?xi8> to tensor<17xi8>",
        "%r = tensor.insert_slice %c into %t[40, 423] [17, 1] [1, 1]",
        ": tensor<17xi8> into tensor<?x?xi8>",
    )
    expect("differs", before, mutated(before, "423", "422"))
