"""Calls of several kernels on fixed buffers, one after another in a single native call."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilewright.runtime.host_kernel import own_workspace
from tilewright.runtime.launcher.records import SUPPLIED, Job
from tilewright.runtime.threads import launcher, setting_up

_JOB = ctypes.sizeof(Job)


class Step(NamedTuple):
    kernel: int  # its address
    arguments: Mapping[str, int]  # all of them in order. A buffer is its address
    threads: int = 1
    tasks: int = 1


class Steps:
    """Nothing is checked or kept alive here, and only one thread at a time may run them."""

    def __init__(self, steps: Sequence[Step]) -> None:
        with setting_up:
            self._launch_each = launcher().launch_each
        self._jobs = (Job * len(steps))()
        self._names = [tuple(step.arguments) for step in steps]
        for job, step in zip(self._jobs, steps, strict=True):
            # A kernel ignores the arguments after its own.
            arguments = {**step.arguments, **dict.fromkeys(SUPPLIED, 0)}
            job.kernel, job.most_threads, job.fewest_tasks = step.kernel, step.threads, step.tasks
            job.arguments[: len(arguments)] = list(arguments.values())
            for name in SUPPLIED:
                setattr(job, f"{name}_index", list(arguments).index(name))
        self._address = ctypes.addressof(self._jobs)

    def __len__(self) -> int:
        return len(self._jobs)

    def set_arguments(self, step: int, first: str, words: list[int]) -> None:
        """The one named `first`, and those that follow it."""
        start = self._names[step].index(first)
        self._jobs[step].arguments[start : start + len(words)] = words

    def run(self, start: int, stop: int, first_worker: int) -> None:
        _held, workspace = own_workspace()
        table = self._address
        self._launch_each(table + start * _JOB, table + stop * _JOB, first_worker, workspace)
