"""Regions of several blocks: each block gets the tensors that it needs as its arguments."""

from collections.abc import Sequence

from xdsl.dialects.builtin import DenseArrayBase, i32
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from tilewright.dialects import cf
from tilewright.ir.traversal import nested_ops
from tilewright.transforms.linalg.bufferization.ownership import is_tensor

Values = dict[SSAValue, None]  # a set that keeps its order


def pass_tensors_explicitly(region: Region) -> None:
    """Afterwards all successors of a branch get the same tensors, and free those they don't need.

    The arguments of the first block, which a function only borrows, stay in reach of all.
    """
    _, *others = blocks = list(region.blocks)
    local = {value for block in others for value in block.args}
    local.update(result for block in blocks for op in block.ops for result in op.results)
    live = _live_in(region, {value for value in local if is_tensor(value.type)})
    for block in blocks:
        if isinstance(end := block.last_op, cf.Branching):
            _route(region, end, [[*values, *live[target]] for target, values in end.edges()])
    for block in others:
        _rename(block, {old: block.insert_arg(old.type, len(block.args)) for old in live[block]})


def _users(block: Block) -> list[Operation]:
    return [each for op in block.ops for each in (op, *nested_ops(op))]


def _live_in(region: Region, tensors: set[SSAValue]) -> dict[Block, Values]:
    live: dict[Block, Values] = {block: {} for block in region.blocks}
    pending = [
        (block, value)
        for block in region.blocks
        for op in _users(block)
        for value in op.operands
        if value in tensors
    ]
    for block, value in pending:
        home = value.owner if isinstance(value.owner, Block) else value.owner.parent
        if home is not block and value not in live[block]:
            live[block][value] = None
            pending += [(earlier, value) for earlier in block.predecessors()]
    return live


def _rename(block: Block, names: dict[SSAValue, SSAValue]) -> None:
    for op in _users(block):
        if any(value in names for value in op.operands):
            op.operands = [names.get(value, value) for value in op.operands]


def _route(region: Region, end: cf.Branching, passed: Sequence[Sequence[SSAValue]]) -> None:
    """Make the branch pass these values, through a block on each edge if it has several."""
    if isinstance(end, cf.BranchOp):
        end.operands = passed[0]
        return
    shared = [*dict.fromkeys(value for values in passed for value in values)]
    edges = [Block(arg_types=[value.type for value in shared]) for _ in passed]
    for edge, target, values in zip(edges, end.successors, passed, strict=True):
        arguments = [edge.args[shared.index(value)] for value in values]
        edge.add_op(cf.BranchOp.create(operands=arguments, successors=[target]))
    region.add_block(edges)
    others, properties = len(edges) - 1, dict(end.properties)
    segments = [1, len(shared), len(shared) * others]
    properties["operandSegmentSizes"] = DenseArrayBase.from_list(i32, segments)
    if isinstance(end, cf.SwitchOp):
        properties["case_operand_segments"] = DenseArrayBase.from_list(i32, [len(shared)] * others)
    operands = [end.operands[0], *shared * len(edges)]
    routed = end.create(
        operands=operands, successors=edges, properties=properties, location=end.location
    )
    Rewriter.replace_op(end, routed)
