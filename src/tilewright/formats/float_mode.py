"""Computing in IEEE's default float mode, whatever the calling thread has set.

Other libraries turn on flush-to-zero, or another rounding, and leave it on. NumPy and Python then
follow it. Kernels do the same job for themselves: see `codegen/float_mode.py`.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_Environment = ctypes.c_int64 * 16  # room for the fenv_t of any C library

# FE_DFL_ENV is a macro, which each C library spells in its own way.
if sys.platform == "win32":
    _libc = ctypes.CDLL("ucrtbase")
    _DEFAULT = (ctypes.c_uint32 * 2)(0x3F00003F, 0)
elif sys.platform == "darwin":
    _libc = ctypes.CDLL(None)
    _DEFAULT = _Environment.in_dll(_libc, "_FE_DFL_ENV")
else:
    _libc = ctypes.CDLL(None)
    _DEFAULT = ctypes.c_void_p(-1)


@contextmanager
def default_float_mode() -> Iterator[None]:
    """Subnormals, rounding to nearest and no traps. It is also a decorator."""
    saved = _Environment()
    _libc.fegetenv(saved)
    try:
        _libc.fesetenv(_DEFAULT)
        yield
    finally:
        _libc.fesetenv(saved)
