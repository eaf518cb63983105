"""Threads among which packing may divide a matrix's rows. By default there are none."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Work = Callable[[Sequence[slice]], None]

_MOST_THREADS = 8  # more would only wait for Python's lock
_FEWEST_CHUNKS = 8  # for a thread

_workers: ContextVar[tuple[Any, int]] = ContextVar("workers", default=(map, 1))


@contextmanager
def packing_on(threads: int) -> Iterator[None]:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads := min(threads, _MOST_THREADS)) as executor:
        token = _workers.set((executor.map, threads))
        try:
            yield
        finally:
            _workers.reset(token)


def divide(work: Work, chunks: Sequence[slice]) -> None:
    """Each thread gets consecutive chunks, so that it is the first to touch its own pages."""
    each, threads = _workers.get()
    if (count := min(threads, len(chunks) // _FEWEST_CHUNKS)) < 2:
        return work(chunks)
    size = -(-len(chunks) // count)
    list(each(work, [chunks[start : start + size] for start in range(0, len(chunks), size)]))
    return None
