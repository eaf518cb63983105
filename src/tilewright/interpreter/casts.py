"""Conversions between element types."""

from collections.abc import Callable
from functools import partial, reduce
from math import gcd

import numpy as np

from tilewright.interpreter import floats
from tilewright.interpreter.integers import SIGNED, UNSIGNED, Reading
from tilewright.interpreter.kinds import F64, Kind
from tilewright.interpreter.machine import HEAVY, Machine
from tilewright.interpreter.rounding import NEAREST_EVEN, sum_residual
from tilewright.interpreter.values import Value, derived, merged_doubt


def resize(read: Reading, m: Machine, value: Value, kind: Kind) -> Value:
    data = kind.from_bits(read(value.kind, value.data))
    if read is SIGNED and kind.bits >= value.kind.bits:
        return Value(data, kind, value.doubt)
    return derived(data, kind, value)


def float_to_float(m: Machine, value: Value, kind: Kind, mode: str = NEAREST_EVEN) -> Value:
    return floats.evaluate(m, np.asarray, value, kind=kind, mode=mode)


def integer_to_float(read: Reading, m: Machine, value: Value, kind: Kind) -> Value:
    """float64 holds each half exactly, so their sum is rounded just once."""
    numbers = read(value.kind, value.data)
    doubt = value.doubt if read is SIGNED else derived(numbers, kind, value).doubt
    high = Value((numbers >> 32) * 2.0**32, F64)
    low = Value((numbers & 0xFFFFFFFF).astype(np.float64), F64, doubt)
    return floats.evaluate(m, np.add, high, low, kind=kind, residual=sum_residual)


def float_to_integer(read: Reading, m: Machine, value: Value, kind: Kind) -> Value:
    m.spend(HEAVY * value.data.size, steps=HEAVY)
    whole, count = np.trunc(floats.wide(value)), 2.0**kind.bits
    lowest, dtype = (-count / 2, np.int64) if read is SIGNED else (0, np.uint64)
    fits = (whole >= lowest) & (whole < lowest + count)
    data = kind.from_bits(np.where(fits, whole, 0).astype(dtype))
    bound = None if value.doubt is None else floats.spread(np.trunc, whole, value)
    return m.poisoned(derived(data, kind, value, bound=bound), ~fits, "a float out of range")


def bitcast(m: Machine, value: Value, kind: Kind) -> Value:
    """Between types of one width."""
    return derived(kind.from_bits(value.kind.to_bits(value.data)), kind, value)


def reinterpreted(value: Value, kind: Kind, shape: tuple[int, ...]) -> Value:
    """The same bits as elements of any width. The first element has the lowest bits."""
    unit, lanes = gcd(value.kind.bits, kind.bits), value.lanes
    split, joined = (np.arange(0, each.bits, unit, dtype=np.uint64) for each in (value.kind, kind))
    parts = value.kind.to_bits(value.data)[..., None] >> split & 2**unit - 1
    grouped = lanes, *shape, len(joined)
    data = kind.from_bits((parts.reshape(grouped) << joined).sum(axis=-1))
    if value.doubt is None:
        return Value(data, kind)
    doubts = np.broadcast_to(value.doubt[..., None], parts.shape).reshape(grouped)
    return derived(data, kind, Value(data, kind, reduce(merged_doubt, np.moveaxis(doubts, -1, 0))))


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
