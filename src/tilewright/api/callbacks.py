"""Declared functions of a natively running program, served by the interpreter's runner library."""

import ctypes
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    FunctionType,
    MemRefType,
    StringAttr,
    UnrankedMemRefType,
    VectorType,
)
from xdsl.ir import Attribute

from tilewright.codegen.convention import fields_of, passed_type
from tilewright.codegen.writer import MAX_RANK, stored_bytes
from tilewright.dialects.func import FuncOp
from tilewright.errors import Error
from tilewright.formats.dtypes import Array
from tilewright.interpreter import exchange
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.memory import View, buffer_of, view_of
from tilewright.interpreter.core.options import Options
from tilewright.interpreter.core.values import Value
from tilewright.interpreter.runner_library import call_external
from tilewright.ir import types
from tilewright.ir.layouts import is_row_major, packed_strides, verified_layout
from tilewright.ir.parsing import parse
from tilewright.runtime.isolation import finish
from tilewright.runtime.program import Refused

_C_TYPES = {"float": ctypes.c_float, "double": ctypes.c_double}
_UNLIMITED = Options(max_steps=2**62, max_memory=2**62)


def make_callbacks(declared: Mapping[str, tuple[str | None, str]]) -> dict[str, Any]:
    """By symbol: the runner's function, or None to show a result, and the text of its type."""
    callbacks = {}
    for symbol, (name, type) in declared.items():
        (function,) = parse(f"func.func private @f{type}", allow_unregistered=True).ops
        assert isinstance(function, FuncOp)
        function.sym_name = StringAttr(name or "")
        passed = (
            passed_type(f.type)[0] for t in function.function_type.inputs for f in fields_of(t)
        )
        prototype = ctypes.CFUNCTYPE(None, *(_C_TYPES.get(each, ctypes.c_int64) for each in passed))
        callbacks[symbol] = prototype(partial(_serve, symbol, function, name is None))
    return callbacks


def _serve(symbol: str, function: FuncOp, is_result: bool, *fields: Any) -> None:
    try:
        m, remaining, inputs = Machine(_UNLIMITED), iter(fields), function.function_type.inputs.data
        m.op = function
        arguments = [_argument(type, remaining) for type in inputs]
        if is_result:
            text = f"{exchange.result(m, arguments[0], inputs[0], 'the result')!s}\n"
        else:
            call_external(m, function, arguments)
            text = "".join(map(str, m.printed))
        sys.stdout.buffer.write(text.encode())
    except Exception as error:  # it cannot pass through the native frames
        finish(Refused(symbol, str(error)))


def _copied(address: int, type: Attribute, count: int) -> Array:
    size = stored_bytes(type)
    stored = np.frombuffer(ctypes.string_at(address, count * size), f"u{size}")
    return kind_of(type).from_bits(stored)


def _argument(type: Attribute, fields: Iterator[Any]) -> Value | View | None:
    first = next(fields)
    if isinstance(type, FunctionType):
        return None
    if isinstance(type, UnrankedMemRefType):
        rank, pointer, offset, *rest = _copied(first, types.INDEX, 3 + 2 * MAX_RANK).tolist()
        return _view(type, pointer, offset, rest[:rank], rest[MAX_RANK:][:rank])
    if isinstance(type, MemRefType):

        def filled(numbers: Sequence[int]) -> list[int]:
            return [next(fields) if number == DYNAMIC_INDEX else number for number in numbers]

        sizes, layout = filled(type.get_shape()), verified_layout(type)
        if is_row_major(type):
            return _view(type, first, 0, sizes, packed_strides(sizes))
        *strides, offset = filled((*layout.strides, layout.offset))
        return _view(type, first, offset, sizes, strides)
    kind, shape = kind_of(type), types.shape_of(type)
    if isinstance(type, VectorType):
        return Value(_copied(first, type, prod(shape)).reshape(1, *shape), kind)
    number = np.array([first])
    return Value(
        number.astype(kind.dtype) if isinstance(first, float) else kind.from_bits(number), kind
    )


def _view(
    type: Any, pointer: int, offset: int, sizes: Sequence[int], strides: Sequence[int]
) -> View:
    if isinstance(type.element_type, VectorType):
        raise Error(f"the elements of {type} are vectors, which cannot be shown")
    reaches = [stride * (size - 1) for stride, size in zip(strides, sizes, strict=True)]
    lowest = offset + sum(reach for reach in reaches if reach < 0)
    count = 1 + sum(map(abs, reaches)) if all(sizes) else 0
    cells = _copied(pointer + lowest * stored_bytes(type), type, count)
    view = view_of(buffer_of(cells), kind_of(type), offset, sizes, strides)
    return replace(view, base=view.base - lowest)
