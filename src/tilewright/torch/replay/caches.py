"""Appending to a layer of transformers' dynamic cache in place, where its `update` copies it all.

Its keys and values become views of longer buffers. Only the views that were made here last may
grow, so a copied or cropped cache never writes over what another can see.
"""

from typing import Any
from weakref import WeakKeyDictionary, ref

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from tilewright.torch.replay.recording import is_plain_tensor

_SPARE_TOKENS = 64  # at least, and a quarter of a longer cache

Shape = tuple[int, int, int, int, torch.dtype]  # batch, heads, the sizes of a key and a value


class Room:
    """What follows a layer's keys and values in their buffers."""

    def __init__(self, layer: Any, shape: Shape) -> None:
        self.shape, self.length = shape, layer.keys.shape[2]
        self._spare = max(_SPARE_TOKENS, self.length // 4)
        self.capacity = self.length + self._spare
        padding = 0, 0, 0, self._spare
        with torch.inference_mode(False), torch.no_grad():  # so that they serve in both modes
            keys, values = (pad(x, padding).contiguous() for x in (layer.keys, layer.values))
        self._strides = keys.stride(), values.stride()
        self._give(layer, keys[:, :, : self.length], values[:, :, : self.length])

    def _give(self, layer: Any, keys: Tensor, values: Tensor) -> None:
        layer.keys, layer.values = keys, values
        self._keys, self._values = ref(keys), ref(values)
        self.addresses = keys.data_ptr(), values.data_ptr()

    def is_open(self, layer: Any, shape: Shape) -> bool:
        keys, values = self._keys(), self._values()
        if keys is None or values is None:
            return False
        return (
            self._spare > 0
            and keys is layer.keys
            and values is layer.values
            and (keys.data_ptr(), values.data_ptr()) == self.addresses
            and keys.shape[2] == self.length
            and shape == self.shape
        )

    def take_token(self, layer: Any) -> None:
        """As `update` would, for the key and value that have been written after the last ones."""
        batch, heads, key_size, value_size, _ = self.shape
        length = self.length = self.length + 1
        self._spare -= 1
        keys = layer.keys.as_strided((batch, heads, length, key_size), self._strides[0])
        values = layer.values.as_strided((batch, heads, length, value_size), self._strides[1])
        if layer.is_sliding:
            layer.cumulative_length += 1
            if length > (kept := layer.sliding_window - 1):
                self.length, keys, values = kept, keys[:, :, -kept:], values[:, :, -kept:]
        self._give(layer, keys, values)


_rooms: WeakKeyDictionary[Any, Room] = WeakKeyDictionary()


def room_in(layer: Any, shape: Shape) -> Room | None:
    """None if the layer is of another kind, is empty, or holds tensors of another shape."""
    if type(layer) is not DynamicLayer and not _is_plain_window(layer):
        return None
    if "update" in vars(layer):
        return None
    if (room := _rooms.get(layer)) and room.is_open(layer, shape):
        return room
    batch, heads, *sizes, dtype = shape
    for held, size in zip((layer.keys, layer.values), sizes, strict=True):
        if not is_plain_tensor(held) or held.dtype is not dtype or held.ndim != 4:
            return None
        length = layer.keys.shape[2]  # a view of none would have no address
        if not length or held.shape != (batch, heads, length, size):
            return None
    _rooms[layer] = room = Room(layer, shape)
    return room


def is_plain_cache(cache: Any) -> bool:
    return not cache.offloading and "update" not in vars(cache)


def _is_plain_window(layer: Any) -> bool:
    is_window = type(layer) is DynamicSlidingWindowLayer
    return is_window and not getattr(layer, "record_past", False) and layer.sliding_window > 1
