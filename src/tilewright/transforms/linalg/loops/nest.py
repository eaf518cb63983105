"""The scalar loops of one structured op.

The *outer* loops are those along which every output moves, so their iterations are independent.
The others run inside them, in their own order, and so each element is computed as the op says.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, cast

from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Operation, SSAValue
from xdsl.traits import MemoryEffectKind, get_effects

from tilewright.builder import Builder, Index, Value
from tilewright.dialects.linalg import IndexOp, StructuredOp
from tilewright.dialects.linalg.structured import is_array
from tilewright.dialects.scf import ForOp
from tilewright.ir.traversal import nested_ops
from tilewright.transforms.generic.affine_lowering import apply_map
from tilewright.transforms.linalg.aliases import IN_ORDER
from tilewright.transforms.linalg.generics import plain_loops
from tilewright.transforms.regions import loop_nest

GUESSED_SIZE = 256  # of a loop whose size is known only at run time


def _has_effects(op: Operation) -> bool:
    """Any that make the order of iterations matter. Which assertion fails first does not."""
    if op.name == "cf.assert" or op.regions:
        return False
    effects = get_effects(op)
    return effects is None or any(each.kind is not MemoryEffectKind.READ for each in effects)


@dataclass(eq=False)
class Nest:
    op: StructuredOp
    # For some outputs, by operand, the number that they would have been filled with before.
    initial: dict[int, SSAValue] = field(default_factory=dict)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.op.loop_sizes()

    @cached_property
    def is_ordered(self) -> bool:
        return IN_ORDER in self.op.attributes or any(map(_has_effects, nested_ops(self.op)))

    @cached_property
    def outer(self) -> list[int]:
        """In the order in which the first output lies in memory. Loops of size 1 are left out."""
        first, *others = [*map(plain_loops, self.op.maps[len(self.op.ins) :])] or [[]]
        shared = [loop for loop in dict.fromkeys(first) if all(loop in each for each in others)]
        return [] if self.is_ordered else [loop for loop in shared if self.shape[loop] != 1]

    @cached_property
    def inner(self) -> list[int]:
        return [
            loop for loop, size in enumerate(self.shape) if size != 1 and loop not in self.outer
        ]

    @cached_property
    def carried(self) -> list[int]:
        """The outputs, by operand, that stay in registers throughout the inner loops."""
        if self.is_ordered or not self.inner:
            return []
        outputs = range(len(self.op.ins), len(self.op.operands))
        return [k for k in outputs if self.op.maps[k].used_dims().isdisjoint(self.inner)]

    def count(self, loops: Sequence[int]) -> int:
        """About how many iterations these loops have."""
        sizes = (self.shape[loop] for loop in loops)
        return prod(GUESSED_SIZE if size == DYNAMIC_INDEX else size for size in sizes)

    def work(self, loops: Sequence[int]) -> int:
        """About how many scalar operations they do."""
        return self.count(loops) * (len(self.op.operands) + len(self.op.body.block.ops))

    def size(self, b: Builder, loop: int) -> Index:
        if self.shape[loop] != DYNAMIC_INDEX:
            return self.shape[loop]
        operand, axis = self.op.axes_of(loop)[0]
        return b.dim(b.wrap(self.op.operands[operand]), axis)

    def point(self, b: Builder, counters: Mapping[int, Value]) -> list[Value]:
        """With 0 for the other loops."""
        return [counters.get(loop, b.constant(0)) for loop in range(len(self.shape))]

    def write_point(self, b: Builder, outer: Mapping[int, Value]) -> ForOp | None:
        """One iteration of the outer loops. Gives the innermost loop, if there is one."""
        at = self.point(b, outer)
        innermost: list[Any] = [None]

        def step(counters: list[Value], carried: Sequence[Value]) -> list[Value]:
            here = list(at)
            for loop, counter in zip(self.inner, counters, strict=True):
                here[loop], innermost[0] = counter, b.point.block.parent_op()
            return self._write_step(b, here, dict(zip(self.carried, carried, strict=True)))

        start = [
            b.wrap(self.initial[k]) if k in self.initial else b.load(*self.place(b, k, at))
            for k in self.carried
        ]
        totals = loop_nest(b, [(0, self.size(b, loop), 1) for loop in self.inner], start, step)
        for k, total in zip(self.carried, totals, strict=True):
            self._store(b, total, k, at)
        return cast(ForOp | None, innermost[0])

    def place(self, b: Builder, operand: int, at: Sequence[Value]) -> tuple[Value, list[Value]]:
        indices = apply_map(b, self.op.maps[operand], [each.ssa for each in at])
        return b.wrap(self.op.operands[operand]), indices

    def _store(self, b: Builder, value: Value, operand: int, at: Sequence[Value]) -> None:
        memref, indices = self.place(b, operand, at)
        b.op("memref.store", [value, memref, *indices])

    def _write_step(self, b: Builder, at: Sequence[Value], held: dict[int, Value]) -> list[Value]:
        op, body = self.op, self.op.body.block
        values: dict[SSAValue, SSAValue] = {}
        for k, (argument, operand) in enumerate(zip(body.args, op.operands, strict=True)):
            if k in held:
                values[argument] = held[k].ssa
            elif not is_array(operand.type):
                values[argument] = operand
            elif argument.first_use is not None:
                values[argument] = b.load(*self.place(b, k, at)).ssa
        for each in list(body.ops)[:-1]:
            if isinstance(each, IndexOp):
                values[each.result] = at[each.dim.value.data].ssa
            else:
                b.move([each.clone(values)])
        results = {k: b.wrap(values.get(v, v)) for k, v in enumerate(op.yielded, len(op.ins))}
        for k, result in results.items():
            if k not in held:
                self._store(b, result, k, at)
        return [results[k] for k in held]
