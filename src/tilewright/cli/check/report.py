"""What `tilewright check` prints and saves, and how it exits."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from textwrap import indent
from typing import Any

from tilewright.checker.saved import to_json
from tilewright.cli.check.cases import Case
from tilewright.cli.output import Status, say, write_output

_JSON_VERSION = 1
# Gravest first.
_STATUSES = {
    "differs": Status.DIFFERS,
    "failed": Status.DIFFERS,
    "invalid": Status.BAD_INPUT,
    "undecided": Status.UNDECIDED,
    "rounding": 0,
    "same": 0,
    "skipped": 0,
}


def report(results: Iterable[Case], *, strict: bool, as_json: bool, save: Path | None) -> int:
    """Gives the exit status."""
    cases = []
    for case in results:
        cases.append(case)
        if case.problem == "invalid":
            is_located = ": error: " in case.reason
            print(case.reason if is_located else f"error: {case.reason}", file=sys.stderr)
        elif not as_json:
            say(_text(case))
    records = [record for case in cases for record in _records(case)]
    counts = Counter(record["kind"] for record in records)
    kinds = [kind for kind in _STATUSES if counts[kind]]
    if kinds == ["skipped"]:  # nothing ran
        kinds = ["undecided"]
    trials = sum(record["trials"] for record in records)
    if as_json:
        summary = {"version": _JSON_VERSION, "kind": kinds[0], "trials": trials}
        say(json.dumps({**summary, "results": records}, indent=1))
    elif kinds != ["invalid"]:
        tally = ", ".join(f"{counts[kind]} {kind}" for kind in _STATUSES if counts[kind])
        caveat = " This is testing, not proof." if counts["same"] or counts["rounding"] else ""
        say(f"{tally}; {trials} trial{'s' * (trials != 1)} in all.{caveat}")
    if save is not None:
        _save(cases, save)
    # Whatever its verdict, a finding with trials and an input has shown unequal results.
    if strict and any(each.trials and each.inputs for case in cases for each in case.findings):
        return int(Status.DIFFERS)
    return min((int(_STATUSES[kind]) for kind in kinds if _STATUSES[kind]), default=0)


def _text(case: Case) -> str:
    place = f"{case.before.name}:{_first_line(case)}"
    if case.problem:
        return f"{place}: {case.problem}\n{indent(case.reason, '  ')}"
    return "\n".join(
        f"{case.before.name}:{f.line or _first_line(case)}: {f}" for f in case.findings
    )


def _first_line(case: Case) -> int:
    text = case.before.text
    return case.before.first_line + text[: len(text) - len(text.lstrip())].count("\n")


def _records(case: Case) -> Iterator[dict[str, Any]]:
    place = {"file": case.before.name, "line": _first_line(case), "function": None}
    if case.problem:
        counts = {"trials": 0, "discarded": 0, "input": None}
        yield {**place, "kind": case.problem, "reason": case.reason, **counts}
    for finding in case.findings:
        yield place | {
            "line": finding.line or place["line"],
            "function": finding.function,
            "kind": finding.kind,
            "reason": finding.reason,
            "trials": finding.trials,
            "discarded": finding.discarded,
            "input": finding.inputs.describe() if finding.inputs else None,
        }


def _save(cases: Sequence[Case], path: Path) -> None:
    """The first difference, or else the first mismatch of any kind."""
    shown = [(finding, case) for case in cases for finding in case.findings if finding.inputs]
    if not shown:
        print(f"note: there is no difference to save in {path}", file=sys.stderr)
        return
    finding, case = min(shown, key=lambda each: each[0].kind != "differs")
    assert case.after is not None
    write_output(path, to_json(finding, case.before, case.after))
