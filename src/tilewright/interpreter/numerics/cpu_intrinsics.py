"""Running the CPU instructions that passes call as intrinsics, as their records describe them."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Attribute

from tilewright.interpreter.core.kinds import Kind
from tilewright.interpreter.core.shapes import concatenated, reshaped
from tilewright.interpreter.core.values import Value, derived, rearranged, where, zeros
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
    factor = types.vector(types.integer(record.a.bits), record.lanes * record.k)
    sums = types.vector(types.integer(record.c.bits), record.lanes)
    return [*[sums] * record.accumulates, factor, factor, sums]


def apply(record: Instruction | Lookup, kind: Kind, operands: Sequence[Value]) -> Value:
    if isinstance(record, Lookup):
        return _look_up(record, kind, *operands)
    return _dot_product(record, kind, *operands)


def _look_up(lookup: Lookup, kind: Kind, first: Value, indices: Value, *second: Value) -> Value:
    numbers, reach = kind.to_bits(indices.data).astype(np.int64), lookup.reach
    places = np.arange(lookup.lanes) // reach * reach + numbers % reach
    table = concatenated(first, *second)
    result = rearranged(lambda entries: np.take_along_axis(entries, places, axis=1), table)
    if lookup.zero_from is not None:
        result = where(numbers < lookup.zero_from, result, zeros(kind, result.shape))
    return derived(result.data, kind, result, indices)


def _dot_product(dot: Instruction, kind: Kind, *operands: Value) -> Value:
    *start, a, b = operands
    products = a.data.view(dot.a.element).astype(np.int64) * b.data.view(dot.b.element)
    terms = reshaped(derived(products, kind, a, b), (dot.lanes, dot.k))
    sums = terms.data.sum(axis=2) + sum(each.data for each in start)
    if dot.summation is Summation.SATURATING:
        sums = sums.clip(np.iinfo(dot.c.element).min, np.iinfo(dot.c.element).max)
    worst = Value(sums, kind, terms.doubts().min(axis=2))
    return derived(kind.from_bits(sums), kind, worst, *start)
