"""Reading a structured op as y[batch, m, n] = epilogue(x[batch, m, k] @ w[batch, n, k].T).

Each of batch, M, N and K is any number of loops. Which factors a loop indexes says which it is in.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import FloatAttr, IntegerAttr, NoneAttr, TensorType, f32, i8, i16, i32
from xdsl.ir import Attribute, OpResult
from xdsl.ir.affine import AffineDimExpr

from tilewright.dialects.arith.constants import splat_bits
from tilewright.dialects.linalg import IteratorType, StructuredOp
from tilewright.formats.record import Format
from tilewright.formats.tiles import Packing
from tilewright.ir import types
from tilewright.ir.registry import op_class
from tilewright.runtime.signature import Linear
from tilewright.transforms.linalg.contractions.consumers import Fused, moved, with_consumers
from tilewright.transforms.linalg.contractions.expressions import (
    Apply,
    Node,
    Read,
    Sum,
    as_indices,
    indices_in,
    loops_in,
    name_of,
    nodes_in,
    operands_of,
    substituted,
    through,
    yielded,
)
from tilewright.transforms.linalg.contractions.factors import Factor, decodes, factor_of
from tilewright.transforms.linalg.contractions.near_misses import (
    DIFFERENCES,
    PRODUCTS,
    SUMS,
    holds_a_matrix_product,
)
from tilewright.transforms.linalg.generics import plain_loops
from tilewright.transforms.linalg.sizes import loop_size
from tilewright.transforms.remarks import misses_matrix_unit
from tilewright.transforms.rewrite import UNRELATED, Declined

_EXTENSIONS = "arith.extf", "arith.extsi", "arith.extui"


@dataclass(frozen=True)
class Kernels:
    """What a target's kernels take."""

    target: str
    operands: Mapping[str, Sequence[str]]  # each weight format's activation formats
    reads_arrays: bool  # whether plain weights are read as they lie, in either order
    # On a GPU, how x and w are packed. A CPU packs only w, as panels.
    packings: Callable[[Linear], tuple[Packing | None, Packing | None]] | None


@dataclass(frozen=True)
class Side:
    factor: Factor
    format: Format
    batch: tuple[int, ...]
    rows: tuple[int, ...]  # M or N


@dataclass(frozen=True)
class Contraction:
    op: StructuredOp
    x: Side
    w: Side
    depth: tuple[int, ...]
    sums: Sum
    result: Fused

    @property
    def batch(self) -> tuple[int, ...]:
        return self.x.batch


def match(op: StructuredOp, kernels: Kernels) -> Contraction | Declined:
    every = range(len(op.iterators))
    depth = [loop for loop in every if op.iterators[loop] is IteratorType.REDUCTION]
    if not depth or any(map(_is_encoded, op.operand_types)):
        return UNRELATED

    def unread(reason: str) -> Declined:
        return _missed(reason) if holds_a_matrix_product(op) else UNRELATED

    if len(op.outs) != 1:
        return unread("it has several outputs: give the product an op of its own")
    total = Sum(op.body.block.args[-1].type)
    if (value := _step(op, total, {*depth})) is None:
        return unread("its body is long, or has regions or effects: compute the factors before it")
    if (found := _product(value, total)) is None:
        return unread("each product or sum is converted: convert the factors, or the result")
    used = [loops_in(each) for each in found]
    if any(_is_wider_than_its_reads(each, {*depth}) for each in found):
        return _missed("one factor joins rows with columns: scale an operand, or the result")
    if not all(each & {*depth} for each in used):
        return UNRELATED
    own = [(a - b) - {*depth} for a, b in (used, used[::-1])]
    indices = [index.used_dims() for map in op.maps for index in map.results]
    slides = any(each & {*depth} and each - {*depth} for each in indices)
    if not any(own) or (slides and not all(own)):
        return Declined("this is no matrix product: each result has factors of its own")
    kept = plain_loops(op.maps[-1])
    if sorted([*kept, *depth]) != list(every) or len(kept) != len(op.maps[-1].results):
        return _missed("its output is not indexed by each parallel loop once")
    if (reason := _objection(total.type, found)) is not None:
        return _missed(reason)

    sums = Sum(i32 if types.is_integer(total.type) else f32)
    result = with_consumers(Fused(op, _with_initial_value(op, sums, value), tuple(kept)))
    depth = _in_memory_order(depth, found)
    factors = [factor_of(each, [(loop, loop_size(op, loop)) for loop in depth]) for each in found]
    choices = list(_choices(factors, used, own, result.loops, kernels))
    if not choices:
        pair = " by ".join(each.name for each in factors)
        return _missed(f"{kernels.target} has no kernel that multiplies {pair} exactly")
    _, x, w = min(choices, key=lambda each: each[0])
    return Contraction(op, x, w, tuple(depth), sums, result)


def _missed(reason: str) -> Declined:
    return Declined(misses_matrix_unit(reason))


def _is_encoded(type: Attribute) -> bool:
    return isinstance(type, TensorType) and not isinstance(type.encoding, NoneAttr)


def _is_wider_than_its_reads(factor: Node, depth: set[int]) -> bool:
    """Written out, `x[m, k] * w[n, k]` would take M × N × K elements."""
    reads = [loops_in(each) for each in nodes_in(factor) if isinstance(each, Read)]
    deep = [each for each in reads if each & depth]
    return bool(deep) and set[int]().union(*deep) not in deep


def _step(op: StructuredOp, total: Sum, depth: set[int]) -> Node | None:
    """The next total. The op before may have written out the products of rows and columns."""

    def read(cheap: Callable[[Node], bool]) -> Node | None:
        loops = as_indices(range(len(op.iterators)))
        return yielded(op, loops, lambda i, e: total if i == len(op.ins) else through(e, cheap))

    if (value := read(decodes)) is None or _product(value, total) is not None:
        return value
    deeper = read(lambda node: decodes(node) or name_of(node) in PRODUCTS)
    if deeper is None or (found := _product(deeper, total)) is None:
        return value
    x, w = map(loops_in, found)
    return deeper if x - w - depth and w - x - depth else value


def _product(value: Node, total: Sum) -> Sequence[Node] | None:
    """The factors, if the value adds their product to the total, or subtracts it."""
    name, operands = name_of(value), operands_of(value)
    if name == "math.fma" and operands[2] is total:
        factors = operands[:2]
    elif total in (operands if name in SUMS else operands[:1] if name in DIFFERENCES else ()):
        term = operands[operands[0] is total]
        while name_of(term) in _EXTENSIONS:
            (term,) = operands_of(term)
        factors = operands_of(term) if name_of(term) in PRODUCTS else ()
    else:
        return None
    return factors if factors and not any(total in nodes_in(each) for each in factors) else None


def _objection(total: Attribute, factors: Sequence[Node]) -> str | None:
    if total not in (f32, i32, i16, i8):  # integers wrap alike, whenever they are cut short
        return f"it sums in {total}, and kernels sum in f32 or i32"
    if factors[0].type != total:
        return f"each product is cut to {factors[0].type}: extend the factors, not the product"
    return None


def _with_initial_value(op: StructuredOp, sums: Sum, step: Node) -> Node:
    type = step.type

    def apply(name: str, *operands: Node) -> Node:
        return Apply(op_class(name).create(result_types=[type]), operands)

    value = sums if type == sums.type else apply("arith.trunci", sums)
    initial = moved(
        Read(op.outs[0], substituted(op.maps[-1].results, as_indices(range(len(op.iterators)))))
    )
    if name_of(step) in DIFFERENCES:
        return apply(name_of(step), initial, value)
    if _is_zero(initial):
        return value
    return apply("arith.addi" if types.is_integer(type) else "arith.addf", value, initial)


def _is_zero(node: Node) -> bool:
    """Or undefined."""
    if isinstance(node, Read):
        array = node.array
        is_empty = isinstance(array, OpResult) and array.op.name == "tensor.empty"
        return is_empty or splat_bits(array) == 0
    number = node.op.properties.get("value") if isinstance(node, Apply) else None
    return isinstance(number, FloatAttr | IntegerAttr) and number.value.data == 0


def _in_memory_order(depth: Sequence[int], factors: Sequence[Node]) -> list[int]:
    """As the factor that has most of them to itself holds them, so that it needs no copy."""
    reads = [each for factor in factors for each in nodes_in(factor) if isinstance(each, Read)]
    orders = [
        [
            i.position
            for i in indices_in(each)
            if isinstance(i, AffineDimExpr) and i.position in depth
        ]
        for each in reads
    ]
    return list(dict.fromkeys([*max(orders, key=len, default=[]), *depth]))


def _choices(
    factors: Sequence[Factor],
    used: Sequence[set[int]],
    own: Sequence[set[int]],
    order: Sequence[int],
    kernels: Kernels,
) -> Iterator[tuple[tuple[int, bool], Side, Side]]:
    """x and w, with their cost: first how far formats are widened, and then whether y is turned."""
    batch = tuple(loop for loop in order if loop in used[0] & used[1])
    innermost = next(loop for loop in reversed(order) if loop in own[0] | own[1])
    for x, w in (0, 1), (1, 0):
        n = tuple(loop for loop in order if loop in own[w])
        m = tuple(loop for loop in order if loop not in (*batch, *n))
        for i, activations in enumerate(_formats(factors[x], kernels)):
            for j, weights in enumerate(_formats(factors[w], kernels)):
                if activations.name in kernels.operands.get(weights.name, ()):
                    sides = (
                        Side(factors[x], activations, batch, m),
                        Side(factors[w], weights, batch, n),
                    )
                    yield (i + j, innermost not in n), *sides


def _formats(factor: Factor, kernels: Kernels) -> list[Format]:
    """bf16 lacks the last bits of the tiniest scaled values. The host has no need of it."""
    is_exact = kernels.reads_arrays and factor.scales is not None
    return [each for each in factor.formats if not (is_exact and each.name == "bf16")]
