"""Reductions over threads, as shuffles and workgroup memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import mul
from typing import TypeAlias

from xdsl.dialects.builtin import MemRefType, i1, i32
from xdsl.ir import Operation

from tilewright.builder import Builder, Value
from tilewright.dialects import arith, gpu, memref, scf
from tilewright.interpreter.gpu.waves import MAX_THREADS
from tilewright.ir.diagnostics import IRError
from tilewright.ir.types import INDEX
from tilewright.transforms.regions import inline
from tilewright.transforms.rewrite import Rewrite

Reduce: TypeAlias = gpu.SubgroupReduceOp | gpu.AllReduceOp
Combine: TypeAlias = Callable[[Value, Value], Value]


@dataclass(frozen=True)
class ReduceByShuffles(Rewrite[Reduce, None]):
    """gpu.subgroup_reduce add %x   ->   %x + gpu.shuffle xor %x, 1, and so on for 2, 4, ...

    A block's last wave may lack lanes. Then only a cluster's first lane sees all the others, so
    the rest take its result. For `gpu.all_reduce`, the waves' results meet in workgroup memory.
    """

    lanes: int
    roots = (gpu.SubgroupReduceOp, gpu.AllReduceOp)

    def match(self, op: Reduce) -> None:
        if op.uniform is None and not _all_threads_reach(op):
            raise IRError(op, "only some threads may reach this: mark it `uniform` if all do")
        if isinstance(op, gpu.AllReduceOp) and len(op.body.blocks) > 1:
            raise IRError(op, "the body of a reduction must be one block")
        if mul(*self._cluster(op)) > self.lanes:
            raise IRError(op, f"this cluster spans more than the {self.lanes} lanes of a wave")

    def rewrite(self, op: Reduce, match: None, b: Builder) -> Sequence[Value]:
        def by_body(*pair: Value) -> Value:
            return inline(b, op.regions[0].clone().block, pair)[0]

        combine = by_body if op.kind is None else partial(b.combine, str(op.kind.data))
        total = self._over_wave(b, b.wrap(op.value), combine, *self._cluster(op))
        return [self._over_block(b, total, combine) if isinstance(op, gpu.AllReduceOp) else total]

    def _cluster(self, op: Reduce) -> tuple[int, int]:
        """Its size and stride."""
        if isinstance(op, gpu.AllReduceOp) or op.cluster_size is None:
            return self.lanes, 1
        return op.cluster_size.value.data % 2**32, op.cluster_stride.value.data % 2**32

    def _over_wave(self, b: Builder, value: Value, combine: Combine, size: int, step: int) -> Value:
        axes = map(gpu.DimensionAttr, gpu.Dimension)
        threads = reduce(mul, (b.value("gpu.block_dim", [], INDEX, dimension=a) for a in axes))
        left = threads - b.value("gpu.subgroup_id", [], INDEX) * self.lanes
        width = b.min(left, self.lanes).cast("index_cast", i32)

        def shuffle(mode: gpu.ShuffleMode, value: Value, offset: Value) -> list[Value]:
            properties = {"mode": gpu.ShuffleModeAttr(mode)}
            op = b.op("gpu.shuffle", [value, offset, width], [value.type, i1], properties)
            return b.results(op)

        for bit in range(size.bit_length() - 1):
            other, exists = shuffle(gpu.ShuffleMode.XOR, value, b.constant(step << bit, i32))
            value = b.select(exists, combine(value, other), value)
        first = b.value("gpu.lane_id", [], INDEX).cast("index_cast", i32) & ~((size - 1) * step)
        return shuffle(gpu.ShuffleMode.IDX, value, first)[0]

    def _over_block(self, b: Builder, value: Value, combine: Combine) -> Value:
        space = gpu.AddressSpaceAttr(gpu.AddressSpace.WORKGROUP)
        type = MemRefType(value.type, [MAX_THREADS // self.lanes], memory_space=space)
        totals = b.wrap(
            b.insert(memref.AllocOp.build(operands=[[], []], result_types=[type])).memref
        )
        with b.when(b.value("gpu.lane_id", [], INDEX).equals(0)):
            b.store(value, totals, [b.value("gpu.subgroup_id", [], INDEX)])
        b.op("gpu.barrier")
        (total,) = b.fold(
            "wave",
            (1, b.value("gpu.num_subgroups", [], INDEX), 1),
            [b.load(totals, [0])],
            lambda wave, total: [combine(total, b.load(totals, [wave]))],
        )
        b.op("gpu.barrier")  # before a later iteration of a loop writes there again
        return total


def _all_threads_reach(op: Operation) -> bool:
    """Plainly so: at a kernel's start, or in loops of constant bounds there."""
    while isinstance(parent := op.parent_op(), scf.ForOp):
        if not all(isinstance(each.owner, arith.ConstantOp) for each in parent.operands[:3]):
            return False
        op = parent
    return isinstance(parent, gpu.FuncOp) and op.parent is parent.body.first_block
