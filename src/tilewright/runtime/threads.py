"""Running the shares of one job side by side."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache


def usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="tilewright")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # the child has none of the threads


def run_shares(job: Callable[[int], None], shares: int) -> None:
    """Call `job(0)` to `job(shares - 1)`. The calling thread takes the first."""
    others = []
    try:
        with suppress(RuntimeError):  # Python starts no threads once it is shutting down
            for share in range(1, shares):
                others.append(_pool().submit(job, share))
        for share in 0, *range(1 + len(others), shares):
            job(share)
    finally:
        if others:  # also after Ctrl-C, so that nothing writes the result once we have left
            wait(others)
    for future in others:
        future.result()
