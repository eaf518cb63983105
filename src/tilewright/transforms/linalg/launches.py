"""Leaving to a GPU's host only sizes, views, allocations, calls and launches.

The host cannot read the buffers. So an op that does runs in a launch of one thread, and hands its
results on through memory. Each launch computes again the constants and numbers that it needs.
"""

from typing import Any

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.builder import Builder
from tilewright.dialects import gpu
from tilewright.dialects.func import CallOp, FuncOp
from tilewright.dialects.memref import GetGlobalOp
from tilewright.ir import types
from tilewright.ir.diagnostics import IRError
from tilewright.ir.symbols import symbol_named
from tilewright.ir.traversal import children, name_of, nested_ops
from tilewright.transforms.gpu.one_wave import widen_to_a_wave
from tilewright.transforms.linalg.aliases import FRESH, MEMREF_VIEWS, is_value, touches_no_memory
from tilewright.transforms.linalg.generics import copy
from tilewright.transforms.linalg.loops.fills import nests_in
from tilewright.transforms.linalg.loops.gpu import is_on_device, launch, lower
from tilewright.transforms.linalg.loops.lanes import captured
from tilewright.transforms.linalg.loops.overlaps import order_views_of_one_buffer
from tilewright.transforms.rewrite import Pass, Remark, remove_dead_ops
from tilewright.transforms.uses import replace_uses

_HOST_WORK = ("memref.alloc", "memref.dealloc", "func.call", "cf.", "gpu.")


def linalg_to_launches(*, lanes: int = 32) -> Pass:
    """Lower each structured op on buffers to a `gpu.launch`, with a thread for each result.

        linalg.generic ins(%x) outs(%sums)    ->    gpu.launch threads(%row):
                                                      %sums[%row] = for %i: ... + %x[%row, %i]

    Whatever else touches a buffer gets a launch too.
    """

    def run(root: Operation, remark: Remark) -> None:
        drivers = [
            op for op in (root, *children(root)) if isinstance(op, FuncOp) and _is_driver(op)
        ]
        for driver in drivers:
            _copy_what_the_host_cannot_pass(driver)
        order_views_of_one_buffer(root)
        while nests := nests_in(root):
            for nest in nests:
                lower(nest)
        for driver in drivers:
            remove_dead_ops(driver)
            _Split(driver, lanes).run()
            remove_dead_ops(driver)

    return Pass("lower-linalg", run)


def _gives_tensors(function: Operation | None) -> bool:
    promises = function.res_attrs if isinstance(function, FuncOp) else None
    return any(FRESH in each.data for each in promises or ())


def _is_driver(function: FuncOp) -> bool:
    return not function.is_declaration and (
        _gives_tensors(function)
        or any(
            (op.name.startswith("linalg.") and not is_on_device(op))
            or (isinstance(op, CallOp) and _gives_tensors(symbol_named(op.callee, op)))
            for op in nested_ops(function)
        )
    )


def _copy_what_the_host_cannot_pass(driver: FuncOp) -> None:
    """A global has an address only on the device."""
    for op in [op for op in nested_ops(driver) if not is_on_device(op)]:
        b = Builder(InsertPoint.before(op))
        b.location = op.location
        if op.name == "memref.copy" and all(isinstance(t, MemRefType) for t in op.operand_types):
            copy(b, *map(b.wrap, op.operands))
            Rewriter.erase_op(op)
        elif isinstance(op, GetGlobalOp) and op.definition().constant is not None:
            _copy_constant(b, op)


def _copy_constant(b: Builder, op: Any) -> None:
    """For the views and calls that use it. It lasts to the end of the block."""
    hosts = [use for use in op.result.uses if _is_view_or_call(use.operation)]
    if hosts:
        constant = b.wrap(op.result)
        with b.at(InsertPoint.after(op)):
            buffer = b.heap_buffer(MemRefType(constant.element, constant.shape), constant.shape)
            copy(b, constant, buffer)
        for use in hosts:
            use.operation.operands[use.index] = buffer.ssa
        with b.at(InsertPoint.before(op.parent.last_op)):
            b.op("memref.dealloc", [buffer])


def _is_view_or_call(op: Operation) -> bool:
    return (op.name in MEMREF_VIEWS or isinstance(op, CallOp)) and not is_on_device(op)


def _is_host_work(op: Operation) -> bool:
    if op.regions and not isinstance(op, gpu.LaunchOp):
        return any(each.name != "cf.assert" and _is_host_work(each) for each in children(op))
    return op.name.startswith(_HOST_WORK) and op.name != "memref.alloca"


class _Split:
    def __init__(self, driver: FuncOp, lanes: int) -> None:
        self.driver, self.lanes = driver, lanes
        self.on_device: dict[SSAValue, Operation] = {}  # with the op that gives it there
        self.order: dict[Operation, int] = {}

    def run(self) -> None:
        self._visit(self.driver)

    def _visit(self, parent: Operation) -> None:
        for op in children(parent):
            needs_device = any(value in self.on_device for value in captured(op))
            if isinstance(op, gpu.LaunchOp):
                self._complete(op)
            elif op.name == "cf.assert" and needs_device:
                self._run_alone(op)
            elif op.next_op is None or _is_host_work(op):
                self._require_host_operands(op)
                self._visit(op)
            elif op.regions or not touches_no_memory(op):
                self._run_alone(op)
            elif needs_device or _is_device_value(op):
                self._keep_for_device(op)

    def _keep_for_device(self, op: Operation) -> None:
        self.order[op] = len(self.order)
        self.on_device.update(dict.fromkeys(op.results, op))

    def _require_host_operands(self, op: Operation) -> None:
        if any(value in self.on_device for value in op.operands):
            what = "a value that only the GPU has, such as an element of a tensor"
            raise IRError(op, f"the host runs this {name_of(op)}, which cannot use {what}")

    def _run_alone(self, op: Operation) -> None:
        if not all(map(is_value, op.result_types)):  # only the host can choose among buffers
            self._require_host_operands(op)
            self._visit(op)
            return
        b, following = Builder(InsertPoint.before(op)), op.next_op
        assert following is not None and op.parent is not None and op.parent.last_op is not None
        b.location, end = op.location, op.parent.last_op
        cells = [b.heap_buffer(MemRefType(type, []), []) for type in op.result_types]
        with b.at(InsertPoint.before(following)):
            loads = [b.op("memref.load", [cell], [cell.element]) for cell in cells]
        for result, loaded in zip(op.results, loads, strict=True):
            replace_uses(result, loaded.results[0])
            self._keep_for_device(loaded)
        op.detach()
        b.point = InsertPoint.before(loads[0] if loads else following)
        with launch(b, 1, 1):
            b.move([op])
            kernel: Any = op.parent_op()
            for value, cell in zip(b.results(op), cells, strict=True):
                b.op("memref.store", [value, cell])
        self._complete(kernel)
        widen_to_a_wave(kernel, self.lanes)
        with b.at(InsertPoint.before(end)):
            for cell in cells:
                b.op("memref.dealloc", [cell])

    def _complete(self, kernel: Operation) -> None:
        """Copy into a launch the ops that give it values which the host lacks."""
        if any(value in self.on_device for value in kernel.operands):
            raise IRError(kernel, "the size of this op is known only on the GPU")
        users, needed = list(nested_ops(kernel)), dict[Operation, None]()
        pending = list(users)
        for user in pending:
            for value in user.operands:
                if (op := self.on_device.get(value)) and op not in needed:
                    needed[op] = None
                    pending.append(op)
        copies: dict[SSAValue, SSAValue] = {}
        ops = [op.clone(copies) for op in sorted(needed, key=self.order.__getitem__)]
        Rewriter.insert_op(ops, InsertPoint.at_start(kernel.regions[0].blocks[0]))
        for user in users:
            if any(value in copies for value in user.operands):
                user.operands = [copies.get(value, value) for value in user.operands]


def _is_device_value(op: Operation) -> bool:
    """The host computes only with integers."""
    is_number = (
        is_value(t) and not (types.is_integer(t) and not types.shape_of(t)) for t in op.result_types
    )
    return op.name == "memref.get_global" or (any(is_number) and bool(op.operands))
