"""A loop of independent iterations, or a reduction, as one that takes a vector at a time.

                                         for %i = 0 to 32 step 32:
    for %i = 0 to 47:            ->        %y[%i : 32] = exp(%x[%i : 32])
      %y[%i] = exp(%x[%i])               %y[32 : 15] = exp(%x[32 : 15])

What is left over takes narrower vectors. So no lane is ever masked, or computes what the loop
did not: a division cannot meet a zero from the padding.
"""

from collections.abc import Sequence
from typing import Any, cast

from xdsl.dialects.builtin import UnitAttr, f32, f64
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.builder import Builder, Index, Value
from tilewright.dialects.arith import constant_int
from tilewright.dialects.scf import ForOp, YieldOp
from tilewright.ir import types
from tilewright.transforms.linalg.loops.lanes import Form, Lanes, captured
from tilewright.transforms.uses import replace_uses

_IDEMPOTENT = {
    *("arith.andi", "arith.ori"),
    *(f"arith.{end}{kind}" for end in ("min", "max") for kind in ("si", "ui", "imumf", "numf")),
}
_NEUTRAL = {"arith.addi": 0, "arith.xori": 0, "arith.muli": 1, "arith.addf": -0.0, "arith.mulf": 1}
_NARROWER = 16, 4  # the widths for the remainder of a size that is known only at run time


def combiners(loop: Any) -> list[str] | None:
    """The op that adds to each carried value, if they may all be taken in any order.

    Narrow floats keep theirs, since it decides much of their result.
    """
    body, names = loop.body.block, []
    for total, following in zip(body.args[1:], body.last_op.operands, strict=True):
        user = total.get_user_of_unique_use()
        if user is None or user is not following.owner or not following.has_one_use():
            return None
        is_precise = types.is_integer(total.type) or total.type in (f32, f64)
        if user.name not in _IDEMPOTENT and not (user.name in _NEUTRAL and is_precise):
            return None
        names.append(user.name)
    return names


def lanes_of(loop: ForOp) -> Lanes:
    counter, *carried = loop.body.block.args
    return Lanes(loop.body.block, counter, tuple(carried))


def vectorize(b: Builder, loop: ForOp, width: int, size: int | None) -> None:
    """The loop steps by 1 over 0 to `size`, or over a part that starts at a multiple of `width`."""
    _hoist_invariants(b, loop, may_be_empty=not size)
    lanes, names = lanes_of(loop), combiners(loop) or []
    start, stop = b.wrap(loop.lb), b.wrap(loop.ub)
    totals = [b.wrap(value) for value in loop.iter_args]

    def stage(low: Value, high: Value, width: int, initial: Sequence[Value]) -> list[Value]:
        def step(counter: Value, *carried: Value) -> list[Value]:
            cast(Operation, b.point.block.parent_op()).attributes["vectorized"] = UnitAttr()
            return _Widening(b, lanes, width).block(lanes.body, counter, carried)

        return b.fold("i", (low, high, width), initial, step)

    def stages(ranges: Sequence[tuple[Value, Value, int]]) -> list[Value]:
        """Each width divides the one before, and takes over its partial results."""
        held = [_starting(b, *pair, ranges[0][2]) for pair in zip(names, totals, strict=True)]
        for low, high, width in ranges:
            held = [_folded(b, *pair, width) for pair in zip(names, held, strict=True)]
            held = stage(low, high, width, held)
        triples = zip(names, totals, held, strict=True)
        return [b.binary(name, total, _reduced(b, name, each)) for name, total, each in triples]

    with b.at(InsertPoint.before(loop)):
        if size is None:
            widths = [width, *(n for n in _NARROWER if 4 * n <= width)]
            ends = [stop - (stop - start) % each for each in widths]
            totals = stages([*zip([start, *ends], ends, widths, strict=False)])
            totals = stage(ends[-1], stop, 1, totals)
        else:
            whole, is_part = b.constant(size - size % width), constant_int(loop.ub) is None
            if size >= width:
                totals = stages([(start, b.min(stop, whole) if is_part else whole, width)])
            if rest := size % width:
                end = b.select(stop < size, whole, stop) if is_part else stop
                totals = stages([(whole, end, rest)]) if rest > 1 else stage(whole, end, 1, totals)
    for result, total in zip(loop.results, totals, strict=True):
        replace_uses(result, total.ssa)
    Rewriter.erase_op(loop)


def _hoist_invariants(b: Builder, loop: ForOp, *, may_be_empty: bool) -> None:
    """Such as the root of a row's variance. To LLVM, any store may change what it reads."""
    body = loop.body.block
    varying, hoisted = set[SSAValue](body.args), []
    for op in list(body.ops)[:-1]:
        if varying.isdisjoint(captured(op)):
            hoisted.append(op)
        elif op.name == "cf.assert":  # which may guard what follows
            break
        else:
            varying.update(op.results)
    if hoisted and may_be_empty:
        with b.at(InsertPoint.before(loop)):
            sides = [Region(Block()), Region(Block())]
            runs = b.wrap(loop.lb) < b.wrap(loop.ub)
            guard = b.op("scf.if", [runs], loop.result_types, regions=sides)
        for old, new in zip(loop.results, guard.results, strict=True):
            replace_uses(old, new)
        cast(Block, loop.parent).detach_op(loop)
        sides[0].block.add_ops([loop, YieldOp.create(operands=loop.results)])
        sides[1].block.add_op(YieldOp.create(operands=loop.iter_args))
    for op in hoisted:
        op.detach()
    Rewriter.insert_op(hoisted, InsertPoint.before(loop))


def _starting(b: Builder, name: str, total: Value, width: int) -> Value:
    if name in _IDEMPOTENT:
        return b.broadcast(total, width)
    return b.constant(_NEUTRAL[name], types.vector(total.type, width))


def _folded(b: Builder, name: str, vector: Value, width: int) -> Value:
    """By halves, down to this width. An odd last element is left out."""
    while (half := vector.shape[0] // 2) >= width:
        vector = b.binary(name, b.slice(vector, 0, half), b.slice(vector, half, half))
    return vector


def _reduced(b: Builder, name: str, vector: Value) -> Value:
    odd = []
    while (size := vector.shape[0]) > 1:
        if size % 2:
            odd.append(b.extract(vector, size - 1))
        vector = _folded(b, name, vector, size // 2)
    total = b.extract(vector, 0)
    for each in odd:
        total = b.binary(name, total, each)
    return total


class _Widening:
    """One copy of a loop's body, for `width` iterations at once."""

    def __init__(self, b: Builder, lanes: Lanes, width: int) -> None:
        self.b, self.lanes, self.width = b, lanes, width
        # A vector, or the first lane if the others follow from it by a step.
        self.values: dict[SSAValue, SSAValue] = {}

    def block(self, block: Block, counter: Value, carried: Sequence[Value]) -> list[Value]:
        self._bind(block.args, [counter, *carried])
        *ops, end = block.ops
        for op in ops:
            form = Form.SCALAR if self.width == 1 else self.lanes.forms[op]
            if form is Form.SCALAR:
                self.b.move([op.clone(self.values)])
                continue
            outer, self.b.location = self.b.location, op.location
            self._bind(op.results, _WRITERS[form](self, op))
            self.b.location = outer
        return [*map(self._first if self.width == 1 else self._vector, end.operands)]

    def _bind(self, old: Sequence[SSAValue], new: Sequence[Value]) -> None:
        self.values.update(zip(old, (each.ssa for each in new), strict=True))

    def _first(self, value: SSAValue) -> Value:
        return self.b.wrap(self.values.get(value, value))

    def _vector(self, value: SSAValue) -> Value:
        held, step = self._first(value), self.lanes.step(value)
        if step is None:
            return held
        same = self.b.broadcast(held, self.width)
        return (
            same + self.b.constant([step * i for i in range(self.width)], same.type)
            if step
            else same
        )

    def _lane(self, value: SSAValue, lane: Value) -> Value:
        held, step = self._first(value), self.lanes.step(value)
        if step is None:
            return self.b.extract(held, lane)
        return held + lane * step if step else held

    def elementwise(self, op: Operation) -> list[Value]:
        results = [types.vector(type, self.width) for type in op.result_types]
        operands = [*map(self._vector, op.operands)]
        return self.b.results(self.b.op(op.name, operands, results, op.properties))

    def contiguous(self, op: Operation) -> list[Value]:
        if op.results:
            memref, *at = map(self._first, op.operands)
            return [self.b.load(memref, at, self.width)]
        memref, *at = map(self._first, op.operands[1:])
        self.b.store(self._vector(op.operands[0]), memref, at)
        return []

    def loop(self, op: Any) -> list[Value]:
        bounds: tuple[Index, Index, Index] = (
            self._first(op.lb),
            self._first(op.ub),
            self._first(op.step),
        )
        initial = [*map(self._vector, op.iter_args)]
        return self.b.fold(
            "k", bounds, initial, lambda k, *held: self.block(op.body.block, k, held)
        )

    def by_lanes(self, op: Operation) -> list[Value]:
        b = self.b
        outside = [v for v in dict.fromkeys(captured(op)) if v in self.values]

        def step(lane: Value, *results: Value) -> list[Value]:
            one = op.clone({value: self._lane(value, lane).ssa for value in outside})
            b.move([one])
            pairs = zip(results, b.results(one), strict=True)
            return [b.replace(vector, element, lane) for vector, element in pairs]

        initial = [b.zeros(type, self.width) for type in op.result_types]
        return b.fold("lane", (0, self.width, 1), initial, step, unroll=not op.regions)


_WRITERS = {
    Form.VECTOR: _Widening.elementwise,
    Form.CONTIGUOUS: _Widening.contiguous,
    Form.LOOP: _Widening.loop,
    Form.BY_LANES: _Widening.by_lanes,
}
