"""Combining many terms in order, with a rounding after each."""

import numpy as np

from tilewright.dialects.vector import CombiningKind
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.bounds import Step
from tilewright.interpreter.core.kinds import F64, Kind
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.rounding import sum_residual
from tilewright.interpreter.core.shapes import concatenated, sliced
from tilewright.interpreter.core.values import Value, where
from tilewright.interpreter.numerics import casts, elementwise, floats, integers

_ROUNDING = CombiningKind.ADD, CombiningKind.MUL


def arith_op(how: CombiningKind, kind: Kind) -> str:
    if how in _ROUNDING:
        return f"arith.{how}{'f' if kind.is_float else 'i'}"
    return f"arith.{how}{'i' if how in ('and', 'or', 'xor') else ''}"


def combined(m: Machine, how: CombiningKind, first: Value, second: Value) -> Value:
    return elementwise.apply(m, arith_op(how, first.kind), first, second)


def folded(
    m: Machine, how: CombiningKind, start: Value | None, terms: Value, mask: Array | None = None
) -> Value:
    """`start`, and then each term along the first axis that the mask sets."""
    kind = terms.kind
    if mask is not None:
        if kind.is_float and kind.bits <= 8 and how not in _ROUNDING:  # it may lack inf and NaN
            start = start and casts.float_to_float(m, start, F64)
            result = folded(m, how, start, casts.float_to_float(m, terms, F64), mask)
            return casts.float_to_float(m, result, kind)
        identity = elementwise.identity(arith_op(how, kind), kind, len(terms.shape))
        terms = where(mask, terms, identity)
    if start is not None:
        terms = concatenated(sliced(start, None), terms)
    return sliced(running(m, how, terms), -1)


def running(m: Machine, how: CombiningKind, terms: Value) -> Value:
    """The first term, the first two combined, and so on along the first axis."""
    kind, count = terms.kind, terms.shape[0]
    m.spend(terms.data.size, steps=HEAVY)
    if not kind.is_float:
        operation = integers.OPERATIONS[arith_op(how, kind)]
        assert isinstance(operation.function, np.ufunc)
        data = operation.function.accumulate(operation.read(kind, terms.data), 1)
        doubt = None if terms.doubt is None else np.where(terms.doubt > 0, np.inf, terms.doubt)
        return Value(kind.from_bits(data), kind, _running_doubt(doubt))
    if how is CombiningKind.ADD and kind.bits >= 16 and not kind.padding:
        return _running_sums(m, terms)
    if how in _ROUNDING:
        results = [sliced(terms, slice(1))]
        for i in range(1, count):
            m.spend(steps=HEAVY)
            results.append(combined(m, how, results[-1], sliced(terms, slice(i, i + 1))))
        return concatenated(*results)
    # Minima and maxima do not depend on the order. Each round doubles the terms that they cover.
    for reach in (2**round for round in range((count - 1).bit_length())):
        rest = combined(m, how, sliced(terms, slice(-reach)), sliced(terms, slice(reach, None)))
        terms = concatenated(sliced(terms, slice(reach)), rest)
    return terms


def _running_sums(m: Machine, terms: Value) -> Value:
    """Once NumPy has found the sums, the errors of all additions can be found together."""
    sums = Value(np.add.accumulate(terms.data, 1, terms.kind.dtype), terms.kind)
    if m.options.bound_rounding:
        terms = m.bounds.term(terms, terms.kind)
        operands = sliced(sums, slice(-1)), sliced(terms, slice(1, None))
        steps = floats.evaluate(m, np.add, *operands, residual=sum_residual, step=Step.SUM)
        terms = concatenated(sliced(terms, slice(1)), steps)
    return m.bounds.total(Value(sums.data, sums.kind, _running_doubt(terms.doubt)))


def _running_doubt(doubt: Array | None) -> Array | None:
    """Bounds add up, and an undefined term spoils all that follow."""
    if doubt is None:
        return None
    lowest = np.minimum.accumulate(doubt, 1)
    return np.where(lowest < 0, lowest, np.cumsum(doubt, 1))
