"""What passes say about a user's IR: warnings, which are always shown, and remarks."""

import warnings
from collections.abc import Iterator

from xdsl.ir import Operation

from tilewright.errors import PerformanceWarning
from tilewright.ir.diagnostics import Diagnostic, position_of


class Missed(str):
    """A remark that is a warning."""


def misses_matrix_unit(reason: str) -> Missed:
    return Missed(f"this contraction misses the matrix unit: {reason}")


class Remarks:
    """A `Remark` that keeps what it is told, once for each place in the source."""

    def __init__(self) -> None:
        self._said: dict[Diagnostic, None] = {}

    def __call__(self, op: Operation, reason: str) -> None:
        severity = "warning" if isinstance(reason, Missed) else "remark"
        self._said[Diagnostic(severity, str(reason), position_of(op))] = None

    def __iter__(self) -> Iterator[Diagnostic]:
        """In the order of the source."""
        return iter(sorted(self._said, key=lambda d: d.position.offset if d.position else 0))

    @property
    def warnings(self) -> list[Diagnostic]:
        return [each for each in self if each.severity == "warning"]

    def warn(self, stacklevel: int = 1) -> None:
        """Issue the warnings in Python. `stacklevel` counts from the caller."""
        for each in self.warnings:
            warnings.warn(str(each), PerformanceWarning, stacklevel=stacklevel + 1)
