import pytest

from support.ir import assert_round_trips
from support.snippets import assert_both_reject


def test_every_op_round_trips():
    assert_round_trips("""
    func.func private @declared(i32 {a.b = 1}, f32) -> (f32 {a.c})
    func.func private @"odd name"(%named: i1) attributes {llvm.emit_c_interface}
    func.func nested @maker() -> ((i32, f32) -> f32) attributes {no_inline} {
      %f = constant @declared : (i32, f32) -> f32
      return %f : (i32, f32) -> f32
    }
    func.func public @main(%i: i32 {a.b}, %x: f32) -> (f32, f32 {a.d = "e"}) {
      %f = call @maker() {no_inline} : () -> ((i32, f32) -> f32)
      %0 = call_indirect %f(%i, %x) {a.b} : (i32, f32) -> f32
      %1 = func.call @declared(%i, %x) {arg_attrs = [{a.b}, {}]} : (i32, f32) -> f32
      call @later() : () -> ()
      func.return {a.b} %0, %1 : f32, f32
    }
    func.func @later() { return }
    module { func.func @later(%a: i1) { call @later(%a) : (i1) -> ()  return } }
    """)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("func.func @f()", "cannot be public"),
        ("func.func @f() {}", "cannot be empty"),
        ("func.func private @f(%a: i1, i1)", "all arguments have names"),
        ("func.func private @f(i1 {plain})", "dialect prefix"),
        ("func.func @f(i1) { return }", "the entry block's arguments"),
        ("func.func @f() -> i1 { return }", "the returned values must have types (i1)"),
        ("func.func @f() { call @g() : () -> ()  return }", "there is no function @g"),
        ("func.func @f(%a: i1) { call @f() : () -> ()  return }", "the arguments must"),
        ("func.func @f() { call @f() : () -> i1  return }", "the results must"),
        ("func.func @f() { constant @f : () -> i1  return }", "@f has type () -> ()"),
        ("func.func private @g()  module { func.call @g() : () -> () }", "no function @g"),
    ],
)
def test_invalid_ops_are_rejected(text, message):
    assert_both_reject(text, message)
