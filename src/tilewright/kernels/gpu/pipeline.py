"""The copy pipeline: what the loop nest asks of whatever brings stages into shared memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

from xdsl.dialects.builtin import i32

from tilewright.builder import Builder, Index, Value
from tilewright.builder.hopper import HopperBuilder
from tilewright.ir import types
from tilewright.kernels.gpu.planes import Ring
from tilewright.kernels.gpu.schedule import Copies, Schedule

Corner = tuple[Value, Value]  # the first row and column of a tile of y

# Consecutive tiles go down this many of y and then across, to share x and w in the L2 cache.
_BAND = 8


def tile_position(b: Builder, number: Value, down: Value, across: Value) -> tuple[Value, Value]:
    """The row and column of this tile among all. GPUs divide far more cheaply in 32 bits."""
    number, down, across = (each.cast("index_cast", i32) for each in (number, down, across))
    in_band = across * _BAND
    top, place = number // in_band * _BAND, number % in_band
    height = b.min(down - top, _BAND)
    row, column = top + place % height, place // height
    return row.cast("index_castui", types.INDEX), column.cast("index_castui", types.INDEX)


class Block:
    """What all parts of one entry share."""

    def __init__(
        self,
        b: HopperBuilder,
        schedule: Schedule,
        arguments: Mapping[str, Value],
        sizes: Sequence[Value],  # m, n and k
        rings: Sequence[Sequence[Ring]],  # of x, and of w
    ) -> None:
        self.b, self.schedule, self.arguments = b, schedule, arguments
        self.sizes, self.rings = sizes, rings
        self.thread, waves, contract = b.thread_id(), schedule.waves, schedule.contract
        wave = self.thread // schedule.lanes
        self.wave = wave = b.first_lanes(wave) if schedule.copies is Copies.TMA else wave
        self.wave_rows = wave % waves.m * contract.m, wave // waves.m % waves.n * contract.n
        self.part = (wave // (waves.m * waves.n)).named("part")  # of K

    @property
    def lane(self) -> Value:
        return self.thread % self.schedule.lanes

    def tiles(self) -> tuple[Value, Value]:
        """Down y, and across it."""
        (m, n, _), tile = self.sizes, self.schedule.tile
        return self.b.ceil_div(m, tile.m), self.b.ceil_div(n, tile.n)

    def stages(self) -> Value:
        return self.b.ceil_div(self.sizes[2], self.schedule.tile.k)

    def enter_tile(self, number: Value) -> Corner:
        """Begin the tile with this number. `sizes`, `offset` and `writes` then hold for it."""
        (row, column), tile = tile_position(self.b, number, *self.tiles()), self.schedule.tile
        return (row * tile.m).named("first_row"), (column * tile.n).named("first_column")

    def offset(self, buffer: str) -> Index:
        """The element of this argument at which the block's operand starts."""
        return 0

    def writes(self, row: Value) -> list[Value]:
        """The conditions under which a row of its tile, within y, is this block's to write."""
        return []

    def slot(self, stage: Value) -> Value:
        slot = stage.cast("index_cast", i32) % self.schedule.stages
        return slot.cast("index_castui", types.INDEX).named("slot")


class Pipeline(ABC):
    """Its methods write IR, in the order in which they stand here."""

    def __init__(self, block: Block) -> None:
        self.block = block

    @abstractmethod
    def for_each_tile(self, multiply: Callable[[Corner], None]) -> None:
        """Of this block, in the threads that multiply."""

    def start(self) -> list[Value]:
        """Before a tile's first stage. Gives what the loop over stages is to carry."""
        return []

    @abstractmethod
    def acquire(self, stage: Value, carried: Sequence[Value]) -> Value:
        """Wait until a stage can be read, and give its slot in the rings."""

    def overlap(self, stage: Value, step: Value) -> None:  # noqa: B027 (most have nothing to do)
        """Between a step's reads and its product."""

    def release(self, stage: Value, slot: Value) -> list[Value]:
        """After a stage's last product. Gives what the loop carries on."""
        return []

    def finish(self) -> None:  # noqa: B027
        """After a tile's last stage."""
