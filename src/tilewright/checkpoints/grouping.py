"""From a checkpoint's arrays to its logical tensors.

Each array that may hold a matrix starts a group, which all that bears on that matrix then joins:
anything else in its layer, unless it is known to be harmless. The maker's layout must use up the
group. What is left over is the reason for a refusal.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from math import prod

import numpy as np

from tilewright.checkpoints import saved
from tilewright.checkpoints.config import Config
from tilewright.checkpoints.ggml import is_ggml_block
from tilewright.checkpoints.group import Group
from tilewright.checkpoints.makers import renamed
from tilewright.checkpoints.matching import find_planes
from tilewright.checkpoints.orientation import Neighbours, oriented
from tilewright.checkpoints.planes import BLOCK_FP8, OTHER_BLOCKS, as_tensor
from tilewright.checkpoints.tensors import (
    FLOAT_DTYPES,
    Stored,
    Tensor,
    Unsupported,
    constant,
    plain,
    refused,
)
from tilewright.errors import Error

# Arrays in a layer that leave its weight as it is, by what follows the layer's name.
_HARMLESS = re.compile(
    "|".join(
        [
            r"(.*[._])?bias(_scale|_zero_point)?",
            # How the maker's kernels would round activations, or the attention's cache.
            r"(input|output|act|activation|[qkv]|kv|prob)_(global_)?(scale|zero_point)(_2|_ub)?",
            r"qscale_act|scale_input|(weight_)?act_per_tensor_scale",
            r"(input|output)_quantizer\._?amax",
            # Further parameters of some routers, embeddings and heads of transformers.
            r"tid2eid|eoi_embedding|logit_scale|(additional_embedding|additional_fc|\w*norm)\.weight",
        ]
    )
)
# A matrix that is no layer's `weight` shares its prefix with unrelated ones, as `up` with `up_2`.
_SUGGESTIVE = re.compile(
    r"(scales?(_inv|_2|_weight)?|zeros|zero_point|biases|absmax|SCB|codebook|g_idx|comfy_quant"
    r"|rotation|smooth\w*|hadamard\w*|lora_\w+)$"
)


def logical_tensors(
    arrays: Mapping[str, Stored], read_config: Callable[[], Config], elsewhere: Iterable[str] = ()
) -> dict[str, Tensor]:
    """One bad tensor leaves the rest readable. The config is read only if it has a say.

    `elsewhere` names the arrays of the same model that lie in shards which were not given.
    """
    tensors = saved.own_tensors(arrays)
    ours = {part.name for tensor in tensors.values() for part in tensor.parts}
    config = cache(read_config)
    groups, alone = _grouped([each for each in arrays.values() if each.name not in ours], config)

    shapes = {name: stored.shape for name, stored in arrays.items()}
    shapes |= {name: group.unpacked_shape for name, group in groups.items()}
    shapes |= {name: tensor.shape for name, tensor in tensors.items() if tensor.shape}
    neighbours = Neighbours(shapes, config)

    others = {stored.name: plain(stored) for stored in alone}
    others |= {name: _tensor(group, neighbours) for name, group in groups.items()}
    for name in elsewhere:
        owner = _owner(constant(name, np.zeros(0)), groups)
        if owner and not others[owner.name].problem:
            error = Error(f"its {name!r} is in another shard: give their folder or index")
            others[owner.name] = refused(others[owner.name].parts, error)
    for name, tensor in others.items():
        if twin := tensors.get(name):
            twice = Error(f"it is stored twice, as {twin.parts[0]} and {tensor.parts[0]}")
            tensor = refused(twin.parts + tensor.parts, twice)
        tensors[name] = tensor
    saved.restore_refusals(tensors)

    places = {name: place for place, name in enumerate(arrays)}
    return dict(sorted(tensors.items(), key=lambda item: places[item[1].parts[0].name]))


def _grouped(
    arrays: list[Stored], config: Callable[[], Config]
) -> tuple[dict[str, Group], list[Stored]]:
    groups: dict[str, Group] = {}
    dtypes = {stored.name: stored.dtype for stored in arrays}
    for stored in arrays:
        if name := renamed(stored, dtypes):
            groups.setdefault(name, Group(name, stored, config))
    for stored in arrays:
        if _is_weight(stored.name) and _may_be_matrices(stored):
            groups.setdefault(stored.name, Group(stored.name, stored, config))
    starters = {group.elements.name for group in groups.values()}

    alone = []
    for stored in sorted(arrays, key=lambda stored: len(stored.name)):  # `up` before `up_scale`
        name, owner = stored.name, _owner(stored, groups)
        if owner and name in starters:
            owner.sublayers.append(stored)
        elif owner:
            owner.companions[name] = stored
        elif name not in starters and _may_be_matrices(stored):
            groups[name] = Group(name, stored, config)
        elif name not in starters:
            alone.append(stored)
    return groups, alone


def _may_be_matrices(stored: Stored) -> bool:
    if stored.dtype in FLOAT_DTYPES:
        return len(stored.shape) in (2, 3)
    return len(stored.shape) >= 2 or is_ggml_block(stored)


def _is_weight(name: str) -> bool:
    return name == "weight" or name.endswith(".weight")


def _owner(stored: Stored, groups: Mapping[str, Group]) -> Group | None:
    """The nearest matrix that this array bears on."""
    if (twin := groups.get(stored.name)) and twin.elements is not stored:
        return twin
    for name, rest, is_in_layer in _possible_owners(stored.name):
        group = groups.get(name)
        if group is None or group.elements is stored:
            continue
        if _HARMLESS.fullmatch(rest) and not _scales_each_input(stored, rest, group):
            return None
        if is_in_layer or _SUGGESTIVE.search(rest):
            return group
    return None


def _scales_each_input(stored: Stored, rest: str, group: Group) -> bool:
    """Under the name of a scale for rounding activations, one for each column may smooth them."""
    if rest not in ("input_scale", "act_scale", "activation_scale") or prod(stored.shape) < 2:
        return False
    if group.elements.dtype in ("I8", "I32"):  # whose shape does not give K
        return len(group.elements.shape) == 2
    return group.unpacked_shape[1:] == (prod(stored.shape),)


def _possible_owners(name: str) -> Iterator[tuple[str, str, bool]]:
    """Names of matrices, nearest first, with the rest of this name, and whether it is a layer's."""
    name = name.replace("._", ".")  # torchao hides its arrays as `layer._weight_scale`
    for separator in reversed([*re.finditer("[._]", name)]):
        start, rest = name[: separator.start()], name[separator.end() :]
        yield start, rest, _is_weight(start)
        if separator[0] == ".":
            yield f"{start}.weight", rest, True
    if "." not in name:
        yield "weight", name, False


def _tensor(group: Group, neighbours: Neighbours) -> Tensor:
    parts = (group.elements, *group.companions.values())
    try:
        planes = find_planes(group)
        group.config().check(group.name, group.elements.shape, planes.scales is not None)
        if not group.elements.is_gguf:  # whose matrices are all [N, K]
            planes = oriented(group.name, planes, neighbours)
        tensor = as_tensor(planes)
        if tensor.kind == BLOCK_FP8 and group.config().has_other_blocks:
            raise Unsupported(OTHER_BLOCKS, "the size of a block in its config")
        return replace(tensor, parts=parts)
    except Error as error:
        return refused(parts, error)
