"""Errors that point into the user's IR."""

import re
from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, Operation
from xdsl.utils.exceptions import DiagnosticException

from tilewright.errors import Error

_SHOWN = 120  # characters of a long source line, on each side of the caret
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # which a terminal would obey


def with_plain_lines(text: str) -> str:
    """Without a byte order mark, and with LF for each CRLF or CR."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


@dataclass(frozen=True, eq=False)
class Source:
    """A file, or one chunk of it, which starts at `first_line`."""

    name: str
    text: str
    first_line: int = 1
    resources: list[str] = field(default_factory=list)  # its `{-# ... #-}` sections

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def line_and_column(self, offset: int) -> tuple[int, int]:
        index = bisect_right(self._line_starts, offset) - 1
        return self.first_line + index, offset - self._line_starts[index] + 1

    def excerpt(self, offset: int) -> str:
        """The line at `offset`, and a caret under that place."""
        before = self.text[max(0, offset - _SHOWN) : offset].rpartition("\n")[2]
        after = self.text[offset : offset + _SHOWN].partition("\n")[0]
        indent = re.sub(r"[^\t]", " ", before)
        return f"{before}{after}\n{indent}^"


@dataclass(eq=False, slots=True)
class Position:
    """The location of every op that was read: its place in the text, and any `loc(...)` there.

    Rewrites hand an op's location to the ops that replace it, so those have a place too.
    """

    source: Source
    offset: int
    written: Attribute | None = None

    @property
    def line(self) -> int:
        return self.source.line_and_column(self.offset)[0]

    def as_location(self) -> LocationAttr:
        """xDSL's location classes are final, but it only ever stores and copies a location."""
        return cast(LocationAttr, self)


def position_of(op: Operation | None) -> Position | None:
    """Where the op, or else the nearest op around it, was read."""
    while op is not None:
        location: object = op.location
        if isinstance(location, Position):
            return location
        op = op.parent_op()
    return None


@dataclass(frozen=True)
class Diagnostic:
    severity: str  # "error", "warning", "remark" or "note"
    message: str
    position: Position | None
    note: "Diagnostic | None" = None  # the other place that an error is about

    def __str__(self) -> str:
        if self.position is None:
            return f"{self.severity}: {self.message}"
        source, offset = self.position.source, self.position.offset
        line, column = source.line_and_column(offset)
        heading = f"{source.name}:{line}:{column}: {self.severity}: {self.message}"
        text = _CONTROL.sub("\ufffd", f"{heading}\n{source.excerpt(offset)}")
        return text if self.note is None else f"{text}\n{self.note}"


def note_at(position: Position | None, message: str) -> Diagnostic:
    return Diagnostic("note", message, position)


class LocatedError(Error):
    """Reads `FILE:LINE:COL: error: ...`, or is the bare message for IR that came from no text."""

    def __init__(
        self, position: Position | None, message: str, note: Diagnostic | None = None
    ) -> None:
        self.diagnostic = Diagnostic("error", message, position, note)
        super().__init__(message if position is None else str(self.diagnostic))


class IRError(LocatedError):
    """An error at the place in the source that an op came from."""

    def __init__(self, op: Operation, message: str, note: Diagnostic | None = None) -> None:
        super().__init__(position_of(op), message, note)


def explain(error: Exception) -> str:
    """One line about what xDSL or an op's own code raised on bad IR."""
    text = re.sub(r"\s*\n\s*", " ", str(error)).strip()
    if isinstance(error, DiagnosticException):
        return text
    return f"is malformed ({text or type(error).__name__})"
