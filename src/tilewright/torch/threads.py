"""Swapped layers run on torch's own threads."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from tilewright.runtime.threads import OpenMpPool, Pool, current_pool, pool

T = TypeVar("T")


def _torch_pool() -> Pool:
    """Ours, if torch was built with no OpenMP that has GCC's entry points."""
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    address = parallel and ctypes.cast(parallel, ctypes.c_void_p).value
    return OpenMpPool(address) if address else pool


_pool = _torch_pool()


def gather_torch_threads() -> tuple[int, int]:
    """As `Pool.gather`."""
    return (0, 1) if (threads := torch.get_num_threads()) == 1 else _pool.gather(threads)


def on_torch_threads(function: Callable[..., T], *arguments: Any, **options: Any) -> T:
    """Calls a function that takes `threads`."""
    if (threads := torch.get_num_threads()) == 1:
        return function(*arguments, threads=1, **options)
    token = current_pool.set(_pool)
    try:
        return function(*arguments, threads=threads, **options)
    finally:
        current_pool.reset(token)
