"""`linalg.pack` and `linalg.unpack` as a reshape and a transpose.

Between the two lies the *split* tensor, which has each tiled axis as a count of tiles and a tile.
"""

from typing import Any

from tilewright.builder import Builder, Index, Value
from tilewright.transforms.linalg import tensors
from tilewright.transforms.linalg.generics import copy, empty_of, generic, selecting
from tilewright.transforms.linalg.indices import product


def _split(b: Builder, op: Any, packed: Value) -> tuple[list[int], list[list[int]], list[Index]]:
    """For the split tensor's axes: the packed one's that each is, their groups and their sizes."""
    order, tiled = op.order(), [*op.tiles()]
    axes, groups = list[int](), []
    for axis in range(len(order)):
        own = [order.index(axis), *([len(order) + tiled.index(axis)] if axis in tiled else [])]
        groups.append([*range(len(axes), len(axes) + len(own))])
        axes += own
    sizes = b.sizes(packed)
    return axes, groups, [sizes[axis] for axis in axes]


def pack(b: Builder, op: Any) -> Value:
    source, dest = b.wrap(op.source), b.wrap(op.dest)
    axes, groups, sizes = _split(b, op, dest)
    whole = [product(sizes[axis] for axis in group) for group in groups]
    if op.padding is not None and tuple(whole) != source.shape:
        padded = copy(b, b.wrap(op.padding), empty_of(b, source.element, whole))
        source = tensors.insert_slice(b, source, padded, [0] * len(whole))
    if op.tiles():
        source = tensors.expand(b, source, groups, sizes)
    maps = selecting(len(axes), axes), selecting(len(axes), range(len(axes)))
    return generic(b, [source], dest, maps, lambda element, _: element)


def unpack(b: Builder, op: Any) -> Value:
    source, dest = b.wrap(op.source), b.wrap(op.dest)
    axes, groups, sizes = _split(b, op, source)
    maps = selecting(len(axes), range(len(axes))), selecting(len(axes), axes)
    whole = generic(b, [source], empty_of(b, source.element, sizes), maps, lambda each, _: each)
    if op.tiles():
        whole = tensors.collapse(b, whole, groups)
    if tuple(wanted := b.sizes(dest)) != whole.shape:
        whole = tensors.extract_slice(b, whole, [0] * len(wanted), wanted)
    return tensors.cast(b, whole, dest.type)
