"""Buffer resources: past their end, a load gives zero and a store does nothing.

The bound is on the offset in the whole buffer, and not on each index.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from tilewright.dialects.amdgpu import buffers
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.memory import View, uniform
from tilewright.interpreter.core.shapes import counting, reshaped
from tilewright.interpreter.core.values import Value, where, zeros
from tilewright.interpreter.numerics import atomics, casts, elementwise
from tilewright.ir import types

_PARTLY_OUTSIDE = "an access that is partly out of bounds"


def _records(view: View) -> Array:
    """[lanes]: how many elements the resource covers."""
    spans = (size * stride for size, stride in zip(view.sizes, view.strides, strict=True))
    return reduce(np.maximum, spans, np.array([0 if view.sizes else 1]))


@means("amdgpu.fat_raw_buffer_cast")
def cast(m: Machine, op: buffers.FatRawBufferCastOp) -> View:
    view: View = m[op.source]
    if view.element_shape or not view.kind.fills_bytes:
        raise Unsupported(f"a buffer resource of {op.source.type} cannot be run")
    if op.resetOffset is not None:
        start = view.base + view.offset * view.cells_per_element
        view = replace(view, base=start, offset=np.zeros(1, np.int64))
    if op.validBytes is None:
        valid = view.offset + _records(view)
    else:
        valid = m.known(op.validBytes, "a size") // view.kind.dtype.itemsize
    checks = op.boundsCheck.value.data
    return replace(
        view, valid=m.uniform(valid, "the size of a buffer resource") if checks else None
    )


def _reach(m: Machine, op: buffers.RawBufferOp) -> tuple[View, Array, Array]:
    """A flat view, the index of each element of the value in it, and which of those are inside."""
    view: View = m[op.memref]
    if view.element_shape or not view.kind.fills_bytes:
        raise Unsupported(f"a buffer resource of {op.memref.type} cannot be run")
    indices = [m.known(each, "an index").astype(np.int64) for each in op.indices]
    first = (
        view.positions(indices) - view.offset + (op.indexOffset.value.data if op.indexOffset else 0)
    )
    if m.faults(abs(first) * view.kind.dtype.itemsize >= 2**31):
        raise Undefined("the offset in bytes does not fit in 32 bits")
    count = types.element_count(op.value_type)
    at, records = first[:, None] + counting([count], 0), _records(view)
    inside = (at >= 0) & (at < records[:, None])
    if op.sgprOffset is not None:
        # Only some chips count it in the check, so it must make no difference to that.
        at = at + m.known(op.sgprOffset, "an offset")[:, None]
        if m.faults(inside != ((at >= 0) & (at < records[:, None]))):
            raise Undefined("whether this is in bounds depends on whether sgprOffset counts")
    if not op.boundsCheck.value.data and m.faults(~inside):
        raise Undefined("out of bounds, and without boundsCheck")
    return replace(view, sizes=(records,), strides=uniform([1])), at, inside


def _is_torn(inside: Array) -> Array:
    """What becomes of the elements inside depends on the chip, if others are outside."""
    torn: Array = inside & ~inside.all(1, keepdims=True)
    return torn


@means("amdgpu.raw_buffer_load")
def load(m: Machine, op: buffers.RawBufferLoadOp) -> Value:
    view, at, inside = _reach(m, op)
    value = m.poisoned(m.load(view, [at], inside), _is_torn(inside), _PARTLY_OUTSIDE)
    return reshaped(value, m.shape(op.value_type))


@means("amdgpu.raw_buffer_store")
def store(m: Machine, op: buffers.RawBufferStoreOp) -> None:
    view, at, inside = _reach(m, op)
    value = m.poisoned(reshaped(m[op.value], [-1]), _is_torn(inside), _PARTLY_OUTSIDE)
    m.store(view, [at], value, inside)


def _atomically(m: Machine, op: buffers.RawBufferOp, change: Callable[[Value], Value]) -> Value:
    view, at, inside = _reach(m, op)
    if m.faults(_is_torn(inside)):
        raise Undefined(f"this is {_PARTLY_OUTSIDE}")
    shape, is_inside = m.shape(op.value_type), inside[:, 0]
    if not m.any(is_inside):
        return zeros(view.kind, shape)
    # As a memref whose one element is the whole value.
    start = view.base + (view.offset + at[:, 0]) * view.cells_per_element
    element = replace(layouts.as_dense(view, (), shape), base=start, offset=np.zeros(1, np.int64))
    with m.only(is_inside):
        old = atomics.update(m, replace(element, extent=None), [], change)
    return where(is_inside, old, zeros(view.kind, shape))


@means(*buffers.ATOMICS)
def atomic(m: Machine, op: buffers.RawBufferOp) -> None:
    combine = partial(elementwise.apply, m, buffers.ATOMICS[op.name])
    _atomically(m, op, lambda old: combine(old, m[op.operands[0]]))


@means("amdgpu.raw_buffer_atomic_cmpswap")
def compare_and_swap(m: Machine, op: buffers.RawBufferAtomicCmpswapOp) -> Value:
    """It compares the bits of the whole value."""
    new, expected = m.values([op.src, op.cmp])
    word = kind_of(types.integer(new.kind.bits * types.element_count(op.value_type)))

    def swapped(old: Value) -> Value:
        found, wanted = (casts.reinterpreted(m, each, word, ()) for each in (old, expected))
        return where(m.known(elementwise.compare("eq", found, wanted), "a swap"), new, old)

    return _atomically(m, op, swapped)
