"""The outside world in one run: it notes each call, and makes up what comes back.

What it makes up depends only on how many calls came before. So two programs that make the same
calls get the same answers.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any
from zlib import crc32

import numpy as np
from numpy.random import Generator
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    FunctionType,
    MemRefType,
    UnrankedMemRefType,
    UnrankedTensorType,
)
from xdsl.ir import Attribute, Operation, Region
from xdsl.traits import IsTerminator

from tilewright.checker import numbers
from tilewright.checker.inputs import Answers, element_shape, held_as, static_shape
from tilewright.checker.outside import test_dialect
from tilewright.checker.outside.calls import Call, Callee
from tilewright.checker.parser import UNREADABLE
from tilewright.dialects.func import FuncOp
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.kinds import Kind, kind_of
from tilewright.interpreter.core.machine import HEAVY, Jump, Machine
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.values import Value, index, of_threads
from tilewright.interpreter.ops.memref.allocation import global_view
from tilewright.ir import types
from tilewright.ir.traversal import name_of

_STREAM = 1 << 30  # of random numbers, apart from those of the arguments


class World:
    def __init__(
        self,
        answers: Answers,
        globals: Mapping[str, Operation] | None,
        expected: Collection[Callee] | None,
    ) -> None:
        """If callees are `expected`, any other is one whose meaning we would have to know.

        `globals` are those that the outside can reach, or None if the two files disagree on them.
        """
        self.answers, self.calls = answers, list[Call]()
        self._globals, self._expected = globals, expected
        self._callees: dict[Operation, Callee] = {}

    def perform(self, m: Machine, op: Operation) -> Any:
        """An op that the interpreter has no meaning for. Each of its regions runs once."""
        if UNREADABLE in op.attributes:
            raise Unsupported(f"the interpreter has no meaning for {name_of(op)}")
        if meaning := test_dialect.MEANINGS.get(name_of(op)):
            return meaning(m, op, self.answers.seed)
        if op.next_op is None and not op.successors:
            _require_fitting_end(op)
        rng = self._note(m, op, op, m.values(op.operands))
        for region in op.regions:
            self._run(m, region, rng)
        if op.successors:
            block = op.successors[int(rng.integers(len(op.successors)))]
            if op.results:
                raise Unsupported(f"{name_of(op)} both branches and has results")
            return Jump(block, [self._made_up(m, type, rng) for type in block.arg_types])
        return [self._made_up(m, type, rng) for type in op.result_types]

    def call(self, m: Machine, function: Any, arguments: Sequence[Any]) -> list[Any]:
        """A function that is only declared."""
        rng = self._note(m, m.op, function, arguments)
        return [self._made_up(m, type, rng) for type in function.function_type.outputs]

    def define(self, m: Machine, name: str, view: View) -> None:
        """Fill a global that is only declared."""
        self._fill(m, view, np.random.default_rng([*self.answers.seed, crc32(name.encode()), 0]))

    def _note(
        self, m: Machine, op: Operation, target: Operation, given: Sequence[Any]
    ) -> Generator:
        """The outside reads each memref and global in its reach, and then writes all over it."""
        m.spend(steps=2 * HEAVY)
        if target not in self._callees:
            callee, expected = Callee.of(target), self._expected
            if expected is not None and not any(each.may_become(callee) for each in expected):
                raise Unsupported(
                    f"the interpreter has no meaning for {callee.name}, and BEFORE has none like it"
                )
            self._callees[target] = callee
        rng = np.random.default_rng([*self.answers.seed, _STREAM, len(self.calls)])
        if self._globals is None:
            raise Unsupported("the outside world sees other globals in AFTER than in BEFORE")
        reached = [*given, *(global_view(m, each) for each in self._globals.values())]
        shown, threads = [_shown(m, each) for each in reached], tuple(m.active_threads().tolist())
        self.calls.append(Call(self._callees[target], op, shown, threads, tuple(self._globals)))
        for number, view in enumerate(reached):
            is_writable = isinstance(view, View) and not view.buffer.is_read_only
            if is_writable and not _only_reads(target, number):
                self._fill(m, view, rng)
        return rng

    def _run(self, m: Machine, region: Region, rng: Generator) -> None:
        if (block := region.first_block) is None or block.first_op is None:
            return
        if _uses_ahead(region):
            raise Unsupported("a region whose ops are in no order cannot be run")
        yielded = m.run(region, [self._made_up(m, type, rng) for type in block.arg_types])
        if m.op.parent_region() is region and m.op.has_trait(
            IsTerminator, value_if_unregistered=False
        ):
            callee = Callee("the end of a region", tuple(m.op.operand_types))
            self.calls.append(Call(callee, m.op, [_shown(m, each) for each in yielded]))

    def _made_up(self, m: Machine, type: Attribute, rng: Generator) -> Value | View:
        if isinstance(type, UnrankedMemRefType | UnrankedTensorType | FunctionType):
            raise Unsupported(f"a value of type {type} cannot be made up")
        type, extent, spread = held_as(type), self.answers.extent, 1 + self.answers.is_wild
        sizes = [
            extent + int(rng.integers(spread)) if size == DYNAMIC_INDEX else size
            for size in static_shape(type, m.vscale)
        ]
        if isinstance(type, MemRefType):
            view = layouts.new_view(m, m.op, type, sizes)
            view.buffer.written[:] = True
            self._fill(m, view, rng)
            return view
        return self._drawn(m, kind_of(type), (*sizes, *element_shape(type, m.vscale)), rng)

    def _fill(self, m: Machine, view: View, rng: Generator) -> None:
        shape = (*layouts.sizes_of(m, view), *view.element_shape)
        layouts.fill(m, view, self._drawn(m, view.kind, shape, rng))

    def _drawn(self, m: Machine, kind: Kind, shape: tuple[int, ...], rng: Generator) -> Value:
        answers, count = self.answers, min(prod(shape), numbers.PERIOD)
        m.check_size(prod(shape))
        m.spend(HEAVY * prod(shape), steps=HEAVY)
        if kind.is_float:
            data = numbers.floats(rng, kind, count, answers.flavour)
        elif kind.bits == 1:
            data = rng.random(count) < 0.5
        elif answers.is_wild and kind.type != types.INDEX:
            data = numbers.integers(rng, kind, count, answers.constants)
        else:
            data = kind.from_bits(rng.integers(answers.least, answers.most, count, endpoint=True))
        return Value(np.resize(data, (1, *shape)), kind)


def _only_reads(callee: Operation, argument: int) -> bool:
    promises = callee.arg_attrs.data if isinstance(callee, FuncOp) and callee.arg_attrs else ()
    return argument < len(promises) and "llvm.readonly" in promises[argument].data


def _shown(m: Machine, found: Any) -> Value:
    if isinstance(found, FuncOp):
        return index(crc32(found.sym_name.data.encode()))
    if found is None:  # a token
        return index(0)
    value = layouts.contents(m, found) if isinstance(found, View) else found
    if not isinstance(value, Value):
        raise Unsupported("only numbers and memrefs can be shown to the outside world")
    m.spend(HEAVY * value.data.size)
    value = replace(value, data=m.hold(value.data))
    return value if m.threads == 1 else of_threads(value, m.active_threads())


def _require_fitting_end(op: Operation) -> None:
    """An op that we know takes the operands of its regions' last ops as its results."""
    parent = op.parent_op()
    assert parent is not None
    taken = parent.function_type.outputs.data if isinstance(parent, FuncOp) else parent.result_types
    if parent.name != op.name and tuple(taken) != tuple(op.operand_types):
        raise Unsupported(f"the interpreter has no meaning for {name_of(op)} as a terminator")


def _uses_ahead(region: Region) -> bool:
    """Whether an op uses a value that a later one defines, as it may in a graph region."""
    pending = {result for block in region.blocks for op in block.ops for result in op.results}
    for op in region.blocks[0].ops if len(region.blocks) == 1 else ():
        if any(operand in pending for each in op.walk() for operand in each.operands):
            return True
        pending -= set(op.results)
    return False
