import pytest

from support.ir import assert_round_trips
from support.snippets import assert_both_reject, function


def test_every_op_round_trips():
    assert_round_trips(
        function("""
          cf.assert %i1, "a \\"quoted\\" message"
          cf.br ^late
        ^early(%a: i8, %b: f32):
          cf.cond_br %later weights([3, 1]), ^early(%a, %b : i8, f32), ^switch {a.b}
        ^late:
          %later = arith.constant true
          cf.cond_br %i1, ^end, ^early(%i8, %f32 : i8, f32)
        ^switch:
          cf.switch %a : i8, [default: ^only, -1: ^early(%a, %f32 : i8, f32), 7: ^end]
        ^only:
          cf.switch %i64 : i64, [default: ^early(%i8, %f32 : i8, f32)]
        ^end:
        """)
    )


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("cf.br ^end", "the values passed must have types (i8)"),
        ("cf.cond_br %i1, ^end(%i8 : i8), ^end(%i1 : i1)", "must have types (i8), not (i1)"),
        ("cf.cond_br %i1 weights([1]), ^end(%i8 : i8), ^end(%i8 : i8)", "one weight"),
        ("cf.switch %i8 : i8, [default: ^end(%i8 : i8), 1: ^end]", "the values passed"),
        ("cf.switch %f32 : f32, [default: ^end(%i8 : i8)]", "must be an integer"),
    ],
)
def test_invalid_ops_are_rejected(op, message):
    assert_both_reject(function(f"{op}\n^end(%a: i8):"), message)
