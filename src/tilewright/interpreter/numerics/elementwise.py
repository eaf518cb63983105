"""Any `arith` op by name, for the ops that are defined in terms of them.

    apply(m, "arith.maxsi", a, b)
    apply(m, "arith.extf", a, kind=wider)

Operands have one rank, and NumPy broadcasts them.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.kinds import BOOL, Kind
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.rounding import round_to
from tilewright.interpreter.core.values import Value, derived, where, with_rank
from tilewright.interpreter.numerics import floats, integers
from tilewright.interpreter.numerics.casts import CASTS

OPERATIONS: dict[str, Callable[..., Value]] = {
    **integers.OPERATIONS,
    "arith.addf": floats.add,
    "arith.subf": floats.subtract,
    "arith.mulf": floats.multiply,
    "arith.divf": floats.divide,
    "arith.remf": floats.remainder,
    "arith.negf": lambda m, value: floats.with_sign(m, np.negative, value),
    "arith.maximumf": floats.exactly(floats.maximum),
    "arith.minimumf": floats.exactly(floats.minimum),
    "arith.maxnumf": floats.exactly(partial(floats.maximum, larger=np.fmax)),
    "arith.minnumf": floats.exactly(partial(floats.minimum, smaller=np.fmin)),
}

_FLOAT_IDENTITIES = {
    **{"arith.addf": -0.0, "arith.maximumf": -np.inf, "arith.maxnumf": np.nan},
    **{"arith.mulf": 1.0, "arith.minimumf": np.inf, "arith.minnumf": np.nan},
}

_RELATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def apply(m: Machine, name: str, *operands: Value, kind: Kind | None = None) -> Value:
    """A cast needs the `kind` of its result."""
    if name not in CASTS:
        return OPERATIONS[name](m, *operands)
    assert kind is not None
    return CASTS[name](m, operands[0], kind)


def identity(name: str, kind: Kind, rank: int = 0) -> Value:
    """The operand with which an op changes nothing, with length 1 along `rank` axes."""
    shape, top = (1,) * (rank + 1), 2 ** (kind.bits - 1)
    if kind.is_float:
        return Value(round_to(kind, np.full(shape, _FLOAT_IDENTITIES[name])), kind)
    numbers = {"muli": 1, "andi": -1, "minui": -1, "maxsi": -top, "minsi": top - 1}
    return Value(kind.from_bits(np.full(shape, numbers.get(name.removeprefix("arith."), 0))), kind)


def compare(predicate: str, first: Value, second: Value) -> Value:
    """By a predicate of `arith.cmpi` or `arith.cmpf`."""
    kind, relation = first.kind, _RELATIONS.get(predicate[-2:])
    if kind.is_float:
        a, b = floats.wide(first), floats.wide(second)
        if_ordered = relation(a, b) if relation else predicate in ("ord", "true")
        data = np.where(np.isnan(a) | np.isnan(b), predicate[0] in "ut", if_ordered)
    else:
        assert relation is not None
        read = kind.to_bits if predicate[0] == "u" else kind.signed
        a, b = read(first.data), read(second.data)
        data = relation(a, b)
    if first.doubt is None and second.doubt is None:
        return Value(data, BOOL)
    doubt = np.maximum(first.doubts(), 0) + np.maximum(second.doubts(), 0)
    gap = np.abs(a.astype(np.float64) - b) if relation else np.inf
    may_wrap = not kind.is_float and predicate[0] == "u"
    may_flip = (doubt > 0) & (may_wrap | np.isinf(doubt) | (gap <= doubt))
    return derived(data, BOOL, first, second, bound=may_flip.astype(np.float64))


def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    """The side that is not chosen counts only where the condition is in doubt."""
    chosen = where(condition.data, if_true, if_false)
    if condition.doubt is None:
        return chosen
    other = where(condition.data, if_false, if_true)
    if chosen.kind.is_float:
        gap = floats.distance(floats.wide(chosen), floats.wide(other))
    else:
        gap = np.where(chosen.data == other.data, 0, np.inf)
    gap = np.where(other.doubts() < 0, np.inf, gap + other.doubts())
    may_flip = with_rank(condition.doubt, gap.ndim) > 0
    bound = np.maximum(chosen.doubts(), np.where(may_flip, gap, 0))
    return derived(chosen.data, chosen.kind, condition, chosen, bound=bound)
