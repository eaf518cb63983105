"""Globals, which outlast a call and which other files may see."""

from collections.abc import Iterator, Mapping

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Attribute, Operation

from tilewright.checker.functions import Function, reachable_ops
from tilewright.checker.verdicts import Finding
from tilewright.dialects.memref import GetGlobalOp, GlobalOp
from tilewright.ir.layouts import is_workgroup_memory
from tilewright.ir.traversal import nested_ops

Symbols = Mapping[str, Operation]

_WRITING = ("store", "write", "atomic_rmw", "scatter", "store_matrix")


def state_of(function: Function, before: Symbols, after: Symbols) -> dict[str, Attribute]:
    """The types of the globals that it uses, and that an earlier call may have changed."""
    used = {op.definition() for op in reachable_ops(function) if isinstance(op, GetGlobalOp)}
    if not used:
        return {}
    written = {
        op.definition()
        for symbol in before.values()
        for op in nested_ops(symbol)
        if isinstance(op, GetGlobalOp) and _is_written(op)
    }
    return {
        name: type
        for name, op in before.items()
        if op in used and op in written
        if (type := variable_type(op)) is not None and type == variable_type(after.get(name))
    }


def variable_type(op: Operation | None) -> Attribute | None:
    """If it defines a global that keeps what is stored in it."""
    if not isinstance(op, GlobalOp) or op.initial_value is None or "constant" in op.properties:
        return None
    return None if is_workgroup_memory(op.type) else op.type


def exported_variables(symbols: Symbols) -> dict[str, GlobalOp]:
    """Those that code in another file may read and write, in the order of their names."""
    return {
        name: op
        for name, op in sorted(symbols.items())
        if isinstance(op, GlobalOp) and (_is_public(op) or op.initial_value is None)
        if not ("constant" in op.properties or is_workgroup_memory(op.type))
    }


def _is_written(access: GetGlobalOp) -> bool:
    views = list(access.results)
    for view in views:
        for use in view.uses:
            user = use.operation
            if user.name.endswith(_WRITING) or (user.name == "memref.copy" and use.index == 1):
                return True
            views += [r for r in user.results if isinstance(r.type, MemRefType) and r not in views]
    return False


def changed_exports(before: Symbols, after: Symbols) -> Iterator[Finding]:
    """A public global matters even where no function of this file reads it."""
    for name, op in before.items():
        if isinstance(op, GlobalOp) and op.initial_value is not None and _is_public(op):
            other = after.get(name)
            if not isinstance(other, GlobalOp):
                yield Finding(None, "undecided", f"AFTER does not define the public global {name}")
            elif (op.type, op.initial_value) != (other.type, other.initial_value):
                reason = f"the public global {name} has another type or initial value"
                yield Finding(None, "undecided", reason)


def _is_public(op: GlobalOp) -> bool:
    return op.sym_visibility is None or op.sym_visibility.data == "public"
