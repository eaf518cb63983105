"""Tilewright: a compiler for low-precision matrix multiplication.

The names in `__all__` are the public interface. Submodules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from tilewright.errors import Error, PerformanceWarning
from tilewright.version import __version__

if TYPE_CHECKING:
    from tilewright.api.check import check
    from tilewright.api.compile import compile
    from tilewright.api.dot import dot
    from tilewright.api.kernel import Kernel, kernel
    from tilewright.api.linear import grouped_linear, linear, matmul
    from tilewright.api.run import run
    from tilewright.checker.verdicts import Verdict
    from tilewright.checkpoints.reader import load, open
    from tilewright.checkpoints.saved import save
    from tilewright.formats.quantize import quantize
    from tilewright.formats.weights import Weights
else:
    # Imported on first use, so that quantizing loads no compiler and tilewright-opt no LLVM.
    _HOMES = {
        "check": "api.check",
        "compile": "api.compile",
        "dot": "api.dot",
        "Kernel": "api.kernel",
        "kernel": "api.kernel",
        "grouped_linear": "api.linear",
        "linear": "api.linear",
        "matmul": "api.linear",
        "run": "api.run",
        "Verdict": "checker.verdicts",
        "load": "checkpoints.reader",
        "open": "checkpoints.reader",
        "save": "checkpoints.saved",
        "quantize": "formats.quantize",
        "Weights": "formats.weights",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'tilewright' has no attribute {name!r}")
        found = globals()[name] = getattr(import_module(f"tilewright.{_HOMES[name]}"), name)
        if not isinstance(found, type):  # a class that is pickled says so itself
            found.__module__ = __name__  # pickles name the public path
        return found

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Error",
    "Kernel",
    "PerformanceWarning",
    "Verdict",
    "Weights",
    "__version__",
    "check",
    "compile",
    "dot",
    "grouped_linear",
    "kernel",
    "linear",
    "load",
    "matmul",
    "open",
    "quantize",
    "run",
    "save",
]
