"""float32 to narrower types and back, with the bits that `astype` gives, but sooner."""

from functools import cache

import numpy as np

from tilewright.formats.dtypes import BF16, F32, Array, DType, float_info

_U32 = np.dtype(np.uint32)
_FRACTION_BITS, _BIAS, _LARGEST_FINITE = 23, 127, 0x7F7F_FFFF


def magnitude_bits(values: Array) -> Array:
    """Integers that are ordered as the magnitudes are, with NaN above inf."""
    bits: Array = values.view(_U32) & 0x7FFF_FFFF
    return bits


def narrowed(values: Array, element: DType, *, saturate: bool) -> Array:
    """float32 rounded to nearest even. Saturation is for finite values, and symmetric."""
    if element in (F32, BF16):
        return values.astype(element, copy=False)
    if element.kind in "iu":
        clipped = values.clip(-np.iinfo(element).max, np.iinfo(element).max)
        integers: Array = np.rint(clipped, out=clipped).astype(element)
        return integers

    largest, lowest, fraction_bits, sign = _constants(element)
    bits = magnitude_bits(values)
    limit = _LARGEST_FINITE if saturate else largest
    beyond = bits > limit if bits.max(initial=0) > limit else None
    bits.clip(np.uint32(0), largest, out=bits)
    # Add a number whose last place is the element's, so that the sum rounds as the element must.
    # That number ends in the code of the element's binade, so the sum ends in the whole code.
    addend = bits >> _FRACTION_BITS
    addend.clip(np.uint32(lowest), np.uint32(255), out=addend)
    addend *= (1 << _FRACTION_BITS) + (1 << fraction_bits)
    addend += ((_FRACTION_BITS - fraction_bits) << _FRACTION_BITS) - (lowest << fraction_bits)
    np.add(bits.view(F32), addend.view(F32), out=bits.view(F32))
    codes = bits.astype(sign.dtype)
    codes |= np.signbit(values).view(np.uint8) * sign

    elements = codes.view(element)
    if beyond is not None:
        elements[beyond] = values[beyond].astype(element)
    return elements


def widened(elements: Array) -> Array:
    """Floats of 8 or 16 bits, in the machine's byte order, as float32."""
    values: Array = _every_value(elements.dtype).take(elements.view(f"u{elements.itemsize}"))
    return values


@cache
def _constants(element: DType) -> tuple[np.uint32, int, int, np.unsignedinteger]:
    """As float32 has them, the largest value's bits and the least normal exponent; the width of the
    fraction; the sign bit."""
    info = float_info(element)
    sign = np.dtype(f"u{element.itemsize}").type(1 << info.bits - 1)
    return np.float32(info.max).view(_U32), _BIAS + int(info.minexp), int(info.nmant), sign


@cache
@np.errstate(all="ignore")
def _every_value(element: DType) -> Array:
    return np.arange(256**element.itemsize, dtype=f"u{element.itemsize}").view(element).astype(F32)
