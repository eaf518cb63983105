"""The `affine` dialect as `scf`, `memref` and `arith`."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import islice
from operator import and_
from typing import Any

from xdsl.dialects.builtin import DYNAMIC_INDEX, i1
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineConstraintKind,
    AffineDimExpr,
    AffineMap,
)
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Value
from tilewright.dialects import affine
from tilewright.dialects.memref import ATOMIC_KINDS
from tilewright.ir.registry import op_class
from tilewright.transforms.regions import inline, loop_nest
from tilewright.transforms.rewrite import Rewrite

# `memref.atomic_rmw`'s kinds that `vector` spells otherwise.
_KINDS = {
    **{f"{name}{type}": name for name in ("add", "mul") for type in "fi"},
    **{f"{name}i": name for name in ("and", "or", "xor")},
    **{f"{name}{sign}": f"{name}{sign}i" for name in ("min", "max") for sign in "su"},
}
_ACCESSES = {
    "affine.load": "memref.load",
    "affine.store": "memref.store",
    "affine.vector_load": "vector.load",
    "affine.vector_store": "vector.store",
    "affine.prefetch": "memref.prefetch",
}
_OPERATORS = {
    AffineBinaryOpKind.Add: "arith.addi",
    AffineBinaryOpKind.Mul: "arith.muli",
    AffineBinaryOpKind.FloorDiv: "arith.floordivsi",
    AffineBinaryOpKind.CeilDiv: "arith.ceildivsi",
}


def _modulo(b: Builder, x: Value, y: Value) -> Value:
    return x - b.binary("arith.floordivsi", x, y) * y


def _evaluate(b: Builder, expr: Any, dimensions: int, operands: Sequence[SSAValue]) -> Value:
    if isinstance(expr, AffineConstantExpr):
        return b.constant((expr.value + 2**63) % 2**64 - 2**63)
    if not isinstance(expr, AffineBinaryOpExpr):
        return b.wrap(
            operands[expr.position + (0 if isinstance(expr, AffineDimExpr) else dimensions)]
        )
    x, y = (_evaluate(b, side, dimensions, operands) for side in (expr.lhs, expr.rhs))
    return b.binary(_OPERATORS[expr.kind], x, y) if expr.kind in _OPERATORS else _modulo(b, x, y)


def apply_map(b: Builder, map: AffineMap, operands: Sequence[SSAValue]) -> list[Value]:
    return [_evaluate(b, expr, map.num_dims, operands) for expr in map.results]


def _extremum(b: Builder, op: Any) -> Sequence[Value]:
    return [
        reduce(b.min if op.name == "affine.min" else b.max, apply_map(b, op.map.data, op.operands))
    ]


def _access(b: Builder, op: Any) -> Sequence[Value]:
    leading = op.operands[: len(op.operands) - len(op.indices)]
    operands = [*map(b.wrap, leading), *apply_map(b, op.map.data, op.indices)]
    properties = {key: value for key, value in op.properties.items() if key != "map"}
    return b.results(b.op(_ACCESSES[op.name], operands, op.result_types, properties))


def _for(b: Builder, op: affine.ForOp) -> Sequence[Value]:
    low = reduce(b.max, apply_map(b, op.lower.data, op.lower_operands))
    high = reduce(b.min, apply_map(b, op.upper.data, op.upper_operands))
    bounds, initial = (low, high, op.step.value.data), list(map(b.wrap, op.inits))
    return b.fold("i", bounds, initial, lambda *arguments: inline(b, op.body.block, arguments))


def _if(b: Builder, op: affine.IfOp) -> Sequence[Value]:
    condition, tests = op.condition.data, [b.constant(1, i1)]
    for each in condition.constraints:
        lhs, rhs = (_evaluate(b, e, condition.num_dims, op.arguments) for e in (each.lhs, each.rhs))
        predicate = {AffineConstraintKind.ge: "sge", AffineConstraintKind.le: "sle"}.get(
            each.kind, "eq"
        )
        tests.append(b.compare(predicate, lhs, rhs))
    sides = [Region(Block()), Region(Block())]
    branch = b.op("scf.if", [reduce(and_, tests)], op.result_types, regions=sides)
    for side, region in zip(sides, op.regions, strict=True):
        with b.at(InsertPoint.at_end(side.block)):
            b.op("scf.yield", inline(b, region.block, []) if region.blocks else [])
    return b.results(branch)


def _parallel(b: Builder, op: affine.ParallelOp) -> Sequence[Value]:
    limits = []
    for pick, (map, groups, operands) in zip((b.max, b.min), op.bounds(), strict=True):
        values = iter(apply_map(b, map.data, operands))
        limits.append([reduce(pick, islice(values, int(count))) for count in groups.get_values()])
    bounds = list(zip(limits[0], limits[1], (step.value.data for step in op.steps), strict=True))
    kinds = [_KINDS.get(name := ATOMIC_KINDS[kind.value.data], name) for kind in op.reductions]

    def body(counters: list[Value], carried: Sequence[Value]) -> list[Value]:
        steps = zip(kinds, carried, inline(b, op.body.block, counters), strict=True)
        return [new if kind == "assign" else b.combine(kind, old, new) for kind, old, new in steps]

    initial = [b.neutral(kind, type) for kind, type in zip(kinds, op.result_types, strict=True)]
    return loop_nest(b, bounds, initial, body)


def _inner_basis(b: Builder, op: Any, count: int) -> list[Value]:
    """The sizes of all of `count` indices but the outermost."""
    dynamic = map(b.wrap, op.dynamic_basis)
    sizes = [
        next(dynamic) if n == DYNAMIC_INDEX else b.constant(n) for n in op.static_basis.get_values()
    ]
    return sizes[len(sizes) - count + 1 :]


def _delinearize(b: Builder, op: affine.DelinearizeIndexOp) -> Sequence[Value]:
    rest, indices = b.wrap(op.linear_index), []
    for size in reversed(_inner_basis(b, op, len(op.results))):
        indices.append(_modulo(b, rest, size))
        rest = b.binary("arith.floordivsi", rest, size)
    return [rest, *reversed(indices)]


def _linearize(b: Builder, op: affine.LinearizeIndexOp) -> Sequence[Value]:
    total, *indices = [*map(b.wrap, op.multi_index)] or [b.constant(0)]
    for index, size in zip(indices, _inner_basis(b, op, len(indices) + 1), strict=True):
        total = total * size + index
    return [total]


_LOWERINGS: dict[str, Callable[[Builder, Any], Sequence[Value]]] = {
    **dict.fromkeys(_ACCESSES, _access),
    **dict.fromkeys(("affine.apply", "affine.max", "affine.min"), _extremum),
    "affine.delinearize_index": _delinearize,
    "affine.for": _for,
    "affine.if": _if,
    "affine.linearize_index": _linearize,
    "affine.parallel": _parallel,
}


class LowerAffine(Rewrite[Operation, None]):
    """affine.load %a[%i floordiv 2]   ->   memref.load %a[arith.floordivsi %i, 2]"""

    roots = tuple(map(op_class, _LOWERINGS))

    def rewrite(self, op: Operation, match: None, b: Builder) -> Sequence[Value]:
        return _LOWERINGS[op.name](b, op)
