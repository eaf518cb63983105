"""Lowering a register tile's `vector.contract` on factors that are packed in words along k."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import i8, i32
from xdsl.ir import Operation, SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects.vector import BitCastOp, ContractionOp
from tilewright.ir import types
from tilewright.isa.instruction import Instruction
from tilewright.transforms.cpu.dot_products import find_dot_product, is_exact, packed_integers
from tilewright.transforms.rewrite import Declined, Rewrite
from tilewright.transforms.vector.contractions import are_column_dots, why_not_unrolled
from tilewright.transforms.vector.packed_fields import words_of_columns

_Words = tuple[SSAValue, SSAValue]  # of the left factor as [m, words], and the right as [words, n]


def _words_of_rows(elements: SSAValue) -> SSAValue | None:
    return cast.source if isinstance(cast := elements.owner, BitCastOp) else None


def _why_not_a_matmul(op: ContractionOp) -> Declined | None:
    if (declined := why_not_unrolled(op)) is not None:
        return declined
    return Declined("these are dot products of columns") if are_column_dots(op) else None


@dataclass(frozen=True)
class ContractToBf16DotProducts(Rewrite[ContractionOp, _Words]):
    """Broadcast each pair of the left factor, and multiply it by the pairs of a row of words.

        %x = arith.extf (bf16 of %xs' rows)             %pair = vector.broadcast %xs[m, j]
        %w = arith.extf (bf16 of %ws' columns)     ->   vdpbf16ps %acc[m], %pair, %ws[j]
        vector.contract (m,k)(k,n)(m,n) %x, %w, %acc

    The instruction flushes subnormals. So this is only for kernels, which keep clear of those.
    """

    roots = (ContractionOp,)
    dot: Instruction

    def match(self, op: ContractionOp) -> _Words | Declined:
        if (declined := _why_not_a_matmul(op)) is not None:
            return declined
        x, w = (self._narrow(factor) for factor in (op.lhs, op.rhs))
        xs, ws = (
            (None, None) if x is None or w is None else (_words_of_rows(x), words_of_columns(w))
        )
        if xs is None or ws is None or {types.element_of(v.type) for v in (xs, ws)} != {i32}:
            return Declined("a factor is not made of bf16 that were unpacked from words")
        if types.shape_of(op.acc.type)[1] % self.dot.lanes:
            return Declined("the tile is not whole registers wide")
        return xs, ws

    def rewrite(self, op: ContractionOp, match: _Words, b: Builder) -> Sequence[Value]:
        (xs, ws), acc, lanes = map(b.wrap, match), b.wrap(op.acc), self.dot.lanes
        element, (rows, columns) = types.from_dtype(self.dot.a.element), acc.shape

        def registers(row: Value) -> list[Value]:
            return [b.slice(row, start, lanes) for start in range(0, columns, lanes)]

        sums = [registers(b.extract(acc, m)) for m in range(rows)]
        for word in range(ws.shape[0]):
            pairs = [b.reinterpret(each, element) for each in registers(b.extract(ws, word))]
            for m in range(rows):
                x = b.reinterpret(b.broadcast(b.extract(xs, m, word), lanes), element)
                sums[m] = [
                    b.intrinsic(self.dot.intrinsic, [total, x, w], total.type)
                    for total, w in zip(sums[m], pairs, strict=True)
                ]
        return [b.stack([b.concatenate(row) for row in sums])]

    def _narrow(self, factor: SSAValue) -> SSAValue | None:
        owner, (narrow, wide) = (
            factor.owner,
            (types.from_dtype(o.element) for o in (self.dot.a, self.dot.c)),
        )
        if not isinstance(owner, Operation) or owner.name != "arith.extf":
            return None
        found = [types.element_of(each.type) for each in (owner.operands[0], factor)]
        return owner.operands[0] if found == [narrow, wide] else None


@dataclass(frozen=True)
class ContractToMatrixProducts(Rewrite[ContractionOp, tuple[Instruction, _Words, bool]]):
    """Multiply two rows by two columns over eight k at once, which is twice a dot product's work.

    %x = arith.extsi (bytes of %xs' two rows)         %rows = two words of each row of %xs
    %w = arith.extsi (bytes of %ws' columns)     ->   %columns = those of two columns, zipped
    vector.contract (m,k)(k,n)(m,n) %x, %w, %acc      smmla %sums, %rows, %columns
    """

    roots = (ContractionOp,)
    products: Sequence[Instruction]

    def match(self, op: ContractionOp) -> tuple[Instruction, _Words, bool] | Declined:
        if (declined := _why_not_a_matmul(op)) is not None:
            return declined
        x, w = packed_integers(op.lhs, _words_of_rows), packed_integers(op.rhs, words_of_columns)
        if x is None or w is None:
            return Declined("a factor is not made of integers that were unpacked from words")
        (rows, columns), words = types.shape_of(op.acc.type), types.shape_of(w.words.type)[0]
        if rows != 2 or columns % 4 or words % 2:
            return Declined("the tile is not two rows of whole registers, over pairs of words")
        if (product := find_dot_product(self.products, x.integers, w.integers)) is None:
            return Declined("the CPU has no matrix product for these integers")
        return product, (x.words, w.words), not is_exact(product, x.integers, w.integers)

    def rewrite(
        self, op: ContractionOp, match: tuple[Instruction, _Words, bool], b: Builder
    ) -> Sequence[Value]:
        (product, words, is_swapped), acc = match, b.wrap(op.acc)
        xs, ws = map(b.wrap, words)
        (depth, columns), top, bottom = ws.shape, b.extract(acc, 0), b.extract(acc, 1)
        # Where each of a register's four sums belongs, as a row and one of two columns.
        places = [(i % 2, i // 2) if is_swapped else (i // 2, i % 2) for i in range(4)]
        registers = []
        for n in range(0, columns, 2):
            sums = b.shuffle(top, bottom, [row * columns + n + j for row, j in places])
            for k in range(0, depth, 2):
                x = b.shuffle(
                    b.extract(xs, 0), b.extract(xs, 1), [k, k + 1, depth + k, depth + k + 1]
                )
                w = b.shuffle(
                    b.extract(ws, k), b.extract(ws, k + 1), [n, columns + n, n + 1, columns + n + 1]
                )
                factors = [b.reinterpret(each, i8) for each in ((w, x) if is_swapped else (x, w))]
                sums = b.intrinsic(product.intrinsic, [sums, *factors], sums.type)
            registers.append(sums)
        every = b.concatenate(registers)
        rows = [[n // 2 * 4 + places.index((m, n % 2)) for n in range(columns)] for m in (0, 1)]
        return [b.stack([b.shuffle(every, every, picks) for picks in rows])]
