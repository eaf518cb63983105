"""Contractions and parallel loops as tasks, which threads can share.

    %y = func.call @linear0(%x, %w, %batch, %m, %n, %k)
 ->
    %y = memref.alloc
    func.call @task0(%x, %w, %y, %batch, %m, %n, %k, %workspace, %thread, %threads)

For a linker there is one thread. For Python, a declaration in between hands the task to the pool.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    IntegerAttr,
    MemRefType,
    StridedLayoutAttr,
    StringAttr,
    i32,
    i64,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.builder import Builder, Index, Value
from tilewright.dialects import arith, memref
from tilewright.dialects.arith import constant_int
from tilewright.dialects.func import function_named
from tilewright.dialects.scf.parallel import ParallelOp
from tilewright.ir.symbols import symbol_in
from tilewright.ir.traversal import children
from tilewright.ir.types import INDEX, shape_of
from tilewright.runtime.host_kernel import SHORTEST_GEMM_TASK, SHORTEST_GEMV_TASK
from tilewright.runtime.programs.sizes import Term
from tilewright.runtime.signature import (
    GEMV_ROWS,
    SUM_ELEMENTS,
    WORK_PER_THREAD,
    WORKSPACE_ELEMENTS,
)
from tilewright.transforms.linalg.contractions.outlining import Problem
from tilewright.transforms.linalg.indices import ceil_div, product, subtract
from tilewright.transforms.linalg.loops.parallel import WORK
from tilewright.transforms.linalg.sizes import delinearized
from tilewright.transforms.regions import inline
from tilewright.transforms.steps import marks
from tilewright.transforms.steps.tracing import Known, Tracer
from tilewright.transforms.symbols import PRIVATE, Symbols, call, callee_of
from tilewright.transforms.uses import replace_uses

_WORKSPACE = MemRefType(i32, [WORKSPACE_ELEMENTS + SUM_ELEMENTS])
_SUPPLIED = {"workspace": _WORKSPACE, "thread": INDEX, "threads": INDEX}
_LOOP_WORK_PER_THREAD = 250_000  # scalar operations


class CpuSteps:
    def __init__(self, root: Operation, *, is_threaded: bool) -> None:
        self._root, self._is_threaded, self._symbols = root, is_threaded, Symbols(root)

    def outline(
        self, problems: Mapping[str, Problem], kernels: Mapping[str, tuple[int, str]]
    ) -> None:
        """`kernels` has the number and the name of the kernel for each problem."""
        pending = children(self._root)[::-1]
        while pending:
            op = pending.pop()
            if (name := callee_of(op)) in problems and name is not None:
                self._contraction(op, problems[name], *kernels[name])
            elif self._is_threaded and isinstance(op, ParallelOp) and WORK in op.attributes:
                self._loop(op)
            else:
                pending += reversed(children(op))
        for name in problems:
            if (declaration := symbol_in(self._root, StringAttr(name))) is not None:
                Rewriter.erase_op(declaration)

    def _contraction(self, op: Operation, problem: Problem, number: int, kernel: str) -> None:
        b, count, type = _before(op), len(problem.batch_ranks) - 1, op.results[0].type
        operands = [b.wrap(each) for each in op.operands]
        (batch, m, n, k), dynamic = operands[count : count + 4], iter(operands[count + 4 :])
        y = b.heap_buffer(
            type, [next(dynamic) if s == DYNAMIC_INDEX else s for s in shape_of(type)]
        )
        own, numbered = (
            [*operands[:count], y, batch, m, n, k],
            {marks.NUMBER: IntegerAttr(number, i64)},
        )
        with (
            self._task(op, own) as (task, inner, given),
            _each_product(inner, problem, given) as arguments,
        ):
            self._call(
                inner, op, "multiply", arguments, {marks.KERNEL: StringAttr(kernel), **numbered}
            )
        shortest = b.select(m <= GEMV_ROWS, b.constant(SHORTEST_GEMV_TASK), SHORTEST_GEMM_TASK)
        pieces = b.select(batch > 1, batch, b.max(m, n) // shortest)
        threads = batch * (m + 4) * n * k // WORK_PER_THREAD
        if self._is_threaded:
            marked = {marks.SPREAD: StringAttr(task), **numbered}
            self._call(b, op, "spread", [*own, threads, pieces], marked)
        else:
            workspace = b.heap_buffer(_WORKSPACE, _WORKSPACE.get_shape())
            call(b, task, [*own, workspace, b.constant(0), b.constant(1)])
            b.op("memref.dealloc", [workspace])
        replace_uses(op.results[0], y.ssa)
        Rewriter.erase_op(op)

    def _loop(self, op: Any) -> None:
        """Tasks take equal runs of its iterations, in row-major order."""
        b, work, outer = _before(op), op.attributes[WORK].value.data, _outer_values(op)
        counts = [
            _trip_count(b, *each)
            for each in zip(op.lower_bounds, op.upper_bounds, op.steps, strict=True)
        ]
        is_small = (
            isinstance(total := product(counts), int) and total * work < 2 * _LOOP_WORK_PER_THREAD
        )
        if is_small or any(isinstance(each.owner, memref.AllocaOp) for each in outer):
            return  # what is on the stack may be scratch memory, which threads must not share
        constants = [each.owner for each in outer if isinstance(each.owner, arith.ConstantOp)]
        passed = [each for each in outer if each.owner not in constants]
        own = [*map(b.wrap, passed), *(each for each in counts if isinstance(each, Value))]
        with self._task(op, own) as (task, inner, given):
            renamed = {old: new.ssa for old, new in zip(passed, given, strict=False)}
            renamed |= {each.result: inner.insert(each.clone()).result for each in constants}
            for each in op.walk():
                each.operands = [renamed.get(value, value) for value in each.operands]
            dynamic = iter(given[len(passed) :])
            sizes = [each if isinstance(each, int) else next(dynamic) for each in counts]
            bounds = _share(inner.operand(product(sizes)), *given[-2:])
            with inner.loop("iteration", *bounds) as number:
                digits = zip(delinearized(number, sizes), op.steps, op.lower_bounds, strict=True)
                counters = [i * inner.wrap(step) + inner.wrap(low) for i, step, low in digits]
                inline(inner, op.body.block, counters)
        pieces = b.operand(total)
        arguments = [*own, pieces * work // _LOOP_WORK_PER_THREAD, pieces]
        self._call(b, op, "spread", arguments, {marks.SPREAD: StringAttr(task)})
        Rewriter.erase_op(op, safe_erase=False)

    @contextmanager
    def _task(
        self, op: Operation, own: Sequence[Value]
    ) -> Iterator[tuple[str, Builder, list[Value]]]:
        """Gives its name, a builder for its body, and its arguments."""
        name, b = self._symbols.new("task"), _before(op)
        b.point = InsertPoint.at_end(self._root.regions[0].block)
        types = {f"arg{i}": each.type for i, each in enumerate(own)} | _SUPPLIED
        with b.function(name, types, sym_visibility=PRIVATE) as given:
            yield name, b, list(given.values())

    def _call(
        self,
        b: Builder,
        op: Operation,
        stem: str,
        arguments: Sequence[Value],
        marked: Mapping[str, Attribute],
    ) -> None:
        """A new declaration."""
        name = self._symbols.new(stem)
        self._symbols.declare(name, [each.type for each in arguments], [], op, marked)
        call(b, name, arguments)


class TaskTracer(Tracer):
    """Also finds how many threads each step could use, and the M of each kernel by its number."""

    def __init__(self) -> None:
        super().__init__()
        self.threads: list[Term | None] = []
        self.rows: list[tuple[int, Term | None]] = []

    def visit(self, op: Any) -> Sequence[Known]:
        marked: Any = function_named(op.callee, op).attributes if callee_of(op) else {}
        if marks.SPREAD in marked:
            self.threads.append(self.term(op.operands[-2]))
            if marks.NUMBER in marked:
                *_, m, _n, _k, _threads, _pieces = op.operands
                self.rows.append((marked[marks.NUMBER].value.data, self.term(m)))
        return super().visit(op)


@contextmanager
def _each_product(b: Builder, problem: Problem, given: Sequence[Value]) -> Iterator[list[Value]]:
    """Gives the kernel's arguments. Tasks divide a batch, or each product if there are too few."""
    *buffers, batch, m, n, k, workspace, thread, threads = given
    is_whole, (start, stop) = batch >= threads, _share(batch, thread, threads)
    thread, threads = (
        b.select(is_whole, b.constant(0), thread),
        b.select(is_whole, b.constant(1), threads),
    )
    bounds = b.select(is_whole, start, 0), b.select(is_whole, stop, batch)
    with b.when(m > 0, n > 0), b.loop("item", *bounds) as item:
        pairs = zip(buffers, problem.batch_ranks, strict=True)
        yield [*(_matrix(b, *each, item) for each in pairs), workspace, m, n, k, thread, threads]


def _before(op: Operation) -> Builder:
    b = Builder(InsertPoint.before(op))
    b.location = op.location
    return b


def _outer_values(loop: Operation) -> list[SSAValue]:
    ops = list(loop.walk())
    own = {*ops, *(block for op in ops for region in op.regions for block in region.blocks)}
    return [*dict.fromkeys(each for op in ops for each in op.operands if each.owner not in own)]


def _trip_count(b: Builder, *limits: SSAValue) -> Index:
    low, high, step = (b.wrap(each) if (n := constant_int(each)) is None else n for each in limits)
    span = subtract(b, high, low)
    return ceil_div(b, max(span, 0) if isinstance(span, int) else b.max(span, 0), step)


def _share(count: Value, thread: Value, threads: Value) -> tuple[Value, Value]:
    return count * thread // threads, count * (thread + 1) // threads


def _matrix(b: Builder, buffer: Value, batch_rank: int, item: Value) -> Value:
    """One of a batch, flat."""
    size = b.operand(product(b.dim(buffer, axis) for axis in range(batch_rank, len(buffer.shape))))
    type = MemRefType(buffer.element, [DYNAMIC_INDEX], StridedLayoutAttr([1], None))
    offset = item * size if batch_rank else b.constant(0)
    op = memref.ReinterpretCastOp.get(buffer.ssa, [offset.ssa], [size.ssa], [1], type)
    return b.wrap(b.insert(op).result)
