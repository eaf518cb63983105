import random
import subprocess

import pytest

from tilewright.dialects.memref import SubviewOp
from tilewright.ir.diagnostics import LocatedError

from support.ir import SEPARATOR, assert_round_trips, expect_rejected, read, run_passes
from support.oracles import program

GLOBALS = """
memref.global "private" constant @g : memref<2xf32> = dense<[1.0, 0xFF800000]> {alignment = 64}
memref.global @h : memref<2xi8> = uninitialized
memref.global "private" @elsewhere : memref<i32>
"""


def function(body):
    return f"""{GLOBALS}
    func.func @f(%m: memref<4x8xf32>, %d: memref<?x?xf32>, %u: memref<*xf32>, %b: memref<64xi8>,
                 %s: memref<2xindex>, %i: index, %x: f32) {{
      {body}
      return
    }}"""


def test_round_trips():
    body = """
    %0 = memref.get_global @g : memref<2xf32>
    %1 = memref.alloc(%i)[%i] {alignment = 16} : memref<?x4xf32, strided<[4, 1], offset: ?>, 3>
    %2 = memref.alloca()[%i] : memref<2x4xf32, affine_map<(d0, d1)[s0] -> (d0 * s0 + d1)>>
    %3 = memref.realloc %b(%i) : memref<64xi8> to memref<?xi8>
    memref.dealloc %3 : memref<?xi8>
    %4 = memref.alloca_scope -> (f32) { memref.alloca_scope.return %x : f32 }
    memref.alloca_scope { }
    %5 = memref.load %m[%i, %i] {nontemporal = true, alignment = 4} : memref<4x8xf32>
    memref.store %x, %m[%i, %i] {other} : memref<4x8xf32>
    memref.copy %m, %u : memref<4x8xf32> to memref<*xf32>
    %6 = memref.atomic_rmw maxnumf %x, %m[%i, %i] : (f32, memref<4x8xf32>) -> f32
    %7 = memref.generic_atomic_rmw %m[%i, %i] : memref<4x8xf32> {
      ^bb0(%old: f32): memref.atomic_yield %old : f32
    }
    memref.prefetch %m[%i, %i], write, locality<1>, instr : memref<4x8xf32>
    %8 = memref.cast %m : memref<4x8xf32> to memref<?x8xf32, strided<[?, 1], offset: ?>>
    %9 = memref.memory_space_cast %u : memref<*xf32> to memref<*xf32, 1>
    %10 = memref.subview %m[%i, 1] [1, %i] [1, 2]
        : memref<4x8xf32> to memref<?xf32, strided<[2], offset: ?>>
    %11 = memref.reinterpret_cast %u to offset: [2], sizes: [%i, 3], strides: [%i, 1]
        : memref<*xf32> to memref<?x3xf32, strided<[?, 1], offset: 2>>
    %12 = memref.expand_shape %d [[0], [1, 2]] output_shape [%i, %i, 2]
        : memref<?x?xf32> into memref<?x?x2xf32>
    %13 = memref.collapse_shape %m [[0, 1]] : memref<4x8xf32> into memref<32xf32>
    %14 = memref.transpose %m (i, j) -> (j, i)
        : memref<4x8xf32> to memref<8x4xf32, strided<[1, 8]>>
    %15 = memref.view %b[%i][%i] : memref<64xi8> to memref<?x2xf32>
    %16 = memref.reshape %m(%s) : (memref<4x8xf32>, memref<2xindex>) -> memref<?x?xf32>
    %17 = memref.dim %u, %i : memref<*xf32>
    %18 = memref.rank %u : memref<*xf32>
    %19:6 = memref.extract_strided_metadata %d
        : memref<?x?xf32> -> memref<f32>, index, index, index, index, index
    %20 = memref.extract_aligned_pointer_as_index %m : memref<4x8xf32> -> index
    %21 = memref.assume_alignment %m, 16 : memref<4x8xf32>
    """
    assert_round_trips(function(body))


M = "memref<4x8xf32>"


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("memref.get_global @f : memref<2xf32>", "no memref.global"),
        ("memref.get_global @g : memref<3xf32>", "has type"),
        ("memref.alloc() : memref<?xf32>", "each dynamic size"),
        ("memref.alloc() : memref<2xf32, strided<[?]>>", "each symbol"),
        ("memref.alloca() {alignment = 3} : memref<2xf32>", "power of two"),
        ("memref.realloc %b : memref<64xi8> to memref<?xi8>", "expected a size"),
        (f"memref.load %m[%i] : {M}", "an index for each"),
        (f"memref.copy %m, %b : {M} to memref<64xi8>", "differ in shape"),
        (f"memref.atomic_rmw addi %x, %m[%i, %i] : (f32, {M}) -> f32", "does not apply"),
        (f"memref.prefetch %m[%i, %i], read, locality<4>, data : {M}", "locality"),
        (f"memref.cast %m : {M} to memref<4x8xf32, strided<[9, 1]>>", "differ in layout"),
        ("memref.cast %u : memref<*xf32> to memref<*xf32>", "must be ranked"),
        (f"memref.memory_space_cast %m : {M} to memref<?x8xf32, 1>", "only in memory space"),
        (f"memref.subview %m[0] [1] [1] : {M} to memref<f32>", "expected 2 offsets"),
        (f"memref.subview %m[0, 0] [5, 8] [1, 1] : {M} to memref<5x8xf32>", "lie inside"),
        (f"memref.subview %m[0, 0] [2, 2] [1, 1] : {M} to memref<2x2xf32>", "strided<[8, 1]>"),
        (f"memref.collapse_shape %m [[1, 0]] : {M} into memref<32xf32>", "in order"),
        (f"memref.transpose %m (i, j) -> (i, i) : {M} to {M}", "permutation"),
        (f"memref.transpose %m (i, j) -> (j, i) : {M} to memref<8x4xf32>", "strided<[1, 8]>"),
        (f"memref.view %m[%i][] : {M} to memref<2xf32>", "i8"),
        (f"memref.reshape %m(%s) : ({M}, memref<2xindex>) -> memref<32xf32>", "a size for each"),
        (f"memref.assume_alignment %m, 12 : {M}", "power of two"),
        (
            "memref.reinterpret_cast %m to offset: [1], sizes: [], strides: []"
            f" : {M} to memref<f32>",
            "offsets do not agree",
        ),
    ],
)
def test_refusals(op, message):
    expect_rejected(function(op), message)


def test_an_unused_allocation_is_dead():
    assert "alloc" not in run_passes(function("%0 = memref.alloc() : memref<2xf32>"), "cse")


@pytest.mark.parametrize(
    ("source", "sizes", "result", "kept"),
    [
        ("4x4x4xf32", "1, 1, 4", "1x4xf32, strided<[16, 1]>", [0, 2]),
        ("4x4x4xf32", "1, 1, 4", "1x4xf32, strided<[4, 1]>", [1, 2]),
        ("4x4x4xf32, strided<[?, ?, ?]>", "1, 4, 1", "1x4xf32, strided<[?, ?]>", [0, 1]),
    ],
)
def test_kept_dimensions(source, sizes, result, kept):
    module = read(f"""func.func @f(%m: memref<{source}>) {{
      memref.subview %m[0, 0, 0] [{sizes}] [1, 1, 1] : memref<{source}> to memref<{result}>
      return
    }}""")
    (subview,) = (op for op in module.walk() if isinstance(op, SubviewOp))
    assert subview.kept_dimensions() == kept


def random_view(rng):
    """Small numbers, so that a guessed result type is often right."""

    def pick(count, *choices):
        return [str(rng.choice(choices)) for _ in range(count)]

    def type_of(shape):
        strides = [*pick(len(shape), 1, 2, 2, 4, "?", "?")[1:], *pick(1, 1, 1, "?")][: len(shape)]
        layout = f", strided<[{', '.join(strides)}], offset: {rng.choice('000?')}>"
        return f"memref<{'x'.join([*shape, 'f32'])}{rng.choice(['', layout, layout])}>"

    def listed(numbers):
        return f"[{', '.join(numbers).replace('?', '%i')}]"

    shape = pick(2, 1, 2, 2, "?")
    merged = ["?" if "?" in shape else str(int(shape[0]) * int(shape[1]))]
    sizes = pick(2, 1, 1, 2, "?")
    box = " ".join(map(listed, (pick(2, 0, 0, 0, 1, "?"), sizes, pick(2, 1, 1, 1, "?"))))
    kept = [size for size in sizes if size != "1" or rng.random() < 0.4]
    op, before, word, after = rng.choice(
        [
            (f"subview %m{box}", shape, "to", kept),
            (f"subview %m{box}", shape, "to", kept),
            ("collapse_shape %m [[0, 1]]", shape, "into", merged),
            (f"expand_shape %m [[0, 1]] output_shape {listed(shape)}", merged, "into", shape),
            ("cast %m", shape, "to", shape),
        ]
    )
    source = type_of(before)
    view = f"memref.{op} : {source} {word} {type_of(after)}"
    return f"func.func @f(%m: {source}, %i: index) {{ {view} return }}"


@pytest.mark.exhaustive
def test_view_types_are_judged_as_mlir_opt_judges_them():
    rng = random.Random(0)
    texts = [random_view(rng) for _ in range(1500)]
    command = [program("mlir-opt-22"), "-split-input-file"]
    output = subprocess.run(command, input=SEPARATOR.join(texts), text=True, capture_output=True)
    theirs = [bool(chunk.strip()) for chunk in output.stdout.split("// -----")]

    def is_valid(text):
        try:
            return bool(read(text))
        except LocatedError:
            return False

    assert sum(theirs) > 150
    assert [(t, ok) for t, ok in zip(texts, theirs, strict=True) if is_valid(t) != ok] == []
