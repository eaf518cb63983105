"""Branches and loops on which threads may disagree."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np
from xdsl.ir import Region

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.kinds import INDEX, Kind
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.values import Value, index, where


@singledispatch
def run_cases(m: Machine, cases: Sequence[tuple[Array, Region]]) -> list[Any]:
    """Run each region for the threads that choose it. Every thread chooses one."""
    results: list[Any] | None = None
    for lanes, region in cases:
        if len(lanes) == 1:
            if lanes[0] and region.first_block is not None:
                return m.run(region)
        elif region.first_block is not None and m.any(lanes):
            with m.only(lanes):
                yielded = m.run(region)
            results = yielded if results is None else joined(lanes, yielded, results)
    return results or []


@singledispatch
def run_loop(
    m: Machine, body: Region, kind: Kind, bounds: tuple[Array, Array, Array], carried: list[Any]
) -> list[Any]:
    """Count from start to stop by a positive step. The bounds are int64 or uint64."""
    counter, stop, step = bounds
    if m.lockstep and not carried and m.lockstep.run(m, body, kind, [bounds]):
        return carried
    if len(counter) == len(stop) == len(step) == 1:
        for number in range(counter.item(), stop.item(), max(step.item(), 1)):
            data = kind.from_bits(np.array([number], counter.dtype))
            carried = m.run(body, [Value(data, kind), *carried])
        return carried
    running = counter < stop
    while m.any(running):
        with m.only(running):
            yielded = m.run(body, [Value(kind.from_bits(counter), kind), *carried])
        carried = joined(running, yielded, carried)
        m.spend(steps=HEAVY)
        following = counter + step
        running, counter = running & (counter < following) & (following < stop), following
    return carried


def ran_in_lockstep(m: Machine, body: Region, ranges: Sequence[range]) -> bool:
    """Whether a parallel loop without results has been run that way."""
    m.chose_an_order = True
    axes = [(np.array([r.start]), np.array([r.stop]), np.array([r.step])) for r in ranges]
    return bool(m.lockstep and ranges and m.lockstep.run(m, body, INDEX, axes))


def points(m: Machine, ranges: Sequence[range]) -> Iterator[list[Value]]:
    """The iterations of a parallel loop, in row-major order or its reverse."""
    m.chose_an_order = True
    return _points([each[::-1] for each in ranges] if m.options.backwards else ranges)


def _points(ranges: Sequence[range]) -> Iterator[list[Value]]:
    """Lazy, where `itertools.product` would first turn each range into a list."""
    if not ranges:
        yield []
    elif all(ranges):
        yield from ([index(i), *rest] for i in ranges[0] for rest in _points(ranges[1:]))


def joined(lanes: Array, chosen: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """`chosen` for the threads in `lanes`, and `others` for the rest."""
    if lanes.all():
        return list(chosen)
    return [_join(lanes, *pair) for pair in zip(chosen, others, strict=True)]


def _join(lanes: Array, chosen: Any, other: Any) -> Any:
    if chosen is other:
        return chosen
    if isinstance(chosen, Value) and chosen.shape == other.shape:
        return where(lanes, chosen, other)
    if not isinstance(chosen, View) or chosen.buffer is not other.buffer:
        raise Unsupported("threads end up with different buffers or shapes in one value")

    def pick(first: Sequence[Array], second: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(np.where(lanes, a, b) for a, b in zip(first, second, strict=True))

    offset, base = pick((chosen.offset, chosen.base), (other.offset, other.base))
    sizes, strides = pick(chosen.sizes, other.sizes), pick(chosen.strides, other.strides)
    return replace(chosen, offset=offset, base=base, sizes=sizes, strides=strides)
