import pytest

from support.ir import assert_round_trips, expect_rejected
from support.snippets import assert_both_reject

ONE = "arith.constant 1 : i32"
USE = '"my.use"(%x) : (i32) -> ()'


def function(*lines):
    return "\n".join(["func.func @f(%c: i1) {", *lines, "}"])


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (function(USE, f"%x = {ONE}", "return"), 2, "does not dominate"),
        (function("%x = arith.addi %x, %x : i32", "return"), 2, "does not dominate"),
        (
            function(
                "cf.cond_br %c, ^a, ^b", f"^a: %x = {ONE}", "cf.br ^b", f"^b: {USE}", "return"
            ),
            5,
            "does not dominate",
        ),
        (function(USE, f"scf.if %c {{ %x = {ONE} }}", "return"), 2, "does not dominate"),
        (f"%x = {ONE}\n" + function(USE, "return"), 3, "defined outside the region"),
        (function("return") + "\n" + function("return"), 4, "redefinition of symbol named 'f'"),
        (function(f"%x = {ONE}"), 2, "no terminator"),
        (function("cf.br ^a", "^a:"), 1, "empty block"),
        (function("return", "return"), 2, "must be the last"),
        (function('"my.br"()[^a] : () -> ()', "return", "^a: return"), 2, "must end its block"),
        ('"my.op"() ({ ^a: "my.br"()[^a] : () -> () }) : () -> ()', 1, "may not have predecessors"),
        ("module { ^a(%x: i32): }", 1, "no arguments"),
        (function('"arith.addi"(%c) : (i1) -> i1', "return"), 2, "2 operands"),
    ],
)
def test_invalid_structure(text, line, message):
    assert_both_reject(text, message)
    assert expect_rejected(text, message).diagnostic.position.line == line


def test_order_in_the_text_is_not_dominance():
    assert_round_trips(
        function("cf.br ^b", f"^a: {USE}", "return", f"^b: %x = {ONE}", "cf.br ^a"),
        function("return", f"^unreachable: {USE}", f"%x = {ONE}", "return"),
        function(f'"my.graph"() ({{ {USE}\n%x = {ONE} }}) : () -> ()', "return"),
        f"{USE}\n%x = {ONE}",
    )


def test_a_value_may_not_depend_on_itself():
    expect_rejected("%x = arith.addi %y, %y : i32\n%y = arith.addi %x, %x : i32", "its own result")


def test_ops_that_differ_only_in_an_attribute_are_each_checked():
    compare = '"arith.cmpi"(%c, %c) <{{predicate = {}}}> : (i1, i1) -> i1'
    error = expect_rejected(function(compare.format(1), compare.format("unit"), "return"), "cmpi")
    assert error.diagnostic.position.line == 3
