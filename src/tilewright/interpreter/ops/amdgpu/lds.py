"""Loads that go straight to workgroup memory, and hints for the scheduler."""

from typing import Any

import numpy as np

from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means_unverified
from tilewright.interpreter.core.values import with_rank
from tilewright.interpreter.gpu.waves import wave_size
from tilewright.interpreter.ops.vector.memory import block, write
from tilewright.ir import types


@means_unverified("amdgpu.gather_to_lds")
def gather(m: Machine, op: Any) -> None:
    """The lanes' parts land one after another, from where the first lane says."""
    source, *rest = m.values(op.operands)
    at, (target, *to) = rest[: len(source.sizes)], rest[len(source.sizes) :]
    moved = op.properties["transferType"]
    bits = types.element_count(moved) * types.bits_of(moved)
    if source.kind is not target.kind or bits not in (32, 128):
        raise Unsupported(f"the interpreter has no meaning for gather_to_lds of {moved}")
    shape, lane = (bits // source.kind.bits,), np.arange(m.threads) % wave_size(m)
    value = source.read(block(m, source, m.indices(at), shape), m.wanted())
    firsts = [each[(np.arange(m.threads) - lane) % len(each)] for each in m.indices(to)]
    write(m, target, block(m, target, firsts, shape) + with_rank(lane, 2) * shape[0], value)


@means_unverified("amdgpu.sched_barrier")
def hint(m: Machine, op: Any) -> None:
    return None
