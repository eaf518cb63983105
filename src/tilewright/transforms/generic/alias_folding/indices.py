"""Writing index arithmetic as ops that keep the rules for dimensions and symbols."""

from collections.abc import Sequence
from functools import partial, reduce

from xdsl.dialects.builtin import DYNAMIC_INDEX, AffineMapAttr, DenseArrayBase, UnitAttr, i64
from xdsl.dialects.utils import split_dynamic_index_list
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSymExpr,
)

from tilewright.builder import Builder
from tilewright.dialects import affine, memref
from tilewright.dialects.affine import Role, Roles
from tilewright.dialects.affine.roles import scope_of
from tilewright.dialects.arith import ConstantOp, constant_int
from tilewright.ir.types import INDEX, shape_of
from tilewright.transforms.generic.alias_folding.polynomials import Polynomial, Product, from_affine

# The most `affine.apply` ops that are composed into one index, and the most operands it may have.
_MAX_COMPOSED = 8


class Scopes:
    """What is known about each function, for one run of a pass."""

    def __init__(self) -> None:
        self._roles: dict[Operation | None, Roles] = {}
        self._constants: dict[Operation | None, dict[int | None, SSAValue]] = {}

    def roles(self, op: Operation) -> Roles:
        scope = scope_of(op)
        return self._roles.setdefault(scope, Roles(scope))

    def constant(self, b: Builder, number: int) -> SSAValue:
        """One that the function already begins with, or else a new one at its top."""
        entry = b.entry_block()
        if (known := self._constants.get(entry.parent_op())) is None:
            known = self._constants[entry.parent_op()] = {}
            for op in entry.ops:
                if not isinstance(op, ConstantOp):
                    break
                if op.results[0].type == INDEX:
                    known[constant_int(op.results[0])] = op.results[0]
        if number in known and known[number].owner.parent is not None:
            return known[number]
        return b.constant(number).ssa


class IndexWriter:
    """Writes the indices that `user` needs."""

    def __init__(self, b: Builder, scopes: Scopes, user: Operation) -> None:
        self._b, self._scopes, self._user = b, scopes, user
        self._roles = scopes.roles(user)

    def value(self, index: Polynomial) -> SSAValue:
        if len(index.order) == 1 and index.terms == {index.order: 1}:
            return index.order[0]
        index = self._composed(index)
        if index.number is not None:
            return self._scopes.constant(self._b, index.number)
        if len(index.order) == 1 and index.terms == {index.order: 1}:
            return index.order[0]
        return self._apply(index) if self._is_affine(index) else self._multiply_out(index)

    def _is_dimension(self, value: SSAValue) -> bool:
        return self._roles.of(value) is Role.DIMENSION

    def _is_affine(self, index: Polynomial) -> bool:
        return all(sum(map(self._is_dimension, product)) <= 1 for product in index.terms)

    def _composed(self, index: Polynomial) -> Polynomial:
        pending = list(index.order)
        for _ in range(_MAX_COMPOSED):
            op = next((v.owner for v in pending if isinstance(v.owner, affine.ApplyOp)), None)
            if op is None:
                break
            pending = [value for value in pending if value is not op.result]
            inner = from_affine(op.map.data.results[0], op.map.data, op.arguments)
            if inner is not None:
                whole = index.substituted(op.result, inner)
                if whole.is_small and len(whole.order) <= _MAX_COMPOSED and self._is_affine(whole):
                    index = whole
                    pending += inner.order
        return index

    def _apply(self, index: Polynomial) -> SSAValue:
        dimensions = [value for value in index.order if self._is_dimension(value)]
        operands = dimensions + [value for value in index.order if value not in dimensions]
        leaves = [
            *map(AffineDimExpr, range(len(dimensions))),
            *map(AffineSymExpr, range(len(operands) - len(dimensions))),
        ]

        def positions(product: Product) -> list[int]:
            return sorted(map(operands.index, product))

        def term(product: Product) -> AffineExpr:
            factors = [leaves[position] for position in positions(product)]
            if index.terms[product] != 1 or not product:
                factors.append(AffineConstantExpr(index.terms[product]))
            return reduce(partial(AffineBinaryOpExpr, AffineBinaryOpKind.Mul), factors)

        products = sorted(index.terms, key=lambda product: (not product, positions(product)))
        total = reduce(partial(AffineBinaryOpExpr, AffineBinaryOpKind.Add), map(term, products))
        affine_map = AffineMap(len(dimensions), len(operands) - len(dimensions), (total,))
        return self._map_op(affine.ApplyOp.name, affine_map, operands)

    def _map_op(self, name: str, affine_map: AffineMap, operands: Sequence[SSAValue]) -> SSAValue:
        values = [self._b.wrap(operand) for operand in operands]
        return self._b.value(name, values, INDEX, map=AffineMapAttr(affine_map)).ssa

    def _multiply_out(self, index: Polynomial) -> SSAValue:
        """No affine map multiplies two loop counters, so `arith` does."""
        total = Polynomial.of(0)
        for product, coefficient in index.terms.items():
            term = Polynomial.of(coefficient)
            if product:
                factors = map(self._b.wrap, sorted(product, key=index.order.index))
                term *= Polynomial.of(reduce(lambda a, b: a * b, factors).ssa)
            total += term
        return self.value(total)

    def results_of(self, affine_map: AffineMap, operands: Sequence[SSAValue]) -> list[Polynomial]:
        results = []
        for expr in affine_map.results:
            if (index := from_affine(expr, affine_map, operands)) is None:
                alone = AffineMap(affine_map.num_dims, affine_map.num_symbols, (expr,))
                index = Polynomial.of(self._map_op(affine.ApplyOp.name, alone, operands))
            results.append(index)
        return results

    def linearize(
        self, indices: Sequence[Polynomial], sizes: memref.Mixed, *, disjoint: bool
    ) -> Polynomial:
        if all(i.number is not None for i in indices) and all(isinstance(n, int) for n in sizes):
            total = Polynomial.of(0)
            for index, size in zip(indices, sizes, strict=True):
                total = total * Polynomial.of(size) + index
            return total
        static, dynamic = split_dynamic_index_list(sizes, DYNAMIC_INDEX)
        op = affine.LinearizeIndexOp.build(
            operands=[[self.value(index) for index in indices], dynamic],
            result_types=[INDEX],
            properties={
                "static_basis": DenseArrayBase.from_list(i64, static),
                "disjoint": UnitAttr() if disjoint else None,
            },
        )
        return Polynomial.of(self._b.insert(op).linear_index)

    def delinearize(self, index: Polynomial, basis: memref.Mixed, count: int) -> list[Polynomial]:
        """Into `count` digits. The basis may leave out the outermost one's bound."""
        static, dynamic = split_dynamic_index_list(basis, DYNAMIC_INDEX)
        if (rest := index.number) is not None and not dynamic:
            digits = []
            for size in reversed(static[1 - count :]):
                rest, digit = divmod(rest, size)
                digits.append(digit)
            return [Polynomial.of(digit) for digit in (rest, *reversed(digits))]
        op = affine.DelinearizeIndexOp.build(
            operands=[self.value(index), dynamic],
            result_types=[[INDEX] * count],
            properties={"static_basis": DenseArrayBase.from_list(i64, static)},
        )
        return [Polynomial.of(result) for result in self._b.insert(op).results]

    def sizes(self, source: SSAValue, axes: Sequence[int]) -> list[SSAValue | int]:
        shape = shape_of(source.type)
        if all(shape[axis] != DYNAMIC_INDEX for axis in axes):
            return [shape[axis] for axis in axes]
        if self._user.dialect_name() == "affine" and self._user.parent_op() is not scope_of(
            self._user
        ):
            # Inside a loop, only `memref.dim` gives a symbol.
            found = {
                a: self._b.dim(self._b.wrap(source), a).ssa
                for a in axes
                if shape[a] == DYNAMIC_INDEX
            }
        else:
            types = memref.ExtractStridedMetadataOp.types_for(memref.memref_type(source))
            op = self._b.op(memref.ExtractStridedMetadataOp.name, [self._b.wrap(source)], types)
            found = dict(enumerate(op.results[2:]))
        return [found[axis] if shape[axis] == DYNAMIC_INDEX else shape[axis] for axis in axes]

    def at_least_one(self, size: SSAValue | int) -> SSAValue | int:
        if isinstance(size, int):
            return size
        bounds = AffineMap(0, 1, (AffineSymExpr(0), AffineConstantExpr(1)))
        return self._map_op(affine.MaxOp.name, bounds, [size])
