"""Checking one function, and again in another way if that has decided nothing."""

from dataclasses import replace

from xdsl.ir import Operation

from tilewright.checker.boundaries import boundaries
from tilewright.checker.coverage import Coverage
from tilewright.checker.execution import Version
from tilewright.checker.identity import is_unchanged
from tilewright.checker.trials import Check, Plan
from tilewright.checker.verdicts import Finding
from tilewright.interpreter.core.faults import Fault

_FILLED = "its results are undefined, and agree if both start from the same uninitialized values"


def check_function(
    name: str, before: Version, after: Version, plan: Plan, coverage: Coverage, ran: set[Operation]
) -> Finding:
    """Adds to `ran` the ops of each valid trial."""
    unchanged = is_unchanged([before.function], [after.function])

    def checked(second: Version) -> Finding:
        check = Check(name, before, second, plan, coverage, ran, unchanged=unchanged)
        finding, last = check.finding(), check.search.furthest
        if unchanged or check.valid or last is None or not last.yields_nothing:
            return finding
        # Anything may stand for what BEFORE gives, but only real agreement is worth reporting.
        versions = replace(before, fills_blanks=True), replace(second, fills_blanks=True)
        filled = Check(name, *versions, plan, coverage, ran, unchanged=False).finding()
        return replace(filled, reason=_FILLED) if filled.kind == "same" else finding

    try:
        finding = checked(after)
        if after.boundary is not None and after.boundary.in_place:
            signatures = before.function.function_type, after.function.function_type
            for guess in boundaries(*signatures)[1:]:
                if finding.kind == "undecided" and finding.trials:
                    finding = checked(replace(after, boundary=guess))
    except Fault as fault:  # from making inputs
        finding = Finding(name, "undecided", str(fault))
    if unchanged and finding.kind == "undecided":
        return replace(finding, kind="same", reason="it is unchanged", inputs=None)
    return finding
