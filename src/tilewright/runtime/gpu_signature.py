"""How a GPU kernel is called."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from tilewright.formats.dtypes import F32
from tilewright.formats.record import Format, Plane
from tilewright.formats.tiles import WORD, is_tiled
from tilewright.runtime.signature import INT64, Argument, Linear

ALIGNMENT = 16  # of every buffer, in bytes: the widest access of a thread
LARGEST_SIZE = 2**31 - 1


def gpu_arguments(spec: Linear) -> list[Argument]:
    arguments = [*_operand(spec.activations, "x", "m"), *_operand(spec.weights, "w", "n")]
    sizes = spec.size_arguments()
    if spec.is_grouped:  # runtime/gpu_groups.py makes the table
        sizes = [
            Argument("tile_table", INT64, "the rows and the expert of each row tile"),
            Argument("row_tiles", INT64, "rows of the table", is_buffer=False),
            *sizes[1:],
        ]
    return arguments + spec.result_arguments() + sizes


def expert_arguments(spec: Linear) -> list[Argument]:
    """Those of which each group has its own part."""
    bias = [each for each in spec.result_arguments() if each.name == "bias"]
    return _operand(spec.weights, "w", "n") + bias


def buffer_name(operand: str, plane: Plane) -> str:
    """The argument that holds this plane of "x" or "w"."""
    if plane.name == "elements":
        return operand
    return plane.buffer if operand == "w" else f"{operand}_{plane.buffer}"


def _operand(format: Format, operand: str, rows: str) -> list[Argument]:
    if is_tiled(format):
        arguments = [Argument(operand, WORD, "packed elements")]
    else:
        arguments = [Argument(operand, format.element, f"[{rows}, k], row-major")]
    for plane in format.block_planes:
        description = f"packed {plane.buffer.replace('_', ' ')}"
        arguments.append(Argument(buffer_name(operand, plane), plane.type, description))
    if format.row_factor is not None:
        arguments.append(Argument(buffer_name(operand, format.row_factor), F32, f"[{rows}]"))
    return arguments


class Axis(NamedTuple):
    size: int
    stride: int  # in bytes


@dataclass(frozen=True)
class TensorMap:
    """How TMA sees a buffer: as a dense matrix, of which it copies a box at a time."""

    buffer: str
    element_bytes: int
    shape: tuple[int, ...]  # rows and columns
    box: tuple[int, ...]
    swizzle: int  # in bytes, or 0
    outer_axes: tuple[Axis, ...] = ()  # which say where the matrix starts; `box` has them too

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
    return entry_launch(best_entry(manifest, m, sizes), sizes, multiprocessors)


def best_entry(
    manifest: Mapping[str, Any], rows: float, sizes: Mapping[str, int]
) -> Mapping[str, Any]:
    """The first variant for this many rows whose tensor maps can be built, or else the kernel."""
    variants = (each for each in manifest["variants"] if rows <= each["max_m"])
    usable = (v for v in variants if all(map.is_addressable for map in _tensor_maps(v, sizes)))
    return next(usable, manifest)


def entry_launch(
    entry: Mapping[str, Any], sizes: Mapping[str, int], multiprocessors: int = 1
) -> Launch:
    x, y, z = (prod(_count(factor, sizes) for factor in axis) for axis in entry["grid"])
    if "blocks_per_multiprocessor" in entry:
        x = min(x, entry["blocks_per_multiprocessor"] * multiprocessors)
    maps = _tensor_maps(entry, sizes)
    return Launch(entry["entry"], (x, y, z), (*entry["block"],), entry["shared_memory"], maps)


def _tensor_maps(entry: Mapping[str, Any], sizes: Mapping[str, int]) -> tuple[TensorMap, ...]:
    return tuple(
        TensorMap(
            each["buffer"],
            each["element_bytes"],
            tuple(_count(factor, sizes) for factor in each["shape"]),
            tuple(each["box"]),
            each["swizzle"],
            tuple(Axis(**axis) for axis in each.get("outer_axes", ())),
        )
        for each in entry.get("tensor_maps", ())
    )


def _count(factor: Mapping[str, Any], sizes: Mapping[str, int]) -> int:
    return int(-(-sizes[factor["size"]] // factor["tile"]) * factor.get("times", 1))
