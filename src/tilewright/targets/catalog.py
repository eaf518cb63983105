"""The targets, by name."""

from collections.abc import Callable

from tilewright.errors import choose
from tilewright.targets.host import host
from tilewright.targets.target import Target

TARGETS: dict[str, Callable[[], Target]] = {"host": host}


def find_target(name: object) -> Target:
    return choose("target", name, TARGETS)()
