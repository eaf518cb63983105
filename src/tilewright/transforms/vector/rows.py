"""Computing a tile one row at a time, where each row is needed.

A tile of decoded weights is larger than the register file. These rewrites keep only one of its rows
live at once.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import VectorType
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Value
from tilewright.dialects.vector import POISON_INDEX, ExtractOp, LoadOp, StoreOp
from tilewright.dialects.vector.shapes import rank_of
from tilewright.ir import types
from tilewright.ir.types import is_scalable
from tilewright.transforms.rewrite import Declined, Rewrite

_ELEMENTWISE = {f"arith.{name}" for name in ("extf", "extsi", "extui", "trunci", "sitofp", "mulf")}
_MAX_REPEATED = 8


def position(op: ExtractOp) -> tuple[int, ...]:
    """Empty when it is poison, or known only at run time."""
    at = op.static_position.get_values()
    return () if op.dynamic_position or POISON_INDEX in at else at


def extracted_row(op: ExtractOp) -> int | None:
    """The row that this op takes from a matrix, if that is what it does."""
    at = position(op)
    ranks = len(at), rank_of(op.result.type), rank_of(op.vector.type)
    return at[0] if ranks == (1, 1, 2) else None


def _is_elementwise(value: SSAValue) -> bool:
    """Whether a few elementwise ops compute it. Each row repeats them, so long chains blow up."""
    pending, count = [value], 0
    while pending and count <= _MAX_REPEATED:
        if isinstance(op := pending.pop().owner, Operation) and op.name in _ELEMENTWISE:
            count += 1
            pending += op.operands
    return 0 < count <= _MAX_REPEATED and not is_scalable(value.type)


def _follows_memref(op: LoadOp | StoreOp, tile: SSAValue) -> bool:
    """Whether the vector's dimensions are the last ones of a memref of scalars."""
    element = types.element_of(op.base.type)
    return element == types.element_of(tile.type) and rank_of(tile.type) <= len(op.indices)


class StoreRows(Rewrite[StoreOp, None]):
    """vector.store %tile, %a[%i, %j]   ->   vector.store (extract %tile[r]), %a[%i + r, %j]"""

    roots = (StoreOp,)

    def match(self, op: StoreOp) -> Declined | None:
        if len(types.shape_of(op.vector.type)) != 2 or not _is_elementwise(op.vector):
            return Declined("the value is not a matrix that can be computed by rows")
        if not _follows_memref(op, op.vector):
            return Declined("the matrix does not lie along the memref's dimensions")
        return None

    def rewrite(self, op: StoreOp, match: None, b: Builder) -> Sequence[Value]:
        tile, target, *outer, row, column = map(b.wrap, op.operands)
        for r in range(tile.shape[0]):
            b.store(b.extract(tile, r), target, [*outer, row + r, column])
        return []


class ComputeRow(Rewrite[ExtractOp, int]):
    """vector.extract (arith.extf %tile)[r]   ->   arith.extf (vector.extract %tile[r])"""

    roots = (ExtractOp,)

    def match(self, op: ExtractOp) -> int | Declined:
        row = extracted_row(op)
        if row is None or not _is_elementwise(op.vector):
            return Declined("this is not a row of an elementwise result")
        return row

    def rewrite(self, op: ExtractOp, match: int, b: Builder) -> Sequence[Value]:
        tile = op.vector.owner
        assert isinstance(tile, Operation)
        rows = [b.extract(b.wrap(operand), match) for operand in tile.operands]
        return [b.value(tile.name, rows, op.result.type, **tile.properties)]


class LoadScalar(Rewrite[ExtractOp, LoadOp]):
    """Load one element, which the CPU can broadcast straight from memory.

    vector.extract (vector.load %a[%i, %j])[1, 2]   ->   memref.load %a[%i + 1, %j + 2]
    """

    roots = (ExtractOp,)

    def match(self, op: ExtractOp) -> LoadOp | Declined:
        load = op.vector.owner
        is_known = 0 < len(position(op)) == rank_of(op.vector.type)
        if not isinstance(load, LoadOp) or not is_known or isinstance(op.result.type, VectorType):
            return Declined("this is not a known element of a loaded vector")
        if not _follows_memref(load, load.result):
            return Declined("the vector does not lie along the memref's dimensions")
        return load

    def rewrite(self, op: ExtractOp, match: LoadOp, b: Builder) -> Sequence[Value]:
        source, *at = map(b.wrap, match.operands)
        offsets = (0,) * (len(at) - len(position(op))) + position(op)
        # Beside the vector load, so that it sees the same memory.
        with b.at(InsertPoint.before(match)):
            return [b.load(source, [i + offset for i, offset in zip(at, offsets, strict=True)])]
