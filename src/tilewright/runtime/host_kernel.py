"""Calling a host kernel on arrays."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from operator import itemgetter
from struct import Struct
from typing import NamedTuple

import numpy as np

from tilewright.formats.arrays import address
from tilewright.formats.dtypes import Array
from tilewright.runtime.cache import cached_object
from tilewright.runtime.launcher.records import ARGUMENTS, SUPPLIED, TASKS_PER_THREAD, Job
from tilewright.runtime.loader import LoadedObject
from tilewright.runtime.signature import GEMV_ROWS, Linear
from tilewright.runtime.threads import current_pool, launcher, new_workspace, setting_up

_TASK_HEAD = Struct("2q")
SHORTEST_GEMV_TASK, SHORTEST_GEMM_TASK = 512, 1024  # along y's longer side


class _Workspace(threading.local):
    def __init__(self) -> None:
        buffer = new_workspace()
        self.memory = buffer, address(buffer)


_workspace = _Workspace()


def own_workspace() -> tuple[Array, int]:
    """The calling thread's, and its address. Hold the array for as long as native code runs."""
    return _workspace.memory


def _job_packer(kernel: int, names: Sequence[str], arrays: int) -> Callable[..., bytes]:
    """Gives a `Job` from its fields that differ between calls. `struct` is faster than ctypes."""
    words = "".join("8x" if name in SUPPLIED else "Q" for name in names)
    layout = Struct(f"{Job.arguments.offset // 8}Q{words}{8 * (ARGUMENTS - len(names))}x")
    return partial(layout.pack, kernel, *map(names.index, SUPPLIED), arrays)


class HostKernel:
    """A kernel that takes its sizes as arguments."""

    def __init__(self, spec: Linear, object_file: bytes) -> None:
        with setting_up:
            self._launch = launcher().launch
            self._code = LoadedObject(object_file, spec.name, None)
        self.address = self._code.entry_address
        names = [argument.name for argument in spec.arguments()]
        arrays = [a.name for a in spec.arguments() if a.is_buffer and a.name not in SUPPLIED]
        assert names == [*arrays, "workspace", "m", "n", "k", "thread", "threads"]
        self.parameters = names
        self._arrays = itemgetter(*arrays)
        self._job = _job_packer(self.address, names, len(arrays))

    def __call__(self, buffers: Mapping[str, Array], m: int, n: int, k: int, threads: int) -> None:
        """Nothing is checked here: the buffers must be as the kernel's signature says."""
        first, tasks = 0, 1
        if threads > 1:
            first, threads = current_pool.get().gather(threads)
            tasks = task_count(m, n, threads)
        # Held here, since Python frees a daemon thread's locals when it shuts down.
        _held, workspace = _workspace.memory
        self._launch(
            self._job(first, threads, tasks, workspace, *map(id, self._arrays(buffers)), m, n, k)
        )

    def tasks(self, buffers: Mapping[str, Array], m: int, n: int, k: int, count: int) -> bytes:
        """The same call as so many `Task` records, which are good while the buffers live."""
        job = self._job(0, 0, 0, 0, *map(id, self._arrays(buffers)), m, n, k)
        return b"".join([_TASK_HEAD.pack(index, count) + job for index in range(count)])


def task_count(m: int, n: int, threads: int) -> int:
    """Several for each thread, but long enough that packing the shorter side again costs little."""
    each = max(m, n) // (threads * (SHORTEST_GEMV_TASK if m <= GEMV_ROWS else SHORTEST_GEMM_TASK))
    return 1 if threads == 1 else threads * min(each, TASKS_PER_THREAD)


class HostCall(NamedTuple):
    kernel: HostKernel
    buffers: Mapping[str, Array]
    m: int
    n: int
    k: int

    @property
    def work(self) -> int:
        return work_of(self.m, self.n, self.k)


def work_of(m: int, n: int, k: int) -> int:
    """In multiply-adds. Reading a weight costs about four."""
    return (m + 4) * n * k


def run_together(calls: Sequence[HostCall], threads: int) -> None:
    """In one native call. The longest go first, in tasks so small that threads end together."""
    first, threads = current_pool.get().gather(threads) if threads > 1 else (0, 1)
    pieces, total = TASKS_PER_THREAD * threads if threads > 1 else 1, sum(c.work for c in calls)
    counts = [min(-(-call.work * pieces // (total or 1)), threads) or 1 for call in calls]
    order = sorted(zip(calls, counts, strict=True), key=lambda each: -each[0].work / each[1])
    records = b"".join(call.kernel.tasks(*call[1:], count) for call, count in order)
    table, tasks = np.frombuffer(records, np.int64), sum(counts)
    _held, workspace = _workspace.memory
    launch, job = _dispatcher()
    launch(job(first, min(threads, tasks), tasks, workspace, id(table)))


@cache
def _dispatcher() -> tuple[Callable[[bytes], None], Callable[..., bytes]]:
    with setting_up:
        compiled = launcher()
    names = "table", "workspace", "thread", "threads"
    return compiled.launch, _job_packer(compiled.code.address("dispatch"), names, 1)


_loaded: dict[tuple[str, Linear], HostKernel] = {}


def load_kernel(target: str, spec: Linear, compile: Callable[[Linear], bytes]) -> HostKernel:
    """From memory, or else from the disk cache, or else from `compile`."""
    key = target, spec
    if key not in _loaded:  # a kernel in use never waits for another to compile
        with setting_up:  # so that threads that all make a first call share one compilation
            if key not in _loaded:
                _loaded[key] = HostKernel(spec, cached_object(repr(key), partial(compile, spec)))
    return _loaded[key]
