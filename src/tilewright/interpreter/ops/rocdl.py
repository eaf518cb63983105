"""AMD's intrinsics."""

from math import prod

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.dialects import rocdl
from tilewright.dialects.rocdl import CVT_SCALE_PK, CvtScalePkOp
from tilewright.dialects.rocdl.products import FNUZ_FP8, OCP_FP8, ProductOp
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.kinds import E8M0, Kind, kind_of
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import does_nothing, means, means_unverified
from tilewright.interpreter.core.shapes import sliced, stacked
from tilewright.interpreter.core.values import Value
from tilewright.interpreter.gpu.matrix_product import multiply_on_lanes
from tilewright.interpreter.numerics.casts import float_to_float, reinterpreted
from tilewright.interpreter.ops.amdgpu import matrix as amdgpu
from tilewright.interpreter.ops.gpu.device import barrier
from tilewright.ir import types

_ELEMENTS: dict[str, Attribute] = {
    str(type): type for type in (builtin.f32, builtin.f16, builtin.bf16, builtin.i8, builtin.i32)
}

# The element type that `cbsz` stands for in A, and `blgp` in B. Like the tables for scaleSel, this
# one does not come from the lowering, so that the checker can judge it.
_F8F6F4: dict[int, Attribute] = {
    0: builtin.Float8E4M3FNType(),
    1: builtin.Float8E5M2Type(),
    2: builtin.Float6E2M3FNType(),
    3: builtin.Float6E3M2FNType(),
    4: builtin.Float4E2M1FNType(),
}

# scaleSel: (the first lane that holds scales, the bytes that lanes 0-15 and 16-31 take).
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
    return amdgpu.scaled_extension(m, source, scales, *choices[code], m.kind(op.res))


@means(*(op.name for op in (*rocdl.MFMA, *rocdl.WMMA)))
def matrix_product(m: Machine, op: ProductOp) -> Value:
    form, scales = op.FORM, []
    if isinstance(op, rocdl.ScaledMfmaOp):
        codes = [_field(m, each, len(_F8F6F4)) for each in op.args[3:5]]
        kinds = [kind_of(_F8F6F4[code]) for code in codes]
        for byte, register in () if op.is_unscaled else (op.args[5:7], op.args[7:9]):
            bytes = reinterpreted(m, m[register], E8M0, (4,))
            scales.append(amdgpu.selected(bytes, _field(m, byte, 4)))
    else:
        amdgpu.require_defaults(op, op.properties.keys() - {"reuseA", "reuseB"})
        for each in op.args[3:]:
            _field(m, each, 1)
        kinds = [kind_of(_element(op, *pair)) for pair in zip(form[:2], op.args, strict=False)]
    kinds.append(kind_of(_element(op, form.c, op.args[2])))

    operands = [_unpacked(m, op, m[each], kind) for each, kind in zip(op.args, kinds, strict=False)]
    fragments = [(each.kind.dtype, each.shape[0]) for each in operands]
    shape = form.size, form.size, form.k
    record = amdgpu.recorded(op, shape, fragments, is_scaled=bool(scales))
    total = multiply_on_lanes(m, record, *operands, *scales)
    return reinterpreted(m, total, m.kind(op.res), m.shape(op.res.type))


def _unpacked(m: Machine, op: ProductOp, registers: Value, kind: Kind) -> Value:
    """An `f8f6f4` instruction leaves unread the registers that its type has no need of."""
    if isinstance(op, rocdl.ScaledMfmaOp) and kind.bits <= 8 and len(registers.shape) == 1:
        needed = op.COUNT * kind.bits // registers.kind.bits
        registers = sliced(registers, slice(needed))
    count, rest = divmod(prod(registers.shape) * registers.kind.bits, kind.bits)
    if rest:
        raise Unsupported(f"these registers do not hold a whole number of {kind.type}")
    return reinterpreted(m, registers, kind, (count,))


def _field(m: Machine, operand: SSAValue, count: int) -> int:
    number = m.uniform(m.known(operand, "a field"), "a field of the instruction")
    if not 0 <= number < count:
        raise Unsupported(f"the interpreter has no meaning for {number} in this field")
    return number


def _element(op: ProductOp, name: str, operand: SSAValue) -> Attribute:
    if name in OCP_FP8:
        # The chip decides what these bits mean. Only the type that they were cast from tells.
        source = types.element_of(rocdl.uncast(operand).type)
        for family in OCP_FP8, FNUZ_FP8:
            if source in family.values():
                return family[name]
        raise Unsupported(f"what {name} means in {op.name} depends on the chip")
    if name not in _ELEMENTS:
        raise Unsupported(f"no instruction is recorded for {op.name}")
    return _ELEMENTS[name]


means("rocdl.s.barrier")(barrier)
does_nothing("rocdl.s.barrier.signal")


@means("rocdl.s.barrier.wait")
def wait(m: Machine, op: rocdl.BarrierWaitOp) -> None:
    signal = op.prev_op
    is_signalled = isinstance(signal, rocdl.BarrierSignalOp) and {
        each.id.value.data for each in (signal, op)
    } == {rocdl.WORKGROUP_BARRIER}
    if not is_signalled:
        raise Unsupported("only the workgroup's barrier is run, and only right after its signal")
    barrier(m, op)


@means_unverified("rocdl.cvt.pkrtz")
def truncate_pair(m: Machine, op: Operation) -> Value:
    return float_to_float(m, stacked(*m.values(op.operands)), m.kind(op.results[0]), "toward_zero")
