"""Reading a file of MLIR, and splitting it into chunks."""

import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

from tilewright.errors import Error
from tilewright.ir.diagnostics import LocatedError, Position, Source, with_plain_lines
from tilewright.ir.limits import MAX_FILE_BYTES

SPLIT_MARKER = "// -----"

_BYTECODE_MAGIC = b"ML\xefR"


def read_source(file: str) -> Source:
    """The text of a file, or of standard input for `-`."""
    name = "<stdin>" if file == "-" else file
    try:
        if file == "-" and sys.stdin is None:
            raise Error(f"cannot read {name}: it is closed")
        with nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as stream:
            data = _read_bounded(stream, name)
    except OSError as error:
        raise Error(f"cannot read {name}: {error.strerror}") from None
    if data.startswith(_BYTECODE_MAGIC):
        message = "this is MLIR bytecode, and only text can be read: print it with mlir-opt first"
        raise LocatedError(Position(Source(name, ""), 0), message)
    try:
        return Source(name, with_plain_lines(data.decode()))
    except UnicodeDecodeError as error:
        valid = with_plain_lines(data[: error.start].decode())
        message = f"the input is not UTF-8 text: found the byte 0x{data[error.start]:02X}"
        raise LocatedError(Position(Source(name, valid), len(valid)), message) from None


def _read_bounded(stream: BinaryIO, name: str) -> bytearray:
    """In pieces, since a pipe or a device may never end."""
    data = bytearray()
    while piece := stream.read(1 << 20):
        if len(data) + len(piece) > MAX_FILE_BYTES:
            raise Error(f"{name} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
        data += piece
    return data


def split(source: Source, marker: str) -> Iterator[Source]:
    """The parts between the markers that end a line. Each keeps its line numbers."""
    line = source.first_line
    for text in re.split(rf"(?m){re.escape(marker)}[ \t]*$", source.text):
        yield Source(source.name, text, line)
        line += text.count("\n")
