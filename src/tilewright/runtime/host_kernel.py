"""Calling a host kernel on arrays."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from operator import itemgetter
from struct import Struct

from tilewright.formats.arrays import address
from tilewright.formats.catalog import Array
from tilewright.runtime.cache import cached_object
from tilewright.runtime.launcher.records import ARGUMENTS, SUPPLIED, Job
from tilewright.runtime.loader import LoadedObject
from tilewright.runtime.signature import Linear
from tilewright.runtime.threads import launcher, new_workspace, pool, setting_up


class _Workspace(threading.local):
    def __init__(self) -> None:
        buffer = new_workspace()
        self.memory = buffer, address(buffer)


_workspace = _Workspace()


class HostKernel:
    """A kernel that takes its sizes as arguments."""

    def __init__(self, spec: Linear, object_file: bytes) -> None:
        with setting_up:
            self._launch = launcher().launch
            self._code = LoadedObject(object_file, spec.name, None)
        names = [argument.name for argument in spec.arguments()]
        arrays = [a.name for a in spec.arguments() if a.is_buffer and a.name not in SUPPLIED]
        assert names == [*arrays, "workspace", "m", "n", "k", "thread", "threads"]
        self._arrays = itemgetter(*arrays)
        # A `Job`, which `struct` packs faster than ctypes. Its first fields are the same each time.
        head = self._code.entry_address, *map(names.index, SUPPLIED), len(arrays)
        words = "".join("8x" if name in SUPPLIED else "Q" for name in names)
        layout = Struct(f"{Job.arguments.offset // 8}Q{words}{8 * (ARGUMENTS - len(names))}x")
        self._job = partial(layout.pack, *head)

    def __call__(self, buffers: Mapping[str, Array], m: int, n: int, k: int, threads: int) -> None:
        """Nothing is checked here: the buffers must be as the kernel's signature says."""
        first, tasks = pool.gather(threads) if threads > 1 else (0, 1)
        # Held here, since Python frees a daemon thread's locals when it shuts down.
        _held, workspace = _workspace.memory
        self._launch(self._job(first, tasks, workspace, *map(id, self._arrays(buffers)), m, n, k))


_loaded: dict[tuple[str, Linear], HostKernel] = {}


def load_kernel(target: str, spec: Linear, compile: Callable[[Linear], bytes]) -> HostKernel:
    """From memory, or else from the disk cache, or else from `compile`."""
    key = target, spec
    if key not in _loaded:  # a kernel in use never waits for another to compile
        with setting_up:  # so that threads that all make a first call share one compilation
            if key not in _loaded:
                _loaded[key] = HostKernel(spec, cached_object(repr(key), partial(compile, spec)))
    return _loaded[key]
