"""What ops ask of dynamic sizes, as assertions. Without them, arrays that don't fit would be
read past their ends. Python evaluates those that it can before it runs the program.

    linalg.matmul ins(%a, %b : tensor<4x?xf32>, tensor<?x8xf32>)
 ->
    %same = arith.cmpi eq, %columns_of_a, %rows_of_b
    cf.assert %same, "linalg.matmul needs dimension 1 of operand 0 to equal ..."
"""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects.builtin import AffineMapAttr, TensorType, UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
)
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.builder import Builder, Index
from tilewright.dialects.common.shaped import mixed
from tilewright.dialects.linalg import StructuredOp
from tilewright.dialects.linalg.structured import is_array
from tilewright.ir.traversal import children, nested_ops
from tilewright.ir.types import INDEX, shape_of
from tilewright.transforms.linalg.assertions import UNCHECKED, Checks
from tilewright.transforms.linalg.indices import add, ceil_div, multiply, product, subtract
from tilewright.transforms.linalg.sizes import (
    Axis,
    Size,
    as_size,
    loop_size,
    product_of,
    size_of,
    sizes_of,
    written,
)
from tilewright.transforms.linalg.tensors import extract
from tilewright.transforms.linalg.vector_checks import VECTOR_CHECKS
from tilewright.transforms.rewrite import Pass, Remark
from tilewright.transforms.uses import replace_uses


def _structured(c: Checks, op: StructuredOp) -> None:
    for loop in range(len(op.iterators)):
        (first, along), *others = op.axes_of(loop)
        for operand, axis in others:
            c.equal(
                size_of(op.operands[first], along),
                size_of(op.operands[operand], axis),
                f"dimension {along} of operand {first} to equal"
                f" dimension {axis} of operand {operand}",
            )
    compound = [
        (operand, axis, index)
        for operand, map in enumerate(op.maps)
        for axis, index in enumerate(map.results)
        if not isinstance(index, AffineDimExpr)
    ]
    loops = [c.number(loop_size(op, loop)) for loop in range(len(op.iterators)) if compound]
    for operand, axis, index in compound:
        low, high = (c.unless_empty(loops, each) for each in _reach(c.b, index, loops))
        what = f"its loops to stay inside dimension {axis} of operand {operand}"
        c.at_most(0, low, what)
        c.at_most(high, c.number(size_of(op.operands[operand], axis)), what)


def _reach(b: Builder, index: Any, loops: Sequence[Index]) -> tuple[Index, Index]:
    """The least index, and one past the greatest. Unless it wraps, they lie at corners."""
    if _wraps(index):
        return _wrapped_reach(b, index, loops)
    origin = [0] * len(loops)
    falls = [
        _at(b, [*origin[:loop], 1 << 20 | 1, *origin[loop + 1 :]], index) < index.eval(origin, ())
        for loop in range(len(loops))
    ]
    ends = [(size - 1, falling) for size, falling in zip(loops, falls, strict=True)]
    low = _at(b, [end if falling else 0 for end, falling in ends], index)
    return low, _at(b, [0 if falling else end for end, falling in ends], index + 1)


def _at(b: Builder, point: Sequence[Index], expression: AffineExpr) -> Index:
    if all(isinstance(point[loop], int) for loop in expression.used_dims()):
        return expression.eval([each if isinstance(each, int) else 0 for each in point], ())
    map = AffineMapAttr(AffineMap(len(point), 0, (expression,)))
    return b.value("affine.apply", [b.operand(each) for each in point], INDEX, map=map)


def _wraps(index: AffineExpr) -> bool:
    """Whether it has a `mod`, and names each loop once, so that its parts vary apart."""
    parts = [*index.dfs()]
    return sum(isinstance(each, AffineDimExpr) for each in parts) == len(index.used_dims()) and any(
        isinstance(each, AffineBinaryOpExpr) and each.kind is AffineBinaryOpKind.Mod
        for each in parts
    )


def _wrapped_reach(b: Builder, index: Any, loops: Sequence[Index]) -> tuple[Index, Index]:
    """From those of its parts. A `mod` that starts again is taken to give every remainder."""
    low, high = _reach(b, index.lhs, loops)
    last, lhs = subtract(b, high, 1), AffineDimExpr(0)
    if index.kind is AffineBinaryOpKind.Add:
        other_low, other_high = _reach(b, index.rhs, loops)
        return add(low, other_low), add(last, other_high)
    step, number = AffineBinaryOpExpr(index.kind, lhs, index.rhs), index.rhs.eval((), ())
    first, second = (_at(b, [each], step) for each in (low, last))
    if index.kind is AffineBinaryOpKind.Mod:
        stays = b.compare(
            "eq", b.operand(_at(b, [low], lhs // number)), _at(b, [last], lhs // number)
        )
        first, second = (
            b.select(stays, b.operand(first), 0),
            b.select(stays, b.operand(second), number - 1),
        )
    return (first, add(second, 1)) if number > 0 else (second, add(first, 1))


def _box(c: Checks, op: Any, whole: SSAValue) -> list[Size]:
    """Gives the box's sizes."""
    offsets, sizes, strides = ([as_size(each) for each in list] for list in op.lists())
    numbers = [c.number(each) for each in sizes]
    _sizes(c, op.sizes)
    for axis, size in enumerate(numbers):
        first, what = c.number(offsets[axis]), f"the slice to stay inside dimension {axis}"
        last = add(first, multiply(subtract(c.b, size, 1), c.number(strides[axis])))
        for end in first, last:
            c.at_most(0, c.unless_empty(numbers, end), what)
            c.at_most(c.unless_empty(numbers, add(end, 1)), c.number(size_of(whole, axis)), what)
    return sizes


def _insertion(c: Checks, op: Any) -> None:
    stated = [as_size(each) for each in op.sizes]
    _box(c, op, op.dest)
    dynamic = [axis for axis, size in enumerate(shape_of(op.source.type)) if size < 0]
    for axis, size in zip(dynamic, stated, strict=True):
        c.equal(size_of(op.source, axis), size, f"dimension {axis} of its source to fill the slice")


def _sizes(c: Checks, sizes: Sequence[SSAValue]) -> None:
    for size in map(as_size, sizes):
        if isinstance(size, SSAValue):  # and not that of an array
            c.at_most(0, c.number(size), "sizes that are not negative")


def _cast(c: Checks, op: Any) -> None:
    source, result = op.operands[0], op.results[0]
    for axis, size in enumerate(shape_of(result.type) if is_array(source.type) else ()):
        if size >= 0:
            c.equal(size_of(source, axis), size, f"dimension {axis} to be {size}")


def _expansion(c: Checks, op: Any) -> None:
    _sizes(c, op.output_shape)
    sizes = [as_size(each) for each in mixed(op.static_output_shape, op.output_shape)]
    for axis, group in enumerate(op.groups()):
        what = f"the new sizes to multiply to dimension {axis}"
        c.equal(product_of(*(sizes[each] for each in group)), size_of(op.operands[0], axis), what)


def _reshape(c: Checks, op: Any) -> None:
    if is_array(op.source.type) and is_array(op.result.type):
        sizes = [
            extract(c.b, c.b.wrap(op.shape), [i]) for i in range(len(shape_of(op.result.type)))
        ]
        counts = [each.cast("index_cast", INDEX) for each in sizes]
        for axis, (count, stated) in enumerate(zip(counts, shape_of(op.result.type), strict=True)):
            c.at_most(0, count, "sizes that are not negative")
            if stated >= 0:
                c.equal(count, stated, f"dimension {axis} of its result to be {stated}")
        c.equal(product(counts), product_of(*sizes_of(op.source)), "to keep the number of elements")


def _affine_access(c: Checks, op: Any) -> None:
    map = op.map.data
    maps = (
        AffineMapAttr(AffineMap(map.num_dims, map.num_symbols, (each,))) for each in map.results
    )
    operands = [c.b.wrap(each) for each in op.indices]
    c.element(op.memref, [c.b.value("affine.apply", operands, INDEX, map=m).ssa for m in maps])


def _tiling(c: Checks, op: Any) -> None:
    unpacked, packed = (op.source, op.dest) if op.PACKS else (op.dest, op.source)
    counts, what = [c.number(each) for each in sizes_of(unpacked)], "the sizes of its tiles"
    tiles = {axis: c.number(as_size(tile)) for axis, tile in op.tiles().items()}
    for axis, tile in tiles.items():
        c.at_most(1, tile, "tiles that are not empty")
        size, counts[axis] = counts[axis], ceil_div(c.b, counts[axis], tile)
        if op.PACKS and op.padding is None:
            c.equal(multiply(counts[axis], tile), size, f"whole tiles in dimension {axis}")
    expected = [*(counts[axis] for axis in op.order()), *tiles.values()]
    for axis, size in enumerate(expected):
        c.equal(size_of(packed, axis), size, f"{what} in dimension {axis} of the packed tensor")


def _concatenation(c: Checks, op: Any) -> None:
    along, total = op.dim.value.data, list[Index]([0])
    for each in op.operands:
        c.alike(op.operands[0], each, but=along)
        total.append(add(total[-1], c.number(size_of(each, along))))
    for axis, size in enumerate(shape_of(op.results[0].type)):
        if size >= 0:
            found = total[-1] if axis == along else size_of(op.operands[0], axis)
            c.equal(found, size, f"dimension {axis} of its result to be {size}")


def _padding(c: Checks, op: Any) -> None:
    sides = mixed(op.static_low, op.low), mixed(op.static_high, op.high)
    for axis, size in enumerate(shape_of(op.result.type)):
        low, high = (c.number(as_size(side[axis])) for side in sides)
        for each in low, high:
            c.at_most(0, each, "padding that is not negative")
        if size >= 0:
            total = add(add(low, high), c.number(size_of(op.source, axis)))
            c.equal(total, size, f"dimension {axis} of its result to be {size}")


def _elementwise(c: Checks, op: Any) -> None:
    arrays = [each for each in op.operands if is_array(each.type)]
    for each in arrays[1:]:
        c.alike(arrays[0], each)


_CHECKS: dict[str, Callable[[Checks, Any], object]] = {
    "linalg.softmax": _elementwise,
    "linalg.pack": _tiling,
    "linalg.unpack": _tiling,
    "bufferization.materialize_in_destination": _elementwise,
    "tensor.cast": _cast,
    "tensor.concat": _concatenation,
    **dict.fromkeys(
        ("tensor.empty", "tensor.generate", "tensor.splat"), lambda c, op: _sizes(c, op.sizes)
    ),
    "tensor.expand_shape": _expansion,
    "tensor.extract": lambda c, op: c.element(op.tensor, op.indices),
    "tensor.insert": lambda c, op: c.element(op.dest, op.indices),
    "tensor.extract_slice": lambda c, op: _box(c, op, op.source),
    "tensor.insert_slice": _insertion,
    "tensor.parallel_insert_slice": _insertion,
    "tensor.pad": _padding,
    "tensor.reshape": _reshape,
}
# Only for code that runs in Python's process. A C caller gets loops as fast as they were written.
_ON_MEMORY: dict[str, Callable[[Checks, Any], object]] = {
    **dict.fromkeys(
        ("memref.load", "memref.store", "memref.atomic_rmw"),
        lambda c, op: c.element(op.memref, op.indices),
    ),
    **dict.fromkeys(("affine.load", "affine.store"), _affine_access),
    "memref.cast": _cast,
    "memref.copy": _elementwise,
    "memref.expand_shape": _expansion,
    "memref.subview": lambda c, op: _box(c, op, op.source),
    **VECTOR_CHECKS,
}


def _check_of(op: Operation) -> Callable[[Checks, Any], object] | None:
    if isinstance(op, StructuredOp):
        return _structured
    on_tensors = any(isinstance(type, TensorType) for type in op.result_types)
    is_elementwise = on_tensors and op.name.startswith(("arith.", "math."))
    return _elementwise if is_elementwise else _CHECKS.get(op.name)


def _resolve(b: Builder, op: Operation) -> None:
    size = as_size(result := op.results[0])
    if size is not result and not (isinstance(size, Axis) and size.array is op.operands[0]):
        replace_uses(result, b.operand(written(b, size)).ssa)
        Rewriter.erase_op(op)


def check_sizes(*, is_thorough: bool) -> Pass:
    """`is_thorough` adds the accesses to memrefs, and leaves some to `check_elements`."""

    def run(root: Operation, remark: Remark) -> None:
        pending, b = children(root)[::-1], Builder(InsertPoint.at_end(root.regions[0].block))
        while pending:
            op = pending.pop()
            _check(b, op, is_thorough)
            if op.name.startswith(("linalg.", "tensor.")):
                for each in nested_ops(op) if is_thorough else ():
                    if each.name in _CHECKS or each.name in _ON_MEMORY:
                        each.attributes[UNCHECKED] = UnitAttr()
            elif not op.name.startswith("gpu."):
                pending += reversed(children(op))
            if op.name == "tensor.dim":
                _resolve(b, op)

    return Pass("check-sizes", run)


def check_elements() -> Pass:
    """The accesses in ops' bodies come later, since an assertion would hide a contraction."""

    def run(root: Operation, remark: Remark) -> None:
        b = Builder(InsertPoint.at_end(root.regions[0].block))
        for op in [op for op in nested_ops(root) if op.attributes.pop(UNCHECKED, None)]:
            _check(b, op, True)

    return Pass("check-elements", run)


def _check(b: Builder, op: Operation, is_thorough: bool) -> None:
    # The regions that hold these hold nothing else.
    is_joined = op.name == "tensor.parallel_insert_slice" or getattr(op, "is_masked", False)
    b.point, b.location = InsertPoint.before((is_joined and op.parent_op()) or op), op.location
    if check := _check_of(op) or (_ON_MEMORY.get(op.name) if is_thorough else None):
        check(Checks(b, op), op)
