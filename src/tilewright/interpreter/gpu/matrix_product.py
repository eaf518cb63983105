"""What a matrix instruction computes."""

from functools import reduce

import numpy as np

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.bounds import Step
from tilewright.interpreter.core.kinds import F64
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.rounding import product_residual, round_to
from tilewright.interpreter.core.shapes import sliced, transposed
from tilewright.interpreter.core.values import Value, derived, merged_doubt, rearranged
from tilewright.interpreter.gpu.waves import to_lanes, to_matrix
from tilewright.interpreter.numerics import floats
from tilewright.isa.instruction import Instruction
from tilewright.isa.nvidia.accumulation import Accumulation
from tilewright.isa.nvidia.mma_sync import accumulation_of


def multiply_on_lanes(
    m: Machine, record: Instruction, a: Value, b: Value, c: Value, *scales: Value
) -> Value:
    """Each operand is a lane's fragment, in any shape. The result has that of `c`."""
    layouts, accumulation = record.layouts, accumulation_of(record, m.options.numerics)
    a, b = to_matrix(m, a, layouts["a"]), to_matrix(m, b, layouts["b"])
    if scales:
        a = _scaled(m, a, to_matrix(m, scales[0], layouts["scale_a"]), axis=2)
        b = _scaled(m, b, to_matrix(m, scales[1], layouts["scale_b"]), axis=1)
    d = multiply_accumulate(m, a, b, to_matrix(m, c, layouts["c"]), accumulation)
    return to_lanes(d, layouts["c"], c.shape)


def _scaled(m: Machine, matrix: Value, scales: Value, axis: int) -> Value:
    """In float64, which holds it exactly, and its product with any other."""
    block = matrix.data.shape[axis] // scales.data.shape[axis]
    repeated = rearranged(lambda array: array.repeat(block, axis), scales)
    return floats.evaluate(m, np.multiply, matrix, repeated, kind=F64)


def multiply_accumulate(
    m: Machine, a: Value, b: Value, c: Value, accumulation: Accumulation | None = None
) -> Value:
    """a [batch, M, K] @ b [batch, K, N] + c [batch, M, N], in the type of `c`.

    Integers wrap, and are signed unless their type is unsigned. Floats are summed in float64 and
    rounded once, unless `accumulation` says how a chip does it.
    """
    m.spend(max(a.lanes, b.lanes) * c.data[0].size * a.shape[1])
    if not c.kind.is_float:
        total = _integers(a) @ _integers(b) + c.kind.signed(c.data)
        return derived(c.kind.from_bits(total), c.kind, *_rows_and_columns(a, b), c)
    if accumulation is not None:
        data = accumulation.dot(a.data[:, :, None], b.data.swapaxes(1, 2)[:, None], c.data)
        return derived(data, c.kind, *_rows_and_columns(a, b), c)
    if m.options.bound_rounding:
        return _bounded(m, a, b, c)
    total = np.einsum("...ik,...kj->...ij", floats.wide(a), floats.wide(b)) + floats.wide(c)
    return derived(round_to(c.kind, total), c.kind, *_rows_and_columns(a, b), c)


def _integers(value: Value) -> Array:
    if value.kind.is_unsigned:
        return value.kind.to_bits(value.data).astype(np.int64)
    return value.kind.signed(value.data)


def _rows_and_columns(a: Value, b: Value) -> list[Value]:
    """Values that hold only the doubt of each row of `a` and each column of `b`."""
    doubts = [
        reduce(merged_doubt, np.split(value.doubt, value.doubt.shape[axis], axis))
        for value, axis in ((a, 2), (b, 1))
        if value.doubt is not None
    ]
    return [Value(doubt, F64, doubt) for doubt in doubts]


def _bounded(m: Machine, a: Value, b: Value, c: Value) -> Value:
    """The same sum as a tree of additions, each of which adds its rounding to the bound."""
    left, right = sliced(a, slice(None), None), sliced(transposed(b, (1, 0)), None)
    products = floats.evaluate(
        m, np.multiply, left, right, kind=F64, residual=product_residual, step=Step.PRODUCT
    )
    terms, c = m.bounds.term(products, c.kind), m.bounds.term(c, c.kind)
    while (count := terms.shape[-1]) > 1:
        terms = _halved(m, terms, count // 2)
    total = floats.add(m, sliced(terms, ..., 0), c)
    return m.bounds.total(floats.evaluate(m, np.positive, total, kind=c.kind, step=Step.SUM))


def _halved(m: Machine, terms: Value, half: int) -> Value:
    sums = floats.add(m, sliced(terms, ..., slice(half)), sliced(terms, ..., slice(half, 2 * half)))
    return rearranged(lambda s, x: np.concatenate([s, x[..., 2 * half :]], -1), sums, terms)
