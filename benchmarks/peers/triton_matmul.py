# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""A plain tiled x @ w.T in Triton, to time beside ours. Triton reads a kernel's annotations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl

# A block's M, N and K, its warps and its stages.
_MANY_ROWS = (128, 256, 64, 8, 3), (128, 128, 64, 4, 4), (128, 128, 32, 4, 4)
_FEW_ROWS = (16, 32, 256, 4, 4), (16, 64, 128, 4, 4), (16, 32, 128, 2, 5)


@triton.jit
def _linear(
    x, w, y, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, SUMS: tl.constexpr
):
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    columns = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    depths = tl.arange(0, K)
    left = x + rows.to(tl.int64) * k + depths[None, :]
    right = w + columns.to(tl.int64) * k + depths[:, None]
    total = tl.zeros((M, N), SUMS)
    for start in range(0, k, K):
        inside = depths < k - start
        a = tl.load(left + start, (rows < m) & inside[None, :], 0)
        b = tl.load(right + start, (columns < n) & inside[:, None], 0)
        total = tl.dot(a, b, total, out_dtype=SUMS)
    tl.store(y + rows.to(tl.int64) * n + columns, total, (rows < m) & (columns < n))


def candidates(rows: int) -> list[Callable[..., Any]]:
    """One for each tile size. Each takes x and w, and gives its result."""
    return [partial(_run, *sizes) for sizes in (_FEW_ROWS if rows <= 16 else _MANY_ROWS)]


def _run(M: int, N: int, K: int, warps: int, stages: int, x: Any, w: Any) -> Any:
    (m, k), n, is_float = x.shape, len(w), x.is_floating_point()
    y = x.new_empty((m, n), dtype=x.dtype if is_float else torch.int32)
    grid, sums = (triton.cdiv(m, M), triton.cdiv(n, N)), tl.float32 if is_float else tl.int32
    _linear[grid](x, w, y, m, n, k, M, N, K, sums, num_warps=warps, num_stages=stages)
    return y
