"""The pool of threads that run the tasks of a kernel, and how many there may be."""

import ctypes
import os
import sys
import threading
from contextvars import ContextVar
from functools import cache

from tilewright.formats.arrays import address, allocate
from tilewright.formats.dtypes import F32, Array
from tilewright.runtime.affinity import allowed_cpus, cpu_quota
from tilewright.runtime.launcher import Launcher, load_launcher
from tilewright.runtime.launcher.records import Worker
from tilewright.runtime.signature import SUM_ELEMENTS, WORKSPACE_ELEMENTS

# Held while code is compiled or loaded, or the pool grows. No child is forked half-way through.
setting_up = threading.RLock()


def usable_cpus() -> int:
    return int(min(len(allowed_cpus()), cpu_quota()))


def new_workspace() -> Array:
    """Room for any kernel. Pages that none touches take no memory."""
    return allocate((WORKSPACE_ELEMENTS + SUM_ELEMENTS,), F32)


class Pool:
    """Workers are started when a job first wants them, and stay until the process ends.

    They are POSIX threads that Python knows nothing of. gevent and eventlet turn Python's threads
    into coroutines, and one that stays in native code would never let the caller run again.
    """

    def __init__(self) -> None:
        self.forget_workers()

    def forget_workers(self) -> None:
        self._first = 0  # the address of the newest worker, which leads to the others
        self._threads: list[ctypes.c_void_p] = []
        self._cpus = frozenset[int]()
        self._can_grow = True

    def gather(self, wanted: int) -> tuple[int, int]:
        """The first worker, and how many tasks of those wanted the caller's CPUs can run."""
        cpus = allowed_cpus()
        tasks = int(min(wanted, len(cpus), cpu_quota()))
        if tasks > 1 and (self._is_short_of(tasks) or cpus != self._cpus):
            with setting_up:
                while self._is_short_of(tasks):
                    self._start_worker()
                self._move_to(cpus)
        return self._first, tasks

    def _is_short_of(self, tasks: int) -> bool:
        return self._can_grow and len(self._threads) < tasks - 1

    def _move_to(self, cpus: frozenset[int]) -> None:
        if sys.platform == "linux":  # macOS has no affinity
            mask = sum(1 << cpu for cpu in cpus).to_bytes(8 * (max(cpus) // 64 + 1), "little")
            for thread in self._threads:
                _libc().pthread_setaffinity_np(thread, ctypes.c_size_t(len(mask)), mask)
        self._cpus = cpus

    def _start_worker(self) -> None:
        code, workspace, thread = launcher(), new_workspace(), ctypes.c_void_p()
        worker = Worker(next=self._first, workspace=address(workspace))
        code.prepare(ctypes.addressof(worker))
        # It may still be spinning while Python shuts down, so what it touches is never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((code, worker, workspace)))
        if _libc().pthread_create(ctypes.byref(thread), None, code.serve, ctypes.byref(worker)):
            self._can_grow = False  # out of threads
            return
        self._first = ctypes.addressof(worker)
        self._threads.append(thread)


class OpenMpPool(Pool):
    """Runs jobs on the threads of an OpenMP runtime, through its `GOMP_parallel`.

    Those threads spin between another library's calls, so threads of ours would find no free CPU.
    """

    def __init__(self, parallel: int) -> None:
        super().__init__()
        self._parallel, self._process = parallel, os.getpid()
        self._workers: list[tuple[Worker, Array]] = []

    def gather(self, wanted: int) -> tuple[int, int]:
        if os.getpid() != self._process:  # after a fork, libgomp waits for threads that are gone
            return pool.gather(wanted)
        return super().gather(wanted)

    def _is_short_of(self, tasks: int) -> bool:
        return len(self._workers) < tasks - 1

    def _start_worker(self) -> None:
        workspace = new_workspace()
        worker = Worker(next=self._first, workspace=address(workspace), openmp=self._parallel)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(held := (worker, workspace)))
        self._workers.append(held)
        self._first = ctypes.addressof(worker)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@cache
def launcher() -> Launcher:
    """Call it while `setting_up`."""
    return load_launcher()


pool = Pool()
current_pool = ContextVar("current_pool", default=pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=setting_up.acquire,
        after_in_parent=setting_up.release,
        after_in_child=setting_up.release,
    )
    os.register_at_fork(after_in_child=pool.forget_workers)  # the child has none of the threads
