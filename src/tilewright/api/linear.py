"""`tw.linear` and `tw.matmul`."""

import gc
import sys
from dataclasses import replace
from functools import cache
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from tilewright.api.operands import Operands, checked_operands, input_format, kernel_format
from tilewright.errors import Error
from tilewright.formats.arrays import allocate, as_matrix, dense, is_whole, plain_format, row_chunks
from tilewright.formats.catalog import FORMATS, Array, Format
from tilewright.formats.float_mode import default_float_mode
from tilewright.formats.panels import PANEL, Panels
from tilewright.formats.torch_tensors import (
    array_as_tensor,
    is_cuda_tensor,
    is_tensor,
    tensor_as_output,
)
from tilewright.formats.weights import Weights
from tilewright.runtime.cpu_features import host_features
from tilewright.runtime.host_kernel import HostKernel, load_kernel
from tilewright.runtime.signature import GEMV_ROWS, QUANTIZED_IN_KERNEL, Linear, Storage

# Multiply-adds that make it worth waking another thread. Reading a weight costs about four.
_WORK_PER_THREAD = 4_000_000
_FEWEST_CONVERTED, _MOST_CONVERTED = 1 << 16, 1 << 21  # elements at once
# Each has a kernel of its own, so that a first call compiles only the schedule that it takes.
_ROWS = range(1, 2), range(2, GEMV_ROWS + 1), range(GEMV_ROWS + 1, sys.maxsize)


def linear(
    x: ArrayLike,
    w: Weights | ArrayLike,
    *,
    bias: ArrayLike | None = None,
    activations: str | None = None,
    threads: int | None = None,
    out: Array | None = None,
    target: str = "host",
    emulate: bool = False,
) -> Array:
    """x[..., K] @ w.T + bias, as float32 [..., N]. Two 8-bit integer operands give exact int32.

    `activations` rounds x to that format first. `threads` is an upper limit, and never changes the
    result. `emulate` runs the target's kernel in the interpreter. If x is a torch tensor, so is the
    result.
    """
    if emulate is not False and not isinstance(emulate, bool | np.bool):
        raise Error(f"emulate must be True or False, not {emulate!r}")
    if threads is not None and not (is_whole(threads) and threads >= 1):
        raise Error(f"threads must be a whole number of at least 1, not {threads!r}")
    if not emulate and is_cuda_tensor(x):
        from tilewright.api import cuda_tensors

        return cast(Array, cuda_tensors.linear(x, w, bias, activations, out, target))
    given_out = out
    if out is not None and is_tensor(out):
        out = tensor_as_output(out)
    operands, result = checked_operands(x, w, bias, activations, out)
    (m, n), k = operands.y.shape, operands.w.shape[1]
    count = (m + 4) * n * k // _WORK_PER_THREAD or 1
    if threads is not None and threads < count:
        count = int(threads)
    if emulate or not (isinstance(target, str) and target.lower() == "host"):
        with default_float_mode():
            from tilewright.api.offload import offload

            offload(operands, target, emulate=bool(emulate), threads=count)
    elif m and n:
        _multiply(operands, m, n, k, count)
    if given_out is not None:
        return given_out
    return array_as_tensor(result) if is_tensor(x) else result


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
    input_format(plain_format(left, "a"), "a", plain_format(right, "b"), "b")
    return linear(a if is_tensor(a) else left, right.T, threads=threads, out=out)


def _multiply(operands: Operands, m: int, n: int, k: int, threads: int) -> None:
    w, y, format = operands.w, operands.y, operands.weights
    read = _format_of_x(format.name, (operands.activations or operands.given).name)
    buffers = {"x": operands.x_for(read), "y": y}
    if (bias := operands.bias) is not None:
        buffers["bias"] = bias

    kind = format.name, read.name, bias is not None, (m > 1) + (m > GEMV_ROWS)
    if isinstance(w, Panels):
        buffers |= w.buffers
        return _kernel(*kind, "PANELS")(buffers, m, n, k, threads)
    if w.dtype == format.element and (flags := w.flags).aligned and flags.forc:
        buffers["w"] = w
        storage = "ROW_MAJOR" if flags.c_contiguous else "COLUMN_MAJOR"
        return _kernel(*kind, storage)(buffers, m, n, k, threads)

    # Convert a few rows at a time, so that no whole copy of the weights exists.
    kernel = _kernel(*kind, "ROW_MAJOR")
    for rows in row_chunks(
        w.shape, PANEL, min(max(w.size // 8, _FEWEST_CONVERTED), _MOST_CONVERTED)
    ):
        buffers["w"] = dense(w[rows], format.element)
        buffers["y"] = allocate(y[:, rows].shape, y.dtype)
        if bias is not None:
            buffers["bias"] = bias[rows]
        kernel(buffers, m, rows.stop - rows.start, k, threads)
        y[:, rows] = buffers.pop("y")
        del buffers["w"]
    return None


@cache
def _format_of_x(weights: str, wanted: str) -> Format:
    quantized = QUANTIZED_IN_KERNEL.get(weights, ())
    return kernel_format(
        () if FORMATS[weights].is_integer else ("f32", *quantized), FORMATS[wanted]
    )


@cache
def _kernel(weights: str, activations: str, bias: bool, rows: int, storage: str) -> HostKernel:
    """By names, which hash quickly."""
    spec = Linear(FORMATS[weights], FORMATS[activations], bias, Storage[storage], rows=_ROWS[rows])
    if rows and spec.sums_integers and "+avx512vnni" not in host_features():
        spec = replace(spec, rows=range(2, sys.maxsize))  # one schedule serves these there
    return load_kernel("host", spec, _compile)


@default_float_mode()
def _compile(spec: Linear) -> bytes:
    # Importing the compiler makes many objects and little garbage: collecting would only add time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        from tilewright.targets.cpu.host import host

        return host().object(spec)
    finally:
        if was_collecting:
            gc.enable()
