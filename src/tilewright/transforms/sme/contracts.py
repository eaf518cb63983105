"""`vector.contract` as outer products of extended rows, which fusion then makes widening ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects import vector
from tilewright.dialects.arm_sme.tile_types import mask_of, register, square_of
from tilewright.formats.dtypes import BF16, F32, F64, U8
from tilewright.ir import types
from tilewright.ir.traversal import nested_ops
from tilewright.isa.arm.sme import OUTER_PRODUCTS
from tilewright.isa.instruction import Instruction, Location, Operand
from tilewright.transforms.matrix.factors import Factor, Match, converted, matches
from tilewright.transforms.matrix.products import GROUPS, Product, as_product
from tilewright.transforms.remarks import misses_matrix_unit
from tilewright.transforms.rewrite import UNRELATED, Declined, Pass, Remark, Rewrite, apply_rewrites
from tilewright.transforms.sme import tiles
from tilewright.transforms.sme.factor_rows import has_rows, row_at
from tilewright.transforms.sme.packing import deinterleaved
from tilewright.transforms.vector.scalable import extent
from tilewright.transforms.vector.stack import StackVector

_F64 = Operand(F64, Location.VECTOR)
# It needs an optional feature, so only a contract on a tile of f64 gets it.
_DOUBLES = replace(OUTER_PRODUCTS[F32, F32], a=_F64, b=_F64, c=Operand(F64, Location.TILE))


def contracts_to_outer_products() -> Pass:
    def run(root: Operation, remark: Remark) -> None:
        names = {op.get_attr_or_prop("sym_name") for op in nested_ops(root)}
        free = (name for i in count() if StringAttr(name := f"outer_products_{i}") not in names)
        for op in (op for op in nested_ops(root) if isinstance(op, vector.ContractionOp)):
            if isinstance(plan := _plan(op), Declined):
                remark(op, misses_matrix_unit(plan.reason))
            else:
                factors = f"{plan.match.a.dtype} by {plan.match.b.dtype}"
                remark(op, f"this becomes {plan.match.instruction.name}, of {factors}")
        apply_rewrites(root, [ContractToOuterProducts(free)], remark)

    return Pass("contracts-to-outer-products", run)


class Plan(NamedTuple):
    product: Product
    match: Match


def _plan(op: vector.ContractionOp) -> Plan | Declined:
    if isinstance(product := as_product(op), Declined):
        return product
    instructions = [*OUTER_PRODUCTS.values(), *[_DOUBLES] * tiles.is_tile(op.acc.type)]
    if isinstance(found := matches(product, instructions), Declined):
        return found
    if any(map(types.is_scalable, op.operand_types)):
        found = [x for x in found if square_of(register(_total(x.instruction))) == op.acc.type]
        if not found or [len(loops) for loops in product.groups.values()] != [0, 1, 1, 1]:
            return Declined("it is scalable, but is not one matrix product into one tile")
        if not all(has_rows(product.operand(role), _k_axis(product, role)) for role in "ab"):
            return Declined("its K is scalable, or a factor's rows cannot be taken one at a time")
    # `bfmopa` flushes subnormals, so it gets only factors that were bf16 already.
    found = [x for x in found if BF16 not in {x.a.decoded, x.b.decoded}]
    return Plan(product, min(found, key=lambda match: match.cost))


def _total(instruction: Instruction) -> Attribute:
    return types.from_dtype(instruction.c.element)


def _k_axis(product: Product, role: str) -> int:
    return product.loops(role).index(product.groups["k"][0])


class ContractToOuterProducts(Rewrite[Operation, Plan]):
    """For each k, add the outer product of the factors' elements at that k.

                                                    %a0 = arith.extf (column 0 of %a)
        vector.contract (m,k)(k,n)(m,n)       ->    %b0 = arith.extf (row 0 of %b)
            %a, %b, %t : vector<[4]x2xf16>, ...     %t0 = vector.outerproduct %a0, %b0, %t
                                                    ... and so for k = 1

    A fixed-size contract is packed on the stack, and a function of its own walks over it a tile
    at a time, at any vector length. So the rest of its function stays out of streaming mode.
    """

    roots = (vector.ContractionOp, vector.MaskOp)

    def __init__(self, names: Iterator[str]) -> None:
        self._names = names

    def match(self, op: Operation) -> Plan | Declined:
        contract, _ = tiles.unmasked(op)
        plan = _plan(contract) if isinstance(contract, vector.ContractionOp) else UNRELATED
        return UNRELATED if isinstance(plan, Declined) else plan

    def rewrite(self, op: Operation, match: Plan, b: Builder) -> Sequence[Value]:
        if types.is_scalable(op.results[0].type):
            return [_into_tile(b, match)]
        return [_through_memory(b, match, next(self._names))]


def _operand(plan: Plan, role: str) -> tuple[SSAValue, bool]:
    """The narrowest vector with a factor's elements in their places, and whether it is unsigned."""
    factor: Factor = getattr(plan.match, role)
    if factor.elements.moves or factor.scales:
        return plan.product.operand(role), False
    return factor.elements.value, factor.elements.is_unsigned


def _narrowed(plan: Plan, role: str, part: Value) -> Value:
    element = types.from_dtype(getattr(plan.match.instruction, role).element)
    return converted(part, element, is_unsigned=_operand(plan, role)[1])


def _add_product(
    b: Builder, instruction: Instruction, rows: Sequence[Value], tile: Value, mask: Value | None
) -> Value:
    lhs, rhs = (
        converted(row, tile.element, is_unsigned=operand.element == U8)
        for row, operand in zip(rows, (instruction.a, instruction.b), strict=True)
    )
    return tiles.outer_product(b, lhs, rhs, tile, mask)


def _limit(b: Builder, product: Product, loop: int) -> Value:
    size = b.operand(extent(b, product.dims[loop]))
    if (limit := product.limits.get(loop)) is None:
        return size
    return b.min(size, limit if isinstance(limit, int) else b.wrap(limit))


def _sum_mask(b: Builder, product: Product) -> Value | None:
    if not product.limits.keys() & product.loops("c"):
        return None
    sizes = [_limit(b, product, loop) for loop in product.loops("c")]
    return b.value("vector.create_mask", sizes, mask_of(product.op.acc.type))


def _into_tile(b: Builder, plan: Plan) -> Value:
    product, instruction = plan.product, plan.match.instruction
    (k_loop,), tile, mask = product.groups["k"], b.wrap(product.op.acc), _sum_mask(b, product)
    is_flipped = product.order("c") != [0, 1]
    if is_flipped:
        instruction = replace(instruction, a=instruction.b, b=instruction.a)
    for k in range(product.size("k")):
        rows = [
            _narrowed(plan, role, row_at(b, _operand(plan, role)[0], _k_axis(product, role), k))
            for role in ("ba" if is_flipped else "ab")
        ]
        if k_loop in product.limits:
            rows = [b.select(_limit(b, product, k_loop) > k, row, 0) for row in rows]
        tile = _add_product(b, instruction, rows, tile, mask)
    return tile


def _packed(b: Builder, plan: Plan, role: str) -> Value:
    """[batch, K / ways, rows × ways]: the elements of one instruction's operand are consecutive."""
    product, ways = plan.product, plan.match.instruction.k
    held = StackVector.of(b, _narrowed(plan, role, b.wrap(_operand(plan, role)[0])))
    batches, rows, depth = map(product.size, GROUPS[role])
    shape = batches, -(-depth // ways), rows * ways
    packed = b.stack_buffer(held.buffer.element, *shape)
    if depth % ways or product.limits:
        with b.loops(shape) as at:
            b.store(b.constant(0, packed.element), packed, at)
    with b.loops([_limit(b, product, loop) for loop in product.loops(role)]) as lane:
        counters = dict(zip(product.loops(role), lane, strict=True))

        def flattened(group: str) -> Value:
            index = b.constant(0)
            for loop in product.groups[group]:
                index = index * product.dims[loop].size + counters[loop]
            return index

        batch, row, k = map(flattened, GROUPS[role])
        b.store(held[lane], packed, [batch, k // ways, row * ways + k % ways])
    return packed


def _through_memory(b: Builder, plan: Plan, name: str) -> Value:
    product, instruction = plan.product, plan.match.instruction
    old, order = b.wrap(product.op.acc), product.order("c")
    is_ordered = order == sorted(order)
    wide = converted(old, _total(instruction))
    sums = StackVector.of(b, wide if is_ordered else b.transpose(wide, order))
    arguments = {role: _packed(b, plan, role) for role in "ab"}
    arguments["c"] = b.view(sums.buffer, [*map(product.size, GROUPS["c"])])
    with b.outlined(name, arguments) as given:
        _multiply_packed(b, instruction, [given["a"], given["b"]], given["c"])
    new = sums.value()
    if not is_ordered:
        new = b.transpose(new, [order.index(axis) for axis in range(len(order))])
    new, mask = converted(new, old.element), _sum_mask(b, product)
    return new if mask is None else b.select(mask, new, old)


def _multiply_packed(
    b: Builder, instruction: Instruction, factors: Sequence[Value], sums: Value
) -> None:
    type, ways = square_of(register(sums.element)), instruction.k
    side, (batches, height, width) = tiles.slice_count(b, type), sums.shape

    def read(memory: Value, at: Sequence[Value], type: Attribute) -> Value:
        zero, indices = b.constant(0, memory.element).ssa, [index.ssa for index in at]
        return b.wrap(b.insert(vector.TransferReadOp(memory.ssa, indices, zero, type)).result)

    with (
        b.loop("batch", 0, batches) as batch,
        b.loop("i", 0, height, side) as i,
        b.loop("j", 0, width, side) as j,
    ):

        def step(word: Value, tile: Value) -> list[Value]:
            parts = [
                deinterleaved(b, read(x, [batch, word, start * ways], register(x.element)), ways)
                for x, start in zip(factors, (i, j), strict=True)
            ]
            for rows in zip(*parts, strict=True):
                tile = _add_product(b, instruction, rows, tile, None)
            return [tile]

        start = read(sums, [batch, i, j], type)
        (tile,) = b.fold("word", (0, factors[0].shape[1], 1), [start], step)
        b.write(tile, sums, [batch, i, j])
