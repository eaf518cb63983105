"""The GEMMs that `gpu_check.py` times beside ours."""

from collections.abc import Callable
from typing import Any

from tilewright.cli.bench.gpu_timing import Call, Peer, cublas


def gpu_peers(torch: Any, x: Any, w: Any, format: str) -> dict[str, Peer]:
    def triton() -> list[Call]:
        from peers.triton_matmul import candidates

        return candidates(len(x))

    def multiply(function: Call, *rest: Any, **options: Any) -> Callable[[], list[Call]]:
        return lambda: [lambda x, w: function(x, w.T, *rest, **options)]

    found = cublas(torch, x, w, format)
    if x.is_floating_point():
        found["cuBLAS f32"] = Peer([x, w], multiply(torch.mm, out_dtype=torch.float32))
    if format.startswith("fp8"):
        one = x.new_ones((), dtype=torch.float32)
        narrow = [each.to(torch.float8_e4m3fn) for each in (x, w)]
        found["cuBLAS fp8"] = Peer(narrow, multiply(torch._scaled_mm, one, one, out_dtype=x.dtype))
    return found | {"Triton": Peer([x, w], triton)}
