"""Between a float of any builtin type, as its bits, and a Python float."""

import math
from fractions import Fraction

from xdsl.dialects.builtin import AnyFloat

# f80 and f128, which xDSL cannot pack, by width: the bits below the exponent's 15, and how many of
# them follow the binary point. f80 stores its leading bit.
_WIDE = {80: (64, 63), 128: (112, 112)}
_MAX_EXPONENT, _BIAS = 0x7FFF, 16383


def encode(type: AnyFloat, value: float) -> int:
    """The bits of the nearest value, with ties to even."""
    if type.bitwidth not in _WIDE:
        try:
            return int.from_bytes(type.pack((value,)), "little")
        except OverflowError:  # from f16 and f32
            return encode(type, math.copysign(math.inf, value))
    stored, point = _WIDE[type.bitwidth]
    if math.isfinite(value):
        fraction, power = math.frexp(abs(value))
        exponent = power - 1 + _BIAS if value else 0
        significand = int(math.ldexp(fraction, point + 1))
    else:
        exponent, significand = _MAX_EXPONENT, (2 + math.isnan(value)) << (point - 1)
    sign = math.copysign(1, value) < 0
    return sign << (type.bitwidth - 1) | exponent << stored | significand % (1 << stored)


def decode(type: AnyFloat, bits: int) -> float:
    """Exact, except for a NaN's payload, and for what f80 and f128 hold beyond f64."""
    if type.bitwidth not in _WIDE:
        return type.unpack(bits.to_bytes(type.size, "little"), 1)[0]
    stored, point = _WIDE[type.bitwidth]
    exponent, fraction = bits >> stored & _MAX_EXPONENT, bits % (1 << point)
    sign = -1.0 if bits >> (type.bitwidth - 1) else 1.0
    if exponent == _MAX_EXPONENT:
        return math.nan if fraction else sign * math.inf
    significand = fraction + ((exponent > 0) << point)
    try:
        return sign * float(significand * Fraction(2) ** (max(exponent, 1) - _BIAS - point))
    except OverflowError:
        return sign * math.inf


def literal(type: AnyFloat, bits: int) -> str:
    """Text that reads back as the same bits: decimal where that can, and hex elsewhere."""
    value = decode(type, bits)
    if math.isfinite(value):
        for digits in (6, 8, 16):
            if encode(type, float(text := f"{value:.{digits}e}")) == bits:
                return text
    return f"0x{bits:0{(type.bitwidth + 3) // 4}X}"
