"""Running the CPU instructions that passes call as intrinsics, as their records describe them."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Attribute

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.kinds import Kind
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.shapes import concatenated, sliced
from tilewright.interpreter.core.values import Value, derived, rearranged, where, zeros
from tilewright.interpreter.numerics import bfloat, casts
from tilewright.ir import types
from tilewright.isa import x86
from tilewright.isa.arm import neon
from tilewright.isa.instruction import Instruction, Summation
from tilewright.isa.lookup import Lookup

_LOOKUPS = *x86.BYTE_SHUFFLES.values(), *x86.PERMUTES, neon.BYTE_SHUFFLE
INTRINSICS: dict[str, Instruction | Lookup] = {
    **{each.intrinsic: each for each in (*x86.DOT_PRODUCTS, *neon.DOT_PRODUCTS)},
    **{each.intrinsic: each for each in _LOOKUPS},
}


def signature(record: Instruction | Lookup) -> list[Attribute]:
    """The types of the operands, and then that of the result."""
    if isinstance(record, Lookup):
        register = types.vector(types.integer(record.bits), record.lanes)
        return [register] * (record.table_registers + 2)
    m, n, k = record.shape
    factor = types.vector(types.from_dtype(record.a.element), record.lanes * m * k)
    sums = types.vector(types.from_dtype(record.c.element), record.lanes * m * n)
    return [*[sums] * record.accumulates, factor, factor, sums]


def apply(m: Machine, record: Instruction | Lookup, kind: Kind, operands: Sequence[Value]) -> Value:
    if isinstance(record, Lookup):
        return _look_up(record, kind, *operands)
    if kind.is_float:
        return _bf16_dot_product(m, record, *operands)
    return _dot_product(record, kind, *operands)


def _look_up(lookup: Lookup, kind: Kind, first: Value, indices: Value, *second: Value) -> Value:
    numbers, reach = kind.to_bits(indices.data).astype(np.int64), lookup.reach
    places = np.arange(lookup.lanes) // reach * reach + numbers % reach
    table = concatenated(first, *second)
    result = rearranged(lambda entries: np.take_along_axis(entries, places, axis=1), table)
    if lookup.zero_from is not None:
        result = where(numbers < lookup.zero_from, result, zeros(kind, result.shape))
    return derived(result.data, kind, result, indices)


def _runs(vector: Value, k: int, picks: Array) -> Value:
    """Some of its runs of k elements, as rows."""
    return rearranged(lambda data: data.reshape(len(data), -1, k)[:, picks], vector)


def _bf16_dot_product(m: Machine, dot: Instruction, total: Value, *factors: Value) -> Value:
    wide = [casts.float_to_float(m, each, total.kind) for each in factors]
    even, odd = ([sliced(each, slice(first, None, 2)) for each in wide] for first in (0, 1))
    if dot.summation is Summation.IN_TURN:
        return bfloat.multiply_add(
            m, even[0], even[1], bfloat.multiply_add(m, odd[0], odd[1], total)
        )
    pair = bfloat.add(m, bfloat.multiply(m, *even), bfloat.multiply(m, *odd))
    return bfloat.add(m, total, pair)


def _dot_product(dot: Instruction, kind: Kind, *operands: Value) -> Value:
    *start, a, b = operands
    m, n, k = dot.shape
    rows, columns = np.divmod(np.arange(dot.lanes * m * n), n)  # of A, for each result
    a, b = _runs(a, k, rows), _runs(b, k, rows // m * n + columns)
    products = a.data.view(dot.a.element).astype(np.int64) * b.data.view(dot.b.element)
    terms = derived(products, kind, a, b)
    sums = terms.data.sum(axis=2) + sum(each.data for each in start)
    if dot.summation is Summation.SATURATING:
        sums = sums.clip(np.iinfo(dot.c.element).min, np.iinfo(dot.c.element).max)
    worst = Value(sums, kind, terms.doubts().min(axis=2))
    return derived(kind.from_bits(sums), kind, worst, *start)
