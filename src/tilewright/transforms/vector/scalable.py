"""Writing IR for vectors whose size is known only at run time."""

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType
from xdsl.ir import Attribute, Block, Operation
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Index, Value
from tilewright.dialects import memref
from tilewright.dialects.vector import Dim, dims_of
from tilewright.ir import types

# Ops whose regions one thread runs, in the stack frame of the op itself.
_SEQUENTIAL = {"scf.for", "scf.if", "scf.while", "scf.index_switch", "affine.for", "affine.if"}


def has_scalable_types(op: Operation) -> bool:
    return any(map(types.is_scalable, (*op.operand_types, *op.result_types)))


def extent(b: Builder, dim: Dim) -> Index:
    if not dim.scalable:
        return dim.size
    # At the top of a function, `b.constant` might stand below this point.
    size = b.local_constant(dim.size, types.INDEX)
    return b.value("vector.vscale", [], types.INDEX) * size


def stack_array(b: Builder, type: Attribute) -> tuple[Value, tuple[Index, ...]]:
    """Memory for a vector, and its sizes. It is allocated outside loops."""
    dims = dims_of(type)
    shape = [DYNAMIC_INDEX if dim.scalable else dim.size for dim in dims]
    with b.at(InsertPoint.at_start(_outside_loops(b.point.block))):
        extents = {dim: extent(b, dim) for dim in dict.fromkeys(dims)}
        dynamic = [b.operand(extents[dim]).ssa for dim in dims if dim.scalable]
        array = MemRefType(types.element_of(type), shape)
        op = b.insert(memref.AllocaOp.build(operands=[dynamic, []], result_types=[array]))
    return b.wrap(op.memref), tuple(extents[dim] for dim in dims)


def _outside_loops(block: Block) -> Block:
    while (owner := block.parent_op()) and owner.name in _SEQUENTIAL and owner.parent:
        block = owner.parent
    return block if block.parent is None else block.parent.blocks[0]
