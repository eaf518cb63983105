"""The copy pipelines in which every thread brings chunks of each stage. A block has one tile."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_

from xdsl.dialects.builtin import i32

from tilewright.builder import Index, Value
from tilewright.kernels.gpu.pipeline import Block, Corner, Pipeline
from tilewright.kernels.gpu.planes import Ring
from tilewright.runtime.gpu_signature import ALIGNMENT

_CHUNKS_AT_ONCE = 8  # 32 banks of 4 bytes serve this many threads' chunks together


class _ThreadPipeline(Pipeline):
    """One barrier to a stage: after it, the slot of the stage before can be filled again."""

    def for_each_tile(self, multiply: Callable[[Corner], None]) -> None:
        block = self.block
        corner = block.enter_tile(block.b.block_id())
        self._copiers = [
            _Copier(block, ring, rows, first)
            for rings, rows, first in zip(block.rings, block.sizes, corner, strict=False)
            for ring in rings
        ]
        multiply(corner)

    def acquire(self, stage: Value, carried: Sequence[Value]) -> Value:
        slot = self.block.slot(stage)
        self._complete(slot, carried)
        self.block.b.barrier()
        for copier in self._copiers:
            copier.copy_misaligned(stage, slot)
        return slot

    def finish(self) -> None:
        self.block.b.barrier()

    @abstractmethod
    def _complete(self, slot: Value, carried: Sequence[Value]) -> None:
        """This thread's part of the stage."""


class CpAsyncPipeline(_ThreadPipeline):
    def start(self) -> list[Value]:
        b = self.block.b
        start = b.group_copies()
        with b.loop("stage", 0, self.block.schedule.stages - 1) as stage:
            b.group_copies(start)  # of the stage before
            self._copy(stage, stage, b.constant(0), 1)
        return []

    def overlap(self, stage: Value, step: Value) -> None:
        """A few in each step: all at once would hold up the loads that feed the first."""
        schedule = self.block.schedule
        ahead = stage + (schedule.stages - 1)
        self._copy(ahead, self.block.slot(ahead), step, schedule.steps)

    def finish(self) -> None:
        self.block.b.await_copies(0)
        super().finish()

    def _complete(self, slot: Value, carried: Sequence[Value]) -> None:
        self.block.b.await_copies(self.block.schedule.stages - 2)

    def _copy(self, stage: Value, slot: Value, step: Value, steps: int) -> None:
        for copier in self._copiers:
            count = -(-copier.rounds // steps)
            first = step * count
            for i in range(count):
                copier.copy_async(first + i, stage, slot, rounds=count * steps)


class RegisterPipeline(_ThreadPipeline):
    """Chunks are loaded before a stage's products, and stored only in the next turn.

    At the end of this one, LLVM would move the products behind the stores, and nothing would hide
    the loads' latency.
    """

    def start(self) -> list[Value]:
        return self._load(self.block.b.constant(0))

    def acquire(self, stage: Value, carried: Sequence[Value]) -> Value:
        slot = super().acquire(stage, carried)
        self._loaded = self._load(stage + 1)
        return slot

    def release(self, stage: Value, slot: Value) -> list[Value]:
        return self._loaded

    def _complete(self, slot: Value, carried: Sequence[Value]) -> None:
        for (copier, round), chunk in zip(self._rounds(), carried, strict=True):
            copier.store(round, slot, chunk)

    def _load(self, stage: Value) -> list[Value]:
        return [copier.load(round, stage) for copier, round in self._rounds()]

    def _rounds(self) -> list[tuple["_Copier", int]]:
        return [(copier, round) for copier in self._copiers for round in range(copier.rounds)]


@dataclass(frozen=True)
class _Chunk:
    """16 bytes that one thread moves."""

    source_at: list[Value]
    target_at: list[Value]
    is_inside: Value  # of the buffer; otherwise it is zeros
    exists: list[Value]  # conditions, where the threads do not divide a stage


class _Copier:
    """Fills the ring of one plane. Whatever lies past the buffer's edges arrives as zeros."""

    def __init__(self, block: Block, ring: Ring, rows: Value, first_row: Value) -> None:
        b, plane = block.b, ring.plane
        self._b, self._shared = b, ring.memory
        self._thread, self._threads = block.thread, block.schedule.threads
        self._height, self._width = plane.shape(plane.rows, plane.depth)
        self._chunk = ALIGNMENT // plane.cell.itemsize
        self._chunks = self._height * self._width // self._chunk
        self._is_reordered = plane.padding > 0 and self._width < _CHUNKS_AT_ONCE * self._chunk
        self.rounds = -(-self._chunks // self._threads)  # of a chunk for each thread, in a stage

        self._first_row, self._rows = first_row // plane.panel, b.ceil_div(rows, plane.panel)
        self._columns = self._wide_columns = b.ceil_div(block.sizes[2], plane.span) * plane.cells
        self._buffer, self._offset = block.arguments[plane.name], block.offset(plane.name)
        self._is_misaligned = None
        if plane.cells % self._chunk:
            # If rows start between two chunks, wide copies see no columns: see `copy_misaligned`.
            self._is_misaligned = self._columns % self._chunk > 0
            self._wide_columns = b.select(self._is_misaligned, b.constant(0), self._columns)

    def copy_async(self, round: Index, stage: Value, slot: Value, *, rounds: int) -> None:
        """`round` is below `rounds`, which may be more than a stage has."""
        chunk = self._locate(round, stage, slot, rounds)
        with self._b.when(*chunk.exists):
            self._b.copy_async(
                self._buffer, chunk.source_at, self._shared, chunk.target_at, chunk.is_inside
            )

    def load(self, round: int, stage: Value) -> Value:
        """A chunk, into registers."""
        b, chunk = self._b, self._locate(round, stage, stage, round + 1)
        zeros = b.zeros(self._shared.element, self._chunk)
        return b.choose(
            reduce(and_, chunk.exists, chunk.is_inside),
            zeros.type,
            lambda: b.load(self._buffer, chunk.source_at, self._chunk, alignment=ALIGNMENT),
            lambda: zeros,
        )

    def store(self, round: int, slot: Value, value: Value) -> None:
        """What `load` gave."""
        chunk = self._locate(round, slot, slot, round + 1)
        with self._b.when(*chunk.exists):
            self._b.store(value, self._shared, chunk.target_at, alignment=ALIGNMENT)

    def copy_misaligned(self, stage: Value, slot: Value) -> None:
        """If rows are misaligned, fill a stage that has arrived as zeros, a cell at a time."""
        if self._is_misaligned is None:
            return
        b = self._b
        with b.when(self._is_misaligned):
            with b.loop("cell", self._thread, self._height * self._width, self._threads) as cell:
                row, column = cell // self._width, cell % self._width
                at = [self._first_row + row, stage * self._width + column]
                with b.when(at[0] < self._rows, at[1] < self._columns):
                    value = b.load(self._buffer, [at[0] * self._columns + at[1] + self._offset])
                    b.store(value, self._shared, [slot, row, column])
            b.barrier()

    def _locate(self, round: Index, stage: Value, slot: Value, rounds: int) -> _Chunk:
        b, per_row = self._b, self._width // self._chunk
        number, below = self._thread, b.constant(0)
        if self._threads % (per_row * (_CHUNKS_AT_ONCE if self._is_reordered else 1)):
            number += round * self._threads
        else:  # the rounds share their column, and so most of their arithmetic
            below = b.operand(round * (self._threads // per_row))
        row, column = self._apart(number // per_row), number % per_row * self._chunk
        source_row, source_column = self._first_row + row, stage * self._width + column
        rows_left = b.min(self._rows - source_row, self._height).cast("index_cast", i32)
        rows_left = b.select(source_column < self._wide_columns, rows_left, 0)
        start = source_row * self._wide_columns + source_column + self._offset
        return _Chunk(
            [start + below * self._wide_columns],
            [slot, row + below, column],
            below.cast("index_cast", i32) < rows_left,
            [row + below < self._height] if rounds * self._threads > self._chunks else [],
        )

    def _apart(self, row: Value) -> Value:
        """Reorder short padded rows, so that those written together lie in different banks."""
        per_row = self._width // self._chunk
        if not self._is_reordered:
            return row
        together, within = _CHUNKS_AT_ONCE // per_row, row % _CHUNKS_AT_ONCE
        return row - within + within % together * per_row + within // together
