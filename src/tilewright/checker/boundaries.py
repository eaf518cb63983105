"""Calling a function whose signature a pass has converted, as if it still had the old one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, count, islice, product
from math import prod
from typing import Any

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    FunctionType,
    IntegerType,
    MemRefType,
    TensorType,
    VectorType,
)
from xdsl.ir import Attribute

from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.kinds import is_opaque, kind_of
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.shapes import from_tiles, sliced, stacked, to_tiles
from tilewright.interpreter.core.values import Value
from tilewright.interpreter.numerics.casts import reinterpreted
from tilewright.ir import types
from tilewright.ir.layouts import may_be_equal

_MOST_GUESSES = 16


@dataclass(frozen=True)
class Kept:
    """How one argument or result of the old signature is passed in the new one."""

    old: Any
    new: Any

    @classmethod
    def fits(cls, old: Any, new: Any) -> bool:
        return bool(old == new)

    @property
    def count(self) -> int:
        """Of values of the new type."""
        return 1

    def split(self, m: Machine, value: Any) -> list[Any]:
        return [value]

    def joined(self, m: Machine, parts: Sequence[Any]) -> Any:
        return parts[0]


class Bufferized(Kept):
    """A tensor as a memref, which the function may overwrite."""

    @classmethod
    def fits(cls, old: Any, new: Any) -> bool:
        is_pair = isinstance(old, TensorType) and isinstance(new, MemRefType)
        return is_pair and old.element_type == new.element_type and _may_agree(old, new)

    def split(self, m: Machine, value: Value) -> list[Any]:
        view = layouts.new_view(m, m.op, self.new, value.shape[: len(self.new.shape)])
        layouts.fill(m, view, value)
        return [view]

    def joined(self, m: Machine, parts: Sequence[View]) -> Value:
        return layouts.contents(m, parts[0])


class Retyped(Kept):
    """The same bits, such as an i64 as a vector<2xi32>, or a vector<1x4xf32> without its 1."""

    @classmethod
    def fits(cls, old: Any, new: Any) -> bool:
        if not all(isinstance(type, VectorType | IntegerType) for type in (old, new)):
            return False
        elements = types.element_of(old), types.element_of(new)
        is_related = elements[0] == elements[1] or all(isinstance(e, IntegerType) for e in elements)
        return is_related and _bits(old) == _bits(new)

    def split(self, m: Machine, value: Value) -> list[Any]:
        return [reinterpreted(m, value, kind_of(self.new), m.shape(self.new))]

    def joined(self, m: Machine, parts: Sequence[Value]) -> Value:
        return reinterpreted(m, parts[0], kind_of(self.old), m.shape(self.old))


class Tiled(Kept):
    """A vector as smaller ones, in row-major order."""

    @classmethod
    def fits(cls, old: Any, new: Any) -> bool:
        if not (isinstance(old, VectorType) and isinstance(new, VectorType)):
            return False
        dims = (list(zip(t.get_shape(), t.get_scalable_dims(), strict=True)) for t in (old, new))
        whole, tile = dims
        tile = [(1, False)] * (len(whole) - len(tile)) + tile
        return (old.element_type, len(whole)) == (new.element_type, len(tile)) and all(
            a % b == 0 and scales == too for (a, scales), (b, too) in zip(whole, tile, strict=True)
        )

    @property
    def count(self) -> int:
        return types.element_count(self.old) // types.element_count(self.new)

    def split(self, m: Machine, value: Value) -> list[Any]:
        tiles = to_tiles(value, m.shape(self.new))
        return [sliced(tiles, number) for number in range(self.count)]

    def joined(self, m: Machine, parts: Sequence[Value]) -> Value:
        return from_tiles(stacked(*parts), m.shape(self.old))


def _may_agree(old: Attribute, new: Attribute) -> bool:
    return may_be_equal(types.shape_of(old), types.shape_of(new))


def _bits(type: Attribute) -> tuple[int, int]:
    scalable = sum(type.get_scalable_dims()) if isinstance(type, VectorType) else 0
    return prod(types.shape_of(type)) * types.bits_of(type), scalable


@dataclass(frozen=True)
class Boundary:
    inputs: Sequence[Kept]
    outputs: Sequence[Kept]
    # For each result that is no longer returned: the new argument in which it is left.
    in_place: Mapping[int, int] = field(default_factory=dict)
    out_parameters: Sequence[Any] = ()  # the types of the memrefs after the other arguments

    @property
    def is_guessed(self) -> bool:
        """Whether the pass might as well have meant the new signature in another way."""
        conversions = (*self.inputs, *self.outputs)
        return bool(self.in_place) or any(isinstance(each, Retyped | Tiled) for each in conversions)

    def enter(self, m: Machine, arguments: Sequence[Any]) -> list[Any]:
        pairs = zip(self.inputs, arguments, strict=True)
        given = [part for conversion, value in pairs for part in conversion.split(m, value)]
        return given + [layouts.new_view(m, m.op, t, t.get_shape()) for t in self.out_parameters]

    def leave(self, m: Machine, arguments: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        """`arguments` are those that `enter` gave."""
        rest: Iterator[Any] = iter(results)
        found = []
        for number, each in enumerate(self.outputs):
            position = self.in_place.get(number)
            parts = list(islice(rest, each.count)) if position is None else [arguments[position]]
            found.append(each.joined(m, parts))
        return found


def boundaries(old: FunctionType, new: FunctionType) -> list[Boundary]:
    """The ways in which the new signature may stand for the old one."""
    return list(islice(_boundaries(old.inputs.data, old.outputs.data, new), _MOST_GUESSES))


def _boundaries(
    inputs: Sequence[Attribute], outputs: Sequence[Attribute], new: FunctionType
) -> Iterator[Boundary]:
    given, returned = new.inputs.data, new.outputs.data
    if (entry := _conversions(inputs, given)) is not None:
        if (ways := _conversions(outputs, returned)) is not None:
            yield Boundary(entry, ways)
        elif len(inputs) == len(given):
            yield from _in_place(entry, outputs, returned)
    # `buffer-results-to-out-params` moves each memref result to the end of the arguments.
    moved = [number for number, type in enumerate(outputs) if isinstance(type, MemRefType)]
    extra = [outputs[number] for number in moved]
    rest = [type for number, type in enumerate(outputs) if number not in moved]
    is_static = all(DYNAMIC_INDEX not in types.shape_of(type) for type in extra)
    if moved and is_static and ([*inputs, *extra], rest) == ([*given], [*returned]):
        kept = ([Kept(type, type) for type in each] for each in (inputs, outputs))
        yield Boundary(next(kept), next(kept), dict(zip(moved, count(len(inputs)))), extra)


def _in_place(
    entry: list[Kept], outputs: Sequence[Attribute], returned: Sequence[Attribute]
) -> Iterator[Boundary]:
    """Bufferization may drop a result that is the buffer of an argument."""
    choices = combinations(range(len(outputs)), max(0, len(outputs) - len(returned)))
    for dropped in islice(choices, _MOST_GUESSES**2):
        rest = _conversions([t for n, t in enumerate(outputs) if n not in dropped], returned)
        hosts = [
            [p for p, each in enumerate(entry) if _may_host(each, outputs[number])][::-1]
            for number in dropped
        ]
        for chosen in product(*hosts) if rest is not None else ():
            ways = list(rest or ())
            for number, position in zip(dropped, chosen, strict=True):
                ways.insert(number, Bufferized(outputs[number], entry[position].new))
            yield Boundary(entry, ways, dict(zip(dropped, chosen, strict=True)))


def _may_host(argument: Kept, result: Attribute) -> bool:
    return isinstance(argument, Bufferized) and Bufferized.fits(result, argument.new)


def _conversions(old: Sequence[Attribute], new: Sequence[Attribute]) -> list[Kept] | None:
    found, rest = [], list(new)
    for type in old:
        if not rest:
            return None
        is_held = not (is_opaque(type) or is_opaque(rest[0]))
        ways = (Kept, Bufferized, Retyped, Tiled) if is_held else (Kept,)
        way = next((way(type, rest[0]) for way in ways if way.fits(type, rest[0])), None)
        if way is None or rest[: way.count] != [rest[0]] * way.count:
            return None
        found.append(way)
        del rest[: way.count]
    return None if rest else found
