"""Packed weights in a state dict, under the names and in the layout of our files."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from tilewright.checkpoints.saved import entry_of, layout, own_tensors, record_array, stored_rows
from tilewright.checkpoints.tensors import Shape, constant
from tilewright.errors import Error
from tilewright.formats.arrays import as_array
from tilewright.formats.quantize import quantize
from tilewright.formats.torch_tensors import array_as_tensor
from tilewright.formats.weights import Weights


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


def matrices_in(
    name: str, state: dict[str, Any], like: Weights, stack: Shape, is_transposed: bool
) -> list[Weights]:
    """From what `state_of` gave, or from the original's floats, which are quantized."""
    arrays = {key: as_array(on_host(state[key]), key) for key in keys_of(name, state)}
    if list(arrays) == [name]:
        shape = *stack, *(like.shape[::-1] if is_transposed else like.shape)
        if arrays[name].shape != shape:
            raise Error(f"{name} has shape {arrays[name].shape}, not {shape}")
        floats = arrays[name] if stack else [arrays[name]]
        return [quantize(each.T if is_transposed else each, like.format) for each in floats]

    stored = {key: constant(key, array) for key, array in arrays.items()}
    tensor = own_tensors(stored, like.shape[1]).get(name)
    if tensor is None:
        raise Error(f"{name} has no record of its format: load it with tw.load, and assign it")
    if stack and tensor.shape is not None and tensor.shape[:-2] != stack:
        raise Error(f"{name} has shape {tensor.shape}, not {(*stack, *like.shape)}")
    matrices = [tensor.matrix(expert, name) for expert in (range(*stack) if stack else [None])]
    found = matrices[0]
    # The first release's states have no record. Their heads are rounded like any other layer.
    is_narrow_head = name not in arrays and like.format == "mxint8"
    if found.shape != like.shape or (found.format != like.format and not is_narrow_head):
        raise Error(f"{name} is {found.format} {found.shape}, not {like.format} {like.shape}")
    return matrices


def on_host(value: Any) -> Any:
    return value.detach().cpu() if isinstance(value, Tensor) and value.is_cuda else value
