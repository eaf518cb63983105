"""The rules that tie ops together: dominance, isolation from above, and unique symbols."""

from graphlib import CycleError, TopologicalSorter

from xdsl.dialects.builtin import StringAttr, UnregisteredOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.parser import ForwardDeclaredValue
from xdsl.traits import IsolatedFromAbove, NoTerminator, SymbolTable

from tilewright.ir.diagnostics import IRError, note_at, position_of
from tilewright.ir.traversal import by_dominance, children, name_of, shrink


def verify_structure(root: Operation) -> None:
    _check_regions(root, {})


def _check_regions(op: Operation, visible: dict[SSAValue, None]) -> None:
    """`visible` holds the values that dominate the op, and is left as it was."""
    if op.get_trait(SymbolTable):
        _check_symbols(op)
    if op.get_trait(IsolatedFromAbove):
        visible = {}
    for region in op.regions:
        if region.first_block is not None and region.first_block.uses:
            raise IRError(op, "entry block of region may not have predecessors")
        ordered = set()
        for block in () if _is_graph(op, region) else by_dominance(region, visible):
            _check_block(block, visible)
            ordered.add(block)
        if unordered := [block for block in region.blocks if block not in ordered]:
            _check_unordered(region, unordered, visible)


def _is_graph(op: Operation, region: Region) -> bool:
    if isinstance(op, UnregisteredOp):
        return region.first_block is region.last_block
    return op.has_trait(SymbolTable) and op.has_trait(NoTerminator)


def _check_block(block: Block, visible: dict[SSAValue, None]) -> None:
    visible.update(dict.fromkeys(block.args))
    for op in block.ops:
        for operand in op.operands:
            if operand not in visible:
                raise _out_of_reach(op, operand)
        if op.regions:
            _check_regions(op, visible)
        for result in op.results:
            visible[result] = None


def _check_unordered(region: Region, blocks: list[Block], visible: dict[SSAValue, None]) -> None:
    """In a module or an unreachable block, ops may use any value of the region, in any order."""
    size = len(visible)
    for block in region.blocks:
        visible.update(dict.fromkeys(block.args))
        visible.update(dict.fromkeys(result for op in block.ops for result in op.results))
    for block in blocks:
        _check_block(block, visible)
    shrink(visible, size)

    # Rewrites follow chains of operands, and would never leave a cycle.
    known = [op for block in blocks for op in block.ops if not isinstance(op, UnregisteredOp)]
    try:
        TopologicalSorter({op: [each.owner for each in op.operands] for op in known}).prepare()
    except CycleError as error:
        op = error.args[1][0]
        raise IRError(op, f"'{op.name}' op depends on its own result") from None


def _out_of_reach(op: Operation, operand: SSAValue) -> IRError:
    if isinstance(operand, ForwardDeclaredValue):
        return IRError(op, f"'{name_of(op)}' op uses a value that is defined inside it")
    owner, scope = operand.owner, op.parent_op()
    while scope is not None and not scope.get_trait(IsolatedFromAbove):
        scope = scope.parent_op()
    if scope is not None and (owner is scope or not scope.is_ancestor(owner)):
        note = note_at(position_of(scope), "required by region isolation constraints")
        return IRError(op, f"'{name_of(op)}' op using value defined outside the region", note)
    message = f"operand #{list(op.operands).index(operand)} does not dominate this use"
    if isinstance(owner, Block):
        return IRError(op, message)
    return IRError(op, message, note_at(position_of(owner), "operand defined here"))


def _check_symbols(table: Operation) -> None:
    seen: dict[str, Operation] = {}
    for op in children(table):
        name = op.get_attr_or_prop("sym_name")
        if isinstance(name, StringAttr) and seen.setdefault(name.data, op) is not op:
            note = note_at(position_of(seen[name.data]), "see existing symbol definition here")
            raise IRError(op, f"redefinition of symbol named '{name.data}'", note)
