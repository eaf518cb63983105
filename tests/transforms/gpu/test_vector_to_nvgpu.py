"""`-convert-vector-to-gpu=use-nvgpu=true`, ours and mlir-opt's, against NumPy's products."""

from dataclasses import dataclass, replace
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.ir.printing import to_text

from support import mma_snippets as snippets
from support.checking import mutated
from support.ir import read, remarks, run_passes, upstream
from support.mma_snippets import IN_BOUNDS, SWAPPED, V, cast, contract, function, load, store

PASS, FLAG = "convert-vector-to-gpu{use-nvgpu=true}", "-convert-vector-to-gpu=use-nvgpu=true"
DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
DTYPES |= {"i4": np.int8, "i8": np.int8, "i32": np.int32}
SIZE = 72


@dataclass(frozen=True)
class Product:
    """c += a @ b.T, on tiles that start at row `%i` and column 8 of each memref."""

    factor: str
    total: str
    shape: tuple[int, int, int]
    space: int = 3
    flipped: str = ""  # the factors that lie transposed in memory
    extension: str = ""

    def __str__(self):
        return "-".join(map(str, vars(self).values()))

    @property
    def text(self):
        (m, n, k), lines, memrefs, types = self.shape, [], {}, {}
        for name, element, shape in zip(
            "abc", (self.factor, self.factor, self.total), ((m, k), (n, k), (m, n)), strict=True
        ):
            memrefs[name] = f"memref<{SIZE}x{SIZE}x{element}, {self.space}>"
            types[name] = type = f"vector<{shape[0]}x{shape[1]}x{element}>"
            options = f"{IN_BOUNDS}, {SWAPPED}" if name in self.flipped else IN_BOUNDS
            is_extended = self.extension and name != "c"
            lines += [
                f"%pad_{name} = arith.constant {'0' if 'i' in element else '0.0'} : {element}",
                f"%{'narrow_' if is_extended else ''}v{name} = vector.transfer_read"
                f" %{name}[%i, %c8], %pad_{name} {{{options}}} : {memrefs[name]}, {type}",
            ]
            if is_extended:
                types[name] = wide = type.replace(f"x{element}", f"x{self.total}")
                lines.append(
                    f"%v{name} = arith.{self.extension} %narrow_v{name} : {type} to {wide}"
                )
        multiply = contract("%d", "%va, %vb, %vc", layout="mk nk mn").rpartition(" : ")[0]
        arguments, body = ", ".join(f"%{x}: {memrefs[x]}" for x in "abc"), "\n".join(lines)
        return f"""func.func @main({arguments}, %i: index) {{
            %c8 = arith.constant 8 : index
            {body}
            {multiply} : {types["a"]}, {types["b"]} into {types["c"]}
            vector.transfer_write %d, %c[%i, %c8] {{{IN_BOUNDS}}} : {types["c"]}, {memrefs["c"]}
            return }}"""

    def is_computed_by(self, text):
        """Small integers make every order of summing exact."""
        (m, n, k), rng = self.shape, np.random.default_rng(0)
        a, b, c = rng.integers(-5, 6, (3, SIZE, SIZE))
        left, right = (
            (x[3:, 8:].T if name in self.flipped else x[3:, 8:])[:rows, :k]
            for name, x, rows in (("a", a, m), ("b", b, n))
        )
        found, expected = c.astype(DTYPES[self.total]), c.copy()
        expected[3 : 3 + m, 8 : 8 + n] += left @ right.T
        assert "nvgpu.mma.sync" in text
        assert "vector.contract" not in text
        tw.run(text, *(x.astype(DTYPES[self.factor]) for x in (a, b)), found, 3)
        return np.array_equal(found, expected)


INSTRUCTIONS = [
    *(Product("f16", total, (16, 8, k)) for total in ("f16", "f32") for k in (8, 16)),
    *(Product("f32", "f32", (16, 8, k)) for k in (4, 8)),
    *(Product("i8", "i32", shape) for shape in [(16, 8, 32), (16, 8, 16), (8, 8, 16)]),
    *(Product("i4", "i32", shape) for shape in [(16, 8, 64), (16, 8, 32), (8, 8, 32)]),
    Product("f64", "f64", (8, 8, 4), space=1),
]


def test_mlir_opts_own_output_computes_the_contract():
    """The outside evidence for the layouts of mma.sync and ldmatrix."""
    cases = [replace(each, flipped=side) for each in INSTRUCTIONS for side in ("", "a", "b")]
    outputs = upstream([each.text for each in cases], FLAG, "-canonicalize")
    for case, text in zip(cases, outputs, strict=True):
        assert case.is_computed_by(text), case


def test_every_type_layout_and_multiple_of_an_instruction():
    larger = [
        Product("f16", "f32", (32, 24, 48)),
        Product("f16", "f16", (16, 24, 24)),
        Product("bf16", "f32", (16, 16, 16)),
        Product("f32", "f32", (16, 16, 12)),
        Product("i8", "i32", (24, 16, 48)),
        Product("f16", "f32", (16, 16, 16), extension="extf"),
        Product("i8", "i32", (16, 8, 32), extension="extsi"),
    ]
    cases = [*INSTRUCTIONS, *(replace(each, space=1, flipped="a") for each in larger[:2])]
    cases += [replace(each, flipped=sides) for each, sides in product(larger, ("", "ab"))]
    outputs = upstream([run_passes(each.text, PASS) for each in cases])
    for case, text in zip(cases, outputs, strict=True):
        assert case.is_computed_by(text), case
        assert "arith.ext" not in text


def test_a_warp_tile_takes_one_ldmatrix_for_each_16x16():
    text = run_passes(Product("f16", "f32", (64, 32, 32)).text, PASS)
    assert text.count("numTiles = 4") == text.count("nvgpu.ldmatrix") == 8 + 4
    assert text.count("nvgpu.mma.sync") == 4 * 4 * 2


def test_the_checker_decides_such_pairs():
    before = mutated(
        Product("i8", "i32", (16, 8, 32)).text, "%c8 = arith.constant 8", "%c8 = arith.constant 0"
    )
    after = run_passes(before, PASS)
    assert tw.check(before, after, trials=8).kind == "same"
    assert (
        tw.check(before, mutated(after, "floordiv 16) * 16", "floordiv 16) * 8"), trials=8).kind
        == "differs"
    )


def sliced(name, source, offsets, sizes):
    box = f"offsets = {offsets}, sizes = {sizes}, strides = [1, 1]"
    type = f"vector<{sizes[0]}x{sizes[1]}xf16>"
    return f"{name} = vector.extract_strided_slice {source} {{{box}}} : {V} to {type}\n"


def half_product(offsets):
    """Multiplies by eight rows of a 16x16 B."""
    multiply = contract("%d", "%x, %b, %c", layout="mk nk mn").rpartition(" : ")[0]
    return function(
        *(load(name, "%s", SHARED, at="%c0, %c0") for name in ("%x", "%y")),
        sliced("%b", "%y", offsets, [8, 16]),
        "%c = arith.constant dense<0.0> : vector<16x8xf16>\n",
        f"{multiply} : {V}, vector<8x16xf16> into vector<16x8xf16>\n",
        store("%d").replace(V, "vector<16x8xf16>").replace("%i, %i", "%c0, %c0"),
        arguments=f"%s: {SHARED}",
    )


SHARED = "memref<16x16xf16, 3>"


def test_a_slice_of_b_that_mlir_opt_miscompiles():
    before = half_product([0, 0])
    assert tw.check(before, upstream([before], FLAG)[0], trials=4).kind == "differs"
    after = run_passes(before, PASS)
    assert "nvgpu.mma.sync" in after
    assert tw.check(before, after, trials=4).kind in ("same", "rounding")


def test_a_loop_carries_registers_and_a_bias_is_added():
    rows, columns = "memref<16x64xf16, 3>", "memref<64x16xf16, 3>"
    bias = "in_bounds = [true, true], permutation_map = affine_map<(j) -> (0, j)>"
    wide = snippets.vec("f32")
    text = f"""func.func @main(%a: {rows}, %b: {columns}, %bias: memref<16xf32>,
        %f32: memref<16x16xf32>, %end: index, %pad_f16: f16, %pad_f32: f32) {{
      %i = arith.constant 0 : index
      %c16 = arith.constant 16 : index
      %zero = arith.constant dense<0.0> : {wide}
      %sum = scf.for %k = %i to %end step %c16 iter_args(%c = %zero) -> {wide} {{
        {load("%x", "%a", rows, at="%i, %k")} {load("%y", "%b", columns, at="%k, %i")}
        {contract("%d", "%x, %y, %c", acc="f32")}
        scf.yield %d : {wide}
      }}
      {load("%z", "%bias", "memref<16xf32>", element="f32", at="%i", attrs=bias)}
      %all = arith.addf %sum, %z : {wide}
      {store("%all", element="f32")}
      return }}"""
    after, rng = run_passes(text, PASS), np.random.default_rng(0)
    assert "-> (vector<2x2xf32>, vector<2x2xf32>)" in after
    a, b = (rng.integers(-9, 9, shape).astype(np.float16) for shape in [(16, 64), (64, 16)])
    offsets, found = np.arange(16, dtype=np.float32), np.zeros((16, 16), np.float32)
    for end in 0, 48:
        tw.run(after, a, b, offsets, found, end, 0, 0)
        assert_array_equal(found, a[:, :end].astype(float) @ b[:end] + offsets)


def square_written_to(type, **options):
    square = contract("%d", "%x, %x, %x")
    return function(load("%x"), square, store("%d", "%m", type, **options), arguments=f"%m: {type}")


UNSIGNED = load("%b", element="i8"), cast("%x", "extui", "%b", "i8", "i32")
REFUSED = {
    "no unsigned factors": snippets.product(*UNSIGNED, factor="i32", acc="i32"),
    "16x8x12 product of f16 into f32": Product("f16", "f32", (16, 8, 12)).text,
    "product of i32": snippets.product(load("%x", element="i32"), factor="i32", acc="i32"),
    "does not start at a whole": half_product([4, 0]),
    "more than 256 tiles": Product("f16", "f32", (256, 256, 16)).text,
    "not contiguous": square_written_to(snippets.M, attrs=f"{IN_BOUNDS}, {SWAPPED}"),
    "overlap": square_written_to("memref<16x16xf16, strided<[8, 1]>>"),
    "stride 1": square_written_to("memref<16x16xf16, strided<[?, ?]>>"),
    "differs between the lanes": snippets.product("%l = gpu.lane_id\n", load("%x", at="%l, %i")),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_refused_group_is_unchanged(reason):
    (found,) = remarks(REFUSED[reason], PASS)
    assert reason in found
    assert run_passes(REFUSED[reason], PASS) == to_text(read(REFUSED[reason]))


def test_a_group_with_no_contract_is_left_alone():
    text = snippets.negated(load("%x"))
    assert run_passes(text, PASS) == to_text(read(text))


def test_views_fold_into_the_accesses_of_each_lane():
    case = Product("f16", "f32", (16, 16, 16))
    whole, view = (
        f"memref<{SIZE}x{SIZE}xf16, 3>",
        f"memref<16x16xf16, strided<[{SIZE}, 1], offset: ?>, 3>",
    )
    text = mutated(
        case.text,
        f"%a[%i, %c8], %pad_a {{{IN_BOUNDS}}} : {whole}",
        f"%view[%c0, %c0], %pad_a : {view}",
    )
    subview = f"%view = memref.subview %a[%i, 8] [16, 16] [1, 1] : {whole} to {view}"
    text = mutated(text, "%pad_a =", f"%c0 = arith.constant 0 : index\n {subview}\n %pad_a =")
    after = run_passes(text, PASS, "fold-memref-alias-ops")
    assert "memref.subview" not in after
    assert case.is_computed_by(after)
