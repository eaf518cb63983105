"""Running a compiler command on a piece of IR."""

import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from tilewright.errors import Error
from tilewright.ir.diagnostics import Source, with_plain_lines

_SHOWN_LINES = 12


class ToolFailure(Exception):
    def __init__(self, message: str, *, is_refusal: bool = False) -> None:
        super().__init__(message)
        self.is_refusal = is_refusal  # it ended in good order, and said no


@dataclass(frozen=True)
class Tool:
    command: tuple[str, ...]
    timeout: int  # seconds

    @classmethod
    def parse(cls, text: str, timeout: int) -> "Tool":
        try:
            command = shlex.split(text)
        except ValueError as error:
            raise Error(f"cannot split the --tool command: {str(error).lower()}") from None
        if not command:
            raise Error("the --tool command is empty")
        if shutil.which(command[0]) is None:
            raise Error(f"cannot run {command[0]}: there is no such program")
        return cls(tuple(command), timeout)

    def with_flags(self, flags: Sequence[str]) -> "Tool":
        return Tool((*self.command, *flags), self.timeout)

    def run(self, source: Source) -> Source:
        """What it prints for this on its standard input."""
        # Blank lines make the tool's own messages count lines as the file does.
        status, output, errors = self._communicate("\n" * (source.first_line - 1) + source.text)
        if status:
            said = errors.decode(errors="replace").replace("<stdin>", source.name).splitlines()
            how = f"failed with exit status {status}"
            if status < 0:
                how = f"crashed: {signal.strsignal(-status) or f'signal {-status}'}"
            message = "\n".join([f"the tool {how}", *said[:_SHOWN_LINES]])
            raise ToolFailure(message, is_refusal=status > 0)
        try:
            return Source("<output>", with_plain_lines(output.decode()))
        except UnicodeDecodeError:
            raise ToolFailure("the tool's output is invalid IR: it is not UTF-8 text") from None

    def _communicate(self, text: str) -> tuple[int, bytes, bytes]:
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                self.command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
            )
        except OSError as error:
            raise Error(f"cannot run {self.command[0]}: {error.strerror}") from None
        with process:
            try:
                output, errors = process.communicate(text.encode(), self.timeout)
            except BaseException as error:
                with suppress(ProcessLookupError):  # a script's children go with it
                    os.killpg(process.pid, signal.SIGKILL)
                if isinstance(error, subprocess.TimeoutExpired):
                    raise ToolFailure(f"the tool gave no answer in {self.timeout} s") from None
                raise
        return process.returncode, output, errors
