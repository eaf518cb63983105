"""Running one version of a function on one input, and keeping all that can be seen afterwards."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from xdsl.ir import Operation, Region, SSAValue

from tilewright.checker.boundaries import Boundary
from tilewright.checker.functions import Function, reachable_ops
from tilewright.checker.globals import exported_variables
from tilewright.checker.inputs import Answers, Elements, Inputs, Memory, element_shape, kind_in
from tilewright.checker.numbers import noise
from tilewright.checker.outside.calls import Callee, is_unknown
from tilewright.checker.outside.world import World
from tilewright.checker.uses import constants
from tilewright.dialects.memref import GlobalOp
from tilewright.formats.dtypes import Array
from tilewright.interpreter.calling import entering, located_at
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.bounds import Bounds
from tilewright.interpreter.core.faults import RunError, Undefined, Unsupported
from tilewright.interpreter.core.kinds import Kind, is_opaque
from tilewright.interpreter.core.lockstep import Body, Lockstep
from tilewright.interpreter.core.machine import Machine, Printed
from tilewright.interpreter.core.memory import Buffer, View, buffer_of, view_of
from tilewright.interpreter.core.options import Options
from tilewright.interpreter.core.values import Value
from tilewright.interpreter.gpu.waves import as_one_wave, launch
from tilewright.interpreter.numerics.floats import wide
from tilewright.interpreter.ops.memref.allocation import global_view
from tilewright.ir.layouts import is_workgroup_memory

_STEPS_PER_BOUND = 300
_BOUNDED_SLOWDOWN = 3
_BYTES_PER_STEP = 1024  # of arguments, to be filled, copied and compared
_STEPS_PER_LANE = 64


@dataclass(frozen=True)
class Version:
    """A function as it is before or after, among the symbols of its file."""

    function: Function
    symbols: Mapping[str, Operation]
    lanes: int
    boundary: Boundary | None = None  # if it no longer has the signature that inputs are made for
    fills_blanks: bool = False  # then poison and new memory hold numbers, the same in each version
    loops: dict[Region, Body] = field(default_factory=dict, compare=False)

    @cached_property
    def callees(self) -> set[Callee]:
        """Each op that it might perform outside, and each function that its file declares."""
        declared = (
            op for op in self.symbols.values() if op.name.endswith(".func") and is_unknown(op)
        )
        ops = (op for op in reachable_ops(self.function) if is_unknown(op) or _is_opaque(op))
        return set(map(Callee.of, (*ops, *declared)))

    @cached_property
    def exported(self) -> dict[str, GlobalOp]:
        return exported_variables(self.symbols)

    @cached_property
    def float_constants(self) -> set[float]:
        return {number for number in constants(self.function) if isinstance(number, float)}


def _types(globals: Mapping[str, GlobalOp]) -> dict[str, object]:
    return {name: op.type for name, op in globals.items()}


def _is_opaque(op: Operation) -> bool:
    return any(map(is_opaque, (*op.operand_types, *op.result_types)))


class Run(Machine):
    """A machine that has run a function, up to its end or to `error`."""

    world: World

    def __init__(
        self,
        version: Version,
        inputs: Inputs,
        options: Options,
        bounds: Bounds | None = None,
        original: Version | None = None,
    ) -> None:
        """`original` is the version that this one was made from."""
        super().__init__(replace(options, vscale=inputs.vscale or 1))
        agrees = original is None or _types(original.exported) == _types(version.exported)
        self.world = World(
            inputs.answers or Answers(),
            version.exported if agrees else None,
            original.callees if original else None,
        )
        self.lockstep = Lockstep(version.loops)
        self.version, self.inputs, self.bounds = version, inputs, bounds or Bounds()
        self.repeated_work = 0  # of the runs that `again` has made
        self.ran: set[Operation] = set()
        self.decisions: list[bytes] = []  # the rounded values that chose a branch or an address
        self.buffers = {owner: buffer_of(cells.copy()) for owner, cells in inputs.buffers.items()}
        self.results: list[Any] = []  # each a `Value` or a `View`
        self.error: RunError | None = None
        self.culprit: Operation | None = None
        self.yields_nothing = False  # but undefined elements
        try:
            with entering(version.function):
                self._set_globals()
                self.results = self._enter(list(map(self._given, inputs.arguments)))
            with located_at(self.op):
                for result in self.results:
                    self._require_comparable(result)
        except RunError as error:
            self.error, self.culprit = error, getattr(self, "op", None)

    def again(self, bounds: Bounds) -> "Run":
        run = Run(self.version, self.inputs, self.options, bounds)
        self.repeated_work += run.work
        return run

    def counterpart(self, version: Version, options: Options) -> "Run":
        """The run of another version on the same input, which may round where this one did."""
        options = replace(options, bound_rounding=self.options.bound_rounding, is_lenient=True)
        bounds = Bounds(self.bounds.kinds, self.bounds.flags)
        return Run(version, self.inputs, options, bounds, self.version)

    def _set_globals(self) -> None:
        for name, contents in self.inputs.globals.items():
            self.op = self.version.symbols[name]
            view = global_view(self, self.op)
            view.buffer.set(slice(None), Value(contents.data.ravel(), view.kind))

    def _enter(self, arguments: list[Value | View]) -> list[Any]:
        function, boundary = self.version.function, self.version.boundary
        self.op = function
        if boundary is not None:
            arguments = boundary.enter(self, arguments)
        if not self.inputs.launch:
            with as_one_wave(self, self.version.lanes):
                results = self.call(function.body, arguments)
            return results if boundary is None else boundary.leave(self, arguments, results)
        if function.function_type.outputs:
            raise Unsupported("a function with buffers of its own cannot be run for its results")
        grid, block = self.inputs.launch[:3], self.inputs.launch[3:]
        launch(self, function, grid, block, lambda: arguments)
        return []

    def allocate(self, op: Operation, kind: Kind, cells: int) -> Buffer:
        buffer = super().allocate(op, kind, cells)
        if self.version.fills_blanks:
            buffer.cells[:], buffer.written[:] = noise(kind, cells), True
        return buffer

    def undefined(self, op: Operation, what: str, kind: Kind, shape: tuple[int, ...]) -> Value:
        if not self.version.fills_blanks:
            return super().undefined(op, what, kind, shape)
        self.check_size(prod(shape))
        return Value(noise(kind, prod(shape)).reshape(1, *shape), kind)

    def execute(self, op: Operation) -> Any:
        self.ran.add(op)
        return super().execute(op)

    def known(self, value: SSAValue[Any] | Value, what: str, mask: Array | None = None) -> Array:
        self.steered_by_rounding = False
        data = super().known(value, what, mask)
        if self.steered_by_rounding:
            self.decisions.append(data.tobytes())
        return data

    def _given(self, argument: Elements | Memory) -> Value | View:
        kind = kind_in(argument.type)
        if isinstance(argument, Elements):
            return Value(argument.data, kind)
        inner, buffer = element_shape(argument.type, self.vscale), self.buffers[argument.owner]
        layout = argument.offset, argument.sizes, argument.strides
        return view_of(buffer, kind, *layout, inner, base=argument.base * prod(inner))

    def _require_comparable(self, result: object) -> None:
        if isinstance(result, View) and result.buffer.freed_by is None:
            self.contents(result)  # which may lie outside its buffer
        elif not isinstance(result, Value | View):
            raise Unsupported("only numbers and memrefs can be compared as results")

    @property
    def gave_up(self) -> bool:
        """At a limit or an unsupported op, neither of which is the program's fault."""
        return self.error is not None and not isinstance(self.error.fault, Undefined)

    @property
    def work(self) -> int:
        """In steps. It stands in for time, which would make a seed's trials vary."""
        size = sum(array.nbytes for array in self.inputs.arrays().values())
        return (
            _STEPS_PER_BOUND * self.bounds.taken
            + self.steps * (_BOUNDED_SLOWDOWN if self.bounds.taken else 1)
            + size // _BYTES_PER_STEP
            + self.lane_work
        )

    @property
    def lane_work(self) -> int:
        """For the ops that go through a wave's lanes one by one."""
        return self.version.lanes * _STEPS_PER_LANE

    def error_text(self) -> str:
        assert self.error is not None
        message, position = self.error.diagnostic.message, self.error.diagnostic.position
        return message if position is None else f"{position.source.name}:{position.line}: {message}"

    def contents(self, view: View) -> Value:
        return layouts.contents(self, view)

    def buffer_contents(self, owner: int) -> Value:
        """[1, cells]: all of an argument's buffer, which was written throughout at the start."""
        buffer, kind = self.buffers[owner], kind_in(self.inputs.arguments[owner].type)
        return Value(buffer.cells[None], kind, None if buffer.doubt is None else buffer.doubt[None])

    def used_globals(self) -> list[str]:
        changeable = {op for op, view in self.globals.items() if not view.buffer.is_read_only}
        symbols = self.version.symbols.items() if changeable else ()
        return [name for name, op in symbols if op in changeable]

    def global_named(self, name: str) -> Value | None:
        """None if this version has no such global."""
        definition = self.version.symbols.get(name)
        if not isinstance(definition, GlobalOp):
            return None
        if definition.initial_value is None and is_workgroup_memory(definition.type):
            return None
        return self.contents(global_view(self, definition))

    def whereabouts(self, number: int) -> tuple[str, Array | None]:
        """What a returned memref views, and which cells if the caller can reach them otherwise."""
        view = self.results[number]
        owners = {buffer: f"%arg{owner}" for owner, buffer in self.buffers.items()}
        symbols = self.version.symbols
        owners |= {self.globals[symbols[name]].buffer: name for name in self.used_globals()}
        if view.buffer in owners:
            return f"a view of {owners[view.buffer]}", self._cells(view)
        for earlier, other in enumerate(self.results[:number]):
            is_shared = isinstance(other, View) and other.buffer is view.buffer
            if is_shared and not view.buffer.is_read_only:
                cells, others = self._cells(view), self._cells(other)
                if np.isin(cells, others).any():
                    return f"an alias of result #{earlier}", cells - others.min()
        return "memory of its own", None

    def _cells(self, view: View) -> Array:
        positions = layouts.every_position(self, view) * view.cells_per_element
        cells: Array = positions.reshape(len(positions), -1) + view.base[:, None]
        return cells

    def refuse_if_all_undefined(self) -> None:
        """A run that yields undefined elements and nothing else would agree with anything."""
        if self.error is not None or self.printed or self.world.calls:
            return
        produced = [value for value in self._produced() if value.data.size]
        if produced and all((value.doubts() < 0).all() for value in produced):
            try:
                self.require_defined(produced[0], "the result")
            except Undefined as fault:
                self.error, self.culprit = RunError(self.op, fault), None
                self.yields_nothing = True

    def yields_nan(self) -> bool:
        values = [*self._produced(), *(p.value for p in self.printed if isinstance(p, Printed))]
        with np.errstate(all="ignore"):
            return any(np.isnan(wide(value)).any() for value in values if value.kind.is_float)

    def _produced(self) -> Iterator[Value]:
        """The results, and the cells of arguments that have changed."""
        for result in self.results:
            if isinstance(result, Value):
                yield result
            elif result.buffer.freed_by is None:
                yield self.contents(result)
        yield from (value for call in self.world.calls for value in call.operands)
        for owner, buffer in self.buffers.items():
            if buffer.freed_by is None:
                now, bits = self.buffer_contents(owner), f"u{buffer.cells.itemsize}"
                changed = (buffer.cells.view(bits) != self.inputs.buffers[owner].view(bits))[None]
                if now.doubt is not None:
                    changed |= now.doubt < 0
                yield Value(now.data[changed][None], now.kind, now.doubts()[changed][None])
