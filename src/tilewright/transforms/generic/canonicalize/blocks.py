"""Removing unreachable blocks, and joining blocks that always run one after the other."""

from xdsl.ir import Block, Operation, Region

from tilewright.dialects.cf import BranchOp
from tilewright.ir.traversal import dominator_tree, nested_ops
from tilewright.transforms.uses import replace_uses


def simplify_blocks(root: Operation) -> bool:
    """Whether anything changed."""
    regions = [region for op in (root, *nested_ops(root)) for region in op.regions]
    # Inner regions go first, since removing a block takes those inside it along.
    changes = [
        _simplify(each) for each in reversed(regions) if each.first_block is not each.last_block
    ]
    return any(changes)


def _simplify(region: Region) -> bool:
    reachable, blocks = dominator_tree(region), list(region.blocks)
    for block in blocks:
        if block not in reachable:
            region.detach_block(block).drop_all_references()
    for block in reachable:
        while block.parent is not None and _absorb_successor(block, region):
            pass
    return len(region.blocks) != len(blocks)


def _absorb_successor(block: Block, region: Region) -> bool:
    branch = block.last_op
    if not isinstance(branch, BranchOp) or not branch.successor.has_one_use():
        return False
    successor = branch.successor
    for argument, value in zip(successor.args, branch.arguments, strict=True):
        replace_uses(argument, value)
    block.erase_op(branch)
    block.add_ops([successor.detach_op(op) for op in list(successor.ops)])
    region.erase_block(successor)
    return True
