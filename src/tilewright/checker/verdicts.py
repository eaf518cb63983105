"""What a check finds, for one function and for a pair of modules."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from tilewright.checker.inputs import Inputs

Judgement: TypeAlias = Literal["same", "rounding", "undecided", "differs"]

_BY_GRAVITY: tuple[Judgement, ...] = ("same", "rounding", "undecided", "differs")


def gravest(kinds: Iterable[Judgement]) -> Judgement:
    return max(kinds, key=_BY_GRAVITY.index)


@dataclass(frozen=True)
class Finding:
    function: str | None  # None for what concerns a whole file
    kind: Judgement
    reason: str = ""
    trials: int = 0  # distinct inputs on which both versions ran
    discarded: int = 0  # inputs on which BEFORE was undefined or reached a limit
    inputs: Inputs | None = None  # that show the mismatch
    line: int | None = None  # of the function in BEFORE

    def __str__(self) -> str:
        text = self.kind if self.function is None else f"{self.function}: {self.kind}"
        if self.trials or self.discarded:
            discarded = f", {self.discarded} discarded" if self.discarded else ""
            text += f" ({self.trials} trial{'s' * (self.trials != 1)}{discarded})"
        given = [f"  {line}" for line in self.inputs.describe()] if self.inputs else []
        return "\n  ".join(
            [text, *self.reason.splitlines(), *(["input:", *given] if given else [])]
        )


@dataclass(frozen=True)
class Verdict:
    """The outcome of `check`. Print it for a report on each function."""

    _findings: tuple[Finding, ...]

    @property
    def kind(self) -> Judgement:
        """The gravest among the functions: differs, then undecided, rounding and same."""
        return gravest(finding.kind for finding in self._findings)

    @property
    def trials(self) -> int:
        """On how many inputs both versions ran, over all functions."""
        return sum(finding.trials for finding in self._findings)

    def __str__(self) -> str:
        return "\n".join(map(str, self._findings))

    def __repr__(self) -> str:
        return f"<Verdict {self.kind}, {self.trials} trials>"
