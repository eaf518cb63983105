"""Finding the functions and globals of a module, by their paths."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias, TypeGuard

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation, SSAValue

from tilewright.dialects import func
from tilewright.dialects.gpu import functions as gpu_functions
from tilewright.dialects.gpu.warps import WarpExecuteOnLane0Op
from tilewright.interpreter.gpu.waves import lanes_of
from tilewright.ir.symbols import symbols_used_by
from tilewright.ir.traversal import children, nested_ops

Function: TypeAlias = func.FuncOp | gpu_functions.FuncOp


def is_function(op: object) -> TypeGuard[Function]:
    """Whether it is a function with a body."""
    return isinstance(op, Function) and bool(op.body.blocks)


def symbols(module: Operation, prefix: str = "") -> dict[str, Operation]:
    """By paths such as `@kernels::@f`. A nested module without a name is `#1`, `#2`, and so on."""
    found: dict[str, Operation] = {}
    unnamed = 0
    for op in children(module):
        name = op.get_attr_or_prop("sym_name")
        is_module = op.name in ("builtin.module", "gpu.module")
        unnamed += is_module and name is None
        path = prefix + (f"@{name.data}" if isinstance(name, StringAttr) else f"#{unnamed}")
        if is_module:
            found |= symbols(op, f"{path}::")
        elif name is not None:
            found[path] = op
    return found


def callees(op: Operation) -> Iterator[Function]:
    return filter(is_function, symbols_used_by(op))


def reachable_ops(function: Function) -> Iterator[Operation]:
    """The ops of the function, and of all those that it may call."""
    functions = [function]
    for each in functions:
        for op in nested_ops(each):
            yield op
            functions += [callee for callee in callees(op) if callee not in functions]


def is_kernel(function: Function) -> bool:
    """Whether it has to be launched, rather than called."""
    if not isinstance(function, gpu_functions.FuncOp):
        return False
    return function.kernel is not None or bool(
        function.workgroup_buffers or function.private_buffers
    )


def argument_lanes(function: Function) -> int:
    """How many lanes may each be given their own values. A launch gives all threads the same."""
    return 1 if is_kernel(function) else lanes_of(function)


def uses_warps(function: Function) -> bool:
    return any(isinstance(op, WarpExecuteOnLane0Op) for op in reachable_ops(function))


def lane_numbers(function: Function) -> set[int]:
    """The positions of the arguments that must hold each lane's own number."""
    ops = (op for op in nested_ops(function) if isinstance(op, WarpExecuteOnLane0Op))
    return _positions(function, (op.laneid for op in ops))


def shares(function: Function) -> set[int]:
    """The positions of the arguments that are each lane's part of a warp's vector."""
    ops = (op for op in nested_ops(function) if isinstance(op, WarpExecuteOnLane0Op))
    pairs = (pair for op in ops for pair in zip(op.args, op.body.block.args, strict=True))
    return _positions(function, (part for part, whole in pairs if part.type != whole.type))


def _positions(function: Function, values: Iterable[SSAValue]) -> set[int]:
    found = set(values)
    return {argument.index for argument in function.body.blocks[0].args if argument in found}
