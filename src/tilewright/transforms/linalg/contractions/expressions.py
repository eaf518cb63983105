"""The bodies of several ops as one expression over the loops of a contraction."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineExpr, AffineMap
from xdsl.traits import is_side_effect_free

from tilewright.builder import Builder, Value
from tilewright.dialects import arith
from tilewright.dialects.linalg import IndexOp, IteratorType, StructuredOp
from tilewright.dialects.linalg.structured import is_array, operand_element
from tilewright.ir.types import INDEX, shape_of
from tilewright.transforms.linalg.generics import is_permutation, plain_loops

Indices: TypeAlias = tuple[AffineExpr, ...]

_MOST_OPS = 64  # in a body that is taken apart
_DEEPEST = 4  # producers that are looked through, one behind the other


@dataclass(frozen=True)
class Read:
    """An element of a tensor or a memref."""

    array: SSAValue
    indices: Indices

    @property
    def type(self) -> Attribute:
        return operand_element(self.array.type)


@dataclass(frozen=True)
class Outer:
    """A value from outside the loops."""

    value: SSAValue

    @property
    def type(self) -> Attribute:
        return self.value.type


@dataclass(frozen=True)
class Position:
    index: AffineExpr
    type: Attribute = INDEX


@dataclass(frozen=True, eq=False)
class Apply:
    op: Operation
    operands: tuple["Node", ...]

    @property
    def type(self) -> Attribute:
        return self.op.results[0].type


@dataclass(frozen=True, eq=False)
class Sum:
    """What the kernel has summed."""

    type: Attribute


Node: TypeAlias = Read | Outer | Position | Apply | Sum


def name_of(node: Node) -> str:
    return node.op.name if isinstance(node, Apply) else ""


def operands_of(node: Node) -> tuple[Node, ...]:
    return node.operands if isinstance(node, Apply) else ()


def nodes_in(root: Node, stop: Node | None = None) -> list[Node]:
    """Each once, and after its operands. Those of `stop` are left out."""
    order, pending = dict[Node, None](), [root]
    while pending:
        node = pending[-1]
        missing = [each for each in operands_of(node) if each not in order and node is not stop]
        pending += reversed(missing)
        if not missing:
            order[pending.pop()] = None
    return list(order)


def indices_in(root: Node) -> Iterator[AffineExpr]:
    for node in nodes_in(root):
        if isinstance(node, Read | Position):
            yield from node.indices if isinstance(node, Read) else [node.index]


def loops_in(root: Node) -> set[int]:
    return {loop for index in indices_in(root) for loop in index.used_dims()}


def as_indices(loops: Sequence[int]) -> Indices:
    return tuple(map(AffineDimExpr, loops))


def substituted(indices: Indices, loops: Indices) -> Indices:
    return tuple(index.replace_dims_and_symbols(loops, ()) for index in indices)


def loops_at(map: AffineMap, indices: Indices) -> Indices:
    """The loops' values at which a permutation gives these indices."""
    by_loop = dict(zip(plain_loops(map), indices, strict=True))
    return tuple(by_loop[loop] for loop in range(map.num_dims))


def is_elementwise(op: Operation) -> bool:
    """On tensors, with one result."""
    return (
        isinstance(op, StructuredOp)
        and len(op.results) == 1
        and IteratorType.REDUCTION not in op.iterators
        and is_permutation(op.maps[-1])
    )


def yielded(op: StructuredOp, loops: Indices, read: Callable[[int, Read], Node]) -> Node | None:
    """Where the op's loops have these values. `read` gives the node for an operand's element.

    None if the body is more than a few pure ops.
    """
    *ops, _ = op.body.block.ops
    if len(ops) > _MOST_OPS or not all(_is_plain(each) for each in ops):
        return None
    nodes: dict[SSAValue, Node] = {}
    for number, (operand, map) in enumerate(zip(op.operands, op.maps, strict=True)):
        if (argument := op.body.block.args[number]).first_use is not None:
            element = Read(operand, substituted(map.results, loops))
            nodes[argument] = read(number, element) if is_array(operand.type) else _outer(operand)
    for each in ops:
        nodes[each.results[0]] = (
            Position(loops[each.dim.value.data])
            if isinstance(each, IndexOp)
            else Apply(each, tuple(nodes.get(value) or _outer(value) for value in each.operands))
        )
    return nodes.get(op.yielded[0]) or _outer(op.yielded[0])


def _is_plain(op: Operation) -> bool:
    return len(op.results) == 1 and not op.regions and is_side_effect_free(op)


def _outer(value: SSAValue) -> Node:
    is_constant = isinstance(value.owner, arith.ConstantOp) and not shape_of(value.type)
    return Apply(value.owner, ()) if is_constant else Outer(value)  # type: ignore[arg-type]


def through(element: Read, cheap: Callable[[Node], bool], depth: int = _DEEPEST) -> Node:
    """The element as the ops that made it, as long as they are `cheap`, or only move it."""
    op: Any = element.array.owner
    if not depth or not isinstance(element.array, OpResult):
        return element
    if op.name in ("tensor.collapse_shape", "tensor.cast") and isinstance(
        op.operands[0].type, TensorType
    ):
        indices = element.indices if op.name == "tensor.cast" else _expanded(op, element.indices)
        if indices is None:
            return element
        found = through(Read(op.operands[0], indices), cheap, depth - 1)
        return found if isinstance(found, Apply) else element  # a view alone costs nothing
    if not is_elementwise(op):
        return element
    loops = loops_at(op.maps[-1], element.indices)
    own = yielded(op, loops, lambda _, each: each)
    if own is None or not all(cheap(each) for each in nodes_in(own) if operands_of(each)):
        return element
    return yielded(op, loops, lambda _, each: through(each, cheap, depth - 1)) or element


def _expanded(op: Any, indices: Indices) -> Indices | None:
    shape, expanded = shape_of(op.src.type), list[AffineExpr]()
    for index, (_, *inner) in zip(indices, op.groups(), strict=True):
        digits = []
        for axis in reversed(inner):
            if shape[axis] <= 0:
                return None
            digits.append(index % shape[axis])
            index = index // shape[axis]
        expanded += [index, *reversed(digits)]
    return tuple(expanded) if op.groups() else None


def compute(
    b: Builder, root: Node, leaf: Callable[[Node], Value], stop: Node | None = None
) -> Value:
    """Write the scalar ops. `leaf` gives the value of `stop`, and of what is no op."""
    values: dict[Node, Value] = {}
    for node in nodes_in(root, stop):
        if isinstance(node, Apply) and node is not stop:
            operands = [values[each] for each in node.operands]
            op = b.op(node.op.name, operands, [node.type], node.op.properties)
            op.attributes.update(node.op.attributes)
            op.location, values[node] = node.op.location, b.wrap(op.results[0])
        else:
            values[node] = leaf(node)
    return values[root]
