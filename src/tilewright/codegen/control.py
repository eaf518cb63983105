"""Loops, branches and regions as basic blocks."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import Block, Operation, Region

from tilewright.codegen.symbols import Unsupported
from tilewright.codegen.writer import Handler, Join, Part, Parts, Writer, pointer_type
from tilewright.dialects.scf import ExecuteRegionOp, ForOp, IfOp, IndexSwitchOp, WhileOp
from tilewright.ir import types
from tilewright.ir.traversal import dominator_tree

_LOOP_HINTS = {
    "unroll": '!{!"llvm.loop.unroll.full"}',
    # More of either would only swell the code.
    "vectorized": '!{!"llvm.loop.unroll.disable"}, !{!"llvm.loop.isvectorized", i32 1}',
}


def write_region(w: Writer, region: Region, leave: Callable[[Parts], None]) -> None:
    """Write the reachable blocks. `leave` ends each one that returns or yields."""
    entry, *others = dominator_tree(region)  # in an order that has definitions before uses
    joins = {block: w.join("block", block.args) for block in others}
    for block in entry, *others:
        if block is not entry:
            w.start(joins[block])
            w.bind(block.args, joins[block].parts)
        operands = w.write_block(block)
        terminator: Any = block.last_op
        if terminator.name in ("func.return", "gpu.return", "scf.yield"):
            leave(operands)
        elif terminator.name == "ub.unreachable":
            w.call("void", "llvm.trap", [])
            w.do("unreachable")
        else:
            _branch(w, terminator, joins)


def _branch(w: Writer, op: Any, joins: dict[Block, Join]) -> None:
    # Each edge gets a block of its own, since two may bring different values to one successor.
    edges: Sequence[Join | None]
    if op.name == "cf.br":
        edges = [None]
    elif op.name == "cf.cond_br":
        edges = w.branch(w.one(op.cond))
    elif op.name == "cf.switch":
        edges = _switch(w, w.one(op.flag), op.cases(), types.bits_of(op.flag.type))
    else:
        raise Unsupported(op, "this target has no lowering for it")
    for edge, successor, values in zip(edges, op.successors, op.passed_values(), strict=True):
        if edge is not None:
            w.start(edge)
        w.jump(joins[successor], w.flattened(values))


def _switch(w: Writer, flag: Part, cases: Sequence[int], bits: int) -> list[Join]:
    """The default's block, then one for each case. Of equal cases, the first is taken."""
    default, *blocks = (w.join("case") for _ in range(len(cases) + 1))
    taken = {case % 2**bits: b for case, b in reversed(list(zip(cases, blocks, strict=True)))}
    table = " ".join(f"{flag.type} {case}, label %{block.label}" for case, block in taken.items())
    w.do(f"switch {flag}, label %{default.label} [{table}]")
    return [default, *blocks]


def _merged(w: Writer, op: Operation, blocks: Sequence[Join | None]) -> Sequence[Parts]:
    """Write each region from its own block, or the current one, and merge what they yield."""
    end = w.join("end", op.results)
    for block, region in zip(blocks, op.regions, strict=True):
        if block is not None:
            w.start(block)
        if region.blocks:
            write_region(w, region, lambda yielded: w.jump(end, yielded))
        else:
            w.jump(end)
    w.start(end)
    return w.grouped(op.results, end.parts)


def _if(w: Writer, op: IfOp) -> Sequence[Parts]:
    return _merged(w, op, w.branch(w.one(op.cond)))


def _index_switch(w: Writer, op: IndexSwitchOp) -> Sequence[Parts]:
    return _merged(w, op, _switch(w, w.one(op.arg), op.cases.get_values(), 64))


def _execute_region(w: Writer, op: ExecuteRegionOp) -> Sequence[Parts]:
    return _merged(w, op, [None])


def _alloca_scope(w: Writer, op: Operation) -> Sequence[Parts]:
    top = w.call(pointer_type(w.backend.stack_space), "llvm.stacksave", [])
    results = w.grouped(op.results, w.write_block(op.regions[0].block))
    w.call("void", "llvm.stackrestore", [top])
    return results


def _for(w: Writer, op: ForOp) -> Sequence[Parts]:
    head = w.join("for", op.body.block.args)
    w.jump(head, w.flattened([op.lb, *op.iter_args]))
    w.start(head)
    index, *carried = head.parts
    sign, step = "s" if op.unsigned is None else "u", w.one(op.step)
    body, end = w.branch(w.compare(f"{sign}lt", index, w.one(op.ub)))

    w.start(body)
    w.bind(op.body.block.args, head.parts)
    yielded = w.write_block(op.body.block)
    if w.backend.is_kernel or step.text == "1":
        following = w.compute(index.type, f"add n{sign}w {index}, {step.text}")
    else:  # the last step may lead past the largest integer
        following = w.call(index.type, f"llvm.{sign}add.sat", [index, step])
    w.jump(head, [following, *yielded], _hints(w, op))

    w.start(end)
    return w.grouped(op.results, carried)


def _hints(w: Writer, op: ForOp) -> str:
    """LLVM's metadata for a loop's attributes."""
    if not (hints := [hint for name, hint in _LOOP_HINTS.items() if name in op.attributes]):
        return ""
    node = f"!{len(w.symbols.lines)}"
    w.symbols.lines.append(f"{node} = distinct !{{{node}, {hints[0]}}}")
    return f", !llvm.loop {node}"


def _while(w: Writer, op: WhileOp) -> Sequence[Parts]:
    before, after = op.before_region.block, op.after_region.block
    head = w.join("while", before.args)
    w.jump(head, w.flattened(op.arguments))
    w.start(head)
    w.bind(before.args, head.parts)
    condition, *forwarded = w.write_block(before)
    body, end = w.branch(condition)

    w.start(body)
    w.bind(after.args, forwarded)
    w.jump(head, w.write_block(after))

    w.start(end)
    return w.grouped(op.results, forwarded)


HANDLERS: dict[str, Handler] = {
    "memref.alloca_scope": _alloca_scope,
    "scf.execute_region": _execute_region,
    "scf.for": _for,
    "scf.if": _if,
    "scf.index_switch": _index_switch,
    "scf.while": _while,
}
