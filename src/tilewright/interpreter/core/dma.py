"""Copies that start at one op and have arrived once another has waited for their tag."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.dialects.memref.dma import DmaOp
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.memory import View

Place = tuple[View, Sequence[Array]]


def perform(m: Machine, op: DmaOp, mapped: Callable[[Any, list[Array]], Sequence[Array]]) -> None:
    """`mapped` takes a place's indices through its map."""
    parts, numbers = m.once(op, op.parts)
    places = [(m[memref], mapped(map, m.indices(at))) for memref, at, map in parts]
    if len(places) > 1:
        _start(m, places, numbers, op.spaces())
        return
    arrivals = _waiting(m, places[0])
    while arrivals:
        arrivals.pop(0)()


def _start(
    m: Machine, places: Sequence[Place], numbers: Sequence[Any], spaces: Sequence[int]
) -> None:
    """From a source to a target under a tag. The numbers are a count, or also a stride and a run.

    Strides are on the side of the slower memory, which has the lower number.
    """
    count, *strided = (m.uniform(m.known(each, "a size"), "a size") for each in numbers)
    stride, run = strided or (1, 1)
    if count < 0 or run < 1:
        raise Undefined("the number of elements is negative, or that in a stride is not positive")
    if strided and spaces[0] == spaces[1]:
        raise Unsupported(
            "a strided copy within one memory space does not say which side has strides"
        )
    m.check_size(count)
    m.spend(2 * HEAVY * count)
    dense = np.arange(count)[None]
    spread = dense // run * stride + dense % run
    steps = (spread, dense) if spaces[0] < spaces[1] else (dense, spread)
    for view, indices in places if count else ():
        view.check(indices, m.wanted())
    (source, _), (target, _), tag = places
    read, written = (
        v.positions(at)[:, None] + s for (v, at), s in zip(places, steps, strict=False)
    )
    value = source.read(read, m.wanted())
    target.write(
        written, m.undefined(m.op, "a copy in flight", value.kind, value.shape), m.wanted()
    )
    _waiting(m, tag).append(lambda: target.write(written, value, m.wanted()))


def _waiting(m: Machine, tag: Place) -> list[Callable[[], None]]:
    view, indices = tag
    position = m.uniform(view.base + view.positions(indices), "a tag")
    return m.workgroup.shared((view.buffer, position), list)
