"""Inlining the functions of a `linalg` program, so that their ops can be fused and launched."""

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.builder import Builder
from tilewright.dialects.func import CallOp, FuncOp
from tilewright.ir.symbols import symbol_named, symbols_used_by
from tilewright.ir.traversal import children, nested_ops
from tilewright.transforms.regions import inline
from tilewright.transforms.rewrite import Pass, Remark
from tilewright.transforms.uses import replace_uses


def inline_calls(limit: int) -> Pass:
    """Of functions on tensors or with `linalg` in them, which have at most `limit` ops."""

    def run(root: Operation, remark: Remark) -> None:
        functions = [op for op in children(root) if isinstance(op, FuncOp)]
        small: set[Operation] = set()
        inlined: set[FuncOp] = set()
        for function in _callees_first(functions):
            for call in [op for op in nested_ops(function) if isinstance(op, CallOp)]:
                if (callee := symbol_named(call.callee, call)) in small and isinstance(
                    callee, FuncOp
                ):
                    _inline(call, callee)
                    inlined.add(callee)
            if _is_worth_inlining(function, limit):
                small.add(function)
        used = {each for op in nested_ops(root) for each in symbols_used_by(op)} if inlined else ()
        for function in inlined:
            if function not in used and function.sym_visibility == StringAttr("private"):
                Rewriter.erase_op(function)

    return Pass("inline-calls", run)


def _callees(function: FuncOp) -> list[FuncOp]:
    used = (each for op in nested_ops(function) for each in symbols_used_by(op))
    return [each for each in used if isinstance(each, FuncOp)]


def _callees_first(functions: list[FuncOp]) -> list[FuncOp]:
    """But for those that call each other."""
    order, seen = [], set()
    pending = [(each, False) for each in reversed(functions)]
    while pending:
        function, is_ready = pending.pop()
        if is_ready:
            order.append(function)
        elif function not in seen:
            seen.add(function)
            pending += [(function, True), *((each, False) for each in _callees(function))]
    return order


def _is_worth_inlining(function: FuncOp, limit: int) -> bool:
    ops, type = list(nested_ops(function)), function.function_type
    if len(function.body.blocks) != 1 or function.no_inline is not None or len(ops) > limit:
        return False
    if any(op.name == "memref.alloca" for op in ops):  # in a loop, it would grow the stack
        return False
    last = function.body.block.last_op
    has_tensors = any("tensor" in each.name for each in (*type.inputs, *type.outputs))
    is_linalg = has_tensors or any(op.name.startswith("linalg.") for op in ops)
    return is_linalg and last is not None and last.name == "func.return"


def _inline(call: CallOp, callee: FuncOp) -> None:
    b, body = Builder(InsertPoint.before(call)), callee.body.clone()
    results = inline(b, body.block, [*map(b.wrap, call.operands)])
    for old, new in zip(call.results, results, strict=True):
        replace_uses(old, new.ssa)
    body.drop_all_references()
    Rewriter.erase_op(call)
