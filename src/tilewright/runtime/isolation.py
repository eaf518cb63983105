"""Calling a function in a new process, so that its crash or hang doesn't become ours.

A fork would start sooner, but it would inherit locks that our other threads hold.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from tilewright.errors import Error

T = TypeVar("T")

_START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from tilewright.runtime.isolation import _serve; _serve()"
)


class Crashed(Error):
    def __init__(self, status: int | None, stderr: str) -> None:
        """`status` is negative for a signal, and None if the time ran out."""
        self.status, self.stderr = status, stderr
        if status is None:
            super().__init__("ran out of time")
        else:
            super().__init__(signal.strsignal(-status) if status < 0 else f"exit status {status}")


def isolated(
    function: Callable[[], T],
    *,
    on_output: Callable[[bytes], object] = lambda data: None,
    seconds: int = 0,
) -> T:
    """What the picklable `function` returns or raises. `seconds` limits its CPU time, unless 0."""
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        request, reply, errors = (Path(folder, name) for name in ("request", "reply", "errors"))
        request.write_bytes(pickle.dumps(sys.path) + pickle.dumps((function, seconds, os.getpid())))
        # -u also unbuffers C's stdout, so that a crash loses nothing that was printed before it.
        command = [sys.executable, "-P", "-u", "-c", _START, str(reply)]
        with (
            request.open("rb") as stdin,
            errors.open("wb") as stderr,
            subprocess.Popen(
                command, 0, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr
            ) as child,
        ):
            assert child.stdout is not None
            try:
                while data := child.stdout.read(1 << 16):
                    on_output(data)
                child.wait()
            finally:
                child.kill()
        if child.returncode or not reply.exists():
            status = None if child.returncode == -signal.SIGXCPU else child.returncode
            raise Crashed(status, errors.read_bytes().decode(errors="replace"))
        result: T = pickle.loads(reply.read_bytes())
    if isinstance(result, Exception):
        raise result
    return result


def finish(result: object) -> NoReturn:
    """End the isolated call from anywhere within it. An exception is raised in the caller."""
    Path(sys.argv[1]).write_bytes(pickle.dumps(result))
    os._exit(0)


def _end_with(parent: int) -> None:
    """If the parent is killed, an endless loop must not outlive it."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _serve() -> None:
    import resource

    function: Callable[[], Any]
    function, seconds, parent = pickle.load(sys.stdin.buffer)
    for limit, value in (resource.RLIMIT_CORE, 0), (resource.RLIMIT_CPU, seconds or None):
        hard = resource.getrlimit(limit)[1]
        if value is not None and (hard == resource.RLIM_INFINITY or value <= hard):
            resource.setrlimit(limit, (value, hard))
    for number in signal.SIGINT, signal.SIGPIPE:  # native code never gets to Python's handlers
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    try:
        finish(function())
    except Exception as error:
        finish(error)
