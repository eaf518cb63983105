"""Loops and branches that update a buffer in place need not pass it on."""

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.dialects.scf import ForOp, IfOp, IndexSwitchOp
from tilewright.ir.traversal import nested_ops
from tilewright.transforms.linalg.aliases import is_value
from tilewright.transforms.uses import replace_uses


def drop_unchanged_buffers(root: Operation) -> None:
    """%r = scf.for iter_args(%t = %a) { store %t; yield %t }   ->   scf.for { store %a }"""
    for op in reversed(list(nested_ops(root))):
        if isinstance(op, ForOp | IfOp | IndexSwitchOp) and not all(map(is_value, op.result_types)):
            _drop(op)


def _drop(op: Operation) -> None:
    ends = [end for region in op.regions if (end := region.block.last_op) is not None]
    carried = op.body.block.args[1:] if isinstance(op, ForOp) else ()
    known: dict[int, SSAValue] = {}
    for index, result in enumerate(op.results):
        first, *others = (end.operands[index] for end in ends)
        if is_value(result.type):
            continue
        if carried and first is carried[index]:
            known[index] = op.operands[3 + index]
            replace_uses(first, known[index])
            op.regions[0].block.erase_arg(carried[index])
        elif others and all(each is first for each in others):
            known[index] = first
    if not known:
        return
    kept = [index for index in range(len(op.results)) if index not in known]
    for end in ends:
        end.operands = [end.operands[index] for index in kept]
    new = op.create(
        operands=[*op.operands[:3], *(op.operands[3 + i] for i in kept)]
        if carried
        else op.operands,
        result_types=[op.result_types[index] for index in kept],
        properties=op.properties,
        attributes=op.attributes,
        regions=[*map(Rewriter.move_region_contents_to_new_regions, op.regions)],
        location=op.location,
    )
    Rewriter.insert_op(new, InsertPoint.before(op))
    for index, value in (known | dict(zip(kept, new.results, strict=True))).items():
        replace_uses(op.results[index], value)
    Rewriter.erase_op(op)
