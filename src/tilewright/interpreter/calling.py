"""Running one function on values that come from outside."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from xdsl.ir import Operation

from tilewright.dialects.func import FuncOp
from tilewright.interpreter.core.faults import Fault, RunError
from tilewright.interpreter.core.machine import MAX_DEPTH, Machine
from tilewright.interpreter.gpu.waves import as_one_wave, lanes_of
from tilewright.ir.limits import room_for_ir

_FRAMES_PER_REGION = 8


@contextmanager
def located_at(op: Operation) -> Iterator[None]:
    """For work outside the machine's loop: a fault becomes a `RunError` at this op."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Fault as fault:
        raise RunError(op, fault) from None


@contextmanager
def entering(function: Operation) -> Iterator[None]:
    """What a run needs around it: room on Python's stack, and a place for its faults."""
    with room_for_ir(), located_at(function):
        sys.setrecursionlimit(sys.getrecursionlimit() + _FRAMES_PER_REGION * MAX_DEPTH)
        yield


def call_function(m: Machine, function: FuncOp, arguments: Sequence[Any]) -> list[Any]:
    """The results may still hold undefined elements. Raises `RunError`."""
    with entering(function), as_one_wave(m, lanes_of(function)):
        return m.call(function.body, arguments)
