"""Opening files to read, with errors that name the cause."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from io import BufferedReader
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from tilewright.errors import Error
from tilewright.formats.dtypes import Array

# What the libraries let out of a damaged file. A .npy header, for one, is a Python literal.
_HEADER_ERRORS = (ArithmeticError, LookupError, RecursionError, SyntaxError, TokenError, TypeError)
_LFS_POINTER = b"version https://git-lfs"
_ZIP_MAGIC = b"PK"


def as_path(path: object) -> Path:
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(name, str):
        raise Error(f"path must be a file name, not {type(path).__name__}")
    if not name or "\0" in name:
        raise Error(f"{name!r} is not a file name")
    return Path(name)


def printable(text: object) -> str:
    """With escapes for control characters, which a file could use to drive a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


@lru_cache(maxsize=4)  # a header's entry may be consulted for each of its tensors
def parse_json(text: str | bytes) -> Mapping[str, Any]:
    """A JSON object. Anything else gives an empty one, which lacks what the caller looks for."""
    try:
        value = json.loads(text)
    except (RecursionError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turns the failures of a reader of this kind of file into errors."""
    try:
        with np.errstate(over="raise"):
            yield
    except OSError as error:
        raise Error(printable(f"cannot read {path}: {error.strerror or error}")) from None
    except (ValueError, *_HEADER_ERRORS) as error:
        cause = error if isinstance(error, ValueError) else "its header is not valid"
        message = f"{path} is damaged, cut short or not a {kind} file: {cause}"
        raise Error(printable(message)) from None


def open_data(path: Path) -> BufferedReader:
    """Open a file that can be mapped into memory. Call this while `reading`."""
    if path.is_fifo():  # opening it could wait for ever
        raise OSError("it is a pipe, not a file")
    file = path.open("rb")
    if file.peek().startswith(_LFS_POINTER):
        file.close()
        message = f"{path} is a Git LFS pointer, not the file itself: run `git lfs pull`"
        raise Error(printable(message))
    return file


def read_npy(path: Path) -> Array:
    """Map a .npy file into memory. Nothing is unpickled."""
    with reading(path, ".npy"), open_data(path) as file:
        if file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC:
            raise Error(f"{path} is an archive, such as .npz: save one array with np.save")
        mapped = np.lib.format.open_memmap(path, mode="r")
        # NumPy ignores what is left over, and so would misread a file whose line ends were changed.
        if os.fstat(file.fileno()).st_size > mapped.offset + mapped.nbytes:
            raise ValueError("it goes on past the end of its array")
    array = np.asarray(mapped)
    if array.dtype.kind == "V" and array.dtype.names is None:
        raise Error(
            f"{path} holds bytes of no type, which is how NumPy saves bfloat16 and the narrower "
            "floats: save the array as float32"
        )
    return array
