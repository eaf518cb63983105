"""Scalable ops in users' IR that streaming mode has no instruction for, as loops over lanes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from xdsl.ir import Attribute, Operation

from tilewright.builder import Builder, Value
from tilewright.dialects import vector
from tilewright.dialects.vector.shapes import rank_of
from tilewright.ir import types
from tilewright.ir.layouts import has_unit_last_stride, memref_type
from tilewright.transforms.rewrite import UNRELATED, Declined, Rewrite
from tilewright.transforms.sme.rows import ELEMENTWISE, has_scalable_rows
from tilewright.transforms.vector.loops import VectorsToLoops
from tilewright.transforms.vector.scalable import has_scalable_types
from tilewright.transforms.vector.stack import StackVector


def type_objection(type: Attribute) -> str | None:
    """Why SME has no values of a scalable vector type."""
    *outer, last = vector.dims_of(type)
    if not last.scalable:
        return f"{type} is scalable, but not in its last dimension"
    if last.size.bit_count() != 1:
        return f"the rows of {type} are not a power of two long"
    if len(outer) > 1 and any(dim.scalable for dim in outer):
        return f"{type} is scalable in several dimensions, and has more than two"
    return None


def _moves_one_row(op: Operation) -> bool:
    if not isinstance(op, vector.MaskedLoadOp | vector.MaskedStoreOp):
        return False
    return rank_of(op.mask.type) == 1 and has_unit_last_stride(memref_type(op.base))


@dataclass(frozen=True)
class LoopsOverLanes(VectorsToLoops):
    """The CPU's loops, for scalable vectors or for fixed ones."""

    scalable: bool

    def match(self, op: Operation) -> Declined | None:
        if has_scalable_types(op) != self.scalable:
            return UNRELATED
        if self.scalable and _moves_one_row(op):
            return Declined("one instruction does it")
        return super().match(op)


@dataclass(frozen=True)
class CallForEachLane(Rewrite[Operation, None]):
    """math.exp %v : vector<[4]xf32>   ->   for lane: %held[lane] = math.exp %held[lane]"""

    roots = ELEMENTWISE
    names: Collection[str]

    def match(self, op: Operation) -> Declined | None:
        is_row = has_scalable_types(op) and not has_scalable_rows(op.results[0].type)
        return None if op.name in self.names and is_row else UNRELATED

    def rewrite(self, op: Operation, match: None, b: Builder) -> Sequence[Value]:
        type = op.results[0].type
        operands, result = [StackVector.of(b, b.wrap(v)) for v in op.operands], StackVector(b, type)
        with b.loops(result.shape) as lane:
            numbers = [each[lane] for each in operands]
            result[lane] = b.value(op.name, numbers, types.element_of(type), **op.properties)
        return [result.value()]
