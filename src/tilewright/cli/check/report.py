"""What `tilewright check` prints and saves, and how it exits."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Result:
    """A case as plain data, which a worker can send back."""

    text: str
    records: list[dict[str, Any]]
    is_unequal: bool  # whatever its verdict, a finding with trials and an input has shown that
    saved: dict[bool, str]  # its first mismatch, by whether that is a difference

    @classmethod
    def of(cls, case: Case, *, saves: bool = False) -> "Result":
        shown = [each for each in case.findings if each.inputs]
        saved = {}
        if saves and shown and case.after is not None:
            first = min(shown, key=lambda each: each.kind != "differs")
            saved[first.kind == "differs"] = to_json(first, case.before, case.after)
        return cls(_text(case), list(_records(case)), any(each.trials for each in shown), saved)


def report(results: Iterable[Result], *, strict: bool, as_json: bool, save: Path | None) -> int:
    """Gives the exit status."""
    records, saved, is_unequal = [], dict[bool, str](), False
    for result in results:
        records += result.records
        saved, is_unequal = result.saved | saved, is_unequal or result.is_unequal
        if result.records[0]["kind"] == "invalid":
            print(result.text, file=sys.stderr)
        elif not as_json:
            say(result.text)
    counts = Counter(record["kind"] for record in records)
    kinds = [kind for kind in _STATUSES if counts[kind]]
    if kinds == ["skipped"]:  # nothing ran
        kinds = ["undecided"]
    trials = sum(record["trials"] for record in records)
    if as_json:
        summary = {"version": _JSON_VERSION, "kind": kinds[0], "trials": trials}
        say(json.dumps({**summary, "results": records}, indent=1))
    elif kinds != ["invalid"]:
        say(*_faults(records))
        tally = ", ".join(f"{counts[kind]} {kind}" for kind in _STATUSES if counts[kind])
        say(f"{tally}; {trials} trial{'s' * (trials != 1)} in all.{_standing(records)}")
    if save is not None and saved:
        write_output(save, saved[max(saved)])
    elif save is not None:
        print(f"note: there is no difference to save in {save}", file=sys.stderr)
    if strict and is_unequal:
        return int(Status.DIFFERS)
    return min((int(_STATUSES[kind]) for kind in kinds if _STATUSES[kind]), default=0)


def _standing(records: Sequence[dict[str, Any]]) -> str:
    """How far the functions that agree can be trusted."""
    agreeing = [each for each in records if each["kind"] in ("same", "rounding")]
    if not (proved := sum(each.get("proved", False) for each in agreeing)):
        return " This is testing, not proof." if agreeing else ""
    tested = sum(each["trials"] > 0 and not each.get("proved") for each in agreeing)
    return f" {proved} proved for all inputs" + (f", {tested} only tested." if tested else ".")


def _faults(records: Sequence[dict[str, Any]]) -> list[str]:
    """A suite's report is long, so what went wrong is listed again at its end."""
    lines = [
        f"  {each['file']}:{each['line']}: {each['kind']} under {each['passes']}"
        for each in records
        if "passes" in each and _STATUSES[each["kind"]] == Status.DIFFERS
    ]
    return ["", "To look at:", *lines] if lines else []


def _text(case: Case) -> str:
    if case.problem == "invalid":
        return case.reason if ": error: " in case.reason else f"error: {case.reason}"
    name, line = case.before.name, _first_line(case)
    passes = f"\n  passes: {case.passes}" if case.passes else ""
    if case.problem:
        return f"{name}:{line}: {case.problem}\n{indent(case.reason, '  ')}{passes}"
    return "\n".join(
        f"{name}:{each.line or line}: {each}{passes * (each.kind != 'same')}"
        for each in case.findings
    )


def _first_line(case: Case) -> int:
    text = case.before.text
    return case.before.first_line + text[: len(text) - len(text.lstrip())].count("\n")


def _records(case: Case) -> Iterator[dict[str, Any]]:
    place = {"file": case.before.name, "line": _first_line(case), "function": None}
    if case.passes:
        place["passes"] = case.passes
    if case.problem:
        counts = {"trials": 0, "discarded": 0, "input": None}
        yield {**place, "kind": case.problem, "reason": case.reason, **counts}
    for finding in case.findings:
        proof = {"proved": finding.proved, "bound": finding.bound, "unproved": finding.unproved}
        yield place | {
            "line": finding.line or place["line"],
            "function": finding.function,
            "kind": finding.kind,
            "reason": finding.reason,
            "trials": finding.trials,
            "discarded": finding.discarded,
            "input": finding.inputs.describe() if finding.inputs else None,
            **(proof if finding.kind == "same" else {}),
        }
