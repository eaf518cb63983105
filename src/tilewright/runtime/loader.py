"""Turning an object file into a function of this process."""

import ctypes
from collections.abc import Callable, Sequence

from llvmlite import binding as llvm

from tilewright.runtime.signature import Argument


class NativeFunction:
    """Holds its code in memory for as long as it lives. A call releases the GIL."""

    def __init__(self, object_file: bytes, entry: str, arguments: Sequence[Argument]) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self._jit = llvm.create_lljit_compiler(use_jit_link=True)
        library = llvm.JITLibraryBuilder().add_object_img(object_file).export_symbol(entry)
        self._library = library.link(self._jit, "kernel")
        parameters = (ctypes.c_void_p if a.is_buffer else ctypes.c_int64 for a in arguments)
        self._call: Callable[..., None] = ctypes.CFUNCTYPE(None, *parameters)(self._library[entry])

    def __call__(self, *arguments: int) -> None:
        self._call(*arguments)
