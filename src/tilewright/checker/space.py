"""The inputs that a function's signature allows, as a few whole numbers to choose."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.random import Generator
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX as DYNAMIC,
    MemRefType,
    TensorType,
    UnrankedMemRefType,
    UnrankedTensorType,
)
from xdsl.ir import Attribute, SSAValue

from tilewright.checker import numbers
from tilewright.checker.functions import (
    Function,
    argument_lanes,
    is_kernel,
    lane_numbers,
    shares,
    uses_warps,
)
from tilewright.checker.inputs import (
    Answers,
    Elements,
    Inputs,
    Memory,
    element_shape,
    held_as,
    kind_in,
    static_shape,
)
from tilewright.checker.numbers import Flavour
from tilewright.checker.strides import fit_layout, has_free_strides, layout_for
from tilewright.checker.uses import (
    Role,
    Uses,
    constants,
    depends_on_vscale,
    float_kinds,
    hears_from_outside,
    hears_of_sizes,
    landmarks,
)
from tilewright.dialects.gpu.attributes import MmaMatrixType
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.kinds import Kind
from tilewright.interpreter.gpu.waves import lanes_of
from tilewright.ir import types


@dataclass(frozen=True)
class Knob:
    """One number to choose: among `choices`, plainest first, or else as its roles suggest."""

    argument: int | None
    aspect: str
    axis: int = 0
    choices: tuple[int, ...] = ()
    roles: tuple[Role, ...] = ()


Setting: TypeAlias = Mapping[Knob, int]

VSCALE = Knob(None, "vscale", choices=(1, 2, 4, 1, 2, 4, 2, 4, 8, 16))
_STATE = Knob(None, "state", choices=(0, 1, 1))
# What the outside world makes up: the ends of its integers, whether only indices keep to them, and
# its dynamic sizes.
_LEAST = Knob(None, "least answer", choices=(0, 0, 0, 1, 1, -3))
_MOST = Knob(None, "most answer", roles=(Role.POSITION, Role.SIZE))
_WILD = Knob(None, "wild answers", choices=(0, 1, 1))
_ANSWERED_EXTENT = Knob(None, "extent", roles=(Role.SIZE,))
# The elements of integer data: anything, small, or small and positive, as a divisor must be.
_ANY, _SMALL, _POSITIVE = range(3)


@dataclass(frozen=True)
class Filling:
    """How the elements are drawn. Each argument has its own stream of numbers from the seed."""

    seed: tuple[int, ...]
    flavour: Flavour
    only: int | None = None  # the one argument of that flavour, if the others are to be `rest`
    rest: Flavour = Flavour.WHOLE
    value: float | None = None  # an end of the range or NaN, for all elements in place of `flavour`
    variant: int = 0  # changes the floats alone
    given: Mapping[int, Sequence[int]] = field(default_factory=dict)  # the bits of some arguments


class Space:
    """Raises `Unsupported` for a signature that it cannot fill."""

    def __init__(
        self, function: Function, after: Function, state: Mapping[str, Attribute], *, alias: bool
    ) -> None:
        """`state` has the types of the globals that need not hold their initial values."""
        self._state = state
        self.uses = Uses(function)
        arguments = self.uses.arguments[: len(function.function_type.inputs)]
        self.declared = [argument.type for argument in arguments]
        self.types = [_ranked(argument) for argument in arguments]
        self.kinds = [kind_in(type) for type in self.types]
        self.lanes = argument_lanes(function)
        self._lane_numbers = lane_numbers(function)
        # What one lane computes for its warp may move to all lanes, so the rest must be uniform.
        self._may_vary = shares(function) if uses_warps(function) else range(len(arguments))
        self.landmarks = sorted({*landmarks(function), *landmarks(after)})
        found = [*constants(function), *constants(after)]
        self.integers = sorted({n for n in found if isinstance(n, int)})
        self._floats = sorted({n for n in found if isinstance(n, float)})
        self._float_kinds = list(float_kinds(function) | float_kinds(after))
        self.knobs = [knob for argument in arguments for knob in self._knobs(argument)]
        if state:
            self.knobs.append(_STATE)
        if hears_from_outside(function):
            self.knobs += [_LEAST, _MOST, _WILD]
        if hears_of_sizes(function):
            self.knobs.append(_ANSWERED_EXTENT)
        if alias:
            self.knobs += self._aliasing_knobs(function)
        if depends_on_vscale(function) or depends_on_vscale(after):
            self.knobs.append(VSCALE)
        if is_kernel(function):
            self.knobs += _launch_knobs(function)

    def _knobs(self, argument: Any) -> Iterator[Knob]:
        position, type = argument.index, self.types[argument.index]
        kind, shape = self.kinds[position], static_shape(type, 1)
        if position in self._lane_numbers:
            yield Knob(position, "per lane", choices=(1,))
            return
        for axis in (axis for axis, size in enumerate(shape) if size == DYNAMIC):
            yield Knob(position, "extent", axis, roles=(Role.SIZE,))
        roles = (Role.DATA,) if kind.is_float else tuple(self.uses.roles(argument))
        if type == types.integer(1):
            yield Knob(position, "value", choices=(1, 0))
        elif not kind.is_float and kind.bits > 1:
            if type == kind.type or roles != (Role.DATA,):
                yield Knob(position, "value", roles=roles)
            else:
                yield Knob(position, "range", choices=(_ANY,) * 4 + (_SMALL, _POSITIVE))
        if isinstance(type, MemRefType):
            if layout_for(type).offset == DYNAMIC:
                yield Knob(position, "offset", choices=(0, 1, 3, 8, 16, 37))
            if has_free_strides(type):
                yield Knob(position, "column major", choices=(0, 0, 1))
                free = (a for a, stride in enumerate(layout_for(type).strides) if stride == DYNAMIC)
                yield from (Knob(position, "gap", axis, (0, 0, 1, 2, 8)) for axis in free)
        elif self.lanes > 1 and not isinstance(type, MmaMatrixType | TensorType):
            if position not in self._may_vary:
                return
            is_data = roles == (Role.DATA,) and type != types.integer(1)
            yield Knob(position, "per lane", choices=(1,) * 7 + (0,) if is_data else (0, 1))

    def _aliasing_knobs(self, function: Function) -> Iterator[Knob]:
        annotations = function.arg_attrs.data if function.arg_attrs else ()
        exclusive = {i for i, each in enumerate(annotations) if "llvm.noalias" in each.data}
        earlier: dict[tuple[Attribute, Attribute], list[int]] = {}
        for position, type in enumerate(self.types):
            if isinstance(type, MemRefType) and position not in exclusive:
                peers = earlier.setdefault((type.element_type, type.memory_space), [])
                if peers:
                    yield Knob(position, "owner", choices=(position, *peers, *peers))
                    yield Knob(position, "shift", choices=(0, 0, 0, 1, 2, 8))
                peers.append(position)

    def shapes(self, setting: Setting) -> tuple[list[Any], dict[int, int]]:
        """A `Memory` or the data's shape for each argument, and the cells of each buffer."""
        chosen, vscale = _by_aspect(setting), setting.get(VSCALE, 1)
        shapes: list[Any] = []
        cells: dict[int, int] = {}
        for position, type in enumerate(self.types):
            sizes = tuple(
                max(0, chosen[position, "extent", axis]) if size == DYNAMIC else size
                for axis, size in enumerate(static_shape(type, vscale))
            )
            inner = element_shape(type, vscale)
            if not isinstance(type, MemRefType):
                lanes = self.lanes if chosen.get((position, "per lane", 0)) else 1
                shapes.append((lanes, *sizes, *inner))
                continue
            gaps = [chosen.get((position, "gap", axis), 0) for axis in range(len(sizes))]
            reverse = bool(chosen.get((position, "column major", 0)))
            sizes, strides = fit_layout(type, layout_for(type), sizes, gaps, column_major=reverse)
            offset = chosen.get((position, "offset", 0), layout_for(type).offset)
            peer = chosen.get((position, "owner", 0), position)
            owner = position if peer == position else shapes[peer].owner
            memory = Memory(self.declared[position], owner, 0, offset, sizes, strides)
            shift = 0 if owner == position else chosen[position, "shift", 0]
            memory = replace(memory, base=shift + max(0, -memory.reach()[0]))
            cells[owner] = max(cells.get(owner, 0), memory.reach()[1] * prod(inner))
            shapes.append(memory)
        return shapes, cells

    def size(self, setting: Setting) -> int:
        """In bytes."""
        shapes, cells = self.shapes(setting)
        counts = (
            cells.get(i, 0) if isinstance(s, Memory) else prod(s) for i, s in enumerate(shapes)
        )
        return sum(n * kind.dtype.itemsize for n, kind in zip(counts, self.kinds, strict=True))

    def inputs(self, setting: Setting, filling: Filling) -> Inputs:
        shapes, cells = self.shapes(setting)

        def filled(position: int, count: int) -> Array:
            if position in self._lane_numbers:
                return np.arange(count)
            if position in filling.given:
                bits = np.array(filling.given[position], np.uint64)
                return np.resize(self.kinds[position].from_bits(bits), count)
            return np.resize(
                self._draw(position, min(count, numbers.PERIOD), setting, filling), count
            )

        arguments = tuple(
            shape
            if isinstance(shape, Memory)
            else Elements(self.declared[position], filled(position, prod(shape)).reshape(shape))
            for position, shape in enumerate(shapes)
        )
        return Inputs(
            arguments,
            {owner: filled(owner, count) for owner, count in cells.items()},
            setting.get(VSCALE),
            tuple(setting[knob] for knob in self.knobs if knob.aspect == "launch"),
            dict(self._globals(filling)) if setting.get(_STATE) else {},
            _answers(setting, filling, self.integers) if _MOST in setting else None,
        )

    def _globals(self, filling: Filling) -> Iterator[tuple[str, Elements]]:
        """Small whole numbers, which are the likeliest to be valid as counters and indices."""
        rng = np.random.default_rng([*filling.seed, len(self.types)])
        for name, type in self._state.items():
            kind, shape = kind_in(type), (1, *static_shape(type, 1), *element_shape(type, 1))
            count = min(prod(shape), numbers.PERIOD)
            if kind.is_float:
                data = numbers.floats(rng, kind, count, Flavour.WHOLE)
            else:
                data = _up_to(rng, kind, count, 0, 3)
            yield name, Elements(type, np.resize(data, shape))

    def _draw_floats(self, position: int, count: int, filling: Filling) -> Array:
        kind, is_chosen = self.kinds[position], filling.only in (None, position)
        if is_chosen and filling.value is not None:
            return numbers.uniform(kind, count, filling.value)
        rng = np.random.default_rng([*filling.seed, position + filling.variant * len(self.kinds)])
        flavour = filling.flavour if is_chosen else filling.rest
        return numbers.floats(rng, kind, count, flavour, self._floats, self._float_kinds)

    def _draw(self, position: int, count: int, setting: Setting, filling: Filling) -> Array:
        if (kind := self.kinds[position]).is_float:
            return self._draw_floats(position, count, filling)
        rng = np.random.default_rng([*filling.seed, position])
        knobs = {knob.aspect: knob for knob in self.knobs if knob.argument == position}
        if knob := knobs.get("value"):
            if count == 1 and self.types[position] == kind.type:
                return kind.from_bits(np.array([setting[knob] % 2**64], np.uint64))
            if knob.roles[:1] not in ((), (Role.DATA,)):
                return _up_to(rng, kind, count, int(knob.roles[0] is Role.STEP), setting[knob])
        span = setting[knobs["range"]] if "range" in knobs else _ANY
        if span == _ANY:
            return numbers.integers(rng, kind, count, self.integers)
        return _up_to(rng, kind, count, -3 if span == _SMALL else 1, 3)


def _answers(setting: Setting, filling: Filling, integers: Sequence[int]) -> Answers:
    least, most = sorted((setting[_LEAST], setting[_MOST]))
    flavour, extent = filling.flavour, max(0, setting.get(_ANSWERED_EXTENT, 0))
    return Answers(
        filling.seed, flavour, least, most, bool(setting[_WILD]), extent, tuple(integers)
    )


def _up_to(rng: Generator, kind: Kind, count: int, first: int, last: int) -> Array:
    last = max(-(2**63), min(last, 2**63 - 1))
    return kind.from_bits(rng.integers(min(first, last), max(first, last), count, endpoint=True))


def _by_aspect(setting: Setting) -> dict[tuple[int | None, str, int], int]:
    return {(knob.argument, knob.aspect, knob.axis): value for knob, value in setting.items()}


def _ranked(argument: SSAValue[Any]) -> Attribute:
    """An unranked argument is given the type that it is first cast to, or two dimensions."""
    type = held_as(argument.type)
    if not isinstance(type, UnrankedMemRefType | UnrankedTensorType):
        return type
    ranked = MemRefType if isinstance(type, UnrankedMemRefType) else TensorType
    for user in (use.operation for use in argument.uses):
        if user.name.endswith(".cast") and isinstance(user.results[0].type, ranked):
            return cast(Attribute, user.results[0].type)
    return ranked(type.element_type, [DYNAMIC, DYNAMIC])


def _launch_knobs(function: Any) -> Iterator[Knob]:
    """Small launches, mostly of whole waves, unless the function states its own."""
    wave = max(32, lanes_of(function))
    threads = (wave, wave, 2 * wave, 4 * wave, 1, 2, 4, 8, 16)
    usual: Any = [(1, 2, 3), (1, 1, 2), (1, 1, 2)], [threads, (1, 1, 2), (1, 1, 2)]
    known = function.known_grid_size, function.known_block_size
    for level, (choices, stated) in enumerate(zip(usual, known, strict=True)):
        for axis in range(3):
            allowed = choices[axis] if stated is None else (stated.get_values()[axis],)
            yield Knob(None, "launch", 3 * level + axis, allowed)
