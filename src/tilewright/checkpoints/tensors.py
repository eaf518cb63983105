"""A checkpoint's tensors: as its files store them, and as the weights that they stand for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from math import lcm
from typing import BinaryIO

import numpy as np

from tilewright.errors import Error
from tilewright.files.reading import printable
from tilewright.formats.arrays import is_whole, padded
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import BF16, E4M3, E5M2, E8M0, F16, F32, F64, I8, I32, U8, Array
from tilewright.formats.panels import k_padding, pack, word_type
from tilewright.formats.parts import (
    Parts,
    check_k,
    checked_numbers,
    checked_sides,
    column_order,
    rows_of,
)
from tilewright.formats.record import WHOLE, Format, Plane
from tilewright.formats.weights import Weights

Shape = tuple[int, ...]
Index = tuple[int, ...]  # of a matrix in a stack; () if there is only the matrix
RowReader = Callable[[slice], Parts]

# By safetensors' names, which serve for the other kinds of file too.
DTYPES = {
    "F64": F64,
    "F32": F32,
    "F16": F16,
    "BF16": BF16,
    "F8_E4M3": E4M3,
    "F8_E5M2": E5M2,
    "F8_E8M0": E8M0,
    "I8": I8,
    "U8": U8,
    "I32": I32,
}
FLOAT_DTYPES = ("F32", "F16", "BF16")
DAMAGED = "damaged"  # the kind of a tensor whose parts are missing or do not fit together
_LARGEST_SIZE = 1 << 31  # a file's length does not bound the sizes of an empty tensor


@dataclass(frozen=True)
class Stored:
    """One array of a file."""

    name: str
    dtype: str
    shape: Shape
    nbytes: int
    read: Callable[[], Array]  # gives bare bytes, in one dimension, if the dtype is not in DTYPES
    metadata: Mapping[str, str] = field(default_factory=dict)  # of its file
    is_gguf: bool = False
    is_swapped: bool = False  # whether the fields of its ggml blocks are in the other byte order

    def __str__(self) -> str:
        return f"{self.name!r} ({self.dtype} {list(self.shape)})"

    @property
    def is_all_zero(self) -> bool:
        return not self.read().reshape(-1).view(U8).any()


def mapped(file: BinaryIO, start: int, nbytes: int, dtype: str, shape: Shape) -> Array:
    """Part of an open file, for `Stored.read`. Its pages are given back when the array goes."""
    try:
        data = np.asarray(np.memmap(file, U8, "r", start, nbytes)) if nbytes else np.zeros(0, U8)
        return data.view(DTYPES[dtype]).reshape(shape) if dtype in DTYPES else data
    except (OSError, ValueError) as error:
        raise Error(printable(f"cannot read {file.name}: {error}")) from None


class Unsupported(Error):
    """A tensor that is sound, but stored in a way that we cannot read."""

    def __init__(self, scheme: str, evidence: object) -> None:
        super().__init__(f"{scheme} is not supported: see {evidence}")
        self.scheme = scheme


@dataclass(frozen=True)
class Tensor:
    """A logical tensor: elements and their scales together."""

    parts: tuple[Stored, ...]
    shape: Shape | None  # None if it is packed in a way that we don't know
    kind: str  # a format's name, or else a dtype or somebody's scheme
    rows: Callable[[Index], RowReader] | None = None  # None unless it is in one of our formats
    problem: str | None = None  # why these are weights that cannot be read
    variant: Callable[[], Format] | None = None  # of `kind`. Finding it may read zero points
    order: Callable[[Index], Array | None] | None = None  # of the columns that `rows` gives

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)

    @property
    def format(self) -> Format:
        return self.variant() if self.variant else FORMATS[self.kind]

    @property
    def has_g_idx(self) -> bool:
        """Whether any of its matrices has groups that are not consecutive columns."""
        if self.order is None or self.shape is None or not self.shape[-1]:
            return False
        return any(self.order(index) is not None for index in np.ndindex(self.shape[:-2]))

    def checked(self) -> "Tensor":
        """Itself, or a refusal if its zero points or `g_idx`, which this reads, are wrong."""
        try:
            if self.rows is not None:
                _ = self.format, self.has_g_idx
        except Error as error:
            return refused(self.parts, error)
        return self

    def matrix(self, expert: object, what: str) -> Weights:
        if self.problem is not None or self.shape is None:
            raise Error(f"{what} cannot be read: {self.problem}")
        if self.rows is None:
            raise Error(
                f"{what} has dtype {self.parts[0].dtype}: only quantized weights and "
                f"{', '.join(FLOAT_DTYPES)} tensors can be loaded"
            )
        is_row = self.parts[0].is_gguf and len(self.shape) == 1  # as ggml takes norms and biases
        shape = (1, *self.shape) if is_row else self.shape
        return self.weights(expert_index(shape, expert, what), what)

    def weights(self, index: Index, what: str) -> Weights:
        assert self.shape is not None and self.rows is not None
        try:
            (n, k), order = (1, *self.shape)[-2:], self.order and self.order(index)
            return Weights(pack(self.format, (n, k), self.rows(index), order))
        except Error as error:
            raise Error(f"{what} cannot be read: {error}") from None


def missing(name: str) -> Error:
    what = "its scales are" if "scale" in name else "one of its arrays is"
    return Error(
        f"{what} missing: there is no {name!r}. If this file is one shard of several, give their "
        "folder or index"
    )


def refused(parts: tuple[Stored, ...], error: Error) -> Tensor:
    kind = error.scheme if isinstance(error, Unsupported) else DAMAGED
    return Tensor(parts, None, kind, problem=printable(error))


def expert_index(shape: Shape, expert: object, what: str) -> Index:
    if max(shape, default=0) > _LARGEST_SIZE:
        raise Error(f"{what} has shape {shape}, but no size may be above 2^31")
    if expert is None:
        if len(shape) != 2:
            hint = ": choose an expert" if len(shape) == 3 else ""
            raise Error(f"{what} has shape {shape}, but weights have 2 dimensions{hint}")
        return ()
    if len(shape) != 3:
        raise Error(f"{what} has shape {shape}, so it is not a stack of experts [E, N, K]")
    if not is_whole(expert) or not 0 <= expert < shape[0]:
        raise Error(f"{what} holds {shape[0]} experts, so there is no expert {expert!r}")
    return (int(expert),)


def plain(stored: Stored, dtypes: tuple[str, ...] = FLOAT_DTYPES) -> Tensor:
    """An array with no scales. It can be loaded if it has one of these dtypes."""

    def rows(index: Index) -> RowReader:
        return partial(rows_of, {"elements": np.atleast_2d(stored.read()[index])})

    kind = stored.dtype.lower()
    return Tensor((stored,), stored.shape, kind, rows if stored.dtype in dtypes else None)


def scaled(
    format: Format,
    k: int,
    elements: Stored,
    sides: Mapping[str, Stored],
    *,
    bits: int | None = None,
    g_idx: Stored | None = None,
) -> Tensor:
    """Elements [..., N, bytes] of `bits` each, lowest first, and side planes that must fit them."""
    bits = bits or format.bits
    shape = (*elements.shape[:-1], k)
    if len(shape) < 2 or elements.shape[-1] != -(-k * bits // 8):
        raise Error(f"{elements} does not hold {format.name} matrices of {k} columns")
    check_k(format, k)
    planes = [held_as(format, name, shape, stored) for name, stored in sides.items()]
    if g_idx and g_idx.shape != (*shape[:-2], k):
        raise Error(f"{g_idx} does not give a group for each of {k} columns")

    def order(index: Index) -> Array | None:
        return column_order(format, k, g_idx and g_idx.read()[index])

    def rows(index: Index) -> RowReader:
        stream = elements.read()[index].view(U8)
        given = {
            plane.name: of_matrix(stored, index) if plane.columns == WHOLE else stored.read()[index]
            for plane, stored in zip(planes, sides.values(), strict=True)
        }
        # Files pack nibbles as panels do, and all are valid codes, so they need no unpacking.
        if bits == format.bits == 4 and g_idx is None and k % k_padding(format) == 0:
            words = np.ascontiguousarray(stream).view(word_type(format))
            parts = checked_sides(format, (shape[-2], k), given)[1]
            return partial(rows_of, {"words": words, **parts})
        return row_reader(
            format,
            (shape[-2], k),
            lambda some: regroup(stream[some], 8, bits, k),
            given,
            order(index),
        )

    stored = elements, *sides.values(), *filter(None, [g_idx])
    variant = partial(format.variant, planes)
    return Tensor(stored, shape, format.name, rows, None, variant, order if g_idx else None)


def row_reader(
    format: Format,
    shape: tuple[int, int],
    codes: Callable[[slice], Array],
    sides: Mapping[str, Array],
    order: Array | None,
) -> RowReader:
    """Checks one matrix's planes, and puts its columns in `order`."""
    parts = checked_sides(format, shape, sides)[1]

    def read(some: slice) -> Parts:
        found = checked_numbers(format.planes["elements"], codes(some))
        found = found if order is None else found.take(order, axis=1)
        return {"elements": found, **rows_of(parts, some)}

    return read


def held_as(format: Format, name: str, shape: Shape, stored: Stored) -> Plane:
    """A side plane of weights of this shape, with the type and the tiles that this array has."""
    plane, (*stack, n, k) = format.general.planes[name], shape
    if (type := DTYPES.get(stored.dtype)) is not None and type in plane.narrower:
        plane = replace(plane, type=type)
    by_rows = replace(plane, rows=1)
    if plane.columns == WHOLE:
        fits = dict.fromkeys([(*stack, n), (*stack, n, 1)], by_rows)
        fits |= dict.fromkeys(one_for_each_matrix(shape[:-2]), plane)
        needs = "one scale, or one for each row"
    else:
        fits = {(*stack, *each.shape(n, k)): each for each in (by_rows, plane)}
        tile = f"{plane.columns} of K" if plane.rows == 1 else f"{plane.rows} × {plane.columns}"
        needs = f"{'a scale' if name == 'scales' else 'one'} for each {tile}"
    if stored.shape not in fits:
        raise Error(
            f"its {name.replace('_', ' ')} do not match: {format.name} weights {list(shape)} need "
            f"{needs}, not {stored}"
        )
    return fits[stored.shape]


def one_for_each_matrix(stack: Shape) -> list[Shape]:
    return [(), (1,), stack, (*stack, 1), (*stack, 1, 1)]


def check_global_scale(scale: Stored, shape: Shape) -> None:
    is_float = scale.dtype in (*FLOAT_DTYPES, "F64")
    if not is_float or scale.shape not in one_for_each_matrix(shape[:-2]):
        raise Error(f"its scales do not match: {scale} is not one float for each matrix")


def of_matrix(scales: Stored, index: Index) -> Array:
    """One matrix's float scales, in one dimension."""
    values = scales.read()
    return np.reshape(values if values.size == 1 else values[index], -1)


def derived(stored: Stored, shape: Shape, change: Callable[[Array], Array]) -> Stored:
    """A stored array as it would be in the layout that `scaled` takes."""
    return replace(stored, shape=shape, read=lambda: change(stored.read()).reshape(shape))


def transposed(stored: Stored) -> Stored:
    *stack, rows, columns = stored.shape
    return derived(stored, (*stack, columns, rows), np.matrix_transpose)


def retyped(stored: Stored, dtype: str, columns: int | None = None) -> Stored:
    """The same bytes as a one-byte dtype, with this many in a row."""
    shape = stored.shape if columns is None else (*stored.shape[:-1], columns)
    view = derived(stored, shape, lambda array: array.view(DTYPES[dtype]))
    return replace(view, dtype=dtype)


def constant(name: str, array: Array) -> Stored:
    dtype = next((code for code, known in DTYPES.items() if known == array.dtype), str(array.dtype))
    return Stored(name, dtype, array.shape, array.nbytes, lambda: array)


def regroup(fields: Array, old_bits: int, new_bits: int, count: int) -> Array:
    """Cut each row, a little-endian stream of bit fields held one to a byte, into new fields."""
    if old_bits == new_bits:
        return fields
    bits = lcm(old_bits, new_bits)
    old, new = bits // old_bits, bits // new_bits
    source = padded(fields, 1, old).astype(np.min_scalar_type((1 << bits) - 1), copy=False)
    words = source[:, ::old].copy()
    for i in range(1, old):
        words |= source[:, i::old] << i * old_bits
    result = np.empty((len(words), words.shape[1] * new), U8)
    for i in range(new):
        result[:, i::new] = (words >> i * new_bits) & ((1 << new_bits) - 1)
    return result[:, :count]
