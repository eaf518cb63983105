"""All that a caller can see of one version, and the conditions under which two versions agree."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

from xdsl.dialects.builtin import TensorType, UnitAttr
from xdsl.ir import Operation

from tilewright.checker.execution import Version
from tilewright.checker.functions import reachable_ops
from tilewright.checker.inputs import element_shape, kind_in
from tilewright.checker.proof.arguments import Argument
from tilewright.checker.proof.elements import Element, elements_of, numbers, only, unknown_number
from tilewright.checker.proof.machine import DeadEnd, SymbolicMachine
from tilewright.checker.proof.memory import SymbolicBuffer, SymbolicView, table
from tilewright.checker.proof.tensors import LARGEST_SIZE, Tensor, any_indices
from tilewright.checker.proof.terms.arrays import lifted
from tilewright.checker.proof.terms.core import (
    Number,
    Pool,
    Unprovable,
    all_of,
    and_,
    implies,
    not_,
)
from tilewright.checker.proof.terms.integers import equal
from tilewright.dialects.memref import GetGlobalOp, GlobalOp
from tilewright.interpreter.core.constants import constant_value
from tilewright.interpreter.core.layouts import row_major
from tilewright.interpreter.core.memory import view_of
from tilewright.interpreter.core.values import Value
from tilewright.ir.layouts import is_row_major, is_workgroup_memory


@dataclass(frozen=True)
class _ReturnedView:
    is_freed: Number
    is_read_only: bool
    owner: Hashable  # a name that the caller knows, or else the first result with this buffer
    sizes: list[Number]
    cell: Number  # of any one element, where the caller can also reach it in another way
    contents: list[Element]  # of that element


class Behaviour:
    def __init__(
        self, m: SymbolicMachine, version: Version, other: Version, arguments: Sequence[Argument]
    ) -> None:
        self.machine = m
        self.results: list[Value | Tensor | _ReturnedView] | None = None  # if it can return at all
        given = [each.given_to(m) for each in arguments]
        used = [
            name
            for each in (version, other)
            for definition in _globals_of(each)
            for name, op in each.symbols.items()
            if op is definition
        ]
        for name in sorted(set(used)):
            _define_global(m, name, version.symbols, other.symbols)
        try:
            results = m.call(version.function.body, given)
            self.results = [_seen(m, each, results) for each in results]
        except DeadEnd:
            pass

    @property
    def memory(self) -> dict[Hashable, SymbolicBuffer]:
        return {each.name: each for each in self.machine.buffers if each.name is not None}


def _globals_of(version: Version) -> Iterator[Operation]:
    return (
        op.definition() for op in reachable_ops(version.function) if isinstance(op, GetGlobalOp)
    )


def _define_global(
    m: SymbolicMachine, name: str, own: Mapping[str, Operation], other: Mapping[str, Operation]
) -> None:
    """A variable may hold anything, since earlier calls may have changed it."""
    definition = own.get(name)
    if not isinstance(definition, GlobalOp):
        return
    type: Any = definition.type
    initial, kind, shape = definition.initial_value, kind_in(type), type.get_shape()
    is_plain = is_row_major(type) and not (is_workgroup_memory(type) or element_shape(type, 1))
    if not is_plain or initial is None or isinstance(initial, UnitAttr):
        raise Unprovable(f"there is no model of the global {name}")
    if "constant" in definition.properties:
        value = constant_value(m, initial, TensorType(type.element_type, type.shape))
        buffer = m.new_buffer(None, kind, prod(shape), table(elements_of(value)))
        buffer.is_read_only = True
    elif (peer := other.get(name)) is not None and peer.properties == definition.properties:
        number_at = partial(unknown_number, m.pool, name, kind)
        buffer = m.new_buffer(name, kind, prod(shape), lambda cell: Element(number_at(cell)))
    else:
        raise Unprovable(f"the global {name} is not the same in both versions")
    buffer.cannot_free = "it is a global"
    m.globals[definition] = SymbolicView.of(view_of(buffer, kind, 0, shape, row_major(shape)))


def _seen(m: SymbolicMachine, result: Any, results: list[Any]) -> Value | Tensor | _ReturnedView:
    if isinstance(result, Value | Tensor):
        return result
    if not isinstance(result, SymbolicView):
        raise Unprovable("only numbers and memrefs can be compared as results")
    buffer, sizes = result.buffer, list(map(only, result.sizes))
    indices, is_inside = any_indices(m.pool, tuple(sizes))
    wanted: Any = lifted(numbers(and_(is_inside, not_(buffer.is_freed)))[0]).astype(bool)
    positions = result.positions(numbers(*indices))
    contents = elements_of(result.read(positions, wanted))
    sharing = [i for i, each in enumerate(results) if getattr(each, "buffer", None) is buffer]
    is_private = buffer.name is None and len(sharing) == 1
    cell = 0 if is_private else only((positions * result.cells_per_element + result.base) * wanted)
    owner = (buffer.name, None) if buffer.name is not None else (None, sharing[0])
    return _ReturnedView(buffer.is_freed, buffer.is_read_only, owner, sizes, cell, contents)


def agreement(before: Behaviour, after: Behaviour, pool: Pool) -> list[Number]:
    """These must hold on every input on which BEFORE is defined."""
    first, second = before.machine, after.machine
    if before.results is None or after.results is None:
        return [0]
    if [each.form for each in first.checkpoints] != [each.form for each in second.checkpoints]:
        raise Unprovable("its loops or prints do not match")
    cell = pool.unknown("any cell", 0, LARGEST_SIZE)
    conditions = list(second.safe)
    for was, now in zip(first.checkpoints, second.checkpoints, strict=True):
        states = ([*each.elements, *(at(cell) for at in each.memory)] for each in (was, now))
        matches = all_of(map(Element.matches, *states))
        conditions += [equal(was.path, now.path), implies(was.path, matches)]
    for pair in zip(before.results, after.results, strict=True):
        conditions.append(_result_agrees(pool, *pair))
    for name, old in before.memory.items():
        new = after.memory[name]
        kept = and_(not_(new.is_freed), old.history.read(cell).allows(new.history.read(cell)))
        conditions.append(implies(not_(old.is_freed), kept))
    return conditions


def _result_agrees(pool: Pool, was: Any, now: Any) -> Number:
    if isinstance(was, _ReturnedView):
        is_now_constant = now.is_read_only and not was.is_read_only
        if was.owner != now.owner or len(was.sizes) != len(now.sizes) or is_now_constant:
            return was.is_freed
        places = map(equal, [*was.sizes, was.cell], [*now.sizes, now.cell])
        kept = [not_(now.is_freed), *places, *map(Element.allows, was.contents, now.contents)]
        return implies(not_(was.is_freed), all_of(kept))
    if isinstance(was, Value) and isinstance(now, Value):
        pairs = map(Element.allows, elements_of(was), elements_of(now))
        return all_of(pairs) if was.shape == now.shape else 0
    first, second = (Tensor.of(each).summary(pool) for each in (was, now))
    return all_of(map(Element.allows, first, second)) if len(first) == len(second) else 0


def yields_something(behaviour: Behaviour) -> Number:
    """That its results are defined, so that agreeing with them shows something."""
    values = [each for each in behaviour.results or () if isinstance(each, Value)]
    return all_of(not_(each.is_undefined) for value in values for each in elements_of(value))
