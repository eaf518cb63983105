"""`--check-each`: the IR after each pass against the IR before it."""

import sys

from xdsl.ir import Operation

from tilewright.checker.functions import is_function, symbols
from tilewright.checker.modules import check_modules
from tilewright.checker.trials import Plan
from tilewright.ir.diagnostics import Diagnostic, IRError, position_of
from tilewright.ir.printing import to_text
from tilewright.ir.traversal import children


class PassChecker:
    def __init__(self, module: Operation) -> None:
        self._module, self._previous = module, module.clone()

    def check(self, name: str, root: Operation) -> None:
        """After the pass `name` has run on `root`. Raises `IRError` if it changed the meaning."""
        before, after = symbols(self._previous), symbols(self._module)
        within = (path for path, op in after.items() if root.is_ancestor(op))
        changed = {path for path in within if _is_new(after[path], before.get(path))}
        changed |= before.keys() - after.keys()
        if not all(is_function(after.get(path)) for path in changed):  # such as a global
            changed |= after.keys()
        for finding in check_modules(self._previous, self._module, Plan(), only=changed):
            op = after.get(finding.function or "", root)
            if finding.kind == "differs":
                raise IRError(op, f"{name} changed the meaning of {finding}")
            if finding.kind != "same":
                message = f"after {name}, {finding}"
                print(Diagnostic("warning", message, position_of(op)), file=sys.stderr)
        if root is self._module:
            self._previous = root.clone()
        else:  # a nested pipeline comes here once for each function, so copy no more than that
            stale = self._mirror(root)
            assert stale.parent is not None
            stale.parent.insert_op_before(root.clone(), stale)
            stale.parent.erase_op(stale, safe_erase=False)

    def _mirror(self, op: Operation) -> Operation:
        """The op at the same place in the previous IR."""
        parent = op.parent_op()
        if parent is None:
            return self._previous
        return children(self._mirror(parent))[children(parent).index(op)]


def _is_new(op: Operation, previous: Operation | None) -> bool:
    return previous is None or to_text(op) != to_text(previous)
