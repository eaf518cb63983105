"""`amdgpu.wmma` as one instruction."""

from collections.abc import Sequence

from xdsl.dialects.builtin import BoolAttr, IntegerType, Signedness

from tilewright.builder import Builder, Value
from tilewright.dialects import amdgpu, rocdl
from tilewright.dialects.common.syntax import assemble
from tilewright.ir import types
from tilewright.isa.amd.chipset import GFX1200, GFX1250, Chipset
from tilewright.isa.amd.matrix_cores import WMMA_LANES
from tilewright.transforms.amd.to_rocdl.forms import form_of, intrinsic_for
from tilewright.transforms.amd.to_rocdl.integers import (
    IntegerViews,
    bfloats_as_integers,
    in_registers,
)
from tilewright.transforms.rewrite import Declined, Rewrite


class LowerWmma(Rewrite[amdgpu.WmmaOp, type[rocdl.WmmaOp]]):
    """Pick the intrinsic by shape and types.

    amdgpu.wmma 16x16x32 %a * %b + %c    ->    rocdl.wmma.f32.16x16x32.bf16 %a, %b, %c
      : 16xbf16, 16xbf16, 8xf32
    """

    roots = (amdgpu.WmmaOp,)

    def __init__(self, chip: Chipset, integers: IntegerViews) -> None:
        self._chip, self._integers = chip, integers

    def match(self, op: amdgpu.WmmaOp) -> type[rocdl.WmmaOp] | Declined:
        if op.subwordOffset.value.data and self._chip >= GFX1200:
            return Declined(f"has no subwordOffset from {GFX1200} on")
        form = form_of(op, self._chip)
        found = intrinsic_for(op, self._chip, (each for each in rocdl.WMMA if form == each.FORM))
        if self._chip >= GFX1250 and not isinstance(found, Declined):  # with one size of wave
            counts = [types.element_count(each.type) for each in (op.sourceA, op.destC)]
            if counts != (wanted := [form.size * n // WMMA_LANES for n in (form.k, form.size)]):
                return Declined(f"needs {wanted[0]} values of A and {wanted[1]} of C in each lane")
        return found

    def rewrite(self, op: amdgpu.WmmaOp, match: type[rocdl.WmmaOp], b: Builder) -> Sequence[Value]:
        operands = [self._integers.of(each, b) for each in op.operands]
        if self._chip < GFX1250:
            operands = [bfloats_as_integers(each, b) for each in operands]
        registers = [in_registers(each, b).ssa for each in operands]
        flags = {name: BoolAttr.from_bool(flag) for name, flag in _flags(op).items()}
        result = b.wrap(b.insert(assemble(match, [registers], [registers[2].type], flags)).res)
        if result.type != op.destD.type:
            result = b.value("llvm.bitcast", [result], op.destD.type)
        return [result]


def _flags(op: amdgpu.WmmaOp) -> dict[str, bool]:
    source = types.element_of(op.sourceA.type)
    if not isinstance(source, IntegerType):
        is_half = types.bits_of(op.destC.type) == 16
        return {"opsel": bool(op.subwordOffset.value.data)} if is_half else {}
    stated = {Signedness.SIGNED: True, Signedness.UNSIGNED: False}.get(source.signedness.data)
    return {
        "signA": op.unsignedA is None if stated is None else stated,
        "signB": op.unsignedB is None if stated is None else stated,
        "clamp": op.clamp is not None,
    }
