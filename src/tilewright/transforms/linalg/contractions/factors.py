"""The formats that hold a contraction's factor without changing it."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import Float8E8M0FNUType, bf16, f32
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
)

from tilewright.formats.catalog import FORMATS, MX_FORMATS
from tilewright.formats.record import Format
from tilewright.ir import types
from tilewright.transforms.linalg.contractions.expressions import (
    Node,
    indices_in,
    loops_in,
    name_of,
    operands_of,
)
from tilewright.transforms.linalg.sizes import Size

_BLOCK = MX_FORMATS["mxfp4"].block
_POWER_OF_TWO = Float8E8M0FNUType()
_MX = {types.from_dtype(f.element): f for f in MX_FORMATS.values() if not f.has_integer_elements}
_UNSCALED = {
    types.from_dtype(FORMATS[name].element): FORMATS[name]
    for name in ("f32", "f16", "bf16", "fp8_e4m3", "fp8_e5m2")
}
_WIDE = [FORMATS[name] for name in ("bf16", "f16", "f32")]
_EXTENSIONS = {"arith.extf", "arith.extsi", "arith.extui", "arith.sitofp", "arith.uitofp"}


@dataclass(frozen=True)
class Factor:
    formats: Sequence[Format]  # the best first
    value: Node  # for a format without block scales, and still to be converted to it
    is_unsigned: bool = False
    elements: Node | None = None  # for an MX format
    scales: Node | None = None

    @property
    def name(self) -> str:
        return self.formats[0].name if self.formats else str(self.value.type)


def decodes(node: Node) -> bool:
    """Whether a kernel may do this op's work as it reads a factor."""
    return name_of(node) in _EXTENSIONS or _scaled(node) is not None


def factor_of(node: Node, depth: Sequence[tuple[int, Size]]) -> Factor:
    """`depth` is the loops that make up K, each with its size."""
    if types.is_integer(node.type):
        return _integers(node)
    node = _unextended(node)
    if (parts := _scaled(node)) is not None and _is_in_blocks(parts[1], depth):
        formats = [_MX[parts[0].type], FORMATS["bf16"], FORMATS["f32"]]
        return Factor(formats, node, elements=parts[0], scales=parts[1])
    if name_of(node) in ("arith.sitofp", "arith.uitofp"):
        is_unsigned = name_of(node) == "arith.uitofp"
        if _integers(operands_of(node)[0], is_unsigned).formats:
            return Factor(_WIDE, node)
    own = [_UNSCALED[node.type]] if node.type in _UNSCALED else []
    wider = _WIDE if node.type in _MX else _WIDE[2:] if own and node.type != f32 else []
    return Factor(own + wider, node)


def _unextended(node: Node) -> Node:
    """Through each `extf` that is exact. E8M0 has a range that f16 lacks."""
    while name_of(node) == "arith.extf" and operands_of(node)[0].type in (*_UNSCALED, *_MX):
        node = operands_of(node)[0]
    return node


def _integers(node: Node, is_unsigned: bool = False) -> Factor:
    while name_of(node) == "arith.extui" or (name_of(node) == "arith.extsi" and not is_unsigned):
        is_unsigned, node = name_of(node) == "arith.extui", operands_of(node)[0]
    bits = types.bits_of(node.type)
    names = ["i8"] * (bits + is_unsigned <= 8) + ["u8"] * (is_unsigned and bits <= 8)
    return Factor([FORMATS[name] for name in names], node, is_unsigned)


def _scaled(node: Node) -> tuple[Node, Node] | None:
    """An MX element and its scale. In f16 their product could overflow, and must."""
    operands = operands_of(node)
    if node.type not in (f32, bf16):
        return None
    if name_of(node) == "arith.mulf" and all(name_of(each) == "arith.extf" for each in operands):
        narrow = (operands_of(each)[0] for each in operands)
        operands = tuple(sorted(narrow, key=lambda each: each.type == _POWER_OF_TWO))
    elif name_of(node) != "arith.scaling_extf":
        return None
    elements, scales = _unextended(operands[0]), operands[1]
    return (elements, scales) if elements.type in _MX and scales.type == _POWER_OF_TWO else None


def _is_in_blocks(scales: Node, depth: Sequence[tuple[int, Size]]) -> bool:
    """Whether the scales stay the same within each block of K."""
    used = loops_in(scales)
    *outer, (loop, size) = depth
    is_whole = not (used - {loop}) & {each for each, _ in outer} and not (outer and loop in used)
    is_whole = is_whole or (isinstance(size, int) and size % _BLOCK == 0)
    return is_whole and all(_is_by_block(index, loop) for index in indices_in(scales))


def _is_by_block(index: AffineExpr, loop: int) -> bool:
    if not isinstance(index, AffineBinaryOpExpr):
        return index != AffineDimExpr(loop)
    if index.kind is AffineBinaryOpKind.FloorDiv and index.lhs == AffineDimExpr(loop):
        return isinstance(index.rhs, AffineConstantExpr) and index.rhs.value % _BLOCK == 0
    return _is_by_block(index.lhs, loop) and _is_by_block(index.rhs, loop)
