"""Reading the input, and splitting it into chunks."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from tilewright.dialects.diagnostics import LocatedError, Position, Source
from tilewright.errors import Error

_BYTECODE_MAGIC = b"ML\xefR"


def read_source(file: str) -> Source:
    """The text of a file, or of standard input for `-`."""
    name = "<stdin>" if file == "-" else file
    try:
        data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        raise Error(f"cannot read {name}: {error.strerror}") from None
    if data.startswith(_BYTECODE_MAGIC):
        message = "this is MLIR bytecode, and only text can be read: print it with mlir-opt first"
        raise LocatedError(Position(Source(name, ""), 0), message)
    try:
        return Source(name, data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        valid = error.object[: error.start].decode()
        message = f"the input is not UTF-8 text: found the byte 0x{error.object[error.start]:02X}"
        raise LocatedError(Position(Source(name, valid), len(valid)), message) from None


def split(source: Source, marker: str) -> Iterator[Source]:
    """The parts between the markers that end a line. Each keeps its line numbers."""
    line = source.first_line
    for text in re.split(rf"(?m){re.escape(marker)}[ \t\r]*$", source.text):
        yield Source(source.name, text, line)
        line += text.count("\n")
