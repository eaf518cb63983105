"""The copy pipeline in which one thread has TMA copy stages, while the others only multiply.

Each slot of the rings has two mbarriers. `full` ends a phase when a stage has arrived, and `empty`
when every warp has read it. Blocks are persistent: the producer fetches the next tile's first
stages while the consumers store this one.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from math import prod

from xdsl.dialects.builtin import i32
from xdsl.ir import Attribute

from tilewright.builder import Value
from tilewright.dialects import nvgpu, nvvm
from tilewright.ir import types
from tilewright.isa.nvidia.mma_sync import LANES
from tilewright.kernels.gpu.pipeline import Block, Corner, Pipeline
from tilewright.kernels.gpu.planes import Plane
from tilewright.kernels.gpu.schedule import Schedule

_REGISTERS = 1 << 16  # of a multiprocessor
_PRODUCER_REGISTERS, _MOST_REGISTERS, _REGISTER_UNIT = 24, 248, 8  # for each thread


def tensor_map_arguments(planes: Iterable[Plane]) -> dict[str, Attribute]:
    return {
        _map_name(plane): nvgpu.TensorMapType.of(
            plane.map_box, types.from_dtype(plane.cell), plane.swizzle
        )
        for plane in planes
    }


def _map_name(plane: Plane) -> str:
    return f"{plane.name}_map"


class TmaPipeline(Pipeline):
    _earlier: Value  # the stages of this block's earlier tiles

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self._full = block.b.mbarriers(block.schedule.stages).named("full")
        self._empty = block.b.mbarriers(block.schedule.stages).named("empty")

    def for_each_tile(self, multiply: Callable[[Corner], None]) -> None:
        block, b, schedule = self.block, self.block.b, self.block.schedule
        is_producer = block.thread.equals(schedule.multiplying_threads)
        with b.when(is_producer):
            for ring in chain(*block.rings):
                b.prefetch_map(block.arguments[_map_name(ring.plane)])
            for slot in range(schedule.stages):
                b.init_mbarrier(self._full, slot, 1)
                b.init_mbarrier(self._empty, slot, schedule.multiplying_threads // LANES)
            b.op(nvvm.FenceMbarrierInitOp.name)
        b.barrier()

        def consume() -> None:
            if schedule.trades_registers:
                b.set_registers(nvvm.RegisterAction.INCREASE, _consumer_registers(schedule))
            with self._tiles() as corner:
                multiply(corner)

        def produce() -> None:
            if schedule.trades_registers:
                b.set_registers(nvvm.RegisterAction.DECREASE, _PRODUCER_REGISTERS)
            with b.when(is_producer), self._tiles() as corner:
                self._fetch_tile(corner)

        b.branch(block.wave < prod(schedule.waves), consume, produce)

    def acquire(self, stage: Value, carried: Sequence[Value]) -> Value:
        slot, lap = self._place(stage)
        self.block.b.await_phase(self._full, slot, lap)
        return slot

    def release(self, stage: Value, slot: Value) -> list[Value]:
        b = self.block.b
        # `wgmma` was waited for, but a load into registers may be in flight: scales are first used
        # after the arrival. Only this fence orders such a load before TMA's next write.
        if any(ring.plane.is_packed for ring in chain(*self.block.rings)):
            kind, space = nvvm.Proxy.ASYNC_SHARED, nvvm.SharedSpace.CTA
            fields: dict[str, Attribute]
            fields = {"kind": nvvm.ProxyAttr(kind), "space": nvvm.SharedSpaceAttr(space)}
            b.op(nvvm.FenceProxyOp.name, properties=fields)
        with b.when((self.block.thread % LANES).equals(0)):
            b.arrive(self._empty, slot)
        return []

    @contextmanager
    def _tiles(self) -> Iterator[Corner]:
        block, b = self.block, self.block.b
        (down, across), first, step = block.tiles(), b.block_id(), b.block_count()
        left, blocks = (n.cast("index_cast", i32) for n in (b.max(down * across - first, 0), step))
        turns = b.ceil_div(left, blocks).cast("index_castui", types.INDEX)
        with b.loop("turn", 0, turns) as turn:
            self._earlier = turn * block.stages()
            yield block.enter_tile(first + turn * step)

    def _place(self, stage: Value) -> tuple[Value, Value]:
        """A stage's slot, and how often the block has gone round the rings before it."""
        number = self._earlier + stage
        return self.block.slot(number), number.cast("index_cast", i32) // self.block.schedule.stages

    def _fetch_tile(self, corner: Corner) -> None:
        with self.block.b.loop("stage", 0, self.block.stages()) as stage:
            self._fetch(corner, stage)

    def _fetch(self, corner: Corner, stage: Value) -> None:
        block, b, (slot, lap) = self.block, self.block.b, self._place(stage)
        b.await_phase(self._empty, slot, lap + 1)  # the lap before, which a new mbarrier has ended
        bytes = sum(ring.plane.stage_bytes for ring in chain(*block.rings))
        b.arrive_expecting(self._full, slot, bytes)
        for rings, row in zip(block.rings, corner, strict=True):
            for ring in rings:
                plane, map = ring.plane, block.arguments[_map_name(ring.plane)]
                outer = self._outer_coordinates(plane)
                for box in range(plane.boxes):
                    at = *outer, row // plane.panel, (stage * plane.boxes + box) * plane.box[1]
                    b.load_box(map, at, ring.box(slot, box), self._full, slot)

    def _outer_coordinates(self, plane: Plane) -> list[Value]:
        """Those at which the tile's expert starts."""
        if not plane.outer_axes:
            return []
        start = self.block.b.operand(self.block.offset(plane.name)) * plane.cell.itemsize
        return [start // stride % size for size, stride in plane.outer_axes]


def _consumer_registers(schedule: Schedule) -> int:
    """All threads start with the same number, and the producer's give up most of theirs."""

    def allotted(registers: int) -> int:
        return min(registers - registers % _REGISTER_UNIT, _MOST_REGISTERS)

    initial = allotted(_REGISTERS // schedule.blocks // schedule.threads)
    spare = (initial - _PRODUCER_REGISTERS) * schedule.lanes
    return allotted(initial + spare // schedule.multiplying_threads)
