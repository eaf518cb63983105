"""The state of one run, and the loop that steps through ops."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from math import prod
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from xdsl.dialects.builtin import (
    MemRefType,
    UnrankedMemRefType,
    UnrankedTensorType,
    VectorType,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.bounds import Bounds
from tilewright.interpreter.core.budget import Budget
from tilewright.interpreter.core.faults import Fault, LimitReached, RunError, Undefined, Unsupported
from tilewright.interpreter.core.kinds import Kind, is_opaque, kind_of
from tilewright.interpreter.core.meanings import Meaning, Prepared, has_meaning_for, meaning_of
from tilewright.interpreter.core.memory import Buffer, View
from tilewright.interpreter.core.options import Options
from tilewright.interpreter.core.values import Value, merged_doubt, of_threads, with_rank, zeros
from tilewright.interpreter.core.workgroup import Fiber, Workgroup
from tilewright.ir import types
from tilewright.ir.diagnostics import position_of
from tilewright.ir.traversal import name_of

T = TypeVar("T")

MAX_DEPTH = 2500
MAX_RANK = 30  # NumPy has 64 axes, for lanes and for the dimensions of two values

# A step is about the work of one op on scalars. Ops that are not prepared count for more.
HEAVY = 8
_ELEMENTS_PER_STEP = 1024
_LIVE_COPIES = 8  # of a value as float64, while an op works on it
_UNSIZED = MemRefType | UnrankedMemRefType | UnrankedTensorType
# Ops that only pass values on, whatever their types.
_PASSING = ("func.", "scf.", "cf.", "affine.for", "affine.if", "affine.yield", "builtin.", "llvm.")

# The attributes of a machine that each fiber has for itself.
_CONTEXT = ("op", "fiber", "threads", "active", "frame", "stack", "_callers", "_depth")

# A function, the values that it takes, and the steps that it counts for.
_Step: TypeAlias = tuple[Callable[..., Any], tuple[SSAValue[Any], ...], int]


@dataclass(frozen=True)
class Jump:
    block: Block
    arguments: Sequence[Any]


@dataclass(frozen=True)
class Printed:
    """Numbers in the output. They stay values, so that the checker can allow for rounding."""

    value: Value
    spell: Callable[[Array], str]  # of the data of one lane

    def __str__(self) -> str:
        return "".join(map(self.spell, self.value.data))


class World(Protocol):
    """Stands in for all that the program does not define, or that the interpreter lacks."""

    def perform(self, m: "Machine", op: Operation) -> Any: ...

    def call(self, m: "Machine", function: Any, arguments: Sequence[Any]) -> list[Any]: ...

    def define(self, m: "Machine", name: str, view: View) -> None: ...


class Machine:
    world: World | None = None
    lockstep: Any = None  # a `Lockstep`, which runs independent iterations of loops together
    op: Operation  # the one that started last

    def __init__(self, options: Options) -> None:
        self.options = options
        self.vscale = options.vscale
        self.frame: dict[SSAValue[Any], Any] = {}
        self.workgroup = self.outside = Workgroup()  # where arguments and results are handled
        self.fiber = Fiber()
        self.threads = 1  # of the fiber
        self.active: Array | None = None  # [threads], while some of them sit out
        self.printed: list[str | Printed] = []
        self.globals: dict[Operation, View] = {}
        self.stack: list[Buffer] = []  # allocas, freed when their function returns
        self.steered_by_rounding = False  # a branch or an address depended on a rounded value
        self.bounds = Bounds()  # on rounding, if the options ask for them
        self.chose_an_order = False  # a parallel loop has run
        self.barriers = 0  # that several threads have met
        self.is_atomic = False  # the running op's accesses are
        self.bank_conflicts: dict[Operation, int] = {}  # each op's worst, as in 4-way
        self._callers: list[dict[SSAValue[Any], Any]] = []
        self._steps = self._depth = 0
        self._budget = Budget(options.max_memory)
        self._causes: dict[tuple[Operation, str], float] = {}
        self._kinds: dict[SSAValue[Any], Kind] = {}
        self._blocks: dict[Block, tuple[list[Operation], tuple[SSAValue[Any], ...]]] = {}
        self._prepared: dict[Operation, _Step] = {}
        self._found: dict[Operation, Any] = {}
        self._addresses: dict[Buffer, int] = {}

    def __getitem__(self, value: SSAValue[Any]) -> Any:
        return self.frame[value]

    def values(self, values: Sequence[SSAValue[Any]]) -> list[Any]:
        return list(map(self.frame.__getitem__, values))

    def kind(self, value: SSAValue[Any]) -> Kind:
        if value not in self._kinds:
            self._kinds[value] = kind_of(value.type)
        return self._kinds[value]

    def shape(self, type: Attribute) -> tuple[int, ...]:
        """Of a scalar or vector type at this vscale. Refuses one that is past the memory limit."""
        shape = types.shape_of(type)
        if isinstance(type, VectorType):
            pairs = zip(shape, type.get_scalable_dims(), strict=True)
            shape = tuple(size * self.vscale if scalable else size for size, scalable in pairs)
        elif isinstance(type, _UNSIZED) or min(shape, default=0) < 0:
            raise Unsupported(f"a constant of type {type} cannot be run")
        self.check_size(prod(shape) * max(1, self.threads // _LIVE_COPIES))  # each may have its own
        return shape

    def set_vscale(self, vscale: int) -> None:
        """Scalable vectors of another length are lost, as they are in a chip's registers."""
        for frame in (*self._callers, self.frame) if vscale != self.vscale else ():
            self.spend(steps=len(frame))
            for value in list(frame):
                if isinstance(value.type, VectorType) and any(value.type.get_scalable_dims()):
                    del frame[value]
        self.vscale = vscale

    def per_vscale(self, make: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        """Calls `make` once for each vscale, which the program may change."""
        at_vscale = cache(lambda vscale: make(*arguments))
        return lambda: at_vscale(self.vscale)

    def once(self, op: Operation, find: Callable[[], T]) -> T:
        """What a meaning needs to work out only the first time that its op runs."""
        if op not in self._found:
            self._found[op] = find()
        found: T = self._found[op]
        return found

    # Running

    def call(self, body: Region, arguments: Sequence[Any]) -> list[Any]:
        self._callers.append(self.frame)
        self.frame = {}
        with self.stack_scope():
            results = self.run(body, arguments)
        self.frame = self._callers.pop()
        return results

    @contextmanager
    def stack_scope(self) -> Iterator[None]:
        outer, self.stack = self.stack, []
        yield
        for buffer in self.stack:
            self.free(buffer, "it was on the stack of a scope that has ended")
        self.stack = outer

    def run(self, region: Region, arguments: Sequence[Any] = ()) -> list[Any]:
        """Give the operands of the terminator that leaves the region."""
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise LimitReached(f"calls and regions nest past the fixed limit of {MAX_DEPTH}")
        block = region.first_block
        assert block is not None
        while True:
            if (parts := self._blocks.get(block)) is None:
                parts = self._blocks[block] = _parts_of(block)
            ops, yielded = parts
            self.frame.update(zip(block.args, arguments, strict=True))
            for op in ops:
                results = self.execute(op)
            if not isinstance(results, Jump):
                self._depth -= 1
                return self.values(yielded)
            block, arguments = results.block, results.arguments

    def execute(self, op: Operation) -> Any:
        self.op, frame = op, self.frame
        try:
            function, operands, steps = self._prepared.get(op) or self._prepare(op)
            results = function(*map(frame.__getitem__, operands))
            if results.__class__ is Value:
                frame[op.results[0]] = results
                if results.data.size >= _ELEMENTS_PER_STEP:
                    self._count(results)
            elif op.results:
                listed = results if isinstance(results, list) else [results]
                frame.update(zip(op.results, listed, strict=True))
            self._steps += steps
            if self._steps > self.options.max_steps:
                self.spend()
        except Fault as fault:
            raise RunError(op, fault) from None
        except KeyError as error:
            if not isinstance(error.args[0], SSAValue):
                raise
            raise RunError(
                op, Undefined("an operand is from before the vector length changed")
            ) from None
        except MemoryError:
            raise RunError(op, LimitReached("this machine has too little memory")) from None
        return results

    def _prepare(self, op: Operation) -> _Step:
        if any(len(types.shape_of(each)) > MAX_RANK for each in op.result_types):
            raise Unsupported(f"values of more than {MAX_RANK} dimensions cannot be run")
        meaning = self._meaning(op)
        if isinstance(meaning, Prepared):
            self._prepared[op] = meaning.prepare(self, op), tuple(op.operands), 1
        else:
            on_memory = any(isinstance(type, MemRefType) for type in op.operand_types)
            self._prepared[op] = partial(meaning, self, op), (), HEAVY * (1 + 2 * on_memory)
        return self._prepared[op]

    def _meaning(self, op: Operation) -> Meaning:
        if has_meaning_for(op) and not (self.world and _works_on_opaque(op)):
            return meaning_of(name_of(op))
        if self.world is None:
            raise Unsupported(f"the interpreter has no meaning for {name_of(op)}")
        return self.world.perform

    @contextmanager
    def only(self, lanes: Array) -> Iterator[None]:
        """Let just those of the active threads run for which `lanes` is true."""
        outer = self.active
        if not lanes.all():
            self.active = self.wanted(np.broadcast_to(lanes, self.threads))
        try:
            yield
        finally:
            self.active = outer

    def wanted(self, mask: Array | None = None) -> Array | None:
        """`mask` [lanes, ...], less the threads that sit out. None stands for everything."""
        if self.active is None or mask is None:
            return self.active if mask is None else mask
        return mask & with_rank(self.active, mask.ndim)

    def any(self, mask: Array) -> bool:
        """Whether `mask` [lanes, ...] holds anywhere in an active thread."""
        return bool(
            (mask if self.active is None else mask & with_rank(self.active, mask.ndim)).any()
        )

    def faults(self, mask: Array) -> bool:
        """`any`, for a caller that then raises `Undefined`. The prover notes the condition."""
        return self.any(mask)

    def first(self, lanes: Array) -> int:
        """The first active thread for which `lanes` holds."""
        return int((lanes if self.active is None else lanes & self.active).argmax())

    # Fibers

    @property
    def waves(self) -> range:
        """The numbers, in their workgroup, of the waves that the threads make up."""
        return range(self.wave_of(0), self.wave_of(self.threads - 1) + 1)

    def wave_of(self, thread: int) -> int:
        return (self.fiber.first_thread + thread) // self.workgroup.wave_size

    def active_threads(self) -> Array:
        return np.arange(self.threads) if self.active is None else np.flatnonzero(self.active)

    def context(self) -> dict[str, Any]:
        return {name: getattr(self, name, None) for name in _CONTEXT}

    def new_context(self, fiber: Fiber, threads: int) -> dict[str, Any]:
        """For a fiber that starts here, and sees the values so far."""
        own = {"frame": dict(self.frame), "stack": [], "_callers": list(self._callers)}
        return self.context() | own | {"fiber": fiber, "threads": threads}

    def switch_to(self, context: dict[str, Any]) -> None:
        for name, value in context.items():
            setattr(self, name, value)

    # Limits

    def spend(self, elements: int = 0, steps: int = 1) -> None:
        """Count steps, and more for work on many elements."""
        self._steps += steps + elements // _ELEMENTS_PER_STEP
        if self._steps > self.options.max_steps:
            raise LimitReached(
                f"the program ran past the limit of {self.options.max_steps} steps:"
                " raise it with --max-steps, or max_steps="
            )

    @property
    def steps(self) -> int:
        return self._steps

    def hold(self, array: Array) -> Array:
        """Count an array against the memory limit, for as long as it lives."""
        return self._budget.hold(array) if array.size >= _ELEMENTS_PER_STEP else array

    def _count(self, value: Value) -> None:
        self.spend(value.data.size)
        self._budget.hold(value.data)
        if value.doubt is not None:
            self._budget.hold(value.doubt)

    def check_size(self, elements: int) -> None:
        """Before making a value of this many elements."""
        self._budget.check(8 * _LIVE_COPIES * elements)

    def address_of(self, buffer: Buffer) -> int:
        """Made up, but aligned, far from any other, and the same in every run."""
        return self._addresses.setdefault(buffer, (len(self._addresses) + 1) << 40)

    def allocate(self, op: Operation, kind: Kind, cells: int) -> Buffer:
        cause = self.cause(op, "uninitialized memory")
        return Buffer(self._budget.zeros(cells, kind.dtype), cause, zeros=self._budget.zeros)

    def free(self, buffer: Buffer, how: str) -> None:
        buffer.freed_by, buffer.doubt, buffer.watch = how, None, None
        buffer.cells, buffer.written = buffer.cells[:0].copy(), buffer.written[:0].copy()

    # Output

    def print(self, value: Value, spell: Callable[[Array], str]) -> None:
        """Each active thread prints its own, in their order."""
        self.require_defined(value, "a printed value")
        if self.threads > 1:
            lanes = self.active_threads()
            self.check_size(len(lanes) * prod(value.shape))
            value = of_threads(value, lanes)
        self.spend(steps=prod(max(size, 1) for size in value.data.shape))
        self.printed.append(Printed(value, spell))

    def print_text(self, text: str) -> None:
        count = self.threads if self.active is None else int(self.active.sum())
        self.spend(HEAVY * count * len(text))
        self.printed.append(text * count)

    # Undefined values

    def cause(self, op: Operation, what: str) -> float:
        """The doubt that marks an element as undefined for this reason."""
        return self._causes.setdefault((op, what), -1.0 - len(self._causes))

    def undefined(self, op: Operation, what: str, kind: Kind, shape: tuple[int, ...]) -> Value:
        data = zeros(kind, shape).data
        return Value(data, kind, np.broadcast_to(self.cause(op, what), data.shape))

    def poisoned(self, value: Value, where: Array, what: str) -> Value:
        """`value`, made undefined by the running op where `where` holds."""
        self.spend()
        if not where.any():
            return value
        doubt = merged_doubt(value.doubts(), np.where(where, self.cause(self.op, what), 0))
        return Value(np.broadcast_to(value.data, doubt.shape), value.kind, doubt)

    def require_defined(self, value: Value, what: str, mask: Array | None = None) -> None:
        if value.doubt is None:
            return
        wanted = self.wanted(mask)
        doubt = value.doubt
        if wanted is not None:
            doubt = np.where(with_rank(wanted, doubt.ndim), doubt, 0)
        if (lowest := doubt.min(initial=0)) < 0:
            op, cause = list(self._causes)[-1 - int(lowest)]
            raise Undefined(f"{what} depends on {cause} from {place_of(op)}")

    def known(self, value: SSAValue[Any] | Value, what: str, mask: Array | None = None) -> Array:
        """The data of a value that steers the program, such as a condition or an index."""
        found: Value = value if isinstance(value, Value) else self.frame[value]
        if found.doubt is not None:
            self.require_defined(found, what, mask)
            self.steered_by_rounding |= self.any(found.doubt > 0)
        return found.data

    def indices(self, values: Sequence[SSAValue[Any] | Value]) -> list[Array]:
        return [self.known(value, "an index") for value in values]

    def uniform(self, numbers: Array, what: str) -> int:
        """The one number that all active threads have."""
        if len(numbers) > 1:
            numbers = numbers if self.active is None else numbers[self.active]
            if (numbers != numbers[0]).any():
                raise Unsupported(f"{what} differs between threads")
        return int(numbers[0])

    # Memory

    def load(self, view: View, indices: Sequence[Array], mask: Array | None = None) -> Value:
        """The elements at indices [lanes, ...], which must lie within the view's sizes."""
        if (cell := view.single_cell(indices)) is not None and mask is None:
            return view.buffer.get(cell, view.kind)
        wanted = self.wanted(mask)
        view.check(indices, wanted)
        positions = view.positions(indices)
        self.spend(HEAVY * positions.size, steps=HEAVY)
        return view.read(positions, wanted)

    def store(
        self, view: View, indices: Sequence[Array], value: Value, mask: Array | None = None
    ) -> None:
        is_simple = mask is None and value.data.shape == (1,) and not view.buffer.is_read_only
        if is_simple and (cell := view.single_cell(indices)) is not None:
            view.buffer.set(slice(cell, cell + 1), value)
            return
        wanted = self.wanted(mask)
        view.check(indices, wanted)
        view.write(positions := view.positions(indices), value, wanted)
        self.spend(HEAVY * max(positions.size, value.data.size), steps=HEAVY)


def _works_on_opaque(op: Operation) -> bool:
    is_choice = op.name == "arith.select" and not types.shape_of(op.operands[0].type)
    is_passing = is_choice or name_of(op).startswith(_PASSING)
    return not is_passing and any(map(is_opaque, (*op.operand_types, *op.result_types)))


def _parts_of(block: Block) -> tuple[list[Operation], tuple[SSAValue[Any], ...]]:
    """Its ops, and its terminator's operands: xDSL's own sequences are slow to go through."""
    ops = list(block.ops)
    return ops, tuple(ops[-1].operands)


def place_of(op: Operation) -> str:
    if (position := position_of(op)) is None:
        return op.name
    return f"{op.name} at line {position.source.line_and_column(position.offset)[0]}"
