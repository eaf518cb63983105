"""How a GPU kernel is called."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

from tilewright.formats.dtypes import F32
from tilewright.formats.record import Format
from tilewright.formats.tiles import WORD
from tilewright.runtime.signature import Argument, Linear

ALIGNMENT = 16  # of every buffer, in bytes: the widest access of a thread
LARGEST_SIZE = 2**31 - 1

# The arguments that hold an operand's elements, its block scales and its row scales.
X_NAMES = "x", "x_block_scales", "x_row_scales"
W_NAMES = "w", "block_scales", "row_scales"


def gpu_arguments(spec: Linear) -> list[Argument]:
    arguments = [*_operand(spec.activations, X_NAMES, "m"), *_operand(spec.weights, W_NAMES, "n")]
    return arguments + spec.result_arguments() + spec.size_arguments()


def _operand(format: Format, names: tuple[str, str, str], rows: str) -> list[Argument]:
    elements, block_scales, row_scales = names
    scales = [] if format.row_factor is None else [Argument(row_scales, F32, f"[{rows}]")]
    if format.block_planes:
        return [
            Argument(elements, WORD, "packed elements"),
            Argument(block_scales, format.planes["scales"].type, "packed block scales"),
            *scales,
        ]
    return [Argument(elements, format.element, f"[{rows}, k], row-major"), *scales]


@dataclass(frozen=True)
class TensorMap:
    """How TMA sees a buffer: as a dense matrix, of which it copies a box at a time."""

    buffer: str
    element_bytes: int
    shape: tuple[int, ...]  # rows and columns
    box: tuple[int, ...]
    swizzle: int  # in bytes, or 0

    @property
    def is_addressable(self) -> bool:
        is_aligned = self.shape[1] * self.element_bytes % ALIGNMENT == 0
        return is_aligned and all(0 < size <= LARGEST_SIZE for size in self.shape)


@dataclass(frozen=True)
class Launch:
    entry: str
    grid: tuple[int, ...]  # nothing is to be launched if it holds a 0
    block: tuple[int, ...]
    shared_memory: int  # dynamic, in bytes
    tensor_maps: tuple[TensorMap, ...] = ()  # passed after the other arguments


def launch_for(
    manifest: Mapping[str, Any], m: int, n: int, k: int, *, multiprocessors: int = 1
) -> Launch:
    """The best of a manifest's entries for these sizes."""
    sizes = {"m": m, "n": n, "k": k}

    def count(factor: Mapping[str, Any]) -> int:
        return int(-(-sizes[factor["size"]] // factor["tile"]) * factor.get("times", 1))

    def launch(entry: Mapping[str, Any]) -> Launch:
        x, y, z = (prod(map(count, axis)) for axis in entry["grid"])
        if "blocks_per_multiprocessor" in entry:
            x = min(x, entry["blocks_per_multiprocessor"] * multiprocessors)
        maps = tuple(
            TensorMap(**each | {"shape": (*map(count, each["shape"]),), "box": (*each["box"],)})
            for each in entry.get("tensor_maps", ())
        )
        return Launch(entry["entry"], (x, y, z), (*entry["block"],), entry["shared_memory"], maps)

    variants = (launch(each) for each in manifest["variants"] if m <= each["max_m"])
    usable = (each for each in variants if all(map.is_addressable for map in each.tensor_maps))
    return next(usable, None) or launch(manifest)
