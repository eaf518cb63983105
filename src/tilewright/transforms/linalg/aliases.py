"""What can be told about which memory an op touches."""

from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue
from xdsl.traits import MemoryEffectKind, get_effects

from tilewright.dialects.func import CallOp, FuncOp
from tilewright.ir.symbols import symbol_named
from tilewright.ir.traversal import nested_ops

FRESH = "llvm.noalias"  # on a function's result: like malloc's, nothing else reaches its memory
# On a structured op: no output overlaps what else it touches, but for an input that is read only
# where it is written. Or else one may, and so the order of its loops matters.
DISJOINT, IN_ORDER = "tw.disjoint", "tw.in_order"
# Each gives a view of its first operand.
MEMREF_VIEWS = {
    f"memref.{name}"
    for name in (
        *("assume_alignment", "cast", "collapse_shape", "expand_shape", "memory_space_cast"),
        *("reinterpret_cast", "reshape", "subview", "transpose", "view"),
    )
}
_CHANGES = {MemoryEffectKind.WRITE, MemoryEffectKind.FREE}


def changes_memory(op: Operation) -> bool:
    """Other than through the ops nested in it."""
    if isinstance(op, CallOp):
        callee = symbol_named(op.callee, op)
        is_external = isinstance(callee, FuncOp) and callee.is_declaration
        return not (is_external and all(map(is_value, op.operand_types)))
    if all(map(is_value, op.operand_types)) and (op.regions or op.name == "cf.assert"):
        return False
    effects = get_effects(op)
    return effects is None or any(effect.kind in _CHANGES for effect in effects)


def is_value(type: Attribute) -> bool:
    return "memref" not in type.name


def root_of(memref: SSAValue) -> SSAValue:
    """The memref that this one is a view of."""
    while isinstance(memref, OpResult) and memref.op.name in MEMREF_VIEWS:
        memref = memref.op.operands[0]
    return memref


def _is_fresh(root: SSAValue) -> bool:
    if isinstance(root, OpResult) and isinstance(root.op, CallOp):
        callee = symbol_named(root.op.callee, root.op)
        promises = callee.res_attrs if isinstance(callee, FuncOp) else None
        return promises is not None and FRESH in promises.data[root.index].data
    return isinstance(root, OpResult) and root.op.name in ("memref.alloc", "memref.alloca")


def _is_from_outside(root: SSAValue) -> bool:
    if isinstance(block := root.owner, Block):
        function = block.parent_op()
        return isinstance(function, FuncOp) and block is function.body.first_block
    return block.name == "memref.get_global"


def may_overlap(first: SSAValue, second: SSAValue) -> bool:
    roots = root_of(first), root_of(second)
    are_known = all(_is_fresh(root) or _is_from_outside(root) for root in roots)
    return roots[0] is roots[1] or not (are_known and any(map(_is_fresh, roots)))


def touches_no_memory(op: Operation) -> bool:
    """It may allocate some, or end the program."""
    if op.name == "cf.assert":
        return True
    effects = get_effects(op)
    return effects is not None and all(each.kind is MemoryEffectKind.ALLOC for each in effects)


def memrefs_of(op: Operation) -> list[SSAValue]:
    """One for each use, by the op or in it."""
    return [v for each in (op, *nested_ops(op)) for v in each.operands if not is_value(v.type)]
