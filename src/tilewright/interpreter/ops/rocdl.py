"""AMD's intrinsics."""

from tilewright.dialects.rocdl import CVT_SCALE_PK, CvtScalePkOp
from tilewright.interpreter.casts import reinterpreted
from tilewright.interpreter.faults import Unsupported
from tilewright.interpreter.kinds import E8M0, kind_of
from tilewright.interpreter.machine import Machine
from tilewright.interpreter.meanings import means
from tilewright.interpreter.ops.amdgpu import scaled_extension
from tilewright.interpreter.values import Value

# scaleSel: (the first lane that holds scales, the bytes that lanes 0-15 and 16-31 take).
# These do not come from the lowering's table, so that the checker can judge it.
_FP4_AND_FP6 = {
    0b000: (0, (0, 1)),
    0b001: (0, (0, 2)),
    0b010: (0, (2, 3)),
    0b011: (0, (1, 3)),
    0b100: (16, (0, 1)),
    0b101: (16, (0, 2)),
    0b110: (16, (2, 3)),
    0b111: (16, (1, 3)),
}
_FP8 = {
    0b0000: (0, (0, 0)),
    0b0001: (0, (0, 2)),
    0b0010: (0, (1, 1)),
    0b0100: (0, (2, 2)),
    0b0110: (0, (3, 3)),
    0b1000: (16, (0, 0)),
    0b1010: (16, (1, 1)),
    0b1100: (16, (2, 2)),
    0b1101: (16, (2, 3)),
    0b1110: (16, (3, 3)),
}


@means(*(op.name for op in CVT_SCALE_PK.values()))
def cvt_scale_pk(m: Machine, op: CvtScalePkOp) -> Value:
    kind, code = kind_of(op.PACKED.element), op.scaleSel.value.data
    choices = _FP8 if kind.bits == 8 else _FP4_AND_FP6
    if code not in choices:
        raise Unsupported(f"scaleSel {code} has no known meaning for {kind.type}")
    source = reinterpreted(m, m[op.src], kind, (op.PACKED.count,))
    scales = reinterpreted(m, m[op.scale], E8M0, (4,))
    return scaled_extension(m, source, scales, *choices[code], m.kind(op.res))
