"""`tw.dot`."""

import numpy as np
from numpy.typing import ArrayLike

from tilewright.errors import Error, choose
from tilewright.formats.arrays import allocate, as_array, dense, row_chunks
from tilewright.formats.dtypes import F32, Array
from tilewright.formats.float_mode import default_float_mode
from tilewright.isa.nvidia.accumulation import CHIPS, FACTORS


@default_float_mode()
def dot(a: ArrayLike, b: ArrayLike, c: ArrayLike = 0.0, *, format: str, numerics: str) -> Array:
    """Row-wise a·b + c in float32, bit for bit as the tensor cores of the chip `numerics`.

    `a` and `b` are [..., k], and are converted to `format` first: f16, bf16, tf32, e4m3 or e5m2.
    """
    chip = choose("numerics", numerics, CHIPS)
    dtype = choose("format", format, FACTORS)
    if format.lower() not in chip:
        raise Error(f"the {numerics} has no {format} tensor cores: choose from {', '.join(chip)}")
    left, right, addend = _floats(a, "a"), _floats(b, "b"), _floats(c, "c")
    if left.ndim == 0 or left.shape != right.shape:
        raise Error(f"a and b must have one shape (..., k), not {left.shape} and {right.shape}")
    result = allocate(left.shape[:-1], F32)
    if addend.shape not in (result.shape, ()):
        raise Error(f"c must be a number or have shape {result.shape}, not {addend.shape}")

    result[...] = addend
    totals, shape = result.reshape(-1), (result.size, left.shape[-1])
    for rows in row_chunks(shape):
        factors = [dense(each.reshape(shape)[rows], dtype) for each in (left, right)]
        totals[rows] = chip[format.lower()].dot(factors[0], factors[1], totals[rows])
    return result


def _floats(value: ArrayLike, what: str) -> Array:
    array = as_array(value, what)
    if not np.can_cast(array.dtype, np.float64):
        raise Error(f"{what} must hold real numbers, not {array.dtype}")
    return dense(array, F32)
