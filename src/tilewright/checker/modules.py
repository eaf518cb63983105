"""The check of a pair of modules: each function against the one of the same name."""

from collections.abc import Collection
from dataclasses import replace

from xdsl.ir import Operation

from tilewright.checker.boundaries import Boundary
from tilewright.checker.identity import is_unchanged
from tilewright.checker.coverage import Coverage
from tilewright.checker.execution import Version
from tilewright.checker.functions import is_function, is_kernel, symbols
from tilewright.checker.globals import changed_exports
from tilewright.checker.trials import Plan, check_function
from tilewright.checker.verdicts import Finding
from tilewright.dialects.transform import is_script
from tilewright.interpreter.gpu.waves import lanes_of
from tilewright.ir.diagnostics import position_of
from tilewright.ir.traversal import children, name_of

_DEFINITIONS = ("func.func", "gpu.func", "memref.global")


def check_modules(
    before: Operation, after: Operation, plan: Plan, only: Collection[str] | None = None
) -> list[Finding]:
    """Never empty, unless `only` names the functions to check."""
    tables = symbols(before), symbols(after)
    defined = (name for table in tables for name, op in table.items() if is_function(op))
    names = [name for name in dict.fromkeys(defined) if only is None or name in only]
    ran: set[Operation] = set()
    findings, coverages = [], []
    for name in names:
        first, second = (op if is_function(op := table.get(name)) else None for table in tables)
        coverages.append(Coverage(first, second))
        versions = pair(name, *tables)
        if isinstance(versions, Finding):
            findings.append(versions)
        else:
            findings.append(check_function(name, *versions, plan, coverages[-1], ran))
    # Only now, since a later function's trials may have run an earlier one further.
    settled = []
    for name, finding, coverage in zip(names, findings, coverages, strict=True):
        is_new = not is_function(tables[0].get(name))
        if is_new and any(op in ran for op in children(tables[1][name])):
            finding = Finding(name, "same", "it is new, and ran as part of its callers")
        if finding.kind in ("same", "rounding") and (untested := coverage.untested(ran)):
            reason = f"no valid trial reached this code, which only {untested[0]} has"
            reason += f"\n{_place(untested[1])}"
            finding = replace(finding, kind="undecided", reason=reason, inputs=None)
        position = position_of(tables[0].get(name))
        settled.append(replace(finding, line=position.line if position else None))
    if only is not None:
        return settled
    settled += changed_exports(*tables)
    if (stray := _stray_code(before) or _stray_code(after)) is not None:
        settled.append(Finding(None, "undecided", f"this is not in a function\n{_place(stray)}"))
    return settled or [Finding(None, "undecided", "there is no function to run")]


def pair(
    name: str, before: dict[str, Operation], after: dict[str, Operation]
) -> tuple[Version, Version] | Finding:
    """The function's two versions, or why they cannot be compared."""
    first, second = before.get(name), after.get(name)
    if not is_function(first):
        return Finding(name, "undecided", "BEFORE does not define it")
    if not is_function(second):
        return Finding(name, "undecided", "AFTER does not define it")
    is_converted = first.function_type != second.function_type
    boundary = Boundary.between(first.function_type, second.function_type) if is_converted else None
    if (is_converted and boundary is None) or is_kernel(first) != is_kernel(second):
        was, now = (
            f"{'kernel ' * is_kernel(each)}{each.function_type}" for each in (first, second)
        )
        return Finding(name, "undecided", f"its signature has changed\nfrom {was}\nto   {now}")
    # An AFTER that has lost its wave-level ops still has to take every lane's arguments.
    lanes = lanes_of(first)
    return Version(first, before, lanes), Version(second, after, max(lanes, lanes_of(second)), boundary)


def _stray_code(module: Operation) -> Operation | None:
    """An op at the top level that does something, or holds code, and that nothing runs."""
    for op in children(module):
        if op.name in ("builtin.module", "gpu.module"):
            if (found := _stray_code(op)) is not None:
                return found
        elif op.name not in _DEFINITIONS and not is_script(op):
            return op
    return None


def _place(op: Operation) -> str:
    position = position_of(op)
    return (
        name_of(op)
        if position is None
        else f"{position.source.name}:{position.line}: {name_of(op)}"
    )
