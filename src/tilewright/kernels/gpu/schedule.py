"""What a GPU target chooses about its kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from math import prod
from typing import NamedTuple

from tilewright.formats.tiles import Packing
from tilewright.isa.nvidia.mma_sync import LANES
from tilewright.runtime.signature import Linear


class Sizes(NamedTuple):
    m: int
    n: int
    k: int


class Copies(Enum):
    """How stages reach shared memory."""

    REGISTERS = auto()
    CP_ASYNC = auto()
    TMA = auto()  # the waves are then warpgroups, beside a producer that only copies


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A block computes a tile of y. It walks along K a stage at a time, in `steps` contracts."""

    contract: Sizes  # of one wave, in one step
    waves: Sizes  # in a block; those along k each sum a part of every stage
    steps: int
    stages: int  # in shared memory at once, at least 2
    lanes: int
    copies: Copies
    max_m: int | None = None  # the most rows of x for which it is chosen
    weights_first: bool = False  # whether w is the instruction's A, and x its B
    row_padding: int = 16  # bytes after each unpacked row of a stage, against bank conflicts
    sum_padding: int = 8  # elements after each row of sums, a multiple of 4
    slabs: int = 1  # with TMA, the pieces in which a wave's sums leave
    blocks: int = 1  # that a multiprocessor is to hold; with TMA, they take tile after tile
    trades_registers: bool = False  # with TMA, whether the producer gives its own to the others

    @property
    def multiplying_threads(self) -> int:
        return self.lanes * prod(self.waves)

    @property
    def threads(self) -> int:
        """TMA's producer is one warp, but registers change hands between whole warpgroups."""
        producers = self.lanes if self.trades_registers else LANES
        return self.multiplying_threads + producers * (self.copies is Copies.TMA)

    @property
    def suffix(self) -> str:
        """Of its entry's name."""
        return "_tma" * (self.copies is Copies.TMA) + f"_m{self.max_m}" * (self.max_m is not None)

    @property
    def tile(self) -> Sizes:
        """Of a block, in one stage."""
        m, n, k = (size * count for size, count in zip(self.contract, self.waves, strict=True))
        return Sizes(m, n, k * self.steps)


@dataclass(frozen=True)
class Plan:
    """The schedules of one kernel, which all read the same buffers."""

    schedules: Sequence[Schedule]  # the first that applies is taken; the last always does
    w_packing: Packing | None = None  # if the format is tiled
    x_packing: Packing | None = None

    @property
    def row_multiple(self) -> int:
        """Of the first row of any tile, since a packed x is read in whole tiles of its own."""
        return 1 if self.x_packing is None else self.x_packing.elements.shape[0]

    def entries(self, spec: Linear) -> dict[str, Schedule]:
        """By name. The last is the kernel's own, and is right for any sizes that it takes."""
        schedules = list(self.schedules)
        if spec.shape is not None:  # the best with TMA, which may not apply, and the best without
            fitting = [s for s in schedules if s.max_m is None or spec.shape[0] <= s.max_m]
            general = next(s for s in fitting if s.copies is not Copies.TMA)
            schedules = [general] if fitting[0] is general else [fitting[0], general]
        return {spec.name + s.suffix: s for s in schedules[:-1]} | {spec.name: schedules[-1]}
