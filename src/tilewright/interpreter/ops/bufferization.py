"""The `bufferization` dialect. Each op that crosses between tensors and memrefs makes a copy."""

from functools import reduce

import numpy as np
from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Operation

from tilewright.dialects import bufferization
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.kinds import BOOL
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import does_nothing, means
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.values import Value
from tilewright.interpreter.ops import tensor
from tilewright.interpreter.ops.memref.allocation import release
from tilewright.ir.types import element_of

does_nothing("bufferization.dealloc_tensor")


@means("bufferization.alloc_tensor")
def alloc_tensor(m: Machine, op: bufferization.AllocTensorOp) -> Value:
    return tensor.empty(m, op) if op.copy is None else m[op.copy]


@means("bufferization.to_tensor")
def to_tensor(m: Machine, op: bufferization.ToTensorOp) -> Value:
    return tensor.as_type(m, layouts.contents(m, m[op.buffer]), op.result.type)


def _copied(m: Machine, op: Operation, value: Value) -> View:
    """In a new buffer, of the type of the op's result."""
    stated = op.results[0].type
    sizes = value.shape[: len(value.shape) - len(layouts.element_shape(m, stated))]
    type = stated if isinstance(stated, MemRefType) else MemRefType(element_of(stated), sizes)
    view = layouts.new_view(m, op, type, sizes, copies=m.threads)
    layouts.fill(m, layouts.as_type(m, view, type), value)
    return view


@means("bufferization.to_buffer")
def to_buffer(m: Machine, op: bufferization.ToBufferOp) -> View:
    view = _copied(m, op, m[op.tensor])
    view.buffer.is_read_only = op.read_only is not None
    return view


@means("bufferization.clone")
def clone(m: Machine, op: bufferization.CloneOp) -> View:
    return _copied(m, op, layouts.contents(m, m[op.input]))


@means("bufferization.materialize_in_destination")
def materialize(m: Machine, op: bufferization.MaterializeInDestinationOp) -> Value | None:
    source: Value = m[op.source]
    dest = m[op.dest]
    shape = (*layouts.sizes_of(m, dest), *dest.element_shape) if op.result is None else dest.shape
    if source.shape != shape:
        raise Undefined(f"a tensor of sizes {list(source.shape)} cannot fill {list(shape)}")
    if op.result is not None:
        return source
    layouts.fill(m, dest, source)
    return None


@means("bufferization.dealloc")
def dealloc(m: Machine, op: bufferization.DeallocOp) -> list[Value]:
    views, retained = m.values(op.memrefs), m.values(op.retained)
    conditions = [m.known(each, "a condition") for each in op.conditions]

    def is_owned(view: View) -> Array:
        pairs = zip(views, conditions, strict=True)
        owners = (holds for each, holds in pairs if each.buffer is view.buffer)
        return reduce(np.logical_or, owners, np.zeros(1, bool))

    for view in {view.buffer: view for view in views}.values():
        if m.any(owned := is_owned(view)) and all(view.buffer is not r.buffer for r in retained):
            with m.only(owned):
                release(m, op, view)
    return [Value(is_owned(view), BOOL) for view in retained]
