"""Running many iterations of a loop at once, one in each lane.

This is speculation. The accesses to memory are logged, and if one iteration touches a cell that
another writes, the writes are undone and that loop runs in order from then on. So the outcome is
always that of running in order, and a nest of loops costs about as much as its serial ones.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects.builtin import MemRefType, TensorType, UnrankedMemRefType
from xdsl.ir import Operation, Region, SSAValue

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.faults import RunError, Unsupported
from tilewright.interpreter.core.kinds import Kind, is_opaque
from tilewright.interpreter.core.machine import HEAVY, Machine
from tilewright.interpreter.core.memory import Buffer, View
from tilewright.interpreter.core.values import Value, rearranged, with_rank
from tilewright.ir import types
from tilewright.ir.layouts import is_workgroup_memory

_MOST_ELEMENTS = 1 << 16  # in one value, over all lanes
_FEWEST_LANES = 8  # that repay the logging
_LARGEST_VSCALE = 16
_LOOPS = ("scf.for", "affine.for", "scf.parallel", "affine.parallel")
# Ops that mean the same in a lane as they do alone, and that have no effect but on memory.
_IN_LANES = (
    *("arith.", "math.", "index.", "vector.", "ub.poison", "tensor.extract", "tensor.dim"),
    *("affine.apply", "affine.m", "affine.load", "affine.store", "affine.vector_", "affine.if"),
    *("affine.delinearize", "affine.linearize", "affine.yield", "scf.if", "scf.yield"),
    *("scf.reduce", "memref.load", "memref.store", "memref.dim", "memref.subview", "memref.cast"),
    *("memref.alloc", "memref.dealloc", "memref.copy", "memref.reinterpret_cast"),
    *("memref.collapse_shape", "memref.expand_shape", "llvm.bitcast"),
)
_READS = ("load", "read", "gather", ".dim")


def runs_in_lanes(op: Operation) -> bool:
    makes_tensors = any(isinstance(type, TensorType) for type in op.result_types)
    if makes_tensors or any(map(is_opaque, (*op.operand_types, *op.result_types))):
        return False
    if op.name.startswith("memref.alloc"):
        return not any(is_workgroup_memory(type) for type in op.result_types)  # type: ignore[arg-type]
    return op.name in _LOOPS or (op.name.startswith(_IN_LANES) and op.name != "vector.print")


@dataclass
class Body:
    """What is known about a loop's body, from its text and from earlier runs."""

    captured: list[SSAValue[Any]]
    written: list[SSAValue[Any]]  # the captured memrefs that it may do more with than read
    most_lanes: int  # 1 if its iterations must run in order
    has_loops: bool

    @classmethod
    def of(cls, region: Region) -> "Body":
        ops = list(region.walk())
        own: set[SSAValue[Any]] = {result for op in ops for result in op.results}
        regions = [region, *(each for op in ops for each in op.regions)]
        own |= {argument for each in regions for block in each.blocks for argument in block.args}
        uses = [(op, value) for op in ops for value in op.operands if value not in own]
        written = [
            value
            for op, value in uses
            if isinstance(value.type, MemRefType | UnrankedMemRefType)
            and not op.name.endswith(_READS)
        ]
        frees_own = all(
            getattr(source := op.operands[0].owner, "name", "") == "memref.alloc"
            and source.parent is op.parent
            for op in ops
            if op.name == "memref.dealloc"
        )
        widest = max((_elements(r.type) for op in ops for r in op.results), default=1)
        widest = max([widest, *(_elements(v.type) for _, v in uses if _is_vector(v))])
        lanes = _MOST_ELEMENTS // widest if frees_own and all(map(runs_in_lanes, ops)) else 1
        captured = list(dict.fromkeys(value for _, value in uses))
        return cls(captured, written, lanes, any(op.name in _LOOPS for op in ops))


def _is_vector(value: SSAValue[Any]) -> bool:
    return not isinstance(value.type, MemRefType | TensorType)


def _elements(type: Any) -> int:
    count = prod(max(size, 1) for size in types.shape_of(type))
    return count * (_LARGEST_VSCALE if types.is_scalable(type) else 1)


@dataclass(frozen=True)
class _Access:
    buffer: Buffer
    cells: Array  # flat
    lanes: Array  # for each cell
    threads: int  # how many lanes there were
    old: tuple[Array, Array, Array | float] | None  # for a write: data, `written` and doubt


class _Conflict(Exception):
    """Between iterations of the loop at this depth, counted among those in lockstep."""

    def __init__(self, depth: int) -> None:
        self.depth = depth


@dataclass(frozen=True)
class _Watch:
    m: Machine
    buffer: Buffer
    log: list[_Access]

    def access(self, cells: Array, wanted: Array | None, data: Array | None = None) -> None:
        buffer, threads = self.buffer, self.m.threads
        cells, lanes = np.broadcast_arrays(cells, with_rank(np.arange(threads), cells.ndim))
        chosen = ... if wanted is None else np.broadcast_to(wanted, cells.shape)
        cells, lanes, old = cells[chosen].ravel(), lanes[chosen].ravel(), None
        self.m.spend(HEAVY * cells.size, steps=HEAVY)
        if data is not None:
            doubt = 0.0 if buffer.doubt is None else buffer.doubt[cells]
            old = buffer.cells[cells], buffer.written[cells], doubt
        self.log.append(_Access(buffer, self.m.hold(cells), self.m.hold(lanes), threads, old))


class Lockstep:
    """For one run. `bodies` may be shared with other runs of the same ops."""

    def __init__(self, bodies: dict[Region, Body]) -> None:
        self._bodies = bodies
        self._threads: list[int] = []  # within each loop that is in lockstep now
        self._log: list[_Access] = []
        self._writers: dict[Buffer, Array] = {}  # scratch: a lane plus 1, and otherwise zeros

    def run(
        self, m: Machine, region: Region, kind: Kind, axes: Sequence[tuple[Array, Array, Array]]
    ) -> bool:
        """Run a loop that carries no values, or say that the caller has to.

        Each axis has a start, a stop and a positive step, as int64 [lanes].
        """
        if region not in self._bodies:
            self._bodies[region] = Body.of(region)
        body = self._bodies[region]
        if body.most_lanes < 2 * m.threads or (m.threads > 1 and not self._threads):
            return False
        if any(each.dtype != np.int64 or abs(each / 2**40).max() > 1 for a in axes for each in a):
            return False
        counts = [-((start - stop) // np.maximum(step, 1)) for start, stop, step in axes]
        shape = [int(np.where(_active(m), count, 0).max(initial=0)) for count in counts]
        total = prod(shape)
        if not (2 if body.has_loops else _FEWEST_LANES) <= total * m.threads < 2**62:
            return False

        def iterate(first: int, width: int) -> None:
            numbers = np.arange(first, first + width)
            if m.options.backwards and _is_parallel(region):
                numbers = total - 1 - numbers
            steps = [np.tile(each, m.threads) for each in np.unravel_index(numbers, shape)]
            with _widened(m, body, width) as spread:
                inside = np.all([n < spread(c) for n, c in zip(steps, counts, strict=True)], 0)
                at = (spread(a[0]) + n * spread(a[2]) for n, a in zip(steps, axes, strict=True))
                if m.any(inside):
                    with m.only(inside):
                        m.run(region, [Value(kind.from_bits(each), kind) for each in at])

        done, most = 0, total
        while done < total:
            width = max(1, min(most, total - done, body.most_lanes // m.threads))
            if width == 1:
                iterate(done, 1)
            elif not self._speculate(m, body, width, lambda: iterate(done, width)):  # noqa: B023
                most = width // _FEWEST_LANES  # closes in on the first iteration that faults
                continue
            done += width
        return True

    def _speculate(self, m: Machine, body: Body, width: int, run: Callable[[], None]) -> bool:
        """False if it had to be undone."""
        depth, start, context = len(self._threads), len(self._log), m.context()
        buffers = {m[value].buffer for value in body.written}
        watches = {buffer: buffer.watch for buffer in buffers}
        for buffer in buffers:
            buffer.watch = _Watch(m, buffer, self._log)
        self._threads.append(m.threads * width)
        try:
            run()
            self._require_independent(self._log[start:], buffers)
        except (_Conflict, RunError) as stop:
            is_mine = depth == (stop.depth if isinstance(stop, _Conflict) else 0)
            if not is_mine or m.steps > m.options.max_steps:
                raise
            if isinstance(stop, _Conflict) or isinstance(stop.fault, Unsupported):
                body.most_lanes = 1
            self._undo(start)
            m.switch_to(context)
            return False
        finally:
            del self._threads[depth:]
            for buffer, watch in watches.items():
                buffer.watch = watch
        if not depth:
            self._log.clear()
        return True

    def _require_independent(self, log: Sequence[_Access], buffers: set[Buffer]) -> None:
        threads = self._threads[-1]
        for buffer in buffers:
            own = [each for each in log if each.buffer is buffer]
            accesses = [(each.cells, each.lanes // (each.threads // threads)) for each in own]
            writes = [pair for pair, each in zip(accesses, own, strict=True) if each.old]
            if buffer not in self._writers:
                self._writers[buffer] = buffer.zeros(len(buffer.cells), np.dtype(np.int32))
            writers = self._writers[buffer]
            for cells, lanes in writes:
                writers[cells] = lanes + 1
            depths = [self._parting(writers[cells] - 1, lanes) for cells, lanes in accesses]
            for cells, _ in writes:
                writers[cells] = 0
            if (depth := min(depths, default=len(self._threads))) < len(self._threads):
                raise _Conflict(depth)

    def _parting(self, writers: Array, lanes: Array) -> int:
        """The outermost loop in which a lane and the writer of its cell are in other iterations."""
        clashes = (writers >= 0) & (writers != lanes)
        for depth, threads in enumerate(self._threads if clashes.any() else ()):
            inner = self._threads[-1] // threads
            if (writers[clashes] // inner != lanes[clashes] // inner).any():
                return depth
        return len(self._threads)

    def _undo(self, start: int) -> None:
        while len(self._log) > start:
            access = self._log.pop()
            buffer, cells = access.buffer, access.cells
            if access.old is not None and buffer.freed_by is None:
                buffer.cells[cells], buffer.written[cells], doubt = access.old
                if buffer.doubt is not None:
                    buffer.doubt[cells] = doubt


def _active(m: Machine) -> Array:
    return np.ones(1, bool) if m.active is None else m.active


def _is_parallel(region: Region) -> bool:
    return region.parent is not None and not region.parent.name.endswith(".for")


@contextmanager
def _widened(m: Machine, body: Body, width: int) -> Iterator[Callable[[Array], Array]]:
    """Each lane becomes `width` consecutive ones. Gives the function that does so to an array."""

    def spread(array: Array) -> Array:
        return array if len(array) == 1 else np.repeat(array, width, 0)

    def widened(found: Any) -> Any:
        if isinstance(found, View):
            return found.with_lanes(spread)
        return rearranged(spread, found) if isinstance(found, Value) else found

    m.spend(steps=HEAVY)
    if width == 1:
        yield spread
        return
    outer = m.frame, m.threads, m.active
    if m.threads > 1:
        m.frame = {value: widened(m[value]) for value in body.captured}
    m.threads, m.active = (
        m.threads * width,
        None if m.active is None else np.repeat(m.active, width),
    )
    with m.stack_scope():
        yield spread
    m.frame, m.threads, m.active = outer
