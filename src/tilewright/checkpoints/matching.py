"""Matching a group of arrays to its maker, or naming the reason why none fits."""

import re

from tilewright.checkpoints.group import Group
from tilewright.checkpoints.makers import MAKERS, torchao_record
from tilewright.checkpoints.planes import Planes
from tilewright.checkpoints.tensors import (
    FLOAT_DTYPES,
    Unsupported,
    missing,
    retyped,
)
from tilewright.errors import Error

# What an array that we cannot apply is a sign of, by the end of its name.
_SIGNS = {
    re.compile(rf"(?:^|[._])(?:{pattern})$"): scheme
    for pattern, scheme in {
        "scale_packed": "Marlin's 2:4 layout",
        "absmax": "bitsandbytes 4-bit",
        "SCB": "bitsandbytes 8-bit",
        "biases": "MLX's affine mode",
        "W_q": "HQQ",
        r"weight\._data": "Quanto",
        "bitmask": "a sparse bitmask",
        "codebook": "a codebook",
        "pre_quant_scale|smooth.*|pre_scale": "smoothing of the input (AWQ, SmoothQuant)",
        r"(input|output)\.weight|rotation.*|hadamard.*": "a rotation at run time",
        "lora_.*": "a low-rank adapter",
    }.items()
}
# Makers that we don't know use these dtypes too. Only under these methods are scales surely lost.
_INTEGERS = ("I8", "I16", "I32", "I64", "U32")
_INTEGER_METHODS = ("gptq", "awq", "compressed-tensors")


def find_planes(group: Group) -> Planes:
    """Applies every array of the group, or else raises."""
    elements = group.elements
    if (twin := group.companions.get(group.name)) and twin.nbytes:
        raise Error(f"it is stored twice, as {elements} and {twin}")
    signs = [*group.companions.values(), *group.sublayers]
    signs += [elements] * (elements.name != group.name)
    for pattern, scheme in _SIGNS.items() if signs else ():
        for stored in signs:
            if pattern.search(stored.name):
                raise Unsupported(scheme, stored)

    if elements.is_gguf:
        planes = Planes(elements, global_scale=group.take("{layer}scale"))
    elif _is_unquantized(group):
        planes = Planes(elements)
    else:
        planes = _makers_planes(group)

    left = [stored for name, stored in group.companions.items() if name not in group.used]
    for stored in left + group.sublayers:
        if planes.scales is None and "scale" in stored.name.removeprefix(group.spell("{layer}")):
            # It may be codes that were widened, or weights that are yet to be rounded.
            raise Unsupported(f"a scale beside {elements.dtype} values", stored)
        raise Unsupported("an unknown array in its layer", stored)
    return planes


def _is_unquantized(group: Group) -> bool:
    elements = group.elements
    if elements.name != group.name:
        return False
    if elements.dtype in (*FLOAT_DTYPES, "F64", "F8_E8M0"):
        return True
    is_coded = elements.dtype.startswith(("F4", "F6", "F8")) or group.name.endswith(".weight")
    is_scale = group.name.endswith(("scale", "scales", "scale_inv", "_zero_point"))
    return is_scale or not (is_coded or group.companions)


def _makers_planes(group: Group) -> Planes:
    elements = group.elements
    if elements.name.endswith("_qdata"):
        torchao_record(group)  # which names the cause better than a dtype does
    makers = [
        maker
        for maker in MAKERS.values()
        if group.spell(maker.elements) == elements.name
        and elements.dtype in maker.dtypes
        and (maker.is_marked is None or maker.is_marked(group))
    ]
    maker = next((maker for maker in makers if group.has(maker.scales)), None)
    if not makers:
        raise Unsupported(f"the dtype {elements.dtype}", elements)
    if maker is None:
        lost = group.spell(makers[0].scales)
        if elements.dtype in _INTEGERS and group.config().method not in _INTEGER_METHODS:
            raise Unsupported(f"{elements.dtype} without scales", f"{elements}, with no {lost!r}")
        raise missing(lost)

    if len(elements.shape) < 2 or (elements.dtype == "F4" and elements.shape[-1] % 2):
        raise Error(f"{elements} does not hold matrices whose rows are whole bytes")
    if elements.dtype == "F4":  # whose shape counts elements
        elements = retyped(elements, "U8", elements.shape[-1] // 2)
    scales = group.need(maker.scales)
    planes = Planes(elements, scales, group.take(maker.global_scale), None, maker.is_transposed)
    planes = maker.convert(group, planes)
    is_applied = group.spell("{name}_zero_point") in group.used
    if not is_applied and (offsets := group.take("{name}_zero_point")) and not offsets.is_all_zero:
        raise Unsupported("this format with zero points", offsets)
    if maker.global_scale and scales.dtype == "F8_E4M3" and planes.global_scale is None:
        group.need(maker.global_scale)
    return planes
