"""A function's arguments as variables, and the inputs that a solution gives them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC, MemRefType, TensorType, VectorType
from xdsl.ir import Attribute

from tilewright.checker.inputs import Elements, Memory, element_shape, kind_in, static_shape
from tilewright.checker.proof.elements import Element, numbers, only, unknown_number, value_of
from tilewright.checker.proof.machine import SymbolicMachine
from tilewright.checker.proof.memory import SymbolicView
from tilewright.checker.proof.tensors import LARGEST_SIZE, Tensor
from tilewright.checker.proof.terms.core import (
    Number,
    Pool,
    Unprovable,
    add,
    any_of,
    choose,
    multiply,
    product_of,
    subtract,
    sum_of,
)
from tilewright.checker.proof.terms.integers import (
    absolute,
    at_most,
    equal,
    less,
    maximum,
    range_of,
)
from tilewright.checker.proof.terms.solver import Solution
from tilewright.dialects.gpu.attributes import MmaMatrixType
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.kinds import Kind
from tilewright.interpreter.core.layouts import row_major
from tilewright.interpreter.core.values import Value
from tilewright.ir import types
from tilewright.ir.layouts import is_row_major, layout_of

SMALL = 2**20  # elements in an argument of a counterexample


class Argument:
    """A scalar, a vector or a matrix."""

    def __init__(self, pool: Pool, position: int, type: Any, vscale: int, size: int | None) -> None:
        """`size` is that of each dynamic dimension, if they are not to be variables."""
        self.pool, self.position, self.type, self.kind = pool, position, type, kind_in(type)
        self.inner = element_shape(type, vscale) if _is_container(type) else ()
        self.sizes = tuple(
            self._unless_stated(size or stated if stated == DYNAMIC else stated, "size", axis)
            for axis, stated in enumerate(static_shape(type, vscale))
        )
        self.facts: list[Number] = []  # that every input satisfies

    def _unless_stated(self, stated: int, what: str, axis: int = 0) -> Number:
        low = 0 if what == "size" else range_of(64, signed=True)[0]
        name = self.position, what, axis
        return self.pool.unknown(name, low, LARGEST_SIZE) if stated == DYNAMIC else stated

    def element_at(self, *place: Number) -> Element:
        return Element(unknown_number(self.pool, self.position, self.kind, *place))

    def _variable(self, number: int) -> Element:
        return Element(unknown_number(self.pool, (self.position, number), self.kind))

    def given_to(self, m: SymbolicMachine) -> Value | Tensor | SymbolicView:
        shape = [size for size in self.sizes if isinstance(size, int)]
        m.check_size(prod(shape))
        return value_of(map(self._variable, range(prod(shape))), self.kind, (1, *shape))

    def plainness(self, limit: int) -> Iterator[Number]:
        """What makes it fit to be run and shown."""
        yield from ()

    def concrete(self, solution: Solution) -> tuple[Elements | Memory, Array | None]:
        """With its buffer, if it has one."""
        shape, name = [solution[size] for size in self.sizes], self.position
        bits = [solution.of_variable((name, number)) for number in range(prod(shape))]
        return Elements(self.type, _from_bits(self.kind, bits).reshape(1, *shape)), None


class _Tensor(Argument):
    def given_to(self, m: SymbolicMachine) -> Value | Tensor:
        if self.inner:
            raise Unprovable(f"there is no model of an argument of type {self.type}")
        if not self.sizes:
            return value_of(iter([self._variable(0)]), self.kind, [1])
        return Tensor.new(self.kind, self.sizes, lambda indices: self.element_at(*indices))

    def plainness(self, limit: int) -> Iterator[Number]:
        return _are_small(self.sizes, limit)

    def concrete(self, solution: Solution) -> tuple[Elements | Memory, Array | None]:
        if not self.sizes:
            return super().concrete(solution)
        shape = [solution[size] for size in self.sizes]
        return Elements(self.type, _filled(self, shape, solution)[None]), None


class _Memref(Argument):
    """As in a trial, its buffer reaches from its base to its last element, and no further."""

    def __init__(self, pool: Pool, position: int, type: Any, vscale: int, size: int | None) -> None:
        super().__init__(pool, position, type, vscale, size)
        if (layout := layout_of(type)) is None:
            raise Unprovable(f"{type} does not have a strided layout")
        self.offset = self._unless_stated(layout.offset, "offset")
        self.is_dense = is_row_major(type)
        if self.is_dense:
            self.strides = tuple(map(only, row_major(numbers(*self.sizes), *numbers(1))))
        else:
            stated = enumerate(layout.strides)
            self.strides = tuple(self._unless_stated(each, "stride", axis) for axis, each in stated)
        self.base, count = (0, product_of(self.sizes)) if self.is_dense else self._extent()
        self.length = multiply(count, prod(self.inner))
        self.facts = [at_most(self.length, LARGEST_SIZE), at_most(self.base, LARGEST_SIZE)]

    def _extent(self) -> tuple[Number, Number]:
        """The elements of its buffer that lie before its base, and all of them."""
        is_empty = any_of(equal(size, 0) for size in self.sizes)
        spans = [multiply(subtract(n, 1), s) for n, s in zip(self.sizes, self.strides, strict=True)]
        pairs = zip(spans, self.strides, strict=True)
        below = sum_of(choose(less(stride, 0), span, 0) for span, stride in pairs)
        above = add(subtract(sum_of(spans), below), 1)
        base = maximum(subtract(0, add(self.offset, choose(is_empty, 0, below))), 0)
        return base, sum_of([base, self.offset, choose(is_empty, 0, above)])

    def given_to(self, m: SymbolicMachine) -> SymbolicView:
        buffer = m.new_buffer(self.position, self.kind, self.length, self.element_at)
        offset, base = numbers(self.offset, multiply(self.base, prod(self.inner)))
        sizes, strides = numbers(*self.sizes), numbers(*self.strides)
        return SymbolicView(buffer, self.kind, offset, sizes, strides, self.inner, base)

    def plainness(self, limit: int) -> Iterator[Number]:
        """Also as in a trial: no two indices meet, and what the type leaves open is positive."""
        yield from _are_small(self.sizes, limit)
        if self.is_dense:
            return
        for number, least in (self.length, 0), (self.offset, 0), *((s, 1) for s in self.strides):
            if not isinstance(number, int):
                yield from (at_most(least, number), at_most(number, limit))
        axes = zip(self.sizes, map(absolute, self.strides), strict=True)
        for (n, s), (m, t) in combinations(axes, 2):
            if not all(isinstance(each, int) for each in (n, s, m, t)):
                are_apart = at_most(multiply(n, s), t), at_most(multiply(m, t), s)
                yield any_of([less(n, 2), less(m, 2), *are_apart])

    def concrete(self, solution: Solution) -> tuple[Memory, Array]:
        sizes = tuple(solution[size] for size in self.sizes)
        strides = row_major(sizes) if self.is_dense else [solution[s] for s in self.strides]
        memory = Memory(self.type, self.position, 0, solution[self.offset], sizes, tuple(strides))
        memory = replace(memory, base=max(0, -memory.reach()[0]))
        return memory, _filled(self, [memory.reach()[1] * prod(self.inner)], solution)


def argument(pool: Pool, position: int, type: Attribute, vscale: int, size: int | None) -> Argument:
    if _is_container(type):
        return (_Memref if isinstance(type, MemRefType) else _Tensor)(
            pool, position, type, vscale, size
        )
    if not isinstance(type, VectorType | MmaMatrixType) and types.element_of(type) != type:
        raise Unprovable(f"there is no model of an argument of type {type}")
    return Argument(pool, position, type, vscale, size)


def _is_container(type: Attribute) -> bool:
    return isinstance(type, MemRefType | TensorType)


def _are_small(sizes: Sequence[Number], limit: int) -> Iterator[Number]:
    dynamic = [size for size in sizes if not isinstance(size, int)]
    yield from (at_most(size, limit) for size in dynamic)
    if dynamic:
        yield at_most(product_of(sizes), limit)


def _from_bits(kind: Kind, values: Sequence[int]) -> Array:
    return kind.from_bits(np.array([value % 2**64 for value in values], np.uint64))


def _filled(argument: Argument, shape: Sequence[int], solution: Solution) -> Array:
    """With zeros, but for the elements that matter."""
    if prod(shape) > 64 * SMALL:
        raise Unprovable("a counterexample would be too large to run")
    data = np.zeros(shape, argument.kind.dtype)
    for place, value in solution.points_of(argument.position):
        if all(0 <= index < size for index, size in zip(place, shape, strict=True)):
            data[place] = _from_bits(argument.kind, [value])[0]
    return data
