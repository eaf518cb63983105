"""Products of the same few rows by several weights, with little Python around the kernels."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tilewright.api.host import gemv_kernel
from tilewright.api.linear import threads_for
from tilewright.api.operands import checked_bias, x_formats
from tilewright.formats.arrays import dense
from tilewright.formats.dtypes import F32, Array, DType
from tilewright.formats.record import Format
from tilewright.formats.weights import Weights, panels_of
from tilewright.runtime.epilogues import choose_epilogue
from tilewright.runtime.host_kernel import HostCall, HostKernel, run_together, work_of
from tilewright.runtime.signature import GEMV_ROWS


class Product(NamedTuple):
    """The arguments of `tw.linear` that may differ between products of one x."""

    w: Weights
    bias: Array | None
    activations: str | None
    epilogue: str | None


def gemvs(x: Array, products: Sequence[Product], threads: int) -> list[Array] | None:
    """The bits of `tw.linear` for each, from one job of the thread pool.

    None unless x has a few rows that every kernel reads as they are. `tw.linear` takes the rest.
    """
    if not x.size or not x.ndim or (m := x.size // (k := x.shape[-1])) > GEMV_ROWS:
        return None
    x, calls, results, work = dense(x, x.dtype), [], [], 0
    for product in products:
        if (kernel := kernel_for(product, x.dtype, m, k)) is None:
            return None
        panels = panels_of(product.w)
        n = panels.shape[0]
        buffers = {**panels.buffers, "x": x, "y": np.empty((*x.shape[:-1], n), F32)}
        if product.bias is not None:
            buffers["bias"] = checked_bias(product.bias, n, panels.format)
        calls.append((kernel, buffers, n))
        results.append(buffers["y"])
        work += work_of(m, n, k)

    threads = threads_for(work, threads)
    if threads > 1 and len(calls) > 1:
        run_together([HostCall(kernel, buffers, m, n, k) for kernel, buffers, n in calls], threads)
    else:  # a table of tasks would only cost time
        for kernel, buffers, n in calls:
            kernel(buffers, m, n, k, threads)
    return results


def kernel_for(product: Product, dtype: DType, m: int, k: int) -> HostKernel | None:
    """For an x of a few rows. None unless there is one that reads x as it is."""
    w, bias, activations, epilogue = product
    panels = panels_of(w)
    if not panels.shape[0] or panels.shape[1] != k or panels.order is not None:
        return None
    return _kernel(panels.format, dtype, activations, bias is not None, epilogue, m > 1)


@cache
def _kernel(
    weights: Format,
    dtype: DType,
    activations: str | None,
    bias: bool,
    epilogue: str | None,
    is_batch: bool,
) -> HostKernel | None:
    given, passed, named = x_formats(dtype, weights.name, activations)
    if weights.is_integer or passed.element != dtype:
        return None
    wanted, finish = named or given, choose_epilogue(epilogue, None, F32)
    if wanted.is_plain and wanted is not passed:
        return None
    return gemv_kernel(weights, wanted, bias, finish, is_batch)
