"""Scale packing for `amdgpu.scaled_mfma`, one of the rewrites of `-canonicalize`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TypeAlias

from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, VectorType, i32, i64
from xdsl.ir import SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects.amdgpu import SCALES_PER_REGISTER, ScaledMfmaOp
from tilewright.dialects.arith import constant_int
from tilewright.dialects.vector import ExtractOp, InsertOp, is_scalable
from tilewright.ir import types
from tilewright.transforms.rewrite import UNRELATED, Declined, Rewrite

# Four inserts fill a register. Without a limit, many users of a long chain take quadratic time.
_MAX_INSERTS = 16


@dataclass(frozen=True)
class Element:
    vector: SSAValue
    index: int  # in row-major order


# For "A", "B" or both: the element of a larger vector that its scale is a copy of.
Origins: TypeAlias = dict[str, Element]


class PackScales(Rewrite[ScaledMfmaOp, Origins]):
    """Feed a scaled MFMA four scales at once, and select one by index.

        %s = vector.extract %scales[6]           %v = vector.extract_strided_slice %scales [4:8]
        %v = vector.insert %s, %zero[0]     ->   amdgpu.scaled_mfma (%v[2] * ...
        amdgpu.scaled_mfma (%v[0] * ...

    A and B are packed independently. It is legal when the selected scale is known to be one
    particular element of the source, and the source can fill a register:

    - a `vector.insert` of a scalar writes the selected byte, and any later insert writes another;
    - that scalar is the result of a `vector.extract`;
    - all these positions are constants inside their vectors, so neither dynamic nor poison;
    - the source has a fixed size of at least four elements, of any rank.

    The op reads no other byte, so their values are free to change. The result is no insert of the
    selected byte, so it never matches again.
    """

    roots = (ScaledMfmaOp,)

    def match(self, op: ScaledMfmaOp) -> Origins | Declined:
        origins, reasons = {}, []
        for side, scales, index in (
            ("A", op.scalesA, op.scalesIdxA),
            ("B", op.scalesB, op.scalesIdxB),
        ):
            origin = _origin(Element(scales, index.value.data))
            if isinstance(origin, Element):
                origins[side] = origin
            elif origin != UNRELATED:
                reasons.append(f"the scale of {side} is not packed: {origin.reason}")
        return origins or Declined("; ".join(reasons))

    def rewrite(self, op: ScaledMfmaOp, match: Origins, b: Builder) -> Sequence[Value]:
        scales, properties = {"A": op.scalesA, "B": op.scalesB}, dict(op.properties)
        for side, origin in match.items():
            packed = _in_register(origin, b)
            scales[side] = packed.vector
            properties[f"scalesIdx{side}"] = IntegerAttr(packed.index, i32)
        operands = [op.sourceA, op.sourceB, op.destC, scales["A"], scales["B"]]
        new = b.op(op.name, [*map(b.wrap, operands)], op.result_types, properties)
        new.attributes.update(op.attributes)
        return [b.wrap(new.results[0])]


def _origin(selected: Element) -> Element | Declined:
    if not isinstance(selected.vector.type, VectorType):
        extracted = isinstance(selected.vector.owner, ExtractOp)
        return Declined("it is passed as a scalar") if extracted else UNRELATED
    scalar = _inserted_at(selected)
    if isinstance(scalar, Declined):
        return scalar
    extract = scalar.owner
    if not isinstance(extract, ExtractOp):
        return Declined("it is not extracted from a vector")
    source = extract.vector
    if is_scalable(source.type):
        return Declined("its source is a scalable vector")
    if types.element_count(source.type) < SCALES_PER_REGISTER:
        return Declined(f"its source has fewer than {SCALES_PER_REGISTER} elements")
    index = _index(extract, source)
    if isinstance(index, Declined):
        return index
    origin = Element(source, index)
    if types.element_count(source.type) == SCALES_PER_REGISTER and not isinstance(
        _inserted_at(origin), Declined
    ):
        # The source would become the operand and match again. Folding the extract skips that step.
        return Declined("it is extracted from where it was just inserted")
    return origin


def _inserted_at(element: Element) -> SSAValue | Declined:
    """The scalar that a chain of inserts leaves in this element."""
    vector = element.vector
    if not isinstance(vector.owner, InsertOp):
        return UNRELATED
    for _ in range(_MAX_INSERTS):
        insert = vector.owner
        if not isinstance(insert, InsertOp):
            return Declined(f"no insert writes the selected byte, {element.index}")
        if isinstance(insert.source.type, VectorType):
            return Declined("a vector is inserted, not one scale")
        index = _index(insert, vector)
        if isinstance(index, Declined):
            return index
        if index == element.index:
            return insert.source
        vector = insert.dest
    return Declined(f"none of the last {_MAX_INSERTS} inserts writes the selected byte")


def _index(op: ExtractOp | InsertOp, vector: SSAValue) -> int | Declined:
    """The row-major index of a scalar. An extract may leave out a last dimension of size 1."""
    index = 0
    for size, at in zip_longest(types.shape_of(vector.type), op.get_mixed_position(), fillvalue=0):
        position = at if isinstance(at, int) else constant_int(at)
        if position is None:
            return Declined(f"the position of a {op.name} is dynamic")
        if not 0 <= position < size:
            return Declined(f"the position of a {op.name} gives poison")
        index = index * size + position
    return index


def _in_register(element: Element, b: Builder) -> Element:
    """The same element, in its aligned group of four. A short last group overlaps the previous."""
    vector, length = b.wrap(element.vector), types.element_count(element.vector.type)
    start = min(element.index - element.index % SCALES_PER_REGISTER, length - SCALES_PER_REGISTER)
    if vector.shape != (length,):
        vector = b.value("vector.shape_cast", [vector], types.vector(vector.element, length))
    if length != SCALES_PER_REGISTER:
        vector = b.value(
            "vector.extract_strided_slice",
            [vector],
            types.vector(vector.element, SCALES_PER_REGISTER),
            offsets=ArrayAttr([IntegerAttr(start, i64)]),
            sizes=ArrayAttr([IntegerAttr(SCALES_PER_REGISTER, i64)]),
            strides=ArrayAttr([IntegerAttr(1, i64)]),
        )
    return Element(vector.ssa, element.index - start)
