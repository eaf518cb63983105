"""The memory that Python and the launcher's machine code both read."""

import ctypes
from ctypes import c_int64, c_void_p

# Every kernel is called with this many 64-bit arguments. C lets it ignore those that it lacks.
ARGUMENTS = 24

# The arguments of a kernel that differ between its tasks.
SUPPLIED = ("workspace", "thread", "threads")

TASKS_PER_THREAD = 8  # at most, so that threads end together

_Opaque = c_int64 * 16  # room for a mutex or condition of any C library


class Job(ctypes.Structure):
    """One call of a kernel. It is divided into tasks, which threads take as they come free."""

    _fields_ = (
        ("kernel", c_void_p),
        *((f"{name}_index", c_int64) for name in SUPPLIED),  # among the arguments
        # They lead the arguments, each as its `id`: Python is slow to find where their data lie.
        ("arrays", c_int64),
        ("first_worker", c_void_p),
        ("most_threads", c_int64),
        ("fewest_tasks", c_int64),  # and there is one for each thread that takes part
        ("workspace", c_void_p),  # the caller's
        ("arguments", c_int64 * ARGUMENTS),
    )


class Task(ctypes.Structure):
    """A task of one of several calls that make one job."""

    _fields_ = (("index", c_int64), ("count", c_int64), ("job", Job))


class Region(ctypes.Structure):
    """A job as an OpenMP parallel region."""

    _fields_ = (
        ("job", c_void_p),
        ("team", c_void_p),  # its first worker
        ("tasks", c_int64),
        ("taken", c_int64),
        ("arrived", c_int64),  # threads
    )


class Worker(ctypes.Structure):
    _fields_ = (
        ("state", c_int64),  # idle, posted or running
        ("sleepers", c_int64),  # how many threads wait on `changed`
        ("reserved", c_int64),  # 1 while it is in a caller's team
        ("job", c_void_p),
        ("task", c_int64),  # its first
        ("tasks", c_int64),
        ("taken", c_void_p),  # the job's count of tasks that some thread has
        ("teammate", c_void_p),  # the next worker on the same job
        ("next", c_void_p),  # the next worker of the pool
        ("workspace", c_void_p),
        ("openmp", c_void_p),  # GOMP_parallel, if it has no thread and only lends its workspace
        ("mutex", _Opaque),
        ("changed", _Opaque),  # a condition variable, for `state`
    )
