"""Reading and writing elements."""

from collections.abc import Callable
from functools import partial

from xdsl.ir import Operation

from tilewright.dialects import memref
from tilewright.dialects.memref.dma import DmaOp
from tilewright.interpreter.core import dma, layouts
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import does_nothing, means, prepares
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.values import Value
from tilewright.interpreter.numerics import atomics

does_nothing("memref.prefetch", "memref.alloca_scope.return", "memref.atomic_yield")


@prepares("memref.load")
def load(m: Machine, op: Operation) -> Callable[..., Value]:
    return lambda view, *indices: m.load(view, m.indices(indices))


@prepares("memref.store")
def store(m: Machine, op: Operation) -> Callable[..., None]:
    return lambda value, view, *at: m.store(view, m.indices(at), value)


@means("memref.copy")
def copy(m: Machine, op: Operation) -> None:
    copy_between(m, *m.values(op.operands))


def copy_between(m: Machine, source: View, target: View) -> None:
    sizes = [layouts.sizes_of(m, view) for view in (source, target)]
    if sizes[0] != sizes[1]:
        raise Undefined(f"a copy from sizes {sizes[0]} to sizes {sizes[1]}")
    layouts.fill(m, target, layouts.contents(m, source))


@means("memref.dma_start", "memref.dma_wait")
def direct_access(m: Machine, op: DmaOp) -> None:
    dma.perform(m, op, lambda map, indices: indices)


@means("memref.atomic_rmw")
def atomic(m: Machine, op: memref.AtomicRMWOp) -> Value:
    change = partial(atomics.combined, m, memref.ATOMIC_KINDS[op.kind.value.data], new=m[op.value])
    return atomics.update(m, m[op.memref], m.indices(op.indices), change)


@means("memref.generic_atomic_rmw")
def generic_atomic(m: Machine, op: memref.GenericAtomicRMWOp) -> Value:
    view, indices = m[op.memref], m.indices(op.indices)
    return atomics.update(m, view, indices, lambda old: m.run(op.body, [old])[0])
