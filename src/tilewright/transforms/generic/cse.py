"""Common subexpression elimination."""

from collections.abc import Hashable

from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter
from xdsl.traits import Commutative, IsolatedFromAbove, IsTerminator, MemoryEffectKind, get_effects
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from tilewright.ir.traversal import by_dominance
from tilewright.transforms.rewrite import Pass, Remark
from tilewright.transforms.uses import replace_uses


def cse() -> Pass:
    """Replace each op by an equal one that dominates it, and remove ops that nothing uses.

        %a = arith.addi %x, %y
        %b = arith.addi %y, %x        ->    %a = arith.addi %x, %y
        %c = arith.muli %a, %b              %c = arith.muli %a, %a

    Ops are equal if their names, operands, attributes, result types and regions are. They must
    have no effects, or only read: two reads must lie in one block, with no op between them that
    writes, frees, or has unknown effects. An op under `vector.mask` is not the op without one.
    """

    def run(root: Operation, remark: Remark) -> None:
        dead: list[Operation] = []
        for region in root.regions:
            _simplify_region(region, {}, dead)
        for op in dead:
            Rewriter.erase_op(op)

    return Pass("cse", run)


def _simplify_region(
    region: Region, known: dict[Hashable, Operation], dead: list[Operation]
) -> None:
    """`known` holds the ops that dominate the region, and is left as it was."""
    for block in by_dominance(region, known):
        _simplify_block(block, known, dead)


def _simplify_block(block: Block, known: dict[Hashable, Operation], dead: list[Operation]) -> None:
    reads: dict[Hashable, Operation] = {}
    for op in block.ops:
        for region in op.regions:
            is_sealed = op.has_trait(IsolatedFromAbove) or op.name == "vector.mask"
            _simplify_region(region, {} if is_sealed else known, dead)
        if op.has_trait(IsTerminator, value_if_unregistered=False):
            continue
        if is_trivially_dead(op):
            dead.append(op)
            continue
        effects = get_effects(op)
        kinds = {MemoryEffectKind.WRITE} if effects is None else {each.kind for each in effects}
        if kinds & {MemoryEffectKind.WRITE, MemoryEffectKind.FREE}:
            reads.clear()
        elif MemoryEffectKind.ALLOC not in kinds and op.results:
            earlier = (reads if kinds else known).setdefault(_key(op, {}), op)
            if earlier is not op:
                for old, new in zip(op.results, earlier.results, strict=True):
                    replace_uses(old, new)
                dead.append(op)


def _key(op: Operation, local: dict[SSAValue | Block, int]) -> Hashable:
    """Equal for equal ops. What an op's regions define is numbered in `local`."""
    operands = [local.get(operand, -id(operand)) for operand in op.operands]
    if op.has_trait(Commutative):
        operands.sort()
    return (
        type(op),
        tuple(operands),
        op.result_types,
        frozenset(op.properties.items()),
        frozenset(op.attributes.items()),
        tuple(local[block] for block in op.successors),
        tuple(_region_key(region, local) for region in op.regions),
    )


def _region_key(region: Region, local: dict[SSAValue | Block, int]) -> Hashable:
    for block in region.blocks:
        for each in (block, *block.args, *(result for op in block.ops for result in op.results)):
            local[each] = len(local)
    return tuple(
        (block.arg_types, tuple(_key(op, local) for op in block.ops)) for block in region.blocks
    )
