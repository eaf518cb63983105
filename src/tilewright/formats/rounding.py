"""Rounding that loses less than `quantize`: a search for each block's scale, and GPTQ."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tilewright.formats.arrays import as_matrix, dense, padded, row_chunks
from tilewright.formats.dtypes import E4M3, E8M0, F32, F64, Array
from tilewright.formats.float_mode import default_float_mode
from tilewright.formats.narrowing import narrowed, widened
from tilewright.formats.panels import pack
from tilewright.formats.parts import Parts, checked_sides, rows_of
from tilewright.formats.quantize import quantize_up_to
from tilewright.formats.record import Format, evaluate
from tilewright.formats.weights import Weights, panels_of

DAMPING = 0.01  # added to the Hessian's diagonal, as a fraction of its mean

# The search tries these neighbours of the scale that `quantize` chose: so many codes away if the
# scale is a byte, and otherwise these multiples.
_CODE_OFFSETS = {E8M0: (1, -1), E4M3: (1, -1, 2, -2, 3, 4, 5, 6)}
_MULTIPLES = (0.97, 1.03, 0.94, 1.06, 0.91, 1.09, 0.88, 0.85, 0.8, 0.75)

_GPTQ_ELEMENTS = 1 << 24  # rounded together: many rows, so that a column outweighs Python's costs
_GPTQ_COLUMNS = 64  # that take the errors of all earlier columns in one GEMM


@default_float_mode()
@np.errstate(all="ignore")
def quantize_with_search(
    array: ArrayLike, format: str, hessian: Array | None = None, amax: float = 0
) -> Weights:
    """`quantize`, with the neighbouring scales that have the least squared error.

    `hessian` is XᵀX of the layer's inputs, finite and not all zero. Its diagonal weights the errors
    in the search, and GPTQ then chooses the elements. `amax` is that of `quantize_up_to`.
    """
    nearest = quantize_up_to(amax, array, format)
    if 0 in nearest.shape:
        return nearest
    matrix, planes = as_matrix(array, "the array to quantize"), nearest.planes
    elements = planes.pop("elements")
    made, sides = checked_sides(panels_of(nearest).format, matrix.shape, planes)
    parts = {"elements": elements} | {name: side.copy() for name, side in sides.items()}

    feedback = None if hessian is None else _feedback(hessian)
    importance = np.ones(matrix.shape[1], F32) if feedback is None else feedback.importance
    if "scales" in parts:
        for rows in row_chunks(matrix.shape, made.tile_rows, 1 << 16):
            _search(made, dense(matrix[rows], F32), importance, rows_of(parts, rows))
    if feedback is not None:
        for rows in row_chunks(matrix.shape, 1, _GPTQ_ELEMENTS):
            _gptq(made, dense(matrix[rows], F32), feedback, rows_of(parts, rows))
    return Weights(pack(made, matrix.shape, lambda rows: rows_of(parts, rows)))


class _Grid(NamedTuple):
    """The values that a format can hold: (element − zero point) × step."""

    format: Format
    zero_point: int

    @classmethod
    def of(cls, format: Format) -> "_Grid":
        assert format.affine is not None
        return cls(format, evaluate(format.affine.zero_point, lambda plane: plane.default))

    def steps(self, parts: Parts) -> Array:
        """As [rows, blocks], where a row that has no blocks counts as one."""
        steps = np.ones((len(parts["elements"]), 1), F64)
        for factor in filter(None, (self.format.block_factor, self.format.row_factor)):
            steps = steps * evaluate(factor, lambda plane: parts[plane.name].astype(F64))
        return steps.astype(F32)

    def block(self, k: int) -> int:
        return self.format.block if self.format.block_planes else k

    def nearest(self, values: Array, steps: Array) -> tuple[Array, Array]:
        """The elements, and the values that they stand for."""
        format, scaled = self.format, values / steps
        if self.zero_point:
            codes = (np.rint(scaled) + self.zero_point).clip(0, format.largest_element)
            return codes.astype(format.element), (codes - self.zero_point) * steps
        elements = narrowed(scaled, format.element, saturate=not format.is_plain)
        return elements, (elements if format.element == F32 else widened(elements)) * steps


def _search(format: Format, values: Array, importance: Array, parts: Parts) -> None:
    """Give `parts` the best scales, and the nearest elements at those scales."""
    grid, (n, k) = _Grid.of(format), values.shape
    block = grid.block(k)
    blocks = padded(values, 1, block).reshape(n, -1, block)
    importance = padded(importance, block).reshape(-1, block)
    is_finite = np.isfinite(values).all(axis=1)
    tile_starts = np.arange(0, n, format.tile_rows)
    unit = grid.steps(parts)[..., None]  # of errors, so that their squares stay in range

    def errors_at(scales: Array) -> Array:
        _, rounded = grid.nearest(blocks, grid.steps(parts | {"scales": scales})[..., None])
        errors = np.einsum("nbk,bk->nb", np.square((rounded - blocks) / unit), importance)
        errors[~is_finite] = np.nan  # which is never less: such rows stay as `quantize` has them
        if format.tile_rows > 1:
            errors = np.add.reduceat(errors, tile_starts).repeat(format.tile_rows, axis=0)[:n]
        return np.asarray(errors)

    best = parts["scales"]
    least = errors_at(best)
    for scales in _neighbours(best):
        errors = errors_at(scales)
        is_better = errors < least
        best[is_better], least[is_better] = scales[is_better], errors[is_better]
    elements, _ = grid.nearest(blocks, grid.steps(parts)[..., None])
    parts["elements"][is_finite] = elements.reshape(n, -1)[is_finite, :k]


def _neighbours(scales: Array) -> list[Array]:
    if offsets := _CODE_OFFSETS.get(scales.dtype):
        codes = scales.view(np.uint8).astype(np.int16)
        moved = [(codes + offset).clip(0, 255).astype(np.uint8) for offset in offsets]
        found = [each.view(scales.dtype) for each in moved]
        return [np.where(widened(each) > 0, each, scales) for each in found]
    return [(scales.astype(F32) * multiple).astype(scales.dtype) for multiple in _MULTIPLES]


class _Feedback(NamedTuple):
    """What GPTQ needs of a Hessian."""

    importance: Array  # of each column
    order: Array  # the columns, from the largest inputs down
    gains: Array  # [j, i]: how much of the i-th column's error the j-th makes up for, for i < j


def _feedback(hessian: Array) -> _Feedback:
    """GPTQ's paper factors the inverse of H. Factoring H itself as Gᵀ D G, with G lower triangular
    and ones on its diagonal, gives the same roundings with no inverse.

    Damping leaves an input that was always zero with no gains, so its weights round to nearest.
    """
    diagonal = hessian.diagonal().astype(F64)
    order = np.argsort(-diagonal, kind="stable")
    backwards = hessian[np.ix_(order[::-1], order[::-1])].astype(F64) / diagonal.mean()
    backwards[np.diag_indices_from(backwards)] += DAMPING
    factor = np.linalg.cholesky(backwards)
    gains = dense((factor / factor.diagonal()).T[::-1, ::-1], F32)
    return _Feedback((diagonal / diagonal.mean() + DAMPING).astype(F32), order, gains)


def _gptq(format: Format, values: Array, feedback: _Feedback, parts: Parts) -> None:
    """Round one column after another, each making up for the errors so far. Scales stay fixed."""
    grid, k = _Grid.of(format), values.shape[1]
    order, gains = feedback.order, feedback.gains
    steps, block_of = dense(grid.steps(parts).T, F32), order // grid.block(k)
    columns = dense(values.T[order], F32)
    errors, elements = np.empty_like(columns), np.empty(columns.shape, format.element)
    for start in range(0, k, _GPTQ_COLUMNS):
        batch = slice(start, start + _GPTQ_COLUMNS)
        targets = columns[batch] + gains[batch, :start] @ errors[:start]
        for j, target in enumerate(targets, start):
            target += gains[j, start:j] @ errors[start:j]
            elements[order[j]], rounded = grid.nearest(target, steps[block_of[j]])
            errors[j] = columns[j] - rounded
    is_finite = np.isfinite(errors).all(axis=0)  # NaN and inf must not reach the rest of a row
    parts["elements"][is_finite] = elements.T[is_finite]
