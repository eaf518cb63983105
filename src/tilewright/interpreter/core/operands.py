"""Sizes, offsets and strides, which an op gives partly as attributes and partly as operands."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.faults import Undefined
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.values import Value, index

Numbers = tuple[Array, ...]  # each is int64 [lanes]


def static(op: Operation, name: str) -> tuple[int, ...]:
    return tuple(cast(Any, op.properties[name]).get_values())


def mixed(m: Machine, stated: Sequence[int], operands: Iterator[SSAValue[Any]]) -> Numbers:
    """Each dynamic entry takes the next operand."""
    return tuple(
        m.known(next(operands), "a size, offset or stride")
        if number == DYNAMIC_INDEX
        else np.array([number], np.int64)
        for number in stated
    )


def box(m: Machine, op: Operation, first: int = 1) -> tuple[Numbers, Numbers, Numbers]:
    """The offsets, sizes and strides of a slice, whose operands start at `first`."""
    operands = iter(op.operands[first:])
    offsets, sizes, strides = (
        mixed(m, static(op, f"static_{name}"), operands) for name in ("offsets", "sizes", "strides")
    )
    require_sizes(m, sizes)
    return offsets, sizes, strides


@contextmanager
def sizes_checked() -> Iterator[None]:
    """Around an op's own check of its sizes, now that the dynamic ones are known."""
    try:
        yield
    except VerifyException as error:
        raise Undefined(str(error)) from None


def require_sizes(m: Machine, sizes: Numbers) -> None:
    if any(m.faults(size < 0) for size in sizes):
        raise Undefined("a size is negative")


def require_inside(m: Machine, slice: tuple[Numbers, Numbers, Numbers], whole: Numbers) -> None:
    for axis, (offset, size, stride, extent) in enumerate(zip(*slice, whole, strict=True)):
        last = offset + (size - 1.0) * stride  # as a float, it cannot wrap around
        outside = (np.minimum(offset, last) < 0) | (np.maximum(offset, last) >= extent)
        if m.faults(outside := outside & (size > 0)):
            lane = m.first(outside)
            at, count, step, length = (n[lane % len(n)] for n in (offset, size, stride, extent))
            raise Undefined(
                f"out of bounds: a slice of {count} from {at} by steps of {step},"
                f" in dimension {axis} of size {length}"
            )


def size_along(m: Machine, sizes: Numbers, dimension: SSAValue[Any]) -> Value:
    axis = m.known(dimension, "a dimension")
    if m.faults((axis < 0) | (axis >= len(sizes))):
        raise Undefined(f"out of bounds: there is no such dimension at rank {len(sizes)}")
    return index(sum(size * (axis == each) for each, size in enumerate(sizes)))


def groups(op: Operation) -> list[list[int]]:
    """The expanded dimensions that make up each collapsed one."""
    return [
        [axis.value.data for axis in group] for group in cast(Any, op.properties["reassociation"])
    ]
