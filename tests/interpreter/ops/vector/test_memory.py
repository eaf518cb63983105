import numpy as np
import pytest

from support.running import expect_fault, main, printed
from support.vector_runs import (
    assert_cases_print_as_runner,
    constant,
    evaluate,
    function,
    literal,
    random,
)

GRID = np.arange(24, dtype=np.int32).reshape(4, 6)
MEMREF, ROW, MASK = "memref<4x6xi32>", "vector<8xi32>", "vector<8xi1>"
READS = [
    f"vector.load %m[%i, %j] : {MEMREF}, {ROW}",
    f"vector.maskedload %m[%i, %j], %k, %v : {MEMREF}, {MASK}, {ROW} into {ROW}",
    f"vector.expandload %m[%i, %j], %k, %v : {MEMREF}, {MASK}, {ROW} into {ROW}",
    f"vector.gather %m[%i, %j] [%at], %k, %v : {MEMREF}, {ROW}, {MASK}, {ROW} into {ROW}",
]
WRITES = [
    f"vector.store %v, %m[%i, %j] : {MEMREF}, {ROW}",
    f"vector.maskedstore %m[%i, %j], %k, %v : {MEMREF}, {MASK}, {ROW}",
    f"vector.compressstore %m[%i, %j], %k, %v : {MEMREF}, {MASK}, {ROW}",
    f"vector.scatter %m[%i, %j] [%at], %k, %v : {MEMREF}, {ROW}, {MASK}, {ROW}",
]
PARAMETERS = f"%m: {MEMREF}, %i: index, %j: index, %k: {MASK}, %v: {ROW}, %at: {ROW}"
STEPS = np.arange(8, dtype=np.int32)


def test_accesses_past_the_end_of_a_row_match_the_runner():
    rng, cases = np.random.default_rng(3), []
    for read, write in [*zip(READS, WRITES, strict=True)] * 3:
        cases.append(f"""
            %m = memref.get_global @g : {MEMREF}
            %c0 = arith.constant 0 : index
            %i = arith.constant {rng.integers(2)} : index
            %j = arith.constant {rng.integers(6)} : index
            {constant("%k", random(rng, 8, "i1"), "i1")}
            {constant("%v", random(rng, 8, "i32"), "i32")}
            {constant("%at", rng.integers(12, size=8), "i32")}
            %r = {read}
            vector.print %r : {ROW}
            {write}
            %all = vector.load %m[%c0, %c0] : {MEMREF}, vector<24xi32>
            vector.print %all : vector<24xi32>""")
    assert_cases_print_as_runner(cases, f"memref.global @g : {MEMREF} = dense<{literal(GRID)}>")


def accessing(access):
    return PARAMETERS, ROW, f"%r = {access}" if access in READS else f"{access}\n%r = {READS[1]}"


@pytest.mark.parametrize("access", READS + WRITES)
@pytest.mark.parametrize("start", [(3, 0), (0, 6), (1, -1)])
def test_leaving_the_buffer_or_starting_outside_is_an_error(access, start):
    arguments = GRID.copy(), *start, np.ones(8, bool), STEPS, STEPS
    error = expect_fault(function(*accessing(access)), "out of bounds", *arguments)
    assert access.split()[0] in str(error)


@pytest.mark.parametrize("access", READS[1:] + WRITES[1:])
def test_what_is_masked_off_may_lie_anywhere(access):
    arguments = GRID.copy(), 99, -99, np.zeros(8, bool), STEPS, STEPS
    assert evaluate(*accessing(access), *arguments).tolist() == STEPS.tolist()


def test_a_masked_load_may_start_before_the_memref():
    result = evaluate(*accessing(READS[1]), GRID.copy(), 0, -6, STEPS >= 6, -STEPS, STEPS)
    assert result.tolist() == [0, -1, -2, -3, -4, -5, 0, 1]


def test_rows_and_gathers_follow_the_strides():
    view = "memref<2x6xi32, strided<[12, 1]>>"
    body = f"""
        %s = memref.subview %m[0, 0] [2, 6] [2, 1] : {MEMREF} to {view}
        %r = vector.load %s[%i, %j] : {view}, vector<2x3xi32>"""
    result = evaluate(
        f"%m: {MEMREF}, %i: index, %j: index", "vector<2x3xi32>", body, GRID.copy(), 0, 2
    )
    assert result.tolist() == GRID[::2, 2:5].tolist()

    view = "memref<4xi32, strided<[6]>>"
    body = f"""
        %s = memref.subview %m[0, 0] [4, 1] [1, 1] : {MEMREF} to {view}
        %r = vector.gather %s[%i] [%at], %k, %v : {view}, {ROW}, {MASK}, {ROW} into {ROW}"""
    result = evaluate(PARAMETERS, ROW, body, GRID.copy(), 1, 0, STEPS < 3, STEPS, 2 - STEPS)
    assert result.tolist() == [18, 12, 6, 3, 4, 5, 6, 7]


def test_gather_and_scatter_on_tensors_and_inside_vector_mask():
    body = f"""
        %u = {WRITES[3].replace("memref", "tensor")} -> tensor<4x6xi32>
        %even = arith.constant dense<{literal(STEPS % 2 == 0)}> : {MASK}
        %r = vector.mask %even {{
          vector.gather %u[%j, %j] [%at], %k, %at : tensor<4x6xi32>, {ROW}, {MASK}, {ROW} into {ROW}
        }} : {MASK} -> {ROW}"""
    parameters = PARAMETERS.replace("memref", "tensor")
    result = evaluate(parameters, ROW, body, GRID, 0, 1, STEPS < 6, STEPS + 50, STEPS * 2)
    assert result.tolist() == [53, 2, 55, 6, 15, 10, 12, 14]


def test_a_stated_alignment_must_hold():
    parts = PARAMETERS, ROW, f"%r = {READS[0].replace(' :', ' {alignment = 16} :')}"
    others = STEPS > 0, STEPS, STEPS
    assert evaluate(*parts, GRID.copy(), 1, 2, *others).tolist() == list(range(8, 16))
    expect_fault(function(*parts), "not aligned to 16", GRID.copy(), 1, 0, *others)


def test_only_the_elements_that_were_never_written_are_undefined():
    def using(index):
        return main(f"""
            %m = memref.alloc() : memref<4xi32>
            %c0 = arith.constant 0 : index
            %k = vector.constant_mask [2] : vector<4xi1>
            %v = arith.constant dense<5> : vector<4xi32>
            vector.maskedstore %m[%c0], %k, %v : memref<4xi32>, vector<4xi1>, vector<4xi32>
            %r = vector.load %m[%c0] : memref<4xi32>, vector<4xi32>
            %e = vector.extract %r[{index}] : i32 from vector<4xi32>
            vector.print %e : i32""")

    assert printed(using(1)) == "5\n"
    expect_fault(using(2), "uninitialized memory from memref.alloc")
