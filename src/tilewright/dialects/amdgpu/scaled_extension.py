"""Widening small floats by block scales, which a lane may read from the other half of its wave."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from xdsl.dialects.builtin import I32, IntegerAttr, bf16, f16, f32, i32
from xdsl.ir import Attribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.amdgpu.checks import (
    E8M0,
    FP4,
    FP6,
    FP8,
    Lengths,
    check_type,
    check_value,
    one_of,
)
from tilewright.ir.types import element_of, shape_of, vector

_SOURCES: Lengths = {**dict.fromkeys(FP4 + FP8, (8,)), **dict.fromkeys(FP6, (16,))}
_RESULTS: Lengths = dict.fromkeys((f16, bf16, f32), (8, 16))


class ScaleChoice(NamedTuple):
    block_size: int
    first_lane: int
    first_byte: int


def _by_choice(rows: Mapping[tuple[int, int], Mapping[int, int]]) -> dict[ScaleChoice, int]:
    return {
        ScaleChoice(*row, byte): code for row, codes in rows.items() for byte, code in codes.items()
    }


# (block size, first lane): {first byte: the instruction's scaleSel}. The rest is reserved.
_FP4_AND_FP6_CODES = _by_choice(
    {
        (32, 0): {0: 0, 2: 2},
        (32, 16): {0: 4, 2: 6},
        (16, 0): {0: 1, 1: 3},
        (16, 16): {0: 5, 1: 7},
    }
)
_FP8_CODES = _by_choice(
    {
        (32, 0): {0: 0, 1: 2, 2: 4, 3: 6},
        (32, 16): {0: 8, 1: 10, 2: 12, 3: 14},
        (16, 0): {0: 1},
        (16, 16): {2: 13},
    }
)
SCALE_SEL: dict[Attribute, dict[ScaleChoice, int]] = {
    **dict.fromkeys(FP4 + FP6, _FP4_AND_FP6_CODES),
    **dict.fromkeys(FP8, _FP8_CODES),
}


def _old_spellings(element: Attribute) -> dict[ScaleChoice, ScaleChoice]:
    """Each choice that `scaled_ext_packed816` had, and how it is written now."""
    spellings = {}
    for now in SCALE_SEL[element]:
        old = now._replace(first_lane=now.first_lane // 16)  # it counted halves of the wave
        if element not in FP8 and now.first_byte:
            old = old._replace(first_byte=2)  # the second choice of byte, at either block size
        spellings[old] = now
    if element in FP8:
        del spellings[ScaleChoice(32, 1, 0)]  # scaleSel 8 came later
    return spellings


class ScaledExtensionOp(IRDLOperation):
    source = operand_def()
    scale = operand_def(vector(E8M0, 4))
    blockSize = prop_def(IntegerAttr[I32])
    firstScaleLane = prop_def(IntegerAttr[I32])
    firstScaleByte = prop_def(IntegerAttr[I32])
    res = result_def()
    traits = traits_def(Pure())

    @property
    def choice(self) -> ScaleChoice:
        attributes = self.blockSize, self.firstScaleLane, self.firstScaleByte
        return ScaleChoice(*(attribute.value.data for attribute in attributes))

    def verify_(self) -> None:
        source, result = self.source.type, self.res.type
        check_type("the source", source, _SOURCES)
        check_type("the result", result, _RESULTS)
        if len(shape_of(source)) != 1 or shape_of(source) != shape_of(result):
            raise VerifyException(f"expected 1-D vectors of one length, not {source} and {result}")
        check_value("blockSize", self.blockSize, (16, 32))

    def check_choice(self, legal: Collection[ScaleChoice]) -> None:
        size, lane, byte = self.choice
        if self.choice not in legal:
            pairs = [
                (each.first_lane, each.first_byte) for each in legal if each.block_size == size
            ]
            raise VerifyException(
                f"for {element_of(self.source.type)} in blocks of {size}, (firstScaleLane, "
                f"firstScaleByte) must be {one_of(pairs)}; {lane, byte} is reserved"
            )


@irdl_op_definition
class ScaledExtPackedMatrixOp(ScaledExtensionOp):
    """source × a byte of `scale`, as lane `firstScaleLane + this lane % 16` holds it.

    Lanes 0 to 15 take byte `firstScaleByte`. Lanes 16 to 31 take the byte two further on in blocks
    of 16; in blocks of 32, the next byte for fp4 and fp6, and the same one for fp8.
    """

    name = "amdgpu.scaled_ext_packed_matrix"

    assembly_format = (
        "attr-dict $source `scale` `(` $scale `)` `blockSize` `(` $blockSize `)` "
        "`firstScaleLane` `(` $firstScaleLane `)` `firstScaleByte` `(` $firstScaleByte `)` "
        "`:` type($source) `,` type($scale) `->` type($res)"
    )

    @property
    def scale_sel(self) -> int:
        return SCALE_SEL[element_of(self.source.type)][self.choice]

    def verify_(self) -> None:
        super().verify_()
        self.check_choice(SCALE_SEL[element_of(self.source.type)])


@irdl_op_definition
class ScaledExtPacked816Op(ScaledExtensionOp):
    """The spelling of `scaled_ext_packed_matrix` before MLIR 22, which no longer reads it.

    Reading one gives the new op, so nothing else needs to know both. Only an invalid one stays,
    for the verifier to refuse in the terms in which it was written.
    """

    name = "amdgpu.scaled_ext_packed816"

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        read = ScaledExtPackedMatrixOp.parse(parser)
        return cls.create(**_take_parts(read))

    @classmethod
    def create(cls, **parts: Any) -> Any:
        old = super().create(**parts)
        try:
            old.verify()
        except VerifyException:
            return old
        now = _old_spellings(element_of(old.source.type))[old.choice]
        old.firstScaleLane = IntegerAttr(now.first_lane, i32)
        old.firstScaleByte = IntegerAttr(now.first_byte, i32)
        return ScaledExtPackedMatrixOp.create(**_take_parts(old))

    def verify_(self) -> None:
        super().verify_()
        self.check_choice(_old_spellings(element_of(self.source.type)))


def _take_parts(op: ScaledExtensionOp) -> dict[str, Any]:
    """Destroy an op that is in no block, and give the arguments that `create` it again."""
    parts = {
        "operands": tuple(op.operands),
        "result_types": op.result_types,
        "properties": op.properties,
        "attributes": op.attributes,
        "location": op.location,
    }
    op.erase()
    return parts
