"""Packed weights in a state dict, under the names and in the layout of our files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tilewright.checkpoints.saved import entry_of, layout, own_tensors, record_array, stored_rows
from tilewright.checkpoints.tensors import Shape, Tensor as StoredTensor, constant
from tilewright.errors import Error
from tilewright.formats.arrays import as_array
from tilewright.formats.quantize import quantize
from tilewright.formats.torch_tensors import array_as_tensor
from tilewright.formats.weights import Weights

PLAIN_FORMATS = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}


@dataclass(frozen=True)
class Unrounded:
    """Floats in a state dict that a module is to hold as they are."""

    floats: Tensor


def state_of(
    name: str, matrices: Sequence[Weights], stack: Shape, is_transposed: bool
) -> dict[str, Tensor]:
    """`stack` is () for one matrix, or (experts,). Plain floats lie as the original's did."""
    entries = [entry_of(w) for w in matrices]
    if len({(each.format, each.has_g_idx) for each in entries}) > 1:
        raise Error(f"the experts of {name} differ in their planes, so they cannot be stacked")
    entry, state = replace(entries[0], shape=(*stack, *matrices[0].shape)), {}
    if not entry.format.is_plain:
        state[name] = array_as_tensor(record_array(name, entry).read().copy())
    planes = zip(*(stored_rows(entry, w, slice(0, w.shape[0])) for w in matrices), strict=True)
    for (key, (_, shape)), arrays in zip(layout(name, entry).items(), planes, strict=True):
        state[key] = array_as_tensor(np.stack(arrays).reshape(shape)).contiguous()
    if entry.format.is_plain and is_transposed:
        state[name] = state[name].mT.contiguous()
    return state


def keys_of(name: str, state: dict[str, Any]) -> list[str]:
    return [key for key in state if key == name or key.startswith(f"{name}:")]


def take_packed(name: str, state: dict[str, Any], k: int) -> StoredTensor | None:
    """Removes its arrays from the state. Keys that are no part of it stay."""
    keys = keys_of(name, state)
    stored = {key: constant(key, as_array(on_host(state[key]), key)) for key in keys}
    tensor = own_tensors(stored, k).get(name)
    for part in tensor.parts if tensor else ():
        del state[part.name]
    return tensor


def take_matrices(
    name: str, state: dict[str, Any], like: Weights, stack: Shape, is_transposed: bool
) -> list[Weights]:
    """Removes what `state_of` gave, or the original's floats, which are quantized."""
    has_record = name in state
    if name in state and not any(key.endswith(":elements") for key in keys_of(name, state)):
        value, format = state.pop(name), like.format
        if isinstance(value, Unrounded):
            value = value.floats
            format = PLAIN_FORMATS.get(value.dtype, "f32")
        floats = as_array(on_host(value), name)
        shape = *stack, *(like.shape[::-1] if is_transposed else like.shape)
        if floats.shape != shape:
            raise Error(f"{name} has shape {floats.shape}, not {shape}")
        originals = floats if stack else [floats]
        return [quantize(each.T if is_transposed else each, format) for each in originals]

    tensor = take_packed(name, state, like.shape[1])
    if tensor is None:
        raise Error(f"{name} has no record of its format: load it with tw.load, and assign it")
    if stack and tensor.shape is not None and tensor.shape[:-2] != stack:
        raise Error(f"{name} has shape {tensor.shape}, not {(*stack, *like.shape)}")
    matrices = [tensor.matrix(expert, name) for expert in (range(*stack) if stack else [None])]
    found = matrices[0]
    # The first release's states have no record. Their heads are rounded like any other layer.
    is_narrow_head = not has_record and like.format == "mxint8"
    if found.shape != like.shape or (found.format != like.format and not is_narrow_head):
        raise Error(f"{name} is {found.format} {found.shape}, not {like.format} {like.shape}")
    return matrices


def on_host(value: Any) -> Any:
    return value.detach().cpu() if isinstance(value, Tensor) and value.is_cuda else value
