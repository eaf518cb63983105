"""Applying one elementwise op in the interpreter, and exact arithmetic to hold it against."""

import math
from bisect import bisect_left
from fractions import Fraction
from functools import cache

import numpy as np

from tilewright.api.run import entry_function
from tilewright.interpreter.calling import call_function
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.options import Options
from tilewright.interpreter.core.values import Value
from tilewright.ir import floats
from tilewright.ir.parsing import parse

NARROW_FLOATS = (
    *("f4E2M1FN", "f6E2M3FN", "f6E3M2FN", "f8E3M4", "f8E4M3", "f8E4M3FN", "f8E4M3FNUZ"),
    *("f8E4M3B11FNUZ", "f8E5M2", "f8E5M2FNUZ", "f8E8M0FNU"),
)
# The bits after the point, and the exponents of the smallest and largest normal values.
IEEE = {
    "f16": (10, -14, 15),
    "bf16": (7, -126, 127),
    "tf32": (10, -126, 127),
    "f32": (23, -126, 127),
    "f64": (52, -1022, 1023),
}


@cache
def type_named(name):
    function = parse(f"func.func private @f({name})").body.block.first_op
    return function.function_type.inputs.data[0]


def value(type, numbers, doubt=None):
    """A vector of numbers that the type holds exactly."""
    kind = kind_of(type_named(type))
    if kind.is_float:
        with np.errstate(all="ignore"):
            data = np.array([numbers], np.float64).astype(kind.dtype)
    else:
        data = kind.from_bits(np.array([[int(n) % 2**64 for n in numbers]], np.uint64))
    return Value(data, kind, None if doubt is None else np.array([doubt], float))


def applied(op, result, *operands, bounded=False):
    """`op` is its text, in which {0} and so on are the operands' types and {r} the result's."""
    *types, result = (
        f"vector<{operands[0].shape[0]}x{each}>"
        for each in (*(operand.kind.type for operand in operands), result)
    )
    arguments = ", ".join(f"%{name}: {type}" for name, type in zip("abc", types, strict=False))
    body = f"%r = {op.format(*types, r=result)}\nreturn %r : {result}"
    module = parse(f"func.func @main({arguments}) -> {result} {{\n{body}\n}}")
    m = Machine(Options(bound_rounding=bounded))
    return call_function(m, entry_function(module, "main"), operands)[0]


def numbers(value):
    """Python's numbers, with None for an undefined element. Integers are read as signed."""
    kind = value.kind
    with np.errstate(all="ignore"):
        data = value.data.astype(np.float64) if kind.is_float else kind.signed(value.data)
    return [None if d < 0 else n for n, d in zip(data[0].tolist(), value.doubts()[0], strict=True)]


def spelt(items):
    """For comparing lists in which NaN equals NaN, and -0.0 is not 0.0."""
    return [repr(item) for item in items]


@cache
def magnitudes(name):
    """Every finite value of a narrow type that is not negative, from xDSL's decoder."""
    type = type_named(name)
    decoded = (floats.decode(type, bits) for bits in range(2**type.bitwidth))
    return sorted({abs(each) for each in decoded if math.isfinite(each)})


def neighbours(name, size):
    """The values around a magnitude, whether the lower is even, and the largest finite value."""
    if name in IEEE:
        bits, lowest, highest = IEEE[name]
        exponent = size.numerator.bit_length() - size.denominator.bit_length()
        exponent -= Fraction(2) ** exponent > size
        unit = Fraction(2) ** (max(exponent, lowest) - bits)
        largest = (2 - Fraction(2) ** -bits) * 2**highest
        return size // unit * unit, -(-size // unit) * unit, size // unit % 2 == 0, largest
    values = [*map(Fraction, magnitudes(name))]
    largest, has_fraction = values[-1], name != "f8E8M0FNU"
    values.append(2 * largest - values[-2] if has_fraction else 2 * largest)
    above = min(bisect_left(values, size), len(values) - 1)
    below = above if values[above] <= size else max(above - 1, 0)
    return values[below], values[above], has_fraction and below % 2 == 0, largest


def rounded(name, exact, mode="to_nearest_even"):
    """A nonzero fraction as a float of the type."""
    size, sign = abs(Fraction(exact)), 1 if exact > 0 else -1
    below, above, is_even, largest = neighbours(name, size)
    away = {"upward": sign > 0, "downward": sign < 0, "toward_zero": False}.get(mode)
    if (goes_up := away) is None:
        is_tie = 2 * size == below + above
        goes_up = (mode == "to_nearest_away" or not is_even) if is_tie else 2 * size > below + above
    result = above if goes_up else below
    if name == "f8E8M0FNU" and sign < 0:
        return math.nan
    if result > largest and away is not False and not name.startswith(("f4E", "f6E")):
        return math.nan if "FN" in name else sign * math.inf
    return 0.0 if not result and name.endswith("UZ") else sign * float(min(result, largest))
