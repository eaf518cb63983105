"""Tilewright: a compiler for low-precision matrix multiplication.

The names in `__all__` are the public interface. Submodules are internal.
"""

from tilewright.api.kernel import Kernel, kernel
from tilewright.api.linear import linear, matmul
from tilewright.errors import Error
from tilewright.formats.checkpoints import load
from tilewright.formats.quantize import quantize
from tilewright.formats.weights import Weights
from tilewright.version import __version__

__all__ = [
    "Error",
    "Kernel",
    "Weights",
    "__version__",
    "kernel",
    "linear",
    "load",
    "matmul",
    "quantize",
]
