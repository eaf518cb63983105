"""Everything that a function is given in one trial."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha1
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute

from tilewright.checker.numbers import PERIOD, Flavour
from tilewright.dialects.gpu.attributes import MmaMatrixType
from tilewright.dialects.llvm import PointerType
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.kinds import Kind, is_opaque, kind_of
from tilewright.ir import types

_SHOWN = 8  # elements of one argument


@dataclass(frozen=True, eq=False)
class Elements:
    """A scalar, vector, tensor or MMA matrix, or the contents of a global."""

    type: Attribute
    data: Array  # [lanes, *shape]

    def describe(self) -> str:
        shape = self.data.shape
        text = _summary(kind_in(self.type), self.data.ravel(), lambda i: place_in(shape, i))
        sizes = f", sizes {list(shape[1:])}" if "?" in str(self.type) else ""
        return f"{text} : {self.type}{sizes}"


@dataclass(frozen=True, eq=False)
class Memory:
    """A memref, which starts `base` elements into the buffer of the argument `owner`."""

    type: Attribute = field(repr=False)
    owner: int
    base: int
    offset: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    def reach(self) -> tuple[int, int]:
        """The first element of the buffer that it covers, and one past the last."""
        start = self.base + self.offset
        if 0 in self.sizes:
            return start, start
        spans = [(size - 1) * stride for size, stride in zip(self.sizes, self.strides, strict=True)]
        return start + sum(s for s in spans if s < 0), start + sum(s for s in spans if s > 0) + 1

    def place_of(self, cell: int, element_shape: Sequence[int]) -> str:
        """The index that leads to a cell of the buffer, if any does."""
        element, within = divmod(cell, prod(element_shape))
        rest, index = element - self.reach()[0], [0] * len(self.sizes)
        for axis in sorted(range(len(index)), key=lambda axis: -abs(self.strides[axis])):
            size, stride = self.sizes[axis], self.strides[axis]
            steps = max(0, min(size - 1, rest // abs(stride))) if stride else 0
            rest -= steps * abs(stride)
            index[axis] = steps if stride >= 0 else size - 1 - steps
        if rest or 0 in self.sizes:
            return f" outside its view, at element {element} of the buffer"
        return subscript(index) + subscript(np.unravel_index(within, element_shape))


@dataclass(frozen=True)
class Answers:
    """How the outside world makes up its results."""

    seed: tuple[int, ...] = (0,)
    flavour: Flavour = Flavour.WHOLE
    least: int = 0  # of integers
    most: int = 0
    is_wild: bool = False  # then integers other than indices take any value
    extent: int = 0  # for each dynamic size, which may be one more if they are wild
    constants: tuple[int, ...] = ()  # of the programs, near which wild integers tend to lie


@dataclass(frozen=True, eq=False)
class Inputs:
    arguments: tuple[Elements | Memory, ...]
    buffers: Mapping[int, Array]  # flat, by the position of the first argument that views each
    vscale: int | None = None  # None where it plays no part
    launch: tuple[int, ...] = ()  # for a GPU function: the grid's three sizes, then the block's
    globals: Mapping[str, Elements] = field(default_factory=dict)  # in place of initial values
    answers: Answers | None = None  # None where the outside world gives nothing back

    def arrays(self) -> dict[int, Array]:
        """All the data, by the position of its argument."""
        held = {i: a.data for i, a in enumerate(self.arguments) if isinstance(a, Elements)}
        return dict(sorted({**held, **self.buffers}.items()))

    def digest(self) -> bytes:
        """Tells generated inputs to one function apart."""
        layouts = [a for a in self.arguments if isinstance(a, Memory)]
        digest = sha1(
            repr((layouts, self.vscale, self.launch, self.answers)).encode(), usedforsecurity=False
        )
        for data in (*self.arrays().values(), *(each.data for each in self.globals.values())):
            digest.update(repr(data.shape).encode() + data.ravel()[:PERIOD].tobytes())
        return digest.digest()

    def describe(self) -> list[str]:
        lines = [f"%arg{i} = {self._describe(i)}" for i in range(len(self.arguments))]
        lines += [f"{name} = {each.describe()}" for name, each in self.globals.items()]
        if self.vscale is not None:
            lines.append(f"vscale = {self.vscale}")
        if self.launch:
            lines.append(f"grid = {list(self.launch[:3])}, block = {list(self.launch[3:])}")
        if self.answers is not None:
            lines.append("made-up results for unknown ops and declared functions")
        return lines

    def _describe(self, position: int) -> str:
        argument = self.arguments[position]
        kind = kind_in(argument.type)
        if isinstance(argument, Elements):
            return argument.describe()
        inner = element_shape(argument.type, self.vscale or 1)
        if argument.owner == position:
            text = _summary(kind, self.buffers[position], lambda i: argument.place_of(i, inner))
        else:
            text = f"the buffer of %arg{argument.owner} from element {argument.base}"
        text += f" : {argument.type}"
        if "?" in str(argument.type) or "*" in str(argument.type):
            text += f", sizes {list(argument.sizes)}, strides {list(argument.strides)}"
            text += f", offset {argument.offset}"
        return text


def held_as(type: Attribute) -> Attribute:
    """A value that nothing can look into is told from others by a number."""
    return types.integer(64) if is_opaque(type) or isinstance(type, PointerType) else type


def kind_in(type: Attribute) -> Kind:
    type = held_as(type)
    return kind_of(type.element_type if isinstance(type, MmaMatrixType) else type)


def static_shape(type: Attribute, vscale: int) -> tuple[int, ...]:
    """A dynamic size is left as it is in the type."""
    if isinstance(type := held_as(type), VectorType):
        pairs = zip(type.get_shape(), type.get_scalable_dims(), strict=True)
        return tuple(size * vscale if scalable else size for size, scalable in pairs)
    return type.shape if isinstance(type, MmaMatrixType) else types.shape_of(type)


def element_shape(type: Attribute, vscale: int) -> tuple[int, ...]:
    """Of the vectors that a memref or tensor holds."""
    element = types.element_of(type := held_as(type))
    return static_shape(element, vscale) if element is not type else ()


def subscript(index: Sequence[Any]) -> str:
    return str([int(i) for i in index]) if len(index) else ""


def place_in(shape: Sequence[int], flat: int) -> str:
    """For an array [lanes, ...]."""
    lane, *index = np.unravel_index(flat, shape)
    return subscript(index) + (f" in lane {lane}" if shape[0] > 1 else "")


def spell(kind: Kind, element: Array) -> str:
    """With enough digits to tell it from its neighbours. `element` has one element."""
    if kind.bits == 1:
        return "true" if element.item() else "false"
    if kind.is_float:
        return str(element.astype(np.float64 if kind.bits == 64 else np.float32).ravel()[0])
    return str((kind.to_bits(element) if kind.is_unsigned else element).item())


def _summary(kind: Kind, cells: Array, place: Callable[[int], str]) -> str:
    if len(cells) <= 1:
        return spell(kind, cells) if len(cells) else "nothing"
    bits = cells.view(f"u{cells.itemsize}")
    distinct, counts = np.unique(bits, return_counts=True)
    common = distinct[counts.argmax()][None]
    others = np.flatnonzero(bits != common)
    filler = spell(kind, common.view(cells.dtype))
    if len(others) > _SHOWN:
        others, filler = np.arange(_SHOWN), ""
    listed = ", ".join(
        f"{spell(kind, cells[i : i + 1])} at {place(int(i)).strip()}" for i in others
    )
    if not filler:
        return f"{listed}, and {len(cells) - _SHOWN} more"
    return f"{listed}, elsewhere {filler}" if listed else f"all {filler}"
