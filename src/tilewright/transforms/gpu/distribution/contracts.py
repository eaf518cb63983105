"""Distributing a wave's `vector.contract` across its lanes, as an instruction's record says.

    %a = vector.transfer_read %A : vector<32x16xbf16>       %a0 = vector.load %A[lane / 4, ...]
    %d = vector.contract %a, %b, %c                    ->   %d0 = the vendor's op(%a0, %b0, %c0)
    vector.transfer_write %d, %D : vector<32x8xf32>         vector.store %d0, %D[lane / 4, ...]

The record says which elements of each operand a lane needs. That layout is propagated back
through the ops that compute the operand, as far as memory. Ops that only move elements vanish, and
the others work on each lane's fragments, so a lane loads and decodes just what it multiplies.

Any other op stays as it is, with its vectors whole in every lane. A lane takes its fragments of
such a vector through its stack, and sums that such an op needs are put together by shuffles.
"""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Value
from tilewright.builder.hopper import WARPGROUPS
from tilewright.dialects.vector import ContractionOp, MultiDimReductionOp
from tilewright.ir import types
from tilewright.ir.diagnostics import IRError
from tilewright.ir.traversal import name_of, nested_ops
from tilewright.transforms.gpu.distribution.accesses import Access, Window, window_of
from tilewright.transforms.gpu.distribution.bitcasts import words_for
from tilewright.transforms.gpu.distribution.exchange import rearranged, reassembled
from tilewright.transforms.gpu.distribution.fragments import (
    Pick,
    Picks,
    Table,
    columns_of,
    flat,
    fragments,
    joined,
)
from tilewright.transforms.gpu.distribution.insertions import after_insertion, inserted_box
from tilewright.transforms.gpu.distribution.lane_numbers import LaneNumbers
from tilewright.transforms.gpu.distribution.layouts import Agree, is_elementwise, propagate_layouts
from tilewright.transforms.gpu.distribution.operands import Multiplication
from tilewright.transforms.gpu.distribution.reductions import reduced
from tilewright.transforms.gpu.distribution.removal import remove_unneeded
from tilewright.transforms.gpu.distribution.sub_bytes import carrier, from_bytes, in_bytes
from tilewright.transforms.gpu.distribution.unit import (
    InstructionGrid,
    MatrixUnit,
    best_grid,
    is_splat,
)
from tilewright.transforms.gpu.lanes.loops import Carried, LoopRetyping, NewCarried, producer_of
from tilewright.transforms.matrix.moves import before_moves
from tilewright.transforms.matrix.products import box_of, with_mask
from tilewright.transforms.rewrite import Declined, Pass, Remark
from tilewright.transforms.vector.stack import StackVector

# Past these, a vector is not computed again in another layout, which bounds the time and the stack.
_MAX_LAYOUTS, _MAX_DEPTH = 256, 128
_DIVISIONS = ("arith.div", "arith.rem", "arith.ceildiv", "arith.floordiv")


@dataclass(frozen=True)
class Wave:
    """What is known of the lanes that run a function."""

    agree: Agree
    detour: Remark  # is told of each vector that must be held whole
    is_aligned: bool = False  # whether every tile in memory starts on 16 bytes
    synchronize: Callable[[Builder], None] | None = None  # orders the lanes' accesses


def distribute_contracts(unit: MatrixUnit, warpgroups: MatrixUnit | None = None) -> Pass:
    """For our own kernels, whose lanes agree, and in which anything slow is an error.

    In a kernel that is marked `warpgroups`, four warps together count as one wave.
    """

    def refuse(op: Operation, reason: str) -> None:
        raise IRError(op, reason)

    def distribute(root: Operation, unit: MatrixUnit) -> None:
        grids = []
        for op in nested_ops(root):
            if isinstance(op, ContractionOp):
                if isinstance(grid := best_grid(op, unit), Declined):
                    raise IRError(op, grid.reason)
                grids.append(grid)
        if grids:
            wave = Wave(lambda op, values: True, refuse, is_aligned=True)
            Distributor(root, unit, grids, wave).run()

    def run(root: Operation, remark: Remark) -> None:
        for kernel in [op for op in nested_ops(root) if WARPGROUPS in op.attributes]:
            distribute(kernel, warpgroups or unit)
        distribute(root, unit)

    return Pass("spread-contracts", run)


class Distributor:
    """Adds the lanes' ops beside the wave's, and then removes those that nothing needs."""

    def __init__(
        self, root: Operation, unit: MatrixUnit, grids: Sequence[InstructionGrid], wave: Wave
    ) -> None:
        self._root, self._unit, self._wave = root, unit, wave
        self._ops = dict.fromkeys(nested_ops(root))  # the wave's
        self._b = Builder(InsertPoint.before(grids[0].product.op))
        self._lanes, self._loops = LaneNumbers(self._b), LoopRetyping()
        self._grids: dict[SSAValue, InstructionGrid] = {
            with_mask(grid.product.op).results[0]: grid for grid in grids
        }
        products = {v: g.table("c") for v, g in self._grids.items()}
        self._layouts = propagate_layouts([*self._ops], products, wave.agree)
        self._known: dict[tuple[SSAValue, tuple[int, ...], bytes], Picks] = {}
        self._times, self._depth = Counter[SSAValue](), 0
        # Products and what loops carry, which are not computed again: the pick for each column.
        self._held: dict[SSAValue, dict[bytes, Pick]] = {}
        self._stacked: dict[SSAValue, Window] = {}
        self._wholes: dict[SSAValue, Value] = {}
        self._open: deque[tuple[Carried, NewCarried, Table]] = deque()  # with nothing yielded yet

    def run(self) -> None:
        if len(self._layouts) > _MAX_DEPTH:  # in their order, each is only one step from the last
            for value in (each for op in self._ops for each in op.results if each in self._layouts):
                self._picks(value, self._layouts[value])
        writes = [op for op in self._ops if with_mask(op) is op and self._write(op)]
        remove_unneeded(self._root, self._b, self._loops, self._ops, writes, self._whole)

    def _write(self, op: Operation) -> bool:
        """Let each lane store its own sums, if the op stores sums."""
        b, window, wave = self._b, window_of(op), self._wave
        if window is None or window.stored is None or window.stored not in self._layouts:
            return False
        if not wave.agree(op, [window.memory, *window.indices, *window.masks]):
            return False
        if window.overlaps_itself():  # the lanes would race
            return False
        picks = self._picks(window.stored, table := self._layouts[window.stored])
        with self._before(op):
            # Other lanes now store what this one may have read, or may go on to read.
            if wave.synchronize:
                wave.synchronize(b)
            self._access(window, table).store(picks)
            if wave.synchronize:
                wave.synchronize(b)
        return True

    def _whole(self, value: SSAValue, user: Operation) -> SSAValue:
        """What an op that stays is to use for this value."""
        if (table := self._layouts.get(value)) is None:
            return value
        self._wave.detour(user, f"{name_of(user)} needs sums whole, so the lanes exchange them")
        if value not in self._wholes:
            picks = self._picks(value, table)
            with self._after(value):
                self._wholes[value] = reassembled(self._b, self._lanes, table, picks, value.type)
        return self._wholes[value].ssa

    def _before(self, op: Operation) -> AbstractContextManager[None]:
        self._b.location = op.location
        return self._b.at(InsertPoint.before(op))

    def _after(self, value: SSAValue) -> AbstractContextManager[None]:
        """New ops always go just before one of the wave's, so they stand in the order made."""
        op = value.owner.first_op if isinstance(value.owner, Block) else value.owner.next_op
        while op is not None and op not in self._ops:
            op = op.next_op
        assert op is not None
        return self._before(op)

    def _fragments(self, value: SSAValue, table: Table) -> list[Value]:
        return fragments(self._b, self._picks(value, table), table.shape[2])

    def _picks(self, value: SSAValue, table: Table) -> Picks:
        """Compute these elements of a value, where the value itself is computed."""
        value, table = before_moves(value, table)
        if (key := (value, table.shape, table.tobytes())) not in self._known:
            location, self._depth = self._b.location, self._depth + 1
            self._known[key] = self._produce(value, table)
            self._b.location, self._depth = location, self._depth - 1
            if not self._depth:
                self._close_loops()
        return self._known[key]

    def _produce(self, value: SSAValue, table: Table) -> Picks:
        producer, own, columns = producer_of(value), self._layouts.get(value), columns_of(table)
        is_own = own is not None and own.shape == table.shape and (own == table).all()
        self._times[value] += 1
        is_affordable = is_own or (self._times[value] < _MAX_LAYOUTS and self._depth < _MAX_DEPTH)
        if isinstance(producer, Carried):
            if own is not None and value not in self._held:
                self._carry(producer, own)
            elif own is None and is_affordable and not self._holds(value, columns):
                self._carry(producer, table)
        elif value in self._grids:
            if value not in self._held:
                grid = self._grids[value]
                with self._before(producer):
                    product = Multiplication(self._b, self._lanes, self._unit, grid, self._picks)
                    self._hold(value, grid.table("c"), product.result())
        elif value.owner is producer and (is_affordable or window_of(producer)):
            with self._before(producer):
                if (picks := self._compute(producer, table)) is not None:
                    return picks
        if self._holds(value, columns):
            return [self._held[value][column] for column in columns]
        return self._from_whole(value, table) if own is None else self._from_lanes(value, table)

    def _from_lanes(self, value: SSAValue, table: Table) -> Picks:
        picks = self._picks(value, own := self._layouts[value])
        with self._after(value):
            return rearranged(self._b, self._lanes, own, picks, table)

    def _holds(self, value: SSAValue, columns: Sequence[bytes]) -> bool:
        return self._held.get(value, {}).keys() >= set(columns)

    def _hold(self, value: SSAValue, table: Table, vectors: list[Value]) -> None:
        held = self._held.setdefault(value, {})
        held |= zip(columns_of(table), joined(vectors), strict=True)

    def _from_whole(self, value: SSAValue, table: Table) -> Picks:
        b, shape = self._b, types.shape_of(value.type)
        with self._after(value):
            if value not in self._stacked:
                if not isinstance(op := producer_of(value), Operation):
                    op = op.loop
                self._wave.detour(op, f"each lane holds a whole vector of {name_of(op)}")
                stack, origin = StackVector.of(b, b.wrap(value)).buffer.ssa, b.constant(0).ssa
                self._stacked[value] = Window(
                    stack, [origin] * len(shape), shape, range(len(shape))
                )
            return self._access(self._stacked[value], table).load()

    def _access(self, window: Window, table: Table) -> Access:
        masks = [self._picks(mask, window.in_masks(table)) for mask in window.masks]
        return Access(self._b, self._lanes, window, table, masks, is_aligned=self._wave.is_aligned)

    def _carry(self, old: Carried, table: Table) -> None:
        """Let a loop carry a lane's fragments, as the rows of one vector."""
        b, element = self._b, types.element_of(old.result.type)
        type = types.vector(carrier(element), *table.shape[1:])
        (new,) = self._loops.replace(old, [type])

        def unstack(tile: SSAValue, stacked: SSAValue) -> None:
            stacked.name_hint = tile.name_hint
            with self._after(tile):
                rows = [b.extract(b.wrap(stacked), i) for i in range(table.shape[1])]
                self._hold(tile, table, [from_bytes(b, row, element) for row in rows])

        unstack(old.argument, new.argument)
        unstack(old.result, new.result)
        self._open.append((old, new, table))

    def _close_loops(self) -> None:
        """This waits until no value is half computed, since a loop may yield that very value."""

        def stack(tile: SSAValue, user: Operation, table: Table) -> SSAValue:
            with self._before(user):
                return self._b.stack([*map(in_bytes, self._fragments(tile, table))]).ssa

        location, self._depth = self._b.location, 1
        while self._open:
            old, new, table = self._open.popleft()
            new.initial = stack(old.initial, old.loop, table)
            new.yielded = stack(old.yielded, old.terminator, table)
        self._b.location, self._depth = location, 0

    def _compute(self, op: Any, table: Table) -> Picks | None:
        """None if the op has no form for one lane."""
        b, result = self._b, op.results[0]
        element, shape = types.element_of(result.type), types.shape_of(result.type)
        if (window := window_of(op)) is not None:
            access = self._access(window, table)
            return self._unit.load(access) or access.load()
        if op.name == "vector.bitcast" and (words := words_for(op, table)) is not None:
            parts = [b.reinterpret(x, element) for x in self._fragments(op.source, words.table)]
            pairs = zip(parts, words.positions.tolist(), strict=True)
            return [Pick(part, position) for part, positions in pairs for position in positions]
        if isinstance(op, MultiDimReductionOp) and op.source in self._layouts:
            terms, initial = partial(self._from_lanes, op.source), partial(self._picks, op.acc)
            return reduced(b, op, table, terms, initial)
        if (place := inserted_box(op)) is not None:
            return after_insertion(b, self._lanes, op, place, table, self._picks)
        if is_splat(result):
            fragment = b.splat_like(result, types.vector(element, table.shape[2]))
            return joined([fragment] * table.shape[1])
        if (box := box_of(result)) is not None:
            limits = [each if isinstance(each, int) else b.wrap(each) for each in box]
            return self._lanes.in_box(table, shape, dict(enumerate(limits)))
        return self._elementwise(op, table) if is_elementwise(op) else None

    def _elementwise(self, op: Operation, table: Table) -> Picks:
        b, columns = self._b, columns_of(table)
        distinct = {column: index for index, column in enumerate(columns)}
        if len(distinct) < len(columns):  # as for a scale, which is widened once for its block
            table = flat(table)[:, None, [*distinct.values()]]
        _, count, width = table.shape
        operands = [
            self._fragments(each, table) if types.shape_of(each.type) else [b.wrap(each)] * count
            for each in op.operands
        ]
        type = types.vector(types.element_of(op.results[0].type), width)
        if op.name.startswith(_DIVISIONS) and types.is_integer(type) and table.min() < 0:
            present = fragments(b, self._lanes.in_box(table, (table.size,), {}), width)
            operands[1] = [b.select(*each, 1) for each in zip(present, operands[1], strict=True)]
        parts = [b.value(op.name, x, type, **op.properties) for x in zip(*operands, strict=True)]
        by_column = dict(zip(distinct, joined(parts), strict=True))
        return [by_column[column] for column in columns]
