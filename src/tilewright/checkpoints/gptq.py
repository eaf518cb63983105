"""GPTQ and AWQ, whose arrays have the same names. Both store a matrix as [K, N].

      qweight        qzeros            scales
GPTQ  [K / 8, N]     [groups, N / 8]   [groups, N]     and perhaps g_idx [K]
AWQ   [K, N / 8]     [groups, N / 8]   [groups, N]
"""

from dataclasses import replace

import numpy as np

from tilewright.checkpoints.config import Config
from tilewright.checkpoints.group import Group
from tilewright.checkpoints.integers import (
    WORD_BITS,
    Codes,
    Integers,
    along_rows,
    down_columns,
    the_one,
    width_of,
    words_for,
)
from tilewright.checkpoints.planes import Planes
from tilewright.checkpoints.roles import Role, role_of
from tilewright.checkpoints.tensors import Stored, Unsupported, transposed
from tilewright.errors import Error
from tilewright.formats.dtypes import Array

_AWQ_PLACES = (0, 4, 1, 5, 2, 6, 3, 7)  # a word holds its even rows, then its odd ones


def is_awq(group: Group) -> bool:
    """Without a config, only AWQ has fewer words than scales in a row."""
    if method := group.config().method:
        return method == "awq"
    scales = group.companions.get(group.spell("{layer}scales"))
    return scales is not None and scales.shape[-1:] > group.elements.shape[-1:]


def awq(group: Group, planes: Planes) -> Planes:
    config, words = group.config(), planes.elements
    _layout(config, "AWQ", ("gemm",))
    scales, zeros, bits = _side_arrays(group, planes)
    k, n = words.shape[-2], scales.shape[-1]
    if bits != 4:
        raise Unsupported(f"AWQ in {bits} bits", words)
    if words.shape[-1] != words_for(n, bits):
        raise Error(f"its parts do not match: {words} is not AWQ's [K, N / 8] for {scales}")
    codes, zero_points = (down_columns(transposed(s), bits, n, _AWQ_PLACES) for s in (words, zeros))
    integers = Integers(codes, zero_points, group=_group_size(config, k, scales))
    return replace(planes, scales=transposed(scales), integers=integers)


def gptq(group: Group, planes: Planes) -> Planes:
    config, words = group.config(), planes.elements
    if config.method is None:
        raise Unsupported(
            "GPTQ without its config",
            f"{words}. Only config.json or quantize_config.json tells its two kinds of zero points "
            "apart: put it in the same folder",
        )
    layout = _layout(config, "GPTQ", ("gptq", "gptq_v2"))
    if role_of(group.name, 2) is Role.TABLE:  # whose groups run along the vocabulary
        raise Unsupported("a GPTQ embedding", words)
    scales, zeros, bits = _side_arrays(group, planes)
    (count, n), g_idx = words.shape[-2:], group.take("{layer}g_idx")
    if n != scales.shape[-1]:
        raise Error(
            f"its parts do not match: {words} is not GPTQ's [K × bits / 32, N] for {scales}"
        )
    k = count * WORD_BITS // bits
    if g_idx and g_idx.shape and words_for(g_idx.shape[-1], bits) == count:
        k = g_idx.shape[-1]  # the last word may be part empty
    is_static = True in config.values_of("static_groups")
    if config.values_of("desc_act") == [True] and not is_static and scales.shape[-2] > 1:
        group.need("{layer}g_idx")
    zero_points = down_columns(transposed(zeros), bits, n)
    zero_points = _checked(_of_v1(zero_points, config) if layout == "gptq" else zero_points, config)
    codes = along_rows(transposed(words), bits, k)
    integers = Integers(codes, zero_points, _group_size(config, k, scales))
    return replace(planes, scales=transposed(scales), integers=integers, g_idx=g_idx)


def _layout(config: Config, maker: str, known: tuple[str, ...]) -> str:
    """A config that names none is older than the choice, and so means the first."""
    if config.method not in (None, maker.lower()):
        raise Unsupported(f"the method {config.method}", "quant_method in its config")
    named = set()
    for section in config.sections:
        if section.get("adapter"):
            raise Unsupported("a low-rank adapter", "adapter in its config")
        keys = (key for key in ("checkpoint_format", "format", "version") if section.get(key))
        named |= {str(section[key]).lower() for key in keys}
        named |= {"marlin"} if section.get("is_marlin_format") else set()
        named |= {"llm-awq"} if section.get("backend") == "llm-awq" else set()
    for layout in sorted(named.difference(known)):
        raise Unsupported(f"{maker}'s {layout} layout", "its config")
    if len(named) > 1:
        raise Error(
            f"its config names both {' and '.join(sorted(named))}, whose zero points differ"
        )
    return named.pop() if named else known[0]


def _side_arrays(group: Group, planes: Planes) -> tuple[Stored, Stored, int]:
    """The scales, the zero points, and the bits of a code."""
    words, scales = planes.elements, planes.scales
    assert scales is not None
    if words.dtype != "I32":
        raise Unsupported(f"packing into {words.dtype}", words)
    zeros = group.need("{layer}qzeros")
    if len(scales.shape) != len(words.shape) or scales.shape[:-2] != words.shape[:-2]:
        raise Error(f"its scales do not match: {scales} is not [groups, N] for {words}")
    if zeros.dtype != "I32" or zeros.shape[:-1] != scales.shape[:-1]:
        raise Error(f"its zero points do not match: {zeros} is not one for each of {scales}")
    stated = group.config().numbers_of("bits", "w_bit", "wbits")
    return scales, zeros, width_of(zeros, scales.shape[-1], stated)


def _group_size(config: Config, k: int, scales: Stored) -> int | None:
    """The last group may be short, so only the config tells. It may list sizes for some layers."""
    groups = scales.shape[-2]
    stated = config.numbers_of("group_size", "q_group_size")
    if not stated or (groups == 1 and not all(0 < size < k for size in stated)):  # -1 is a row
        return None
    fitting = (size for size in stated if 0 < size < k and -(-k // size) == groups)
    return the_one("group size", fitting, stated, f"{k} columns the groups of {scales}")


def _of_v1(stored: Codes, config: Config) -> Codes:
    """The first version stores each zero point less one.

    GPTQModel subtracts from whole words, so a zero point of 0 borrows from the next. AutoGPTQ reads
    each field on its own.
    """
    mask = (1 << stored.bits) - 1
    ones = np.int32(((1 << WORD_BITS) - 1) // mask)
    if "gptqmodel:" in str(config.values_of("quantizer")):
        return replace(stored, unpack=lambda words, some: stored.unpack(words + ones, some))
    return replace(stored, unpack=lambda words, some: (stored.unpack(words, some) + 1) & mask)


def _checked(zero_points: Codes, config: Config) -> Codes:
    """Some downloads name the wrong version, which would put every weight off by one step."""
    if config.values_of("sym") != [True]:
        return zero_points
    middle = 1 << zero_points.bits - 1

    def unpack(words: Array, some: slice) -> Array:
        found = zero_points.unpack(words, some)
        if found.size and found.min() == found.max() in (middle - 1, middle + 1):
            raise Error(
                f"its config says sym, but its zero points are all {found.max()} and not {middle}: "
                "its checkpoint_format names the wrong one of gptq and gptq_v2"
            )
        return found

    return replace(zero_points, unpack=unpack)
