"""How deep and large IR may be, and the settings under which Python copes with such IR."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Holds separately for regions, for attributes and types, and for affine expressions.
MAX_NESTING = 256

MAX_DIMENSIONS = 1024
MAX_FILE_BYTES = 1 << 30  # also of the text that all uses of aliases stand for
# A digit of text can stand for an integer of two megabytes, so the file's size is no bound.
MAX_WIDE_CONSTANT_BYTES = 1 << 24  # of one list of integers that have over 128 bits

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
