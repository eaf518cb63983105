"""Finding the matrices that are stored [K, N], and turning them into [N, K].

No file records which it is. Only a few names are ever stored [K, N], and for those the shapes
around them or the model's config must tell.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from tilewright.checkpoints.config import Config
from tilewright.checkpoints.planes import Planes
from tilewright.checkpoints.tensors import (
    FLOAT_DTYPES,
    Shape,
    Unsupported,
    transposed,
)

# Flax's and Keras's dense layers, and OpenCLIP's and Gemma 3's projections.
_ALWAYS = re.compile(
    r"[./]kernel$|(^|\.)(visual\.proj|text_projection|mm_input_projection_weight)$"
)

# GPT-2's `Conv1D` layers. Other models give these names to `nn.Linear`.
_WIDENING = ("c_attn", "c_fc", "c_fc2")
_CONV1D_LAYERS = (*_WIDENING, "c_proj", "q_attn")
_CONV1D = re.compile(rf"(|.*\.)({'|'.join(_CONV1D_LAYERS)})\.weight", re.DOTALL)
_CONV1D_MODELS = {"gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp", "jais", "btlm"}

# Stacks of experts: those that widen the hidden state, and those that narrow it again.
_UP = ("gate_up_proj", "gate_and_up_projs", "gate_proj", "up_proj", "experts.fc1.weight")
_DOWN = ("down_proj", "down_projs", "experts.fc2.weight")
_STACK = re.compile(rf"(|.*?\.)({'|'.join(map(re.escape, _UP + _DOWN))})", re.DOTALL)
_TRANSPOSED_STACKS = {"gpt_oss", "llama4", "llama4_text", "aria", "ergo", "openai_privacy_filter"}


@dataclass(frozen=True)
class Neighbours:
    shapes: Mapping[str, Shape]  # of every tensor, as stored
    config: Callable[[], Config]


def deciding_prefix(name: str) -> str:
    """How the names start of all the arrays that have a say in how this tensor is read."""
    if found := _CONV1D.fullmatch(name) or _STACK.fullmatch(name):
        return found[1]
    layer, dot, leaf = name.rpartition(".")
    return layer + dot or re.split("[_:]", leaf)[0].removesuffix("weight")


def oriented(name: str, planes: Planes, neighbours: Neighbours) -> Planes:
    elements, scales = planes.elements, planes.scales
    if scales is None and elements.dtype not in FLOAT_DTYPES:  # which cannot be loaded anyway
        return planes
    has_blocks = scales is not None and scales.dtype not in FLOAT_DTYPES
    is_transposed = planes.is_transposed
    if is_transposed is None:
        is_transposed = next(_evidence(name, len(elements.shape), neighbours), None)
    if is_transposed is None and not has_blocks:  # blocks run along K
        raise Unsupported(
            "a matrix that may be [K, N]",
            f"{elements}. A config.json or the other shards would tell: give their folder",
        )
    if not is_transposed:
        return planes
    if has_blocks and planes.is_transposed is None:
        raise Unsupported("a matrix [K, N] with blocks along N", elements)
    k, n = elements.shape[-2:]
    # FBGEMM keeps one stack's scales as [E, N, 1], whatever the order of the elements.
    if scales and len(scales.shape) == len(elements.shape):
        is_by_rows = k != n and scales.shape[-2:] == (n, 1) and not has_blocks
        scales = scales if is_by_rows else transposed(scales)
    return replace(planes, elements=transposed(elements), scales=scales)


def _evidence(name: str, dimensions: int, neighbours: Neighbours) -> Iterator[bool]:
    """Whether it is [K, N], by each thing that tells. The surest comes first."""
    if dimensions == 2 and (found := _CONV1D.fullmatch(name)):
        yield from _of_conv1d(found[1], neighbours)
    elif dimensions == 3 and (found := _STACK.fullmatch(name)):
        yield from _of_stack(name, found[1], found[2] in _UP, neighbours)
    else:
        yield dimensions == 2 and bool(_ALWAYS.search(name))


def _of_conv1d(module: str, neighbours: Neighbours) -> Iterator[bool]:
    shapes = neighbours.shapes
    layers = {layer: shapes.get(f"{module}{layer}.weight", ()) for layer in _CONV1D_LAYERS}
    oblong = {layer: shape for layer, shape in layers.items() if len(set(shape)) == len(shape) == 2}
    for layer, (rows, columns) in oblong.items():
        if (bias := shapes.get(f"{module}{layer}.bias")) in ((rows,), (columns,)):
            yield bias == (columns,)
    for layer in _WIDENING:
        if layer in oblong:
            yield oblong[layer][0] < oblong[layer][1]
    if any(f"{module}{layer}.weight" in shapes for layer in ("q_proj", "c_fc_0", "w1")):
        yield False  # GPT-2 has no such layers
    if types := neighbours.config().model_types:
        yield bool(types & _CONV1D_MODELS)


def _of_stack(name: str, module: str, is_up: bool, neighbours: Neighbours) -> Iterator[bool]:
    shapes = neighbours.shapes
    ups, downs = ([shapes.get(module + leaf, ()) for leaf in leaves] for leaves in (_UP, _DOWN))
    for up in ups:
        for down in downs:
            # Fused with its gate, `up` has twice as many outputs as `down` has inputs.
            if len(up) == len(down) == 3 and up[1:] == (2 * down[2], down[1]):
                yield False
            if len(up) == len(down) == 3 and up[1:] == (down[2], 2 * down[1]):
                yield True
    _, rows, columns = shapes[name]
    config = neighbours.config()
    if rows != columns:
        if (bias := shapes.get(f"{name}_bias", ())[-1:]) in ((rows,), (columns,)):
            yield bias == (columns,)
        if config.hidden_size in (rows, columns):
            yield (config.hidden_size == rows) == is_up
    if config.model_types:
        yield bool(config.model_types & _TRANSPOSED_STACKS)
    if f"{module}up_proj" in shapes or f"{module}gate_proj" in shapes:
        yield False  # of the models with these stacks, only those named above are [E, K, N]
