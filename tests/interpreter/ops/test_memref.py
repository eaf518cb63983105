import numpy as np
import pytest

import tilewright as tw
from tilewright.interpreter.core.faults import RunError

from support.running import assert_prints_as_runner, expect_fault, in_threads, main

DECLARATIONS = f"""
memref.global "private" @counting : memref<4x6xi32> = dense<{np.arange(24).reshape(4, 6).tolist()}>
memref.global "private" constant @shape : memref<2xindex> = dense<[3, 8]>
memref.global "private" @blank : memref<2xi32> = uninitialized
memref.global "private" @elsewhere : memref<2xi32>
func.func private @printMemrefI32(memref<*xi32>)
func.func private @printI64(i64)
func.func @on_stack() -> memref<i32> {{
  %a = memref.alloca() : memref<i32>
  return %a : memref<i32>
}}"""
START = """
%c0 = arith.constant 0 : index
%c1 = arith.constant 1 : index
%c2 = arith.constant 2 : index
%c4 = arith.constant 4 : index
%minus = arith.constant -1 : index
%seven = arith.constant 7 : i32
%g = memref.get_global @counting : memref<4x6xi32>
%d = memref.cast %g : memref<4x6xi32> to memref<?x?xi32>
"""
ANY = "strided<[?, ?], offset: ?>"


def program(body):
    return main(START + body, DECLARATIONS)


# Each gives %v, of the type that ends it.
VIEWS = [
    "%v = memref.subview %g[1, 1][2, 3][2, 2]"
    " : memref<4x6xi32> to memref<2x3xi32, strided<[12, 2], offset: 7>>",
    "%v = memref.subview %g[0, 2][4, 1][1, 1]"
    " : memref<4x6xi32> to memref<4xi32, strided<[6], offset: 2>>",
    "%v = memref.subview %g[1, 2][1, 1][1, 1]"
    " : memref<4x6xi32> to memref<i32, strided<[], offset: 8>>",
    "%v = memref.subview %d[%c2, %c1][%c2, %c2][%minus, %c4]"
    f" : memref<?x?xi32> to memref<?x?xi32, {ANY}>",
    "%v = memref.transpose %g (i, j) -> (j, i)"
    " : memref<4x6xi32> to memref<6x4xi32, strided<[1, 6]>>",
    "%v = memref.collapse_shape %d [[0, 1]] : memref<?x?xi32> into memref<?xi32>",
    "%v = memref.expand_shape %d [[0, 1], [2]] output_shape [%c2, 2, 6]"
    " : memref<?x?xi32> into memref<?x2x?xi32>",
    "%v = memref.reinterpret_cast %g to offset: [%c4], sizes: [3, 2], strides: [%c0, %minus]"
    f" : memref<4x6xi32> to memref<3x2xi32, {ANY}>",
    """%s = memref.get_global @shape : memref<2xindex>
       %v = memref.reshape %g(%s) : (memref<4x6xi32>, memref<2xindex>) -> memref<?x?xi32>""",
    """%t = memref.transpose %g (i, j) -> (j, i)
        : memref<4x6xi32> to memref<6x4xi32, strided<[1, 6]>>
       %a = memref.alloc() : memref<6x4xi32>
       memref.copy %t, %a : memref<6x4xi32, strided<[1, 6]>> to memref<6x4xi32>
       %v = memref.assume_alignment %a, 4 : memref<6x4xi32>""",
    """%bytes = memref.alloca() : memref<12xi8>
       affine.for %i = 0 to 12 {
         %byte = arith.index_cast %i : index to i8
         affine.store %byte, %bytes[11 - %i] : memref<12xi8>
       }
       %v = memref.view %bytes[%c4][%c2] : memref<12xi8> to memref<?xi32>""",
    """%old = memref.atomic_rmw addi %seven, %g[%c1, %c1] : (i32, memref<4x6xi32>) -> i32
       %older = memref.generic_atomic_rmw %g[%c0, %c1] : memref<4x6xi32> {
       ^bb0(%x: i32):
         %y = arith.subi %x, %old : i32
         memref.atomic_yield %y : i32
       }
       %oldest = memref.atomic_rmw maxu %seven, %g[%c0, %c1] : (i32, memref<4x6xi32>) -> i32
       %v = memref.get_global @counting : memref<4x6xi32>""",
    """%a = memref.alloc() : memref<1xi32>
       memref.store %seven, %a[%c0] : memref<1xi32>
       %b = memref.realloc %a(%c2) : memref<1xi32> to memref<?xi32>
       memref.store %seven, %b[%c1] : memref<?xi32>
       %v = memref.cast %b : memref<?xi32> to memref<2xi32>""",
    f"""%s = memref.subview %d[%c1, %c2][%c2, %c1][%c2, %c1]
        : memref<?x?xi32> to memref<?x?xi32, {ANY}>
       %m:6 = memref.extract_strided_metadata %s
           : memref<?x?xi32, {ANY}> -> memref<i32>, index, index, index, index, index
       %size = memref.dim %d, %c1 : memref<?x?xi32>
       %rank = memref.rank %d : memref<?x?xi32>
       %v = memref.reinterpret_cast %m#0
           to offset: [%m#1], sizes: [%m#2, %rank], strides: [%m#4, %m#5]
           : memref<i32> to memref<?x?xi32, {ANY}>""",
]  # fmt: skip


def test_views_match_the_runner():
    scopes = (
        f"""scf.execute_region {{
          {text}
          %u = memref.cast %v : {text[text.rindex("memref<") :]} to memref<*xi32>
          func.call @printMemrefI32(%u) : (memref<*xi32>) -> ()
          scf.yield
        }}"""
        for text in VIEWS
    )
    assert_prints_as_runner(program("\n".join(scopes)), passes=["-memref-expand"])


ALLOC, FREE = "%a = memref.alloc() : memref<i32>\n", "memref.dealloc %a : memref<i32>\n"
LOAD = "%x = memref.load %a[] : memref<i32>\n"
PRINT = "%y = arith.extsi %x : i32 to i64\ncall @printI64(%y) : (i64) -> ()"
FAULTS = [
    ("index [4, 0] in a memref of sizes [4, 6]", "%x = memref.load %g[%c4, %c0] : memref<4x6xi32>"),
    ("index [1, -1]", "memref.store %seven, %g[%c1, %minus] : memref<4x6xi32>"),
    ("use after free: it was freed by memref.dealloc at line", ALLOC + FREE + LOAD),
    ("double free", ALLOC + FREE + FREE),
    ("it is a global", "memref.dealloc %g : memref<4x6xi32>"),
    ("it is on the stack", ALLOC.replace("alloc", "alloca") + FREE),
    ("a scope that has ended", "%a = call @on_stack() : () -> memref<i32>\n" + LOAD),
    ("a scope that has ended", """%a = memref.alloca_scope -> memref<i32> {
        %b = memref.alloca() : memref<i32>
        memref.alloca_scope.return %b : memref<i32> }\n""" + LOAD),
    ("printed value depends on uninitialized memory from memref.alloc at", ALLOC + LOAD + PRINT),
    ("from memref.global", """%a = memref.get_global @blank : memref<2xi32>
        %x = memref.load %a[%c0] : memref<2xi32>\n""" + PRINT),
    ("an index depends on uninitialized", ALLOC + LOAD + """%i = arith.index_cast %x : i32 to index
        %z = memref.load %g[%i, %i] : memref<4x6xi32>"""),
    ("defined outside this file", "%a = memref.get_global @elsewhere : memref<2xi32>"),
    ("constant", """%a = memref.get_global @shape : memref<2xindex>
        memref.store %c0, %a[%c0] : memref<2xindex>"""),
    ("a size is negative", "%a = memref.alloc(%minus) : memref<?xi32>"),
    ("size 4 in dimension 0", "%a = memref.cast %d : memref<?x?xi32> to memref<5x?xi32>"),
    ("stride 6 in dimension 0",
     "%a = memref.cast %d : memref<?x?xi32> to memref<?x?xi32, strided<[7, 1]>>"),
    ("rank 2", """%u = memref.cast %d : memref<?x?xi32> to memref<*xi32>
        %a = memref.cast %u : memref<*xi32> to memref<?xi32>"""),
    ("no such dimension", "%a = memref.dim %d, %c2 : memref<?x?xi32>"),
    ("a slice of 2 from 2 by steps of 2, in dimension 0 of size 4",
     "%a = memref.subview %d[%c2, %c0][%c2, %c1][%c2, %c1]"
     f" : memref<?x?xi32> to memref<?x?xi32, {ANY}>"),
    ("not contiguous", f"""%s = memref.subview %d[%c0, %c0][%c2, %c2][%c1, %c1]
            : memref<?x?xi32> to memref<?x?xi32, {ANY}>
        %a = memref.collapse_shape %s [[0, 1]]
            : memref<?x?xi32, {ANY}> into memref<?xi32, strided<[?], offset: ?>>"""),
    ("do not multiply", "%a = memref.expand_shape %d [[0, 1], [2]] output_shape [%c1, 2, 6]"
     " : memref<?x?xi32> into memref<?x2x?xi32>"),
    ("a copy from sizes [4, 6] to sizes [4, 4]", """%a = memref.alloc(%c4, %c4) : memref<?x?xi32>
        memref.copy %d, %a : memref<?x?xi32> to memref<?x?xi32>"""),
    ("element 24 of an allocation of 24", """%a = memref.reinterpret_cast %g
            to offset: [24], sizes: [], strides: []
            : memref<4x6xi32> to memref<i32, strided<[], offset: 24>>
        %x = memref.load %a[] : memref<i32, strided<[], offset: 24>>"""),
    ("does not lie within its source", """%b = memref.alloc() : memref<7xi8>
        %a = memref.view %b[%c4][] : memref<7xi8> to memref<i32>"""),
    ("depends on the lowering", """%b = memref.alloc() : memref<7xi8>
        %a = memref.view %b[%c4][] : memref<7xi8> to memref<2xi4>"""),
    ("cannot be run", "%a = memref.alloc() : memref<2xmemref<i32>>"),
]  # fmt: skip


@pytest.mark.parametrize(("message", "body"), FAULTS, ids=[message for message, _ in FAULTS])
def test_faults(message, body):
    expect_fault(program(body), message)


def test_uninitialized_memory_may_be_moved_if_nothing_depends_on_it():
    body = "memref.copy %a, %a : memref<i32> to memref<i32>\n%y = arith.addi %x, %x : i32"
    assert tw.run(program(ALLOC + LOAD + body)) is None


@pytest.mark.parametrize(
    ("layout", "symbols", "expected"),
    [
        ("strided<[?, 2], offset: ?>", "[%five, %nine]", (5, 9, 2)),
        ("affine_map<(i, j)[s] -> (i + j * s + 3)>", "[%five]", (3, 1, 5)),
        ("strided<[-3, 1], offset: 1>", "", (1, -3, 1)),
    ],
)
def test_an_allocation_has_the_layout_of_its_type(layout, symbols, expected):
    type = f"memref<2x3xf32, {layout}>"
    text = f"""func.func @main(%five: index, %nine: index, %in: memref<2x3xf32>)
            -> ({type}, index, index, index) {{
        %a = memref.alloc(){symbols} : {type}
        memref.copy %in, %a : memref<2x3xf32> to {type}
        %m:6 = memref.extract_strided_metadata %a : {type} -> memref<f32>{", index" * 5}
        return %a, %m#1, %m#4, %m#5 : {type}, index, index, index
    }}"""
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    contents, *numbers = tw.run(text, 5, 9, array)
    assert (contents.tolist(), tuple(numbers)) == (array.tolist(), expected)


def test_atomics_take_threads_in_order():
    text = """memref.global @sums : memref<2xi64> = dense<[10, 20]>
    func.func @main(%id: index) -> (i64, i64) {
        %sums = memref.get_global @sums : memref<2xi64>
        %at = affine.apply affine_map<(i) -> (i mod 2)>(%id)
        %term = arith.index_cast %id : index to i64
        %old = memref.atomic_rmw addi %term, %sums[%at] : (i64, memref<2xi64>) -> i64
        %new = memref.load %sums[%at] : memref<2xi64>
        return %old, %new : i64, i64
    }"""
    assert in_threads(text, 5) == [[10, 20, 10, 21, 12], [16, 24, 16, 24, 16]]


def test_each_thread_has_its_own_allocation():
    text = """func.func @main(%id: index) -> index {
        %a = memref.alloca() : memref<index>
        memref.store %id, %a[] : memref<index>
        %b = memref.reinterpret_cast %a to offset: [N], sizes: [], strides: []
            : memref<index> to memref<index, strided<[], offset: N>>
        %x = memref.load %b[] : memref<index, strided<[], offset: N>>
        return %x : index
    }"""
    assert in_threads(text.replace("N", "0"), 3) == [[0, 1, 2]]
    with pytest.raises(RunError, match="out of bounds"):
        in_threads(text.replace("N", "1"), 3)
