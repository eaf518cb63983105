"""Conversions of one or two floats to and from the small floats that share a register."""

from typing import ClassVar

from xdsl.dialects import builtin
from xdsl.dialects.builtin import I32, IntegerAttr, VectorType, f32, i32
from xdsl.ir import Operation
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure

from tilewright.dialects.amdgpu.checks import FP4, FP8, SCALAR, Lengths, check_type, check_value
from tilewright.ir.types import verify_types

_ANY_FP8 = (*FP8, builtin.Float8E4M3FNUZType(), builtin.Float8E5M2FNUZType())
_WIDE = builtin.f32, builtin.f16, builtin.bf16
_INTO = "`into` ($existing^):(`undef`)?"
_TYPES = "`to` type($res) (`into` type($existing)^)?"


@irdl_op_definition
class ExtPackedFp8Op(IRDLOperation):
    """The element at `index`, or the pair of that number."""

    name = "amdgpu.ext_packed_fp8"

    source = operand_def()
    index = prop_def(IntegerAttr[I32])
    res = result_def()
    traits = traits_def(Pure())

    assembly_format = "attr-dict $source `[` $index `]` `:` type($source) `to` type($res)"

    def verify_(self) -> None:
        check_type("the source", self.source.type, dict.fromkeys(_ANY_FP8, (SCALAR, 1, 2, 3, 4)))
        check_type("the result", self.res.type, {f32: (SCALAR, 2)})
        check_value("the index", self.index, range(4))


@irdl_op_definition
class ScaledExtPackedOp(IRDLOperation):
    """The pair at `index`, times the scale's power of two."""

    name = "amdgpu.scaled_ext_packed"

    source = operand_def()
    scale = operand_def(f32)
    index = prop_def(IntegerAttr[I32])
    res = result_def()
    traits = traits_def(Pure())

    assembly_format = (
        "attr-dict $source `[` $index `]` `,` $scale `:` type($source) `to` type($res)"
    )

    def verify_(self) -> None:
        sources = dict.fromkeys(FP8, range(1, 5)) | dict.fromkeys(FP4, range(1, 9))
        check_type("the source", self.source.type, dict(sources.items()))
        check_type("the result", self.res.type, dict.fromkeys(_WIDE, (2,)))
        check_value("the index", self.index, range(8))


class PackingOp(IRDLOperation):
    """Its result is `existing`, or else undefined, but for the elements that it writes."""

    REGISTERS: ClassVar[Lengths] = dict.fromkeys(_ANY_FP8, (4,))
    PLACE: ClassVar[tuple[str, int]]  # the property that says where, and its number of values

    res = result_def(VectorType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        check_type("the result", self.res.type, self.REGISTERS)
        name, count = self.PLACE
        check_value(name, getattr(self, name), range(count))
        if (existing := getattr(self, "existing", None)) is not None:
            verify_types("the existing values", [existing.type], self.result_types)


@irdl_op_definition
class PackedTrunc2xFp8Op(PackingOp):
    name = "amdgpu.packed_trunc_2xfp8"
    PLACE: ClassVar = "wordIndex", 2

    sourceA = operand_def(f32)
    sourceB = opt_operand_def(f32)
    existing = opt_operand_def()
    wordIndex = prop_def(IntegerAttr[I32])

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    assembly_format = (
        f"attr-dict $sourceA `,` ($sourceB^):(`undef`)? {_INTO} `[` `word` $wordIndex `]`"
        f" `:` type($sourceA) {_TYPES}"
    )


@irdl_op_definition
class PackedScaledTruncOp(PackingOp):
    """Divides by the scale's power of two."""

    name = "amdgpu.packed_scaled_trunc"
    REGISTERS: ClassVar[Lengths] = {**dict.fromkeys(FP8, (4,)), **dict.fromkeys(FP4, (8,))}
    PLACE: ClassVar = "index", 8

    source = operand_def()
    scale = operand_def(f32)
    existing = opt_operand_def()
    index = prop_def(IntegerAttr[I32])

    assembly_format = (
        f"attr-dict $source {_INTO} `[` $index `]` `,` $scale `:` type($source) {_TYPES}"
    )

    def verify_(self) -> None:
        super().verify_()
        check_type("the source", self.source.type, dict.fromkeys(_WIDE, (1, 2)))


@irdl_op_definition
class PackedStochRoundFp8Op(PackingOp):
    name = "amdgpu.packed_stoch_round_fp8"
    PLACE: ClassVar = "storeIndex", 4

    source = operand_def(f32)
    noise = operand_def(i32)
    existing = opt_operand_def()
    storeIndex = prop_def(IntegerAttr[I32])

    assembly_format = (
        f"attr-dict $source `+` $noise {_INTO} `[` $storeIndex `]` `:` type($source) {_TYPES}"
    )


OPS: list[type[Operation]] = [
    ExtPackedFp8Op,
    PackedScaledTruncOp,
    PackedStochRoundFp8Op,
    PackedTrunc2xFp8Op,
    ScaledExtPackedOp,
]
