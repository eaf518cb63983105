"""What `rounding` covers, and what it must not."""

import pytest

import tilewright as tw

from support.checking import LEFT_SUM, RIGHT_SUM, expect, function, mutated


def scalar(type, *lines, arguments="x"):
    """T stands for the type. A line that names no type has that one."""
    signature = ", ".join(f"%{name}: T" for name in arguments)
    typed = (line if " : " in line else f"{line} : T" for line in lines)
    return (
        function(f"({signature}) -> T", *typed)
        .replace(": T", f": {type}")
        .replace("> T", f"> {type}")
        .replace("to T", f"to {type}")
    )


def through(narrow, source="%x", result="%r", mode=""):
    return (
        f"%t = arith.truncf {source} {mode} : T to {narrow}",
        f"{result} = arith.extf %t : {narrow} to T",
    )


ITSELF = "%one = arith.constant 1.0", "%r = arith.mulf %x, %one"
SUM = "%s = arith.addf %x, %y", "%r = arith.addf %s, %z"


# Casts


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [("f64", "f32"), ("f32", "tf32"), ("f32", "f16"), ("f32", "f4E2M1FN"), ("f16", "f8E4M3FN")],
)
def test_a_cast_that_is_added_or_dropped_differs(wide, narrow):
    plain = scalar(wide, *SUM, arguments="xyz")
    cast = scalar(
        wide, SUM[0], *through(narrow, "%s", "%u"), "%r = arith.addf %u, %z", arguments="xyz"
    )
    for pair in (plain, cast), (scalar(wide, *ITSELF), scalar(wide, *through(narrow))):
        expect("differs", *pair)
        expect("differs", *reversed(pair))


@pytest.mark.parametrize("mode", ["toward_zero", "upward", "downward", "to_nearest_away"])
@pytest.mark.parametrize("narrow", ["f16", "f8E5M2"])
def test_a_cast_that_rounds_another_way_differs(narrow, mode):
    expect("differs", scalar("f32", *through(narrow)), scalar("f32", *through(narrow, mode=mode)))


def test_rounding_twice_differs():
    twice = "%s = arith.truncf %x : T to f32", "%t = arith.truncf %s : f32 to f16"
    expect("differs", scalar("f64", *through("f16")), scalar("f64", *twice, through("f16")[1]))


def test_a_conversion_of_integers_is_a_cast():
    before = function("(%i: i32) -> f64", "%r = arith.sitofp %i : i32 to f64")
    detour = "%s = arith.sitofp %i : i32 to f32", "%r = arith.extf %s : f32 to f64"
    expect("differs", before, function("(%i: i32) -> f64", *detour))


def test_contract_lets_a_cast_be_dropped():
    before = scalar("f32", *through("f16", mode="fastmath<contract>"))
    expect("rounding", before, scalar("f32", *ITSELF))


def widened(*lines, mode=""):
    """f16 arguments and result around f32 arithmetic, which takes %a, %b and %c and gives %w."""
    extended = (f"%{a} = arith.extf %{x} : T to f32" for a, x in zip("abc", "xyz", strict=True))
    inner = (f"{line} : f32" for line in lines)
    return scalar(
        "f16", *extended, *inner, f"%r = arith.truncf %w {mode} : f32 to T", arguments="xyz"
    )


NARROW = scalar("f16", "%p = arith.mulf %x, %y", "%r = arith.addf %p, %z", arguments="xyz")
WIDE = "%p = arith.mulf %a, %b", "%w = arith.addf %p, %c"


def test_intermediates_may_be_wider_but_not_narrower():
    expect("rounding", NARROW, widened(*WIDE))
    expect("differs", widened(*WIDE), NARROW)
    expect("differs", NARROW, widened(*WIDE, mode="toward_zero"))


def test_a_wider_function_may_avoid_an_overflow():
    before = scalar("f16", "%e = math.exp %x", "%r = math.sqrt %e", arguments="xyz")
    expect("rounding", before, widened("%e = math.exp %a", "%w = math.sqrt %e"))


def test_reading_f32_as_tf32_is_a_cast():
    a, b, c = "vector<4x1xf32>", "vector<2x1xf32>", "vector<2x2xf32>"
    before = function(
        f"(%a: {a}, %b: {b}, %c: {c}) -> {c}",
        f"%r = nvgpu.mma.sync(%a, %b, %c) {{mmaShape = [16, 8, 8]}} : ({a}, {b}, {c}) -> {c}",
    )
    expect("differs", before, mutated(before, "8]}", "8], tf32Enabled}"))


# Precision


def dot(type, sums, count=64, *, bias=False, order=""):
    """Products in `type`, which are summed in `sums`. An `order` shuffles them first."""
    narrow, wide = (f"vector<{count}x{each}>" for each in (type, sums))
    cast = "bitcast" if type == sums else "extf"
    order = order or list(range(count))
    return function(
        f"(%a: {narrow}, %b: {narrow}, %c: {type}) -> {type}",
        f"%p = arith.mulf %a, %b : {narrow}",
        f"%q = vector.shuffle %p, %p {order} : {narrow}, {narrow}",
        f"%w = arith.{cast} %q : {narrow} to {wide}",
        f"%s = vector.reduction <add>, %w : {wide} into {sums}",
        f"%n = arith.{cast.replace('ext', 'trunc')} %s : {sums} to {type}",
        f"%r = arith.addf %n, %c : {type}" if bias else f"%r = arith.negf %n : {type}",
    )


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("type", ["f16", "bf16"])
def test_narrower_sums_differ_even_if_before_computes_in_that_type_elsewhere(type, bias):
    expect("differs", dot(type, "f32", bias=bias), dot(type, type, bias=bias))


@pytest.mark.first_tier("f32", "bf16")
@pytest.mark.parametrize("type", ["f64", "f32", "f16", "bf16"])
def test_a_long_sum_in_another_order_is_rounding(type):
    backwards = list(range(200))[::-1]
    expect("rounding", dot(type, type, 200), dot(type, type, 200, order=backwards))


@pytest.mark.parametrize("type", ["f32", "bf16"])
def test_a_tree_may_become_a_chain_whose_error_is_far_larger(type):
    start = f"(%v: vector<256x{type}>) -> {type}", f"%s256 = math.absf %v : vector<256x{type}>"
    tree = []
    for n in (2**power for power in range(7, -1, -1)):
        whole, half = f"vector<{2 * n}x{type}>", f"vector<{n}x{type}>"
        tree.append(f"%a{n}, %b{n} = vector.deinterleave %s{2 * n} : {whole} -> {half}")
        tree.append(f"%s{n} = arith.addf %a{n}, %b{n} : {half}")
    before = function(*start, *tree, f"%r = vector.extract %s1[0] : {type} from {half}")
    after = function(*start, f"%r = vector.reduction <add>, %s256 : vector<256x{type}> into {type}")
    expect("rounding", before, after)


def test_an_overflow_in_one_order_is_rounding_but_is_reported():
    before, after = (text.replace("f32", "vector<32xf16>") for text in (LEFT_SUM, RIGHT_SUM))
    expect("rounding", before, after, "on another input", "inf")


def test_an_unstable_formula_differs():
    before = scalar("f32", "%r = arith.addf %x, %y", arguments="xy")
    detour = "%k = arith.constant 4096.0", "%s = arith.addf %x, %k", "%t = arith.addf %s, %y"
    expect("differs", before, scalar("f32", *detour, "%r = arith.subf %t, %k", arguments="xy"))


PRODUCT = "%p = arith.mulf %x, %y"
LEGAL = {
    "products": (
        [PRODUCT, "%r = arith.mulf %p, %z"],
        ["%p = arith.mulf %y, %z", "%r = arith.mulf %x, %p"],
    ),
    "fused": ([PRODUCT, "%r = arith.addf %p, %z"], ["%r = math.fma %x, %y, %z"]),
    "unfused": (["%r = math.fma %x, %y, %z"], [PRODUCT, "%r = arith.addf %p, %z"]),
    "constants": (
        [
            *("%k = arith.constant 0.1", "%s = arith.addf %x, %k"),
            *("%l = arith.constant 0.2", "%r = arith.addf %s, %l"),
        ],
        ["%k = arith.constant 0.3", "%r = arith.addf %x, %k"],
    ),
    "exp2": (
        ["%r = math.exp %x"],
        ["%k = arith.constant 1.4426950408889634", "%p = arith.mulf %x, %k", "%r = math.exp2 %p"],
    ),
    "rsqrt": (
        ["%one = arith.constant 1.0", "%s = math.sqrt %x", "%r = arith.divf %one, %s"],
        ["%r = math.rsqrt %x"],
    ),
}


@pytest.mark.first_tier("*-f32")
@pytest.mark.parametrize("type", ["f64", "f32", "f16"])
@pytest.mark.parametrize("name", LEGAL)
def test_a_legal_change_is_rounding(name, type):
    verdict = tw.check(*(scalar(type, *lines, arguments="xyz") for lines in LEGAL[name]))
    # float64's own rsqrt is that very quotient.
    assert verdict.kind == ("same" if (name, type) == ("rsqrt", "f64") else "rounding"), verdict


# NaN and inf


def softmax(type, *, stable):
    shift = "%m = arith.maximumf %x, %y" if stable else "%m = arith.constant 0.0"
    powers = (f"%d{v} = arith.subf %{v}, %m : T\n%e{v} = math.exp %d{v} : T" for v in "xy")
    ending = "%s = arith.addf %ex, %ey", "%r = arith.divf %ex, %s"
    return scalar(type, shift, *powers, *ending, arguments="xy")


@pytest.mark.parametrize("type", ["f64", "f32", "f16", "bf16"])
def test_a_function_that_overflows_differs(type):
    stable, unstable = (softmax(type, stable=each) for each in (True, False))
    expect("differs", stable, unstable)
    expect("differs", unstable, stable)


ZERO = "%r = arith.constant 0.0"
# BEFORE with a place for flags, AFTER, and the flags that allow the change.
SPECIAL = {
    "maxnum": (["%r = arith.maximumf %x, %y {}"], ["%r = arith.maxnumf %x, %y"], "nnan"),
    "x - x": (["%r = arith.subf %x, %x {}"], [ZERO], "nnan"),
    "x * 0": (["%k = arith.constant 0.0", "%r = arith.mulf %x, %k {}"], [ZERO], "nnan,nsz"),
    "x / x": (["%r = arith.divf %x, %x {}"], ["%r = arith.constant 1.0"], "nnan"),
    "ordered": (
        ["%k = arith.cmpf ult, %x, %y {}", "%r = arith.select %k, %x, %y"],
        ["%k = arith.cmpf olt, %x, %y", "%r = arith.select %k, %x, %y"],
        "nnan",
    ),
    "neutral": (
        ["%k = arith.constant 0xFF800000", "%r = arith.maximumf %x, %k {}"],
        ["%k = arith.constant -3.40282347e38", "%r = arith.maximumf %x, %k"],
        None,
    ),
    "root": (
        ["%k = arith.constant 0.5", "%r = math.powf %x, %k {}"],
        ["%r = math.sqrt %x"],
        "ninf,nsz",
    ),
    "distributed": (
        ["%s = arith.addf %y, %z", "%r = arith.mulf %x, %s {}"],
        [PRODUCT, "%q = arith.mulf %x, %z", "%r = arith.addf %p, %q"],
        "reassoc",
    ),
}


@pytest.mark.parametrize("name", SPECIAL)
def test_other_behaviour_on_nan_or_inf_differs_unless_flags_allow_it(name):
    *versions, flags = SPECIAL[name]
    before, after = (scalar("f32", *lines, arguments="xyz") for lines in versions)
    expect("differs", before.replace("{}", ""), after)
    expect("differs", before.replace("{}", "fastmath<contract,arcp>"), after)
    if flags:
        verdict = tw.check(before.replace("{}", f"fastmath<{flags}>"), after)
        assert verdict.kind in ("same", "rounding"), verdict


REGROUPED = {
    "sum": (SUM, ["%s = arith.addf %z, %y", "%r = arith.addf %s, %x"]),
    "reciprocal": (
        ["%r = arith.divf %x, %y"],
        ["%one = arith.constant 1.0", "%q = arith.divf %one, %y", "%r = arith.mulf %x, %q"],
    ),
    "products": LEGAL["products"],
}


def fast(lines):
    return [line if "constant" in line else f"{line} fastmath<fast>" for line in lines]


@pytest.mark.parametrize("name", REGROUPED)
def test_an_overflow_in_one_order_breaks_only_a_promise_that_before_does_not_make(name):
    before, after = REGROUPED[name]
    after = scalar("f16", *fast(after), arguments="xyz")
    expect("rounding", scalar("f16", *fast(before), arguments="xyz"), after)
    expect("differs", scalar("f16", *before, arguments="xyz"), after)


def test_a_promise_that_spreads_to_another_op_differs():
    before = scalar("f32", *fast(SUM[:1]), SUM[1], arguments="xyz")
    expect("differs", before, scalar("f32", *fast(SUM), arguments="xyz"))


def test_a_guard_against_dividing_by_zero_matters():
    start = "%s = arith.addf %y, %z", "%q = arith.divf %x, %s", "%zero = arith.constant 0.0"
    guard = "%k = arith.cmpf oeq, %s, %zero", "%r = arith.select %k, %zero, %q"
    before = scalar("f32", *start, *guard, arguments="xyz")
    expect("differs", before, mutated(before, "%k, %zero, %q", "%k, %q, %q"))


def test_a_test_for_nan_or_inf_matters():
    never = function("(%x: f32) -> i1", "%r = arith.constant false")
    for test in "arith.cmpf uno, %x, %x", "math.isnan %x", "math.isinf %x":
        expect("differs", function("(%x: f32) -> i1", f"%r = {test} : f32"), never)


# Wide bounds


def loop(count, *body):
    """%v goes in, and %n comes out."""
    return function(
        "(%x: f16, %y: f16) -> f16",
        f"%r = affine.for %i = 0 to {count} iter_args(%v = %x) -> f16 {{",
        *(f"{line} : f16" for line in (*body, "affine.yield %n")),
        "}",
    )


GROWTH = "%k = arith.constant 1.001", "%n = arith.mulf %v, %k"


@pytest.mark.parametrize("body", [["%n = arith.mulf %v, %y"], GROWTH])
def test_a_loop_of_products_that_never_runs_differs(body):
    expect("differs", loop(200, *body), loop(0, *body))


def test_a_mismatch_that_no_exact_input_settles_is_undecided():
    expect("undecided", loop(200, *GROWTH), loop(190, *GROWTH), "too wide", trials=5)


@pytest.mark.exhaustive
def test_sums_that_agree_only_once_they_have_stalled_settle_nothing():
    """In bf16, adding 1 to 256 changes nothing."""
    before, after = (loop(n, "%n = arith.addf %v, %y").replace("f16", "bf16") for n in (400, 300))
    expect("undecided", before, after, "too wide")


@pytest.mark.parametrize("seed", range(10))
def test_a_wrong_result_that_first_shows_as_a_sign_of_zero_is_not_rounding(seed):
    """AFTER is wrong on few inputs, and on none of them may a sign pass for rounding."""
    start = "(%x: f32, %k: i1, %l: i1, %m: i1) -> f32", "%n = arith.negf %x : f32"
    rare = "%kl = arith.ori %k, %l : i1", "%any = arith.ori %kl, %m : i1"
    before = function(*start, *rare, "%r = arith.select %any, %n, %n : f32")
    after = mutated(before, "%n, %n", "%n, %x")
    assert tw.check(before, after, seed=seed, trials=16).kind in ("same", "differs")
