"""`--reduce`: a small program on which the tool goes wrong in the same way."""

import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tilewright.api.whole_models import progress_bar
from tilewright.checker.reading import read
from tilewright.checker.reduction import count_ops, drop_unreadable, reductions
from tilewright.checker.trials import Plan
from tilewright.cli.check.cases import Case, through_tool, tool_case
from tilewright.cli.check.tool import Tool
from tilewright.cli.output import is_standard_output, write_output
from tilewright.errors import Error
from tilewright.ir.diagnostics import Source
from tilewright.ir.printing import to_text

_FEW_TRIALS = 12


def reduced(tool: Tool, file: str, plan: Plan, path: Path) -> Iterator[Case]:
    """The case of the small program, or else those of all chunks, if none shows a fault."""
    if is_standard_output(path):
        raise Error("--reduce reports on standard output, so -o must name a file")
    cases = []
    for case in through_tool(tool, [file], plan):
        if _fault(case):
            yield _reduce(tool, case, plan, path)
            return
        cases.append(case)
    print(f"note: no chunk differs or has failed, so {path} is not written", file=sys.stderr)
    yield from cases


def _fault(case: Case) -> str | None:
    """What has to stay the same: a miscompile, or how the tool failed."""
    if any(finding.kind == "differs" for finding in case.findings):
        return "differs"
    if case.problem != "failed":
        return None
    how, _, said = case.reason.partition("\n")
    cause = re.search(r"(?:error|ERROR): .*|Assertion .*", said)
    return how + re.sub(r"\d+|[%@][\w$.-]+", "", cause[0] if cause else "")


def _reduce(tool: Tool, case: Case, plan: Plan, path: Path) -> Case:
    fault, name = _fault(case), str(path)
    heading = " ".join(f"// RUN: {shlex.join(tool.command)} %s".splitlines()) + "\n"

    def case_of(text: str, plan: Plan) -> Case:
        return tool_case([tool], Source(name, text, first_line=2), plan)

    if _fault(empty := case_of("module {}\n", plan)) == fault:  # as with a misspelt flag
        raise Error(f"there is nothing to reduce: even on an empty module, {empty.reason}")
    module = read(case.before)
    drop_unreadable(module)
    count, text = count_ops(module), to_text(module)
    # Most candidates are `same`, and take all their trials to say so.
    plans = replace(plan, trials=min(plan.trials or _FEW_TRIALS, _FEW_TRIALS), prove=False), plan
    enough = next((each for each in plans if _fault(case_of(text, each)) == fault), None)
    if enough is None:
        raise Error(
            f"the fault in {case.before.name} is gone once Tilewright has read and printed it:"
            " if it has ops that we lack, print it with -mlir-print-op-generic first"
        )
    left = count
    write_output(path, heading + text)  # so that an interrupt loses nothing
    with progress_bar() as bar:
        task = bar.add_task("reducing", total=count)
        for smaller in reductions(module, lambda text: _fault(case_of(text, enough)) == fault):
            left, text = count_ops(smaller), to_text(smaller)
            write_output(path, heading + text)
            bar.update(task, completed=count - left)
    print(f"note: reduced {count} ops to {left}, in {path}", file=sys.stderr)
    return case_of(text, enough)
