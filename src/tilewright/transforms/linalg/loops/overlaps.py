"""An op on memrefs that overlap must take its points one by one, in the order of its loops."""

from functools import reduce
from operator import and_

from xdsl.dialects.builtin import MemRefType, UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.builder import Builder, Value
from tilewright.dialects.linalg import StructuredOp
from tilewright.ir import types
from tilewright.ir.layouts import layout_of
from tilewright.ir.traversal import nested_ops
from tilewright.transforms.linalg.aliases import (
    DISJOINT,
    IN_ORDER,
    is_value,
    may_overlap,
    memrefs_of,
    root_of,
)
from tilewright.transforms.linalg.generics import is_permutation

_Pair = tuple[SSAValue, SSAValue]


def _suspects(op: StructuredOp) -> list[_Pair]:
    """Each output, with whatever else the op touches that may overlap it."""
    maps, pairs = op.maps, []
    in_body = [memref for each in op.body.ops for memref in memrefs_of(each)]
    for k, out in enumerate(op.outs, len(op.ins)):
        others = [
            each
            for i, each in enumerate(op.operands[:k])
            if not is_value(each.type)
            and not (each is out and maps[i] == maps[k] and is_permutation(maps[k]))
        ]
        pairs += [(out, each) for each in (*others, *in_body) if may_overlap(out, each)]
    return list(dict.fromkeys(pairs))


def _unmarked(root: Operation) -> list[StructuredOp]:
    ops = (op for op in nested_ops(root) if isinstance(op, StructuredOp) and not op.results)
    return [op for op in ops if DISJOINT not in op.attributes and IN_ORDER not in op.attributes]


def order_views_of_one_buffer(root: Operation) -> None:
    """Other memrefs are taken to be disjoint: a GPU's host does not compare addresses."""
    for op in _unmarked(root):
        if any(root_of(first) is root_of(second) for first, second in _suspects(op)):
            op.attributes[IN_ORDER] = UnitAttr()


def guard_against_overlaps(root: Operation) -> None:
    """linalg.exp ins(%a) outs(%b)   ->   scf.if (they are apart) { it } else { it, in order }"""
    for op in reversed(_unmarked(root)):
        pairs = _suspects(op)
        if not all(a is not b and _can_measure(op, a) and _can_measure(op, b) for a, b in pairs):
            op.attributes[IN_ORDER] = UnitAttr()
        elif pairs:
            _guard(op, pairs)


def _can_measure(op: Operation, memref: SSAValue) -> bool:
    type, owner = memref.type, memref.owner
    is_strided = isinstance(type, MemRefType) and layout_of(type) is not None
    return is_strided and not op.is_ancestor(owner)


def _guard(op: Operation, pairs: list[_Pair]) -> None:
    b = Builder(InsertPoint.before(op))
    b.location = op.location
    spans = {each: _span(b, b.wrap(each)) for each in dict.fromkeys(v for p in pairs for v in p)}
    apart = ((spans[x][1] <= spans[y][0]) | (spans[y][1] <= spans[x][0]) for x, y in pairs)

    def marked(mark: str) -> None:
        b.insert(op.clone()).attributes[mark] = UnitAttr()

    b.branch(reduce(and_, apart), lambda: marked(DISJOINT), lambda: marked(IN_ORDER))
    Rewriter.erase_op(op)


def _span(b: Builder, memref: Value) -> tuple[Value, Value]:
    """The addresses of its first byte, and past its last. A stride may be negative."""
    base = MemRefType(memref.element, [], memory_space=memref.ssa.type.memory_space)
    rank, bits = len(memref.shape), types.bits_of(types.element_of(memref.element))
    size = types.element_count(memref.element) * max((1 << (bits - 1).bit_length()) // 8, 1)
    results = [base, *[types.INDEX] * (1 + 2 * rank)]
    _, offset, *numbers = b.results(b.op("memref.extract_strided_metadata", [memref], results))
    low, high = offset, offset + 1
    for count, stride in zip(numbers[:rank], numbers[rank:], strict=True):
        reach = (count - 1) * stride
        low, high = low + b.min(reach, 0), high + b.max(reach, 0)
    pointer = b.value("memref.extract_aligned_pointer_as_index", [memref], types.INDEX)
    return pointer + low * size, pointer + high * size
