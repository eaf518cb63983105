import pytest

from support.ir import assert_round_trips, expect_rejected

ARGUMENTS = "%w1: i32, %w2: vector<2xi32>, %w3: vector<3xi32>"
SOURCES = [("fp4", 8, 1), ("fp8", 8, 2), ("bf8", 8, 2), ("fp6", 16, 3), ("bf6", 16, 3)]


def function(*ops):
    return f"func.func @f({ARGUMENTS}) {{\n" + "\n".join(ops) + "\nreturn\n}"


def test_every_conversion_round_trips():
    ops = [
        f"rocdl.cvt.scale.pk{n}.{wide}.{small} {{note}} %w{words}, %w1[5] : vector<{n}x{wide}>"
        for small, n, words in SOURCES
        for wide in ("f16", "bf16", "f32")
    ]
    assert_round_trips(function(*ops))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("rocdl.cvt.scale.pk8.f16.fp4 %w1, %w1[0] : vector<8xf32>", "vector<8xf16>"),
        ("rocdl.cvt.scale.pk8.f16.fp8 %w3, %w1[0] : vector<8xf16>", "vector<2xi32>"),
    ],
)
def test_wrong_types_are_rejected(op, message):
    expect_rejected(function(op), message)
