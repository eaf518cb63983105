import pytest

from tilewright.ir.limits import MAX_NESTING
from tilewright.ir.printing import to_text

from support.ir import assert_round_trips, expect_rejected, read, run_passes, upstream

ATTRIBUTES = r"""
unit
"caf\C3\A9 é \FF\00\n\t\"\\"
"typed" : i32
[1, 2.0, true, [], {b = 1, "a b", c = {}}]
@a::@"b c"::@d
[none, index, si7, tf32, complex<f16>, tuple<>, tuple<i1, tuple<f32>>, () -> (() -> i1)]
[vector<f32>, vector<2x[4]xf8E4M3FN>, tensor<*xi8>, tensor<0x?xf32, "encoding">, tensor<0xf32>]
[memref<f32>, memref<*xf32, 1>, memref<?x4xvector<2xi8>, strided<[?, -1], offset: ?>, "space">]
[memref<4xf32, 0>, memref<4xf32, affine_map<(d0) -> (d0)>>]
memref<4xf32, affine_map<(i) -> (i + 1)>, 3>
affine_map<(i, j)[n] -> ((i + j) * 2, n * i, i floordiv n, -i - 3 mod 2, - -j)>
affine_map<(i) -> (7 ceildiv 2, -7 floordiv 2, -7 mod 2, i mod 0, i * 0, i floordiv 1)>
affine_map<(i, j)[n] -> (i - (j - n), 2 + i * -4, n + i, (i floordiv 4) * 4 + j mod n)>
[affine_map<() -> ()>, affine_set<(i)[n] : (i <= n, i * 2 == 4, i >= 0)>]
[array<i64>, array<i1: true, false>, array<f64: 0.1, -0.0>, 0 : i0]
[dense<> : tensor<0xi8>, dense<1> : tensor<i8>, dense<true> : vector<[4]xi1>]
dense<7> : tensor<2xindex>
[dense<(1.0, -0.0)> : tensor<2xcomplex<f32>>, dense<[(1, 2), (3, 4)]> : tensor<2xcomplex<i4>>]
[dense<"0x05"> : vector<3xi1>, dense<"0xFF"> : vector<30xi1>, dense<"0x0000803F"> : vector<9xf32>]
[dense<["a", "b"]> : tensor<2x!my.string>, sparse<[[0, 1]], [1.0]> : tensor<2x2xf32>]
[distinct[0]<1>, distinct[1]<>, distinct[0]<1>]
[#my.plain, #my.attr<"a>", (1) -> [2]> : i32, #my<1 2>, !my.type<a<b<c<d>>>>, !my<"x">]
[loc(unknown), loc(fused<"why">["a":1:2 to 3:4, callsite("f"("b":1:2 to :5) at "g")])]
"""

LOCATED = """
#file = loc("model.py":3:4)
!t = i32
func.func @f(%x: !t {my.note} loc("x"(#file)), %n: index loc(#late)) -> !t {
  %sum = scf.for %i = %n to %n step %n iter_args(%a = %x) -> !t {
    %b = arith.addi %a, %a : !t loc(callsite(#file at "caller"))
    scf.yield %b : !t loc(fused[#file, "c.py":1:1 to 2:2])
  } loc(#late)
  cf.br ^exit(%sum : !t) loc(unknown)
^exit(%result: !t loc("result")):
  return %result : !t loc(#late)
} loc(#file)
#late = loc("late.py":9:9)
"""


def holding(attribute):
    return f'"test.op"() {{a = {attribute}}} : () -> ()'


def test_builtin_attributes_and_types():
    assert_round_trips(*map(holding, ATTRIBUTES.strip().splitlines()))


def test_modules_and_names():
    assert_round_trips(
        "",
        "module {}\nmodule {}",
        'builtin.module @"a b" attributes {my.a, sym_visibility = "private"} { module {} }',
        "func.func @f() { call @f() : () -> ()\n return }",
        '%r:2, %s = "my.op"() <{p = 1}> : () -> (i1, i2, i3)\n"my.op"(%r#1, %s) : (i2, i3) -> ()',
        '%a:2, %a_1, %a_1_1, %_1 = "my.op"() : () -> (i1, i2, i3, i4, i5)',
        '"my.op"(%later) : (i1) -> ()\n%later = "my.op"(%later) : (i1) -> i1',
        '"my.op"() ({}, { ^bb7: }, { "my.br"()[^b, ^b] : () -> () ^b: '
        '"my.end"() : () -> () }) : () -> ()',
        "%0 = unrealized_conversion_cast to i1\n%1 = unrealized_conversion_cast %0 : i1 to i2",
        holding("dense_resource<blob> : tensor<2xi8>")
        + '\n{-# dialect_resources: { builtin: { blob: "0x010000000102" } } #-}',
    )


def test_lines_that_look_alike_are_not_confused():
    assert_round_trips(
        """func.func @f(%a: i32, %b: i32, %c: i1) {
          %0 = arith.subi %a, %b : i32
          %1 = arith.subi %b, %a : i32
          %2 = arith.subi %b, %b : i32
          %3 = arith.subi %a, %b {note = "%a"} : i32
          %4 = arith.subi %b, %a {note = "%b"} : i32
          %5 = arith.constant 1
          %6 = arith.constant 1
            : i8
          %7 = arith.addi %a, %b : i32 %8 = arith.addi %b, %7 : i32
          %9 = arith.addi %a, %b : i32 %10 = arith.addi %b, %7 : i32
          return
        }"""
    )
    twice = (
        "%0 = arith.subi %a, %a : i32\n%1 = arith.subi %c, %c : i32\n%2 = arith.subi %a, %a : i32"
    )
    expect_rejected(f"func.func @f(%a: i32, %c: i1) {{\n{twice}\nreturn }}", "vs 'i1'")


def test_locations_survive():
    flag = "-mlir-print-debuginfo"
    [custom], [generic] = (
        upstream([LOCATED], flag),
        upstream([LOCATED], flag, "-mlir-print-op-generic"),
    )
    assert upstream([to_text(read(custom))]) == upstream([LOCATED])
    for form in (False, True):
        ours = to_text(read(generic), generic=form, locations=True)
        assert upstream([ours], flag) == [custom]
    assert 'loc(callsite("model.py":3:4 at "caller"))' in to_text(read(LOCATED), locations=True)


def test_an_error_is_where_the_op_was_read_and_not_at_its_location():
    error = expect_rejected(LOCATED.replace("return %result : !t", "return %n : index"), "return")
    assert str(error).startswith("test.mlir:11:3: error: ")


def test_a_long_line_is_cut_around_the_caret():
    _, line, caret = str(expect_rejected(f"{' ' * 9999}oops{' ' * 9999}", "oops")).splitlines()
    assert len(line) < 300
    assert line[caret.index("^") :].startswith("oops")


@pytest.mark.parametrize(
    ("text", "place", "message"),
    [
        ("~", "1:1", "unexpected character"),
        ('\n "' + "a" * 100, "2:2", "doesn't end on its line"),
        ("module {", "1:9", "expected an op, a block or '}'"),
        ("%0 = arith.nope", "1:6", "custom op 'arith.nope' is unknown"),
        ('%a, %b = "my.op"() : () -> i1', "1:10", "defines 1 results but was provided 2"),
        ('%a, %a = "my.op"() : () -> (i1, i1)', "1:5", "redefinition of SSA value '%a'"),
        ('"my.op"(%a) : (i1) -> ()', "1:9", "undeclared SSA value name '%a'"),
        ('%a = "my.op"() : () -> i1\n"my.op"(%a) : (i2) -> ()', "2:9", "'i2' vs 'i1'"),
        ("func.func @f() { cf.br ^a }", "1:24", "undefined block '^a'"),
        ("func.func @f() { cf.br ^a\n^a: return\n^a: return }", "3:1", "redefinition of block"),
        ("#a = 1\n#a = 2", "2:1", "redefinition of alias"),
        ("#a = #a", "1:6", "undefined symbol alias '#a'"),
        ("!a = 1", "1:6", "expected a type"),
        ("module {} loc(#a)\n#a = 1", "1:15", "is not a location"),
        ("!a = vector<0xf32>", "1:6", "out of range"),
        ("!a = tensor<2xtensor<f32>>", "1:6", "cannot be the element type"),
        ("!a = memref<4xf32, strided<[1, 2]>>", "1:6", "number of strides"),
        ("!a = memref<4xf32, 1.0>", "1:6", "cannot be a memory space"),
        ("!a = i16777216", "1:6", "bitwidth is limited"),
        ("#a = affine_map<(i) -> (i * i)>", "1:27", "non-affine"),
        ("#a = affine_map<(i, i) -> ()>", "1:21", "redefinition of identifier"),
        ("#a = " + "9" * 5000, "1:5006", "malformed"),
        ("{-# dialect_resources: {", "1:1", "expected '#-}'"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_text(text, place, message):
    assert str(expect_rejected(text, message)).startswith(f"test.mlir:{place}: ")


def regions(depth, inside=""):
    opened = "func.func @f(%c: i1) {" + "scf.if %c {" * (depth - 1)
    return opened + inside + "}" * (depth - 1) + "return }"


NESTINGS = {
    "regions": regions,
    "unregistered": lambda n: '"my.op"() ({' * n + "}) : () -> ()" * n,
    "arrays": lambda n: holding("[" * n + "]" * n),
    "types": lambda n: '"my.op"() : () -> ' + "tuple<" * n + ">" * n,
    "aliases": lambda n: (
        "#a1 = []\n" + "".join(f"#a{i + 1} = [#a{i}]\n" for i in range(1, n)) + holding(f"#a{n}")
    ),
    "locations": lambda n: "module {} loc(" + '"a"(' * (n - 1) + "unknown" + ")" * n,
    "sums": lambda n: holding("affine_map<(i)[n] -> (i" + " + n" * n + ")>"),
    "products": lambda n: holding("affine_map<(i) -> (i" + " * -3" * n + ")>"),
}


@pytest.mark.parametrize("nested", NESTINGS.values(), ids=NESTINGS)
def test_nesting_works_up_to_the_limit(nested):
    printed = run_passes(nested(MAX_NESTING), "cse")
    assert to_text(read(printed)) == printed
    for depth in (MAX_NESTING + 1, 20_000):
        expect_rejected(nested(depth), f"nested more than {MAX_NESTING} deep")


def test_all_three_kinds_of_nesting_at_once():
    levels = MAX_NESTING - 1
    attribute = "{a = " * levels + "affine_map<(i)[n] -> (i" + " + n" * MAX_NESTING + ")>"
    op = f"arith.addi %c, %c {{a = {attribute}{'}' * levels}}} : i1"
    text = regions(MAX_NESTING, f'%a = {op}\n%b = {op}\n"my.use"(%a, %b) : (i1, i1) -> ()')
    assert run_passes(text, "cse", "canonicalize").count("scf.if") >= 1


def test_other_deep_or_explosive_text_is_refused():
    expect_rejected(holding("affine_map<(i) -> (" + "(-" * 20_000), "nested more than")
    expect_rejected(holding("dense<" + "[" * 20_000), "nested more than")
    doubling = "#a0 = 1\n" + "".join(f"#a{i + 1} = [#a{i}, #a{i}]\n" for i in range(60))
    expect_rejected(doubling, "expands more than")
