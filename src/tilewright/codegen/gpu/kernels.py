"""Kernels, functions and globals, for any GPU. A `Vendor` says what differs."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

from xdsl.dialects.builtin import IntegerAttr, MemRefType, bf16, f16, f32, f64
from xdsl.ir import Attribute, BlockArgument, Operation

from tilewright.codegen import constants, functions
from tilewright.codegen.control import write_region
from tilewright.codegen.gpu import memory
from tilewright.codegen.gpu.memory import (
    GLOBAL,
    assume_aligned,
    private_buffer,
    shared_buffer,
    shared_definition,
    static_shared_bytes,
)
from tilewright.codegen.gpu.threads import Vendor, known_sizes, thread_handlers
from tilewright.codegen.llvm_ir import HANDLERS
from tilewright.codegen.symbols import Unsupported, symbol_name
from tilewright.codegen.views import view_of
from tilewright.codegen.writer import Backend, Handler, Part, Parts, Writer
from tilewright.dialects import gpu
from tilewright.ir.layouts import is_workgroup_memory

MAX_THREADS = 1024

_FLOATS: dict[Attribute, str] = {f16: "half", bf16: "bfloat", f32: "float", f64: "double"}
_ATTRIBUTES = 'convergent nounwind "no-builtins"'
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_$]*|[_$][A-Za-z0-9_$]+")
_TAKEN_BY_PTXAS = ("A7", "WARP_SZ", "function_name", "inlined_at")


def gpu_backend(
    vendor: Vendor,
    handlers: Mapping[str, Handler],
    types: Mapping[str, Callable[[Writer, Any], list[str]]] = {},
) -> Backend:
    """For kernels in one `gpu.module`. `handlers` and `types` are the vendor's own."""
    return Backend(
        {
            **HANDLERS,
            **memory.HANDLERS,
            **thread_handlers(vendor),
            "cf.assert": _assert,
            **handlers,
        },
        _FLOATS,
        is_kernel=True,
        definitions={
            "func.func": _define_function,
            "gpu.func": partial(_define_kernel, vendor),
            "memref.global": _define_global,
        },
        types=types,
        stack_space=vendor.stack_space,
    )


def _assert(w: Writer, op: Any) -> list[Parts]:
    """A trap, which fails the launch."""
    holds, fails = w.branch(w.one(op.arg))
    w.start(fails)
    w.call("void", "llvm.trap", [])
    w.do("unreachable")
    w.start(holds)
    return []


def _check_name(op: Operation) -> None:
    if not _NAME.fullmatch(name := symbol_name(op) or "") or name in _TAKEN_BY_PTXAS:
        raise Unsupported(op, "a GPU's driver cannot be given this name")


def _define_function(w: Writer, op: Any) -> str:
    if op.is_declaration:
        raise Unsupported(op, "nothing is linked to a GPU's code, so every function needs a body")
    if op.sym_visibility is None or op.sym_visibility.data == "public":
        _check_name(op)
    return functions.define(w, op, _ATTRIBUTES)


def _define_kernel(vendor: Vendor, w: Writer, op: gpu.FuncOp) -> str:
    _check_name(op)
    if op.kernel is None:
        raise Unsupported(op, "it is not a kernel: make it a func.func to call it")
    block = known_sizes(op, "block")
    if block is not None and (min(block) < 1 or prod(block) > MAX_THREADS):
        raise Unsupported(op, f"a block has from 1 to {MAX_THREADS} threads")
    if (size := static_shared_bytes(op)) > vendor.static_shared_bytes:
        reason = f"it declares {size} bytes of workgroup memory, over {vendor.static_shared_bytes}"
        raise Unsupported(op, reason)

    parameters = []
    for argument in op.arguments[: op.leading_argument_count]:
        if isinstance(argument.type, MemRefType) and is_workgroup_memory(argument.type):
            raise Unsupported(op, "a launch cannot pass workgroup memory to a kernel")
        parameters += _receive(w, op, argument)
    for buffer in op.workgroup_buffers:
        w.parts[buffer] = shared_buffer(w, op, buffer.type)
    for buffer in op.private_buffers:
        w.parts[buffer] = private_buffer(w, op, buffer.type)

    write_region(w, op.body, lambda parts: w.do("ret void"))
    signature = f"void {w.symbols[op.sym_name.data]}({', '.join(parameters)})"
    attributes = f"{_ATTRIBUTES} {vendor.kernel_attributes(op, block)}".strip()
    return f"define {vendor.calling_convention} {signature} {attributes} {{\n{w.text()}\n}}\n"


def _receive(w: Writer, op: gpu.FuncOp, argument: BlockArgument) -> list[str]:
    """With what `llvm.noalias`, `llvm.readonly` and `llvm.align` promise of its pointer."""
    if (spelt := w.backend.parameters.get(argument.type.name)) is not None:
        w.parts[argument] = [pointer := Part("ptr", w.fresh("%map"))]
        return [f"{spelt} {pointer.text}"]
    listed = () if op.arg_attrs is None else op.arg_attrs.data
    given = listed[argument.index].data if argument.index < len(listed) else {}
    promises = "".join(f"{name} " for name in ("noalias", "readonly") if f"llvm.{name}" in given)
    parameters = functions.receive(w, argument, GLOBAL, promises)
    alignment = given.get("llvm.align")
    if isinstance(alignment, IntegerAttr) and isinstance(argument.type, MemRefType):
        # As an attribute of the parameter, it would not survive the cast to a generic pointer.
        assume_aligned(w, view_of(w, argument).pointer, alignment.value.data)
    return parameters


def _define_global(w: Writer, op: Any) -> str:
    type, value = op.properties["type"], op.properties.get("initial_value")
    if not is_workgroup_memory(type):
        if value is None:
            raise Unsupported(op, "nothing is linked to a GPU's code, so it needs a value")
        if op.properties.get("sym_visibility") is None:
            _check_name(op)
        return constants.define_global(w, op, GLOBAL)
    if value is not None and value.name != "unit":
        raise Unsupported(op, "workgroup memory cannot have an initial value")
    return f"{w.symbols[op.properties['sym_name'].data]} = {shared_definition(op, type)}\n"
