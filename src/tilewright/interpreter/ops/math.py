"""The `math` dialect."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from xdsl.ir import Operation

from tilewright.formats.dtypes import Array, float_info
from tilewright.interpreter.core.bounds import Step
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.kinds import BOOL, F64, Kind
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.meanings import prepares
from tilewright.interpreter.core.rounding import epsilon, round_half_away, spacing
from tilewright.interpreter.core.values import Value, derived
from tilewright.interpreter.numerics import elementwise, floats
from tilewright.interpreter.numerics.promises import keeping_promises

# How far a library's result may be from ours, in units of the last place.
_LIBRARY_ERROR = 4

_Risk = Callable[..., Array]


def _approximate(function: floats.Function, risk: _Risk | None = None) -> Callable[..., Value]:
    """`risk` is the error that the ends of the operands' ranges do not show."""

    def operation(m: Machine, *operands: Value) -> Value:
        result = floats.evaluate(m, function, *operands, step=Step.FUNCTION)
        m.spend(2 * HEAVY * result.data.size)
        if not m.options.bound_rounding:
            return result
        numbers = floats.wide(result)
        bound = np.where(np.isfinite(numbers), _LIBRARY_ERROR * spacing(result.kind, numbers), 0)
        return floats.loosened(result, bound if risk is None else bound + risk(*operands))

    return operation


def _exponential(function: floats.Function) -> Callable[..., Value]:
    """exp(x) is often found as exp2(x * log2(e)), whose argument is rounded."""
    approximate = _approximate(function)

    def operation(m: Machine, value: Value) -> Value:
        if m.options.bound_rounding:
            size = np.nan_to_num(abs(floats.wide(value)), posinf=0)
            value = floats.loosened(value, epsilon(value.kind) * size)
        return approximate(m, value)

    return operation


def _past_a_peak(angle: Value) -> Array:
    """A sine bends by at most 1, which limits how far it bulges between two points."""
    return np.asarray(angle.doubts().clip(0, 2) ** 2 / 2)


def _past_a_pole(angle: Value) -> Array:
    return np.where(np.abs(np.cos(floats.wide(angle))) < angle.doubts(), np.inf, 0)


def _past_zero(value: Value, *others: Value) -> Array:
    return np.where(floats.may_be_zero(value), np.inf, 0)


def _past_the_cut(y: Value, x: Value) -> Array:
    return np.where(floats.may_be_zero(y) & (floats.wide(x) <= x.doubts()), 2 * np.pi, 0)


def _pow(base: Array, exponent: Array) -> Array:
    """For one exponent of 0.5, NumPy takes the square root, which is wrong at -0 and -inf."""
    is_special = (exponent == 0.5) & ((base == 0) | np.isinf(base))
    return np.where(is_special, abs(base), np.power(base, exponent))


exp = _exponential(np.exp)
_power = _approximate(_pow, _past_zero)


def _float_power(m: Machine, base: Value, exponent: Value) -> Value:
    """Lowerings multiply repeatedly, so the error grows with the exponent."""
    count = exponent.kind.signed(exponent.data)
    doubt = derived(count, F64, exponent).doubt
    # Past 2**53 a float is always even, so the sign is found apart.
    sign = floats.evaluate(m, lambda x: np.where(count & 1, np.copysign(1, x), 1.0), base)
    size = _power(m, floats.with_sign(m, np.abs, base), Value(count.astype(float), F64, doubt))
    result = floats.multiply(m, size, sign)
    return result if result.doubt is None else floats.loosened(result, _times(result, abs(count)))


def _times(value: Value, count: Array) -> Array:
    return np.where(count > 0, spacing(value.kind, floats.wide(value)) * count, 0)


def _integer_power(m: Machine, base: Value, exponent: Value) -> Value:
    kind = base.kind
    x, n = kind.signed(base.data), kind.signed(exponent.data)
    if m.any((x == 0) & (n < 0) & (base.doubts() >= 0)):
        raise Undefined("division by zero: 0 to a negative power")
    # The reciprocal of an integer is 0, but for 1 and -1.
    power = np.power(x, np.where(n < 0, n & 1, n)) * ((n >= 0) | (x == 1) | (x == -1))
    return derived(kind.from_bits(power), kind, base, exponent)


def _leading_zeros(kind: Kind, data: Array) -> Array:
    bits = kind.to_bits(data)
    for shift in 1, 2, 4, 8, 16, 32:
        bits = bits | bits >> shift
    zeros: Array = kind.bits - np.bitwise_count(bits)
    return zeros


def _trailing_zeros(kind: Kind, data: Array) -> Array:
    bits = kind.to_bits(data)
    zeros: Array = np.minimum(np.bitwise_count(~bits & bits - 1), kind.bits)
    return zeros


def _of_integer(function: Callable[[Kind, Array], Array]) -> Callable[..., Value]:
    return lambda m, x: derived(x.kind.from_bits(function(x.kind, x.data)), x.kind, x)


def _classifying(test: Callable[[Kind, Array], Array]) -> Callable[..., Value]:
    def operation(m: Machine, value: Value) -> Value:
        data = test(value.kind, floats.wide(value))
        bound = floats.propagated(partial(test, value.kind), data, value)
        may_flip = np.isinf(value.doubts()) | (test is _is_normal) & floats.may_be_zero(value)
        return derived(data, BOOL, value, bound=np.maximum(bound, may_flip))

    return operation


def _is_normal(kind: Kind, numbers: Array) -> Array:
    return np.asarray(np.isfinite(numbers) & (abs(numbers) >= float(float_info(kind.dtype).tiny)))


def _clamp(m: Machine, value: Value, lowest: Value, highest: Value) -> Value:
    capped = elementwise.apply(m, "arith.minimumf", value, highest)
    return elementwise.apply(m, "arith.maximumf", capped, lowest)


_MONOTONIC: dict[str, floats.Function] = {
    **{name: getattr(np, name) for name in ("expm1", "cbrt", "sinh", "tanh")},
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
    "cosh": np.cosh,  # convex, so the end that is further from zero moves it most
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, otypes=[float]),
    "erfc": np.vectorize(math.erfc, otypes=[float]),
}

_OPERATIONS: dict[str, Callable[..., Value]] = {
    **{name: _approximate(function) for name, function in _MONOTONIC.items()},
    "exp": exp,
    "exp2": _exponential(np.exp2),
    "sin": _approximate(np.sin, _past_a_peak),
    "cos": _approximate(np.cos, _past_a_peak),
    "tan": _approximate(np.tan, _past_a_pole),
    "atan2": _approximate(np.arctan2, _past_the_cut),
    "powf": _power,
    "fpowi": _float_power,
    "ipowi": _integer_power,
    "sqrt": floats.square_root,
    "fma": floats.multiply_add,
    "clampf": _clamp,
    "absf": lambda m, x: floats.with_sign(m, np.abs, x),
    "copysign": lambda m, x, sign: floats.with_sign(m, np.copysign, x, sign),
    "ceil": floats.exactly(np.ceil),
    "floor": floats.exactly(np.floor),
    "trunc": floats.exactly(np.trunc),
    "round": floats.exactly(round_half_away),
    "roundeven": floats.exactly(np.rint),
    "isfinite": _classifying(lambda kind, x: np.isfinite(x)),
    "isinf": _classifying(lambda kind, x: np.isinf(x)),
    "isnan": _classifying(lambda kind, x: np.isnan(x)),
    "isnormal": _classifying(_is_normal),
    "absi": _of_integer(lambda kind, data: np.abs(kind.signed(data))),
    "ctlz": _of_integer(_leading_zeros),
    "cttz": _of_integer(_trailing_zeros),
    "ctpop": _of_integer(lambda kind, data: np.bitwise_count(kind.to_bits(data))),
}


@prepares(*(f"math.{name}" for name in _OPERATIONS))
def operation(m: Machine, op: Operation) -> Callable[..., Value]:
    return keeping_promises(m, op, partial(_OPERATIONS[op.name.removeprefix("math.")], m))


@prepares("math.sincos")
def sine_and_cosine(m: Machine, op: Operation) -> Callable[..., list[Value]]:
    parts = [keeping_promises(m, op, partial(_OPERATIONS[name], m)) for name in ("sin", "cos")]
    return lambda angle: [part(angle) for part in parts]
