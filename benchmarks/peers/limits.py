"""What one core can do at most: loops that only multiply and add, or only read."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from tilewright.formats.arrays import CACHE_LINE, allocate
from tilewright.formats.dtypes import U8
from tilewright.runtime.loader import LoadedObject
from tilewright.targets.cpu.host import host
from tilewright.targets.cpu.vector_units import best_unit

_FMA_STEPS = 200_000
_STREAMS = 4  # one alone leaves the prefetchers idle


def multiplying() -> tuple[Callable[[], object], int]:
    """A call, and how many f32 operations it does."""
    schedule = best_unit(host().machine).schedule
    lanes, chains = schedule.lanes, schedule.registers * 3 // 4
    type = f"<{lanes} x float>"
    step = f"""%next# = call {type} @llvm.fmuladd.v{lanes}f32(
        {type} %sum#, {type} splat (float 0.5), {type} splat (float 1.0))"""
    return _loop(
        type, step, chains, CACHE_LINE * chains, _FMA_STEPS
    ), 2 * lanes * chains * _FMA_STEPS


def reading(size: int) -> Callable[[], object]:
    """A call that reads this many bytes, from whichever cache holds them."""
    type = f"<{CACHE_LINE // 8} x i64>"
    step = f"""%start# = mul i64 %steps, #
        %line# = add i64 %start#, %step
        %at# = getelementptr {type}, ptr %memory, i64 %line#
        %read# = load {type}, ptr %at#
        %next# = xor {type} %sum#, %read#"""
    steps = -(-size // (_STREAMS * CACHE_LINE))
    return _loop(type, step, _STREAMS, steps * _STREAMS * CACHE_LINE, steps)


def _loop(type: str, step: str, chains: int, size: int, steps: int) -> Callable[[], object]:
    memory = allocate((size,), U8)
    memory[:] = np.uint8(0x3F)  # pages that were never written are all the same page
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(
        _compiled(type, step, chains).entry_address
    )
    return lambda: function(memory.ctypes.data, steps)


@cache
def _compiled(type: str, step: str, chains: int) -> LoadedObject:
    """For each chain #, `step` makes %next# from %sum#. Each starts and ends in the memory."""

    def each(text: str) -> str:
        return "\n".join(text.replace("#", str(chain)) for chain in range(chains))

    ir = f"""
        define void @loop(ptr %memory, i64 %steps) nounwind {{
        start:
          {each(f"%home# = getelementptr {type}, ptr %memory, i64 #")}
          {each(f"%first# = load {type}, ptr %home#")}
          br label %again
        again:
          %step = phi i64 [0, %start], [%following, %again]
          {each(f"%sum# = phi {type} [%first#, %start], [%next#, %again]")}
          {each(step)}
          %following = add i64 %step, 1
          %is_done = icmp eq i64 %following, %steps
          br i1 %is_done, label %end, label %again
        end:
          {each(f"store {type} %next#, ptr %home#")}
          ret void
        }}"""
    machine = host().machine
    return LoadedObject(machine.object(machine.with_header(ir)), "loop", None)
