"""A layer's attention as one step, which also writes the new key and value to the cache."""

import sys
from math import inf, sqrt
from typing import Any

import torch
from torch import Tensor

from tilewright.api.steps import attention_step
from tilewright.runtime.token_kernels import Attention
from tilewright.torch.replay.caches import room_in
from tilewright.torch.replay.guards import is_trusted
from tilewright.torch.replay.program import FLOATS, Program, like_dense, scalar
from tilewright.torch.replay.recording import Attend, Declined


class CachedAttention:
    def __init__(self, program: Program, op: Attend) -> None:
        query, key, value, sinks = op.query, op.key, op.value, op.options.get("s_aux")
        (batch, heads, tokens, size), shared = query.shape, key.shape[1]
        is_regular = key.shape == (batch, shared, 1, size) and value.shape[:3] == key.shape[:3]
        if not is_regular or tokens != 1 or heads % shared:
            raise Declined("its queries, keys and values do not match")
        if key.dtype not in FLOATS or not query.dtype is key.dtype is value.dtype:
            raise Declined(f"it attends with {query.dtype} to {key.dtype} and {value.dtype}")
        scaling = size**-0.5 if op.options.get("scaling") is None else op.options["scaling"]
        _require_softmax(op, scaling)

        scaled, y = query.new_zeros(query.shape, dtype=torch.float32), like_dense(op.result)
        if not program.elementwise("%y = arith.mulf %x, %a : f32", [query, scaling], scaled):
            raise Declined("its queries have irregular strides")
        tensors = {
            "q": scaled,
            "key": program.dense(key, key.dtype),
            "value": program.dense(value, key.dtype),
            "sinks": scalar(-inf).repeat(heads) if sinks is None else program.dense(sinks),
            "y": y,
        }
        arrays = {name: program.array(tensor) for name, tensor in tensors.items()}
        spec = Attention(arrays["key"].dtype, heads // shared, size, value.shape[-1], op.has_mask)
        self._step = program.add(attention_step(spec, arrays, program.threads))
        program.copy(y, op.result)
        self._index, self._has_mask = op.cache_index, op.has_mask
        self._shape = batch, shared, size, value.shape[-1], key.dtype

    def run(self, program: Program, first_worker: int, cache: Any, mask: Tensor | None) -> bool:
        """The whole program, if the cache and the mask fit it. Gives whether they did."""
        layer = cache.layers[self._index] if self._index < len(cache.layers) else None
        if (room := room_in(layer, self._shape)) is None:
            return False
        length, address = room.length + 1, 0
        if self._has_mask:
            if (mask := _additive(mask, self._shape[0], length)) is None:
                return False
            address = mask.data_ptr()
        words = [*room.addresses, address, room.capacity, length]
        program.steps.set_arguments(self._step, "keys", words)
        program(first_worker)
        room.take_token(layer)
        return True


def _additive(mask: Any, batch: int, length: int) -> Tensor | None:
    if mask.shape != (batch, 1, 1, length) or not mask.is_cpu:
        return None
    if mask.dtype is torch.bool:
        mask = torch.where(mask, 0.0, -inf)
    return mask.float().contiguous() if mask.dtype in FLOATS else None


def _own_function(op: Attend) -> Any:
    source = vars(sys.modules[type(op.module).__module__])
    name = vars(op.module)["config"]._attn_implementation
    if name not in ("eager", "sdpa") or "ALL_ATTENTION_FUNCTIONS" not in source:
        raise Declined(f"its attention is {name}")
    eager = source.get("eager_attention_forward")
    if not is_trusted(own := source["ALL_ATTENTION_FUNCTIONS"].get_interface(name, eager)):
        raise Declined("its attention is not from transformers")
    return own


def _require_softmax(op: Attend, scaling: float) -> None:
    """A model's function may cap the scores or add to them. It is tried on small and large ones."""
    tensors = {name for name, value in op.options.items() if isinstance(value, Tensor)}
    if op.options.get("dropout") or tensors - {"s_aux", "position_ids"}:
        raise Declined("its attention has dropout, or further inputs")
    own, generator, length = _own_function(op), torch.Generator().manual_seed(0), 5
    (_, heads, _, size), (_, shared, _, value_size) = op.query.shape, op.value.shape
    q, k, v, mask = (
        torch.randn((2, *shape), generator=generator, dtype=torch.float32, device="cpu")
        for shape in (
            (heads, 1, size),
            (shared, length, size),
            (shared, length, value_size),
            (1, 1, length),
        )
    )
    sinks = op.options.get("s_aux")
    try:
        q[0] /= scaling * sqrt(size)
        q[1] /= scaling * sqrt(size) / 10
        found = own(op.module, q, k, v, mask, **op.options)[0]
        sink = scalar(-inf) if sinks is None else sinks.float().view(heads, 1, 1)
    except (RuntimeError, TypeError, ValueError) as error:
        raise Declined(f"its attention takes no plain mask and options: {error}") from None
    k, v = (x.repeat_interleave(heads // shared, dim=1) for x in (k, v))
    scores = torch.cat([q @ k.mT * scaling + mask, sink.expand(2, heads, 1, 1)], dim=-1)
    if not torch.allclose(found, (scores.softmax(dim=-1)[..., :-1] @ v).transpose(1, 2), atol=1e-4):
        raise Declined("its attention is not a plain softmax")
