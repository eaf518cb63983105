"""Where the running threads are in their grid, and what their workgroup shares."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, TypeVar

from xdsl.ir import Operation

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.clocks import Clocks
from tilewright.interpreter.core.memory import Buffer, View
from tilewright.isa.nvidia.mma_sync import LANES

T = TypeVar("T")
Triple = tuple[int, ...]  # x, y, z


@dataclass(eq=False)
class Copy:
    """An asynchronous copy. The arrays are [threads]."""

    arrive: Callable[[Array], None]
    pending: Array
    group: Array | int


@dataclass(frozen=True, eq=False)
class Wait:
    op: Operation
    waves: Array
    is_over: Callable[[], bool]
    describe: Callable[[], str]  # what the waves wait for
    is_poll: bool = False  # then they also go on when no others can


@dataclass(eq=False)
class Fiber:
    """Consecutive waves that run in lockstep: the whole workgroup, unless its waves wait apart."""

    first_thread: int = 0
    pause: Callable[[Wait], None] | None = None  # lets the other fibers run, if there are any
    copies: list[Copy] = field(default_factory=list)  # that are in flight
    closed_groups: Array | int = 0  # of copies, by each thread


@dataclass(eq=False)
class Workgroup:
    grid: Triple = (1, 1, 1)
    block: Triple = (1, 1, 1)
    block_id: Triple = (0, 0, 0)
    wave_size: int = LANES
    dynamic_memory: View | None = None
    window: dict[Buffer, range] = field(default_factory=dict)  # the addresses of its memory
    _shared: dict[Hashable, Any] = field(default_factory=dict)

    @cached_property
    def threads(self) -> int:
        return prod(self.block)

    @cached_property
    def clocks(self) -> Clocks:
        return Clocks(-(-self.threads // self.wave_size))

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """An object of the whole workgroup, such as a barrier. The first thread to ask makes it."""
        if key not in self._shared:
            self._shared[key] = make()
        found: T = self._shared[key]
        return found
