"""Calling a host kernel on arrays."""

import threading
from collections.abc import Mapping

from tilewright.formats.arrays import allocate
from tilewright.formats.catalog import F32, Array
from tilewright.runtime.loader import NativeFunction
from tilewright.runtime.signature import WORKSPACE_ELEMENTS, Linear
from tilewright.runtime.threads import run_shares


class _Workspace(threading.local):
    def __init__(self) -> None:
        self.buffer = allocate((WORKSPACE_ELEMENTS,), F32)
        self.address = self.buffer.ctypes.data


_workspace = _Workspace()


class HostKernel:
    def __init__(self, spec: Linear, object_file: bytes) -> None:
        self._function = NativeFunction(object_file, spec.name, spec.arguments())
        self._names = [argument.name for argument in spec.arguments()]

    def __call__(self, buffers: Mapping[str, Array], m: int, n: int, k: int, threads: int) -> None:
        """Nothing is checked here: the buffers must be as the kernel's signature says."""

        def run(thread: int) -> None:
            values = {name: buffer.ctypes.data for name, buffer in buffers.items()}
            values.update(
                workspace=_workspace.address, m=m, n=n, k=k, thread=thread, threads=threads
            )
            self._function(*(values[name] for name in self._names))

        run_shares(run, threads)
