"""How NVIDIA's tensor cores add up products, bit for bit.

The model is that of Khattak and Mikaitis, "Accurate Models of NVIDIA Tensor Cores".
"""

from dataclasses import dataclass

import numpy as np

from tilewright.formats.arrays import padded
from tilewright.formats.dtypes import BF16, E4M3, E5M2, F16, F32, Array, DType, float_info

# The dtype that holds each kind of factor. tf32 is an f32 whose low 13 bits are ignored.
FACTORS: dict[str, DType] = {"f16": F16, "bf16": BF16, "tf32": F32, "e4m3": E4M3, "e5m2": E5M2}

SHORT_SUM = 128  # fp8 products that our kernels let `wgmma` add, before the sum moves into f32


@dataclass(frozen=True)
class Accumulation:
    factor: str
    group: int  # products that are added in one step
    fraction_bits: int  # kept of each term, below the largest exponent of its step
    lowest_exponent: int  # terms are aligned to this one, if all of theirs are lower
    second_factor: str | None = None  # the kind of b, if it is not that of a

    @np.errstate(all="ignore")
    def dot(self, a: Array, b: Array, c: Array) -> Array:
        """a·b + c along the last axis, as `c`'s dtype: float32 or float16. Others broadcast."""
        shape = np.broadcast_shapes(a.shape[:-1], b.shape[:-1], c.shape)
        a, a_exponents = self._factors(a, self.factor, len(shape))
        b, b_exponents = self._factors(b, self.second_factor or self.factor, len(shape))
        total = np.broadcast_to(c, shape)
        for start in range(0, len(a), self.group):
            step, carried = slice(start, start + self.group), total.astype(np.float64)
            # A product is not normalized: its exponent is the sum of its factors'.
            top = (a_exponents[step] + b_exponents[step]).max(axis=0)
            top = np.maximum(top, _exponents_unless_zero(carried, _F32_LOWEST))
            scale = np.ldexp(1.0, self.fraction_bits - np.maximum(top, self.lowest_exponent))
            terms = a[step] * b[step]
            terms *= scale
            exact = (np.trunc(terms, out=terms).sum(axis=0) + np.trunc(carried * scale)) / scale
            if c.dtype == F32:  # an f16 result rounds to nearest
                kept = min(self.fraction_bits, float_info(F32).nmant)
                exact = _truncated(exact, _exponents(exact, _F32_LOWEST) - kept)
            total = np.asarray(exact, c.dtype)
        return total

    def _factors(self, values: Array, kind: str, rank: int) -> tuple[Array, Array]:
        """The values and their exponents, with K first: NumPy is slow along a short last axis."""
        values = np.moveaxis(values[(None,) * (rank + 1 - values.ndim)], -1, 0)
        wide = padded(values.astype(np.float64), self.group, *[1] * rank)
        if kind == "tf32":
            wide = _truncated(wide, _exponents(wide, _F32_LOWEST) - 10)
        return wide, _exponents_unless_zero(wide, float_info(FACTORS[kind]).minexp)


CHIPS = {
    chip: {each.factor: each for each in accumulations}
    for chip, accumulations in {
        "a100": [
            Accumulation("f16", 8, 24, -132),
            Accumulation("bf16", 8, 24, -132),
            Accumulation("tf32", 4, 24, -132),
        ],
        "h100": [
            Accumulation("f16", 16, 25, -133),
            Accumulation("bf16", 16, 25, -133),
            Accumulation("tf32", 8, 25, -133),
            Accumulation("e4m3", 32, 13, -133),  # through wgmma
            Accumulation("e5m2", 32, 13, -133),
        ],
    }.items()
}

_F32_LOWEST = float_info(F32).minexp
_BELOW_ALL = -1000  # even when another exponent is added


def _exponents(values: Array, lowest: int) -> Array:
    """As they are stored: a subnormal has the lowest."""
    exponents: Array = np.maximum(np.frexp(values)[1] - 1, lowest)
    return exponents


def _exponents_unless_zero(values: Array, lowest: int) -> Array:
    return np.where(values == 0, _BELOW_ALL, _exponents(values, lowest))


def _truncated(values: Array, unit: Array) -> Array:
    """Toward zero, to a multiple of 2^unit."""
    truncated: Array = np.ldexp(np.trunc(np.ldexp(values, -unit)), unit)
    return truncated
