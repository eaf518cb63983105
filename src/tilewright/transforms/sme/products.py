"""Outer products for which the machine has no instruction as they stand."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import f32, f64
from xdsl.ir import Attribute, Operation

from tilewright.builder import Builder, Value
from tilewright.dialects import arm_sme, vector
from tilewright.dialects.arm_sme import WIDENING_OPS, CombiningKind, Widening
from tilewright.dialects.vector.shapes import rank_of
from tilewright.ir import types
from tilewright.ir.diagnostics import IRError
from tilewright.transforms.rewrite import UNRELATED, Declined, Rewrite
from tilewright.transforms.sme import tiles
from tilewright.transforms.sme.outer_product_fusion import Chain, as_term, interleave
from tilewright.transforms.sme.rows import row_of
from tilewright.transforms.vector.sums import accumulated


@dataclass(frozen=True)
class PadProduct(Rewrite[arm_sme.OuterProductOp, Chain]):
    """An integer product that was not fused, as a widening one whose other terms are zero.

    outerproduct (extsi %a), (extsi %b)   ->   smopa_4way (%a, 0, 0, 0), (%b, 0, 0, 0)
    """

    roots = (arm_sme.OuterProductOp,)
    widenings: Sequence[Widening]

    def match(self, op: arm_sme.OuterProductOp) -> Chain | Declined:
        if not types.is_integer(op.tile_type):
            return UNRELATED
        chains = (Chain(each, [term]) for each in self.widenings if (term := as_term(op, each)))
        return next(chains, Declined("no widening product has these types and extensions"))

    def rewrite(self, op: arm_sme.OuterProductOp, match: Chain, b: Builder) -> Sequence[Value]:
        (term,), spare = match.terms, match.widening.ways - 1
        padded = [
            part and interleave([part, *[b.constant(0, part.type).ssa] * spare], b)
            for part in (term.lhs, term.rhs, op.lhs_mask, op.rhs_mask)
        ]
        widening = WIDENING_OPS[match.widening, op.kind.data]
        new = widening.build(operands=[*padded, op.acc], result_types=[op.tile_type])
        return [b.wrap(b.insert(new).result)]


def _lane(b: Builder, source: Value, index: Value, type: Attribute) -> Value:
    """One element, in every lane of a vector."""
    return b.broadcast_to(b.extract(source, index), type)


class ProductBySlices(Rewrite[arm_sme.OuterProductOp, None]):
    """outerproduct %a, %b acc(%t)   ->   scf.for %i { %t[%i] = %a[%i] * %b + %t[%i] }"""

    roots = (arm_sme.OuterProductOp,)

    def match(self, op: arm_sme.OuterProductOp) -> Declined | None:
        return UNRELATED if types.element_of(op.tile_type) in (f32, f64) else None

    def rewrite(self, op: arm_sme.OuterProductOp, match: None, b: Builder) -> Sequence[Value]:
        lhs, rhs, is_float = b.wrap(op.lhs), b.wrap(op.rhs), not types.is_integer(op.tile_type)
        if op.kind.data is CombiningKind.SUB:
            type = lhs.type
            lhs = b.value("arith.negf", [lhs], type) if is_float else b.constant(0, type) - lhs

        def row(index: Value, tile: Value) -> Value:
            old = tiles.get_slice(b, tile, index)
            new = accumulated(b, vector.ADD, _lane(b, lhs, index, lhs.type), rhs, old)
            if is_float:  # the instructions give only the default NaN
                new = b.select(b.compare("ord", new, new), new, float("nan"))
            if op.lhs_mask is None or op.rhs_mask is None:
                return new
            columns = b.wrap(op.rhs_mask)
            return b.select(_lane(b, b.wrap(op.lhs_mask), index, columns.type) & columns, new, old)

        start = b.wrap(op.acc) if op.acc else tiles.new_tile(b, op.tile_type, zero=True)
        return [tiles.by_slices(b, start, row)]


class ProductByRows(Rewrite[Operation, None]):
    """A scalable `vector.outerproduct` of any kind and mask, as arithmetic on its rows."""

    roots = (vector.OuterProductOp, vector.MaskOp)

    def match(self, op: Operation) -> Declined | None:
        product, _ = tiles.unmasked(op)
        if not isinstance(product, vector.OuterProductOp):
            return UNRELATED
        return None if types.is_scalable(product.result.type) else UNRELATED

    def rewrite(self, op: Operation, match: None, b: Builder) -> Sequence[Value]:
        product, outer = tiles.unmasked(op)
        lhs, rhs, type = b.wrap(product.lhs), b.wrap(product.rhs), product.result.type

        def combined(lhs: Value, rhs: Value, old: Value, mask: Value | None) -> Value:
            new = accumulated(b, product.kind, lhs, rhs, old if product.acc else None)
            return new if mask is None else b.select(mask, new, old)

        def row(index: Value, whole: Value) -> Value:
            old = b.extract(whole, index, type=rhs.type)
            mask = None if outer is None else row_of(b, outer.mask, index)
            return combined(_lane(b, lhs, index, rhs.type), rhs, old, mask)

        if tiles.is_tile(type):
            start = b.wrap(product.acc) if product.acc else tiles.new_tile(b, type, zero=True)
            return [tiles.by_slices(b, start, row)]
        result = b.wrap(product.acc) if product.acc else b.constant(0, type)
        if rank_of(type) == 1:
            mask = None if outer is None else b.wrap(outer.mask)
            return [combined(lhs, b.broadcast_to(rhs, type), result, mask)]
        if types.is_scalable(lhs.type):
            raise IRError(op, f"cannot lower {product.name} for SME: {type} is not a tile")
        for index in map(b.constant, range(lhs.shape[0])):
            result = b.replace(result, row(index, result), index)
        return [result]
