"""Running a compiled program's steps in the interpreter."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType
from xdsl.ir import Operation

from tilewright.codegen.convention import fields_of
from tilewright.codegen.symbols import symbol_name
from tilewright.dialects.func import CallOp, function_named
from tilewright.formats.arrays import allocate
from tilewright.formats.dtypes import U8, Array, DType
from tilewright.interpreter.calling import located_at
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.options import Options
from tilewright.interpreter.core.values import Value
from tilewright.ir.traversal import nested_ops
from tilewright.ir.types import shape_of
from tilewright.runtime.gpu_signature import Launch
from tilewright.runtime.programs.gpu import Arguments, Place
from tilewright.targets import emulation
from tilewright.targets.compilation import Compilation
from tilewright.targets.gpu.convention import EMULATED_MULTIPROCESSORS, GpuConvention
from tilewright.targets.target import lowered_entry
from tilewright.transforms.steps import marks


class EmulatedCpu(Machine):
    """Each call of a kernel is emulated as `tw.linear` would, on copies of its buffers."""

    def __init__(self, compilation: Compilation, options: Options) -> None:
        super().__init__(options)
        self._target, self._linears = compilation.kernel_target, compilation.linears

    def execute(self, op: Operation) -> Any:
        marked: Any = function_named(op.callee, op).attributes if isinstance(op, CallOp) else {}
        if marks.KERNEL not in marked:
            return super().execute(op)
        spec, target, given = self._linears[marked[marks.NUMBER].value.data], self._target, {}
        views = dict(
            zip((each.name for each in spec.arguments()), self.values(op.operands), strict=True)
        )
        with located_at(op):
            for name, view in views.items():
                if isinstance(view, Value):
                    given[name] = view.data.item()
                elif name != "workspace":
                    contents = layouts.contents(self, view)
                    if name != "y":
                        self.require_defined(contents, "an operand of the contraction")
                    given[name] = contents.data[0].copy()
            target.convention.emulate_on(partial(lowered_entry, target), spec, given)
            layouts.fill(self, views["y"], Value(given["y"][None], views["y"].kind))
        return None


class EmulatedGpu:
    multiprocessors = EMULATED_MULTIPROCESSORS

    def __init__(self, compilation: Compilation) -> None:
        self.buffers: dict[str, Array] = {}  # as bytes
        self._target, convention = compilation.kernel_target, compilation.target.convention
        assert isinstance(convention, GpuConvention)
        self._convention = convention
        self._own = {
            symbol_name(op): op for op in nested_ops(compilation.module) if op.name == "gpu.func"
        }
        self._linears = {
            entry: spec
            for spec in compilation.linears
            for entry in convention.plan(spec).entries(spec)
        }

    def upload(self, buffer: str, data: Array) -> None:
        self.buffers[buffer] = data.copy()

    def download(self, buffer: str, data: Array) -> None:
        data[...] = self.buffers[buffer][: len(data)]

    def allocate(self, buffer: str, size: int) -> None:
        self.buffers[buffer] = allocate((size,), U8)

    def free(self, buffer: str) -> None:
        del self.buffers[buffer]

    def launch(self, launch: Launch, arguments: Arguments) -> None:
        words = [
            self.buffers[each.buffer][each.offset :] if isinstance(each, Place) else each
            for each in arguments.values()
        ]
        self.run(launch, words)

    def run(self, launch: Launch, words: Sequence[Array | int]) -> None:
        """A pointer is given as the bytes from there on."""
        if (spec := self._linears.get(launch.entry)) is None:
            function = self._own[launch.entry]
            emulation.launch(
                function, _assembled(function, words), launch, numerics=self._convention.numerics
            )
            return
        arguments = self._convention.arguments(spec)
        values = {
            each.name: word if isinstance(word, int) else _as(word, each.dtype)
            for each, word in zip(arguments, words, strict=True)
        }
        self._convention.launch(partial(lowered_entry, self._target), spec, launch, values)


def _as(data: Array, dtype: DType) -> Array:
    return data[: len(data) - len(data) % dtype.itemsize].view(dtype)


def _assembled(function: Any, words: Sequence[Any]) -> list[Any]:
    """From the fields of each argument. Every buffer is dense."""
    rest, arguments = iter(words), list[Any]()
    for type in function.function_type.inputs:
        (first, *others), dtype = [next(rest) for _ in fields_of(type)], kind_of(type).dtype
        if isinstance(type, MemRefType):
            shape = [others.pop(0) if n == DYNAMIC_INDEX else n for n in type.get_shape()]
            arguments.append(np.ndarray([*shape, *shape_of(type.element_type)], dtype, first))
        else:
            arguments.append(np.array([first], np.int64).view(dtype)[0])
    return arguments
