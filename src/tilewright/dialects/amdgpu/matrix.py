"""Ops in which a wave computes destD = sourceA × sourceB + destC, each lane holding a part."""

from enum import auto
from typing import ClassVar

from xdsl.dialects import builtin
from xdsl.dialects.builtin import (
    I32,
    IntegerAttr,
    IntegerType,
    Signedness,
    UnitAttr,
    bf16,
    f16,
    f32,
    f64,
    i8,
    i32,
    i64,
)
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import SpacedOpaqueSyntaxAttribute
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    ParsePropInAttrDict,
    VarConstraint,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.irdl.declarative_assembly_format import (
    AttributeVariable,
    CustomDirective,
    ParsingState,
    PrintingState,
    irdl_custom_directive,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from tilewright.dialects.amdgpu.checks import (
    E8M0,
    FP4,
    FP6,
    FP8,
    SCALAR,
    Lengths,
    check_type,
    check_value,
)
from tilewright.ir.types import bits_of, element_count, element_of, is_integer

MFMA_LANES = 64
SCALES_PER_REGISTER = 4

_FP8_FNUZ = (builtin.Float8E4M3FNUZType(), builtin.Float8E5M2FNUZType())
_ZERO, _ONE = IntegerAttr(0, i32), IntegerAttr(1, i32)


class Permutation(StrEnum):
    """How the lanes of B are rearranged, in the order of the hardware's `blgp` codes."""

    NONE = auto()
    BCAST_FIRST_32 = auto()
    BCAST_SECOND_32 = auto()
    ROTATE_16_RIGHT = auto()
    BCAST_FIRST_16 = auto()
    BCAST_SECOND_16 = auto()
    BCAST_THIRD_16 = auto()
    BCAST_FOURTH_16 = auto()


@irdl_attr_definition
class PermutationAttr(EnumAttribute[Permutation], SpacedOpaqueSyntaxAttribute):
    name = "amdgpu.mfma_perm_b"


@irdl_custom_directive
class Sizes(CustomDirective):
    """Three integer properties, written `16x16x128`."""

    m: AttributeVariable
    n: AttributeVariable
    k: AttributeVariable

    def parse(self, parser: Parser, state: ParsingState) -> None:
        start = parser.pos
        sizes = parser.parse_dimension_list()
        if len(sizes) != 3 or not all(0 <= size < 2**31 for size in sizes):
            parser.raise_error("expected three sizes MxNxK, such as 16x16x32", start)
        for variable, size in zip((self.m, self.n, self.k), sizes, strict=True):
            variable.set(state, IntegerAttr(size, i32))

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        assert isinstance(op, MatrixOp)
        state.print_whitespace(printer)
        printer.print_string("x".join(map(str, op.shape)))


@irdl_custom_directive
class Keyword(CustomDirective):
    """A permutation, which is written even when it is the default."""

    value: AttributeVariable

    def parse(self, parser: Parser, state: ParsingState) -> None:
        self.value.set(state, PermutationAttr(parser.parse_str_enum(Permutation)))

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        assert isinstance(op, MfmaOp)
        state.print_whitespace(printer)
        printer.print_string(op.blgp.data)


class MatrixOp(IRDLOperation):
    T: ClassVar = VarConstraint("T", AnyAttr())
    ROWS: ClassVar[tuple[int, ...]]  # the values that m, and n, may take
    DEPTHS: ClassVar[tuple[int, ...]]  # and those for k
    SOURCES: ClassVar[Lengths]
    ACCUMULATORS: ClassVar[Lengths]

    m = prop_def(IntegerAttr[I32])
    n = prop_def(IntegerAttr[I32])
    k = prop_def(IntegerAttr[I32])
    destD = result_def(T)
    traits = traits_def(Pure())

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.m.value.data, self.n.value.data, self.k.value.data

    def verify_(self) -> None:
        check_value("m", self.m, self.ROWS)
        check_value("n", self.n, self.ROWS)
        check_value("k", self.k, self.DEPTHS)
        a, b, c, *_ = self.operand_types
        check_type("A", a, self.SOURCES)
        check_type("B", b, self.SOURCES)
        check_type("the accumulator", c, self.ACCUMULATORS)
        if element_count(a) != element_count(b):
            raise VerifyException(f"A and B differ in length: {a} and {b}")


@irdl_op_definition
class MfmaOp(MatrixOp):
    """`blocks` independent products on a wave of 64 lanes. A source i32 or i64 is a pack of i8."""

    name = "amdgpu.mfma"
    ROWS: ClassVar = (4, 16, 32)
    DEPTHS: ClassVar = (1, 2, 4, 8, 16, 32, 64, 128)
    SOURCES: ClassVar[Lengths] = {
        **dict.fromkeys((f64, i64, i32), (SCALAR,)),
        f32: (SCALAR, 2),
        f16: (4, 8),
        bf16: (2, 4, 8),
        i8: (4, 8, 16),
        **dict.fromkeys(_FP8_FNUZ, (8,)),
        **dict.fromkeys(FP8, (8, 32)),
        **dict.fromkeys(FP6 + FP4, (32,)),
    }
    ACCUMULATORS: ClassVar[Lengths] = {f64: (SCALAR, 4), f32: (4, 16, 32), i32: (4, 16, 32)}

    sourceA = operand_def()
    sourceB = operand_def()
    destC = operand_def(MatrixOp.T)
    blocks = prop_def(IntegerAttr[I32], default_value=_ONE)
    cbsz = prop_def(IntegerAttr[I32], default_value=_ZERO)
    abid = prop_def(IntegerAttr[I32], default_value=_ZERO)
    blgp = prop_def(PermutationAttr, default_value=PermutationAttr(Permutation.NONE))
    reducePrecision = opt_prop_def(UnitAttr)
    negateA = opt_prop_def(UnitAttr)
    negateB = opt_prop_def(UnitAttr)
    negateC = opt_prop_def(UnitAttr)

    irdl_options = (ParsePropInAttrDict(),)
    custom_directives = (Sizes, Keyword)
    assembly_format = (
        "custom<Sizes>($m, $n, $k) $sourceA `*` $sourceB `+` $destC attr-dict "
        "`blgp` `=` custom<Keyword>($blgp) `:` type($sourceA) `,` type($sourceB) `,` type($destC)"
    )

    def verify_(self) -> None:
        super().verify_()
        check_value("blocks", self.blocks, (1, 2, 4, 16))
        a, b = self.sourceA.type, self.sourceB.type
        if a != b and not all(not is_integer(t) and bits_of(t) <= 8 for t in (a, b)):
            raise VerifyException(f"only floats of 8 bits or fewer can be mixed, not {a} and {b}")
        self._verify_lengths()
        self._verify_modifiers()

    def _verify_lengths(self) -> None:
        (m, n, k), blocks, a = self.shape, self.blocks.value.data, self.sourceA.type
        sources = element_count(a) * (bits_of(a) // 8 if is_integer(a) else 1)
        for role, given, total in (
            ("A", sources, blocks * m * k),
            ("the accumulator", element_count(self.destC.type), blocks * m * n),
        ):
            if given != total // MFMA_LANES:
                raise VerifyException(
                    f"each lane holds {total // MFMA_LANES} values of {role}, but has {given}"
                )

    def _verify_modifiers(self) -> None:
        cbsz, abid = self.cbsz.value.data, self.abid.value.data
        if element_of(self.destC.type) == f64:
            if cbsz or self.blgp.data != Permutation.NONE:
                raise VerifyException("an f64 product cannot permute lanes with cbsz or blgp")
        elif any(flag is not None for flag in (self.negateA, self.negateB, self.negateC)):
            raise VerifyException("only an f64 product can negate its operands")
        if abid < 0 or abid.bit_length() > cbsz:
            raise VerifyException(f"abid must be from 0 to 2^cbsz - 1, but is {abid}, cbsz {cbsz}")


@irdl_op_definition
class ScaledMfmaOp(MatrixOp):
    """Each lane gives the scale of one block of A, as `scalesA[scalesIdxA]`. Likewise for B."""

    name = "amdgpu.scaled_mfma"
    ROWS: ClassVar = (16, 32)
    DEPTHS: ClassVar = (64, 128)
    SOURCES: ClassVar[Lengths] = dict.fromkeys(FP8 + FP6 + FP4, (32,))
    ACCUMULATORS: ClassVar[Lengths] = {f32: (4, 16)}
    SCALES: ClassVar[Lengths] = {E8M0: (SCALAR, SCALES_PER_REGISTER)}

    sourceA = operand_def()
    sourceB = operand_def()
    destC = operand_def(MatrixOp.T)
    scalesA = operand_def()
    scalesB = operand_def()
    scalesIdxA = prop_def(IntegerAttr[I32])
    scalesIdxB = prop_def(IntegerAttr[I32])

    custom_directives = (Sizes,)
    assembly_format = (
        "custom<Sizes>($m, $n, $k) ` ` `(` $scalesA `[` $scalesIdxA `]` `*` $sourceA `)` `*` "
        "`(` $scalesB `[` $scalesIdxB `]` `*` $sourceB `)` `+` $destC attr-dict `:` "
        "type($scalesA) `,` type($sourceA) `,` type($scalesB) `,` type($sourceB) `,` type($destC)"
    )

    def verify_(self) -> None:
        super().verify_()
        check_type("the scale of A", self.scalesA.type, self.SCALES)
        check_type("the scale of B", self.scalesB.type, self.SCALES)
        check_value("scalesIdxA", self.scalesIdxA, range(SCALES_PER_REGISTER))
        check_value("scalesIdxB", self.scalesIdxB, range(SCALES_PER_REGISTER))


@irdl_op_definition
class WmmaOp(MatrixOp):
    """A product on gfx11 and later. `clamp` saturates an integer result."""

    name = "amdgpu.wmma"
    ROWS: ClassVar = (16,)
    DEPTHS: ClassVar = (4, 16, 32, 64, 128)
    SOURCES: ClassVar[Lengths] = {
        f32: (2,),
        **dict.fromkeys((f16, bf16), (4, 8, 16)),
        **dict.fromkeys(FP8, (4, 8, 32, 64)),
        **{IntegerType(8, sign): (4, 8, 16, 32) for sign in Signedness},
        **{IntegerType(4, sign): (4, 8, 16) for sign in Signedness},
    }
    ACCUMULATORS: ClassVar[Lengths] = {f32: (4, 8), i32: (4, 8), f16: (4, 8, 16), bf16: (4, 8, 16)}

    sourceA = operand_def()
    sourceB = operand_def()
    destC = operand_def(MatrixOp.T)
    subwordOffset = prop_def(IntegerAttr[I32], default_value=_ZERO)
    unsignedA = opt_prop_def(UnitAttr)
    unsignedB = opt_prop_def(UnitAttr)
    clamp = opt_prop_def(UnitAttr)

    irdl_options = (ParsePropInAttrDict(),)
    custom_directives = (Sizes,)
    assembly_format = (
        "custom<Sizes>($m, $n, $k) $sourceA `*` $sourceB `+` $destC attr-dict "
        "`:` type($sourceA) `,` type($sourceB) `,` type($destC)"
    )

    def verify_(self) -> None:
        super().verify_()
        check_value("subwordOffset", self.subwordOffset, (0, 1))
        a, b, c = map(element_of, self.operand_types)
        if is_integer(a) != is_integer(c):
            raise VerifyException(f"products of {a} cannot accumulate in {c}")
        if a != b and not (a in FP8 and b in FP8):
            raise VerifyException(f"only 8-bit floats can be mixed, not {a} and {b}")
        for flag in ("unsignedA", "unsignedB", "clamp"):
            if flag in self.properties and not is_integer(a):
                raise VerifyException(f"{flag} is for integers, not for {a}")
