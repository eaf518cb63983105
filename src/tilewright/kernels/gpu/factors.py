"""x and w, which a GPU kernel treats alike: as rows along K, in planes that it stages."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from xdsl.dialects.builtin import f32
from xdsl.ir import Attribute

from tilewright.builder import Builder, Value
from tilewright.formats.record import Format
from tilewright.formats.tiles import WORD, Packing, Tiling
from tilewright.ir import types
from tilewright.kernels.decoding import widen
from tilewright.kernels.gpu.planes import Plane
from tilewright.kernels.gpu.schedule import Copies, Plan, Schedule
from tilewright.runtime.gpu_signature import W_NAMES, X_NAMES
from tilewright.runtime.signature import Linear


@dataclass(frozen=True)
class Factor:
    format: Format
    packing: Packing | None
    planes: Sequence[Plane]  # the elements, and then any block scales

    def values(
        self, b: Builder, cells: Sequence[Value], shape: tuple[int, int], element: Attribute
    ) -> Value:
        """The matrix of this shape, from its cells in each plane. Row scales apply later."""
        format, packing = self.format, self.packing
        if format.is_integer:
            return widen(cells[0], format)
        if packing is None:
            return cells[0].cast("extf", element)
        rows, depth = shape
        stream = b.reinterpret(cells[0], types.from_dtype(format.element))
        elements = _untiled(b, stream, packing.elements, rows, depth)
        scales = _untiled(b, cells[1], packing.scales, rows, depth // format.block)
        scales = scales.cast("extf", element)
        if format.unit != 1:
            scales *= format.unit
        repeated = b.transpose(b.broadcast(scales, format.block, *scales.shape), (1, 2, 0))
        wide = elements.cast("sitofp" if format.has_integer_elements else "extf", element)
        return wide * b.reshape(repeated, rows, depth)


def factors(spec: Linear, plan: Plan, schedule: Schedule) -> tuple[Factor, Factor]:
    """x and w."""
    return (
        _factor(spec.activations, plan.x_packing, X_NAMES, schedule.tile.m, schedule),
        _factor(spec.weights, plan.w_packing, W_NAMES, schedule.tile.n, schedule),
    )


def contract_element(spec: Linear) -> Attribute:
    """The float type in which x and w meet. MX weights are decoded to that of a plain x."""
    x, w = spec.activations, spec.weights
    is_shared = not x.block_planes and (w.block_planes or w.element == x.element)
    return types.from_dtype(x.element) if is_shared else f32


def _factor(
    format: Format, packing: Packing | None, names: Sequence[str], rows: int, schedule: Schedule
) -> Factor:
    stage = rows, schedule.tile.k
    if packing is None:
        planes = [Plane(names[0], format.element, *stage, padding=schedule.row_padding)]
    else:
        tile, (panel, blocks) = packing.elements.shape, packing.scales.shape
        span = blocks * format.block
        planes = [
            Plane(names[0], WORD, *stage, *tile, prod(tile) * format.bits // 32),
            Plane(names[1], format.planes["scales"].type, *stage, panel, span, panel * blocks),
        ]
    if schedule.copies is Copies.TMA:
        planes = [plane.in_boxes() for plane in planes]
    return Factor(format, packing, planes)


def _untiled(b: Builder, stored: Value, tiling: Tiling, rows: int, columns: int) -> Value:
    """Undo `Tiling.arrange`. Once it is distributed across lanes, this moves nothing."""
    digits = tiling.digits(rows, columns)
    split = b.reshape(stored, *(digits[place] for place in tiling.order))
    return b.reshape(b.transpose(split, np.argsort(tiling.order).tolist()), rows, columns)
