"""`amdgpu.mfma` and `amdgpu.scaled_mfma` as one instruction each."""

from collections.abc import Sequence
from typing import TypeAlias

from tilewright.builder import Builder, Value
from tilewright.dialects import amdgpu, rocdl
from tilewright.dialects.amdgpu.matrix import MFMA_LANES, Permutation
from tilewright.ir import types
from tilewright.isa.amd.chipset import GFX942, GFX950, Chipset
from tilewright.transforms.amd.to_rocdl.forms import form_of, intrinsic_for
from tilewright.transforms.amd.to_rocdl.integers import (
    IntegerViews,
    bfloats_as_integers,
    field,
    in_registers,
)
from tilewright.transforms.rewrite import Declined, Rewrite

Mfma: TypeAlias = amdgpu.MfmaOp | amdgpu.ScaledMfmaOp


class LowerMfma(Rewrite[Mfma, type[rocdl.MfmaOp]]):
    """Pick the intrinsic by shape and types, and hand it registers and the encoding's fields.

        amdgpu.scaled_mfma 16x16x128            rocdl.mfma.scale.f32.16x16x128.f8f6f4
          (%s[2] * %a) * (%t[0] * %b) + %c  ->    %a, %b, %c, 4, 0, 2, %s, 0, %t
          : 32xf4E2M1FN, 32xf8E4M3FN

    `amdgpu.mfma` on the same types becomes the same intrinsic with scales of constant zero, which
    is LLVM's name for the instruction without scales.
    """

    roots = (amdgpu.MfmaOp, amdgpu.ScaledMfmaOp)

    def __init__(self, chip: Chipset, integers: IntegerViews) -> None:
        self._chip, self._integers = chip, integers

    def match(self, op: Mfma) -> type[rocdl.MfmaOp] | Declined:
        form, source = form_of(op, self._chip), op.sourceA.type
        count = types.element_count(source)
        if types.is_integer(source):
            count *= types.bits_of(source) // 8
        if count == 32 and all(types.element_of(t) in rocdl.F8F6F4 for t in op.operand_types[:2]):
            form = form._replace(a="f8f6f4", b="f8f6f4")
            if isinstance(op, amdgpu.MfmaOp) and any(_modifiers(op)):
                return Declined("cannot take cbsz, abid or blgp here: they hold the element types")
            if types.element_count(op.destC.type) != form.size**2 // MFMA_LANES:
                return Declined(f"needs {form.size**2 // MFMA_LANES} results in each lane")
        elif "reducePrecision" in op.properties and (form.a, count) == ("f32", 2):
            form = form._replace(a="xf32", b="xf32")
        if self._chip < GFX942 and any(name.startswith("negate") for name in op.properties):
            return Declined(f"cannot negate its operands before {GFX942}")
        fitting = (each for each in rocdl.MFMA if (form, count) == (each.FORM, each.COUNT))
        return intrinsic_for(op, self._chip, fitting)

    def rewrite(self, op: Mfma, match: type[rocdl.MfmaOp], b: Builder) -> Sequence[Value]:
        first, second, total, *scales = (self._integers.of(each, b) for each in op.operands)
        sources = [in_registers(each, b, widest_scalar=64) for each in (first, second)]
        if match.CHIPS[0] < GFX950:
            sources = [bfloats_as_integers(each, b) for each in sources]
        if isinstance(op, amdgpu.ScaledMfmaOp):
            fields = _scale_fields(op, scales, b)
        elif issubclass(match, rocdl.ScaledMfmaOp):
            zero = field(0, b)
            fields = [*_type_codes(op, b), zero, zero, zero, zero]
        else:
            fields = [field(each, b) for each in _modifiers(op)]
        result = match.create(
            operands=[each.ssa for each in (*sources, total, *fields)], result_types=[total.type]
        )
        return [b.wrap(b.insert(result).res)]


def _modifiers(op: amdgpu.MfmaOp) -> list[int]:
    """cbsz, abid and blgp. An f64 product has its negations in the bits of blgp."""
    negated = sum(1 << bit for bit, name in enumerate("ABC") if f"negate{name}" in op.properties)
    return [op.cbsz.value.data, op.abid.value.data, list(Permutation).index(op.blgp.data) | negated]


def _type_codes(op: Mfma, b: Builder) -> list[Value]:
    return [field(rocdl.F8F6F4.index(types.element_of(t)), b) for t in op.operand_types[:2]]


def _scale_fields(op: amdgpu.ScaledMfmaOp, scales: Sequence[Value], b: Builder) -> list[Value]:
    byte_a, byte_b = op.scalesIdxA.value.data, op.scalesIdxB.value.data
    select_a, select_b, codes = field(byte_a, b), field(byte_b, b), _type_codes(op, b)
    register_a, register_b = (in_registers(each, b) for each in scales)
    if all(rocdl.is_zero_constant(each.ssa) for each in scales):
        # Two zeros would mean "no scales". The instruction never reads the byte that is set here.
        register_a = field(1 << 8 * (byte_a ^ 1), b)
    return [*codes, select_a, register_a, select_b, register_b]
