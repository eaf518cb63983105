"""Memref ops that are loads and stores in a loop."""

from collections.abc import Sequence

from xdsl.dialects.builtin import MemRefType

from tilewright.builder import Builder, Value
from tilewright.dialects import memref
from tilewright.transforms.rewrite import Declined, Rewrite


def _copy(b: Builder, source: Value, target: Value, sizes: Sequence[Value]) -> None:
    with b.loops(sizes) as at:
        b.op("memref.store", [b.load(source, at), target, *at])


class CopyToLoops(Rewrite[memref.CopyOp, None]):
    """memref.copy %a, %b   ->   for i, j: %b[i, j] = %a[i, j]"""

    roots = (memref.CopyOp,)

    def match(self, op: memref.CopyOp) -> Declined | None:
        is_ranked = all(isinstance(type, MemRefType) for type in op.operand_types)
        return None if is_ranked else Declined("an operand is unranked")

    def rewrite(self, op: memref.CopyOp, match: None, b: Builder) -> Sequence[Value]:
        source, target = map(b.wrap, op.operands)
        _copy(b, source, target, [b.dim(source, axis) for axis in range(len(source.shape))])
        return []


class ExpandRealloc(Rewrite[memref.ReallocOp, None]):
    """memref.realloc %a(%n)   ->   memref.alloc(%n), a copy of what fits, memref.dealloc %a"""

    roots = (memref.ReallocOp,)

    def rewrite(self, op: memref.ReallocOp, match: None, b: Builder) -> Sequence[Value]:
        alloc = memref.AllocOp.build(
            operands=[op.operands[1:], []], result_types=op.result_types, properties=op.properties
        )
        old, new = b.wrap(op.source), b.wrap(b.insert(alloc).memref)
        _copy(b, old, new, [b.min(b.dim(old, 0), b.dim(new, 0))])
        b.op("memref.dealloc", [old])
        return [new]
