"""Keeping count of the memory that a run holds."""

import weakref

import numpy as np

from tilewright.formats.dtypes import Array, DType
from tilewright.interpreter.core.faults import LimitReached


class Budget:
    def __init__(self, limit: int) -> None:
        self._limit, self._used = limit, 0
        self._held: dict[int, weakref.ref[Array]] = {}

    def check(self, size: int) -> None:
        if self._used + size > self._limit:
            raise LimitReached(
                f"this needs more than the memory limit of {self._limit} bytes:"
                " raise it with --max-memory, or max_memory="
            )

    def hold(self, array: Array) -> Array:
        """Count the memory under the array for as long as it lives."""
        owner = array.base if isinstance(array.base, np.ndarray) else array
        if (key := id(owner)) not in self._held:
            self.check(size := owner.nbytes)
            self._used += size
            self._held[key] = weakref.ref(owner, lambda _: self._release(key, size))
        return array

    def zeros(self, count: int, dtype: DType) -> Array:
        self.check(count * dtype.itemsize)
        return self.hold(np.zeros(count, dtype))

    def _release(self, key: int, size: int) -> None:
        self._used -= size
        del self._held[key]
