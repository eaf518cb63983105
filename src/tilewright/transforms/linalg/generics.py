"""Writing `linalg.generic`, and the empty tensors that it fills."""

from collections.abc import Callable, Iterable, Sequence

from xdsl.dialects.builtin import IntegerAttr, TensorType, i64
from xdsl.ir import Attribute, Block, BlockArgument, Region, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineMap
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.builder import Builder, Index, Value
from tilewright.builder.memory import static_shape
from tilewright.dialects.linalg import GenericOp, StructuredOp
from tilewright.dialects.linalg.structured import (
    is_array,
    iterators_for,
    operand_element,
    operand_shape,
)
from tilewright.ir import types


def selecting(loops: int, chosen: Iterable[int]) -> AffineMap:
    return AffineMap(loops, 0, tuple(map(AffineDimExpr, chosen)))


def plain_loops(map: AffineMap) -> list[int]:
    """The loops that each index an axis by themselves."""
    return [index.position for index in map.results if isinstance(index, AffineDimExpr)]


def is_permutation(map: AffineMap) -> bool:
    """Whether the loops visit each element exactly once."""
    return len(map.results) == map.num_dims == len(set(plain_loops(map)))


def filled_with(op: StructuredOp) -> SSAValue | None:
    """The number that the op writes to all of its output, if that is what it does."""
    body = op.body.block
    if len(op.outs) != 1 or len(body.ops) != 1 or not is_permutation(op.maps[-1]):
        return None
    (value,) = op.yielded
    if isinstance(value, BlockArgument) and value.block is body:
        value = op.operands[value.index]
    return None if is_array(value.type) else value


def generic(
    b: Builder,
    ins: Sequence[Value],
    out: Value,
    maps: Sequence[AffineMap],
    body: Callable[..., Value],
) -> Value:
    """`body` takes an element of each of `ins` and of `out`. A memref is its own result."""
    block = Block(arg_types=[operand_element(each.type) for each in (*ins, out)])
    operands = [each.ssa for each in ins], [out.ssa]
    op = b.insert(GenericOp.of(*operands, maps, iterators_for(maps[-1]), Region(block)))
    with b.at(InsertPoint.at_end(block)):
        b.op("linalg.yield", [body(*map(b.wrap, block.args))])
    return b.wrap(op.results[0]) if op.results else out


def elementwise(b: Builder, ins: Sequence[Value], out: Value, body: Callable[..., Value]) -> Value:
    """`body` takes an element of each of `ins`, which have the shape of `out`, or none."""
    loops = len(out.shape)
    maps = [selecting(loops, range(len(operand_shape(each.type)))) for each in (*ins, out)]
    return generic(b, ins, out, maps, lambda *elements: body(*elements[:-1]))


def copy(b: Builder, source: Value, out: Value) -> Value:
    """Or a fill, if the source is a number."""
    return elementwise(b, [source], out, lambda element: element)


def loop_index(b: Builder, loop: int) -> Value:
    return b.value("linalg.index", [], types.INDEX, dim=IntegerAttr(loop, i64))


def empty(b: Builder, type: Attribute, sizes: Sequence[Index]) -> Value:
    return b.value("tensor.empty", b.dynamic_sizes(type, sizes), type)


def empty_of(b: Builder, element: Attribute, sizes: Sequence[Index]) -> Value:
    return empty(b, TensorType(element, static_shape(sizes)), sizes)


def rebuilt(
    op: StructuredOp, ins: Sequence[SSAValue], outs: Sequence[SSAValue], maps: Sequence[AffineMap]
) -> GenericOp:
    """A generic op before this one, which takes its loops and its body."""
    new = GenericOp.of(
        ins, outs, maps, op.iterators, Rewriter.move_region_contents_to_new_regions(op.body)
    )
    new.location = op.location
    Rewriter.insert_op(new, InsertPoint.before(op))
    return new
