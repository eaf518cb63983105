"""Conversions between element types."""

from collections.abc import Callable
from functools import partial
from math import gcd

import numpy as np

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.bounds import Step
from tilewright.interpreter.core.kinds import F64, Kind
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.rounding import NEAREST_EVEN, holds_all_of, sum_residual
from tilewright.interpreter.core.shapes import reshaped
from tilewright.interpreter.core.values import Value, derived
from tilewright.interpreter.numerics import floats
from tilewright.interpreter.numerics.integers import SIGNED, UNSIGNED, Reading


def resize(read: Reading, m: Machine, value: Value, kind: Kind) -> Value:
    data = kind.from_bits(read(value.kind, value.data))
    if read is SIGNED and kind.bits >= value.kind.bits:
        return Value(data, kind, value.doubt)
    return derived(data, kind, value)


def float_to_float(
    m: Machine, value: Value, kind: Kind, mode: str = NEAREST_EVEN, step: Step = Step.CAST
) -> Value:
    step = Step.EXACT if holds_all_of(kind, value.kind) else step
    return floats.evaluate(m, np.asarray, value, kind=kind, mode=mode, step=step)


def integer_to_float(read: Reading, m: Machine, value: Value, kind: Kind) -> Value:
    """float64 holds each half exactly, so their sum is rounded just once."""
    numbers = read(value.kind, value.data)
    is_plain = value.doubt is None and not m.options.bound_rounding
    if is_plain and value.kind.bits <= 32 and kind.is_native:  # float64 holds the whole
        return Value(numbers.astype(np.float64).astype(kind.dtype), kind)
    doubt = value.doubt if read is SIGNED else derived(numbers, kind, value).doubt
    high = Value((numbers >> 32) * 2.0**32, F64)
    low = Value((numbers & 0xFFFFFFFF).astype(np.float64), F64, doubt)
    return floats.evaluate(m, np.add, high, low, kind=kind, residual=sum_residual, step=Step.CAST)


def float_to_integer(read: Reading, m: Machine, value: Value, kind: Kind) -> Value:
    m.spend(HEAVY * value.data.size, steps=HEAVY)
    whole, count = np.trunc(floats.wide(value)), 2.0**kind.bits
    lowest, dtype = (-count / 2, np.int64) if read is SIGNED else (0, np.uint64)
    fits = (whole >= lowest) & (whole < lowest + count)
    data = kind.from_bits(np.where(fits, whole, 0).astype(dtype))
    bound = None if value.doubt is None else floats.propagated(np.trunc, whole, value)
    return m.poisoned(derived(data, kind, value, bound=bound), ~fits, "a float out of range")


def bitcast(m: Machine, value: Value, kind: Kind) -> Value:
    """Between types of one width."""
    if kind is value.kind:
        return value
    return derived(kind.from_bits(value.kind.to_bits(value.data)), kind, value)


def reinterpreted(m: Machine, source: Value, kind: Kind, shape: tuple[int, ...]) -> Value:
    """The same bits as other elements. Element 0 takes the lowest."""
    if kind is source.kind:
        return reshaped(source, shape)
    # Both kinds of element are whole numbers of pieces of this many bits.
    width = gcd(source.kind.bits, kind.bits)
    old, new = (np.arange(0, each.bits, width, dtype=np.uint64) for each in (source.kind, kind))
    m.check_size(source.data.size * len(old))

    def regrouped(pieces: Array) -> Array:
        return pieces.reshape(source.lanes, *shape, len(new))

    pieces = source.kind.to_bits(source.data)[..., None] >> old & 2**width - 1
    data = kind.from_bits(np.bitwise_or.reduce(regrouped(pieces) << new, -1))
    if source.doubt is None:
        return Value(data, kind)
    doubts = regrouped(np.repeat(source.doubt, len(old)))
    lowest = doubts.min(-1)
    return Value(data, kind, np.where(lowest < 0, lowest, np.where(doubts.any(-1), np.inf, 0)))


CASTS: dict[str, Callable[[Machine, Value, Kind], Value]] = {
    "arith.extsi": partial(resize, SIGNED),
    "arith.extui": partial(resize, UNSIGNED),
    "arith.trunci": partial(resize, SIGNED),
    "arith.index_cast": partial(resize, SIGNED),
    "arith.index_castui": partial(resize, UNSIGNED),
    "arith.extf": float_to_float,
    "arith.truncf": float_to_float,
    "arith.sitofp": partial(integer_to_float, SIGNED),
    "arith.uitofp": partial(integer_to_float, UNSIGNED),
    "arith.fptosi": partial(float_to_integer, SIGNED),
    "arith.fptoui": partial(float_to_integer, UNSIGNED),
    "arith.bitcast": bitcast,
}
