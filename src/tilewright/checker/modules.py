"""The check of a pair of modules: each function against the one of the same name."""

import re
from collections.abc import Collection, Iterator, Sequence, Set
from dataclasses import replace

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, StringAttr, SymbolRefAttr
from xdsl.ir import Operation

from tilewright.checker.boundaries import boundaries
from tilewright.checker.coverage import Coverage
from tilewright.checker.execution import Version
from tilewright.checker.functions import Function, is_function, is_kernel, symbols, uses_warps
from tilewright.checker.globals import changed_exports
from tilewright.checker.identity import is_unchanged
from tilewright.checker.proof.prover import with_proof
from tilewright.checker.retries import check_function
from tilewright.checker.trials import Plan
from tilewright.checker.verdicts import Finding
from tilewright.dialects.transform import is_script
from tilewright.interpreter.gpu.waves import lanes_of
from tilewright.ir.diagnostics import position_of
from tilewright.ir.traversal import children, name_of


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
        is_dead = _is_dead(first, tables[1].get(name))
        is_kept = bool(first and second and is_unchanged([first], [second]))
        coverages.append(Coverage(None, None) if is_dead or is_kept else Coverage(first, second))
        versions = pair(name, *tables)
        if is_dead:
            findings.append(Finding(name, "same", "it is gone, but was private and unused"))
        elif isinstance(versions, Finding):
            findings.append(versions)
        else:
            findings.append(check_function(name, *versions, plan, coverages[-1], ran))
    # Only now, since a later function's trials may have run an earlier one further.
    settled = []
    for name, finding, coverage in zip(names, findings, coverages, strict=True):
        finding = _in_context(finding, tables[0].get(name), tables[1].get(name), ran, findings)
        is_open = finding.kind in ("same", "undecided") and finding.inputs is None
        if finding.kind in ("same", "rounding") and (untested := coverage.untested(ran)):
            reason = f"no valid trial reached this code, which only {untested[0]} has"
            reason += f"\n{_place(untested[1])}"
            finding = replace(finding, kind="undecided", reason=reason, inputs=None)
        if plan.prove and is_open and not isinstance(versions := pair(name, *tables), Finding):
            finding = with_proof(finding, *versions, plan)
            if finding.kind == "differs":
                findings = [finding if each.function == name else each for each in findings]
                finding = _in_context(finding, tables[0][name], tables[1][name], ran, findings)
        position = position_of(tables[0].get(name))
        settled.append(replace(finding, line=position.line if position else None))
    if only is not None:
        return settled
    settled += changed_exports(*tables)
    strays = list(_stray_code(before)), list(_stray_code(after))
    if not is_unchanged(*strays):
        place = _place((strays[0] or strays[1])[0])
        settled.append(Finding(None, "undecided", f"this is not in a function\n{place}"))
    elif strays[0] and not settled:
        settled.append(Finding(None, "same", "the code outside functions is unchanged"))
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
    ways = boundaries(first.function_type, second.function_type)
    is_converted = first.function_type != second.function_type
    boundary = ways[0] if is_converted and ways else None
    if (is_converted and boundary is None) or is_kernel(first) != is_kernel(second):
        was, now = (
            f"{'kernel ' * is_kernel(each)}{each.function_type}" for each in (first, second)
        )
        return Finding(name, "undecided", f"its signature has changed\nfrom {was}\nto   {now}")
    # An AFTER that has lost its wave-level ops still has to take every lane's arguments.
    lanes = lanes_of(first)
    later = lanes if uses_warps(first) else max(lanes, lanes_of(second))
    return Version(first, before, lanes), Version(second, after, later, boundary)


def _in_context(
    finding: Finding,
    before: Operation | None,
    after: Operation | None,
    ran: Set[Operation],
    others: Sequence[Finding],
) -> Finding:
    """A function that is new or private matters only through its callers."""

    def has_run(function: Operation | None) -> bool:
        return function is not None and any(op in ran for op in children(function))

    if not is_function(before):
        if has_run(after):
            return Finding(finding.function, "same", "it is new, and ran as part of its callers")
    elif _is_private(before) and _is_unpaired(before, after) and has_run(before):
        return Finding(finding.function, "same", "it is private, and ran as part of its callers")
    elif finding.kind == "differs" and _is_private(before):
        is_alone = all(each.kind != "differs" or each is finding for each in others)
        if is_alone and _has_callers(before):
            reason = "it is private, so a pass may fit it to its callers, and none of those differs"
            return replace(finding, kind="undecided", reason=f"{reason}\n{finding.reason}")
    return finding


def _is_unpaired(before: Function, after: Operation | None) -> bool:
    """Whether it is gone, or has another signature."""
    if not is_function(after):
        return after is None
    old, new = before.function_type, after.function_type
    return old != new and not boundaries(old, new)


def _is_private(function: Operation) -> bool:
    return function.get_attr_or_prop("sym_visibility") == StringAttr("private")


def _has_callers(function: Function) -> bool:
    """Or anything else that names it, outside itself."""
    module = function.parent_op()
    assert module is not None
    name = re.compile(rf"{re.escape(str(SymbolRefAttr(function.sym_name)))}(?![\w$.])")
    users = (each for op in children(module) if op is not function for each in op.walk())
    held = (each for op in users for each in (*op.attributes.values(), *op.properties.values()))
    nesting = SymbolRefAttr | ArrayAttr | DictionaryAttr
    return any(isinstance(each, nesting) and name.search(str(each)) for each in held)


def _is_dead(before: Operation | None, after: Operation | None) -> bool:
    return (
        after is None and is_function(before) and _is_private(before) and not _has_callers(before)
    )


def _stray_code(module: Operation) -> Iterator[Operation]:
    """The ops at the top level that do something, or hold code, and that nothing runs."""
    for op in children(module):
        is_declaration = op.get_attr_or_prop("sym_name") is not None and not children(op)
        if op.name in ("builtin.module", "gpu.module"):
            yield from _stray_code(op)
        elif not (is_function(op) or is_declaration or is_script(op)):
            yield op


def _place(op: Operation) -> str:
    position = position_of(op)
    return (
        name_of(op)
        if position is None
        else f"{position.source.name}:{position.line}: {name_of(op)}"
    )
