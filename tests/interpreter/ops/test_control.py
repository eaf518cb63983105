"""The scf, cf, func, affine, index and ub dialects."""

import numpy as np
import pytest

import tilewright as tw

from support.running import assert_prints_as_runner, expect_fault, in_threads, main

DECLARATIONS = """
func.func private @printI64(i64)
func.func private @printNewline()
func.func @show(%x: index) {
  %wide = index.casts %x : index to i64
  call @printI64(%wide) : (i64) -> ()
  call @printNewline() : () -> ()
  return
}
func.func @sum_to(%n: index) -> index {
  %zero = index.constant 0
  %done = index.cmp eq(%n, %zero)
  cf.cond_br %done, ^end(%zero : index), ^more
^more:
  %less = affine.apply affine_map<(n) -> (n - 1)>(%n)
  %self = func.constant @sum_to : (index) -> index
  %rest = func.call_indirect %self(%less) : (index) -> index
  %sum = index.add %rest, %n
  cf.br ^end(%sum : index)
^end(%result: index):
  return %result : index
}
func.func @switch(%flag: i8, %a: index, %b: index) -> index {
  cf.switch %flag : i8, [default: ^end(%a, %b : index, index), -7: ^end(%b, %a : index, index)]
^end(%x: index, %y: index):
  return %x : index
}"""
START = "".join(f"%c{n} = arith.constant {n} : index\n" for n in (0, 1, 2, 3, 9, 2000, -7))


def program(body):
    return main(START + body, DECLARATIONS)


INDEX_OPS = "add sub mul and or xor maxs maxu mins minu shl shrs shru rems remu"
INDEX_OPS += " divs divu ceildivs ceildivu floordivs"
# Each gives an index %r.
CASES = [
    *(f"%r = index.{name} %c-7, %c3" for name in INDEX_OPS.split()),
    "%r = index.sizeof",
    "%t = index.bool.constant true\n%r = index.castu %t : i1 to index",
    "%r = func.call @sum_to(%c2000) : (index) -> index",
    "%f = index.casts %c-7 : index to i8\n%r = func.call @switch(%f, %c1, %c2)"
    " : (i8, index, index) -> index",
    """%r, %s = scf.for %i = %c-7 to %c9 step %c3 iter_args(%a = %c0, %b = %c1) -> (index, index) {
         %c = index.add %a, %i
         scf.yield %b, %c : index, index }""",
    """%low = arith.constant 100 : i8
       %high = arith.constant 200 : i8
       %by = arith.constant 25 : i8
       %r = scf.for unsigned %i = %low to %high step %by iter_args(%a = %c0) -> index : i8 {
         %wide = index.castu %i : i8 to index
         %b = index.add %a, %wide
         scf.yield %b : index }""",
    """%r = scf.while (%a = %c1) : (index) -> index {
         %more = index.cmp ult(%a, %c2000)
         scf.condition(%more) %a : index
       } do { ^bb0(%b: index):
         %c = index.mul %b, %c3
         scf.yield %c : index }""",
    """%r = scf.index_switch %c2 -> index
       case 1 { scf.yield %c9 : index } case 2 { scf.yield %c3 : index } default { scf.yield %c0
           : index }""",
    """%r = scf.parallel (%i, %j) = (%c1, %c0) to (%c3, %c9) step (%c1, %c2) init (%c1) -> index {
         %p = index.mul %i, %j
         scf.reduce(%p : index) { ^bb0(%a: index, %b: index):
           %c = index.add %a, %b
           scf.reduce.return %c : index } }""",
    *(f"%r = affine.apply affine_map<(i)[s] -> (i {op} s * 2 - i)>(%c-7)[%c3]" for op in ("mod",
     "floordiv", "ceildiv")),
    *(f"%r = affine.{op} affine_map<(i) -> (i, 4, i * -2)>(%c-7)" for op in ("min", "max")),
    """%r = affine.for %i = max affine_map<(i) -> (i, 1)>(%c-7) to min affine_map<()[s]
        -> (s, 20)>()[%c9] step 3 iter_args(%a = %c0) -> index {
         %b = affine.if affine_set<(i)
             : (i - 2 >= 0, i mod 2 == 0)>(%i) -> index { affine.yield %i
                 : index } else { affine.yield %c2000 : index }
         %c = index.add %a, %b
         affine.yield %c : index }""",
    *(f"""%t = affine.parallel (%i, %j) = (1, max(0, 2)) to (3, symbol(%c9)) step (1, 4)
        reduce ("{kind}") -> i32 {{
         %p = index.sub %j, %i
         %q = index.casts %p : index to i32
         affine.yield %q : i32 }}
       %r = index.casts %t : i32 to index""" for kind in ("addi", "ori", "andi", "muli")),
    *(f"%t:3 = affine.delinearize_index {x} into (%c3, 4)"
      f" : index, index, index\n%r = index.add %t#{i}, %c0" for x in ("%c2000", "%c-7")
       for i in range(3)),
    "%r = affine.linearize_index [%c1, %c9, %c2] by (7, %c3, 4) : index",
    "%r = affine.linearize_index disjoint [%c9, %c2] by (4) : index",
    """%m = memref.alloca() : memref<2x3xindex>
       %v = arith.constant dense<[4, 5]> : vector<2xindex>
       affine.vector_store %v, %m[1, 1] : memref<2x3xindex>, vector<2xindex>
       %w = affine.vector_load %m[1, symbol(%c1)] : memref<2x3xindex>, vector<2xindex>
       affine.vector_store %w, %m[0, 0] : memref<2x3xindex>, vector<2xindex>
       %r = affine.load %m[0, 1] : memref<2x3xindex>""",
]  # fmt: skip


def test_control_flow_matches_the_runner():
    show = "func.call @show(%r) : (index) -> ()"
    scopes = (f"scf.execute_region {{\n{case}\n{show}\nscf.yield\n}}" for case in CASES)
    assert_prints_as_runner(program("\n".join(scopes)), passes=["-affine-expand-index-ops"])


POISON = "%p = ub.poison : i1\n"
SHOW = "\ncall @show(%r) : (index) -> ()"


@pytest.mark.parametrize(
    ("message", "body"),
    [
        ("a branch depends on poison from ub.poison", POISON + "scf.if %p { }"),
        ("assertion failed: no", '%f = arith.constant false\ncf.assert %f, "no"'),
        ("step of this loop is not positive", "scf.for %i = %c0 to %c1 step %c-7 { }"),
        ("unreachable", "scf.execute_region { ub.unreachable }"),
        ("division by zero", "%r = index.divu %c1, %c0"),
        ("oversized shift", "%r = index.shl %c1, %c2000" + SHOW),
        ("not positive", "%r = affine.apply affine_map<()[s] -> (5 mod s)>()[%c0]"),
        ("must be positive", "%r:2 = affine.delinearize_index %c1 into (%c0) : index, index"),
        ("`disjoint`", "%r = affine.linearize_index disjoint [%c0, %c9] by (4) : index" + SHOW),
        ("no meaning for test.op", '"test.op"() : () -> ()'),
        ("cannot be run", "%p = ub.poison : tensor<?xf32>"),
        ("cannot be run", "%p = ub.poison : memref<2xf32>"),
    ],
)
def test_faults(message, body):
    expect_fault(program(body), message)


def test_threads_take_their_own_ways():
    text = """func.func @main(%id: index) -> (index, index, index) {
        %c0 = index.constant 0
        %c1 = index.constant 1
        %c12 = index.constant 12
        %sum = scf.for %i = %c0 to %id step %c1 iter_args(%a = %c0) -> index {
          %b = index.add %a, %i
          scf.yield %b : index
        }
        %safe = index.cmp ne(%id, %c0)
        %quotient = scf.if %safe -> index {
          %q = index.divu %c12, %id
          scf.yield %q : index
        } else {
          scf.yield %c1 : index
        }
        %grown = scf.while (%a = %quotient) : (index) -> index {
          %more = index.cmp ult(%a, %c12)
          scf.condition(%more) %a : index
        } do {
        ^bb0(%b: index):
          %c = index.add %b, %b
          scf.yield %c : index
        }
        return %sum, %quotient, %grown : index, index, index
    }"""
    assert in_threads(text, 4) == [[0, 0, 1, 3], [1, 12, 6, 4], [16, 12, 12, 16]]


def test_a_memref_can_be_selected():
    text = """func.func @main(%c: i1, %a: memref<1xi8>, %b: memref<1xi8>) -> memref<1xi8> {
        %r = arith.select %c, %a, %b : memref<1xi8>
        return %r : memref<1xi8>
    }"""
    assert tw.run(text, False, np.zeros(1, np.int8), np.ones(1, np.int8)) == [1]
