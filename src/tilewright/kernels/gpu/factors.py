"""x and w, which a GPU kernel treats alike: as rows along K, in planes that it stages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import cast

import numpy as np
from xdsl.dialects.builtin import f32, i8, i32, i64
from xdsl.ir import Attribute

from tilewright.builder import Builder, Value
from tilewright.formats.dtypes import E8M0
from tilewright.formats.record import Format, Plane as FormatPlane, Term, evaluate, planes_in
from tilewright.formats.tiles import WORD, Packing, Tiling, is_tiled
from tilewright.ir import types
from tilewright.kernels.decoding import widen
from tilewright.kernels.gpu.planes import Plane
from tilewright.kernels.gpu.schedule import Copies, Plan, Schedule
from tilewright.runtime.gpu_groups import EXPERT_AXES
from tilewright.runtime.gpu_signature import buffer_name
from tilewright.runtime.signature import Linear


@dataclass(frozen=True)
class Factor:
    format: Format
    packing: Packing | None
    planes: Sequence[Plane]  # the elements, and then the format's block planes
    scales_sums: bool  # whether the block factor is left out of `values`

    def values(
        self, b: Builder, cells: Sequence[Value], shape: tuple[int, int], element: Attribute
    ) -> Value:
        """The matrix of this shape, from its cells in each plane. Row scales apply later."""
        format, packing = self.format, self.packing
        if format.is_integer:
            return widen(cells[0], format)
        if packing is None:
            return cells[0].cast("extf", element)
        elements = _untiled(b, _stream(b, cells[0], format), packing.elements, *shape)

        def repeated(term: Term) -> Value:
            numbers = self.by_block(b, cells, shape, term, element)
            return b.transpose(b.broadcast(numbers, format.block, *numbers.shape), (1, 2, 0))

        def read(plane: FormatPlane) -> Value:
            if plane.name == "elements":
                return _as_float(elements, plane, element)
            return b.reshape(repeated(plane), *shape)

        if format.block_factor is None or self.scales_sums:
            return cast(Value, evaluate(format.unscaled, read))
        factor = repeated(format.block_factor)
        return cast(Value, evaluate(format.unscaled, read)) * b.reshape(factor, *shape)

    def by_block(
        self,
        b: Builder,
        cells: Sequence[Value],
        shape: tuple[int, int],
        term: Term,
        element: Attribute,
    ) -> Value:
        """An expression of block planes, as [rows, blocks] for a matrix of this shape."""
        format, (rows, depth) = self.format, shape

        def read(plane: FormatPlane) -> Value:
            assert self.packing is not None and plane.columns == format.block
            stored = cells[1 + format.block_planes.index(plane)]
            numbers = _untiled(b, stored, self.packing.scales, rows, depth // format.block)
            return _as_float(numbers, plane, element)

        return cast(Value, evaluate(term, read))


def factors(spec: Linear, plan: Plan, schedule: Schedule) -> tuple[Factor, Factor]:
    """x and w."""
    x = _factor(spec.activations, plan.x_packing, "x", schedule.tile.m, schedule, False)
    w = _factor(spec.weights, plan.w_packing, "w", schedule.tile.n, schedule, scales_sums(spec))
    if spec.is_grouped and schedule.copies is Copies.TMA:
        w = replace(w, planes=[replace(plane, outer_axes=EXPERT_AXES) for plane in w.planes])
    return x, w


def scales_sums(spec: Linear) -> bool:
    """Whether each block is summed apart and then scaled, since scaled weights would be rounded.

    Powers of two scale them exactly, and beside a block-scaled x the instruction applies both.
    """
    factor = spec.weights.block_factor
    if factor is None or spec.activations.block_planes:
        return False
    return any(plane.type != E8M0 for plane in planes_in(factor))


def contract_element(spec: Linear) -> Attribute:
    """The float type in which x and w meet. Tiled weights are decoded to that of a plain x."""
    x, w = spec.activations, spec.weights
    is_shared = not x.block_planes and (is_tiled(w) or w.element == x.element)
    return types.from_dtype(x.element) if is_shared else f32


def _factor(
    format: Format,
    packing: Packing | None,
    operand: str,
    rows: int,
    schedule: Schedule,
    scales_sums: bool,
) -> Factor:
    stage = rows, schedule.tile.k
    if packing is None:
        planes = [Plane(operand, format.element, *stage, padding=schedule.row_padding)]
    else:
        tile, (panel, blocks) = packing.elements.shape, packing.scales.shape
        planes = [Plane(operand, WORD, *stage, *tile, prod(tile) * format.bits // 32)]
        for side in format.block_planes:
            name, span = buffer_name(operand, side), blocks * side.columns
            planes.append(Plane(name, side.type, *stage, panel, span, panel * blocks))
    if schedule.copies is Copies.TMA:
        planes = [plane.in_boxes(schedule.contract.k) for plane in planes]
    return Factor(format, packing, planes, scales_sums)


def _stream(b: Builder, words: Value, format: Format) -> Value:
    """The elements in each row of words. Integers of 4 bits get a byte each."""
    if not format.has_integer_elements or format.bits == 8:
        return b.reinterpret(words, types.from_dtype(format.element))
    # LLVM would take a vector of i4 through the stack. So each word is masked twice: as it is for
    # its low nibbles, and shifted for its high ones.
    assert format.bits == 4
    rows, count = words.shape
    twice = b.transpose(b.broadcast(words, 2, rows, count), (1, 2, 0))
    shifts = b.reinterpret(b.constant(4 << 32, types.vector(i64, rows, count, 1)), i32)  # 0 and 4
    nibbles = b.reinterpret(twice >> shifts & 0x0F0F0F0F, i8)
    by_byte = b.transpose(b.reshape(nibbles, rows, count, 2, 4), (0, 1, 3, 2))
    return b.reshape(by_byte, rows, 8 * count)


def _as_float(numbers: Value, plane: FormatPlane, element: Attribute) -> Value:
    assert plane.type.kind != "u" or plane.bits < 8, "unsigned codes pass as int8"
    return numbers.cast("sitofp" if plane.type.kind in "iu" else "extf", element)


def _untiled(b: Builder, stored: Value, tiling: Tiling, rows: int, columns: int) -> Value:
    """Undo `Tiling.arrange`. Once it is distributed across lanes, this moves nothing."""
    digits = tiling.digits(rows, columns)
    split = b.reshape(stored, *(digits[place] for place in tiling.order))
    return b.reshape(b.transpose(split, np.argsort(tiling.order).tolist()), rows, columns)
