"""From a checkpoint's tensors to a model's parameters, by transformers' own table of conversions.

A conversion renames, stacks, joins, splits or permutes float tensors. To convert packed matrices,
we run it on the numbers of their rows, as tensors [..., N, 1], and then move the rows to match.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor
from transformers import core_model_loading as core
from transformers.conversion_mapping import get_model_conversion_mapping

from tilewright.checkpoints.tensors import Shape

_ROW_OPS = (
    core.Chunk,
    core.Concatenate,
    core.Interleave,
    core.MergeModulelist,
    core.PermuteForRope,
    core.Split,
)


@dataclass
class Conversion:
    """`run` takes a tensor for each of `sources`, and gives parameters by name."""

    run: Callable[[Sequence[Tensor]], dict[str, Tensor]]
    sources: list[str] = field(default_factory=list)
    moves_rows: bool = True  # whether that is all it does to a matrix


def renaming(source: str, target: str) -> Conversion:
    return Conversion(lambda tensors: {target: tensors[0]}, [source])


def moves_rows(transform: Any) -> bool:
    return all(isinstance(op, _ROW_OPS) for op in getattr(transform, "operations", ()))


def row_numbers(shapes: Iterable[Shape]) -> list[Tensor]:
    """For matrices or stacks of these shapes. The count runs on from one to the next."""
    numbers, start = [], 0
    for *rows, _ in shapes:
        numbers.append(torch.arange(start, start + prod(rows)).reshape(*rows, 1))
        start += prod(rows)
    return numbers


def folder_conversions(model: Any, names: Iterable[str], exact: set[str]) -> list[Conversion]:
    """Names that the model has no place for are left out. Those in `exact` are never converted."""
    state, prefix = model.state_dict(), model.base_model_prefix
    transforms = get_model_conversion_mapping(model)
    renamings = [each for each in transforms if isinstance(each, core.WeightRenaming)]
    converters = [each for each in transforms if isinstance(each, core.WeightConverter)]
    by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}

    plain: list[Conversion] = []
    joint: dict[str, Conversion] = {}
    patterns: dict[str, list[str]] = {}
    for name in sorted(names, key=core.dot_natural_key):  # expert 2 comes before expert 10
        target, pattern = core.rename_source_key(name, renamings, converters, prefix, state)
        if name in state and (target not in state or name in exact):
            target, pattern = name, None
        if target in state and pattern is None:
            plain.append(renaming(name, target))
        elif target in state and pattern is not None:
            if target not in joint:
                converter, patterns[target] = by_pattern[pattern], []
                run = partial(_convert, model, converter, target, patterns[target])
                joint[target] = Conversion(run, [], moves_rows(converter))
            joint[target].sources.append(name)
            patterns[target].append(pattern)
    return [*plain, *joint.values()]


def _convert(
    model: Any, converter: Any, target: str, patterns: list[str], tensors: Sequence[Tensor]
) -> dict[str, Tensor]:
    converter = deepcopy(converter)  # it collects its inputs
    for pattern, tensor in zip(patterns, tensors, strict=True):
        converter.add_tensor(target, pattern, pattern, tensor)
    results = converter.convert(target, model=model, config=model.config)
    return {name: each[0] if isinstance(each, list) else each for name, each in results.items()}
