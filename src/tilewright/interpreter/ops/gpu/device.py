"""What threads know and do inside a kernel."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.dialects import gpu
from tilewright.dialects.gpu.ids import GridIndexOp, IndexOp
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.kinds import BOOL
from tilewright.interpreter.core.machine import Machine, Printed
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.values import Value, index, of_threads, with_rank
from tilewright.interpreter.gpu import barriers, scheduler, waves

_SOURCE_LANES: dict[gpu.ShuffleMode, Callable[[Array, Array], Array]] = {
    gpu.ShuffleMode.XOR: np.bitwise_xor,
    gpu.ShuffleMode.UP: np.subtract,
    gpu.ShuffleMode.DOWN: np.add,
    gpu.ShuffleMode.IDX: lambda lane, offset: offset + 0 * lane,
}

# Flags, width and precision; a length, which Python does not take; and the conversion.
_CONVERSION = re.compile(r"(%[-+ #0]*\d{0,3}(?:\.\d{0,3})?)[hlzjt]*(.?)", re.DOTALL)


def grid_numbers(m: Machine, name: str) -> tuple[Any, ...]:
    """x, y and z of `gpu.<name>`."""
    group = m.workgroup
    found = waves.coordinates(m.fiber.first_thread + np.arange(m.threads), group.block)
    thread = tuple(ids if size > 1 else 0 for ids, size in zip(found, group.block, strict=True))
    triples = zip(group.block_id, group.block, thread, strict=True)
    return {
        "thread_id": thread,
        "block_id": group.block_id,
        "block_dim": group.block,
        "grid_dim": group.grid,
        "global_id": tuple(block * size + id for block, size, id in triples),
    }[name]


def _within_bound(m: Machine, op: IndexOp, number: Any) -> Value:
    value = index(number)
    if op.upper_bound is not None:
        largest = op.upper_bound.value.data - op.name.endswith("_id")
        if m.any(value.data > largest):
            raise Undefined(f"this reaches {value.data.max()}, against its upper_bound")
    return value


@means("gpu.thread_id", "gpu.block_id", "gpu.block_dim", "gpu.grid_dim", "gpu.global_id")
def grid_index(m: Machine, op: GridIndexOp) -> Value:
    numbers = grid_numbers(m, op.name.removeprefix("gpu."))
    return _within_bound(m, op, numbers["xyz".index(op.dimension.data)])


@means("gpu.lane_id", "gpu.subgroup_id", "gpu.subgroup_size", "gpu.num_subgroups")
def wave_index(m: Machine, op: IndexOp) -> Value:
    size = waves.wave_size(m)
    wave, lane = np.divmod(m.fiber.first_thread + np.arange(m.threads), size)
    numbers = {"lane_id": lane, "subgroup_id": wave, "subgroup_size": size}
    return _within_bound(m, op, numbers.get(op.name.removeprefix("gpu."), m.workgroup.clocks.waves))


@means("gpu.barrier")
def barrier(m: Machine, op: Any) -> None:
    if m.active is not None and not m.active.all():
        raise Undefined("only some threads of the workgroup reach this barrier")
    everyone = m.workgroup.clocks.waves
    scheduler.block(m, barriers.arrive(m, 0, everyone, np.array(m.waves), at_one_op=True))
    is_repeated = op.prev_op is not None and op.prev_op.name == op.name
    m.barriers += m.threads > 1 and not is_repeated and not m.fiber.first_thread


@means("gpu.dynamic_shared_memory")
def dynamic_shared_memory(m: Machine, op: gpu.DynamicSharedMemoryOp) -> View:
    if m.workgroup.dynamic_memory is None:
        raise Unsupported("only a launch says how large the dynamic shared memory is")
    return m.workgroup.dynamic_memory


@means("gpu.shuffle")
def shuffle(m: Machine, op: gpu.ShuffleOp) -> list[Value]:
    threads, size = np.arange(m.threads), waves.wave_size(m)
    lane, width = threads % size, m.known(op.width, "a width")
    for wave in range(-(-m.threads // size)) if len(width) > 1 else ():
        if m.any(threads // size == wave):
            with m.only(threads // size == wave):
                m.uniform(width, "a shuffle's width")
    source = _SOURCE_LANES[op.mode.data](lane, m.known(op.offset, "a lane").astype(np.int64))
    valid = (lane < width) & (source >= 0) & (source < np.minimum(width, size))
    wanted = threads - lane + source
    picked = np.where(valid & (wanted < m.threads), wanted, threads)
    if m.any(valid & ((picked != wanted) | (False if m.active is None else ~m.active[picked]))):
        raise Undefined("this reads a lane that does not take part")
    moved = of_threads(m[op.value], picked)
    unread = with_rank(~valid, moved.data.ndim)
    return [m.poisoned(moved, unread, "a lane outside the shuffle's width"), Value(valid, BOOL)]


@means("gpu.printf")
def printf(m: Machine, op: gpu.PrintfOp) -> None:
    values = m.values(op.args)
    for value in values:
        m.require_defined(value, "the output")
    start, *rest = _CONVERSION.split(op.format.data)
    for thread in m.active_threads():
        m.spend()
        remaining = iter(values)
        m.printed.append(start)
        for flags, conversion, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            if conversion == "%":
                m.printed.append("%" + text)
            elif (value := next(remaining, None)) is None:
                raise Undefined("the format needs more arguments")
            else:
                m.printed += [_converted(value, thread, flags, conversion), text]


def _converted(value: Value, thread: Any, flags: str, conversion: str) -> Printed:
    kind = value.kind
    if not conversion or conversion not in ("eEfFgG" if kind.is_float else "diuxXoc"):
        raise Unsupported(f"cannot print {kind.type} with {flags}{conversion}")

    def spell(data: Array) -> str:
        if kind.is_float:
            return (flags + conversion) % float(data)
        is_signed = conversion in "di" and kind.bits > 1
        number = int((kind.signed if is_signed else kind.to_bits)(np.atleast_1d(data))[0])
        return (flags + conversion) % (number % 256 if conversion == "c" else number)

    return Printed(of_threads(value, np.array([thread])), spell)
