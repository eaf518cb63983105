"""The compiled half of the thread pool, from the disk cache or else from `protocol.py`."""

import ctypes
import time
from collections.abc import Callable
from typing import NamedTuple

from llvmlite import binding as llvm

from tilewright.errors import Error
from tilewright.formats.arrays import DATA_OFFSET
from tilewright.runtime.cache import cached_object
from tilewright.runtime.loader import LoadedObject


class Launcher(NamedTuple):
    launch: Callable[[bytes], None]  # takes a `Job`
    # Takes the start and end of a table of jobs, and the first worker and workspace for them all.
    launch_each: Callable[[int, int, int, int], None]
    prepare: Callable[[int], None]  # takes a new `Worker`
    serve: ctypes.c_void_p  # for pthread_create
    code: LoadedObject


def load_launcher() -> Launcher:
    if not hasattr(time, "CLOCK_MONOTONIC"):
        raise Error("running a kernel needs the threads and clocks of POSIX: use Linux or macOS")
    object_file = cached_object(f"launcher, for data at {DATA_OFFSET}", _compile)
    code = LoadedObject(object_file, "launch", {}, ["launch_each", "prepare", "serve", "dispatch"])
    return Launcher(
        ctypes.CFUNCTYPE(None, ctypes.c_char_p)(code.entry_address),
        ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(code.address("launch_each")),
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address("prepare")),
        ctypes.c_void_p(code.address("serve")),
        code,
    )


def _compile() -> bytes:
    from tilewright.runtime.launcher.protocol import launcher_ir

    return compiled(launcher_ir)


def compiled(write: Callable[[str], str]) -> bytes:
    """An object file for this process. `write` gives the LLVM IR for a triple."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    machine = llvm.Target.from_triple(triple).create_target_machine(
        opt=0, reloc="pic", codemodel="small"
    )
    module = llvm.parse_assembly(write(triple), llvm.create_context())
    module.verify()
    return bytes(machine.emit_object(module))
