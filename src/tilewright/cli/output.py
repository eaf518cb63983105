"""Where a command's result goes, and how it exits."""

import os
import shutil
import sys
from enum import IntEnum
from pathlib import Path

from tilewright.errors import Error


class Status(IntEnum):
    DIFFERS = 1
    BAD_INPUT = 2
    UNDECIDED = 3


def write_output(path: Path | None, content: str | bytes | memoryview) -> None:
    """To standard output, or to a file that is replaced whole or not at all."""
    data = content.encode() if isinstance(content, str) else content
    if path is None or str(path) == "-":
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return
    try:
        if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
            path.write_bytes(data)
        else:
            _replace(path.resolve(), data)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


def write_code(path: Path | None, content: str | bytes) -> None:
    if isinstance(content, bytes) and path is None and sys.stdout.isatty():
        raise Error("an object file is not text: give -o FILE")
    write_output(path, content)


def _replace(path: Path, data: bytes | memoryview) -> None:
    draft = path.with_name(f".tilewright-{os.urandom(6).hex()}")
    try:
        draft.write_bytes(data)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
