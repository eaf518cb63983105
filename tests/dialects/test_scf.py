import pytest

from support.ir import assert_round_trips
from support.snippets import assert_both_reject, function

LOOP = "%i = %index to %index step %index"
PARALLEL = "scf.parallel (%i) = (%index) to (%index) step (%index)"
SUM = "{ ^bb0(%a: f32, %b: f32): %s = arith.addf %a, %b : f32  scf.reduce.return %s : f32 }"

VALID = [
    f"scf.for {LOOP} {{}}",
    f"scf.for {LOOP} {{ scf.yield {{a.b}} }} {{a.c}}",
    "scf.for unsigned %i = %i8 to %i8 step %i8 : i8 { arith.addi %i, %i : i8 }",
    """scf.for %i = %i32 to %i32 step %i32 iter_args(%a = %f32, %b = %i1) -> (f32, i1) : i32 {
         scf.yield %a, %b : f32, i1 }""",
    f"scf.for {LOOP} iter_args(%a = %f32) -> f32 {{ scf.yield %a : f32 }}",
    'scf.if %i1 { "a.b"() : () -> () }',
    "scf.if %i1 {} else {} {a.b}",
    "scf.if %i1 -> f32 { scf.yield %f32 : f32 } else { scf.yield %f32 : f32 }",
    "scf.while : () -> () { scf.condition(%i1) } do { scf.yield } attributes {a.b}",
    """scf.while (%a = %f32) : (f32) -> (i8, f32) { scf.condition(%i1) %i8, %a : i8, f32 }
       do { ^bb0(%b: i8, %c: f32): scf.yield %c : f32 }""",
    "scf.execute_region { scf.yield }",
    "scf.execute_region -> i8 no_inline { cf.br ^next  ^next: scf.yield %i8 : i8 } {a.b}",
    "scf.index_switch %index default {}",
    "scf.index_switch %index case 1 { scf.yield } default { scf.yield }",
    """scf.index_switch %index {a.b} -> i8, i1
       case -2 { scf.yield %i8, %i1 : i8, i1 } case 5 { scf.yield %i8, %i1 : i8, i1 }
       default { scf.yield %i8, %i1 : i8, i1 }""",
    "scf.parallel (%i, %j) = (%index, %index) to (%index, %index) step (%index, %index) {} {a.b}",
    f"""{PARALLEL} init (%f32, %f32) -> (f32, f32) {{
         scf.reduce(%f32, %f32 : f32, f32) {SUM}, {SUM} }}""",
    "scf.forall (%i, %j) in (4, %index) { arith.addi %i, %j : index }",
    """scf.forall (%i) = (%index) to (8) step (2) shared_outs(%o = %t.f32) -> tensor<?x4xf32> {
         scf.forall.in_parallel {
           tensor.parallel_insert_slice %t.f32 into %o[%i, 0] [%index, 4] [1, 1]
             : tensor<?x4xf32> into tensor<?x4xf32> } }""",
]


def test_every_op_round_trips():
    assert_round_trips(*map(function, VALID))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("scf.for %i = %f32 to %f32 step %f32 : f32 {}", "an integer or an index"),
        (f"scf.for {LOOP} iter_args(%a = %i8) -> i8 {{}}", "the yielded values must"),
        (f"scf.for {LOOP} iter_args(%a = %i8) -> (i8, i8) {{}}", "1 values are carried, not 2"),
        (f"scf.for {LOOP} {{ cf.br ^next  ^next: }}", "one block"),
        ('"scf.for"(%i8, %i8, %i8) ({ scf.yield }) : (i8, i8, i8) -> ()', "region's arguments"),
        ("scf.for %i = %i to %index step %index {}", "defined inside it"),
        ("scf.if %c { %c = arith.constant true }", "defined inside it"),
        ("scf.if %i1 -> i8 { scf.yield %i8 : i8 }", "must have an else region"),
        ("scf.if %i1 { scf.yield %i8 : i8 }", "the yielded values must"),
        ("scf.yield  ^next:", "the parent op must be"),
        ("scf.while : () -> () { scf.yield } do { scf.yield }", "ends with scf.condition"),
        ("scf.while : () -> i8 { scf.condition(%i1) } do { scf.yield }", "passes on"),
        ("scf.execute_region -> i8 { scf.yield }", "the yielded values must"),
        ("scf.index_switch %index case 1 { scf.yield } case 1 { scf.yield } default {}", "differ"),
        (f"{PARALLEL} init (%f32) -> f32 {{}}", "the reduced values must"),
        (
            f"%z = arith.constant 0 : index  {PARALLEL.replace('p (%index', 'p (%z')} {{}}",
            "positive",
        ),
        ("scf.forall (%i, %j) in (4) {}", "the region's arguments"),
    ],
)
def test_invalid_ops_are_rejected(op, message):
    assert_both_reject(function(op), message)
