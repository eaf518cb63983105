"""`tw.linear`, `tw.grouped_linear` and `tw.matmul`."""

from collections.abc import Iterable
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilewright.api import host
from tilewright.api.groups import checked_groups
from tilewright.api.operands import checked_operands, input_format
from tilewright.errors import Error
from tilewright.formats.arrays import as_matrix, is_whole, plain_format
from tilewright.formats.dtypes import Array
from tilewright.formats.float_mode import default_float_mode
from tilewright.formats.torch_tensors import (
    array_as_tensor,
    is_cuda_tensor,
    is_tensor,
    tensor_as_output,
)
from tilewright.formats.weights import Weights
from tilewright.runtime.host_kernel import work_of
from tilewright.runtime.signature import WORK_PER_THREAD


def linear(
    x: ArrayLike,
    w: Weights | ArrayLike,
    *,
    bias: ArrayLike | None = None,
    activations: str | None = None,
    epilogue: str | None = None,
    out_dtype: DTypeLike | None = None,
    threads: int | None = None,
    out: Array | None = None,
    target: str = "host",
    emulate: bool = False,
) -> Array:
    """x[..., K] @ w.T + bias, as float32 [..., N]. Two 8-bit integer operands give exact int32.

    `activations` rounds x to that format first. `epilogue` is relu, gelu, gelu_tanh or silu, and
    follows the bias. The result is then rounded to `out_dtype`: f32, f16 or bf16. `threads` is an
    upper limit, and never changes the result. `emulate` runs the target's kernel in the
    interpreter. If x is a torch tensor, so is the result.
    """
    check_options(threads, emulate)
    is_torch = is_tensor(x)
    if is_torch and not emulate and is_cuda_tensor(x):
        from tilewright.api import cuda_tensors

        options = activations, out, target, epilogue, out_dtype
        return cast(Array, cuda_tensors.linear(x, w, bias, *options))
    array = tensor_as_output(out) if out is not None and is_tensor(out) else out
    operands, result = checked_operands(x, w, bias, activations, array, epilogue, out_dtype)
    (m, n), k = operands.y.shape, operands.w.shape[1]
    count = threads_for(work_of(m, n, k), threads)
    if _is_offloaded(target, emulate):
        with default_float_mode():
            from tilewright.api.offload import offload

            offload(operands, target, emulate=bool(emulate), threads=count)
    elif m and n:
        host.multiply(operands, m, n, k, count)
    if out is not None:
        return out
    return array_as_tensor(result) if is_torch else result


def grouped_linear(
    x: ArrayLike,
    experts: Iterable[Weights | ArrayLike],
    sizes: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    activations: str | None = None,
    epilogue: str | None = None,
    out_dtype: DTypeLike | None = None,
    threads: int | None = None,
    out: Array | None = None,
    target: str = "host",
    emulate: bool = False,
) -> Array:
    """`linear` on the first sizes[0] rows of x[M, K] with experts[0], and so on.

    The experts have one shape and one format. `bias` is [experts, N], or [N] for all of them.
    """
    check_options(threads, emulate)
    if not emulate and is_cuda_tensor(x):
        from tilewright.api import cuda_tensors

        options = activations, out, target, epilogue, out_dtype
        return cast(Array, cuda_tensors.grouped_linear(x, experts, sizes, bias, *options))
    array = tensor_as_output(out) if out is not None and is_tensor(out) else out
    groups, result = checked_groups(
        x, experts, sizes, bias, activations, array, epilogue, out_dtype
    )
    count = threads_for(groups.work, threads)
    if _is_offloaded(target, emulate):
        with default_float_mode():
            from tilewright.api.offload import offload_groups

            offload_groups(groups, target, emulate=bool(emulate), threads=count)
    else:
        host.multiply_groups(groups.each(), count)
    if out is not None:
        return out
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


def check_options(threads: object, emulate: object) -> None:
    if emulate is not False and not isinstance(emulate, bool | np.bool):
        raise Error(f"emulate must be True or False, not {emulate!r}")
    if threads is not None and not (is_whole(threads) and threads >= 1):
        raise Error(f"threads must be a whole number of at least 1, not {threads!r}")


def threads_for(work: int, most: int | None) -> int:
    count = work // WORK_PER_THREAD or 1
    return count if most is None or count < most else int(most)


def _is_offloaded(target: object, emulate: bool) -> bool:
    return emulate or not (isinstance(target, str) and target.lower() == "host")
