"""How deep IR may nest, and the settings under which Python copes with deep and large IR."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Holds separately for regions, for attributes and types, and for affine expressions.
MAX_NESTING = 256

_FRAMES_PER_LEVEL = 48  # for one level of each of the three, with room to spare


@contextmanager
def room_for_ir() -> Iterator[None]:
    """Allow recursion through the deepest IR, and pause the cycle collector.

    Nearly all that is allocated stays in use, so collections only cost time.
    """
    limit, collecting = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(max(limit, MAX_NESTING * _FRAMES_PER_LEVEL))
    gc.disable()
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if collecting:
            gc.enable()
