"""Tensors that are large or of dynamic size, as functions from indices to elements."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import prod
from typing import Any, TypeAlias

import numpy as np

from tilewright.checker.proof.elements import (
    Element,
    elements_of,
    numbers,
    only,
    unknown_element,
    value_of,
)
from tilewright.checker.proof.memory import table
from tilewright.checker.proof.terms.core import Number, Pool, add, all_of, choose, multiply
from tilewright.checker.proof.terms.integers import less
from tilewright.interpreter.core.kinds import Kind
from tilewright.interpreter.core.values import Value

Indices: TypeAlias = tuple[Number, ...]

LARGEST_SIZE = 2**63 - 1
_FEW_ELEMENTS = 64  # a tensor of no more is a plain `Value`


@dataclass(frozen=True, eq=False)
class Tensor:
    kind: Kind
    sizes: Indices
    element_at: Callable[[Indices], Element]

    @classmethod
    def new(cls, kind: Kind, sizes: Sequence[Any], at: Callable[[Indices], Element]) -> "Tensor":
        """Each size is a number or an array of one."""
        return cls(kind, tuple(only(s) if hasattr(s, "shape") else s for s in sizes), cache(at))

    @classmethod
    def of(cls, value: "Value | Tensor") -> "Tensor":
        """Its elements are scalars."""
        if isinstance(value, Tensor):
            return value
        shape, element_at = value.shape, table(elements_of(value))

        def at(indices: Indices) -> Element:
            position: Number = 0
            for index, size in zip(indices, shape, strict=True):
                position = add(multiply(position, size), index)
            return element_at(position)

        return cls.new(value.kind, shape, at)

    @property
    def arrays(self) -> tuple[Any, ...]:
        """The sizes, as the interpreter takes them."""
        return numbers(*self.sizes)

    def as_value(self, most: int = _FEW_ELEMENTS) -> "Value | Tensor":
        """Itself, unless it has constant sizes and at most this many elements."""
        shape = [size for size in self.sizes if isinstance(size, int)]
        if len(shape) < len(self.sizes) or prod(max(size, 1) for size in shape) > most:
            return self
        return value_of(map(self.element_at, np.ndindex(*shape)), self.kind, (1, *shape))

    def where(self, condition: Number, other: "Tensor") -> "Tensor":
        sizes = [choose(condition, a, b) for a, b in zip(self.sizes, other.sizes, strict=True)]
        return Tensor.new(
            self.kind, sizes, lambda at: self.element_at(at).where(condition, other.element_at(at))
        )

    def summary(self, pool: Pool) -> list[Element]:
        """The sizes, and any one element: two tensors agree if these always do."""
        indices, is_inside = any_indices(pool, self.sizes)
        return [*map(Element, self.sizes), self.element_at(indices).where(is_inside, Element(0))]

    def forgotten(self, pool: Pool, name: Hashable, dynamic: Sequence[bool]) -> "Tensor":
        """Any tensor of its type."""
        sizes = [
            pool.unknown((name, "size", axis), 0, LARGEST_SIZE) if is_dynamic else size
            for axis, (size, is_dynamic) in enumerate(zip(self.sizes, dynamic, strict=True))
        ]
        element = partial(unknown_element, pool, name, self.kind)
        return Tensor.new(self.kind, sizes, lambda indices: element(*indices))


def any_indices(pool: Pool, sizes: Indices) -> tuple[Indices, Number]:
    """Variables, and whether they lie within the sizes."""
    indices = tuple(pool.unknown(("index", axis), 0, LARGEST_SIZE) for axis in range(len(sizes)))
    return indices, all_of(map(less, indices, sizes))
