"""Folds of the `vector` ops that only move elements."""

from collections.abc import Sequence
from math import isnan, prod
from typing import Any, NamedTuple

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    BytesAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    VectorType,
    i64,
)
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.dialects import vector
from tilewright.dialects.arith import constant_int, constant_value
from tilewright.ir.types import element_of, is_scalable, shape_of
from tilewright.transforms.generic.canonicalize.folding import (
    CHANGED,
    Fold,
    Folded,
    constant,
    elements_of,
    first_of,
    is_foldable,
    same_type,
    splat_of,
)

# Without a limit, many extracts from one long chain take quadratic time.
_MAX_STEPS = 32
# Each folded insert makes a copy of the constant that it changes.
_MAX_COPIED = 256


class _Part(NamedTuple):
    """What `vector.extract` would give. The position is inside the vector."""

    whole: SSAValue
    position: tuple[int, ...]


def _has_nan(numbers: Sequence[Any]) -> bool:
    """A Python float may not keep a NaN's bits, so a NaN stays where it is."""
    return any(isinstance(number, float) and isnan(number) for number in numbers)


def _moved_constant(numbers: Sequence[Any], type: Attribute) -> Folded:
    return None if _has_nan(numbers) else constant(numbers, type)


def _of_splat(op: Operation) -> Folded:
    splat = splat_of(op.operands[0])
    return None if splat is None else _moved_constant([splat], op.results[0].type)


def _skip_same_op(op: Operation) -> Folded:
    """For an op that can do the work of two of its kind."""
    inner = op.operands[0].owner
    if not isinstance(inner, type(op)):
        return None
    op.operands = inner.operands
    return CHANGED


def _identity_transpose(op: vector.TransposeOp) -> Folded:
    order = list(op.permutation.get_values())
    return op.vector if order == sorted(order) else None


def _whole_insert(op: vector.InsertOp | vector.InsertStridedSliceOp) -> Folded:
    return op.source if op.source.type == op.result.type else None


def _static_position(op: vector.ExtractOp | vector.InsertOp) -> tuple[int, ...] | None:
    position = tuple(op.static_position.get_values())
    return position if min(position, default=0) >= 0 else None  # else dynamic, or poison


def _make_position_static(op: vector.ExtractOp | vector.InsertOp) -> Folded:
    if not op.dynamic_position:
        return None
    vectors = op.operands[: -len(op.dynamic_position)]
    static, dynamic = [], []
    for at, size in zip(op.get_mixed_position(), shape_of(vectors[-1].type), strict=False):
        if isinstance(at, int):
            static.append(at)
        elif (known := constant_int(at)) is not None and 0 <= known < size:
            static.append(known)
        else:
            static.append(DYNAMIC_INDEX)
            dynamic.append(at)
    if len(dynamic) == len(op.dynamic_position):
        return None
    op.operands = [*vectors, *dynamic]
    op.static_position = DenseArrayBase.from_list(i64, static)
    return CHANGED


def _step_back(part: _Part) -> _Part | None:
    """The same part, in an operand of the op that made its vector."""
    op, position, shape = part.whole.owner, part.position, shape_of(part.whole.type)
    if not isinstance(op, Operation) or any(map(is_scalable, op.operand_types)):
        return None
    is_scalar = len(position) == len(shape)
    match op:
        case vector.ExtractOp() if (outer := _static_position(op)) is not None:
            if len(outer) + len(shape) == len(shape_of(op.vector.type)):
                return _Part(op.vector, outer + position)
        case vector.InsertOp() if (written := _static_position(op)) is not None:
            if any(a != b for a, b in zip(written, position, strict=False)):
                return _Part(op.dest, position)
            if len(written) <= len(position):
                return _Part(op.source, position[len(written) :])
        case vector.BroadcastOp() if is_scalar or not is_scalable(op.vector.type):
            source = shape_of(op.source.type)
            inner = position[len(shape) - len(source) :]
            if source[len(inner) :] == shape[len(position) :]:
                at = (min(at, size - 1) for at, size in zip(inner, source, strict=False))
                return _Part(op.source, tuple(at))
        case vector.ExtractStridedSliceOp() if is_scalar:
            offsets = [*(offset.value.data for offset in op.offsets), *[0] * len(shape)]
            return _Part(op.source, tuple(map(sum, zip(position, offsets, strict=False))))
        case vector.ShapeCastOp() if is_scalar:
            return _Part(op.source, _unflattened(_flattened(part), shape_of(op.source.type)))
        case vector.TransposeOp() if is_scalar:
            by_axis = sorted(zip(op.permutation.get_values(), position, strict=True))
            return _Part(op.vector, tuple(at for _, at in by_axis))
        case vector.FromElementsOp() if is_scalar:
            return _Part(op.operands[_flattened(part)], ())
    return None


def _flattened(part: _Part) -> int:
    """The row-major index of the part's first element."""
    shape = shape_of(part.whole.type)
    return sum(at * prod(shape[axis + 1 :]) for axis, at in enumerate(part.position))


def _unflattened(index: int, shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(index // prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))


def _extract(op: vector.ExtractOp) -> Folded:
    type, position = op.result.type, _static_position(op)
    if position is None or shape_of(op.vector.type)[len(position) :] != shape_of(type):
        return None
    part = _Part(op.vector, position)
    for _ in range(_MAX_STEPS):
        if not part.position and part.whole.type == type:
            return part.whole
        if (earlier := _step_back(part)) is None:
            break
        part = earlier
    else:
        return None
    if (folded := _part_of_constant(part, type)) is not None:
        return folded
    if part.whole is op.vector or not isinstance(part.whole.type, VectorType):
        return None
    op.operands = [part.whole]
    op.static_position = DenseArrayBase.from_list(i64, part.position)
    return CHANGED


def _part_of_constant(part: _Part, type: Attribute) -> Folded:
    dense = constant_value(part.whole)
    if not isinstance(dense, DenseIntOrFPElementsAttr) or not is_foldable(type):
        return None
    element: Any = element_of(type)
    size, count = element.compile_time_size, prod(shape_of(type))
    start = _flattened(part) * size
    if len(dense) == 1:  # a large splat stores one element
        start, count = 0, 1
    return _moved_constant(
        element.unpack(dense.data.data[start : start + count * size], count), type
    )


def _insert_constant(op: vector.InsertOp) -> Folded:
    dense, position, type = constant_value(op.dest), _static_position(op), op.result.type
    if not isinstance(dense, DenseIntOrFPElementsAttr) or position is None or is_scalable(type):
        return None
    numbers = elements_of(op.source)
    if numbers is None or _has_nan(numbers):
        return None
    if not is_foldable(type) or prod(shape_of(type)) > _MAX_COPIED:
        return None
    element: Any = element_of(type)
    written = element.pack(numbers) * (prod(shape_of(op.source.type)) // len(numbers))
    data, start = dense.data.data, _flattened(_Part(op.dest, position)) * element.compile_time_size
    return DenseIntOrFPElementsAttr(
        dense.type, BytesAttr(data[:start] + written + data[start + len(written) :])
    )


def _reshape_constant(op: vector.ShapeCastOp) -> Folded:
    dense, type = constant_value(op.source), op.result.type
    if not isinstance(dense, DenseIntOrFPElementsAttr) or is_scalable(type):
        return _of_splat(op)
    return DenseIntOrFPElementsAttr(type, dense.data)


FOLDS: dict[str, Fold] = {
    "vector.bitcast": same_type,
    "vector.broadcast": first_of(same_type, _of_splat, _skip_same_op),
    "vector.extract": first_of(_make_position_static, _extract),
    "vector.extract_strided_slice": first_of(same_type, _of_splat),
    "vector.insert": first_of(_whole_insert, _make_position_static, _insert_constant),
    "vector.insert_strided_slice": _whole_insert,
    "vector.shape_cast": first_of(same_type, _reshape_constant, _skip_same_op),
    "vector.transpose": first_of(_identity_transpose, _of_splat),
}
