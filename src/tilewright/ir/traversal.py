"""Walks over nested ops and over the blocks of a region, without recursion."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from xdsl.dialects.builtin import UnregisteredOp
from xdsl.ir import Block, Operation, Region
from xdsl.traits import IsolatedFromAbove


def name_of(op: Operation) -> str:
    return op.op_name.data if isinstance(op, UnregisteredOp) else op.name


def children(op: Operation) -> list[Operation]:
    return [child for region in op.regions for block in region.blocks for child in block.ops]


def nested_ops(root: Operation) -> Iterator[Operation]:
    """Every op inside `root`, in the order of the text. The cost doesn't grow with depth."""
    pending = children(root)[::-1]
    while pending:
        op = pending.pop()
        yield op
        if op.regions:
            pending += reversed(children(op))


def entry_block(block: Block) -> Block:
    """Of the nearest region that may be isolated from above, as an unregistered op's may."""
    while (owner := block.parent_op()) is not None:
        if owner.parent is None or owner.has_trait(IsolatedFromAbove):
            return block.parent.blocks[0] if block.parent is not None else block
        block = owner.parent
    return block


def successors(block: Block) -> tuple[Block, ...]:
    return () if block.last_op is None else tuple(block.last_op.successors)


def by_dominance(region: Region, scope: dict[Any, Any]) -> Iterator[Block]:
    """The reachable blocks, each after those that dominate it.

    What the caller adds to `scope` for a block is there for just the blocks that it dominates.
    """
    tree = dominator_tree(region)
    pending: list[Block | int] = [*islice(tree, 1)]  # a number is a size to shrink back to
    while pending:
        step = pending.pop()
        if isinstance(step, Block):
            pending += [len(scope), *reversed(tree[step])]
            yield step
        else:
            shrink(scope, step)


def shrink(scope: dict[Any, Any], size: int) -> None:
    """Forget the newest entries."""
    while len(scope) > size:
        scope.popitem()


def dominator_tree(region: Region) -> dict[Block, list[Block]]:
    """For each reachable block, those that it dominates immediately. The entry comes first."""
    if region.first_block is region.last_block:
        return {block: [] for block in region.blocks}
    order = _reverse_postorder(region.blocks[0])
    number = {block: index for index, block in enumerate(order)}
    # Cooper, Harvey and Kennedy, "A Simple, Fast Dominance Algorithm".
    parent = {0: 0}
    changed = True
    while changed:
        changed = False
        for index, block in enumerate(order[1:], 1):
            known = (number[p] for p in block.predecessors() if number.get(p) in parent)
            common, *others = sorted(known, reverse=True)
            for other in others:
                while common != other:
                    common, other = (
                        (parent[common], other) if common > other else (common, parent[other])
                    )
            changed |= parent.get(index) != common
            parent[index] = common
    tree: dict[Block, list[Block]] = {block: [] for block in order}
    for index, block in enumerate(order[1:], 1):
        tree[order[parent[index]]].append(block)
    return tree


def _reverse_postorder(entry: Block) -> list[Block]:
    order, seen, path = [], {entry}, [(entry, iter(successors(entry)))]
    while path:
        block = next((each for each in path[-1][1] if each not in seen), None)
        if block is None:
            order.append(path.pop()[0])
        else:
            seen.add(block)
            path.append((block, iter(successors(block))))
    return order[::-1]
