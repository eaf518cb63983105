"""Running an object file's entry in this process, which should be an isolated one."""

import ctypes
import threading
from collections.abc import Callable, Mapping
from typing import Any

from tilewright.runtime.loader import LoadedObject

_STACK_BYTES = 256 << 20


class Refused(Exception):
    """A callback could not do what it was called for. Holds its name, and why."""


def run_object(object_file: bytes, entry: str, callbacks: Callable[[], Mapping[str, Any]]) -> None:
    """`callbacks()` gives a ctypes function for each name that the object imports."""
    functions = callbacks()
    addresses = {name: ctypes.cast(f, ctypes.c_void_p).value or 0 for name, f in functions.items()}
    code = LoadedObject(object_file, entry, addresses)
    threading.stack_size(_STACK_BYTES)
    thread = threading.Thread(target=ctypes.CFUNCTYPE(None)(code.entry_address))
    thread.start()
    thread.join()
