"""Which CPUs a call may use."""

import ctypes
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from math import ceil, inf
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUP = Path("/proc/self/cgroup")
_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")

_affinity: Callable[[int], set[int]] = getattr(
    os, "sched_getaffinity", lambda thread: set(range(os.cpu_count() or 1))
)


def allowed_cpus() -> frozenset[int]:
    return _before_openmp(frozenset(_affinity(0)))


@cache
def _before_openmp(mask: frozenset[int]) -> frozenset[int]:
    """Told to bind its threads, OpenMP pins the thread that loads it to the first of its places.

    The user did not choose that mask, so the CPUs of all OpenMP's places count.
    """
    if any(name in os.environ for name in _BINDING_VARIABLES):
        from threadpoolctl import ThreadpoolController

        for runtime in ThreadpoolController().select(user_api="openmp").lib_controllers:
            if (places := _places(runtime.dynlib))[:1] == [mask]:
                return mask.union(*places)
    return mask


def _places(openmp: ctypes.CDLL) -> list[frozenset[int]]:
    places = []
    for place in range(openmp.omp_get_num_places()):
        cpus = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
        openmp.omp_get_place_proc_ids(place, cpus)
        places.append(frozenset(cpus))
    return places


@cache
def cpu_quota() -> float:
    """The CPUs' worth of time that a container allows (cgroup v2), rounded up."""
    quota = inf
    with suppress(OSError):
        group = Path(_OWN_CGROUP.read_text(errors="replace").rpartition("0::/")[2].strip())
        for folder in group, *group.parents:
            with suppress(OSError, ValueError):  # no limit is spelt "max"
                time, period = map(int, (_CGROUPS / folder / "cpu.max").read_text().split())
                quota = min(quota, ceil(time / period))
    return quota
