"""The checks on the arguments of `tw.linear`, which are the same for every target."""

from collections.abc import Container
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from tilewright.errors import Error, choose
from tilewright.formats.arrays import allocate, as_array, as_matrix, dense, is_float, plain_format
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import BF16, F32, I32, Array, DType
from tilewright.formats.panels import Panels
from tilewright.formats.quantize import made_format, round_activations
from tilewright.formats.record import Format
from tilewright.formats.weights import Weights, panels_of
from tilewright.runtime.epilogues import Epilogue, choose_epilogue


@dataclass(slots=True)
class Operands:
    """A checked call: y = epilogue(x @ w.T + bias)."""

    x: Array  # [m, k] in C order, as float32, bfloat16 or 8-bit integers; not yet rounded
    w: Panels | Array  # [n, k]; an array is the user's, in any layout
    bias: Array | None  # [n], dense and of the sums' dtype
    y: Array  # [m, n] in C order, to be filled
    weights: Format  # of w
    given: Format  # of x as the user passed it
    activations: Format | None  # as the user named it
    epilogue: Epilogue | None

    def x_for(self, read: Format) -> Array:
        """For a kernel that reads this format. x is rounded here unless that kernel does it."""
        named = self.activations
        return self.x if named is None or named is read else round_activations(self.x, named)

    def rounded(self) -> "Operands":
        """The same call, with x already rounded."""
        if self.activations is None or self.given.is_integer:
            return self
        if self.activations.element == BF16:  # it stays bf16, so that the same kernel sums it
            return replace(self, x=dense(self.x, BF16), given=self.activations, activations=None)
        x = round_activations(self.x, self.activations)
        return replace(self, x=x, given=FORMATS["f32"], activations=None)

    def in_packed_order(self, order: Array) -> "Operands":
        """With x's columns in the weights' order. Its own blocks are those of the user's order."""
        rounded = self.rounded()
        return replace(rounded, x=rounded.x.take(order, axis=1))


def checked_operands(
    x: ArrayLike,
    w: Weights | ArrayLike,
    bias: ArrayLike | None,
    activations: object,
    out: object,
    epilogue: object,
    out_dtype: object,
) -> tuple[Operands, Array]:
    """The operands, and the result of which their y is a view."""
    inputs = as_array(x, "x")
    weights, format = checked_weights(w, "w")
    n, k = weights.shape
    x_shape = inputs.shape
    if not x_shape or x_shape[-1] != k:
        raise Error(f"w has shape {(n, k)}, so x needs shape (..., {k}), not {x_shape}")
    if activations is not None and not isinstance(activations, str):
        raise Error(f"activations must be the name of a format, not {activations!r}")
    given, x_format, named = x_formats(inputs.dtype, format.name, activations)
    offsets = None if bias is None else as_array(bias, "bias")
    shape, dtype, finish = (*x_shape[:-1], n), format.accumulator, None
    if epilogue is not None or out_dtype is not None:
        finish = choose_epilogue(epilogue, out_dtype, dtype)
        dtype = finish.output if finish else dtype
    if out is None:
        y = result = allocate(shape, dtype)
    else:
        result = _checked_out(out, shape, dtype)
        y = result if type(result) is np.ndarray else np.asarray(result)
        if np.shares_memory(y, inputs):
            raise Error("out overlaps x")
        if not isinstance(weights, Panels) and np.shares_memory(y, weights):
            raise Error("out overlaps w")
        if offsets is not None and np.shares_memory(y, offsets):
            raise Error("out overlaps bias")
    inputs = dense(inputs, x_format.element)
    if len(shape) != 2:
        m = prod(shape[:-1])
        inputs, y = inputs.reshape(m, k), y.reshape(m, n)
    if offsets is not None:
        offsets = checked_bias(offsets, n, format)
    return Operands(inputs, weights, offsets, y, format, given, named, finish), result


def checked_weights(w: object, what: str) -> tuple[Panels | Array, Format]:
    if isinstance(w, Weights):
        return (panels := panels_of(w)), panels.format
    return (matrix := as_matrix(w, what)), plain_format(matrix, what)


@lru_cache(1024)
def x_formats(
    dtype: DType, weights: str, activations: str | None
) -> tuple[Format, Format, Format | None]:
    """The format of x as it is given, as it is passed on, and as the user named it."""
    given = plain_format(np.empty(0, dtype), "x")
    passed = input_format(given, "x", FORMATS[weights], "w")
    named = None if activations is None else _activations(activations, passed)
    is_bf16 = given.element == BF16 and named in (None, given)  # which may take dot products
    return given, given if is_bf16 else passed, named


def input_format(format: Format, x_name: str, weights: Format, w_name: str) -> Format:
    """The format in which the kernel reads x. Every float is exact in f32, but for float64."""
    if format.is_integer != weights.is_integer:
        raise Error(
            f"cannot multiply integers by floats: {x_name} is {format.name} and {w_name} is "
            f"{weights.name}. Convert one of them"
        )
    return format if format.is_integer else FORMATS["f32"]


def kernel_format(supported: Container[str], wanted: Format) -> Format:
    """The format in which a kernel reads x: the one that x is to have, or f32, which holds it."""
    return wanted if wanted.name in supported or "f32" not in supported else FORMATS["f32"]


def _activations(activations: object, x_format: Format) -> Format:
    if not x_format.is_integer:
        return made_format("activations", activations)
    if (chosen := choose("activations", activations, FORMATS)) is not x_format:
        raise Error(f"x holds {x_format.name} integers, which cannot be rounded to {chosen.name}")
    return chosen


def checked_bias(bias: Array, n: int, format: Format) -> Array:
    if bias.shape != (n,):
        raise Error(f"bias must have shape {(n,)}, not {bias.shape}")
    if not format.is_integer:
        if bias.dtype != F32 and not is_float(bias):
            raise Error(f"bias must be floating point like x and w, not {bias.dtype}")
        return dense(bias, F32)
    if bias.dtype.kind not in "iu":
        raise Error(f"bias must hold integers like x and w, not {bias.dtype}")
    narrowed = dense(bias, I32)
    if not np.array_equal(narrowed, bias):
        raise Error("bias holds a value that does not fit in int32")
    return narrowed


def _checked_out(out: object, shape: tuple[int, ...], dtype: DType) -> Array:
    if not isinstance(out, np.ndarray):
        raise Error(f"out must be a NumPy array, not {type(out).__name__}")
    if out.shape != shape or out.dtype != dtype:
        raise Error(f"out must be {dtype} of shape {shape}, not {out.dtype} of shape {out.shape}")
    if not (flags := out.flags).carray:
        raise Error(
            "out must be C-contiguous and aligned" if flags.writeable else "out is read-only"
        )
    return out
