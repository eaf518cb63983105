"""A program's machine code in this process."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_int64, c_void_p
from dataclasses import replace
from functools import cache, lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilewright.formats.dtypes import Array, DType
from tilewright.runtime.cache import cached_object
from tilewright.runtime.host_kernel import HostKernel, own_workspace
from tilewright.runtime.launcher import compiled
from tilewright.runtime.loader import LoadedObject
from tilewright.runtime.signature import ROW_CLASSES, Linear, row_class
from tilewright.runtime.threads import current_pool, launcher, setting_up

# The symbols by which a program's code and this file meet.
ENTRY, KERNELS, SPREAD, FAIL = (
    f"tilewright_{name}" for name in ("entry", "kernels", "spread", "fail")
)
_SUPPORT = {SPREAD: SPREAD, FAIL: FAIL, "aligned_alloc": "allocate", "free": "release"}

_libc = ctypes.CDLL(None)
_libc.free.argtypes = [c_void_p]


class _Support(NamedTuple):
    run: Callable[..., int]
    code: LoadedObject


@cache
def _support() -> _Support:
    def compile() -> bytes:
        from tilewright.runtime.programs.support import support_ir

        return compiled(support_ir)

    imports = {"launch": launcher().code.entry_address}
    exports = "set_up", *_SUPPORT.values()
    code = LoadedObject(cached_object("support", compile), "run", imports, exports)
    ctypes.CFUNCTYPE(None)(code.address("set_up"))()
    return _Support(ctypes.CFUNCTYPE(c_int64, *[c_void_p] * 5)(code.entry_address), code)


class HostProgram:
    """Its contractions run the kernels of `tw.linear`: one for each class of M, once it is met."""

    def __init__(
        self, object_file: bytes, linears: Sequence[Linear], load: Callable[[Linear], HostKernel]
    ) -> None:
        self._linears, self._load = linears, load
        self._kernels = (c_void_p * (len(ROW_CLASSES) * len(linears) or 1))()
        with setting_up:
            self._run, support = _support()
            imports = {name: support.address(ours) for name, ours in _SUPPORT.items()}
            imports[KERNELS] = ctypes.addressof(self._kernels)
            self._code = LoadedObject(object_file, ENTRY, imports)

    def load_kernel(self, number: int, m: int | None) -> None:
        """For this many rows, or for any."""
        for rows in range(len(ROW_CLASSES)) if m is None else [row_class(m)]:
            kernel = self._load(replace(self._linears[number], rows=ROW_CLASSES[rows]))
            self._kernels[number * len(ROW_CLASSES) + rows] = kernel.address

    def __call__(self, frame: Any, threads: int) -> int:
        """Nothing is checked here. Gives the number of the failure that ended it, or 0."""
        first = 0
        if threads > 1:
            first, threads = current_pool.get().gather(threads)
        _held, workspace = own_workspace()
        return self._run(self._code.entry_address, frame, first, threads, workspace)


def flush_output() -> None:
    _libc.fflush(None)


def array_at(address: int, shape: Sequence[int], dtype: DType) -> Array:
    """Takes over memory that the program has allocated."""
    return np.ndarray(shape, dtype, _allocation(prod(shape) * dtype.itemsize).from_address(address))


def view_at(address: int, shape: Sequence[int], strides: Sequence[int], dtype: DType) -> Array:
    """Of memory that stays the program's. Strides count elements."""
    size = dtype.itemsize
    memory: Any = (ctypes.c_char * size).from_address(address)
    first = np.ndarray((1,), f"u{size}", memory)
    return as_strided(first, shape, [stride * size for stride in strides]).view(dtype)


def release(address: int) -> None:
    _libc.free(address)


@lru_cache(256)
def _allocation(size: int) -> Any:
    def free(self: Any, free: Any = _libc.free, address: Any = ctypes.addressof) -> None:
        free(address(self))  # both are bound, since Python may be shutting down

    return type("Allocation", (ctypes.c_char * size,), {"__del__": free})
