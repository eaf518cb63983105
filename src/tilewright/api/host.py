"""`tw.linear` and `tw.grouped_linear` on this machine's CPU, from checked operands."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from tilewright.api.operands import Operands, kernel_format
from tilewright.formats.arrays import allocate, dense, row_chunks
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import BF16, E2M3, Array
from tilewright.formats.float_mode import default_float_mode
from tilewright.formats.panels import PANEL, Panels
from tilewright.formats.record import Format
from tilewright.runtime.cpu_features import host_features
from tilewright.runtime.epilogues import Epilogue
from tilewright.runtime.host_kernel import HostCall, HostKernel, load_kernel, run_together
from tilewright.runtime.signature import (
    ROW_CLASSES,
    Linear,
    Storage,
    quantized_in_kernel,
    row_class,
)

_BF16 = FORMATS["bf16"]
_FEWEST_CONVERTED, _MOST_CONVERTED = 1 << 16, 1 << 21  # elements at once


def multiply(operands: Operands, m: int, n: int, k: int, threads: int) -> None:
    w, y, format = operands.w, operands.y, operands.weights
    if isinstance(w, Panels) or _is_read_in_place(w, format):
        kernel, buffers = _prepared(operands, m)
        return kernel(buffers, m, n, k, threads)

    # Convert a few rows at a time, so that no whole copy of the weights exists.
    rounded, bias = operands.rounded(), operands.bias
    at_once = min(max(w.size // 8, _FEWEST_CONVERTED), _MOST_CONVERTED)
    for rows in row_chunks(w.shape, PANEL, at_once):
        part = replace(
            rounded,
            w=dense(w[rows], format.element),
            bias=None if bias is None else bias[rows],
            y=allocate(y[:, rows].shape, y.dtype),
        )
        multiply(part, m, rows.stop - rows.start, k, threads)
        y[:, rows] = part.y
        del part
    return None


def multiply_groups(groups: Sequence[Operands], threads: int) -> None:
    calls = []
    for group in groups:
        (m, n), k = group.y.shape, group.x.shape[1]
        if isinstance(group.w, Panels) or _is_read_in_place(group.w, group.weights):
            calls.append(HostCall(*_prepared(group, m), m, n, k))
        else:
            multiply(group, m, n, k, threads)
    if calls:
        run_together(calls, threads)


def gemv_kernel(
    weights: Format, x: Format, bias: bool, epilogue: Epilogue | None, is_batch: bool
) -> HostKernel | None:
    """For packed weights, and one row or a few. None if it needs x to be rounded first."""
    kernel, read = _kernel(weights, x, bias, epilogue, int(is_batch), "PANELS")
    return kernel if read is x else None


def _is_read_in_place(w: Array, format: Format) -> bool:
    return bool(w.dtype == format.element and (flags := w.flags).aligned and flags.forc)


def _prepared(operands: Operands, m: int) -> tuple[HostKernel, dict[str, Array]]:
    w, bias = operands.w, operands.bias
    if isinstance(w, Panels):
        buffers, storage = w.buffers.copy(), "PANELS"
        if w.order is not None:
            operands = operands.in_packed_order(w.order)
    else:
        buffers, storage = {"w": w}, "ROW_MAJOR" if w.flags.c_contiguous else "COLUMN_MAJOR"
    if bias is not None:
        buffers["bias"] = bias
    wanted, rows = operands.activations or operands.given, row_class(m)
    kernel, read = _kernel(
        operands.weights, wanted, bias is not None, operands.epilogue, rows, storage
    )
    x = operands.x if wanted is read else operands.x_for(read)
    buffers["x"], buffers["y"] = dense(x, BF16) if read is _BF16 else x, operands.y
    return kernel, buffers


@cache
def _kernel(
    weights: Format, wanted: Format, bias: bool, epilogue: Epilogue | None, rows: int, storage: str
) -> tuple[HostKernel, Format]:
    """By what hashes quickly. It comes with the format in which it reads x."""
    # fp6 reaches integers by way of floats, which pays only if several rows use them.
    quantized = () if not rows and weights.element == E2M3 else quantized_in_kernel(weights)
    x = kernel_format(() if weights.is_integer else ("f32", "bf16", *quantized), wanted)
    spec = Linear(weights, x, bias, Storage[storage], rows=ROW_CLASSES[rows], epilogue=epilogue)
    if rows and spec.sums_integers and "+avx512vnni" not in host_features():
        spec = replace(spec, rows=range(2, sys.maxsize))  # one schedule serves these there
    return load_kernel("host", spec, compile_kernel), x


def compile_kernel(spec: Linear) -> bytes:
    with compiling():
        from tilewright.targets.cpu.host import host

        return host().object(spec)


@contextmanager
def compiling() -> Iterator[None]:
    # Importing the compiler makes many objects and little garbage: collecting would only add time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        with default_float_mode():
            yield
    finally:
        if was_collecting:
            gc.enable()
