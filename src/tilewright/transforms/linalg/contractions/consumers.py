"""The elementwise ops after a contraction, as its epilogue."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import FunctionType, StringAttr, bf16, f16, f32, i1, i8, i16, i32
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder
from tilewright.dialects.func import FuncOp
from tilewright.dialects.linalg import StructuredOp
from tilewright.dialects.tensor.reshaping import ExpandShapeOp
from tilewright.ir.printing import to_text
from tilewright.transforms.linalg.contractions.expressions import (
    Apply,
    Indices,
    Node,
    Position,
    Read,
    Sum,
    as_indices,
    compute,
    is_elementwise,
    loops_at,
    loops_in,
    nodes_in,
    substituted,
    through,
    yielded,
)
from tilewright.transforms.linalg.generics import is_permutation

_STORED = f32, f16, bf16, i32, i16, i8
_MOST_OPERANDS, _MOST_NODES = 8, 128
_SPLIT = 1 << 20
# What every target's kernels compile, and what cannot trap in the lanes past an edge of y.
_OPS = {
    *(f"arith.{name}f" for name in ("add", "sub", "mul", "div", "neg", "cmp", "ext", "trunc")),
    *(f"arith.{name}{kind}" for name in ("min", "max") for kind in ("imumf", "numf", "si", "ui")),
    *(f"arith.{name}i" for name in ("add", "sub", "mul", "and", "or", "xor", "cmp", "trunc")),
    *(f"arith.{name}i" for name in ("shl", "shrs", "shru", "exts", "extu", "fptos")),
    *(f"arith.{name}" for name in ("sitofp", "uitofp", "constant", "select", "bitcast")),
    *(f"math.{name}" for name in ("exp", "tanh", "erf", "erfc", "absf", "sqrt", "copysign")),
}


@dataclass(frozen=True)
class Fused:
    """A result, as an expression of a contraction's sum."""

    op: Operation  # that gives it
    value: Node
    loops: tuple[int, ...]  # of the contraction, for each of its axes
    expansion: ExpandShapeOp | None = None  # which has since split some of those axes

    @property
    def indices(self) -> Indices:
        """An axis that was split off stands for a loop that the contraction lacks."""
        if self.expansion is None:
            return as_indices(self.loops)
        groups = zip(self.loops, self.expansion.groups(), strict=True)
        return as_indices(
            [loop if len(axes) == 1 else _SPLIT + axis for loop, axes in groups for axis in axes]
        )


def is_fusible(value: Node) -> bool:
    nodes = nodes_in(value)
    leaves = [each for each in nodes if not isinstance(each, Apply)]
    return (
        len(nodes) <= _MOST_NODES
        and len(leaves) <= 1 + _MOST_OPERANDS
        and max(loops_in(value), default=0) < _SPLIT
        and any(isinstance(each, Sum) for each in leaves)
        and all(not isinstance(n, Position) and n.type in _STORED for n in (value, *leaves))
        and all(
            each.op.name in _OPS
            and each.type in (*_STORED, i1)
            and "roundingmode" not in each.op.properties
            for each in nodes
            if isinstance(each, Apply)
        )
    )


def moved(element: Read) -> Node:
    """Through fills, broadcasts and transposes."""
    return through(element, lambda node: False)


def with_consumers(first: Fused) -> Fused:
    """The longest run of consumers after which nothing needs an earlier one's result."""
    if not first.op.results:
        return first
    known: dict[SSAValue, Fused] = {first.op.results[0]: first}
    best, waiting = first, {use.operation for use in first.op.results[0].uses}
    op: Operation | None = first.op
    while waiting and op is not None and (op := op.next_op) is not None:
        if op in waiting:
            if (found := _consumer(op, known)) is None:
                break
            known[op.results[0]] = found
            waiting.remove(op)
            best = best if waiting else found
            waiting |= {use.operation for use in op.results[0].uses}
    return best


def _consumer(op: Operation, known: dict[SSAValue, Fused]) -> Fused | None:
    if isinstance(op, ExpandShapeOp) and (source := known[op.src]).expansion is None:
        return replace(source, op=op, expansion=op)
    if not isinstance(op, StructuredOp) or not is_elementwise(op):
        return None
    if any(value in known for each in op.body.walk() for value in each.operands):
        return None
    fused = [(known[each], map) for each, map in zip(op.operands, op.maps) if each in known]  # noqa: B905
    if not all(is_permutation(map) for _, map in fused):
        return None
    loops, *others = (loops_at(map, each.indices) for each, map in fused)
    if any(each != loops for each in others) or len({f.expansion for f, _ in fused}) > 1:
        return None
    value = yielded(op, loops, lambda _, e: known[e.array].value if e.array in known else moved(e))
    if value is None or not is_fusible(value):
        return None
    source, indices = fused[0][0], substituted(op.maps[-1].results, loops)
    if source.expansion is None:
        return Fused(op, value, tuple(min(each.used_dims()) for each in indices))
    return replace(source, op=op, value=value) if indices == source.indices else None


def function_text(value: Node, sums: Node, operands: Sequence[Node]) -> str:
    """For `Epilogue.function`. It has no names of the user's, so that like layers share kernels."""
    block = Block(arg_types=[each.type for each in (sums, *operands)])
    b = Builder(InsertPoint.at_end(block))
    arguments = dict(zip((sums, *operands), map(b.wrap, block.args), strict=True))
    b.op("func.return", [compute(b, value, arguments.__getitem__, sums)])
    type = FunctionType.from_lists(block.arg_types, [value.type])
    properties = {"sym_name": StringAttr("epilogue"), "function_type": type}
    return to_text(FuncOp.create(properties=properties, regions=[Region(block)]))
