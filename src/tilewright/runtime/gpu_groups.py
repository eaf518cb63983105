"""How a grouped GPU kernel is called: with a table that has a row for each row tile of y.

A row holds the first row of y that its blocks write, the row after the last, and then where the
group's expert starts in each of `expert_arguments`, in elements.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tilewright.formats.dtypes import Array
from tilewright.runtime.gpu_signature import ALIGNMENT, Axis, Launch, best_entry, entry_launch
from tilewright.runtime.signature import INT64

# With these two axes, one tensor map reaches a matrix at any aligned address above its own.
# One would not do: a coordinate has 31 bits, which in steps of 16 bytes span only 32 GiB.
_FAR = 1 << 20
EXPERT_AXES = Axis(1 << 30, _FAR), Axis(_FAR // ALIGNMENT, ALIGNMENT)


def launch_for_groups(
    manifest: Mapping[str, Any],
    sizes: Sequence[int],
    offsets: Mapping[str, Sequence[int]],
    n: int,
    k: int,
    multiprocessors: int,
) -> tuple[Launch, Array]:
    """The best entry for the mean size of these groups, and its table. No group is empty."""
    whole, layout = {"m": sum(sizes), "n": n, "k": k}, manifest["groups"]
    entry = best_entry(manifest, whole["m"] / len(sizes), whole)
    height, rows = entry["tile_rows"], []
    for group, (start, stop) in enumerate(pairwise(accumulate(sizes, initial=0))):
        expert = [offsets[name][group] for name in layout["offsets"]]
        # A packed x can be read only from the top of one of its own tiles.
        tops = range(start - start % layout["row_multiple"], stop, height)
        rows += [[max(top, start), min(top + height, stop), *expert] for top in tops]
    launch = entry_launch(entry, whole | {"row_tiles": len(rows)}, multiprocessors)
    return launch, np.array(rows, INT64)


def joined(arrays: Sequence[Array]) -> tuple[Array, list[int]]:
    """One flat buffer that holds each array aligned, and the element at which each starts."""
    multiple = ALIGNMENT // arrays[0].itemsize
    *starts, size = accumulate((a.size + -a.size % multiple for a in arrays), initial=0)
    buffer = np.zeros(size, arrays[0].dtype)
    for array, start in zip(arrays, starts, strict=True):
        buffer[start : start + array.size] = array.reshape(-1)
    return buffer, starts
