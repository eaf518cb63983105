from itertools import product

import numpy as np
import pytest

from support.oracles import mlir_opt
from support.running import expect_fault, main, printed
from support.vector_runs import evaluate, function

TILE, ROW, MASK = "vector<[4]x[4]xi32>", "vector<[4]xi32>", "vector<[4]xi1>"
MEMREF = "memref<?x?xi32>"
PARAMETERS = f"%m: {MEMREF}, %t: {TILE}, %i: index"
PRELUDE = f"""
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %pad = arith.constant -1 : i32
    %k = vector.create_mask %c2 : {MASK}
    %box = vector.create_mask %c2, %i : vector<[4]x[4]xi1>
    %row = vector.extract %t[0] : {ROW} from {TILE}
"""
LAYOUTS = pytest.mark.parametrize(
    ("layout", "oriented"), [("", np.asarray), ("layout<vertical>", np.transpose)]
)


def grid():
    return np.arange(100, dtype=np.int32).reshape(10, 10)


def tile():
    return np.arange(500, 564, dtype=np.int32).reshape(8, 8)


def run(body, result=TILE):
    """At vscale 2, with %i = 3. Gives the result and the memory."""
    memory = grid()
    return evaluate(PARAMETERS, result, PRELUDE + body, memory, tile(), 3, vscale=2), memory


@LAYOUTS
def test_loading_a_tile(layout, oriented):
    result, _ = run(f"%r = arm_sme.tile_load %m[%c1, %c2] {layout} : {MEMREF}, {TILE}")
    np.testing.assert_array_equal(oriented(result), grid()[1:9, 2:])
    result, _ = run(f"%r = arm_sme.tile_load %m[%i, %i], %pad, %box {layout} : {MEMREF}, {TILE}")
    expected = np.pad(grid()[3:5, 3:6], [(0, 6), (0, 5)], constant_values=-1)
    np.testing.assert_array_equal(oriented(result), expected)


@LAYOUTS
@pytest.mark.parametrize(("mask", "rows", "columns"), [("", 8, 8), (", %box", 2, 3)])
def test_storing_a_tile(layout, oriented, mask, rows, columns):
    _, memory = run(f"""
        %r = arm_sme.copy_tile %t : {TILE}
        arm_sme.tile_store %r, %m[%c1, %c2]{mask} {layout} : {MEMREF}, {TILE}""")
    expected = grid()
    expected[1 : 1 + rows, 2 : 2 + columns] = oriented(tile())[:rows, :columns]
    np.testing.assert_array_equal(memory, expected)


@LAYOUTS
def test_slices_in_memory(layout, oriented):
    result, memory = run(f"""
        %r = arm_sme.load_tile_slice %m[%c1, %c2], %k, %t, %i {layout} : {MEMREF}, {MASK}, {TILE}
        arm_sme.store_tile_slice %t, %i, %k, %m[%c2] {layout} : {MEMREF}, {MASK}, {TILE}""")
    expected, stored = tile(), grid()
    stored[2, :2] = oriented(expected)[3, :2]
    oriented(expected)[3] = [12, 13, 0, 0, 0, 0, 0, 0]
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(memory, stored)


@LAYOUTS
def test_slices_in_vectors(layout, oriented):
    result, _ = run(f"%r = arm_sme.extract_tile_slice %t[%i] {layout} : {ROW} from {TILE}", ROW)
    np.testing.assert_array_equal(result, oriented(tile())[3])
    result, _ = run(f"""
        %z = arm_sme.zero : {TILE}
        %r = arm_sme.insert_tile_slice %row, %z[%i] {layout} : {ROW} into {TILE}""")
    np.testing.assert_array_equal(oriented(result), np.outer(np.arange(8) == 3, tile()[0]))


def test_a_new_tile_is_undefined_until_it_is_written():
    body = f"""{PRELUDE}
        %new = arm_sme.get_tile : {TILE}
        %u = arm_sme.insert_tile_slice %row, %new[%c1] : {ROW} into {TILE}
        %r = arm_sme.extract_tile_slice %u[%i] : {ROW} from {TILE}"""
    parts = PARAMETERS, ROW, body
    np.testing.assert_array_equal(evaluate(*parts, grid(), tile(), 1, vscale=2), tile()[0])
    expect_fault(function(*parts), "tile from arm_sme.get_tile", grid(), tile(), 0, vscale=2)
    expect_fault(function(*parts), "a position out of bounds", grid(), tile(), 8, vscale=2)


def test_a_tile_past_the_buffer_is_an_error():
    text = function(PARAMETERS, TILE, f"%r = arm_sme.tile_load %m[%i, %i] : {MEMREF}, {TILE}")
    expect_fault(text, "out of bounds", grid(), tile(), 3, vscale=2)


def test_a_slice_must_be_contiguous():
    strided = "memref<4x4xi32, strided<[?, 2]>>"
    body = f"""
        %s = memref.subview %m[0, 0] [4, 4] [1, 2] : {MEMREF} to {strided}
        %r = arm_sme.tile_load %s[%i, %i] : {strided}, {TILE}"""
    expect_fault(function(PARAMETERS, TILE, body), "contiguous", grid(), tile()[:4, :4], 0)


def test_the_streaming_vector_length():
    sizes = "byte", "half", "word", "double"
    lines = (f"%{s} = arm_sme.streaming_vl <{s}>\nvector.print %{s} : index\n" for s in sizes)
    assert printed(main("".join(lines)), vscale=4) == "64\n32\n16\n8\n"


def test_mlirs_lowerings_of_vector_ops_print_the_same():
    swapped = "permutation_map = affine_map<(i, j) -> (j, i)>, "
    lines = [
        f"%p = vector.mask %box {{ vector.outerproduct %row, %row, %t : {ROW}, {ROW} }}"
        f" : vector<[4]x[4]xi1> -> {TILE}",
        f"%r = vector.transpose %p, [1, 0] : {TILE} to {TILE}",
        f"vector.print %r : {TILE}",
    ]
    for i, (mask, map) in enumerate(product(["", ", %box"], ["", swapped])):
        rest = f"{mask} {{{map}in_bounds = [true, true]}}"
        lines += [
            f"vector.transfer_write %t, %m[%c2, %c1]{rest} : {TILE}, {MEMREF}",
            f"%v{i} = vector.transfer_read %m[%c1, %c2], %pad{rest} : {MEMREF}, {TILE}",
            f"vector.print %v{i} : {TILE}",
        ]
    before = function(PARAMETERS, TILE, PRELUDE + "\n".join(lines))
    tiles = mlir_opt(before, "-convert-vector-to-arm-sme")
    slices = mlir_opt(tiles, "-convert-arm-sme-to-scf")
    assert "arm_sme.tile_load" in tiles
    assert "arm_sme.load_tile_slice" in slices
    outputs = {printed(text, grid(), tile(), 3, vscale=2) for text in (before, tiles, slices)}
    assert len(outputs) == 1
