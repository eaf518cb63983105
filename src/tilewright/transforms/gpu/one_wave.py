"""Letting a wave run a function that was written for one thread.

Every lane does all that is not distributed across the wave, so all store the same values. That has
one thread's effect as long as no lane runs ahead of a store, and all lanes see the same memory.
"""

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, NoneAttr
from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import MemoryEffectKind, get_effects

from tilewright.builder import Builder
from tilewright.dialects import gpu, memref
from tilewright.ir.diagnostics import IRError
from tilewright.ir.traversal import nested_ops
from tilewright.ir.types import INDEX
from tilewright.transforms.uses import replace_uses

_NOT_REPEATABLE = ("memref.atomic_rmw", "memref.generic_atomic_rmw", "gpu.printf")
_WORKGROUP = gpu.AddressSpaceAttr(gpu.AddressSpace.WORKGROUP)


def keep_in_step(function: Operation) -> bool:
    """Put each store between barriers. Gives whether there was any."""
    stores = []
    for op in nested_ops(function):
        if op.name in _NOT_REPEATABLE:
            raise IRError(op, "every lane of a wave would do this: put it in a gpu.launch")
        if not op.regions and any(e.kind is MemoryEffectKind.WRITE for e in get_effects(op) or ()):
            parent = op.parent_op()
            stores.append(parent if parent and parent.name == "vector.mask" else op)
    for op in stores:
        if not isinstance(op.prev_op, gpu.BarrierOp):
            Rewriter.insert_op(gpu.BarrierOp.create(location=op.location), InsertPoint.before(op))
        Rewriter.insert_op(gpu.BarrierOp.create(location=op.location), InsertPoint.after(op))
    return bool(stores)


def widen_to_a_wave(launch: gpu.LaunchOp, lanes: int) -> None:
    """For a launch of one thread, which could not use a matrix unit."""
    names = {op.name for op in nested_ops(launch)}
    if "vector.contract" in names and names.isdisjoint((*_NOT_REPEATABLE, "func.call")):
        keep_in_step(launch)
        width = Builder(InsertPoint.before(launch)).local_constant(lanes, INDEX)
        launch.operands[len(launch.dependencies) + len(launch.sizes["blocks"])] = width.ssa


def share_buffers(function: Operation) -> None:
    """What the function allocates goes to workgroup memory, where tensor cores can reach it."""
    for op in list(nested_ops(function)):
        if not isinstance(op, memref.AllocOp | memref.AllocaOp):
            continue
        type = op.memref.type
        if DYNAMIC_INDEX in type.get_shape() or type.memory_space != NoneAttr():
            continue
        for user in [use.operation for use in op.memref.uses]:
            if user.name == "memref.dealloc":
                Rewriter.erase_op(user)
        b = Builder(InsertPoint.before(op))
        b.location = op.location
        shared = MemRefType(type.element_type, type.shape, type.layout, _WORKGROUP)
        buffer = b.value("memref.alloc", [], shared, **op.properties)
        replace_uses(op.memref, b.value("memref.memory_space_cast", [buffer], type).ssa)
        Rewriter.erase_op(op)
