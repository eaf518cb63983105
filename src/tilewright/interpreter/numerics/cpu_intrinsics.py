"""What the CPU instructions mean that our passes call as intrinsics."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tilewright.formats.catalog import I8, I32, U8, Array, DType
from tilewright.interpreter.core.kinds import Kind
from tilewright.interpreter.core.values import Value, derived, rearranged, where, zeros

_TABLE = 16  # bytes
_I16 = np.dtype(np.int16)


@dataclass(frozen=True)
class Intrinsic:
    """Its operands and its result are vectors of integers that fill one register each."""

    register_bits: int
    element_bits: tuple[int, ...]  # of each operand, then of the result
    apply: Callable[..., Value]  # to the result's kind and the operands


def _within_lanes(indices: Array) -> tuple[Array, Array]:
    """x86: the low four bits index the same 16 bytes of the table, and the top bit gives zero."""
    return np.arange(indices.shape[1]) // _TABLE * _TABLE + indices % _TABLE, indices < 128


def _in_one_table(indices: Array) -> tuple[Array, Array]:
    """Arm: an index past the table gives zero."""
    return indices % _TABLE, indices < _TABLE


def _look_up(
    decode: Callable[[Array], tuple[Array, Array]], kind: Kind, table: Value, indices: Value
) -> Value:
    places, reads = decode(indices.data.view(U8))
    looked_up = rearranged(lambda bytes: np.take_along_axis(bytes, places, axis=1), table)
    result = where(reads, looked_up, zeros(kind, table.shape))
    return derived(result.data, kind, result, indices)


def _permute(kind: Kind, first: Value, indices: Value, *second: Value) -> Value:
    """The low bits of each index pick an entry of one register, or of two."""
    table = rearranged(lambda *parts: np.concatenate(parts, axis=1), first, *second)
    places = kind.to_bits(indices.data).astype(np.int64) % table.shape[0]
    looked_up = rearranged(lambda entries: np.take_along_axis(entries, places, axis=1), table)
    return derived(looked_up.data, kind, looked_up, indices)


def _dot(dtypes: tuple[DType, DType], result: DType, kind: Kind, *operands: Value) -> Value:
    """Neighbouring products are summed, onto the first operand if there are three.

    Sums of 16 bits saturate, and those of 32 bits wrap.
    """
    *start, first, second = operands
    products = first.data.view(dtypes[0]).astype(np.int64) * second.data.view(dtypes[1])
    group = result.itemsize // dtypes[0].itemsize

    def grouped(array: Array) -> Array:
        return array.reshape(len(array), -1, group)

    sums = grouped(products).sum(axis=2) + sum(each.data.view(result) for each in start)
    if result == _I16:
        sums = sums.clip(-(2**15), 2**15 - 1)
    terms = derived(products, kind, first, second)
    worst = Value(sums, kind, grouped(terms.doubts()).min(axis=2))
    return derived(sums.astype(result).view(kind.dtype), kind, worst, *start)


def _shuffle(bits: int, decode: Callable[[Array], tuple[Array, Array]]) -> Intrinsic:
    return Intrinsic(bits, (8, 8, 8), partial(_look_up, decode))


def _dots(bits: int, first: DType, second: DType, result: DType, *, adds: bool) -> Intrinsic:
    dtypes = *[result] * adds, first, second, result
    sizes = tuple(8 * dtype.itemsize for dtype in dtypes)
    return Intrinsic(bits, sizes, partial(_dot, (first, second), result))


INTRINSICS = {
    "llvm.x86.ssse3.pshuf.b.128": _shuffle(128, _within_lanes),
    "llvm.x86.avx2.pshuf.b": _shuffle(256, _within_lanes),
    "llvm.x86.avx512.pshuf.b.512": _shuffle(512, _within_lanes),
    "llvm.x86.avx512.permvar.si.512": Intrinsic(512, (32,) * 3, _permute),
    "llvm.x86.avx512.vpermi2var.d.512": Intrinsic(512, (32,) * 4, _permute),
    "llvm.x86.avx512.vpermi2var.qi.512": Intrinsic(512, (8,) * 4, _permute),
    "llvm.x86.avx2.pmadd.ub.sw": _dots(256, U8, I8, _I16, adds=False),
    "llvm.x86.avx512.pmaddubs.w.512": _dots(512, U8, I8, _I16, adds=False),
    "llvm.x86.avx2.pmadd.wd": _dots(256, _I16, _I16, I32, adds=False),
    "llvm.x86.avx512.pmaddw.d.512": _dots(512, _I16, _I16, I32, adds=False),
    "llvm.x86.avx512.vpdpbusd.256": _dots(256, U8, I8, I32, adds=True),
    "llvm.x86.avx512.vpdpbusd.512": _dots(512, U8, I8, I32, adds=True),
    "llvm.x86.avx512.vpdpwssd.256": _dots(256, _I16, _I16, I32, adds=True),
    "llvm.x86.avx512.vpdpwssd.512": _dots(512, _I16, _I16, I32, adds=True),
    "llvm.aarch64.neon.tbl1": _shuffle(128, _in_one_table),
    "llvm.aarch64.neon.sdot": _dots(128, I8, I8, I32, adds=True),
    "llvm.aarch64.neon.udot": _dots(128, U8, U8, I32, adds=True),
}
