"""`arm_sme` ops on allocated tiles as LLVM's SME intrinsics.

A tile in ZA is no LLVM value: each op names it by `tile_id`, and the ops keep their order.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from xdsl.dialects.builtin import IntegerAttr, bf16, f16, f32, f64
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.codegen import llvm_ir, memory
from tilewright.codegen.float_mode import SWITCHES
from tilewright.codegen.sme import abi
from tilewright.codegen.sme.scalable import with_scalable_vectors
from tilewright.codegen.symbols import Unsupported
from tilewright.codegen.writer import Backend, Handler, Part, Parts, Writer, i32, row_type
from tilewright.dialects import arm_sme
from tilewright.dialects.arm_sme import Extension, Layout
from tilewright.dialects.arm_sme.tile_types import overlapped, slice_of
from tilewright.ir import types
from tilewright.ir.layouts import has_unit_last_stride

_IN_ZA = [Part("ptr", "poison")]
_SIZE_LETTERS = {8: "b", 16: "h", 32: "w", 64: "d"}
_DIRECTIONS = {Layout.HORIZONTAL: "horiz", Layout.VERTICAL: "vert"}


def features(*, sme2: bool) -> str:
    """Without +sve, which Apple's chips lack. Only 64-bit products use the last two."""
    return f"{'+sme2' if sme2 else '+sme'},+sme-f64f64,+sme-i16i64"


def backend(*, sme2: bool, more: Mapping[str, Handler] = {}) -> Backend:
    """For kernels. `more` are further handlers for scalars and fixed vectors."""
    handlers = with_scalable_vectors({**llvm_ir.HANDLERS, **more}) | _HANDLERS
    for (widening, _), op in arm_sme.WIDENING_OPS.items():
        is_there = widening in arm_sme.widenings(sme2=sme2)
        handlers[op.name] = _widening_product if is_there else _needs_sme2
    floats: dict[Attribute, str] = {f16: "half", f32: "float", f64: "double"}
    return Backend(
        handlers,
        floats,
        is_kernel=True,
        definitions={"func.func": abi.define},
        switch_float_mode=SWITCHES["aarch64"],
    )


def _call(w: Writer, name: str, *arguments: Part, result: str = "void") -> Part:
    return w.call(result, f"llvm.aarch64.sme.{name}", arguments)


def _tile(op: Operation, key: str = "tile_id") -> Part:
    if not isinstance(number := op.attributes.get(key), IntegerAttr):
        raise Unsupported(op, "it has not been given a tile")
    return i32(number.value.data)


def _all_lanes(row: Attribute) -> Part:
    return Part(row_type(row, "i1"), "splat (i1 true)")


def _streaming_length(bits: int, w: Writer) -> Part:
    """How many elements of this size a vector holds. It works outside streaming mode too."""
    doubles = _call(w, "cntsd", result="i64")
    return w.compute(
        "i64", f"lshr exact {doubles}, 1" if bits == 128 else f"mul {doubles}, {64 // bits}"
    )


def _slice(w: Writer, type: Attribute, index: Part) -> Part:
    """LLVM 22 cannot encode a constant index. Indices wrap, so this adds the slice count."""
    wrapping = w.compute("i64", f"add {index}, {memory.length(w, type, 0).text}")
    return w.convert("trunc", wrapping, "i32")


def _zero(w: Writer, op: arm_sme.TileOp) -> Sequence[Parts]:
    """The instruction takes a bit for each of the eight 64-bit tiles."""
    _call(w, "zero", i32(overlapped(types.bits_of(op.tile_type), int(_tile(op).text)) & 0xFF))
    return [_IN_ZA]


def _move(w: Writer, verb: str, type: Attribute, layout: Layout, *arguments: Part) -> None:
    """Load or store a slice: the arguments are its mask, address, tile and index."""
    *others, index = arguments
    name = f"{verb}1{_SIZE_LETTERS[types.bits_of(type)]}.{_DIRECTIONS[layout]}"
    _call(w, name, *others, _slice(w, type, index))


def _access(verb: str, w: Writer, op: Any) -> Sequence[Parts]:
    if not has_unit_last_stride(op.base.type):
        raise Unsupported(op, "the memref's last dimension is not contiguous")
    if len(op.indices) > len(types.shape_of(op.base.type)):
        raise Unsupported(op, "there are more indices than dimensions")
    address, index = memory.address_of(w, op, op.base, op.indices), w.one(op.tile_slice_index)
    _move(w, verb, op.tile_type, op.layout.data, w.one(op.mask), address, _tile(op), index)
    return [_IN_ZA for _ in op.results]


def _read(w: Writer, type: Attribute, layout: Layout, tile: Part, index: Part) -> Part:
    (row,) = w.part_types(slice_of(type))
    arguments = Part(row, "poison"), _all_lanes(type), tile, _slice(w, type, index)
    return _call(w, f"read.{_DIRECTIONS[layout]}", *arguments, result=row)


def _write(w: Writer, row: Part, type: Attribute, layout: Layout, tile: Part, index: Part) -> None:
    index = _slice(w, type, index)
    _call(w, f"write.{_DIRECTIONS[layout]}", tile, index, _all_lanes(type), row)


def _extract(w: Writer, op: arm_sme.ExtractTileSliceOp) -> Sequence[Parts]:
    return [[_read(w, op.tile_type, op.layout.data, _tile(op), w.one(op.tile_slice_index))]]


def _insert(w: Writer, op: arm_sme.InsertTileSliceOp) -> Sequence[Parts]:
    index = w.one(op.tile_slice_index)
    _write(w, w.one(op.vector), op.tile_type, op.layout.data, _tile(op), index)
    return [_IN_ZA]


def _copy(w: Writer, op: arm_sme.CopyTileOp) -> Sequence[Parts]:
    """A source or result without a tile number is in memory, which is how calls pass tiles."""
    type, flat = op.tile_type, Layout.HORIZONTAL
    loads, stores = "source_tile_id" not in op.attributes, "tile_id" not in op.attributes
    array = w.scratch(memory.most_bytes(type)) if stores else w.one(op.tile)
    with w.loop(memory.length(w, type, 0)) as index:
        if loads or stores:
            tile = _tile(op, "tile_id" if loads else "source_tile_id")
            address = memory.row_address(w, array, type, index)
            _move(w, "ld" if loads else "st", type, flat, _all_lanes(type), address, tile, index)
        else:
            row = _read(w, type, flat, _tile(op, "source_tile_id"), index)
            _write(w, row, type, flat, _tile(op), index)
    return [[array] if stores else _IN_ZA]


def _product(w: Writer, op: Any, name: str) -> Sequence[Parts]:
    def factor(value: SSAValue) -> Part:
        part = w.one(value)
        is_bfloat = types.element_of(value.type) == bf16  # which is bits everywhere else
        return w.convert("bitcast", part, "<vscale x 8 x bfloat>") if is_bfloat else part

    if op.acc is None:
        _zero(w, op)
    masks = (w.one(m) if m else _all_lanes(op.lhs.type) for m in (op.lhs_mask, op.rhs_mask))
    _call(w, name, _tile(op), *masks, factor(op.lhs), factor(op.rhs))
    return [_IN_ZA]


def _outer_product(w: Writer, op: arm_sme.OuterProductOp) -> Sequence[Parts]:
    if (element := types.element_of(op.tile_type)) not in (f32, f64):
        raise Unsupported(op, f"SME has no outer product of {element} that does not widen")
    return _product(w, op, f"mop{op.kind.data[0]}")


def _widening_product(w: Writer, op: arm_sme.WideningProductOp) -> Sequence[Parts]:
    widening, name = op.WIDENING, f"mop{op.KIND[0]}"
    if widening.lhs is Extension.FLOAT:
        return _product(w, op, f"{name}.wide")
    return _product(w, op, f"{widening.prefix}{name}.{'za32' if widening.ways == 2 else 'wide'}")


def _needs_sme2(w: Writer, op: Operation) -> Sequence[Parts]:
    raise Unsupported(op, "its instruction needs the target sme2")


_HANDLERS: dict[str, Handler] = {
    "arm_sme.copy_tile": _copy,
    "arm_sme.extract_tile_slice": _extract,
    "arm_sme.get_tile": lambda w, op: [_IN_ZA],
    "arm_sme.insert_tile_slice": _insert,
    "arm_sme.load_tile_slice": partial(_access, "ld"),
    "arm_sme.outerproduct": _outer_product,
    "arm_sme.store_tile_slice": partial(_access, "st"),
    "arm_sme.streaming_vl": lambda w, op: [[_streaming_length(op.type_size.data.bits, w)]],
    "arm_sme.zero": _zero,
    "vector.vscale": lambda w, op: [[_streaming_length(128, w)]],
}
