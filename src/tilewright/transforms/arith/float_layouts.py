"""Where each float type keeps its sign, exponent and mantissa."""

from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import f64
from xdsl.ir import Attribute

from tilewright.formats.dtypes import (
    BF16,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    E8M0,
    F16,
    F32,
    DType,
    float_info,
)
from tilewright.ir import types


@dataclass(frozen=True)
class FloatLayout:
    bits: int
    mantissa_bits: int
    bias: int  # 1 - the exponent of the smallest normal value
    largest_finite_code: int
    has_sign: bool

    @property
    def magnitude_mask(self) -> int:
        return (1 << self.bits - self.has_sign) - 1

    @property
    def has_nan(self) -> bool:
        return self.largest_finite_code < self.magnitude_mask

    @property
    def has_infinity(self) -> bool:
        return self.largest_finite_code + 1 < self.magnitude_mask

    @property
    def overflow_code(self) -> int:
        """Infinity, or else NaN, or else the largest value."""
        return self.largest_finite_code + self.has_nan

    @property
    def nan_code(self) -> int:
        """The largest value, where there is no NaN."""
        return self.overflow_code | self.has_infinity << self.mantissa_bits >> 1


def _layout(dtype: DType) -> FloatLayout:
    info = float_info(dtype)
    largest = np.array(info.max, dtype).view(f"u{dtype.itemsize}")
    return FloatLayout(info.bits, info.nmant, 1 - info.minexp, int(largest), dtype != E8M0)


LAYOUTS: dict[Attribute, FloatLayout] = {
    types.from_dtype(dtype): _layout(dtype)
    for dtype in (types.FLOAT_DTYPES[f64], F32, F16, BF16, E4M3, E5M2, E8M0, E2M3, E3M2, E2M1)
}


def is_narrow(type: Attribute) -> bool:
    """Whether the elements are floats of fewer than 32 bits."""
    return types.element_of(type) in LAYOUTS and types.bits_of(type) < 32
