"""The number formats in exact arithmetic, written from their specifications alone."""

import math
from fractions import Fraction
from functools import cache

import numpy as np

import tilewright as tw

# exponent bits, mantissa bits, and how many of the top magnitudes are not finite
FLOATS = {
    "e2m1": (2, 1, 0),
    "e2m3": (2, 3, 0),
    "e3m2": (3, 2, 0),
    "e4m3": (4, 3, 1),
    "e5m2": (5, 2, 4),
}
MX = {
    "mxfp4": "e2m1",
    "mxfp6_e2m3": "e2m3",
    "mxfp6_e3m2": "e3m2",
    "mxfp8_e4m3": "e4m3",
    "mxfp8_e5m2": "e5m2",
    "mxint8": "int8",
}
ROW_SCALED = {"fp8_e4m3": "e4m3", "fp8_e5m2": "e5m2"}
PLAIN = ("f32", "f16", "bf16")
SCALED = (*ROW_SCALED, *MX, "nvfp4")
INT4 = ("int4_g32", "int4_g64", "int4_g128")
FLOAT_SCALED = (*INT4, "int8_g32", "int8_row", "fp8_e4m3_b128")
FORMATS = (*PLAIN, *SCALED, *FLOAT_SCALED)
ROUNDINGS = ("floor", "ceil", "even", "rceil")


@cache
def magnitudes(element):
    """The finite values from zero up. A value's position is its code."""
    if element == "int8":
        return [Fraction(i, 64) for i in range(128)]
    exponent_bits, mantissa_bits, special = FLOATS[element]
    bias, steps = 2 ** (exponent_bits - 1) - 1, 2**mantissa_bits
    return [
        (Fraction(m, steps) + (e > 0)) * Fraction(2) ** (max(e, 1) - bias)
        for e in range(2**exponent_bits)
        for m in range(steps)
    ][: 2**exponent_bits * steps - special]


def code_values(element):
    """The value of every code, NaN and inf included."""
    if element == "int8":
        return np.arange(256).astype(np.int8) / 64
    specials = {0: [], 1: [math.nan], 4: [math.inf, math.nan, math.nan, math.nan]}
    positive = np.array([*map(float, magnitudes(element)), *specials[FLOATS[element][2]]])
    return np.concatenate([positive, -positive])


def nearest(value, element):
    """Ties go to the even code, and what is too large saturates."""
    values = magnitudes(element)
    code = min(range(len(values)), key=lambda i: (abs(values[i] - abs(value)), i % 2))
    return values[code] if value >= 0 else -values[code]


def floor_log2(value):
    power = value.numerator.bit_length() - value.denominator.bit_length()
    return power - (Fraction(2) ** power > value)


def ceil_log2(value):
    return -floor_log2(1 / value)


def mx_block(block, element, rounding):
    """The scale byte and the values of one block."""
    if not np.isfinite(block).all():
        return 255, [math.nan] * len(block)
    exact = [Fraction(float(value)) for value in block]
    amax, top = max(map(abs, exact)), magnitudes(element)[-1]
    if amax == 0:
        return 0, [0.0] * len(block)
    mantissa_bits = 6 if element == "int8" else FLOATS[element][1]
    step = Fraction(2) ** (floor_log2(amax) - mantissa_bits)
    power = {
        "floor": floor_log2(amax) - floor_log2(top),
        "ceil": ceil_log2(amax) - floor_log2(top),
        "even": floor_log2(round(amax / step) * step) - floor_log2(top),
        "rceil": ceil_log2(amax / top),
    }[rounding]
    power = min(max(power, -127), 127)
    scale = Fraction(2) ** power
    return power + 127, [float(nearest(value / scale, element) * scale) for value in exact]


def every_code(format):
    """Weights [codes, 1] that hold each element code once under a scale of 1, and their values."""
    values = code_values({**MX, **ROW_SCALED, "nvfp4": "e2m1"}[format])
    codes = np.arange(len(values), dtype=np.uint8)[:, None]
    if format in MX:
        return tw.Weights.from_parts(format, codes, np.full_like(codes, 127)), values
    if format in ROW_SCALED:
        return tw.Weights.from_parts(format, codes, 1.0), values
    return tw.Weights.from_parts(format, codes, np.full_like(codes, 0x38), global_scale=1), values
