"""Unknown ops and declared functions, and text that cannot be read."""

import json
from pathlib import Path

import pytest

import tilewright as tw

from support.checking import (
    ADD,
    LEFT_SUM,
    RIGHT_SUM,
    SUBTRACT,
    UNREADABLE,
    check_command,  # noqa: F401
    expect,
    function,
    mutated,
    touched,
)

TWO_USES = function(
    "(%a: i32, %b: i32)", '"test.use"(%a) : (i32) -> ()', '"test.keep"(%b) : (i32) -> ()'
)
DOUBLED = "func.func private @get(i32) -> i32\n" + function(
    "(%a: i32) -> i32",
    "%x = func.call @get(%a) : (i32) -> i32",
    "%y = func.call @get(%a) : (i32) -> i32",
    "%r = arith.subi %x, %y : i32",
)
SHOWN = function(
    "(%a: f32) -> f32",
    "%m = memref.alloca() : memref<f32>",
    "memref.store %a, %m[] : memref<f32>",
    '"test.use"(%m) : (memref<f32>) -> ()',
    "%r = memref.load %m[] : memref<f32>",
)
IN_A_REGION = function(
    "(%a: i32)",
    '"test.scope"() ({ ^bb0(%x: i32):',
    "%s = arith.addi %x, %a : i32",
    '"test.end"(%s) : (i32) -> () }) : () -> ()',
)
BRANCHING = function(
    "(%a: i32, %b: i32) -> i32",
    '"test.choose"()[^one, ^two] : () -> ()',
    "^one: return %a : i32",
    "^two: %r = arith.addi %b, %b : i32",
)
INDEXED = function(
    "(%m: memref<8xi32>) -> i32",
    '%i = "test.source"() : () -> index',
    "%j = affine.apply affine_map<(d) -> (d mod 7)>(%i)",
    "%r = memref.load %m[%j] : memref<8xi32>",
)
HANDLES = function("(%p: !my.handle, %q: !my.handle)", '"my.close"(%p) : (!my.handle) -> ()')
IMPORTED = "memref.global @g : memref<2xi32>\n" + function(
    "() -> i32",
    "%g = memref.get_global @g : memref<2xi32>",
    "%r = affine.load %g[0] : memref<2xi32>",
    "affine.store %r, %g[1] : memref<2xi32>",
)


@pytest.mark.parametrize(
    ("before", "old", "new", "phrase"),
    [
        (TWO_USES, "(%a) :", "(%b) :", "call 1 to the outside, test.use: operand #0"),
        (TWO_USES, '"test.keep"(%b) : (i32) -> ()', "", "call 2 to the outside is test.keep"),
        (TWO_USES, "return", '"test.use"(%a) : (i32) -> ()\nreturn', "is missing before"),
        (DOUBLED, "%x, %y :", "%y, %x :", "result #0"),
        (DOUBLED, "%y = func.call @get(%a) : (i32) -> i32", "%y = arith.ori %x, %x : i32", "@get"),
        (SHOWN, "memref.store %a, %m[] : memref<f32>", "", "undefined after"),
        (SHOWN, "return %r", "return %a", "result #0"),
        (IN_A_REGION, "addi", "subi", "test.end"),
        (BRANCHING, "addi", "muli", "result #0"),
        (INDEXED, "mod 7", "mod 8", "result #0"),
        (HANDLES, '"(%p)', '"(%q)', "my.close"),
        (IMPORTED, "%g[0]", "%g[1]", "result #0"),
        (IMPORTED, "%r, %g[1]", "%r, %g[0]", "@g[1]"),
    ],
    ids=lambda value: value if len(value) < 16 else "",
)
def test_what_the_outside_sees_and_answers_is_compared(before, old, new, phrase):
    assert expect("same", before, touched(before)).trials
    expect("differs", before, mutated(before, old, new), phrase)


def test_the_order_of_calls_is_compared():
    first, use, keep, *rest = TWO_USES.splitlines()
    swapped = "\n".join([first, keep, use, *rest])
    expect("differs", TWO_USES, swapped, "is test.use at line 2 before, and test.keep at line 2")


def test_attributes_tell_ops_apart_but_a_pass_may_add_notes():
    before = mutated(TWO_USES, "(%a) :", "(%a) {k = 1} :")
    expect("same", before, mutated(before, "k = 1", "k = 1, seen"))
    expect("undecided", before, mutated(before, "k = 1", "k = 2"), "BEFORE has none like it")


def test_an_operand_may_differ_by_rounding():
    use = '"test.use"(%r) : (f32) -> ()\nreturn %a'
    texts = (mutated(text, "return %r", use) for text in (LEFT_SUM, RIGHT_SUM))
    expect("rounding", *texts, "test.use")


@pytest.mark.parametrize("name", ["tosa.identity", "test.op_with_memread", "my.lowered"])
def test_an_op_that_a_pass_may_understand_raises_no_alarm(name):
    before = function("(%a: f32) -> f32", f'%r = "{name}"(%a) : (f32) -> f32')
    after = "func.func @f(%a: f32) -> f32 { return %a : f32 }"
    expect("undecided", before, after, f"no meaning for {name}")


def test_calls_in_a_parallel_loop_have_no_order():
    before = function("()", "affine.parallel (%i) = (0) to (4) {", '"a.b"(%i) : (index) -> () }')
    after = mutated(
        before, '"a.b"(%i)', '%j = affine.apply affine_map<(d) -> (3 - d)>(%i)\n"a.b"(%j)'
    )
    expect("undecided", before, after, "order of its parallel loops")


def test_the_bounds_of_mlirs_test_values_hold():
    before = function(
        "() -> i1",
        "%x = test.with_bounds {smin = -2 : i8, smax = 5 : i8, umin = 0 : i8, umax = -1 : i8} : i8",
        "%c = arith.constant 6 : i8",
        "%r = arith.cmpi slt, %x, %c : i8",
    )
    true = function("() -> i1", "%r = arith.constant true")
    expect("same", before, true)
    expect("differs", mutated(before, "constant 6", "constant 5"), true)
    expect("differs", mutated(before, "slt", "ult"), true)


def test_made_up_results_are_saved_and_replayed(check_command):  # noqa: F811
    files = {"a": INDEXED, "b": mutated(INDEXED, "mod 7", "mod 8")}
    assert check_command("a.mlir", "b.mlir", "--save", "d.json", **files)[0] == 1
    assert check_command("--replay", "d.json")[0] == 1
    record = json.loads(Path("d.json").read_text())
    record["answers"]["least"] = record["answers"]["most"] + 1
    Path("d.json").write_text(json.dumps(record))
    status, _, error = check_command("--replay", "d.json")
    assert (status, "damaged" in error) == (2, True)


@pytest.mark.parametrize(
    "other",
    [
        mutated(UNREADABLE, "@f", "@g"),
        "func.func @g(%c: i1) { scf.if %c { %x = tosa.thing {a = {b}} : f32 }\nreturn }\n",
        '"func.func"() <{sym_name = "g", function_type = (f32) -> ()}> ({\n'
        "^bb0(%a: f32): test.use %a\nreturn }) : () -> ()\n",
        "llvm.func @g(%a: f32) {\n  llvm.return\n}\n",
        "spirv.module Logical GLSL450 {\n  spirv.func @g() { spirv.Return }\n}\n",
    ],
    ids=["op", "nested", "generic", "llvm.func", "module"],
)
def test_what_cannot_be_read_costs_only_itself(other):
    expect("differs", other + ADD, other + SUBTRACT, "@f: differs", "undecided")
    expect("undecided", ADD + other, ADD + other, "@f: same")


def test_a_caller_of_what_cannot_be_read_is_undecided_too():
    text = UNREADABLE + "func.func @g(%a: f32) { call @f(%a) : (f32) -> ()\nreturn }"
    expect("undecided", text, text, "@g: undecided", "<before>:2: the interpreter has no meaning")


def test_a_declaration_that_cannot_be_read_costs_nothing():
    expect("same", ADD, "shard.grid @grid(shape = 2x2)\n" + ADD)


def test_text_that_is_cut_short_is_still_an_error():
    with pytest.raises(tw.Error, match="expected '}'"):
        tw.check(UNREADABLE.rstrip("}\n"), ADD)


def test_made_up_integers_meet_the_constants_of_the_program():
    before = function(
        "() -> i1",
        '%n = "test.count"() : () -> i32',
        "%k = arith.constant 1000 : i32",
        "%r = arith.cmpi slt, %n, %k : i32",
    )
    expect("differs", before, mutated(before, "slt", "sle"))


def test_made_up_sizes_are_not_all_equal():
    before = function(
        "() -> index",
        '%t = "test.source"() : () -> tensor<?x?xf32>',
        "%axis = arith.constant 0 : index",
        "%r = tensor.dim %t, %axis : tensor<?x?xf32>",
    )
    expect("differs", before, mutated(before, "constant 0", "constant 1"))


def test_a_math_op_may_become_a_call_to_a_function_that_was_declared():
    before = "func.func private @sinf(f32) -> f32\n"
    before += function("(%x: f32) -> f32", "%r = math.sin %x : f32")
    after = mutated(before, "math.sin %x : f32", "func.call @sinf(%x) : (f32) -> f32")
    expect("undecided", before, after, "a library")


def test_an_unused_address_may_be_dropped():
    unused = "%p = memref.extract_aligned_pointer_as_index %a : memref<f32> -> index"
    used = "%r = memref.extract_aligned_pointer_as_index %b : memref<f32> -> index"
    before = function("(%a: memref<f32>, %b: memref<f32>) -> index", unused, used)
    expect("undecided", before, mutated(before, unused, ""), "addresses are made up")


def around_a_call(visibility, *body):
    head = f"memref.global {visibility} @g : memref<i32> = dense<0>\nfunc.func private @ext()\n"
    return head + function("(%x: i32) -> i32", "%g = memref.get_global @g : memref<i32>", *body)


@pytest.mark.parametrize("visibility, kind", [('"public"', "differs"), ('"private"', "same")])
def test_the_outside_reads_and_writes_public_globals(visibility, kind):
    call, store = "func.call @ext() : () -> ()", "memref.store %x, %g[] : memref<i32>"
    load = "%r = memref.load %g[] : memref<i32>"
    for before, after in [
        ((call, load), (load, call)),
        ((store, call, store, load), (call, store, load)),
    ]:
        pair = (around_a_call(visibility, *body) for body in (before, after))
        assert tw.check(*pair).kind == kind


@pytest.mark.parametrize("promise, kind", [("", "differs"), ("{llvm.readonly}", "same")])
def test_a_read_only_argument_is_not_overwritten(promise, kind):
    call, load = "func.call @ext(%m) : (memref<i32>) -> ()", "%r = memref.load %m[] : memref<i32>"
    head = f"func.func private @ext(memref<i32> {promise})\n"
    pair = (head + function("(%m: memref<i32>) -> i32", *b) for b in [(call, load), (load, call)])
    assert tw.check(*pair).kind == kind
