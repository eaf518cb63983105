"""Spreading a wave's `vector.contract` over its lanes, as an instruction's record says.

    %a = vector.transfer_read %A : vector<32x16xbf16>       %a0 = vector.load %A[lane / 4, ...]
    %d = vector.contract %a, %b, %c                    ->   %d0 = the vendor's op(%a0, %b0, %c0)
    vector.transfer_write %d, %D : vector<32x8xf32>         vector.store %d0, %D[lane / 4, ...]

The record says which elements of each operand a lane needs. That need is handed back through the
ops that compute the operand, until it reaches memory. Ops that only move elements vanish, and the
others work on each lane's share, so a lane loads and decodes just what it multiplies.

All lanes of a wave must run these ops together, on the same indices. Anything that cannot be spread
is an error.
"""

from collections.abc import Callable
from functools import cache
from math import lcm
from typing import Any

import numpy as np
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from tilewright.builder import Builder, Value
from tilewright.builder.hopper import WARPGROUPS
from tilewright.dialects.arith import ConstantOp
from tilewright.dialects.arith.constants import splat_bits
from tilewright.dialects.scf import ForOp
from tilewright.dialects.vector import ContractionOp, TransferWriteOp
from tilewright.formats.catalog import Array
from tilewright.ir import types
from tilewright.ir.constants import from_bits
from tilewright.ir.diagnostics import IRError
from tilewright.ir.traversal import nested_ops
from tilewright.transforms.gpu.distribution.accesses import Access, Lanes
from tilewright.transforms.gpu.distribution.descriptors import descriptors
from tilewright.transforms.gpu.distribution.shares import (
    Pick,
    Share,
    Table,
    after_move,
    before_moves,
    columns_of,
    fragments,
    joined,
    origins,
)
from tilewright.transforms.gpu.distribution.unit import Cut, MatrixUnit
from tilewright.transforms.regions import LOOP_BOUNDS, yield_of
from tilewright.transforms.rewrite import Pass, Remark

_SCALES_IN_REGISTER = 4


def spread_contracts(unit: MatrixUnit, warpgroups: MatrixUnit | None = None) -> Pass:
    """In a kernel that is marked `warpgroups`, four warps together count as one wave."""

    def run(root: Operation, remark: Remark) -> None:
        for kernel in [op for op in nested_ops(root) if WARPGROUPS in op.attributes]:
            _spread(kernel, warpgroups or unit)
        _spread(root, unit)

    return Pass("spread-contracts", run)


def _spread(root: Operation, unit: MatrixUnit) -> None:
    ops = list(nested_ops(root))
    if not any(isinstance(op, ContractionOp) for op in ops):
        return
    spreader = _Spreader(unit, Builder(InsertPoint.before(ops[-1])))
    # All layouts are found first, while loops still have their types.
    writes = [op for op in ops if isinstance(op, TransferWriteOp)]
    for write, table in [(each, spreader.layout(each.vector)) for each in writes]:
        if table is not None:
            spreader.write(write, table)
    for op in reversed(list(nested_ops(root))):
        if not op.regions and is_trivially_dead(op):
            Rewriter.erase_op(op)
        elif isinstance(op, ContractionOp) or any(map(spreader.holds, op.results)):
            raise IRError(op, "this cannot be spread over lanes: its result is needed whole")


class _Spreader:
    def __init__(self, unit: MatrixUnit, b: Builder) -> None:
        self._unit, self._b, self._lanes = unit, b, Lanes(b)
        self._cut: Callable[[ContractionOp], Cut] = cache(lambda op: Cut(op, unit))
        # Sums, which have one layout only: the pick for each column that the lanes hold.
        self._held: dict[SSAValue, dict[bytes, Pick]] = {}

    def layout(self, value: SSAValue) -> Table | None:
        """That of the contract which this value follows from, if there is one."""
        op = value.owner
        if isinstance(op, ContractionOp):
            return self._cut(op).table("c")
        if isinstance(op, ForOp) and isinstance(value, OpResult):
            return self.layout(yield_of(op).operands[value.index])
        if not isinstance(op, Operation):
            return None
        if op.name != "vector.broadcast" and (moved := origins(op)) is not None:
            table = self.layout(op.operands[0])
            return None if table is None else after_move(moved, table)
        tables = map(self.layout, op.operands if _is_elementwise(op) else ())
        return next((table for table in tables if table is not None), None)

    def write(self, op: TransferWriteOp, table: Table) -> None:
        share = self.share(op.operands[0], table)
        with self._b.at(InsertPoint.before(op)):
            Access(self._b, self._lanes, op, table).store(share)
        Rewriter.erase_op(op)

    def share(self, value: SSAValue, table: Table) -> Share:
        """Compute these elements of a value, where the value itself is computed."""
        value, table = before_moves(value, table)
        op = value.owner if isinstance(value.owner, Operation) else value.owner.parent_op()
        assert op is not None
        if value not in self._held:
            if isinstance(op, ForOp):
                own = self.layout(value)  # `table` may be of just a part
                self._carry(op, value, table if own is None else own)
            elif op.regions:
                raise IRError(op, "a tile that comes from this cannot be spread over lanes")
            else:
                with self._b.at(InsertPoint.before(op)):
                    if not isinstance(op, ContractionOp):
                        return self._compute(op, table)
                    self._contract(op)
        held, columns = self._held[value], columns_of(table)
        if not held.keys() >= set(columns):
            raise IRError(op, "this sum is needed in two layouts")
        return [held[column] for column in columns]

    def holds(self, value: SSAValue) -> bool:
        return value in self._held

    def _hold(self, value: SSAValue, table: Table, vectors: list[Value]) -> None:
        self._held[value] = dict(zip(columns_of(table), joined(vectors), strict=True))

    def _fragments(self, value: SSAValue, table: Table) -> list[Value]:
        return fragments(self._b, self.share(value, table), table.shape[2])

    def _contract(self, op: ContractionOp) -> None:
        b, cut = self._b, self._cut(op)
        held = {"c": self._fragments(op.acc, cut.table("c"))}
        for role, source in cut.sources.items():
            if getattr(cut.instruction, role).is_in_shared_memory:
                held[role] = descriptors(b, self._lanes, source.elements, cut.tiles(role))
                continue
            table = cut.table(role)
            held[role] = self._widened(cut, role) or self._fragments(source.elements, table)
            if source.scales is not None and source.scale_of is not None:
                positions = source.scale_of[cut.table(f"scale_{role}")]
                held[f"scale_{role}"] = self._scales(source.scales, positions)
        self._hold(op.result, cut.table("c"), cut.multiply(b, self._unit, held))

    def _scales(self, scales: SSAValue, table: Table) -> list[Value]:
        """A single one is extracted from a vector that fills a register, if there are enough."""
        if table.shape[2] > 1:
            return self._fragments(scales, table)
        share = self.share(scales, table)
        if share[0].vector.shape[0] < _SCALES_IN_REGISTER and len(share) % _SCALES_IN_REGISTER == 0:
            share = joined(fragments(self._b, share, _SCALES_IN_REGISTER))
        return [self._b.extract(*pick) for pick in share]

    def _widened(self, cut: Cut, role: str) -> list[Value] | None:
        """A factor's fragments, if the unit has a way of its own to decode them."""
        b, widen, table = self._b, self._unit.widen, cut.table(role)
        source = widen and cut.scaled_by_rows(role)
        if not (widen and source and source.scales) or source.scale_of is None:
            return None
        scales = self.share(source.scales, source.scale_of[table[..., :1]])
        element = types.element_of(cut.sources[role].elements.type)
        pairs = zip(self._fragments(source.elements, table), scales, strict=True)
        wide = [widen(b, elements, b.extract(*scale), element) for elements, scale in pairs]
        return [each for each in wide if each is not None]

    def _carry(self, loop: ForOp, value: SSAValue, table: Table) -> None:
        """Let a loop carry a lane's fragments, as the rows of one vector. Until they are
        removed, the wave's ops use a stand-in.
        """
        assert isinstance(value, OpResult | BlockArgument)
        b, body, end = self._b, loop.body.block, yield_of(loop)
        index = value.index - isinstance(value, BlockArgument)
        type = types.vector(types.element_of(value.type), *table.shape[1:])
        places = InsertPoint.at_start(body), InsertPoint.after(loop)
        for old, place in zip((body.args[index + 1], loop.results[index]), places, strict=True):
            with b.at(place):
                stand_in = b.value("ub.poison", [], old.type).ssa
                old.replace_all_uses_with(stand_in)
                new = b.wrap(Rewriter.replace_value_with_new_type(old, type))
                self._hold(stand_in, table, [b.extract(new, i) for i in range(table.shape[1])])
            self._held[old] = self._held[stand_in]
        for user, position in (loop, LOOP_BOUNDS + index), (end, index):
            with b.at(InsertPoint.before(user)):
                stacked = b.stack(self._fragments(user.operands[position], table))
            user.operands[position] = stacked.ssa

    def _compute(self, op: Any, table: Table) -> Share:
        b = self._b
        if op.name == "vector.transfer_read":
            access = Access(b, self._lanes, op, table)
            return self._unit.load(access) or access.load()
        if op.name == "vector.bitcast":
            return self._reinterpret(op, table)
        if (splat := _splat(b, op, table.shape[2])) is not None:
            return joined([splat] * table.shape[1])
        if not _is_elementwise(op):
            raise IRError(op, "this cannot be spread over lanes")
        columns = columns_of(table)
        distinct = {column: index for index, column in enumerate(columns)}
        if len(distinct) < len(columns):  # as for a scale, which is widened once for its block
            table = table.reshape(len(table), 1, -1)[..., [*distinct.values()]]
        type = types.vector(types.element_of(op.results[0].type), table.shape[2])
        operands = zip(*(self._fragments(operand, table) for operand in op.operands), strict=True)
        results = joined([b.value(op.name, each, type, **op.properties) for each in operands])
        picks = dict(zip(distinct, results, strict=True))
        return [picks[column] for column in columns]

    def _reinterpret(self, op: Operation, table: Table) -> Share:
        """Each fragment is cut from the whole words that hold it."""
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
        share: Share = []
        for vector, (_, group), rest in zip(vectors, found, within[0], strict=True):
            elements = self._b.reinterpret(vector, element)
            share += [Pick(elements, i) for i in (group * per_group + rest).tolist()]
        return share


def _distinct_columns(matrix: Array) -> tuple[Array, Array]:
    """And the number of each column among those. They keep their order, which is that of the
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


def _splat(b: Builder, op: Operation, count: int) -> Value | None:
    """`count` copies of the one element that all of this op's result holds."""
    if op.name == "vector.broadcast":  # of a scalar, since others only move elements
        return b.broadcast(b.wrap(op.operands[0]), count)
    if not isinstance(op, ConstantOp) or (bits := splat_bits(op.result)) is None:
        return None
    type = types.vector(types.element_of(op.result.type), count)
    return b.value(op.name, [], type, value=from_bits(type, [bits]))
