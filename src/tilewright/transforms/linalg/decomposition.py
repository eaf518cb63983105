"""The other ops on tensors, in terms of `linalg.generic`, slices and reshapes."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product as positions
from typing import Any, cast

from xdsl.dialects.builtin import DYNAMIC_INDEX, IntegerType, MemRefType, TensorType, UnitAttr
from xdsl.ir import Attribute, Operation

from tilewright.builder import Builder, Index, Value
from tilewright.dialects.arith.constants import is_splat
from tilewright.dialects.common.shaped import mixed
from tilewright.dialects.tensor.elements import FromElementsOp
from tilewright.ir import types
from tilewright.ir.constants import bits_in
from tilewright.ir.registry import dialect, op_class
from tilewright.transforms.generic.parallel_loops import ForallToFor, ParallelToFor
from tilewright.transforms.linalg import packing, tensors
from tilewright.transforms.linalg.assertions import UNCHECKED
from tilewright.transforms.linalg.buffer_ops import ExpandBufferOps
from tilewright.transforms.linalg.generics import (
    copy,
    elementwise,
    empty,
    empty_of,
    generic,
    loop_index,
    selecting,
)
from tilewright.transforms.linalg.indices import add, filled, wrapped
from tilewright.transforms.regions import inline, loop_nest
from tilewright.transforms.rewrite import UNRELATED, Declined, Remark, Rewrite, apply_rewrites


def _indices(b: Builder, rank: int) -> list[Value]:
    return [loop_index(b, loop) for loop in range(rank)]


def _empty(b: Builder, op: Any) -> Value:
    """For the result of an op that lists its dynamic sizes."""
    type = op.results[0].type
    return empty(b, type, filled(types.shape_of(type), map(b.wrap, op.sizes)))


def _generated(b: Builder, op: Any, out: Value) -> Value:
    return elementwise(b, [], out, lambda: inline(b, op.body.block, _indices(b, len(out.shape)))[0])


def _pad(b: Builder, op: Any) -> Value:
    source = b.wrap(op.source)
    low, high = wrapped(b, mixed(op.static_low, op.low)), wrapped(b, mixed(op.static_high, op.high))
    sizes = [reduce(add, parts) for parts in zip(b.sizes(source), low, high, strict=True)]
    return tensors.insert_slice(b, source, _generated(b, op, empty(b, op.result.type, sizes)), low)


def _concat(b: Builder, op: Any) -> Value:
    parts, axis = [*map(b.wrap, op.inputs)], op.dim.value.data
    lengths, sizes = [b.sizes(part)[axis] for part in parts], b.sizes(parts[0])
    sizes[axis] = reduce(add, lengths)
    whole, at = empty(b, op.result.type, sizes), list[Index]([0] * len(sizes))
    for part, length in zip(parts, lengths, strict=True):
        whole = tensors.insert_slice(b, part, whole, at)
        at[axis] = add(at[axis], length)
    return whole


def _from_elements(b: Builder, op: Any) -> Value:
    whole = empty(b, op.result.type, types.shape_of(op.result.type))
    for element, at in zip(op.elements, positions(*map(range, whole.shape)), strict=True):
        whole = tensors.insert(b, b.wrap(element), whole, at)
    return whole


def _bitcast(b: Builder, op: Any) -> Value:
    def retyped(value: Value, type: Attribute) -> Value:
        is_signed = any(map(_has_sign, (value.type, type))) and value.type != type
        name = "builtin.unrealized_conversion_cast" if is_signed else "arith.bitcast"
        return value if value.type == type else b.value(name, [value], type)

    source, element = b.wrap(op.source), types.element_of(op.dest.type)
    bits, out = types.integer(types.bits_of(element)), empty_of(b, element, b.sizes(source))
    result = elementwise(b, [source], out, lambda x: retyped(retyped(x, bits), element))
    return tensors.cast(b, result, op.dest.type)


def _has_sign(type: Attribute) -> bool:
    return isinstance(type, IntegerType) and type != types.integer(type.bitwidth)


def _coordinates(b: Builder, op: Any, whole: Value, at: Sequence[Value]) -> list[Value]:
    """Where the element at this index of a gather's or a scatter's slices lies in the whole."""
    indices, axes = b.wrap(op.indices), op.axes()
    batch, rest = at[: len(indices.shape) - 1], list(at[len(indices.shape) - 1 :])
    if len(rest) < len(whole.shape):
        for axis in axes:
            rest.insert(axis, b.constant(0))
    for column, axis in enumerate(axes):
        rest[axis] = tensors.extract(b, indices, [*batch, column]).cast("index_cast", types.INDEX)
    return rest


def _unchecked(access: Value) -> Value:
    cast(Operation, access.ssa.owner).attributes[UNCHECKED] = UnitAttr()
    return access


def _gather(b: Builder, op: Any) -> Value:
    source, rank = b.wrap(op.source), len(types.shape_of(op.result.type))
    batch = b.sizes(b.wrap(op.indices))[:-1]
    sizes = [None if axis in op.axes() else size for axis, size in enumerate(b.sizes(source))]
    keeps_ones = rank == len(batch) + len(sizes)
    batch += [1 if size is None else size for size in sizes if keeps_ones or size is not None]

    def element() -> Value:
        return _unchecked(
            tensors.extract(b, source, _coordinates(b, op, source, _indices(b, rank)))
        )

    return elementwise(b, [], empty(b, op.result.type, batch), element)


def _scatter(b: Builder, op: Any) -> Value:
    source = b.wrap(op.source)

    def step(at: list[Value], carried: Sequence[Value]) -> list[Value]:
        element, (whole,) = tensors.extract(b, source, at), carried
        return [_unchecked(tensors.insert(b, element, whole, _coordinates(b, op, whole, at)))]

    return loop_nest(b, [(0, size, 1) for size in b.sizes(source)], [b.wrap(op.dest)], step)[0]


def _softmax(b: Builder, op: Any) -> Value:
    """On memrefs too, where the steps go through tensors."""
    x, out, axis = b.wrap(op.input), b.wrap(op.output), op.dimension.value.data
    if isinstance(x.type, MemRefType):
        x = b.value("bufferization.to_tensor", [x], TensorType(x.element, x.shape))
    sizes, rank = b.sizes(x), len(x.shape)
    each = selecting(rank, range(rank))
    row = selecting(rank, (loop for loop in range(rank) if loop != axis))

    def reduced(kind: str, terms: Value) -> Value:
        rows = empty_of(b, x.element, sizes[:axis] + sizes[axis + 1 :])
        start = copy(b, b.neutral(kind, x.element), rows)
        return generic(
            b, [terms], start, [each, row], lambda term, total: b.combine(kind, term, total)
        )

    def power(term: Value, largest: Value, _: Value) -> Value:
        return b.value("math.exp", [term - largest], x.element)

    def share(term: Value, total: Value, _: Value) -> Value:
        return b.binary("arith.divf", term, total)

    maps, like = [each, row, each], empty(b, x.type, sizes)
    powers = generic(b, [x, reduced("maxnumf", x)], like, maps, power)
    shares = generic(b, [powers, reduced("add", powers)], out if op.results else like, maps, share)
    if not op.results:
        b.op(
            "bufferization.materialize_in_destination", [shares, out], [], {"writable": UnitAttr()}
        )
    return shares


_DECOMPOSITIONS: dict[str, Callable[[Builder, Any], Value]] = {
    "linalg.pack": packing.pack,
    "linalg.softmax": _softmax,
    "linalg.unpack": packing.unpack,
    "tensor.bitcast": _bitcast,
    "tensor.concat": _concat,
    "tensor.from_elements": _from_elements,
    "tensor.gather": _gather,
    "tensor.generate": lambda b, op: _generated(b, op, _empty(b, op)),
    "tensor.pad": _pad,
    "tensor.scatter": _scatter,
    "tensor.splat": lambda b, op: copy(b, b.wrap(op.input), _empty(b, op)),
}


def _has_rank(op: Operation) -> Declined | None:
    is_unranked = any("unranked" in type.name for type in (*op.operand_types, *op.result_types))
    return Declined("its rank is known only at run time") if is_unranked else None


class Decompose(Rewrite[Operation, None]):
    """tensor.pad %x low[1] high[2] { %zero }   ->   tensor.insert_slice %x into a fill of %zero"""

    roots = tuple(map(op_class, _DECOMPOSITIONS))

    def match(self, op: Operation) -> Declined | None:
        return _has_rank(op)

    def rewrite(self, op: Operation, match: None, b: Builder) -> Sequence[Value]:
        return [_DECOMPOSITIONS[op.name](b, op)][: len(op.results)]


class ArithmeticToGeneric(Rewrite[Operation, None]):
    """arith.addf %x, %y : tensor<4xf32>   ->   linalg.generic ins(%x, %y) { arith.addf }"""

    roots = (*dialect("arith").operations, *dialect("math").operations, op_class("ub.poison"))

    def match(self, op: Operation) -> Declined | None:
        if not isinstance(op.result_types[0], TensorType):
            return UNRELATED
        if op.name == "arith.constant" and not _is_splat_of_numbers(op.properties["value"]):
            return UNRELATED
        return _has_rank(op)

    def rewrite(self, op: Operation, match: None, b: Builder) -> Sequence[Value]:
        operands, type = [*map(b.wrap, op.operands)], op.result_types[0]
        if not operands:
            out = empty(b, type, [max(size, 0) for size in types.shape_of(type)])
            if op.name == "ub.poison":
                return [out]
            constant: Any = op.properties["value"]
            return [copy(b, b.local_constant(bits_in(constant)[0], out.element), out)]
        if not isinstance(operands[0].type, TensorType) and DYNAMIC_INDEX in types.shape_of(type):
            # A select between two whole tensors, which may differ in size.
            return [b.choose(operands[0], type, lambda: operands[1], lambda: operands[2])]
        sizes = b.sizes(operands[-1])
        elements = [*map(types.element_of, op.result_types)]

        def result(index: int) -> Value:
            def body(*given: Value) -> Value:
                return b.results(b.op(op.name, given, elements, op.properties))[index]

            return elementwise(b, operands, empty(b, op.result_types[index], sizes), body)

        return [*map(result, range(len(elements)))]


def _is_splat_of_numbers(value: Any) -> bool:
    return is_splat(value) and value.get_element_type().name != "complex"


class _ReshapeByGroups(Rewrite[Operation, None]):
    """tensor.reshape %x(%shape)   ->   tensor.expand_shape (tensor.collapse_shape %x)"""

    roots = (op_class("tensor.reshape"),)

    def match(self, op: Operation) -> Declined | None:
        return _has_rank(op)

    def rewrite(self, op: Operation, match: None, b: Builder) -> Sequence[Value]:
        (source, shape), type = map(b.wrap, op.operands), op.result_types[0]
        listed = shape.ssa.owner

        def size(axis: int) -> Value:
            if isinstance(listed, FromElementsOp):  # a GPU's host could not read the tensor
                return b.wrap(listed.elements[axis]).cast("index_cast", types.INDEX)
            return tensors.extract(b, shape, [axis]).cast("index_cast", types.INDEX)

        sizes = [size(i) if n == DYNAMIC_INDEX else n for i, n in enumerate(types.shape_of(type))]
        return [tensors.reshape(b, source, sizes)]


class _SerializeForall(ForallToFor):
    def match(self, op: Any) -> Declined | None:
        return None if op.results else UNRELATED


class _SerializeParallel(ParallelToFor):
    def match(self, op: Operation) -> Declined | None:
        return None if any(isinstance(t, TensorType) for t in op.result_types) else UNRELATED


def decompose(root: Operation, remark: Remark) -> None:
    apply_rewrites(root, [_ReshapeByGroups()], remark)
    rewrites = Decompose(), ArithmeticToGeneric(), ExpandBufferOps()
    apply_rewrites(root, [*rewrites, _SerializeForall(), _SerializeParallel()], remark)
