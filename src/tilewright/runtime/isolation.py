"""Calling a function in a new process, so that its crash or hang doesn't become ours.

A fork would start sooner, but it would inherit locks that our other threads hold. Only pipes
are used, so no folder needs room: the reply ends the child's standard error, after a marker.
"""

import os
import pickle
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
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
    request = pickle.dumps(sys.path) + pickle.dumps((function, seconds, os.getpid()))
    marker, pipe, errors = os.urandom(16).hex(), subprocess.PIPE, bytearray()
    # -u also unbuffers C's stdout, so that a crash loses nothing that was printed before it.
    command = [sys.executable, "-P", "-u", "-c", _START, marker]
    try:
        child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
    except OSError as error:
        raise Error(f"cannot start a process: {error.strerror}") from None
    with child:
        assert child.stdin is not None
        try:
            with suppress(BrokenPipeError), child.stdin:  # its exit status will say why
                child.stdin.write(request)
            _read_all({child.stdout: on_output, child.stderr: errors.extend})
            child.wait()
        finally:
            child.kill()
    said, _, reply = errors.partition(marker.encode())
    if child.returncode or not reply:
        status = None if child.returncode == -signal.SIGXCPU else child.returncode
        raise Crashed(status, said.decode(errors="surrogateescape"))
    result: T = pickle.loads(reply)
    if isinstance(result, Exception):
        raise result
    return result


def _read_all(readers: Mapping[Any, Callable[[bytes], object]]) -> None:
    """Give each pipe's data to its reader as it comes, until all have ended."""
    with selectors.DefaultSelector() as selector:
        for pipe, reader in readers.items():
            selector.register(pipe, selectors.EVENT_READ, reader)
        while selector.get_map():
            for key, _ in selector.select():
                if data := os.read(key.fd, 1 << 16):
                    key.data(data)
                else:
                    selector.unregister(key.fileobj)


def finish(result: object) -> NoReturn:
    """End the isolated call from anywhere within it. An exception is raised in the caller."""
    with os.fdopen(2, "wb", closefd=False) as stderr:
        stderr.write(sys.argv[1].encode() + pickle.dumps(result))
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
