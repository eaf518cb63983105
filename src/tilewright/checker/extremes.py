"""Inputs that chance would miss: sizes past the programs' constants, and all of a small domain."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import prod

import numpy as np
from xdsl.dialects.builtin import IntegerType, MemRefType, TensorType

from tilewright.checker.functions import Function, reachable_ops
from tilewright.checker.inputs import Elements, Inputs, Memory, static_shape
from tilewright.checker.numbers import Flavour
from tilewright.checker.search import Search, Trial
from tilewright.checker.space import Filling, Knob, Space
from tilewright.checker.uses import Role, constants, landmarks
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.lockstep import runs_in_lanes
from tilewright.ir import types

_LARGEST_SIZE = 1 << 24
_GROWTH = 16  # from one size to the next, which tells what the one after it would cost
_SMALL_BITS, _JOINT_BITS = 8, 16
_NARROWING = ("arith.index_cast", "arith.trunci", "index.cast")  # how their names start


class LargeSizes:
    """Grows a trial's sizes: in the smallest groups that stay valid, and together."""

    def __init__(self, search: Search, base: Trial, after: Function, max_steps: int) -> None:
        self.search, self.base = search, base
        self.sizes = [knob for knob in base.setting if Role.SIZE in knob.roles]
        held = [_numbers_of(each) for each in (search.version.function, after)]
        self.goal = max(held[0] | held[1], default=0)
        # A constant that the pass has brought in, or dropped, is worth more.
        self.max_steps = max_steps // (8 if self.goal in held[0] & held[1] else 2)
        self._reached: dict[Knob, int] = {}  # by the first of each group

    def trials(self) -> Iterator[Trial]:
        if not self.sizes or self.goal < min(self.base.setting[knob] for knob in self.sizes):
            return
        groups: list[list[Knob]] = []
        for knob in self.sizes:
            if not any(knob in group for group in groups) and (group := self._group_of(knob)):
                groups.append(group)
                self._reached[knob] = self.base.setting[knob]
        for knob, group in zip(list(self._reached), groups, strict=True):
            for trial in self._grown(group):
                yield trial
                self._reached[knob] = trial.setting[knob]
        if self.sizes not in groups:
            yield from self._grown(self.sizes)

    def shortfall(self) -> str:
        """For the report, if some size was not taken past the largest constant."""
        least = min(self._reached.values(), default=self.goal + 1)
        return f"a size went only to {least}, and not past {self.goal}" * (least <= self.goal)

    def _with(self, group: Sequence[Knob], more: int) -> dict[Knob, int]:
        return {knob: value + more * (knob in group) for knob, value in self.base.setting.items()}

    def _group_of(self, knob: Knob) -> list[Knob] | None:
        """The sizes that have to grow with this one."""

        def is_valid(group: Sequence[Knob]) -> bool:
            more = max(self.base.setting[each] for each in self.sizes) + 1
            trial = self.search.within(self._with(group, more), self.base.filling, self.max_steps)
            return trial is not None

        if is_valid([knob]):
            return [knob]
        group = self.sizes
        if len(group) == 1 or not is_valid(group):
            return None
        for other in self.sizes:
            fewer = [each for each in group if each != other]
            if other != knob and len(fewer) > 1 and is_valid(fewer):
                group = fewer
        return group

    def _grown(self, group: Sequence[Knob]) -> Iterator[Trial]:
        least = min(self.base.setting[knob] for knob in group)
        rungs = [2 * self.goal + 3, self.goal + 1]
        while rungs[-1] > 2 * _GROWTH:
            rungs.append(rungs[-1] // _GROWTH + 1)
        last, added = self.base, 0  # the steps that the last growth has cost
        space = self.search.space
        for size in (size for size in reversed(rungs) if size > least):
            setting = self._with(group, size - least)
            longer = size / max(1, min(last.setting[knob] for knob in group))
            larger = space.size(setting) / max(1, space.size(last.setting))
            if added * max(longer, larger) > 4 * self.max_steps:
                return
            # Long sums of signs stay exact. Only the other numbers show a change of order.
            flavour = Flavour.GENERAL if size == rungs[0] else Flavour.SIGNS
            filling = replace(self.base.filling, flavour=flavour)
            if (trial := self.search.within(setting, filling, self.max_steps)) is None:
                return
            yield trial
            last, added = trial, trial.before.steps - last.before.steps


def _numbers_of(function: Function) -> set[int]:
    whole = (abs(n) for n in constants(function) if isinstance(n, int))
    # A size or a counter that is cast to a narrow type wraps around at the end of its range.
    cast = (op.results[0].type for op in reachable_ops(function) if op.name.startswith(_NARROWING))
    ends = (2**type.bitwidth for type in cast if isinstance(type, IntegerType))
    return {n for n in (*whole, *ends, *landmarks(function)) if n <= _LARGEST_SIZE}


def each_small_value(space: Space, base: Trial) -> Iterator[Filling]:
    """Every value of each narrow type that an argument holds, while the others vary by chance."""
    shapes, cells = space.shapes(base.setting)
    for position, (kind, shape) in enumerate(zip(space.kinds, shapes, strict=True)):
        count = cells.get(position, 0) if isinstance(shape, Memory) else prod(shape)
        if 1 < kind.bits <= _SMALL_BITS and count:
            values = np.random.default_rng(base.filling.seed).permutation(2**kind.bits).tolist()
            for start in range(0, len(values), count):
                given = {position: values[start : start + count]}
                yield Filling((*base.filling.seed, start), Flavour.WHOLE, given=given)


class Domain:
    """All the inputs of a function whose arguments have few bits between them, one in each lane."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.shapes = [static_shape(type, 1) for type in space.types]
        self.bits = [prod(s) * kind.bits for s, kind in zip(self.shapes, space.kinds, strict=True)]

    def is_small(self, *functions: Function) -> bool:
        is_plain = not any(
            isinstance(type, MemRefType | TensorType) or types.is_scalable(type)
            for type in self.space.types
        )
        ops = (op for function in functions for op in reachable_ops(function))
        return (
            is_plain
            and 0 < sum(self.bits) <= _JOINT_BITS
            and all(knob.argument is not None for knob in self.space.knobs)
            and all(runs_in_lanes(op) or op.name in ("func.return", "func.call") for op in ops)
        )

    def search(self, may_differ: Callable[[Inputs, int], bool]) -> Iterator[Filling]:
        """The inputs that are left after halving each range of them that `may_differ`."""
        pending = [range(2 ** sum(self.bits))]
        while pending:
            codes = pending.pop()
            if not may_differ(self._inputs(np.array(codes, np.uint64)), len(codes)):
                continue
            if len(codes) > 1:
                pending += codes[len(codes) // 2 :], codes[: len(codes) // 2]
            else:
                fields = self._fields(np.array(codes, np.uint64))
                given = {position: bits.ravel().tolist() for position, bits in enumerate(fields)}
                yield Filling((codes[0],), Flavour.WHOLE, given=given)

    def _fields(self, codes: Array) -> Iterator[Array]:
        """The last argument takes the highest bits: if it is a divisor, its zeros are one range."""
        for shape, kind in zip(self.shapes, self.space.kinds, strict=True):
            shifts = kind.bits * np.arange(prod(shape), dtype=np.uint64)
            yield (codes[:, None] >> shifts & 2**kind.bits - 1).reshape(-1, *shape)
            codes = codes >> kind.bits * prod(shape)

    def _inputs(self, codes: Array) -> Inputs:
        parts = zip(self.space.declared, self.space.kinds, self._fields(codes), strict=True)
        return Inputs(tuple(Elements(type, kind.from_bits(bits)) for type, kind, bits in parts), {})
