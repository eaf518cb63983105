import tracemalloc

import pytest

import tilewright as tw

from support.running import expect_fault, main

START = """%c0 = arith.constant 0 : index
%c1 = arith.constant 1 : index
%many = arith.constant 0x7FFFFFFFFFFFFFFF : index
%true = arith.constant true
"""
MIB = 1 << 20


def forever(body):
    return f"scf.for %i = %c0 to %many step %c1 {{\n{body}\n}}"


@pytest.mark.parametrize(
    "body",
    [
        forever(""),
        forever('vector.print str "again"'),
        "cf.br ^loop\n^loop:\ncf.br ^loop\n^end:",
        "scf.while : () -> () { scf.condition(%true) } do { scf.yield }",
        "scf.parallel (%i, %j) = (%c0, %c0) to (%many, %many) step (%c1, %c1) { }",
        "scf.forall (%i) in (%many) { }",
        "affine.for %i = 0 to %many { }",
        "affine.parallel (%i) = (0) to (symbol(%many)) { }",
    ],
)
def test_a_runaway_loop_is_stopped(body):
    expect_fault(main(START + body), "limit of 500 steps: raise it with --max-steps", max_steps=500)


def test_endless_recursion_is_stopped():
    body = "scf.if %true { func.call @main() : () -> () }"
    expect_fault(main(START + body), "nest past the fixed limit of 2500")


@pytest.mark.parametrize(
    "body",
    [
        "%a = memref.alloc(%many, %many) : memref<?x?xf32>",
        "%a = memref.alloc() : memref<2xf32, strided<[1000000000000]>>",
        "%a = tensor.empty(%many) : tensor<?xi8>",
        "%a = arith.constant dense<1> : vector<100000x100000xi8>",
        "%a = vector.step : vector<[1000000]xindex>",
        forever("%a = memref.alloca() : memref<100000xf32>"),
        "%v = vector.step : vector<50000xindex>\ncall @main() : () -> ()",
        """%a = memref.alloc() : memref<4000000xi8>
           %p = ub.poison : i8
           memref.store %p, %a[%c0] : memref<4000000xi8>""",
        """%a = memref.alloc() : memref<1xi8>
           %b = memref.reinterpret_cast %a to offset: [0], sizes: [%many], strides: [0]
             : memref<1xi8> to memref<?xi8, strided<[0]>>
           memref.copy %b, %b : memref<?xi8, strided<[0]>> to memref<?xi8, strided<[0]>>""",
    ],
)
def test_memory_stays_near_its_limit(body):
    tracemalloc.start()
    try:
        expect_fault(main(START + body), "raise it with --max-memory", max_memory=16 * MIB)
        assert tracemalloc.get_traced_memory()[1] < 24 * MIB
    finally:
        tracemalloc.stop()


def test_memory_that_is_given_back_does_not_count():
    body = """affine.for %i = 0 to 40 {
        %a = memref.alloc() : memref<100000xf32>
        memref.dealloc %a : memref<100000xf32>
        %v = vector.step : vector<10000xindex>
    }"""
    assert tw.run(main(body), max_memory=2 * MIB) is None


def test_a_limit_past_what_the_machine_has_is_still_an_error():
    body = "%a = memref.alloc() : memref<100000000000000000xf32>"
    expect_fault(main(body), "too little memory", max_memory=2**62)


def test_more_dimensions_than_numpy_has_are_an_error():
    expect_fault(main(f"%a = arith.constant dense<1> : vector<{'1x' * 70}i8>"), "30 dimensions")
