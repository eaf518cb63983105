import pytest

from tilewright.dialects import math

from support.ir import assert_round_trips
from support.snippets import assert_both_reject, function

FLOATS, INTEGERS = "vector<[4]xf32>", "vector<[4]xi32>"
FORMS = {
    "absi ctlz ctpop cttz": f"%s.i32 : {INTEGERS}",
    "ipowi": "%index, %index : index",
    "isfinite isinf": f"%s.f32 : {FLOATS}",
    "isnan isnormal": "%f16 {fastmath = #arith.fastmath<nsz>} : f16",
    "atan2 copysign powf": f"%s.f32, %s.f32 fastmath<afn> : {FLOATS}",
    "fma": "%f16, %f16, %f16 fastmath<fast> : f16",
    "clampf": "%f16 to [%f16, %f16] fastmath<nnan> : f16",
    "fpowi": f"%s.f32, %s.i32 : {FLOATS}, {INTEGERS}",
}


def test_every_op_round_trips():
    forms = {f"math.{name}": form for names, form in FORMS.items() for name in names.split()}
    unary = f"%s.f32 fastmath<afn> : {FLOATS}"
    lines = [f"{op.name} {forms.get(op.name, unary)}" for op in math.DIALECT.operations]
    assert_round_trips(function("\n".join(lines)))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("math.exp %i32 : i32", "expected floats"),
        ("math.ctlz %f32 : f32", "expected signless integers"),
        (f"math.fpowi %s.f32, %i32 : {FLOATS}, i32", "same shape"),
        (f'"math.isnan"(%s.f32) : ({FLOATS}) -> i1', "the result must have type"),
    ],
)
def test_invalid_ops_are_rejected(op, message):
    assert_both_reject(function(op), message)
