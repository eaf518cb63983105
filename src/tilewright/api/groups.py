"""The checks on the arguments of `tw.grouped_linear`, which are the same for every target."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilewright.api.operands import Operands, checked_bias, checked_operands, checked_weights
from tilewright.errors import Error
from tilewright.formats.arrays import as_array, as_matrix
from tilewright.formats.dtypes import Array
from tilewright.formats.panels import Panels
from tilewright.formats.record import Format
from tilewright.runtime.host_kernel import work_of


@dataclass(frozen=True)
class Groups:
    """A checked call. The rows of x and y are those of each expert in turn."""

    whole: Operands  # with the first expert, and no bias
    experts: Sequence[tuple[Panels | Array, Format]]
    sizes: Sequence[int]
    bias: Array | None  # [experts, n], each row dense

    @property
    def work(self) -> int:
        return sum(work_of(size, *self.whole.w.shape) for size in self.sizes if size)

    def each(self) -> list[Operands]:
        """A call for each group that has a result."""
        whole, calls = self.whole, []
        for index, (size, stop) in enumerate(zip(self.sizes, accumulate(self.sizes), strict=True)):
            if size and whole.y.size:
                (w, format), rows = self.experts[index], slice(stop - size, stop)
                bias = None if self.bias is None else self.bias[index]
                x_formats = whole.given, whole.activations
                calls.append(
                    Operands(
                        whole.x[rows], w, bias, whole.y[rows], format, *x_formats, whole.epilogue
                    )
                )
        return calls


def checked_groups(
    x: ArrayLike,
    experts: object,
    sizes: object,
    bias: object,
    activations: object,
    out: object,
    epilogue: object,
    out_dtype: object,
) -> tuple[Groups, Array]:
    """The groups, and the result of which their y is a view."""
    given, inputs = list_of_experts(experts), as_matrix(x, "x")
    matrices = [checked_weights(each, f"experts[{index}]") for index, each in enumerate(given)]
    check_alike([(tuple(w.shape), format) for w, format in matrices])
    if (shape := tuple(matrices[0][0].shape))[1] != (k := inputs.shape[1]):
        raise Error(f"the experts have shape {shape}, so x needs {shape[1]} columns, not {k}")
    counts = checked_sizes(sizes, len(given), len(inputs))
    whole, result = checked_operands(inputs, given[0], None, activations, out, epilogue, out_dtype)
    offsets = None if bias is None else as_array(bias, "bias")
    if out is not None:
        for what, array in ("bias", offsets), *(("an expert", w) for w, _ in matrices):
            if isinstance(array, np.ndarray) and np.shares_memory(whole.y, array):
                raise Error(f"out overlaps {what}")
    if offsets is not None:
        offsets = checked_biases(offsets, len(given), whole.y.shape[1], whole.weights)
    return Groups(whole, matrices, counts, offsets), result


def list_of_experts(experts: object) -> list[Any]:
    if (
        not isinstance(experts, Iterable)
        or isinstance(experts, str | Mapping)
        or getattr(experts, "ndim", 3) != 3
    ):
        shape = f" of shape {tuple(experts.shape)}" if hasattr(experts, "shape") else ""
        raise Error(
            "experts must be a list of Weights or matrices, or an array [experts, N, K], "
            f"not {type(experts).__name__}{shape}"
        )
    if not (found := list(experts)):
        raise Error("there are no experts, so N is unknown")
    return found


def check_alike(experts: Sequence[tuple[tuple[int, ...], Format]]) -> None:
    """By their shapes and formats."""
    first_shape, first = experts[0]
    for index, (shape, format) in enumerate(experts):
        if shape != first_shape:
            raise Error(f"experts[{index}] has shape {shape}, but experts[0] has {first_shape}")
        if format.name != first.name:
            raise Error(
                f"experts[{index}] has format {format.name}, but experts[0] has {first.name}"
            )


def checked_sizes(sizes: object, experts: int, rows: int) -> list[int]:
    array = as_array(sizes, "sizes")
    if array.shape != (experts,):
        raise Error(
            f"sizes must hold a number for each of {experts} experts, not shape {array.shape}"
        )
    if array.dtype.kind not in "iu":
        raise Error(f"sizes must be integers, not {array.dtype}")
    counts: list[int] = array.tolist()
    if (least := min(counts)) < 0:
        raise Error(f"sizes must not be negative, but sizes[{counts.index(least)}] is {least}")
    if sum(counts) != rows:
        raise Error(f"sizes must sum to the {rows} rows of x, not to {sum(counts)}")
    return counts


def checked_biases(bias: Array, experts: int, n: int, format: Format) -> Array:
    if bias.shape not in ((experts, n), (n,)):
        raise Error(f"bias must have shape {(experts, n)} or {(n,)}, not {bias.shape}")
    flat = checked_bias(bias.reshape(-1), bias.size, format)
    return np.broadcast_to(flat.reshape(bias.shape), (experts, n))
