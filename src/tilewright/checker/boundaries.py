"""Calling a function whose signature a pass has converted, as if it still had the old one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from math import prod
from typing import Any

from xdsl.dialects.builtin import FunctionType, IntegerType, MemRefType, TensorType, VectorType
from xdsl.ir import Attribute

from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.kinds import is_opaque, kind_of
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.shapes import from_tiles, sliced, stacked, to_tiles
from tilewright.interpreter.core.values import Value
from tilewright.interpreter.numerics.casts import reinterpreted
from tilewright.ir import types
from tilewright.ir.layouts import may_be_equal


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
        view.buffer.cannot_free = "it is the caller's"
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

    @classmethod
    def between(cls, old: FunctionType, new: FunctionType) -> "Boundary | None":
        inputs = _conversions(old.inputs.data, new.inputs.data)
        outputs = _conversions(old.outputs.data, new.outputs.data)
        return None if inputs is None or outputs is None else cls(inputs, outputs)

    @property
    def is_guessed(self) -> bool:
        """Whether the pass might as well have put the elements in another order."""
        return any(isinstance(each, Retyped | Tiled) for each in (*self.inputs, *self.outputs))

    def enter(self, m: Machine, arguments: Sequence[Any]) -> list[Any]:
        pairs = zip(self.inputs, arguments, strict=True)
        return [part for conversion, value in pairs for part in conversion.split(m, value)]

    def leave(self, m: Machine, results: Sequence[Any]) -> list[Any]:
        if len(results) != sum(each.count for each in self.outputs):
            raise Unsupported("the function ends without its results")
        rest: Iterator[Any] = iter(results)
        return [each.joined(m, list(islice(rest, each.count))) for each in self.outputs]


def _conversions(old: Sequence[Attribute], new: Sequence[Attribute]) -> list[Kept] | None:
    found, rest = [], list(new)
    for type in old:
        if not rest:
            return None
        ways = (
            [Kept] if is_opaque(type) or is_opaque(rest[0]) else [Kept, Bufferized, Retyped, Tiled]
        )
        way = next((way(type, rest[0]) for way in ways if way.fits(type, rest[0])), None)
        if way is None or rest[: way.count] != [rest[0]] * way.count:
            return None
        found.append(way)
        del rest[: way.count]
    return None if rest else found
