"""`products.tsv` holds what QEMU 10.2 computed with 128-bit vectors, as little-endian bytes.

Each row is one instruction on random operands: any bits, numbers near one, special values, or
numbers whose products are near the ends of the range.
"""

import csv
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw

from support.vector_runs import DTYPES, function, random, run_lanes

TABLE = Path(__file__).with_name("products.tsv").read_text().splitlines()
ROWS = list(csv.DictReader(TABLE, delimiter="\t"))


def product(op, narrow, wide, clauses="acc(%c) masks(%p, %q)"):
    n, w = (16 // DTYPES[element].itemsize for element in (narrow, wide))
    row, mask, tile = f"vector<[{n}]x{narrow}>", f"vector<[{n}]xi1>", f"vector<[{w}]x[{w}]x{wide}>"
    name, _, kind = op.partition(" ")
    body = f"%r = arm_sme.{name} %a, %b {kind} {clauses} : {row}, {row}"
    parameters = f"%a: {row}, %b: {row}, %p: {mask}, %q: {mask}, %c: {tile}"
    return function(parameters, tile, body + (f" into {tile}" if "way" in op else ""))


def operands_of(row):
    names = "lhs", "rhs", "lhs_mask", "rhs_mask", "acc"
    elements = row["input"], row["input"], "i1", "i1", row["tile"]
    *vectors, acc = (
        np.frombuffer(bytes.fromhex(row[name]), DTYPES[element])
        for name, element in zip(names, elements, strict=True)
    )
    return *vectors, acc.reshape(-1, 16 // acc.itemsize)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: "-".join(list(row.values())[:4]))
def test_products_match_qemu_bit_for_bit(row):
    text, operands = product(row["op"], row["input"], row["tile"]), operands_of(row)
    assert tw.run(text, *operands).tobytes().hex() == row["result"]
    bounded = run_lanes(text, [array[None] for array in operands], bound_rounding=True)
    assert bounded.data.tobytes().hex() == row["result"]


@pytest.mark.parametrize("vscale", [1, 3])
def test_without_an_accumulator_the_tile_starts_at_zero(vscale):
    rng, n = np.random.default_rng(0), 16 * vscale
    a, b, p, q = (random(rng, n, element) for element in ("i8", "i8", "i1", "i1"))
    text = product("usmops_4way", "i8", "i32", "masks(%p, %q)")
    result = tw.run(text, a, b, p, q, np.ones((n // 4, n // 4), np.int32), vscale=vscale)
    rows, columns = (v.astype(int).reshape(-1, 4) for v in (a.view(np.uint8) * p, b * q))
    np.testing.assert_array_equal(result, -rows @ columns.T)


def test_a_plain_product_of_integers_wraps():
    rng = np.random.default_rng(1)
    (a, b), c, (p, q) = random(rng, (2, 4), "i32"), random(rng, (4, 4), "i32"), np.eye(2, 4) == 0
    result = tw.run(product("outerproduct kind<sub>", "i32", "i32"), a, b, p, q, c)
    np.testing.assert_array_equal(result, c - np.outer(a * p, b * q))


@pytest.mark.parametrize(
    ("narrow", "largest", "scale", "rounds"),
    [
        ("f16", 9, 1, False),
        ("bf16", 9, 1, False),
        ("f16", 9, 2.0**24, True),
        ("bf16", 9, 2.0**24, True),
        ("f16", 0, 2.0**-140, False),
        ("bf16", 0, 2.0**-140, True),
    ],
)
def test_the_bound_covers_rounding_to_odd_and_flushing(narrow, largest, scale, rounds):
    rng, everything = np.random.default_rng(2), np.ones(8, bool)
    a, b = rng.integers(-largest, largest + 1, (2, 8)).astype(DTYPES[narrow])
    c = (rng.integers(1, 9, (4, 4)) * scale).astype(np.float32)
    arrays = [array[None] for array in (a, b, everything, everything, c)]
    result = run_lanes(product("fmopa_2way", narrow, "f32"), arrays, bound_rounding=True)
    sums = a.astype(float).reshape(4, 2) @ b.astype(float).reshape(4, 2).T
    errors = abs(result.data[0] - sums - c)
    assert errors.any() == result.doubts().any() == rounds
    assert (errors <= result.doubts()[0]).all()
