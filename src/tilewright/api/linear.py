"""`tw.linear` and `tw.matmul`."""

import os
from functools import cache
from math import prod
from threading import RLock

import numpy as np
from numpy.typing import ArrayLike

from tilewright.errors import Error, choose
from tilewright.formats.arrays import (
    allocate,
    as_array,
    as_matrix,
    dense,
    is_float,
    is_whole,
    plain_format,
    row_chunks,
)
from tilewright.formats.catalog import F32, FLOAT_FORMATS, FORMATS, I32, Array, DType, Format
from tilewright.formats.panels import PANEL, Panels
from tilewright.formats.quantize import round_activations
from tilewright.formats.weights import Weights, panels_of
from tilewright.runtime.host_kernel import HostKernel
from tilewright.runtime.signature import Linear, Storage
from tilewright.runtime.threads import usable_cpus
from tilewright.targets.catalog import find_target
from tilewright.targets.host import host

# Multiply-adds that make it worth waking another thread. Reading a weight costs about four.
_WORK_PER_THREAD = 8_000_000
_CONVERTED_AT_ONCE = 1 << 21  # elements

# Threads that all make a first call share one compilation, and no child is forked half-way through.
_compiling = RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )


def linear(
    x: ArrayLike,
    w: Weights | ArrayLike,
    *,
    bias: ArrayLike | None = None,
    activations: str | None = None,
    threads: int | None = None,
    out: Array | None = None,
    target: str = "host",
) -> Array:
    """x[..., K] @ w.T + bias, as float32 [..., N]. Two 8-bit integer operands give exact int32.

    `activations` rounds x to that format first. `threads` is an upper limit, and never changes the
    result.
    """
    find_target(target)
    inputs = as_array(x, "x")
    weights = panels_of(w) if isinstance(w, Weights) else as_matrix(w, "w")
    format = weights.format if isinstance(weights, Panels) else plain_format(weights, "w")
    n, k = weights.shape
    if inputs.shape[-1:] != (k,):
        raise Error(f"w has shape {(n, k)}, so x needs shape (..., {k}), not {inputs.shape}")
    x_format = _input_format(inputs, "x", format, "w")
    rounding = _rounding(activations, x_format)
    offsets = None if bias is None else as_array(bias, "bias")
    shape = (*inputs.shape[:-1], n)
    if out is None:
        out = allocate(shape, format.accumulator)
    else:
        _check_out(out, shape, format.accumulator, {"x": inputs, "w": weights, "bias": offsets})

    m = prod(shape[:-1])
    count = _thread_count(threads, (m + 4) * n * k)
    buffers = {
        "x": dense(inputs, x_format.element).reshape(m, k),
        "y": np.asarray(out).reshape(m, n),
    }
    if offsets is not None:
        buffers["bias"] = _checked_bias(offsets, n, format)
    if out.size:
        if rounding is not None:
            buffers["x"] = round_activations(buffers["x"], rounding)
        _multiply(buffers, weights, format, x_format, count)
    return out


def matmul(
    a: ArrayLike, b: ArrayLike, *, threads: int | None = None, out: Array | None = None
) -> Array:
    """a[M, K] @ b[K, N] for plain arrays, as float32. Two 8-bit integer arrays give exact int32."""
    if isinstance(a, Weights) or isinstance(b, Weights):
        raise Error("matmul takes plain arrays: use linear(x, w) for Weights")
    left, right = as_matrix(a, "a"), as_matrix(b, "b")
    if left.shape[1] != right.shape[0]:
        raise Error(
            f"cannot multiply shapes {left.shape} and {right.shape}: the inner sizes differ"
        )
    _input_format(left, "a", plain_format(right, "b"), "b")
    return linear(left, right.T, threads=threads, out=out)


@cache
def compiled(spec: Linear) -> HostKernel:
    """Cached outside the lock too, so that a kernel in use never waits for another to compile."""
    with _compiling:
        return _compile(spec)


@cache
def _compile(spec: Linear) -> HostKernel:
    return HostKernel(spec, host().object(spec))


def _multiply(
    buffers: dict[str, Array], w: Panels | Array, format: Format, x_format: Format, threads: int
) -> None:
    def run(storage: Storage, buffers: dict[str, Array]) -> None:
        kernel = compiled(Linear(format, x_format, "bias" in buffers, storage))
        m, n = buffers["y"].shape
        kernel(buffers, m, n, w.shape[1], threads)

    if isinstance(w, Panels):
        return run(Storage.PANELS, buffers | w.buffers)
    if w.dtype == format.element and w.flags.aligned and w.flags.forc:
        storage = Storage.ROW_MAJOR if w.flags.c_contiguous else Storage.COLUMN_MAJOR
        return run(storage, buffers | {"w": w})

    # Convert a few rows at a time, so that no whole copy of the weights exists.
    y = buffers["y"]
    for rows in row_chunks(w.shape, PANEL, _CONVERTED_AT_ONCE):
        part = {"w": dense(w[rows], format.element), "y": allocate(y[:, rows].shape, y.dtype)}
        if "bias" in buffers:
            part["bias"] = buffers["bias"][rows]
        run(Storage.ROW_MAJOR, buffers | part)
        y[:, rows] = part["y"]
    return None


def _input_format(x: Array, x_name: str, weights: Format, w_name: str) -> Format:
    """The format in which the kernel reads x. Every float is exact in f32, but for float64."""
    format = plain_format(x, x_name)
    if format.is_integer != weights.is_integer:
        raise Error(
            f"cannot multiply integers by floats: {x_name} is {format.name} and {w_name} is "
            f"{weights.name}. Convert one of them"
        )
    return format if format.is_integer else FORMATS["f32"]


def _rounding(activations: str | None, x_format: Format) -> Format | None:
    if activations is None:
        return None
    chosen = choose("activations", activations, FORMATS if x_format.is_integer else FLOAT_FORMATS)
    if x_format.is_integer and chosen is not x_format:
        raise Error(f"x holds {x_format.name} integers, which cannot be rounded to {chosen.name}")
    return None if chosen is x_format else chosen


def _checked_bias(bias: Array, n: int, format: Format) -> Array:
    if bias.shape != (n,):
        raise Error(f"bias must have shape {(n,)}, not {bias.shape}")
    if not format.is_integer:
        if not is_float(bias):
            raise Error(f"bias must be floating point like x and w, not {bias.dtype}")
        return dense(bias, F32)
    if bias.dtype.kind not in "iu":
        raise Error(f"bias must hold integers like x and w, not {bias.dtype}")
    narrowed = dense(bias, I32)
    if not np.array_equal(narrowed, bias):
        raise Error("bias holds a value that does not fit in int32")
    return narrowed


def _check_out(
    out: object, shape: tuple[int, ...], dtype: DType, inputs: dict[str, object]
) -> None:
    if not isinstance(out, np.ndarray):
        raise Error(f"out must be a NumPy array, not {type(out).__name__}")
    if out.shape != shape or out.dtype != dtype:
        raise Error(f"out must be {dtype} of shape {shape}, not {out.dtype} of shape {out.shape}")
    if not out.flags.writeable:
        raise Error("out is read-only")
    if not (out.flags.c_contiguous and out.flags.aligned):
        raise Error("out must be C-contiguous and aligned")
    for name, array in inputs.items():
        if isinstance(array, np.ndarray) and np.shares_memory(out, array):
            raise Error(f"out overlaps {name}")


def _thread_count(limit: object, work: int) -> int:
    if limit is not None and not (is_whole(limit) and limit >= 1):
        raise Error(f"threads must be a whole number of at least 1, not {limit!r}")
    wanted = work // _WORK_PER_THREAD
    if limit is not None:
        wanted = min(wanted, int(limit))
    return 1 if wanted <= 1 else min(wanted, usable_cpus())
