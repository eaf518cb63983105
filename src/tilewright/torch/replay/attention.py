"""A layer's attention as one step, which also appends to transformers' dynamic cache in place."""

import sys
from math import inf
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from tilewright.api.steps import attention_step
from tilewright.runtime.token_kernels import Attention
from tilewright.torch.replay.guards import is_trusted
from tilewright.torch.replay.program import FLOATS, Program, like_dense, scalar
from tilewright.torch.replay.recording import Attend, Declined

_SPARE_TOKENS = 64  # at least, and a quarter of a longer cache


class _Room(NamedTuple):
    """A cache's keys and values are views that we made, and may grow into the rest of a buffer."""

    keys: ref[Tensor]
    values: ref[Tensor]
    shape: torch.Size  # of the keys
    capacity: int
    spare: int


# A copy of a cache is not in here, and a cropped one has other views: neither is ever overwritten.
_rooms: WeakKeyDictionary[Any, _Room] = WeakKeyDictionary()


class CachedAttention:
    def __init__(self, program: Program, op: Attend) -> None:
        query, key, value, sinks = op.query, op.key, op.value, op.options.get("s_aux")
        (batch, heads, tokens, size), shared = query.shape, key.shape[1]
        is_regular = key.shape == (batch, shared, 1, size) and value.shape[:3] == key.shape[:3]
        if (
            not is_regular
            or tokens != 1
            or heads % shared
            or not query.dtype is key.dtype is value.dtype
        ):
            raise Declined("its queries, keys and values do not match")
        if key.dtype not in FLOATS:
            raise Declined(f"its cache has dtype {key.dtype}")
        scaling = size**-0.5 if op.options.get("scaling") is None else op.options["scaling"]
        _require_softmax_attention(op, scaling)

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
        self.number = program.add(attention_step(spec, arrays, program.threads))
        if y is not op.result:
            program.copy(y, op.result)
        self._index, self._has_mask, self._dtype = op.cache_index, op.has_mask, key.dtype
        self._heads, self._sizes = (batch, shared), (size, value.shape[-1])

    def run(self, program: Program, first_worker: int, cache: Any, mask: Tensor | None) -> bool:
        """Whether the cache and the mask were fit for it. If not, nothing has changed."""
        layer = cache.layers[self._index] if self._index < len(cache.layers) else None
        if (window := _window_of(layer)) is None or (room := self._room_in(layer)) is None:
            return False
        length, address = room.shape[2] + 1, 0
        if self._has_mask:
            if (mask := _additive(mask, self._heads[0], length)) is None:
                return False
            address = mask.data_ptr()
        (key_size, value_size), old_keys, old_values = self._sizes, layer.keys, layer.values
        # `as_strided` checks that the buffers are that long.
        keys = old_keys.as_strided((*self._heads, length, key_size), old_keys.stride())
        values = old_values.as_strided((*self._heads, length, value_size), old_values.stride())
        words = keys.data_ptr(), values.data_ptr(), address, room.capacity, length
        program.steps.arguments(self.number)[:5] = words
        program(first_worker)

        if window != inf:
            layer.cumulative_length += 1
            if length >= window:
                keys, values = keys[:, :, 1 - window :], values[:, :, 1 - window :]
        layer.keys, layer.values = keys, values
        _rooms[layer] = _Room(ref(keys), ref(values), keys.shape, room.capacity, room.spare - 1)
        return True

    def _room_in(self, layer: Any) -> _Room | None:
        keys, values, room = layer.keys, layer.values, _rooms.get(layer)
        if not (type(keys) is type(values) is Tensor and keys.ndim == 4):
            return None
        length = keys.shape[2]
        for each, size in zip((keys, values), self._sizes, strict=True):
            if each.shape != (*self._heads, length, size) or each.dtype is not self._dtype:
                return None
        if room and room.spare and room.keys() is keys and room.values() is values:
            if keys.stride(1) == room.capacity * self._sizes[0] and room.shape[2] == length:
                return room
        if not (keys.is_cpu and values.is_cpu):
            return None
        spare = max(_SPARE_TOKENS, length // 4)
        keys, values = (
            torch.nn.functional.pad(x, (0, 0, 0, spare)).contiguous() for x in (keys, values)
        )
        layer.keys, layer.values = keys, values = keys[:, :, :length], values[:, :, :length]
        _rooms[layer] = room = _Room(ref(keys), ref(values), keys.shape, length + spare, spare)
        return room


def _window_of(layer: Any) -> Any:
    """The most tokens that it attends to, or None if it is no cache that we can append to."""
    if type(layer) is DynamicLayer:
        return inf
    is_sliding = type(layer) is DynamicSlidingWindowLayer and not getattr(layer, "record_past", 0)
    return layer.sliding_window if is_sliding and layer.sliding_window > 1 else None


def _additive(mask: Any, batch: int, length: int) -> Tensor | None:
    if mask.shape != (batch, 1, 1, length) or not mask.is_cpu:
        return None
    if mask.dtype is torch.bool:
        mask = torch.where(mask, 0.0, -inf)
    return mask.float().contiguous() if mask.dtype in FLOATS else None  # type: ignore[no-any-return]


def _require_softmax_attention(op: Attend, scaling: Any) -> None:
    """A model's own function may cap scores or add to them, so it is tried on small and large ones."""
    source = vars(sys.modules[type(op.module).__module__])
    implementation = op.module.config._attn_implementation  # type: ignore[union-attr]
    if implementation not in ("eager", "sdpa") or "ALL_ATTENTION_FUNCTIONS" not in source:
        raise Declined(f"its attention is {implementation}")
    own = source["ALL_ATTENTION_FUNCTIONS"].get_interface(
        implementation, source.get("eager_attention_forward")
    )
    tensors = {name for name, value in op.options.items() if isinstance(value, Tensor)}
    if not is_trusted(own) or op.options.get("dropout") or tensors - {"s_aux", "position_ids"}:
        raise Declined("its attention has dropout, further inputs, or code from elsewhere")

    generator, heads, length = torch.Generator().manual_seed(0), op.query.shape[1], 5
    q, k, v, mask = (
        torch.randn(
            (2, x.shape[1], n, x.shape[3]), generator=generator, dtype=torch.float32, device="cpu"
        )
        for x, n in (
            (op.query, 1),
            (op.key, length),
            (op.value, length),
            (op.key[:, :1, :, :1].expand(-1, -1, -1, length), 1),
        )
    )
    q[1] *= 10 / scaling / q.shape[-1] ** 0.5
    keys, values = (x.repeat_interleave(heads // x.shape[1], dim=1) for x in (k, v))
    sinks = op.options.get("s_aux")
    try:
        found = own(op.module, q, k, v, mask, **op.options)[0]
        sink = (scalar(-inf) if sinks is None else sinks.float().view(heads, 1, 1)).expand(
            2, heads, 1, 1
        )
    except (RuntimeError, TypeError, ValueError) as error:
        raise Declined(f"its attention takes no plain mask and options: {error}") from None
    weights = torch.cat([q @ keys.mT * scaling + mask, sink], dim=-1).softmax(dim=-1)
    if not torch.allclose(found, (weights[..., :-1] @ values).transpose(1, 2), atol=1e-4):
        raise Declined("its attention is not a plain softmax")
