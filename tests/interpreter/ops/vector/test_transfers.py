import numpy as np
import pytest

from support.running import expect_fault
from support.vector_runs import (
    assert_cases_print_as_runner,
    constant,
    evaluate,
    function,
    literal,
    random,
    vector,
)

SIZES = 4, 5, 6
CUBE = np.arange(120, dtype=np.int32).reshape(SIZES)
MEMREF = "memref<4x5x6xi32>"


def random_transfer(rng, writes):
    """Lines that define its operands, and its text from the indices on."""
    axes = rng.permutation(3)[: rng.integers(1, 4)].tolist()
    extents = {axis: int(rng.integers(1, 5)) for axis in axes}
    start = [int(rng.integers(size + (axis in axes))) for axis, size in enumerate(SIZES)]
    if not writes and rng.random() < 0.4:
        axes.insert(rng.integers(len(axes) + 1), None)
    fits = [a is None or (start[a] + extents[a] <= SIZES[a] and rng.random() < 0.5) for a in axes]
    lines = "".join(f"%i{axis} = arith.constant {at} : index\n" for axis, at in enumerate(start))
    lines += constant("%k", random(rng, [extents[axis] for axis in sorted(extents)], "i1"), "i1")
    results = ", ".join("0" if axis is None else f"d{axis}" for axis in axes)
    text = "[%i0, %i1, %i2]" + ("" if writes else ", %pad") + (", %k" if rng.random() < 0.5 else "")
    text += f" {{permutation_map = affine_map<(d0, d1, d2) -> ({results})>,"
    text += f" in_bounds = {str(fits).lower()}}}"
    return lines, text, [extents.get(axis, 2) for axis in axes]


def test_random_transfers_match_the_runner():
    rng, cases = np.random.default_rng(1), []
    common = f"%m = memref.get_global @g : {MEMREF}\n%pad = arith.constant -1 : i32\n"
    for _ in range(24):
        lines, text, shape = random_transfer(rng, writes=False)
        type = vector(shape, "i32")
        cases.append(f"""{common}{lines}
            %v = vector.transfer_read %m{text} : {MEMREF}, {type}
            vector.print %v : {type}""")
    for _ in range(12):
        lines, text, shape = random_transfer(rng, writes=True)
        cases.append(f"""{common}{lines}{constant("%v", random(rng, shape, "i32"), "i32")}
            vector.transfer_write %v, %m{text} : {vector(shape, "i32")}, {MEMREF}
            func.call @show() : () -> ()""")
    declarations = f"""
        memref.global @g : {MEMREF} = dense<{literal(CUBE)}>
        func.func @show() {{
          %m = memref.get_global @g : {MEMREF}
          %c0 = arith.constant 0 : index
          %row = memref.collapse_shape %m [[0, 1, 2]] : {MEMREF} into memref<120xi32>
          %v = vector.load %row[%c0] : memref<120xi32>, vector<120xi32>
          vector.print %v : vector<120xi32>
          return
        }}"""
    assert_cases_print_as_runner(cases, declarations)


def test_tensors_transfer_as_memrefs_do():
    rng, tensor = np.random.default_rng(2), MEMREF.replace("memref", "tensor")
    for _ in range(15):
        lines, text, shape = random_transfer(rng, writes=False)
        type = vector(shape, "i32")
        ours, expected = (
            evaluate(
                f"%m: {source}, %pad: i32",
                type,
                f"{lines} %r = vector.transfer_read %m{text} : {source}, {type}",
                CUBE.copy(),
                -1,
            )
            for source in (tensor, MEMREF)
        )
        np.testing.assert_array_equal(ours, expected)

        lines, text, shape = random_transfer(rng, writes=True)
        type, value, memory = vector(shape, "i32"), random(rng, shape, "i32"), CUBE.copy()
        write, source = f"vector.transfer_write %v, %m{text} : {type}", CUBE.copy()
        body = f"{lines} {write}, {MEMREF}\n%r = arith.constant 0 : i8"
        evaluate(f"%m: {MEMREF}, %v: {type}", "i8", body, memory, value)
        body = f"{lines} %r = {write}, {tensor}"
        result = evaluate(f"%m: {tensor}, %v: {type}", tensor, body, source, value)
        np.testing.assert_array_equal(result, memory)
        np.testing.assert_array_equal(source, CUBE)


def reading(attributes="", around="{}"):
    read = f"vector.transfer_read %m[%i, %j], %pad {attributes} : memref<?x?xi32>, vector<4xi32>"
    body = f"""
        %pad = arith.constant -1 : i32
        %k = arith.constant dense<[true, false, true, false]> : vector<4xi1>
        %other = arith.constant dense<[70, 71, 72, 73]> : vector<4xi32>
        %r = {around.replace("{}", read)}"""
    return "%m: memref<?x?xi32>, %i: index, %j: index", "vector<4xi32>", body


@pytest.mark.parametrize(
    ("attributes", "start", "index"),
    [
        ("{in_bounds = [true]}", (0, 3), [0, 6]),
        ("", (5, 0), [5, 0]),
        ("", (1, -1), [1, -1]),
    ],
)
def test_a_read_that_may_not_cross_an_edge(attributes, start, index):
    text = function(*reading(attributes))
    expect_fault(text, f"out of bounds: index {index}", CUBE[0].copy(), *start)


@pytest.mark.parametrize(
    ("operands", "attributes", "column", "expected"),
    [
        ("%k", "", 0, [0, -1, 2, -1]),
        ("%k", "{in_bounds = [true]}", 3, [3, -1, 5, -1]),
        ("%k, %other", "", 4, [4, 71, -1, 73]),
    ],
)
def test_a_read_inside_vector_mask(operands, attributes, column, expected):
    around = f"vector.mask {operands} {{ {{}} }} : vector<4xi1> -> vector<4xi32>"
    assert evaluate(*reading(attributes, around), CUBE[0].copy(), 0, column).tolist() == expected


def test_elements_that_are_vectors():
    source, type = "memref<3xvector<2xi32>>", "vector<3x2xi32>"
    body = f"""
        %flat = vector.type_cast %m : memref<3x2xi32> to {source}
        %pad = arith.constant dense<[-1, -2]> : vector<2xi32>
        %c0 = arith.constant 0 : index
        %r = vector.transfer_read %flat[%i], %pad : {source}, {type}
        vector.transfer_write %r, %flat[%c0] : {type}, {source}"""
    memory = np.arange(6, dtype=np.int32).reshape(3, 2)
    result = evaluate("%m: memref<3x2xi32>, %i: index", type, body, memory, 1)
    assert result.tolist() == memory.tolist() == [[2, 3], [4, 5], [-1, -2]]


def test_a_source_without_dimensions():
    body = """
        %v = vector.transfer_read %t[], %pad : tensor<i32>, vector<i32>
        %u = vector.transfer_write %v, %t[] : vector<i32>, tensor<i32>
        %r = vector.transfer_read %u[], %pad {permutation_map = affine_map<() -> (0, 0)>}
          : tensor<i32>, vector<2x3xi32>"""
    result = evaluate("%t: tensor<i32>, %pad: i32", "vector<2x3xi32>", body, np.int32(7), 0)
    assert result.tolist() == [[7] * 3] * 2


@pytest.mark.parametrize("row", [-1, 5])
@pytest.mark.parametrize("column, mask", [(6, ""), (0, ", %none")])
def test_an_outer_index_must_be_in_bounds_even_if_nothing_is_moved(row, column, mask):
    common = "%pad = arith.constant 0 : i32  %none = arith.constant dense<false> : vector<4xi1>"
    for access in (
        f"%r = vector.transfer_read %m[%i, %j], %pad{mask} : memref<?x?xi32>, vector<4xi32>",
        f"""%r = vector.broadcast %pad : i32 to vector<4xi32>
        vector.transfer_write %r, %m[%i, %j]{mask} : vector<4xi32>, memref<?x?xi32>""",
    ):
        text = function(*reading()[:2], f"{common}\n{access}")
        expect_fault(text, f"out of bounds: index {[row, column]}", CUBE[0].copy(), row, column)


def test_only_a_mask_excuses_a_negative_row_of_a_tile():
    def tile(mask):
        body = f"""%pad = arith.constant -1 : i32
            %k = arith.constant dense<[[false], [true]]> : vector<2x1xi1>
            %r = vector.transfer_read %m[%i, %j], %pad{mask} : memref<?x?xi32>, vector<2x1xi32>"""
        return reading()[0], "vector<2x1xi32>", body

    expect_fault(function(*tile("")), "out of bounds: index [-1, 6]", CUBE[0].copy(), -1, 6)
    assert evaluate(*tile(", %k"), CUBE[0].copy(), -1, 2).tolist() == [[-1], [2]]
