"""Ops on tensors. Where all sizes are small constants, most are the interpreter's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, TensorType
from xdsl.ir import Operation, SSAValue

from tilewright.checker.proof.elements import (
    MOST_ELEMENTS,
    Element,
    as_terms,
    elements_of,
    numbers,
    only,
    value_of,
)
from tilewright.checker.proof.machine import Model, SymbolicMachine
from tilewright.checker.proof.memory import UNINITIALIZED, SymbolicBuffer, SymbolicView, table
from tilewright.checker.proof.tensors import Indices, Tensor
from tilewright.checker.proof.terms.arrays import NotConstant, lifted
from tilewright.checker.proof.terms.core import (
    Number,
    Unprovable,
    add,
    all_of,
    choose,
    multiply,
    subtract,
)
from tilewright.checker.proof.terms.integers import at_most, equal, floor_divide, less
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.meanings import meaning_of
from tilewright.interpreter.core.memory import view_of
from tilewright.interpreter.core.operands import (
    box,
    mixed,
    require_inside,
    require_sizes,
    size_along,
    static,
)
from tilewright.interpreter.core.values import Value, with_rank
from tilewright.ir import types

_WORK_PER_USE = 100  # which also limits how deeply one tensor's function calls another's


def by_elements(model: Model, m: SymbolicMachine, op: Operation) -> Any:
    """For an op that needs each element of its tensors."""
    for operand in op.operands:
        if isinstance(tensor := m[operand], Tensor):
            if isinstance(value := tensor.as_value(MOST_ELEMENTS), Tensor):
                raise NotConstant(f"there is no model of {op.name} on a tensor of these sizes")
            m.frame[operand] = as_terms(value)
    return model(m, op)


@dataclass(frozen=True, eq=False)
class _AsMemory(SymbolicView):
    """For the ops that also take a memref. A position is a tuple of indices, along a last axis."""

    buffer: SymbolicBuffer
    versions: list[Tensor] = field(default_factory=list)  # the last is the present one

    def positions(self, indices: Sequence[Array]) -> Array:
        return np.stack(np.broadcast_arrays(*indices), -1) if indices else np.zeros((1, 0), int)

    def _places(self, positions: Array, wanted: Array | None) -> list[tuple[Indices, Number]]:
        shape, items = positions.shape[:-1], lifted(positions).items
        mask = with_rank(np.ones(1, bool) if wanted is None else wanted, len(shape))
        masks: Any = np.broadcast_to(lifted(mask).items, shape)
        return [(tuple(items[place]), masks[place]) for place in np.ndindex(shape)]

    def read(self, positions: Array, wanted: Array | None) -> Value:
        places, at = self._places(positions, wanted), self.versions[-1].element_at
        elements = (at(indices).where(is_wanted, Element(0)) for indices, is_wanted in places)
        return value_of(elements, self.kind, positions.shape[:-1])

    def write(self, positions: Array, value: Value, wanted: Array | None) -> None:
        if positions.shape[:-1] != value.data.shape:
            raise Unprovable("there is no model of this write to a tensor")
        old = self.versions[-1]
        writes = list(zip(self._places(positions, wanted), elements_of(value), strict=True))

        def at(indices: Indices) -> Element:
            self.buffer.owner.pool.spend(len(writes))
            found = old.element_at(indices)
            for (place, is_wanted), element in writes:
                found = element.where(all_of([is_wanted, *map(equal, place, indices)]), found)
            return found

        self.versions.append(Tensor.new(old.kind, old.sizes, at))


def _tensor(m: SymbolicMachine, operand: SSAValue) -> Tensor:
    _require_scalars(m, operand)
    m.pool.spend(_WORK_PER_USE)
    return Tensor.of(m[operand])


def _require_scalars(m: SymbolicMachine, value: SSAValue) -> None:
    if not isinstance(value.type, TensorType) or layouts.element_shape(m, value.type):
        raise Unprovable(f"there is no model of this use of a {value.type}")


def _as_memory(m: SymbolicMachine, operand: SSAValue) -> _AsMemory:
    tensor, (zero,) = _tensor(m, operand), numbers(0)
    stand_in = SymbolicBuffer(m, None, tensor.kind, 0, lambda cell: UNINITIALIZED)
    return _AsMemory(stand_in, tensor.kind, zero, tensor.arrays, (), versions=[tensor])


def _transfer(m: SymbolicMachine, op: Operation) -> Any:
    writes = op.name == "vector.transfer_write"
    source = op.operands[writes]
    if not isinstance(source.type, TensorType):
        return meaning_of(op.name)(m, op)
    result = _with_memory(m, op, source, memory := _as_memory(m, source))
    return memory.versions[-1] if writes else result


def gather(m: SymbolicMachine, op: Operation) -> Any:
    """It may run past the end of a row, so a tensor is laid out in a buffer."""
    if not isinstance(tensor := m[source := op.operands[0]], Value):
        return meaning_of(op.name)(m, op)
    _require_scalars(m, source)
    buffer = SymbolicBuffer(m, None, tensor.kind, tensor.data.size, table(elements_of(tensor)))
    view = view_of(buffer, tensor.kind, 0, tensor.shape, layouts.row_major(tensor.shape))
    return _with_memory(m, op, source, SymbolicView.of(view))


def _with_memory(m: SymbolicMachine, op: Operation, tensor: SSAValue, memory: SymbolicView) -> Any:
    value, m.frame[tensor] = m[tensor], memory
    result = meaning_of(op.name)(m, op)
    m.frame[tensor] = value
    return result


def _extract(m: SymbolicMachine, op: Operation) -> Value:
    return m.load(_as_memory(m, op.operands[0]), m.indices(op.operands[1:]))


def _insert(m: SymbolicMachine, op: Operation) -> Tensor:
    memory = _as_memory(m, op.operands[1])
    m.store(memory, m.indices(op.operands[2:]), m[op.operands[0]])
    return memory.versions[-1]


def _dim(m: SymbolicMachine, op: Operation) -> Value:
    return size_along(m, _tensor(m, op.operands[0]).arrays, op.operands[1])


def _filled(m: SymbolicMachine, op: Operation) -> Tensor:
    """`tensor.empty` and `tensor.splat`."""
    (result,), is_splat = op.results, op.name == "tensor.splat"
    _require_scalars(m, result)
    require_sizes(m, sizes := mixed(m, types.shape_of(result.type), iter(op.operands[is_splat:])))
    (element,) = elements_of(m[op.operands[0]]) if is_splat else [UNINITIALIZED]
    return Tensor.new(m.kind(result), sizes, lambda indices: element)


def _cast(m: SymbolicMachine, op: Operation) -> Tensor:
    tensor, (result,) = _tensor(m, op.operands[0]), op.results
    _require_scalars(m, result)
    pairs = list(zip(tensor.arrays, types.shape_of(result.type), strict=True))
    for size, stated in pairs:
        m.faults((size != stated) & (stated != DYNAMIC_INDEX))
    sizes = [size if stated == DYNAMIC_INDEX else stated for size, stated in pairs]
    return Tensor.new(tensor.kind, sizes, tensor.element_at)


def _slice(
    m: SymbolicMachine, op: Operation, whole: Tensor, part: SSAValue, first: int
) -> tuple[list[tuple[Number, Number, Number]], list[int]]:
    """Each dimension's offset, size and stride, and the dimensions that the part has."""
    require_inside(m, slice := box(m, op, first), whole.arrays)
    left, kept = list(types.shape_of(part.type)), []
    for axis, stated in enumerate(static(op, "static_sizes")):
        if left[:1] == [stated]:
            kept.append(axis)
            left.pop(0)
    if left:
        raise Unprovable(f"there is no model of a slice of type {part.type}")
    return [(only(at), only(n), only(by)) for at, n, by in zip(*slice, strict=True)], kept


def _extract_slice(m: SymbolicMachine, op: Operation) -> Tensor:
    whole = _tensor(m, op.operands[0])
    axes, kept = _slice(m, op, whole, op.results[0], 1)

    def at(indices: Indices) -> Element:
        steps = dict(zip(kept, indices, strict=True))
        return whole.element_at(
            tuple(
                add(at, multiply(by, steps.get(axis, 0))) for axis, (at, _, by) in enumerate(axes)
            )
        )

    return Tensor.new(whole.kind, [axes[axis][1] for axis in kept], at)


def _insert_slice(m: SymbolicMachine, op: Operation) -> Tensor:
    part, whole = (_tensor(m, each) for each in op.operands[:2])
    axes, kept = _slice(m, op, whole, op.operands[0], 2)
    for size, axis in zip(part.arrays, kept, strict=True):
        m.faults(size != numbers(axes[axis][1])[0])

    def at(indices: Indices) -> Element:
        steps, checks = [], []
        for index, (offset, size, stride) in zip(indices, axes, strict=True):
            distance = subtract(index, offset)
            # With a stride of 0, the last element stays.
            step = choose(equal(stride, 0), subtract(size, 1), floor_divide(distance, stride))
            steps.append(step)
            checks += [at_most(0, step), less(step, size), equal(multiply(step, stride), distance)]
        found = part.element_at(tuple(steps[axis] for axis in kept))
        return found.where(all_of(checks), whole.element_at(indices))

    return Tensor.new(whole.kind, whole.sizes, at)


def _unless_small(model: Model) -> Model:
    def run(m: SymbolicMachine, op: Operation) -> Any:
        is_small = not any(isinstance(each, Tensor) for each in m.values(op.operands))
        is_static = all(DYNAMIC_INDEX not in types.shape_of(type) for type in op.result_types)
        return (meaning_of(op.name) if is_small and is_static else model)(m, op)

    return run


_AT_ANY_SIZE: dict[str, Callable[..., Any]] = {
    "extract": _extract,
    "insert": _insert,
    "dim": _dim,
    "cast": _cast,
    "extract_slice": _extract_slice,
    "insert_slice": _insert_slice,
}
MODELS: dict[str, Model] = {
    **{f"tensor.{name}": _unless_small(model) for name, model in _AT_ANY_SIZE.items()},
    **dict.fromkeys(("tensor.empty", "tensor.splat"), _filled),
    **dict.fromkeys(("vector.transfer_read", "vector.transfer_write"), _transfer),
}
