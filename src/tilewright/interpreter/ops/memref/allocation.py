"""The start and end of a buffer's life."""

from collections.abc import Sequence
from math import prod
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import MemRefType, StridedLayoutAttr, TensorType, UnitAttr
from xdsl.ir import Operation, SSAValue

from tilewright.dialects import memref
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.constants import constant_value
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.machine import Machine, place_of
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.operands import mixed
from tilewright.interpreter.gpu import shared_window
from tilewright.ir import types
from tilewright.ir.layouts import is_workgroup_memory


def allocate(m: Machine, op: Operation, operands: Sequence[SSAValue[Any]]) -> View:
    """For the op's first result. The operands are its dynamic sizes, then its layout's symbols."""
    type, rest = cast(MemRefType[Any], op.results[0].type), iter(operands)
    sizes = [m.uniform(size, "a size") for size in mixed(m, type.get_shape(), rest)]
    symbols = [m.uniform(m.known(symbol, "a stride"), "a stride") for symbol in rest]
    layout = layouts.stated_layout(type)
    if layout and symbols:
        layout = _with_symbols(type, symbols)
    if is_workgroup_memory(type) and m.threads < m.workgroup.threads:
        raise Unsupported("waves that wait apart cannot allocate workgroup memory together")
    copies = 1 if is_workgroup_memory(type) else m.threads
    return layouts.new_view(m, op, type, sizes, layout, copies)


def _with_symbols(type: MemRefType[Any], symbols: list[int]) -> layouts.Layout:
    if isinstance(type.layout, StridedLayoutAttr):
        stated = layouts.stated_layout(type) or []
        return [symbols.pop(0) if number is None else number for number in stated]
    rank, map = type.get_num_dims(), cast(Any, type.layout).data
    origin, *units = (map.eval(at, symbols)[0] for at in np.eye(rank + 1, rank, -1, int).tolist())
    return [origin, *(unit - origin for unit in units)]


@means("memref.alloc")
def alloc(m: Machine, op: Operation) -> View:
    return allocate(m, op, op.operands)


@means("memref.alloca")
def alloca(m: Machine, op: Operation) -> View:
    view = allocate(m, op, op.operands)
    view.buffer.cannot_free = "it is on the stack"
    m.stack.append(view.buffer)
    return view


@means("memref.alloca_scope")
def alloca_scope(m: Machine, op: Operation) -> list[Any]:
    with m.stack_scope():
        return m.run(op.regions[0])


@means("memref.dealloc")
def dealloc(m: Machine, op: Operation) -> None:
    release(m, op, m[op.operands[0]])


def release(m: Machine, op: Operation, view: View) -> None:
    if view.buffer.freed_by is not None:
        raise Undefined(f"double free: {view.buffer.freed_by}")
    if view.buffer.cannot_free is not None:
        raise Undefined(f"this memory cannot be freed: {view.buffer.cannot_free}")
    if m.active is None or len(view.base) == 1:  # or else other threads still use their copies
        m.free(view.buffer, f"it was freed by {place_of(op)}")


@means("memref.realloc")
def realloc(m: Machine, op: Operation) -> View:
    old, new = m[op.operands[0]], allocate(m, op, op.operands[1:])
    count = min(prod(layouts.sizes_of(m, view)) for view in (old, new))
    kept = [np.arange(count)[None]]
    m.store(new, kept, m.load(old, kept))
    dealloc(m, op)
    return new


@means("memref.get_global")
def get_global(m: Machine, op: memref.GetGlobalOp) -> View:
    definition = m.once(op, op.definition)
    if definition.initial_value is not None:
        return global_view(m, definition)
    type = cast(MemRefType[Any], op.results[0].type)
    if not is_workgroup_memory(type) or m.workgroup.dynamic_memory is None:
        if m.world is not None and types.element_count(type):
            return global_view(m, definition)
        raise Unsupported(f"{op.symbol} is defined outside this file")
    if not types.element_count(type):  # CUDA's `extern __shared__`
        view = shared_window.flat_view(m.workgroup.dynamic_memory.buffer, m.kind(op.results[0]))
        return layouts.as_dense(view, types.shape_of(type), layouts.element_shape(m, type))
    return global_view(m, definition)


def global_view(m: Machine, definition: Operation) -> View:
    """A global is set up when it is first used."""
    if definition not in m.globals:
        m.globals[definition] = _new_global(m, definition, cast(Any, definition.properties["type"]))
    return m.globals[definition]


def _new_global(m: Machine, definition: Operation, type: MemRefType[Any]) -> View:
    view = layouts.new_view(m, definition, type, types.shape_of(type))
    if (initial := definition.properties.get("initial_value")) is None:
        view.buffer.written[:] = True  # workgroup memory that is only declared: it holds zeros
        if m.world is not None and not is_workgroup_memory(type):
            m.world.define(m, str(definition.properties["sym_name"]), view)
    elif not isinstance(initial, UnitAttr):
        value = constant_value(m, initial, TensorType(type.element_type, type.shape))
        view.write(layouts.every_position(m, view), value, None)
    view.buffer.is_read_only = "constant" in definition.properties
    view.buffer.cannot_free = "it is a global"
    return view
