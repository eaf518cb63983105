"""`nvvm.mma.sync` and its intrinsic, as written from each record: syntax, meaning and PTX."""

import numpy as np
import pytest
from xdsl.rewriter import InsertPoint

import tilewright as tw
from tilewright.builder import Builder
from tilewright.formats.dtypes import I8, I32, U8
from tilewright.ir import types
from tilewright.ir.printing import to_text
from tilewright.isa.nvidia import mma_sync as nvidia
from tilewright.transforms.nvidia.nvvm_products import mma_sync

from support.ir import assert_round_trips, expect_rejected, read
from support.oracles import run

RECORDS = [each for each in nvidia.INSTRUCTIONS if each.a.element != nvidia.I4]
BYTES = nvidia.mma_sync((16, 8, 32), U8, I8, I32)


def product(record, name="main"):
    """A function of each lane's parts of A, B and C, which adds the product to C."""
    elements = [types.from_dtype(getattr(record, role).element) for role in "abc"]
    counts = [record.layouts[role].count for role in "abc"]
    arguments = map("%{}: memref<32x{}x{}>".format, "abc", counts, elements)
    module = read(f"func.func @{name}({', '.join(arguments)}) {{ return }}")
    body = module.body.block.first_op.body.block
    b = Builder(InsertPoint.at_start(body))
    b.point = InsertPoint.before(body.last_op)
    at, memories = [b.value("gpu.lane_id", [], types.INDEX), 0], list(map(b.wrap, body.args))
    parts = [b.load(memory, at, count) for memory, count in zip(memories, counts, strict=True)]
    b.store(mma_sync(b, record, *parts), memories[2], at)
    return to_text(module)


def multiplied(record, text, *matrices):
    parts = [
        np.ascontiguousarray(record.layouts[role].to_lanes(matrix), getattr(record, role).element)
        for role, matrix in zip("abc", matrices, strict=True)
    ]
    tw.run(text, *parts)
    return record.layouts["c"].to_matrix(parts[2])


def test_syntax_is_that_of_mlir():
    one_of_each_type = {(each.a.element, each.c.element): each for each in RECORDS}
    assert_round_trips(*map(product, one_of_each_type.values()))


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_it_multiplies(record):
    (m, n, k), random = record.shape, np.random.default_rng(0)

    def numbers(role, *shape):
        low = 200 if getattr(record, role).element == U8 else -4
        return random.integers(low, low + 8, shape)

    a, b, c = numbers("a", m, k), numbers("b", k, n), numbers("c", m, n)
    np.testing.assert_array_equal(multiplied(record, product(record), a, b, c), a @ b + c)


def test_integers_wrap_or_saturate():
    matrices = np.ones((16, 32)), np.ones((32, 8)), np.full((16, 8), 2**31 - 1)
    text = product(BYTES)
    assert (multiplied(BYTES, text, *matrices) == -(2**31) + 31).all()
    assert (multiplied(BYTES, text.replace("wrapped", "satfinite"), *matrices) == 2**31 - 1).all()


def test_each_becomes_its_own_instruction(tmp_path):
    functions = (
        product(each, f"f{i}").split("\n", 1)[1].rstrip()[:-1] for i, each in enumerate(RECORDS)
    )
    ptx = tw.compile("".join(functions), target="sm_90").emit("asm")
    for record, kernel in zip(RECORDS, ptx.split(".entry")[1:], strict=True):
        assert record.name in kernel.split()
    (tmp_path / "all.ptx").write_text(ptx)
    run("ptxas", "-O0", "-arch=sm_90", tmp_path / "all.ptx", "-o", tmp_path / "all.cubin")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("k = 32", "k = 16", "A must have types"),
        ("k = 32", "k = 24", "no instruction"),
        ("k = 32", "n = 32", "the sizes m, n and k"),
        ("<col>", "<row>", "no instruction"),
        ("<u8>", "<e4m3>", "no instruction"),
        ("intOverflowBehavior", "other", "needs intOverflowBehavior"),
        ("[3] : !llvm", "[4] : !llvm", "has no field 4"),
    ],
)
def test_refusals(old, new, message):
    expect_rejected(product(BYTES).replace(old, new), message)
