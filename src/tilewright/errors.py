"""The error that bad input raises, and the warning about slow code."""

from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")


class Error(Exception):
    """The input cannot be used. The message names the cause."""

    __module__ = "tilewright"  # pickles name the public path

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Our subclasses are internal and may hold IR, so they travel as a plain `Error`."""
        if not type(self).__module__.startswith("tilewright."):
            return super().__reduce__()
        notes = {"__notes__": self.__notes__} if hasattr(self, "__notes__") else None
        return Error, (str(self),), notes


class PerformanceWarning(UserWarning):
    """The result is right, but slow to compute. The message says where, and why."""

    __module__ = "tilewright"


def choose(what: str, name: object, choices: Mapping[str, T]) -> T:
    """The choice that a user named, in any letter case, or an error that lists them all."""
    if isinstance(name, str) and name.lower() in choices:
        return choices[name.lower()]
    raise Error(f"unknown {what} {name!r}: choose from {', '.join(choices)}")
