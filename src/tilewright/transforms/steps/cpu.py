"""Contractions and parallel loops as tasks, which threads can share.

    %y = func.call @linear0(%x, %w, %batch, %m, %n, %k)
 ->
    %y = memref.alloc
    func.call @task0(%x, %w, %y, %batch, %m, %n, %k, %workspace, %thread, %threads)

For a linker there is one thread. For Python, a declaration in between hands the task to the pool.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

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
from tilewright.dialects.scf.parallel import ParallelOp
from tilewright.ir.symbols import symbol_in
from tilewright.ir.traversal import children, nested_ops
from tilewright.ir.types import INDEX, shape_of
from tilewright.runtime.host_kernel import SHORTEST_GEMM_TASK, SHORTEST_GEMV_TASK
from tilewright.runtime.signature import (
    GEMV_ROWS,
    SUM_ELEMENTS,
    WORK_PER_THREAD,
    WORKSPACE_ELEMENTS,
)
from tilewright.transforms.linalg.contractions.outlining import Problem
from tilewright.transforms.linalg.indices import ceil_div, product, subtract
from tilewright.transforms.linalg.loops.parallel import WORK
from tilewright.transforms.regions import inline
from tilewright.transforms.steps import marks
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
        b, count = _before(op), len(problem.batch_ranks) - 1
        inputs, (batch, m, n, k), dynamic = (
            [b.wrap(each) for each in op.operands[part]]
            for part in (slice(count), slice(count, count + 4), slice(count + 4, None))
        )
        type, rest = op.results[0].type, iter(dynamic)
        y = b.heap_buffer(type, [next(rest) if n == DYNAMIC_INDEX else n for n in shape_of(type)])
        own = [*inputs, y, batch, m, n, k]
        with self._task(op, own) as (task, inner, given):
            self._multiply(
                inner,
                op,
                problem,
                given,
                {marks.KERNEL: StringAttr(kernel), marks.NUMBER: IntegerAttr(number, i64)},
            )
        shortest = b.select(m <= GEMV_ROWS, b.constant(SHORTEST_GEMV_TASK), SHORTEST_GEMM_TASK)
        pieces = b.select(batch > 1, batch, b.max(m, n) // shortest)
        self._run(b, op, task, own, batch * (m + 4) * n * k // WORK_PER_THREAD, pieces, number)
        replace_uses(op.results[0], y.ssa)
        Rewriter.erase_op(op)

    def _multiply(
        self,
        b: Builder,
        op: Operation,
        problem: Problem,
        given: Sequence[Value],
        marked: dict[str, Attribute],
    ) -> None:
        """Tasks divide a batch, or each of its products if there are too few."""
        *buffers, batch, m, n, k, workspace, thread, threads = given
        is_whole = batch >= threads
        start, stop = _share(batch, thread, threads)
        part = [
            b.select(is_whole, b.constant(a), other) for a, other in ((0, thread), (1, threads))
        ]
        bounds = b.select(is_whole, start, 0), b.select(is_whole, stop, batch)
        with b.when(m > 0, n > 0), b.loop("item", *bounds) as item:
            matrices = [
                _matrix(b, *each, item) for each in zip(buffers, problem.batch_ranks, strict=True)
            ]
            arguments, name = [*matrices, workspace, m, n, k, *part], self._symbols.new("multiply")
            self._symbols.declare(name, [each.type for each in arguments], [], op, marked)
            call(b, name, arguments)

    def _loop(self, op: ParallelOp) -> None:
        b, work = _before(op), op.attributes[WORK].value.data  # type: ignore[attr-defined]
        limits = zip(op.lower_bounds, op.upper_bounds, op.steps, strict=True)
        counts = [
            ceil_div(b, subtract(b, _number(b, high), _number(b, low)), _number(b, step))
            for low, high, step in limits
        ]
        total = product(max(c, 0) if isinstance(c, int) else b.max(c, 0) for c in counts)
        if isinstance(total, int) and total * work < 2 * _LOOP_WORK_PER_THREAD:
            return
        inside = {op, *nested_ops(op)}
        outer = dict.fromkeys(
            value
            for each in (op, *nested_ops(op))
            for value in each.operands
            if (value.owner if isinstance(value.owner, Operation) else value.owner.parent_op())
            not in inside
        )
        constants = [each for each in outer if isinstance(each.owner, arith.ConstantOp)]
        passed = [each for each in outer if each not in constants]
        own = [
            *map(b.wrap, passed),
            *(each for each in counts[1:] if isinstance(each, Value)),
            b.operand(total),
        ]
        with self._task(op, own) as (task, inner, given):
            copies = [inner.insert(each.owner.clone()).results[0] for each in constants]  # type: ignore[union-attr]
            renamed = dict(
                zip([*constants, *passed], [*copies, *(v.ssa for v in given)], strict=False)
            )
            for each in inside:
                each.operands = [renamed.get(value, value) for value in each.operands]
            dynamic = iter(given[len(passed) :])
            sizes = [each if isinstance(each, int) else next(dynamic) for each in counts[1:]]
            with inner.loop("iteration", *_share(next(dynamic), *given[-2:])) as number:
                digits = list[Value]()
                for size in reversed(sizes):
                    digits, number = [number % size, *digits], number // size
                steps = zip([number, *digits], op.steps, op.lower_bounds, strict=True)
                inline(
                    inner,
                    op.body.block,
                    [i * inner.wrap(s) + inner.wrap(low) for i, s, low in steps],
                )
        self._run(b, op, task, own, own[-1] * work // _LOOP_WORK_PER_THREAD, own[-1])
        Rewriter.erase_op(op, safe_erase=False)

    @contextmanager
    def _task(
        self, op: Operation, own: Sequence[Value]
    ) -> Iterator[tuple[str, Builder, list[Value]]]:
        name, b = (
            self._symbols.new("task"),
            Builder(InsertPoint.at_end(self._root.regions[0].block)),
        )
        b.location = op.location
        types = {f"arg{i}": each.type for i, each in enumerate(own)} | _SUPPLIED
        with b.function(name, types, sym_visibility=PRIVATE) as given:
            yield name, b, list(given.values())

    def _run(
        self,
        b: Builder,
        op: Operation,
        task: str,
        own: Sequence[Value],
        threads: Value,
        pieces: Value,
        kernel: int | None = None,
    ) -> None:
        if not self._is_threaded:
            workspace = b.heap_buffer(_WORKSPACE, _WORKSPACE.get_shape())
            call(b, task, [*own, workspace, b.constant(0), b.constant(1)])
            b.op("memref.dealloc", [workspace])
            return
        name, arguments = self._symbols.new("spread"), [*own, threads, pieces]
        marked: dict[str, Attribute] = {marks.SPREAD: StringAttr(task)}
        if kernel is not None:
            marked[marks.NUMBER] = IntegerAttr(kernel, i64)
        self._symbols.declare(name, [each.type for each in arguments], [], op, marked)
        call(b, name, arguments)


def _before(op: Operation) -> Builder:
    b = Builder(InsertPoint.before(op))
    b.location = op.location
    return b


def _number(b: Builder, value: SSAValue) -> Index:
    return b.wrap(value) if (number := constant_int(value)) is None else number


def _share(count: Value, thread: Value, threads: Value) -> tuple[Value, Value]:
    return count * thread // threads, count * (thread + 1) // threads


def _matrix(b: Builder, buffer: Value, batch_rank: int, item: Value) -> Value:
    """One of a batch, flat."""
    size = b.operand(product(b.dim(buffer, axis) for axis in range(batch_rank, len(buffer.shape))))
    type = MemRefType(buffer.element, [DYNAMIC_INDEX], StridedLayoutAttr([1], None))
    offset = item * size if batch_rank else b.constant(0)
    op = memref.ReinterpretCastOp.get(buffer.ssa, [offset.ssa], [size.ssa], [1], type)
    return b.wrap(b.insert(op).result)
