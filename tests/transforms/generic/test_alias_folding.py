import re

import pytest

from tilewright.transforms.generic.alias_folding import (
    affine_fold_memref_alias_ops,
    fold_memref_alias_ops,
)
from tilewright.transforms.rewrite import ignore_remark

from support.growth import calls_made
from support.ir import file_check, read, remarks, run_passes, upstream

PASSES = "fold-memref-alias-ops", "affine-fold-memref-alias-ops"
VIEWS = "memref.subview", "memref.expand_shape", "memref.collapse_shape"


def function(source, view, result, *lines):
    """`%v` is a view of `%m`. In the lines, `$V` is its type and `$M` is that of `%m`."""
    word = "to" if view.startswith("subview") else "into"
    body = "\n".join([f"%v = memref.{view} : $M {word} $V", *lines])
    text = f"""func.func @f(%m: $M, %i: index, %j: index, %p: f32, %k: vector<4xi1>) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      {body}
      return
    }}"""
    return text.replace("$M", f"memref<{source}>").replace("$V", f"memref<{result}>")


def used(op, type="f32"):
    return f'%x = {op}\n"test.use"(%x) : ({type}) -> ()'


def load(indices, type):
    return used(f"vector.load %v[{indices}] : $V, vector<{type}>", f"vector<{type}>")


def transfer(indices, type, options=""):
    return used(
        f"vector.transfer_read %v[{indices}], %p {options} : $V, vector<{type}>", f"vector<{type}>"
    )


TILE = "8x8xf32", "subview %m[%i, %j] [4, 4] [1, 1]", "4x4xf32, strided<[8, 1], offset: ?>"
ROWS = "8x8xf32", "subview %m[0, 0] [4, 8] [2, 1]", "4x8xf32, strided<[16, 1]>"
COLUMN = "4x4xf32, strided<[1, 4]>", "subview %m[0, 0] [4, 1] [1, 1]", "4xf32, strided<[1]>"
SLAB = "2x3x4xf32", "subview %m[0, 0, 0] [2, 1, 4] [1, 1, 1]", "2x4xf32, strided<[12, 1]>"
SPLIT = "32xf32", "expand_shape %m [[0, 1]] output_shape [4, 8]", "4x8xf32"
FLAT = "4x8xf32", "collapse_shape %m [[0, 1]]", "32xf32"
UNSIZED = "?x?xf32", "collapse_shape %m [[0, 1]]", "?xf32"
SCALAR = used("memref.load %v[%i, %j] : $V")
MATRIX = '!gpu.mma_matrix<16x16xf32, "COp">'


def test_agrees_with_mlir_opt():
    def looped(*lines):
        return "affine.for %a = 0 to 4 {", *lines, "}"

    corner = "memref<2x2xf32, strided<[8, 1], offset: ?>>"
    nested = f"%w = memref.subview %v[%j, 1] [2, 2] [1, 1] : $V to {corner}"
    texts = [
        function(*TILE, SCALAR),
        function(*TILE, load("%i, %c1", "2x2xf32")),
        function(*TILE, transfer("%c0, %c0", "4xf32")),
        function(*TILE, *looped(used("memref.load %v[%a, %j] : $V"))),
        function(
            *TILE,
            "%a = affine.apply affine_map<()[s0] -> (s0 * 2)>()[%j]",
            used("memref.load %v[%a, %c0] : $V"),
        ),
        function(
            *TILE,
            nested,
            used(f"memref.load %w[%c0, %c0] : {corner}"),
        ),
        function(*ROWS, load("%i, %j", "4xf32")),
        function(*SPLIT, SCALAR),
        function(*SPLIT, *looped(used("affine.load %v[%a, %a + symbol(%i)] : $V"))),
        function(*FLAT, load("%i", "4xf32")),
        function(*UNSIZED, used("memref.load %v[%i] : $V")),
    ]
    ours = upstream([run_passes(text, *PASSES) for text in texts], "-cse")
    assert ours == upstream(texts, *(f"-{name}" for name in PASSES), "-cse")


FOLDED = {
    "hints stay": (
        function(
            *TILE,
            used(
                "vector.load %v[%i, %j] {nontemporal = true, alignment = 16, other}"
                " : $V, vector<4xf32>",
                "vector<4xf32>",
            ),
        ),
        "vector.load %arg0[{{.*}}] {alignment = 16 : i64, nontemporal = true, other}",
    ),
    "a matrix through an expansion": (
        function(
            *SPLIT,
            used(
                "gpu.subgroup_mma_load_matrix %v[%i, %j] {leadDimension = 2 : index, transpose}"
                f" : $V -> {MATRIX}",
                MATRIX,
            ),
        ),
        "%[[I:.*]] = affine.linearize_index [%arg1, %arg2] by (4, 8)",
        "load_matrix %arg0[%[[I]]] {leadDimension = 2 : index, transpose}",
    ),
    "both sides of a copy": (
        function(
            "4x8xf32, 3",
            "collapse_shape %m [[0, 1]]",
            "32xf32, 3",
            "nvgpu.device_async_copy %v[%c0], %v[%i], 4, %j : $V to $V",
        ),
        "%[[I:.*]]:2 = affine.delinearize_index %arg1 into (4, 8)",
        "device_async_copy %arg0[%c0, %c0], %arg0[%[[I]]#0, %[[I]]#1], 4, %arg2",
    ),
    "arithmetic goes outside a mask": (
        function(
            *TILE,
            used(
                "vector.mask %k { vector.transfer_read %v[%i, %j], %p {in_bounds = [true]}"
                " : $V, vector<4xf32> } : vector<4xi1> -> vector<4xf32>",
                "vector<4xf32>",
            ),
        ),
        "affine.apply",
        "vector.mask %arg4 { vector.transfer_read %arg0",
    ),
    "a masked transpose skips the dropped dimension": (
        function(
            *SLAB,
            "%mask = vector.create_mask %i, %j : vector<2x3xi1>",
            transfer(
                "%c0, %i", "3x2xf32", ", %mask {permutation_map = affine_map<(a, b) -> (b, a)>}"
            ),
        ),
        "(d0, d1, d2) -> (d2, d0)",
        "vector.transfer_read %arg0[%c0, %c0, %arg1], %arg3, %0 {in_bounds = [false, true]",
    ),
    "a transfer within one row of a collapse": (
        function(*FLAT, transfer("%c1", "4xf32")),
        "vector.transfer_read %arg0[%c0, %c1], %arg3 {in_bounds = [true]}",
    ),
    "a masked load does not divide by zero": (
        function(
            *UNSIZED,
            "%q = vector.broadcast %p : f32 to vector<4xf32>",
            "vector.maskedstore %v[%i], %k, %q : $V, vector<4xi1>, vector<4xf32>",
        ),
        "%[[N:.*]] = affine.max",
        "affine.delinearize_index %arg1 into (%[[N]])",
    ),
    "sizes in a loop are symbols": (
        function(*UNSIZED, "affine.for %a = 0 to 4 {", used("affine.load %v[%a] : $V"), "}"),
        "memref.dim %arg0",
        "affine.load %arg0",
    ),
    "an affine vector load": (
        function(
            *TILE,
            used("affine.vector_load %v[%i floordiv 2, 0] : $V, vector<4xf32>", "vector<4xf32>"),
        ),
        "affine.vector_load %arg0",
    ),
    "the dropped dimension agrees with the shape": (
        function(
            "?x?x?xf32, strided<[?, ?, ?]>",
            "subview %m[0, 0, 0] [1, 4, 1] [1, 1, 1]",
            "1x4xf32, strided<[?, ?]>",
            used("memref.load %v[%c0, %i] : $V"),
        ),
        "memref.load %arg0[%c0, %arg1, %c0]",
    ),
    "a source with an affine layout": (
        function("8x8xf32, affine_map<(a, b) -> (a * 8 + b)>", *TILE[1:], load("%i, %j", "4xf32")),
        "vector.load %arg0",
    ),
}


@pytest.mark.parametrize("name", FOLDED)
def test_folds(name):
    text, *expected = FOLDED[name]
    after = run_passes(text, *PASSES)
    assert not any(view in after for view in VIEWS)
    read(after)
    file_check("\n".join(f"CHECK: {line}" for line in expected), after)


def test_two_loop_counters_are_multiplied_by_arith():
    text = """func.func @f(%m: memref<64xf32>, %p: f32) {
      affine.for %a = 1 to 4 {
        %v = memref.subview %m[1] [4] [%a]
            : memref<64xf32> to memref<4xf32, strided<[?], offset: 1>>
        memref.store %p, %v[%a] : memref<4xf32, strided<[?], offset: 1>>
        affine.store %p, %v[%a] : memref<4xf32, strided<[?], offset: 1>>
      }
      return
    }"""
    file_check(
        "CHECK: arith.muli %arg2, %arg2\nCHECK: memref.store %arg1, %arg0",
        run_passes(text, *PASSES),
    )
    assert remarks(text, *PASSES) == ["an index into the view's source would not be affine"]


@pytest.mark.parametrize(
    ("box", "type", "expected"),
    [
        ("[1, 2] [2, 2] [2, 3]", "2x2xf32, strided<[32, 3], offset: 18>", "[2, 2] [2, 2] [4, 3]"),
        ("[%c1, 0] [1, 8] [1, 1]", "8xf32, strided<[1], offset: ?>", "[%c2, 0] [1, 8] [2, 1]"),
    ],
)
def test_subviews_merge_and_keep_their_type(box, type, expected):
    text = function(
        *ROWS, used(f"memref.subview %v{box} : $V to memref<{type}>", f"memref<{type}>")
    )
    file_check(
        f"CHECK-NOT: memref.subview\nCHECK: memref.subview %arg0{expected}",
        run_passes(text, *PASSES),
    )


def subview_of_v(box, type):
    return used(f"memref.subview %v{box} : $V to memref<{type}>", f"memref<{type}>")


INSIDE = "{in_bounds = [true]}"
DECLINED = [
    (function(*COLUMN, load("%i", "4xf32")), "does not have stride 1"),
    (
        function(
            *COLUMN,
            used(
                f"gpu.subgroup_mma_load_matrix %v[%i] {{leadDimension = 2 : index}}"
                f" : $V -> {MATRIX}",
                MATRIX,
            ),
        ),
        "does not have stride 1",
    ),
    (
        function(
            *COLUMN,
            "%q = vector.broadcast %p : f32 to vector<4xf32>",
            "vector.maskedstore %v[%i], %k, %q : $V, vector<4xi1>, vector<4xf32>",
        ),
        "not consecutive",
    ),
    (function(*ROWS, load("%i, %j", "2x4xf32")), "not consecutive"),
    (function(*SLAB, load("%i, %j", "2x4xf32")), "not consecutive"),
    (function(*SPLIT, load("%i, %j", "2x4xf32")), "higher rank"),
    (function(*SPLIT, transfer("%i, %j", "4xf32")), "may pass the end"),
    (function(*TILE, transfer("%i, %j", "4xf32")), "may pass the end"),
    (function(*TILE, transfer("%c0, %c0", "[4]xf32")), "may pass the end"),
    (function(*FLAT, transfer("%i", "4xf32", INSIDE)), "not consecutive"),
    (
        function(*SPLIT, transfer("%i, %j", "1x4xf32", "{in_bounds = [true, true]}")),
        "lie along one",
    ),
    (function("4x0xf32", "collapse_shape %m [[0, 1]]", "0xf32", load("%i", "4xf32")), "empty"),
    (
        function(
            "4xf32",
            "subview %m[2] [%i] [1]",
            "?xf32, strided<[1], offset: 2>",
            subview_of_v("[2] [2] [1]", "2xf32, strided<[1], offset: 4>"),
        ),
        "would be invalid",
    ),
    (
        function(
            "?xf32, strided<[?]>",
            f"subview %m[0] [2] [{2**62}]",
            "2xf32, strided<[?]>",
            subview_of_v("[0] [1] [4]", "1xf32, strided<[?]>"),
        ),
        "overflow",
    ),
    (
        function(
            "?x?x?xf32, strided<[?, ?, ?]>",
            "subview %m[0, 0, 0] [2, 4, 1] [1, 1, 1]",
            "2x4xf32, strided<[?, ?]>",
            subview_of_v("[0, 0] [1, 4] [1, 1]", "1x4xf32, strided<[?, ?]>"),
        ),
        "misread",
    ),
]


@pytest.mark.parametrize(("text", "reason"), DECLINED, ids=[reason for _, reason in DECLINED])
def test_declines(text, reason):
    (given,) = remarks(text, *PASSES)
    assert reason in given
    assert run_passes(text, *PASSES) == run_passes(text)


@pytest.mark.parametrize(
    ("view", "type", "index"),
    [
        ("subview %m[%a, 0] [1, 4] [1, 1] : $M to", "4xf32, strided<[1], offset: ?>", "0"),
        ("expand_shape %m [[0], [1, 2]] output_shape [8, %a, 2] : $M into", "8x?x2xf32", "0, 0, 0"),
        ("collapse_shape %n [[0, 1]] : $M into", "?xf32", "0"),
    ],
)
def test_declines_what_varies_in_a_loop_that_is_not_affine(view, type, index):
    text = f"""func.func @f(%m: $M, %i: index, %p: f32) {{
      scf.for %a = %i to %i step %i {{
        %n = memref.alloc(%a) : $M
        %v = memref.{view} memref<{type}>
        affine.store %p, %v[{index}] : memref<{type}>
      }}
      return
    }}""".replace("$M", "memref<8x?xf32>")
    assert remarks(text, *PASSES) == ["an index into the view's source would not be affine"]


def chain(length, step, access, *, each):
    """`length` views, each of the one before, with an access of the last or of each."""
    type = "memref<?xf32, strided<[1], offset: ?>>"
    lines = []
    for n in range(length):
        lines.append(step.replace("$T", type).format(old=f"%v{n}", new=f"%v{n + 1}", n=n))
        if each or n == length - 1:
            lines.append(f"{access} %p, %v{n + 1}[%a] : {type}")
    body = "\n".join(lines)
    return f"""func.func @f(%v0: {type}, %i: index, %p: f32) {{
      affine.for %a = 0 to 4 {{ {body} }}
      return
    }}"""


SUBVIEW = (
    "%o{n} = arith.addi %i, %i : index\n{new} = memref.subview {old}[%o{n}] [%i] [1] : $T to $T"
)
_WIDE = "memref<?x2xf32, strided<[2, 1], offset: ?>>"
RESHAPE = (
    f"%e{{n}} = memref.expand_shape {{old}} [[0, 1]] output_shape [%i, 2] : $T into {_WIDE}\n"
    f"{{new}} = memref.collapse_shape %e{{n}} [[0, 1]] : {_WIDE} into $T"
)


@pytest.mark.parametrize("each", [False, True])
@pytest.mark.parametrize(
    ("step", "access"),
    [(SUBVIEW, "memref.store"), (SUBVIEW, "affine.store"), (RESHAPE, "memref.store")],
    ids=["subviews", "affine", "reshapes"],
)
def test_work_grows_linearly(step, access, each):
    def calls(length):
        module = read(chain(length, step, access, each=each))
        passes = fold_memref_alias_ops(), affine_fold_memref_alias_ops()
        return sum(calls_made(each.run, module, ignore_remark) for each in passes)

    assert calls(96) < 4.8 * calls(24)


def test_only_shared_chains_have_a_limit():
    assert "_shape" not in run_passes(chain(20, RESHAPE, "memref.store", each=False), *PASSES)
    assert "other users" in remarks(chain(20, RESHAPE, "memref.store", each=True), *PASSES)[0]


@pytest.mark.parametrize("view, basis", [(FLAT, r"\(8\)"), (UNSIZED, r"\(%\w+\)")])
@pytest.mark.parametrize(
    "access",
    [
        "%x = vector.maskedload %v[%i], %k, %y : $V, vector<4xi1>, $Y into $Y",
        "%x = vector.expandload %v[%i], %k, %y : $V, vector<4xi1>, $Y into $Y",
        "vector.maskedstore %v[%i], %k, %y : $V, vector<4xi1>, $Y",
        "vector.compressstore %v[%i], %k, %y : $V, vector<4xi1>, $Y",
    ],
)
def test_a_masked_access_promises_no_outer_bound(access, view, basis):
    lines = f"%y = vector.broadcast %p : f32 to $Y\n{access}" + '\n"test.use"(%x) : ($Y) -> ()' * (
        "%x" in access
    )
    after = run_passes(function(*view, lines.replace("$Y", "vector<4xf32>")), *PASSES)
    assert re.search(rf"delinearize_index %i into {basis} : index, index", after)


def test_a_masked_transfer_that_may_start_outside_a_collapse_stays():
    """Its outer index would be out of bounds, which no mask excuses."""
    row = "1x8xf32", "collapse_shape %m [[0, 1]]", "8xf32"
    for start, stays in ("%i", True), ("%c1", False):
        text = function(*row, transfer(start, "4xf32", ", %k {in_bounds = [true]}"))
        assert ("collapse_shape" in run_passes(text, *PASSES)) == stays
