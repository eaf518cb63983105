"""Where a command's result goes, and how it exits."""

import os
import sys
from enum import IntEnum
from pathlib import Path

from tilewright.errors import Error
from tilewright.files.writing import replacing


class Status(IntEnum):
    DIFFERS = 1
    BAD_INPUT = 2
    UNDECIDED = 3
    CLOSED_PIPE = 141  # as a shell reports SIGPIPE


class ClosedPipe(SystemExit):
    """The reader of standard output has left, which needs no message."""


def is_standard_output(path: Path | None) -> bool:
    return path is None or str(path) in ("-", "/dev/stdout")


def say(*lines: str) -> None:
    write_output(None, "".join(f"{line}\n" for line in lines))


def write_output(path: Path | None, content: str | bytes | memoryview) -> None:
    """To standard output, or to a file that is replaced whole or not at all."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    if path is None or is_standard_output(path):
        sys.stdout.flush()
        sys.stdout.buffer.write(data)  # see streams.py
        return
    with replacing(path) as file:
        file.write(data)


def write_code(path: Path | None, content: str | bytes) -> None:
    if isinstance(content, bytes) and is_standard_output(path) and os.isatty(1):
        raise Error("an object file is not text: give -o FILE")
    write_output(path, content)
