"""Thread numbers, barriers and shuffles, for any GPU. A `Vendor` says what differs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from xdsl.ir import Operation

from tilewright.codegen.writer import Handler, Part, Parts, Writer, i32, i64
from tilewright.dialects import gpu
from tilewright.dialects.gpu.ids import GridIndexOp
from tilewright.ir import types

Triple: TypeAlias = tuple[int, ...]

_GRID_OPS = ("gpu.thread_id", "gpu.block_id", "gpu.block_dim", "gpu.grid_dim", "gpu.global_id")
_WAVE_OPS = ("gpu.lane_id", "gpu.subgroup_id", "gpu.subgroup_size", "gpu.num_subgroups")


@dataclass(frozen=True)
class Vendor:
    calling_convention: str
    lanes: int
    stack_space: int
    static_shared_bytes: int  # the most that one kernel can declare
    # (writer, "thread_id", "block_id", "block_dim" or "grid_dim", "x", "y" or "z") gives an i32.
    grid_number: Callable[[Writer, str, str], Part]
    lane_id: Callable[[Writer], Part]  # an i32
    barrier: Callable[[Writer], object]
    # (writer, word, lane, width), all i32, gives that lane's word. Lanes from `width` on may be
    # absent, and those that are there ask for their own word.
    read_lane: Callable[[Writer, Part, Part, Part], Part]
    # From the kernel, and its block's sizes if they are known.
    kernel_attributes: Callable[[Operation, Triple | None], str]


def thread_handlers(vendor: Vendor) -> dict[str, Handler]:
    return {
        **dict.fromkeys(_GRID_OPS, partial(_grid_index, vendor)),
        **dict.fromkeys(_WAVE_OPS, partial(_wave_index, vendor)),
        "gpu.barrier": partial(_barrier, vendor),
        "gpu.shuffle": partial(_shuffle, vendor),
    }


def known_sizes(op: Operation, level: str) -> Triple | None:
    """Of the "block" or the "grid" of the kernel that an op is, or is in."""
    owner: Operation | None = op
    while owner is not None and not isinstance(owner, gpu.FuncOp):
        owner = owner.parent_op()
    sizes: Any = owner and owner.properties.get(f"known_{level}_size")
    return None if sizes is None else tuple(sizes.get_values())


def _grid_number(vendor: Vendor, w: Writer, op: Operation, name: str, axis: str) -> Part:
    sizes = known_sizes(op, "block" if name in ("thread_id", "block_dim") else "grid")
    size = None if sizes is None else sizes["xyz".index(axis)]
    if size is not None and (size == 1 or name.endswith("_dim")):
        return i64(size if name.endswith("_dim") else 0)
    number = vendor.grid_number(w, name, axis)
    if size is not None:
        w.call("void", "llvm.assume", [w.compare("ult", number, i32(size))])
    return w.convert("zext", number, "i64")


def _multiply_add(w: Writer, a: Part, b: Part, c: Part) -> Part:
    product = w.compute("i64", f"mul nuw nsw {a}, {b.text}")
    return w.compute("i64", f"add nuw nsw {product}, {c.text}")


def _grid_index(vendor: Vendor, w: Writer, op: GridIndexOp) -> Sequence[Parts]:
    def number(name: str) -> Part:
        return _grid_number(vendor, w, op, name, str(op.dimension.data))

    if op.name == "gpu.global_id":
        return [[_multiply_add(w, *map(number, ("block_id", "block_dim", "thread_id")))]]
    return [[number(op.name.removeprefix("gpu."))]]


def _wave_index(vendor: Vendor, w: Writer, op: Operation) -> Sequence[Parts]:
    if op.name == "gpu.lane_id":
        return [[w.convert("zext", vendor.lane_id(w), "i64")]]
    if op.name == "gpu.subgroup_size":
        return [[i64(vendor.lanes)]]
    number, count = partial(_grid_number, vendor, w, op), i64(int(op.name == "gpu.num_subgroups"))
    for axis in "zyx":
        within = number("thread_id", axis) if op.name == "gpu.subgroup_id" else i64(0)
        count = _multiply_add(w, count, number("block_dim", axis), within)
    if op.name == "gpu.num_subgroups":
        count = w.compute("i64", f"add {count}, {vendor.lanes - 1}")
    return [[w.compute("i64", f"udiv {count}, {vendor.lanes}")]]


def _barrier(vendor: Vendor, w: Writer, op: Operation) -> Sequence[Parts]:
    vendor.barrier(w)
    return []


def _shuffle(vendor: Vendor, w: Writer, op: gpu.ShuffleOp) -> Sequence[Parts]:
    lane, source = vendor.lane_id(w), w.one(op.offset)
    step = {"xor": "xor", "up": "sub", "down": "add"}.get(op.mode.data)
    if step is not None:
        source = w.compute("i32", f"{step} {lane}, {source.text}")
    width = w.call("i32", "llvm.smax", [w.one(op.width), i32(0)])
    width = w.call("i32", "llvm.smin", [width, i32(vendor.lanes)])
    valid = w.compare("ult", w.call("i32", "llvm.umax", [lane, source]), width)
    source = w.select(valid, source, lane)

    value, bits = w.one(op.value), types.element_count(op.value.type) * types.bits_of(op.value.type)
    count = -(-bits // 32)
    padded = w.convert("zext", w.convert("bitcast", value, f"i{bits}"), f"i{32 * count}")
    words = w.convert("bitcast", padded, f"<{count} x i32>")
    for index in range(count):
        word = w.compute("i32", f"extractelement {words}, i32 {index}")
        moved = vendor.read_lane(w, word, source, width)
        words = w.compute(words.type, f"insertelement {words}, {moved}, i32 {index}")
    whole = w.convert("trunc", w.convert("bitcast", words, padded.type), f"i{bits}")
    return [[w.convert("bitcast", whole, value.type)], [valid]]
