"""Fusing chains of SME outer products into the instructions that sum two or four at once."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import VectorType
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Operation, SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects.arith import ConstantOp, ExtFOp
from tilewright.dialects.arm_sme import WIDENING_OPS, WIDENINGS, Extension, OuterProductOp, Widening
from tilewright.dialects.vector import ConstantMaskOp, CreateMaskOp, ExtractOp, ScalableExtractOp
from tilewright.dialects.vector.reshaping import interleaved
from tilewright.ir import types
from tilewright.transforms.rewrite import (
    UNRELATED,
    Declined,
    Pass,
    Remark,
    Rewrite,
    apply_rewrites,
    remove_dead_ops,
)

_EXTENSIONS = frozenset(Extension)


def arm_sme_outer_product_fusion() -> Pass:
    """Fuse chained SME outer products of extended inputs into 2-way and 4-way widening ones.

    Integer results are unchanged. Float results may round differently, and may be NaN where a
    masked-off lane meets an infinity or a NaN.
    """
    return fusion(WIDENINGS, may_make_nans=True)


def fusion(widenings: Sequence[Widening], *, may_make_nans: bool) -> Pass:
    """For a machine that has only these."""
    widest_first = sorted(widenings, key=lambda widening: -widening.ways)

    def run(root: Operation, remark: Remark) -> None:
        remove_dead_ops(root)  # an unused user must not keep a product from being fused
        apply_rewrites(root, [ExtractBeforeExtending()], remark)
        # Chains are cut from their ends, so what is left over comes first, as in MLIR.
        apply_rewrites(root, [FuseProducts(widest_first, may_make_nans)], remark, backwards=True)

    return Pass("arm-sme-outer-product-fusion", run)


def _extension_of(value: SSAValue) -> Operation | None:
    producer = value.owner
    return producer if isinstance(producer, Operation) and producer.name in _EXTENSIONS else None


class ExtractBeforeExtending(Rewrite[ExtractOp | ScalableExtractOp, Operation]):
    """Extend the part that is extracted, so that a product's operand is an extension.

        %wide = arith.extsi %narrow          ->    %part = vector.extract %narrow[%i]
        %row = vector.extract %wide[%i]            %row = arith.extsi %part

    An extension works on each element alone, so this is legal at any position. It is done for every
    `vector.scalable.extract`, and for a `vector.extract` that gives one scalable dimension.
    """

    roots = (ExtractOp, ScalableExtractOp)

    def match(self, op: ExtractOp | ScalableExtractOp) -> Operation | Declined:
        extension = _extension_of(op.operands[0])
        if extension is None:
            return UNRELATED
        part = op.result.type
        if isinstance(op, ExtractOp) and not (
            isinstance(part, VectorType) and part.get_num_scalable_dims() == 1
        ):
            return Declined("the extracted part is not a vector with one scalable dimension")
        return extension

    def rewrite(
        self, op: ExtractOp | ScalableExtractOp, match: Operation, b: Builder
    ) -> Sequence[Value]:
        narrow, *position = map(b.wrap, (match.operands[0], *op.operands[1:]))
        part_type = types.with_element(op.result.type, narrow.element)
        part = b.value(op.name, [narrow, *position], part_type, **op.properties)
        return [b.value(match.name, [part], op.result.type, **match.properties)]


@dataclass(frozen=True)
class Term:
    """An outer product, with its operands as they were before being extended."""

    op: OuterProductOp
    lhs: SSAValue
    rhs: SSAValue


@dataclass(frozen=True)
class Chain:
    widening: Widening
    terms: Sequence[Term]  # each accumulates onto the one before it


@dataclass(frozen=True)
class FuseProducts(Rewrite[OuterProductOp, Chain]):
    """Replace the two or four products that end at an op by one widening product.

        %0 = outerproduct (extf %a0), (extf %b0) acc(%t)         %a = vector.interleave %a0, %a1
        %1 = outerproduct (extf %a1), (extf %b1) acc(%0)    ->   %b = vector.interleave %b0, %b1
                                                                 %1 = fmopa_2way %a, %b acc(%t)

    The conditions:
    - Each product is the accumulator of the next, and has no other use.
    - All add, or all subtract.
    - All have masks, or none has.
    - All operands are extended from one element type, every lhs in one way and every rhs in one
      way, and `widenings` has an op for these and the tile.
    - Unless `may_make_nans`, no masked-off lane can meet an inf or a NaN: see `_may_make_nans`.

    The products may lie in different blocks or loops. They have no effects, and the operands of
    each dominate the last, where the fused op goes. It keeps the attributes that all share.
    """

    roots = (OuterProductOp,)
    widenings: Sequence[Widening]
    may_make_nans: bool

    def match(self, op: OuterProductOp) -> Chain | Declined:
        extended = [_extension_of(operand) is not None for operand in (op.lhs, op.rhs)]
        if not any(extended):
            return UNRELATED
        if not all(extended):
            return Declined("only one operand comes from an extension")
        outcome: Chain | Declined = Declined("no widening product has these types and extensions")
        for widening in self.widenings:
            if last := as_term(op, widening):
                outcome = _chain_ending_at(last, widening)
                if isinstance(outcome, Chain):
                    break
        if isinstance(outcome, Chain) and not self.may_make_nans and _may_make_nans(outcome):
            return Declined("the masks may differ, and a masked-off lane times inf would be NaN")
        return outcome

    def rewrite(self, op: OuterProductOp, match: Chain, b: Builder) -> Sequence[Value]:
        products = [term.op for term in match.terms]
        inputs = (
            [term.lhs for term in match.terms],
            [term.rhs for term in match.terms],
            [product.lhs_mask for product in products if product.lhs_mask is not None],
            [product.rhs_mask for product in products if product.rhs_mask is not None],
        )
        packed = [interleave(parts, b) if parts else None for parts in inputs]
        fused = WIDENING_OPS[match.widening, op.kind.data].build(
            operands=[*packed, products[0].acc],
            result_types=[op.result.type],
            attributes={
                name: value
                for name, value in op.attributes.items()
                if all(product.attributes.get(name) == value for product in products)
            },
        )
        return [b.wrap(b.insert(fused).result)]


def _may_make_nans(chain: Chain) -> bool:
    """Where one term is active, the instruction computes all, with 0 for their masked-off lanes.

    That is harmless if all terms have the same masks, or if fastmath says that all are finite.
    """
    first, *others = products = [term.op for term in chain.terms]
    if types.is_integer(first.tile_type):
        return False
    masked_alike = all(
        _is_same_mask(first.lhs_mask, op.lhs_mask) and _is_same_mask(first.rhs_mask, op.rhs_mask)
        for op in others
    )
    return not (masked_alike or all(_is_finite(op.lhs) and _is_finite(op.rhs) for op in products))


def _is_same_mask(first: SSAValue | None, second: SSAValue | None) -> bool:
    if first is None or second is None or first is second:
        return first is second
    a, b = first.owner, second.owner
    return (
        isinstance(a, CreateMaskOp | ConstantMaskOp | ConstantOp)
        and isinstance(b, type(a))
        and (list(a.operands), a.properties) == (list(b.operands), b.properties)
    )


def _is_finite(value: SSAValue) -> bool:
    flags = value.owner.fastmath if isinstance(value.owner, ExtFOp) else None
    return flags is not None and {FastMathFlag.NO_INFS, FastMathFlag.NO_NANS} <= flags.data


def _chain_ending_at(last: Term, widening: Widening) -> Chain | Declined:
    terms = [last]
    while len(terms) < widening.ways:
        previous = _term_before(terms[0], widening)
        if isinstance(previous, Declined):
            return Declined(f"{len(terms)} of {widening.ways} products found: {previous.reason}")
        terms.insert(0, previous)
    return Chain(widening, terms)


def _term_before(term: Term, widening: Widening) -> Term | Declined:
    op = term.op
    if op.acc is None or not isinstance(producer := op.acc.owner, OuterProductOp):
        return Declined("no outer product comes before")
    if not op.acc.has_one_use():
        return Declined("the one before has other uses, so fusing would not remove it")
    if producer.kind != op.kind:
        return Declined("one adds and another subtracts")
    if (producer.lhs_mask is None) != (op.lhs_mask is None):
        return Declined("one has masks and another has none")
    previous = as_term(producer, widening)
    if previous is None or previous.lhs.type != term.lhs.type:
        return Declined("the one before is not extended in the same way from the same type")
    return previous


def as_term(op: OuterProductOp, widening: Widening) -> Term | None:
    bits = types.bits_of(op.result.type) // widening.ways
    lhs, rhs = _narrowed(op.lhs, widening.lhs, bits), _narrowed(op.rhs, widening.rhs, bits)
    if lhs is None or rhs is None or lhs.type != rhs.type:
        return None
    elements = types.element_of(lhs.type), types.element_of(op.result.type)
    return Term(op, lhs, rhs) if elements in widening.elements else None


def _narrowed(value: SSAValue, kind: Extension, bits: int) -> SSAValue | None:
    """The `bits`-wide vector that one or more extensions of this kind turn into `value`."""
    while (extension := _extension_of(value)) is not None and extension.name == kind:
        value = extension.operands[0]
        if types.bits_of(value.type) == bits:
            return value
    return None


def interleave(parts: Sequence[SSAValue], b: Builder) -> SSAValue:
    """The vector whose element n·i + k is element i of part k, for n a power of two."""
    if len(parts) == 1:
        return parts[0]
    even, odd = (b.wrap(interleave(parts[start::2], b)) for start in (0, 1))
    return b.value("vector.interleave", [even, odd], interleaved(even.type)).ssa
