"""The error that bad input raises."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


class Error(Exception):
    """The input cannot be used. The message names the cause."""


def choose(what: str, name: object, choices: Mapping[str, T]) -> T:
    """The choice that a user named, in any letter case, or an error that lists them all."""
    if isinstance(name, str) and name.lower() in choices:
        return choices[name.lower()]
    raise Error(f"unknown {what} {name!r}: choose from {', '.join(choices)}")
