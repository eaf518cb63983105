"""What a check finds, for one function and for a pair of modules."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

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

    __module__ = "tilewright"  # pickles name the public path

    kind: Judgement  # the gravest among the functions: differs, then undecided, rounding and same
    trials: int  # on how many inputs both versions ran, over all functions
    _report: str

    @classmethod
    def of(cls, findings: Sequence[Finding]) -> "Verdict":
        kind = gravest(finding.kind for finding in findings)
        trials = sum(finding.trials for finding in findings)
        return cls(kind, trials, "\n".join(map(str, findings)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Older pickles hold the findings."""
        vars(self).update(vars(self.of(state["_findings"])) if "_findings" in state else state)

    def __str__(self) -> str:
        return self._report

    def __repr__(self) -> str:
        return f"<Verdict {self.kind}, {self.trials} trials>"
