"""AMD's wave-level ops. The layouts of their fragments are in `isa.amd.matrix_cores`."""

from collections.abc import Iterable, Sequence
from math import prod

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import IRDLOperation

from tilewright.dialects.amdgpu import MatrixOp, ScaledExtPackedMatrixOp, ScaledMfmaOp
from tilewright.formats.dtypes import DType
from tilewright.interpreter.core.bounds import Step
from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.kinds import E8M0, Kind, kind_of
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.shapes import reshaped, sliced
from tilewright.interpreter.core.values import Value, rearranged, zeros
from tilewright.interpreter.gpu.matrix_product import multiply_on_lanes
from tilewright.interpreter.gpu.waves import by_thread, in_waves
from tilewright.interpreter.numerics import floats
from tilewright.interpreter.numerics.casts import reinterpreted
from tilewright.interpreter.ops.gpu.device import barrier
from tilewright.ir import types
from tilewright.isa.amd import matrix_cores as amd
from tilewright.isa.instruction import Instruction

_HALF = amd.WMMA_LANES // 2
_BYTE = kind_of(types.integer(8))

# The properties that change what an op computes, in ways for which there is no record.
_MODIFIERS = ("blocks", "cbsz", "abid", "blgp", "reducePrecision", "subwordOffset")

means("amdgpu.lds_barrier")(barrier)


@means("amdgpu.mfma", "amdgpu.scaled_mfma", "amdgpu.wmma")
def matrix_product(m: Machine, op: MatrixOp) -> Value:
    record, (a, b, c, *scales) = m.once(op, lambda: _record_of(op)), m.values(op.operands)
    if isinstance(op, ScaledMfmaOp):
        scales = list(map(selected, scales, (op.scalesIdxA.value.data, op.scalesIdxB.value.data)))
    return multiply_on_lanes(m, record, _unpacked(m, a), _unpacked(m, b), c, *scales)


def recorded(
    op: Operation,
    shape: tuple[int, int, int],
    fragments: Sequence[tuple[DType, int]],
    is_scaled: bool,
) -> Instruction:
    """`fragments` has the dtype and the number of elements of a lane's A, B and C."""
    for record in amd.WMMA if ".wmma" in op.name else amd.MFMA:
        if record.shape == shape and bool(record.block) == is_scaled:
            held = [(getattr(record, role).element, record.layouts[role].count) for role in "abc"]
            if held == fragments:
                return record
    sizes, operands = "x".join(map(str, shape)), ", ".join(map(str, op.operand_types[:3]))
    raise Unsupported(f"no instruction is recorded for {op.name} {sizes} on {operands}")


def require_defaults(op: IRDLOperation, names: Iterable[str]) -> None:
    stated = dict(op.get_irdl_definition().properties)
    for name in names:
        if name in op.properties and op.properties[name] != stated[name].default_value:
            raise Unsupported(f"the interpreter has no meaning for {op.name} with this {name}")


def _record_of(op: MatrixOp) -> Instruction:
    require_defaults(op, _MODIFIERS)
    fragments = [_fragment_of(operand) for operand in op.operands[:3]]
    return recorded(op, op.shape, fragments, isinstance(op, ScaledMfmaOp))


def _fragment_of(operand: SSAValue) -> tuple[DType, int]:
    """The dtype and the number of its elements. A scalar integer is a pack of bytes."""
    kind = kind_of(operand.type)
    if kind.is_float or types.shape_of(operand.type):
        return kind.dtype, prod(types.shape_of(operand.type))
    return _BYTE.dtype, kind.bits // 8


def _unpacked(m: Machine, source: Value) -> Value:
    is_packed = not (source.kind.is_float or source.shape)
    return reinterpreted(m, source, _BYTE, (source.kind.bits // 8,)) if is_packed else source


def selected(scales: Value, index: int) -> Value:
    """A scalar is zero-extended to a register, whose other bytes thus stand for 2^-127."""
    if index and not scales.shape:
        return zeros(E8M0, ())
    return sliced(reshaped(scales, [-1]), index)


@means("amdgpu.scaled_ext_packed_matrix")
def scaled_ext_packed_matrix(m: Machine, op: ScaledExtPackedMatrixOp) -> Value:
    source, (block_size, first_lane, byte) = m[op.source], op.choice
    if block_size == 16:
        # fp8 may start at byte 2, for which MLIR's description names no byte that exists.
        other_byte = min(byte + 2, 3)
    else:
        other_byte = byte if source.kind.bits == 8 else byte + 1
    return scaled_extension(m, source, m[op.scale], first_lane, (byte, other_byte), m.kind(op.res))


def scaled_extension(
    m: Machine, source: Value, scales: Value, first_lane: int, bytes: tuple[int, int], kind: Kind
) -> Value:
    """Both halves of a wave read the 16 lanes from `first_lane` on, each at its one of `bytes`."""
    half, lane = np.divmod(np.arange(amd.WMMA_LANES), _HALF)
    chosen = rearranged(
        lambda array: array[:, first_lane + lane, np.take(bytes, half), None],
        in_waves(m, scales, amd.WMMA_LANES),
    )
    return floats.evaluate(m, np.multiply, source, by_thread(chosen), kind=kind, step=Step.CAST)
