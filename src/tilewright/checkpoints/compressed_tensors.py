"""The layouts of compressed-tensors, which llm-compressor writes."""

from dataclasses import replace

import numpy as np

from tilewright.checkpoints.group import Group
from tilewright.checkpoints.integers import (
    Codes,
    Integers,
    along_rows,
    down_columns,
    for_each_row,
    signed_bytes,
    width_of,
    words_for,
)
from tilewright.checkpoints.planes import Planes
from tilewright.checkpoints.tensors import Shape, Stored, Unsupported, derived
from tilewright.errors import Error
from tilewright.formats.arrays import is_whole
from tilewright.formats.dtypes import F32, F64, Array


def packed_floats(group: Group, planes: Planes) -> Planes:
    shape, divisor = group.take("{name}_shape"), planes.global_scale
    factor = divisor and derived(divisor, divisor.shape, _reciprocal)
    return replace(planes, shape=_sizes(shape) if shape else None, global_scale=factor)


def packed_integers(group: Group, planes: Planes) -> Planes:
    """Its pack-quantized format: each signed code plus 2^(bits − 1), along the rows of words."""
    words, shape = planes.elements, _sizes(group.need("{name}_shape"))
    if shape[:-1] != words.shape[:-1] or shape[-1] < 0:
        raise Error(f"its recorded shape is {shape}, which {words} does not hold")
    stated = {bits for bits in _of_every_scheme(group, "num_bits") if is_whole(bits)}
    bits = width_of(words, shape[-1], stated)
    zeros = _zero_points(group)
    zero_points = _unpacked(zeros, bits, shape) if zeros else None
    integers = Integers(along_rows(words, bits, shape[-1]), zero_points)
    _check_group_size(group, planes, shape)
    return replace(planes, integers=integers, g_idx=_g_idx(group))


def int8(group: Group, planes: Planes) -> Planes:
    """Its int-quantized format. Other makers store int8 with a scale for each row alike."""
    assert planes.scales is not None
    method, shape = group.config().method, planes.elements.shape
    has_groups = len(planes.scales.shape) == len(shape) and min(planes.scales.shape[-2:]) > 1
    if has_groups and method not in (None, "compressed-tensors"):
        raise Unsupported(f"{method}'s int8 in groups", planes.scales)
    if (zeros := _zero_points(group)) and not zeros.is_all_zero:
        raise Unsupported("int8 with zero points", zeros)
    _check_group_size(group, planes, shape)
    return replace(planes, g_idx=_g_idx(group))


def _sizes(shape: Stored) -> Shape:
    if shape.dtype not in ("I32", "I64") or len(shape.shape) != 1:
        raise Error(f"{shape} is not a shape")
    return tuple(shape.read().view(f"<i{int(shape.dtype[1:]) // 8}").tolist())


@np.errstate(all="ignore")
def _reciprocal(divisors: Array) -> Array:
    """In float64, which loses nothing of a float32 divisor."""
    factors = np.asarray(1 / divisors.astype(F64))
    if not (np.isfinite(factors.astype(F32)) & (factors != 0)).all():
        raise Error("its global scale, by which it is divided, is zero, tiny or not finite")
    return factors


def _of_every_scheme(group: Group, key: str) -> list[object]:
    """Files rename layers, so we don't match them to schemes: any of these may be this layer's."""
    schemes = group.config().values_of("weights")
    return [scheme.get(key) for scheme in schemes if isinstance(scheme, dict)]


def _take(group: Group, template: str, key: str, values: tuple[object, ...]) -> Stored | None:
    """An array that must be there if every scheme has one of these values for this key."""
    stated = _of_every_scheme(group, key)
    is_needed = stated and all(value in values for value in stated)
    return group.need(template) if is_needed else group.take(template)


def _zero_points(group: Group) -> Stored | None:
    return _take(group, "{name}_zero_point", "symmetric", (False,))


def _g_idx(group: Group) -> Stored | None:
    """It is filled with -1 until activation order sets it."""
    g_idx = _take(group, "{name}_g_idx", "actorder", (True, "group", "dynamic"))
    is_unset = g_idx and g_idx.dtype == "I32" and (g_idx.read() == -1).all()
    return None if is_unset else g_idx


def _check_group_size(group: Group, planes: Planes, shape: Shape) -> None:
    """If every scheme has groups, one of their sizes must be that of the scales."""
    assert planes.scales is not None
    stated, k = _of_every_scheme(group, "group_size"), shape[-1]
    sizes = [size for size in stated if is_whole(size) and size > 0]
    counts = [(max(1, k / size),) for size in sizes]
    if sizes and sizes == stated and planes.scales.shape[-1:] not in counts:
        raise Error(
            f"its scales do not match: its config has groups of {sizes[0]}, but {k} columns have "
            f"{planes.scales}"
        )


def _unpacked(zeros: Stored, bits: int, shape: Shape) -> Codes:
    """They are packed down the columns. One for a whole matrix is not, nor are older releases'."""
    *stack, n, _ = shape
    if zeros.dtype == "I8":
        return signed_bytes(for_each_row(zeros, shape, "zero points"), bits)
    if zeros.dtype != "I32" or zeros.shape[:-1] != (*stack, words_for(n, bits)):
        raise Error(f"its zero points do not match: {zeros} is not packed for {n} rows")
    return down_columns(zeros, bits, n)
