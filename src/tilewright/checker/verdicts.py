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
    proved: bool = False  # `same` holds for all inputs
    bound: str | None = None  # or else it holds for all the inputs of which this is true
    unproved: str | None = None  # or else why the solver could not tell

    @property
    def is_incidental(self) -> bool:
        """Whether it is `same` without a trial or a proof, as what only its callers can run is."""
        return self.kind == "same" and not (self.trials or self.proved or self.unproved)

    def __str__(self) -> str:
        text = self.kind if self.function is None else f"{self.function}: {self.kind}"
        if self.trials or self.discarded:
            discarded = f", {self.discarded} discarded" if self.discarded else ""
            text += f" ({self.trials} trial{'s' * (self.trials != 1)}{discarded})"
        if self.proved:
            text += ", proved"
        elif self.kind == "same" and self.bound:
            text += f"\n  proved only where {self.bound}"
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
    proved: bool = False  # every function is `same` on all inputs, and not just on those tried

    @classmethod
    def of(cls, findings: Sequence[Finding]) -> "Verdict":
        kind = gravest(finding.kind for finding in findings)
        trials = sum(finding.trials for finding in findings)
        proofs = [finding.proved for finding in findings if not finding.is_incidental]
        return cls(kind, trials, "\n".join(map(str, findings)), bool(proofs) and all(proofs))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Older pickles hold the findings."""
        vars(self).update(vars(self.of(state["_findings"])) if "_findings" in state else state)

    def __str__(self) -> str:
        return self._report

    def __repr__(self) -> str:
        return f"<Verdict {self.kind}, {self.trials} trials{', proved' * self.proved}>"
