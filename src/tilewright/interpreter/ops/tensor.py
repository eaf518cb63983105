"""The `tensor` dialect. A tensor is a `Value`, whose last axes are its elements' own."""

from collections.abc import Sequence
from math import prod
from operator import contains

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.dialects.tensor.indexing import GatherOp, IndexingOp, ScatterOp
from tilewright.dialects.tensor.reshaping import ConcatOp, ReshapeOp
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.layouts import element_shape, row_major
from tilewright.interpreter.core.machine import MAX_RANK, Machine
from tilewright.interpreter.core.meanings import does_nothing, means
from tilewright.interpreter.core.memory import uniform
from tilewright.interpreter.core.operands import (
    box,
    groups,
    mixed,
    require_inside,
    require_sizes,
    size_along,
    sizes_checked,
    static,
)
from tilewright.interpreter.core.shapes import gathered, reshaped, scattered, stacked
from tilewright.interpreter.core.values import Value, index, rearranged, with_rank, zeros
from tilewright.interpreter.numerics import casts
from tilewright.ir import types
from tilewright.ir.layouts import may_be_equal


def _sizes(m: Machine, tensor: SSAValue) -> tuple[int, ...]:
    shape: tuple[int, ...] = m[tensor].shape
    return shape[: len(shape) - len(element_shape(m, tensor.type))]


def _shape(
    m: Machine, op: Operation, first: int = 0, stated: Sequence[int] = ()
) -> tuple[int, ...]:
    """Of the result, whose dynamic sizes are the operands from `first` on."""
    stated = stated or types.shape_of(op.results[0].type)
    require_sizes(m, sizes := mixed(m, stated, iter(op.operands[first:])))
    shape = *(m.uniform(size, "a size") for size in sizes), *element_shape(m, op.results[0].type)
    m.check_size(prod(max(size, 1) for size in shape))
    return shape


@means("tensor.empty")
def empty(m: Machine, op: Operation) -> Value:
    shape = _shape(m, op)
    return m.undefined(op, "an uninitialized element", m.kind(op.results[0]), shape)


@means("tensor.splat")
def splat(m: Machine, op: Operation) -> Value:
    value, shape = m[op.operands[0]], _shape(m, op, first=1)
    aligned = reshaped(value, (1,) * (len(shape) - len(value.shape)) + value.shape)
    return rearranged(lambda array: np.broadcast_to(array, (len(array), *shape)), aligned)


@means("tensor.from_elements")
def from_elements(m: Machine, op: Operation) -> Value:
    if not op.operands:
        return empty(m, op)
    return reshaped(stacked(*m.values(op.operands)), _shape(m, op))


does_nothing("tensor.yield")


def _generated(
    m: Machine, op: Operation, shape: tuple[int, ...], source: list[range] | None
) -> Value:
    """The body gives each element, but for those that `source` covers."""
    inner = element_shape(m, op.results[0].type)
    blank = zeros(m.kind(op.results[0]), inner)
    elements: list[Value] = []
    for point in np.ndindex(shape[: len(shape) - len(inner)]):
        m.spend()
        is_covered = source is not None and all(map(contains, source, point))
        elements += [blank] if is_covered else m.run(op.regions[0], list(map(index, point)))
    if not elements:
        return zeros(blank.kind, shape)
    return reshaped(stacked(*elements), shape)


@means("tensor.generate")
def generate(m: Machine, op: Operation) -> Value:
    return _generated(m, op, _shape(m, op), None)


@means("tensor.pad")
def pad(m: Machine, op: Operation) -> Value:
    source, sizes, dynamic = m[op.operands[0]], _sizes(m, op.operands[0]), iter(op.operands[1:])
    low, high = (
        [m.uniform(amount, "a padding") for amount in mixed(m, static(op, name), dynamic)]
        for name in ("static_low", "static_high")
    )
    if min(low + high, default=0) < 0:
        raise Unsupported("a negative padding cannot be run")
    padded, type = tuple(map(sum, zip(low, sizes, high, strict=True))), op.results[0].type
    if not may_be_equal(padded, types.shape_of(type)):
        raise Undefined(f"a tensor of sizes {list(padded)} cannot have type {type}")
    shape = padded + source.shape[len(sizes) :]
    m.check_size(prod(max(size, 1) for size in shape))
    covered = [range(start, start + size) for start, size in zip(low, sizes, strict=True)]
    indices = [each[None] for each in np.ix_(*covered)]
    return scattered(source, _generated(m, op, shape, covered), indices)


@means("tensor.rank")
def rank(m: Machine, op: Operation) -> Value:
    return index(len(_sizes(m, op.operands[0])))


@means("tensor.dim")
def dim(m: Machine, op: Operation) -> Value:
    return size_along(m, uniform(_sizes(m, op.operands[0])), op.operands[1])


def as_type(m: Machine, value: Value, type: Attribute) -> Value:
    """The tensor, which must have the sizes that the type states."""
    sizes = value.shape[: len(value.shape) - len(element_shape(m, type))]
    if isinstance(type, TensorType) and not may_be_equal(sizes, type.get_shape()):
        raise Undefined(f"a tensor of sizes {list(sizes)} cannot have type {type}")
    return value


@means("tensor.cast")
def cast(m: Machine, op: Operation) -> Value:
    return as_type(m, m[op.operands[0]], op.results[0].type)


@means("tensor.bitcast")
def bitcast(m: Machine, op: Operation) -> Value:
    return casts.bitcast(m, cast(m, op), m.kind(op.results[0]))


@means("tensor.reshape")
def reshape(m: Machine, op: ReshapeOp) -> Value:
    listed = m.kind(op.shape).signed(m.known(op.shape, "a size"))
    sizes, before = [m.uniform(size, "a size") for size in listed.T], _sizes(m, op.source)
    if min(sizes, default=0) < 0 or prod(sizes) != prod(before):
        raise Undefined(f"sizes {list(before)} cannot be reshaped to {sizes}")
    m.check_size(prod(max(size, 1) for size in sizes))
    if len(sizes) > MAX_RANK:
        raise Unsupported(f"values of more than {MAX_RANK} dimensions cannot be run")
    result = reshaped(m[op.source], (*sizes, *element_shape(m, op.result.type)))
    return as_type(m, result, op.result.type)


@means("tensor.concat")
def concat(m: Machine, op: ConcatOp) -> Value:
    with sizes_checked():
        op.verify_shapes([_sizes(m, each) for each in op.inputs])
    parts = m.values(op.inputs)
    m.check_size(sum(each.data.size for each in parts))
    return rearranged(lambda *arrays: np.concatenate(arrays, 1 + op.dim.value.data), *parts)


@means("tensor.collapse_shape")
def collapse_shape(m: Machine, op: Operation) -> Value:
    value, sizes = m[op.operands[0]], _sizes(m, op.operands[0])
    collapsed = [prod(sizes[axis] for axis in group) for group in groups(op)]
    return reshaped(value, (*collapsed, *value.shape[len(sizes) :]))


@means("tensor.expand_shape")
def expand_shape(m: Machine, op: Operation) -> Value:
    shape, sizes = _shape(m, op, 1, static(op, "static_output_shape")), _sizes(m, op.operands[0])
    if tuple(prod(shape[axis] for axis in group) for group in groups(op)) != sizes:
        raise Undefined(f"sizes {list(sizes)} cannot be expanded to {list(shape)}")
    return reshaped(m[op.operands[0]], shape)


def _element(m: Machine, tensor: SSAValue, operands: Sequence[SSAValue]) -> list[Array]:
    indices, sizes = m.indices(operands), _sizes(m, tensor)
    ones = uniform([1] * len(sizes))
    require_inside(m, (tuple(indices), ones, ones), uniform(sizes))
    return _clipped(indices, sizes)


def _slice(m: Machine, op: Operation, tensor: SSAValue, first: int) -> list[Array]:
    """For each dimension, the indices [lanes, *sizes] that the op's box covers."""
    offsets, sizes, strides = slice = box(m, op, first)
    require_inside(m, slice, uniform(_sizes(m, tensor)))
    counts = [m.uniform(size, "a size") for size in sizes]
    m.check_size(prod(max(count, 1) for count in counts))
    steps, rank = np.indices(counts, sparse=True), len(counts) + 1
    triples = zip(offsets, steps, strides, strict=True)
    indices = [with_rank(at, rank) + step * with_rank(by, rank) for at, step, by in triples]
    return _clipped(indices, m[tensor].shape)


def _clipped(indices: list[Array], sizes: Sequence[int]) -> list[Array]:
    """Threads that sit out may hold any index."""
    return [each.clip(0, size - 1) for each, size in zip(indices, sizes, strict=False)]


@means("tensor.extract")
def extract(m: Machine, op: Operation) -> Value:
    return gathered(m[op.operands[0]], _element(m, op.operands[0], op.operands[1:]))


@means("tensor.insert")
def insert(m: Machine, op: Operation) -> Value:
    part, tensor = m.values(op.operands[:2])
    return scattered(part, tensor, _element(m, op.operands[1], op.operands[2:]))


def _kept(op: Operation, part: SSAValue, sizes: Sequence[int]) -> tuple[int, ...]:
    """The sizes less those that the slice's type drops."""
    left, kept = list(types.shape_of(part.type)), []
    for stated, size in zip(static(op, "static_sizes"), sizes, strict=False):
        if left[:1] == [stated]:
            kept.append(size)
            left.pop(0)
    return tuple(kept)


@means("tensor.extract_slice")
def extract_slice(m: Machine, op: Operation) -> Value:
    indices = _slice(m, op, op.operands[0], 1)
    part = gathered(m[op.operands[0]], indices)
    return reshaped(part, _kept(op, op.results[0], part.shape) + part.shape[len(indices) :])


@means("tensor.insert_slice")
def insert_slice(m: Machine, op: Operation) -> Value:
    (part, tensor), indices = m.values(op.operands[:2]), _slice(m, op, op.operands[1], 2)
    sizes = tuple(each.shape[axis + 1] for axis, each in enumerate(indices))
    if (found := _sizes(m, op.operands[0])) != _kept(op, op.operands[0], sizes):
        raise Undefined(f"a tensor of sizes {list(found)} cannot fill a slice of {list(sizes)}")
    return scattered(reshaped(part, sizes + tensor.shape[len(sizes) :]), tensor, indices)


@means("tensor.parallel_insert_slice")
def parallel_insert_slice(m: Machine, op: Operation) -> None:
    """The destination is an argument of the `scf.forall`, which reads it back."""
    m.frame[op.operands[1]] = insert_slice(m, op)


def _coordinates(m: Machine, op: IndexingOp, whole: SSAValue) -> list[Array]:
    """For each axis of `whole`, the indices [lanes, *positions, *the sizes of a slice]."""
    listed = m.kind(op.operands[-1]).signed(m.known(op.operands[-1], "an index")).astype(np.int64)
    sizes, axes = _sizes(m, whole), op.axes()
    if m.faults((listed < 0) | (listed >= np.take(sizes, axes))):
        raise Undefined(f"out of bounds: a coordinate lies outside sizes {list(sizes)}")
    if op.unique is not None:
        flat = listed @ row_major([sizes[axis] for axis in axes])
        if m.faults(np.diff(np.sort(flat.reshape(len(flat), -1))) == 0):
            raise Undefined("the coordinates are not unique")
    shape = *listed.shape[:-1], *(1 if axis in axes else size for axis, size in enumerate(sizes))
    m.check_size(prod(shape))
    indices = list(np.indices(shape, sparse=True)[listed.ndim - 1 :])
    for place, axis in enumerate(axes):
        indices[axis] = with_rank(listed[..., place], len(shape))
    return _clipped(indices, sizes)


def _without_indexed(op: IndexingOp, shape: Sequence[int]) -> tuple[int, ...]:
    """The shape of the slices, less the axes of size 1 that their type may drop."""
    first = len(types.shape_of(op.operands[-1].type)) - 1
    return tuple(size for axis, size in enumerate(shape) if axis - first not in op.axes())


@means("tensor.gather")
def gather(m: Machine, op: GatherOp) -> Value:
    slices = gathered(m[op.source], indices := _coordinates(m, op, op.source))
    keeps_rank = len(types.shape_of(op.result.type)) == indices[0].ndim - 1
    return slices if keeps_rank else reshaped(slices, _without_indexed(op, slices.shape))


@means("tensor.scatter")
def scatter(m: Machine, op: ScatterOp) -> Value:
    indices, found = _coordinates(m, op, op.dest), _sizes(m, op.source)
    sizes = np.broadcast_shapes(*(each.shape for each in indices))[1:]
    if found not in (sizes, _without_indexed(op, sizes)):
        raise Undefined(f"a tensor of sizes {list(found)} cannot fill slices of {list(sizes)}")
    slices = reshaped(m[op.source], (*sizes, *element_shape(m, op.source.type)))
    return scattered(slices, m[op.dest], indices)
