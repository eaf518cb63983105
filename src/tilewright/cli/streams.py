"""Standard output and error as a command sees them: whoever writes, no traceback follows."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

from tilewright.cli.output import ClosedPipe, Status
from tilewright.errors import Error


@contextmanager
def checked_streams() -> Iterator[None]:
    """A failed write to standard output ends the command. One to standard error is dropped."""
    output, errors = _checked(sys.stdout, _give_up), _checked(sys.stderr, lambda error: None)
    with output, errors, redirect_stdout(output), redirect_stderr(errors):
        yield


def _give_up(error: OSError) -> None:
    if isinstance(error, BrokenPipeError):
        raise ClosedPipe(Status.CLOSED_PIPE) from None
    raise Error(f"cannot write to standard output: {error.strerror}") from None


def _checked(stream: TextIO | None, on_failure: Callable[[OSError], None]) -> TextIO:
    """What cannot be encoded, such as a file name that is not UTF-8, is written as escapes."""
    encoding = "utf-8" if stream is None else stream.encoding
    return io.TextIOWrapper(
        _Writer(stream, on_failure), encoding, "backslashreplace", line_buffering=True
    )


class _Writer(io.RawIOBase):
    name = "<standard stream>"

    def __init__(self, stream: TextIO | None, on_failure: Callable[[OSError], None]) -> None:
        self._stream, self._on_failure = stream, on_failure

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    def fileno(self) -> int:
        return super().fileno() if self._stream is None else self._stream.fileno()

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while rest:  # an unbuffered stream may take only a part
                if self._stream is None:
                    raise OSError(None, "it is closed")
                rest = rest[self._stream.buffer.write(rest) :]
                self._stream.buffer.flush()
        except OSError as error:
            self._abandon()
            self._on_failure(error)
        return len(data)

    def _abandon(self) -> None:
        """Close the stream, or Python's flush on exit would fail on it again."""
        stream, self._stream = self._stream, None
        if stream is not None:
            with suppress(OSError):
                stream.close()
