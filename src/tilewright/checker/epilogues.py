"""The named epilogues in float64, and how far from them a kernel's result may lie."""

from collections.abc import Callable
from math import erfc, pi, sqrt

import numpy as np

from tilewright.formats.dtypes import F32, F64, Array, DType, float_info

_erfc = np.vectorize(erfc, otypes=[F64])

# Each function, and a bound on its slope.
_FUNCTIONS: dict[str | None, tuple[Callable[[Array], Array], float]] = {
    None: (lambda s: s, 1),
    "relu": (lambda s: np.maximum(s, 0), 1),
    "gelu": (lambda s: s * _erfc(-s / sqrt(2)) / 2, 1.13),
    "gelu_tanh": (lambda s: s * (1 + np.tanh(sqrt(2 / pi) * (s + 0.044715 * s**3))) / 2, 1.13),
    "silu": (lambda s: s / (1 + np.exp(-s)), 1.1),
}
_EXACT = None, "relu"
# The others multiply a sum by a number from 0 to 1, which float32 gives to within this.
_GATE_ERROR = 8 * 2.0**-24


def finished(epilogue: str | None, sums: Array) -> Array:
    return _FUNCTIONS[epilogue][0](sums)


def finished_bound(epilogue: str | None, output: DType, sums: Array, bound: Array) -> Array:
    """On the error of the stored result, from a `bound` on that of the sums."""
    function, slope = _FUNCTIONS[epilogue]
    sums = np.where(np.isfinite(sums), sums, 0)
    error = slope * bound
    if epilogue not in _EXACT:
        error += _GATE_ERROR * (np.abs(sums) + bound) + float(float_info(F32).smallest_subnormal)
    if output != F32:
        info = float_info(output)
        spacing = float(info.eps) * (np.abs(function(sums)) + error)
        error += np.maximum(spacing, float(info.smallest_subnormal)) / 2
    return error
