"""Calling a compiled function on this machine's CPU."""

import sys
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_int64
from dataclasses import replace
from struct import Struct
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, ModuleOp, TensorType, VectorType
from xdsl.ir import OpResult
from xdsl.traits import IsTerminator

from tilewright.api.calls.call import Call
from tilewright.api.calls.parameters import Port
from tilewright.api.host import compile_kernel
from tilewright.api.lowering import through_llvm
from tilewright.codegen.convention import fields_of
from tilewright.codegen.steps import result_words
from tilewright.dialects.func import FuncOp
from tilewright.errors import Error
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import Array
from tilewright.ir.layouts import Layout, packed_strides
from tilewright.ir.traversal import nested_ops
from tilewright.runtime.epilogues import Epilogue, Operand
from tilewright.runtime.host_kernel import load_kernel
from tilewright.runtime.programs.host import HostProgram, array_at, flush_output, release, view_at
from tilewright.runtime.signature import Linear, Storage
from tilewright.targets.compilation import Compilation, place
from tilewright.targets.target import Target

_MOST_SHAPES = 256  # whose checks are remembered


class NativeCall(Call):
    """One native call, whose frame holds a word for each field of the arguments and results."""

    def __init__(self, function: FuncOp, module: Callable[[], ModuleOp], target: Target) -> None:
        super().__init__(function, module, target)
        self.plan, object_file = self.cached(self._compile)
        kernels = target.for_kernels or target
        compile = compile_kernel if target.name == "host" else kernels.object
        linears = [_linear_from(each) for each in self.plan["linears"]]
        try:
            self._code = HostProgram(
                object_file, linears, lambda spec: load_kernel(target.name, spec, compile)
            )
        except RuntimeError as error:
            raise Error(f"the program cannot be loaded: {error}") from None
        self._numbers = [
            i for i, each in enumerate(self.parameters) if each.is_number and not each.kind.is_float
        ]
        self._threads: dict[tuple[object, ...], int] = {}
        start = sum(len(_fields(each)) for each in self.parameters)
        self._pack, self._readers = Struct(f"{start}q").pack_into, []
        for number, each in enumerate(self.results):
            self._readers.append(_Reader(each, start, _is_fresh(function, number)))
            start += sum(map(result_words, _fields(each)))
        self._frame = c_int64 * start

    def _compile(self) -> tuple[object, bytes]:
        lowered = Compilation(self.module(), self.target, entry=self.name).lower()
        code = lowered.code()
        failures = [
            place(e.diagnostic.position) | {"message": e.diagnostic.message} for e in code.failures
        ]
        description = lowered.plans[0] | {
            "failures": failures,
            "linears": [_linear_fields(each) for each in lowered.linears],
            "prints": any(op.name == "vector.print" for op in nested_ops(lowered.module)),
        }
        return description, through_llvm(
            self.target.machine.object, code, lowered.module, self.target
        )

    def run(self, arrays: Sequence[Array], threads: int | None) -> list[Any]:
        key = *[each.shape for each in arrays], *[arrays[i].item() for i in self._numbers]
        wanted = self._threads.get(key) or self._prepare(key, arrays)
        frame, words = self._frame(), []
        for each, array in zip(self.parameters, arrays):  # noqa: B905
            words += each.words(array)
        self._pack(frame, 0, *words)
        if prints := self.plan["prints"]:
            sys.stdout.flush()
        failure = self._code(frame, wanted if threads is None or wanted < threads else int(threads))
        if prints:
            flush_output()
        if failure:
            raise self.error(found := self.plan["failures"][failure - 1], found["message"])
        return [read(frame) for read in self._readers]

    def _prepare(self, key: tuple[object, ...], arrays: Sequence[Array]) -> int:
        """Check these shapes, and load their kernels. Gives the threads that they can use."""
        sizes = self.checked_sizes(arrays)
        for number, m in self.plan["rows"]:
            self._code.load_kernel(number, None if m is None else sizes[m])
        if len(self._threads) >= _MOST_SHAPES:
            self._threads.clear()
        counts = (sys.maxsize if each is None else sizes[each] for each in self.plan["threads"])
        wanted = self._threads[key] = max([1, *counts])
        return wanted


class _Reader:
    """Takes one result out of a frame."""

    def __init__(self, port: Port, start: int, is_fresh: bool) -> None:
        self._port, self._start, self._is_fresh = port, start, is_fresh
        self._stop = start + len(_fields(port))
        self._is_in_frame = port.is_number or isinstance(port.type, VectorType)

    def __call__(self, frame: Any) -> Any:
        port, dtype = self._port, self._port.dtype
        if self._is_in_frame:
            return port.finished(np.ndarray(port.shape, dtype, frame, 8 * self._start).copy())
        pointer, *numbers = frame[self._start : self._stop]
        shape = [numbers.pop(0) if size == DYNAMIC_INDEX else size for size in port.shape]
        if port.layout is None and self._is_fresh:
            return port.finished(array_at(pointer, shape, dtype))
        layout = port.layout or Layout(packed_strides(shape), 0)
        stated = *layout.strides, layout.offset
        *strides, offset = (numbers.pop(0) if n == DYNAMIC_INDEX else n for n in stated)
        copy = view_at(pointer + offset * dtype.itemsize, shape, strides, dtype).copy()
        if self._is_fresh:
            release(pointer)
        return port.finished(copy)


def _fields(port: Port) -> list[Any]:
    type = port.type
    return fields_of(
        MemRefType(type.element_type, type.get_shape()) if isinstance(type, TensorType) else type
    )


def _is_fresh(function: FuncOp, number: int) -> bool:
    """Whether a result is the caller's to free. Other memrefs are copied."""
    if isinstance(function.function_type.outputs.data[number], TensorType):
        return True
    ends = (block.last_op for block in function.body.blocks)
    returned = [op.operands[number] for op in ends if op is not None and op.name == "func.return"]
    return all(
        isinstance(each, OpResult) and each.op.name == "memref.alloc" and not _escapes(each)
        for each in returned
    )


def _escapes(buffer: OpResult) -> bool:
    """Other than as one result."""
    users = [use.operation for use in buffer.uses]
    may_alias = any(isinstance(t, MemRefType) for op in users for t in op.result_types)
    return may_alias or sum(op.has_trait(IsTerminator) for op in users) > 1


def _linear_fields(spec: Linear) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "formats": [spec.weights.name, spec.activations.name],
        "bias": spec.bias,
        "storage": spec.storage.name,
    }
    if (epilogue := spec.epilogue) is not None:
        operands = [(each.name, each.dtype.name, each.axes) for each in epilogue.operands]
        fields["epilogue"] = epilogue.output.name, epilogue.name, epilogue.function, operands
    return fields


def _linear_from(fields: Mapping[str, Any]) -> Linear:
    weights, activations = (FORMATS[name] for name in fields["formats"])
    spec = Linear(weights, activations, fields["bias"], Storage[fields["storage"]])
    if "epilogue" not in fields:
        return spec
    output, name, function, listed = fields["epilogue"]
    operands = tuple(Operand(each, np.dtype(dtype), axes) for each, dtype, axes in listed)
    return replace(spec, epilogue=Epilogue(np.dtype(output), name, function, operands))
