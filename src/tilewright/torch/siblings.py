"""Layers that other engines join into one matrix, which has room for only one global scale.

vLLM applies the smallest of their scales to all of them, so we round them with one from the start.
"""

from collections.abc import Iterable

from torch import Tensor

from tilewright.formats.arrays import as_matrix
from tilewright.formats.quantize import largest_magnitude

# The usual names of children that read one input, in the order of their calls.
USUAL_SIBLINGS = (
    ("q_proj", "k_proj", "v_proj"),
    ("query", "key", "value"),
    ("wq", "wk", "wv"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
)
_JOINED = (
    *USUAL_SIBLINGS,
    ("q_a_proj", "kv_a_proj_with_mqa"),
    ("in_proj_qkv", "in_proj_z"),
    ("in_proj_b", "in_proj_a"),
)


def siblings(layer: str) -> list[str]:
    """The names of those that would be joined with this layer, and its own. Not all need exist."""
    holder, dot, leaf = layer.rpartition(".")
    return [holder + dot + each for each in next((n for n in _JOINED if leaf in n), [leaf])]


def shared_amax(matrices: Iterable[Tensor]) -> float:
    return max(largest_magnitude(as_matrix(each.cpu(), "a layer's weight")) for each in matrices)
