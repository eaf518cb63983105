"""Launches and device memory. Asynchronous work finishes at once, so a token holds nothing."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Operation, SSAValue

from tilewright.dialects import gpu
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.shapes import reshaped
from tilewright.interpreter.core.values import index
from tilewright.interpreter.gpu import waves
from tilewright.interpreter.ops.gpu.device import grid_numbers
from tilewright.interpreter.ops.memref import access, allocation
from tilewright.ir.symbols import symbol_named


def _tokens(op: Operation) -> list[Any]:
    return [None for result in op.results if isinstance(result.type, gpu.AsyncTokenType)]


@means("gpu.wait", "gpu.host_register", "gpu.host_unregister", "gpu.terminator", "gpu.return")
def nothing(m: Machine, op: Operation) -> list[Any]:
    return _tokens(op)


@means("gpu.launch", "gpu.launch_func")
def launch(m: Machine, op: gpu.LaunchOp | gpu.LaunchFuncOp) -> list[Any]:
    def numbers(values: Sequence[SSAValue[Any]]) -> tuple[int, ...]:
        return tuple(
            m.uniform(m.known(value, "a launch size"), "a launch size") for value in values
        )

    if "clusters" in op.sizes or m.threads > 1:
        raise Unsupported("a launch with clusters, or from several threads, cannot be run")
    grid, block = numbers(op.sizes["blocks"]), numbers(op.sizes["threads"])
    (size,) = (0,) if (asked := op.dynamic_shared_memory_size) is None else numbers([asked])

    if isinstance(op, gpu.LaunchOp):
        names = "block_id", "thread_id", "grid_dim", "block_dim"

        def ids() -> list[Any]:
            return [index(number) for name in names for number in grid_numbers(m, name)]

        waves.launch(m, op, grid, block, ids, size)
        return _tokens(op)

    kernel = symbol_named(op.kernel, op)
    if not isinstance(kernel, gpu.FuncOp):
        raise Unsupported(f"{op.kernel} is not a gpu.func of this file")
    for stated, given in (kernel.known_grid_size, grid), (kernel.known_block_size, block):
        if stated is not None and stated.get_values() != given:
            raise Undefined(
                f"{op.kernel} states sizes {list(stated.get_values())}, not {list(given)}"
            )
    arguments = m.values(op.kernel_operands)
    waves.launch(m, kernel, grid, block, lambda: arguments, size)
    return _tokens(op)


@means("gpu.alloc")
def alloc(m: Machine, op: gpu.AllocOp) -> list[Any]:
    return [allocation.allocate(m, op, [*op.dynamic_sizes, *op.symbols]), *_tokens(op)]


@means("gpu.dealloc")
def dealloc(m: Machine, op: gpu.DeallocOp) -> list[Any]:
    allocation.release(m, op, m[op.memref])
    return _tokens(op)


@means("gpu.memcpy")
def memcpy(m: Machine, op: gpu.MemcpyOp) -> list[Any]:
    access.copy_between(m, m[op.src], m[op.dst])
    return _tokens(op)


@means("gpu.memset")
def memset(m: Machine, op: gpu.MemsetOp) -> list[Any]:
    view, value = m[op.dst], m[op.value]
    layouts.fill(m, view, reshaped(value, (1,) * len(view.sizes) + value.shape))
    return _tokens(op)
