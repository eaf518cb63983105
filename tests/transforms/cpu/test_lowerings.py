"""What the CPU rewrites leave alone, and the edges of what they take. Kernels test the rest."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.ir.printing import to_text
from tilewright.targets.cpu.vector_units import AVX2
from tilewright.transforms.arith.float_extension import ExpandFloatExtension, MoveFieldsToF16
from tilewright.transforms.cpu.dot_products import ContractToDotProducts
from tilewright.transforms.cpu.fp4_lookup import LookUpFp4, TabulateFp4
from tilewright.transforms.rewrite import apply_rewrites
from tilewright.transforms.vector.contractions import ContractToMultiplyAdds
from tilewright.transforms.vector.transfers import SplitTransfers
from tilewright.transforms.vector.transposes import TransposeByQuads

from support.ir import read
from support.native import Compiled

ARGUMENTS = """%i: index, %p: f32, %row: vector<4xf32>, %tile: vector<4x4xf32>, %mask: vector<4xi1>,
    %half: vector<4x4xf16>, %thin: vector<3x4xf32>, %cube: vector<4x4x4xf32>,
    %flat: memref<?xf32>, %matrix: memref<?x?xf32>, %gaps: memref<?xf32, strided<[2]>>,
    %tensor: tensor<8xf32>, %fp4: vector<8xf4E2M1FN>"""


def contract(rhs_map="k, n", kind="add", operand="%tile", type="vector<4x4xf32>"):
    maps = ", ".join(f"affine_map<(m, n, k) -> ({map})>" for map in ("m, k", rhs_map, "m, n"))
    return f"""vector.contract {{indexing_maps = [{maps}], kind = #vector.kind<{kind}>,
        iterator_types = ["parallel", "parallel", "reduction"]}}
        {operand}, {operand}, %tile : {type}, {type} into vector<4x4xf32>"""


CONTRACT, TRANSFERS = ContractToMultiplyAdds(has_fma=True), SplitTransfers()
EXTEND, LOOK_UP = ExpandFloatExtension(converts_f16=True), LookUpFp4(AVX2.byte_shuffle)
READ, SWAP = "vector.transfer_read", "{permutation_map = affine_map<(i, j) -> (j, i)>}"


@pytest.mark.parametrize(
    "rewrite, op, reason",
    [
        (CONTRACT, contract(kind="maxnumf"), "not added"),
        (CONTRACT, contract(rhs_map="n, k"), "not indexed"),
        (CONTRACT, contract(operand="%half", type="vector<4x4xf16>"), "not widened"),
        (ContractToDotProducts(()), contract(), "of columns"),
        (TRANSFERS, f"{READ} %tensor[%i], %p : tensor<8xf32>, vector<4xf32>", "not a memref"),
        (TRANSFERS, f"{READ} %flat[%i], %p, %mask : memref<?xf32>, vector<4xf32>", "masked"),
        (
            TRANSFERS,
            f"{READ} %matrix[%i, %i], %p {SWAP} : memref<?x?xf32>, vector<4x4xf32>",
            "follow",
        ),
        (TRANSFERS, f"{READ} %matrix[%i, %i], %p : memref<?x?xf32>, vector<4xf32>", "rank"),
        (TRANSFERS, f"{READ} %gaps[%i], %p : memref<?xf32, strided<[2]>>, vector<4xf32>", "contig"),
        (
            TransposeByQuads(),
            "vector.transpose %thin, [1, 0] : vector<3x4xf32> to vector<4x3xf32>",
            "of 4",
        ),
        (
            TransposeByQuads(),
            "vector.transpose %cube, [1, 0, 2] : vector<4x4x4xf32> to vector<4x4x4xf32>",
            "matrix",
        ),
        (EXTEND, "arith.extf %row : vector<4xf32> to vector<4xf64>", "to f32"),
        (EXTEND, "arith.extf %half : vector<4x4xf16> to vector<4x4xf32>", "an instruction"),
        (LOOK_UP, "arith.extf %half : vector<4x4xf16> to vector<4x4xf32>", "from fp4"),
        (LOOK_UP, "arith.extf %fp4 : vector<8xf4E2M1FN> to vector<8xf32>", "from words"),
    ],
)
def test_refusals(rewrite, op, reason):
    assert_declines(rewrite, f"func.func @f({ARGUMENTS}) {{ %0 = {op} \n return }}", reason)


def assert_declines(rewrite, text, reason):
    module = read(text)
    before, reasons = to_text(module), []
    apply_rewrites(module, [rewrite], lambda op, why: reasons.append(why))
    assert to_text(module) == before
    assert len(reasons) == 1
    assert reason in reasons[0]


def assert_rewritten_exactly(rewrite, text, *arguments):
    """The interpreter runs the rewrite's AVX2 instructions, and this CPU runs its own."""
    module = read(text)
    apply_rewrites(module, [rewrite], lambda op, why: pytest.fail(why))
    assert "llvm.call_intrinsic" in to_text(module)
    np.testing.assert_array_equal(tw.run(to_text(module), *arguments), tw.run(text, *arguments))
    Compiled(text).assert_as_interpreted("main", *arguments)


def dot(x, w, *, field=8, word=32, n=8, kind="add"):
    """x and w are like "s8", or "u7 nuw" for fields that are truncated with that promise."""
    k, acc = 5 * word // field, f"vector<{n}xi32>"

    def widened(name, spelling, shape):
        (sign, *digits), *promise = spelling.split()
        source, type = f"%{name}.fields", f"vector<{shape}xi{''.join(digits)}>"
        flags, cut = "".join(f"overflow<{each}>" for each in promise), ""
        if type != (whole := f"vector<{shape}xi{field}>"):
            source, cut = f"%{name}.cut", f"%{name}.cut = arith.trunci {source} {flags}"
            cut += f" : {whole} to {type}"
        return f"{cut}\n%{name} = arith.ext{sign}i {source} : {type} to vector<{shape}xi32>"

    def factor(name, spelling):
        columns, fields = f"vector<{n}x5xi{word}>", f"vector<{n}x{k}xi{field}>"
        return f"""%{name}.columns = vector.transpose %{name}s, [1, 0] : {words} to {columns}
        %{name}.split = vector.bitcast %{name}.columns : {columns} to {fields}
        %{name}.fields = vector.transpose %{name}.split, [1, 0]
            : {fields} to vector<{k}x{n}xi{field}>
        {widened(name, spelling, f"{k}x{n}")}"""

    words = f"vector<5x{n}xi{word}>"
    maps = ", ".join(f"affine_map<(n, k) -> ({map})>" for map in ("k, n", "k, n", "n"))
    return f"""func.func @main(%xs: {words}, %ws: {words}, %acc: {acc}) -> {acc} {{
        {factor("x", x)}
        {factor("w", w)}
        %r = vector.contract {{indexing_maps = [{maps}], kind = #vector.kind<{kind}>,
            iterator_types = ["parallel", "reduction"]}}
            %x, %w, %acc : vector<{k}x{n}xi32>, vector<{k}x{n}xi32> into {acc}
        return %r : {acc}
    }}"""


DOTS = ContractToDotProducts(AVX2.schedule.dot_products)


@pytest.mark.parametrize(
    "x, w, options, reason",
    [
        ("u8", "s8", {}, "no exact"),  # a pair of products would saturate
        ("s4 nsw", "s4 nsw", {}, "no exact"),  # neither is unsigned
        ("u16", "s16", {"field": 16}, "no exact"),
        ("u4", "s4", {"field": 4}, "no exact"),
        ("u4 nuw", "s8", {"n": 12}, "no exact"),
        ("u4", "s8", {}, "from words"),  # the fields may hold more
        ("u4 nsw", "s8", {}, "from words"),
        ("u8", "s4 nuw", {}, "from words"),
        ("u4 nuw", "s8", {"word": 64}, "from words"),
        ("u4 nuw", "s8", {"kind": "maxsi"}, "not added"),
    ],
)
def test_dot_products_that_could_be_wrong_are_declined(x, w, options, reason):
    assert_declines(DOTS, dot(x, w, **options), reason)


@pytest.mark.parametrize(
    "x, w, field, x_ends, w_ends",
    [
        ("u7 nuw", "s8", 8, (127, 1), (-128, 127)),
        ("s8", "u6 nuw", 8, (-128, 127), (63, 1)),
        ("u8", "s6 nsw", 8, (255, 1), (-32, 31)),
        ("s16", "s16", 16, (-32768, 32767), (-32768, 32767)),
    ],
)
def test_dot_products_are_exact_at_the_ends_of_their_ranges(x, w, field, x_ends, w_ends):
    def words(rows):
        fields = np.repeat(np.array(rows)[:, None], 5 * 32 // field, axis=1)
        return fields.astype(f"i{field // 8}").view(np.int32)

    acc = np.full(8, 2**31 - 1, np.int32)
    xs, ws = words(np.repeat(x_ends, 4)).T, words(w_ends * 4).T
    assert_rewritten_exactly(DOTS, dot(x, w, field=field), xs, ws, acc)


def from_fp4(*steps, shape="32", byte="i8", real="f32", result="i8"):
    """Each step is an op and its second operand: a constant, or %other."""
    bytes, codes, fp4, reals, results = (
        f"vector<{shape}x{element}>" for element in (byte, "i4", "f4E2M1FN", real, result)
    )
    lines = []
    for i, (name, operand) in enumerate(steps):
        if operand != "%other":
            lines.append(f"%c{i} = arith.constant dense<{operand}> : {reals}")
            operand = f"%c{i}"
        lines.append(f"%v{i + 1} = arith.{name} %v{i}, {operand} : {reals}")
    body = "\n".join(lines)
    return f"""func.func @main(%bytes: {bytes}, %other: {reals}) -> {results} {{
        %codes = arith.trunci %bytes : {bytes} to {codes}
        %fp4 = arith.bitcast %codes : {codes} to {fp4}
        %v0 = arith.extf %fp4 : {fp4} to {reals}
        {body}
        %r = arith.fptoui %v{len(steps)} : {reals} to {results}
        return %r : {results}
    }}"""


TABULATE = TabulateFp4(AVX2.byte_shuffle)


@pytest.mark.parametrize(
    "steps, options, reason",
    [
        ([("addf", "%other")], {}, "and constants"),
        ([("addf", [float(i) for i in range(32)])], {}, "and constants"),
        ([("subf", -6.0)], {}, "and constants"),
        ([("addf", 6.0)], {"real": "f16"}, "in f32"),
        ([], {"shape": "16"}, "whole registers"),
        ([], {"shape": "2x32"}, "whole registers"),
        ([], {"shape": "[32]"}, "whole registers"),
        ([], {"byte": "i16"}, "whole registers"),
        ([], {"result": "i16"}, "whole registers"),
    ],
)
def test_what_no_table_of_bytes_gives_is_declined(steps, options, reason):
    assert_declines(TABULATE, from_fp4(*steps, **options), reason)


@pytest.mark.parametrize(
    "steps",
    [
        [("addf", 6.0), ("mulf", 21.25)],  # from 0 to 255
        [("addf", 16777216.0), ("addf", -16777210.0)],  # each step rounds to f32
    ],
)
def test_a_table_holds_what_the_steps_compute(steps):
    bytes = (np.arange(32) * 41).astype(np.int8)  # every code, under other high halves
    assert_rewritten_exactly(TABULATE, from_fp4(*steps), bytes, np.zeros(32, np.float32))


def to_half(source, power, result="f16"):
    bits = {"f4": 4, "f6": 6, "f8": 8}[source[:2]]
    codes, narrow, wide, half = (f"vector<256x{t}>" for t in (f"i{bits}", source, "f32", result))
    return f"""func.func @main(%codes: {codes}) -> {half} {{
        %narrow = arith.bitcast %codes : {codes} to {narrow}
        %wide = arith.extf %narrow : {narrow} to {wide}
        %factor = arith.constant dense<{2.0**power:.20e}> : {wide}
        %scaled = arith.mulf %wide, %factor : {wide}
        %r = arith.truncf %scaled : {wide} to {half}
        return %r : {half}
    }}"""


@pytest.mark.parametrize(
    "source, power", [("f8E4M3FN", -8), ("f8E5M2", 0), ("f6E2M3FN", -14), ("f6E3M2FN", -12)]
)
def test_moved_fields_give_every_codes_value(source, power):
    text, half = to_half(source, power), 2 ** (int(source[1]) - 1)
    module, codes = read(text), (np.arange(256) % (2 * half) - half).tolist()
    apply_rewrites(module, [MoveFieldsToF16()], lambda op, why: pytest.fail(why))
    assert "arith.mulf" not in to_text(module)
    np.testing.assert_array_equal(tw.run(to_text(module), codes), tw.run(text, codes))


@pytest.mark.parametrize(
    "source, power, result, reason",
    [
        ("f8E4M3FN", -7, "f16", "their biases"),
        ("f8E4M3FN", -8, "bf16", "to f16"),
        ("f8E4M3FNUZ", -7, "f16", "from fp8"),
    ],
)
def test_fields_that_would_mean_something_else_are_not_moved(source, power, result, reason):
    assert_declines(MoveFieldsToF16(), to_half(source, power, result), reason)
