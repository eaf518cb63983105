"""The interpreter's machine, on all inputs at once.

A term is like a value that differs between lanes, and `path` is like the mask of active threads.
Where the interpreter would stop at undefined behaviour, this notes the condition and goes on.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from xdsl.ir import Block, Operation, Region, SSAValue

from tilewright.checker.proof.elements import (
    MOST_ELEMENTS,
    Element,
    as_terms,
    is_constant,
    settled,
)
from tilewright.checker.proof.memory import UNINITIALIZED, Lookup, SymbolicBuffer, SymbolicView
from tilewright.checker.proof.tensors import Tensor
from tilewright.checker.proof.terms.arrays import lifted
from tilewright.checker.proof.terms.core import Number, Pool, Unprovable, and_, not_, or_
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.faults import Fault
from tilewright.interpreter.core.kinds import Kind
from tilewright.interpreter.core.machine import Jump, Machine
from tilewright.interpreter.core.memory import Buffer, View
from tilewright.interpreter.core.options import Options
from tilewright.interpreter.core.values import Value, with_rank

Model: TypeAlias = Callable[[Any, Any], Any]  # like a meaning

_WORK_PER_OP = 20
_DEEPEST = 48  # of regions and calls


class DeadEnd(Exception):
    """Every input that comes this way has undefined behaviour, or is past the bound."""


@dataclass(frozen=True)
class Checkpoint:
    """What both versions must reach alike: a print, or a state on which an induction rests."""

    form: object  # the types of what it holds
    path: Number
    elements: list[Element]
    memory: list[Lookup]


@dataclass(frozen=True)
class Returned:
    """From a terminator that has itself run the rest of its region."""

    values: list[Any]


class SymbolicMachine(Machine):
    def __init__(
        self,
        pool: Pool,
        models: Mapping[str, Model],
        options: Options,
        *,
        lanes: int,
        by_induction: bool,
    ) -> None:
        """It follows one of the `lanes`, which may be any."""
        super().__init__(options)
        self.pool, self.lanes, self.by_induction = pool, lanes, by_induction
        self.path: Number = 1  # that the running op is reached
        self.safe: list[Number] = []  # all hold if no behaviour is undefined
        self.within_bound: Number = 1  # that no loop so far has run longer than it was followed
        self.buffers: list[SymbolicBuffer] = []
        self.checkpoints: list[Checkpoint] = []
        self.last_trips: list[Number] = []  # that an induction's one trip is its loop's last
        self.forks: list[Operation] = []  # the undecided branches that led here
        self._models = models

    # Running

    def run(self, region: Region, arguments: Sequence[Any] = ()) -> list[Any]:
        assert region.first_block is not None
        return self.run_from(region.first_block, arguments)

    def run_from(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise Unprovable("calls and regions nest too deeply")
        while True:
            self.frame.update(zip(block.args, map(self._settled, arguments), strict=True))
            for op in block.ops:
                results = self.execute(op)
            if not isinstance(results, Jump):
                break
            block, arguments = results.block, results.arguments
        self._depth -= 1
        found = results.values if isinstance(results, Returned) else self.values(op.operands)
        return [as_terms(each) if isinstance(each, Value) else each for each in found]

    def execute(self, op: Operation) -> Any:
        self.op, frame = op, self.frame
        self.pool.spend(_WORK_PER_OP)
        if op.name not in self._models:
            raise Unprovable(f"there is no model of {op.name}")
        values = {each: frame[each] for each in op.operands if isinstance(frame[each], Value)}
        # NumPy's own arrays are quicker, but cannot take in terms.
        convert = settled if all(map(is_constant, values.values())) else as_terms
        frame.update({each: convert(value) for each, value in values.items()})
        try:
            results = self._models[op.name](self, op)
        except Fault as fault:  # its condition is not known, since it did not come by `faults`
            raise Unprovable(str(fault)) from None
        except (TypeError, ValueError) as error:  # as when NumPy refuses an array of terms
            raise Unprovable(f"there is no model of this use of {op.name}") from error
        if op.results:
            listed = results if isinstance(results, list) else [results]
            self.frame.update(zip(op.results, map(self._settled, listed), strict=True))
        return results

    def _settled(self, found: Any) -> Any:
        if isinstance(found, Tensor):
            found = found.as_value()
        if isinstance(found, Value):
            self.check_size(found.data.size)
            self.pool.spend(found.data.size // 8)
            return settled(found)
        is_plain_view = isinstance(found, View) and not isinstance(found, SymbolicView)
        return SymbolicView.of(found) if is_plain_view else found

    @contextmanager
    def assuming(self, condition: Number) -> Iterator[None]:
        """Runs a branch, whose values are then forgotten."""
        context, path = self.context(), self.path
        self.frame, self._callers = dict(self.frame), list(self._callers)
        self.path = and_(path, condition)
        self.pool.spend(len(self.frame) // 32)
        try:
            yield
        finally:
            self.switch_to(context)
            self.path = path

    def leave_out(self, condition: Number) -> None:
        """The inputs for which it holds here are past the bound."""
        self.within_bound = and_(self.within_bound, not_(and_(self.path, condition)))

    # Undefined behaviour

    def forbid(self, condition: Number) -> None:
        if condition:
            self.safe.append(not_(and_(and_(self.path, self.within_bound), condition)))
        if condition == 1:
            raise DeadEnd

    def faults(self, mask: Array) -> bool:
        for condition in lifted(mask, np.dtype(bool)).items.flat:
            self.forbid(condition)
        return False

    def any(self, mask: Array) -> bool:
        return bool(np.asarray(mask).any())

    def cause(self, op: Operation, what: str) -> float:
        return -1.0

    def require_defined(self, value: Value, what: str, mask: Array | None = None) -> None:
        if value.doubt is not None:
            is_undefined = value.doubt < 0
            self.faults(
                is_undefined if mask is None else is_undefined & with_rank(mask, is_undefined.ndim)
            )

    def known(self, value: SSAValue[Any] | Value, what: str, mask: Array | None = None) -> Array:
        found: Value = value if isinstance(value, Value) else self.frame[value]
        self.require_defined(found, what, mask)
        return found.data

    # Memory and limits

    def new_buffer(
        self, name: Hashable, kind: Kind, length: Number, initial: Lookup
    ) -> SymbolicBuffer:
        self.buffers.append(SymbolicBuffer(self, name, kind, length, initial))
        return self.buffers[-1]

    def allocate(self, op: Operation, kind: Kind, cells: Any) -> Buffer:
        """Its name is None, since no caller can reach it."""
        return self.new_buffer(None, kind, cells, lambda cell: UNINITIALIZED)

    def free(self, buffer: Buffer, how: str) -> None:
        assert isinstance(buffer, SymbolicBuffer)
        self.forbid(buffer.is_freed)
        buffer.is_freed = or_(buffer.is_freed, self.path)

    def check_size(self, elements: int) -> None:
        if elements > MOST_ELEMENTS:
            raise Unprovable(f"a value has over {MOST_ELEMENTS} elements")

    def spend(self, elements: int = 0, steps: int = 1) -> None:
        self.pool.spend(steps + elements // 8)
