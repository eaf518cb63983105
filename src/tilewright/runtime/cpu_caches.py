"""The sizes of this machine's data caches."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tilewright.runtime.cpu_features import apple_setting


class Caches(NamedTuple):
    """In bytes, for one core. The defaults are about the smallest in use."""

    l1: int = 32 << 10
    l2: int = 256 << 10


def host_caches() -> Caches:
    """Of the first CPU, which where cores differ is a fast one on most systems."""
    found = _of_apple() if sys.platform == "darwin" else _of_linux()
    return Caches(*(max(found.get(level, 0), least) for level, least in enumerate(Caches(), 1)))


def _of_linux() -> dict[int, int]:
    found = {}
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with suppress(OSError, ValueError):
            type, level, size = ((cache / n).read_text().strip() for n in ("type", "level", "size"))
            if type != "Instruction":
                found[int(level)] = int(size.removesuffix("K")) << 10
    return found


def _of_apple() -> dict[int, int]:
    l1, l2, cores = (
        apple_setting(f"hw.perflevel0.{name}")
        for name in ("l1dcachesize", "l2cachesize", "cpusperl2")
    )
    return {1: l1, 2: l2 // max(cores, 1)}
