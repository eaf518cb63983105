"""Distributing a wave's `vector.contract` across its lanes, as an instruction's record says.

    %a = vector.transfer_read %A : vector<32x16xbf16>       %a0 = vector.load %A[lane / 4, ...]
    %d = vector.contract %a, %b, %c                    ->   %d0 = the vendor's op(%a0, %b0, %c0)
    vector.transfer_write %d, %D : vector<32x8xf32>         vector.store %d0, %D[lane / 4, ...]

The record says which elements of each operand a lane needs. That layout is propagated back
through the ops that compute the operand, as far as memory. Ops that only move elements vanish, and
the others work on each lane's fragments, so a lane loads and decodes just what it multiplies.

All lanes of a wave must run these ops together, on the same indices. Anything that cannot be
distributed is an error.
"""

from collections.abc import Callable
from functools import cache
from math import lcm
from typing import Any

import numpy as np
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from tilewright.builder import Builder, Value
from tilewright.builder.hopper import WARPGROUPS
from tilewright.dialects.arith.constants import splat_bits
from tilewright.dialects.vector import ContractionOp, TransferWriteOp
from tilewright.formats.dtypes import Array
from tilewright.ir import types
from tilewright.ir.diagnostics import IRError
from tilewright.ir.traversal import nested_ops
from tilewright.transforms.gpu.distribution.accesses import Access, LaneOffsets
from tilewright.transforms.gpu.distribution.descriptors import descriptors
from tilewright.transforms.gpu.distribution.fragments import (
    Pick,
    Picks,
    Table,
    after_move,
    before_moves,
    columns_of,
    fragments,
    joined,
    origins,
)
from tilewright.transforms.gpu.distribution.unit import InstructionGrid, MatrixUnit
from tilewright.transforms.gpu.lanes.loops import Carried, LoopRetyping, producer_of
from tilewright.transforms.rewrite import Pass, Remark

_SCALES_IN_REGISTER = 4


def distribute_contracts(unit: MatrixUnit, warpgroups: MatrixUnit | None = None) -> Pass:
    """In a kernel that is marked `warpgroups`, four warps together count as one wave."""

    def run(root: Operation, remark: Remark) -> None:
        for kernel in [op for op in nested_ops(root) if WARPGROUPS in op.attributes]:
            _distribute(kernel, warpgroups or unit)
        _distribute(root, unit)

    return Pass("spread-contracts", run)


def _distribute(root: Operation, unit: MatrixUnit) -> None:
    ops = list(nested_ops(root))
    if any(isinstance(op, ContractionOp) for op in ops):
        _Distributor(unit, Builder(InsertPoint.before(ops[-1]))).run(root)


class _Distributor:
    def __init__(self, unit: MatrixUnit, b: Builder) -> None:
        self._unit, self._b, self._lanes = unit, b, LaneOffsets(b)
        self._grid: Callable[[ContractionOp], InstructionGrid] = cache(
            lambda op: InstructionGrid(op, unit)
        )
        self._loops = LoopRetyping()
        # Sums and what loops carry, which have one layout only: the pick for each column.
        self._held: dict[SSAValue, dict[bytes, Pick]] = {}

    def run(self, root: Operation) -> None:
        for write in [op for op in nested_ops(root) if isinstance(op, TransferWriteOp)]:
            if (table := self._layout(write.vector)) is not None:
                self._write(write, table)
        self._loops.apply()
        for op in reversed(list(nested_ops(root))):
            if not op.regions and is_trivially_dead(op):
                Rewriter.erase_op(op)
            elif isinstance(op, ContractionOp) or any(each in self._held for each in op.operands):
                raise IRError(op, "this cannot be distributed across lanes: a sum is needed whole")

    def _layout(self, value: SSAValue) -> Table | None:
        """The accumulator layout of the contract that this value is computed from, if any."""
        if not isinstance(value, OpResult):
            return None
        op = producer_of(value)
        if isinstance(op, Carried):
            return self._layout(op.yielded)
        if isinstance(op, ContractionOp):
            return self._grid(op).table("c")
        if op.name != "vector.broadcast" and (moved := origins(op)) is not None:
            table = self._layout(op.operands[0])
            return None if table is None else after_move(moved, table)
        tables = map(self._layout, op.operands if _is_elementwise(op) else ())
        return next((table for table in tables if table is not None), None)

    def _write(self, op: TransferWriteOp, table: Table) -> None:
        picks = self._picks(op.operands[0], table)
        with self._b.at(InsertPoint.before(op)):
            Access(self._b, self._lanes, op, table).store(picks)
        Rewriter.erase_op(op)

    def _picks(self, value: SSAValue, table: Table) -> Picks:
        """Compute these elements of a value, where the value itself is computed."""
        value, table = before_moves(value, table)
        producer = producer_of(value)
        op = producer.loop if isinstance(producer, Carried) else producer
        if value not in self._held:
            if isinstance(producer, Carried):
                own = self._layout(value)  # `table` may cover just a slice of the value
                self._carry(producer, table if own is None else own)
            elif op.regions:
                raise IRError(op, "a tile that comes from this cannot be distributed across lanes")
            else:
                with self._b.at(InsertPoint.before(op)):
                    if not isinstance(op, ContractionOp):
                        return self._compute(op, table)
                    self._contract(op)
        held, columns = self._held[value], columns_of(table)
        if not held.keys() >= set(columns):
            raise IRError(op, "this sum is needed in two layouts")
        return [held[column] for column in columns]

    def _hold(self, value: SSAValue, table: Table, vectors: list[Value]) -> None:
        self._held[value] = dict(zip(columns_of(table), joined(vectors), strict=True))

    def _fragments(self, value: SSAValue, table: Table) -> list[Value]:
        return fragments(self._b, self._picks(value, table), table.shape[2])

    def _contract(self, op: ContractionOp) -> None:
        b, grid = self._b, self._grid(op)
        held = {"c": self._fragments(op.acc, grid.table("c"))}
        for role, source in grid.sources.items():
            if getattr(grid.instruction, role).is_in_shared_memory:
                held[role] = descriptors(b, self._lanes, source.elements, grid.tiles(role))
                continue
            table = grid.table(role)
            held[role] = self._widened(grid, role) or self._fragments(source.elements, table)
            if source.scales is not None and source.scale_of is not None:
                positions = source.scale_of[grid.table(f"scale_{role}")]
                held[f"scale_{role}"] = self._scales(source.scales, positions)
        self._hold(op.result, grid.table("c"), grid.multiply(b, self._unit, held))

    def _scales(self, scales: SSAValue, table: Table) -> list[Value]:
        """Where an instruction takes one scale, four are gathered into a register if possible."""
        if table.shape[2] > 1:
            return self._fragments(scales, table)
        picks = self._picks(scales, table)
        if picks[0].vector.shape[0] < _SCALES_IN_REGISTER and len(picks) % _SCALES_IN_REGISTER == 0:
            picks = joined(fragments(self._b, picks, _SCALES_IN_REGISTER))
        return [self._b.extract(*pick) for pick in picks]

    def _widened(self, grid: InstructionGrid, role: str) -> list[Value] | None:
        """A factor's fragments, if the unit has a way of its own to decode them."""
        b, widen, table = self._b, self._unit.widen, grid.table(role)
        source = widen and grid.scaled_by_rows(role)
        if not (widen and source and source.scales) or source.scale_of is None:
            return None
        scales = self._picks(source.scales, source.scale_of[table[..., :1]])
        element = types.element_of(grid.sources[role].elements.type)
        pairs = zip(self._fragments(source.elements, table), scales, strict=True)
        wide = [widen(b, elements, b.extract(*scale), element) for elements, scale in pairs]
        return [each for each in wide if each is not None]

    def _carry(self, old: Carried, table: Table) -> None:
        """Let a loop carry a lane's fragments, as the rows of one vector."""
        b, type = self._b, types.vector(types.element_of(old.result.type), *table.shape[1:])
        (new,) = self._loops.replace(old, [type])

        def unstack(tile: SSAValue, stacked: SSAValue, point: InsertPoint) -> None:
            stacked.name_hint = tile.name_hint
            with b.at(point):
                rows = [b.extract(b.wrap(stacked), i) for i in range(table.shape[1])]
            self._hold(tile, table, rows)

        def stack(tile: SSAValue, user: Operation) -> SSAValue:
            with b.at(InsertPoint.before(user)):
                return b.stack(self._fragments(tile, table)).ssa

        unstack(old.argument, new.argument, InsertPoint.at_start(old.loop.body.block))
        unstack(old.result, new.result, InsertPoint.after(old.loop))
        new.initial, new.yielded = stack(old.initial, old.loop), stack(old.yielded, old.terminator)

    def _compute(self, op: Any, table: Table) -> Picks:
        b = self._b
        if op.name == "vector.transfer_read":
            access = Access(b, self._lanes, op, table)
            return self._unit.load(access) or access.load()
        if op.name == "vector.bitcast":
            return self._reinterpret(op, table)
        # This broadcast is of a scalar, since one of a vector only moves elements.
        if op.name == "vector.broadcast" or splat_bits(op.results[0]) is not None:
            type = types.vector(types.element_of(op.results[0].type), table.shape[2])
            return joined([b.splat_like(op.results[0], type)] * table.shape[1])
        if not _is_elementwise(op):
            raise IRError(op, "this cannot be distributed across lanes")
        columns = columns_of(table)
        distinct = {column: index for index, column in enumerate(columns)}
        if len(distinct) < len(columns):  # as for a scale, which is widened once for its block
            table = table.reshape(len(table), 1, -1)[..., [*distinct.values()]]
        type = types.vector(types.element_of(op.results[0].type), table.shape[2])
        operands = zip(*(self._fragments(operand, table) for operand in op.operands), strict=True)
        results = joined([b.value(op.name, each, type, **op.properties) for each in operands])
        by_column = dict(zip(distinct, results, strict=True))
        return [by_column[column] for column in columns]

    def _reinterpret(self, op: Operation, table: Table) -> Picks:
        """Each fragment is taken from the whole words that hold it."""
        element = types.element_of(op.results[0].type)
        bits, word_bits = types.bits_of(element), types.bits_of(op.operands[0].type)
        per_group, words_per_group = (lcm(bits, word_bits) // each for each in (bits, word_bits))
        groups, within = np.divmod(table, per_group)
        found = [_distinct_columns(each) for each in groups.swapaxes(0, 1)]
        if (within != within[:1]).any() or len({needed.shape for needed, _ in found}) > 1:
            raise IRError(op, "the lanes do not take the same bits of their words")
        needed = np.stack([needed for needed, _ in found], axis=1)
        words = needed[..., None] * words_per_group + np.arange(words_per_group)
        vectors = self._fragments(op.operands[0], words.reshape(*needed.shape[:2], -1))
        picks: Picks = []
        for vector, (_, group), rest in zip(vectors, found, within[0], strict=True):
            elements = self._b.reinterpret(vector, element)
            picks += [Pick(elements, i) for i in (group * per_group + rest).tolist()]
        return picks


def _distinct_columns(matrix: Array) -> tuple[Array, Array]:
    """The distinct columns, and each column's index among them. They stay in the order of the
    registers, so that `ldmatrix` can load each word where it is needed.
    """
    _, first, inverse = np.unique(matrix, axis=1, return_index=True, return_inverse=True)
    return matrix[:, np.sort(first)], first.argsort().argsort()[inverse.ravel()]


def _is_elementwise(op: Operation) -> bool:
    shapes = {types.shape_of(value.type) for value in (*op.operands, *op.results)}
    return (
        op.name.startswith(("arith.", "math."))
        and len(op.results) == len(shapes) == 1
        and bool(op.operands)
    )
