"""Matrices that a wave holds together.

Which lane holds which element is left open by MLIR, so here every thread holds the whole matrix.
"""

from math import prod

import numpy as np
from xdsl.dialects.builtin import f16
from xdsl.ir import SSAValue

from tilewright.dialects import gpu
from tilewright.dialects.gpu.mma import matrix_type
from tilewright.formats.dtypes import F16, F32, Array
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.shapes import transposed
from tilewright.interpreter.core.values import Value, rearranged, zeros
from tilewright.interpreter.gpu import waves
from tilewright.interpreter.gpu.matrix_product import multiply_accumulate
from tilewright.interpreter.numerics import elementwise
from tilewright.interpreter.numerics.casts import reinterpreted
from tilewright.isa.nvidia.accumulation import CHIPS
from tilewright.isa.nvidia.mma_sync import FACTOR_NAMES

Access = gpu.SubgroupMmaLoadMatrixOp | gpu.SubgroupMmaStoreMatrixOp

# Where the name differs from that of the `arith` op.
_ARITH_NAMES = {
    "maxf": "maximumf",
    "minf": "minimumf",
    "divs": "divsi",
    "divu": "divui",
    "negatef": "negf",
    "negates": "subi",  # from zero
}


def _of_waves(m: Machine, numbers: Array, what: str) -> Array:
    """One entry for each wave, or for all of them."""
    if m.threads == 1:
        return numbers
    active = waves.active_waves(m)
    if len(numbers) == 1:
        return numbers
    lanes = numbers.reshape(-1, waves.wave_size(m), *numbers.shape[1:])
    differs = (lanes != lanes[:, :1]).reshape(len(lanes), -1).any(axis=1)
    if (differs if active is None else differs & active).any():
        raise Undefined(f"{what} differs between the lanes of a wave")
    return lanes[:, 0]


def _leaders(m: Machine, matrix: Value) -> Value:
    return rearranged(lambda a: a[:: waves.wave_size(m)], matrix)


def _to_threads(m: Machine, matrix: Value) -> Value:
    if matrix.lanes == 1:
        return matrix
    return rearranged(lambda a: a.repeat(waves.wave_size(m), axis=0), matrix)


def _tile(m: Machine, op: Access, type: gpu.MmaMatrixType) -> tuple[View, Array, Array | None]:
    """A flat view of scalars, the rows' positions [1, rows, scalars] in it, and the active waves.

    `leadDimension` counts the matrix's elements, whatever the memref holds.
    """
    view: View = m[op.memref]
    kind = kind_of(type.element_type)
    scalar = kind if kind.bits >= view.kind.bits else view.kind
    (rows, length), lead = _stored_shape(op, type), op.lead_dimension.value.data
    packed = scalar.bits // kind.bits
    if lead % packed or length % packed:
        raise Unsupported(f"a row of {kind.type} starts or ends inside a {scalar.type}")
    m.check_size(rows * length * m.threads)
    indices = m.indices(op.indices)
    view.check(indices, m.wanted())
    start = view.base + view.positions(indices) * view.cells_per_element
    base = _of_waves(m, start, "the address")
    flat = view.__class__(view.buffer, scalar, np.zeros(1, np.int64), (), (), base=base)
    offsets = np.arange(rows)[:, None] * (lead // packed) + np.arange(length // packed)
    return flat, offsets[None], None if m.threads == 1 else waves.active_waves(m)


def _stored_shape(op: Access, type: gpu.MmaMatrixType) -> tuple[int, ...]:
    return type.shape if op.transpose is None else type.shape[::-1]


def _transposed_if_asked(op: Access, matrix: Value) -> Value:
    return matrix if op.transpose is None else transposed(matrix, (1, 0))


@means("gpu.subgroup_mma_load_matrix")
def load(m: Machine, op: gpu.SubgroupMmaLoadMatrixOp) -> Value:
    type = op.result.type
    view, positions, active = _tile(m, op, type)
    kind, shape = kind_of(type.element_type), _stored_shape(op, type)
    stored = reinterpreted(m, view.read(positions, active), kind, shape)
    return _to_threads(m, _transposed_if_asked(op, stored))


@means("gpu.subgroup_mma_store_matrix")
def store(m: Machine, op: gpu.SubgroupMmaStoreMatrixOp) -> None:
    view, positions, active = _tile(m, op, matrix_type(op.value))
    stored = _transposed_if_asked(op, _leaders(m, m[op.value]))
    view.write(positions, reinterpreted(m, stored, view.kind, positions.shape[1:]), active)


@means("gpu.subgroup_mma_compute")
def compute(m: Machine, op: gpu.SubgroupMmaComputeOp) -> Value:
    if m.threads > 1:
        waves.active_waves(m)
    a, b, c = (_leaders(m, matrix) for matrix in m.values(op.operands))
    if not a.kind.is_float == b.kind.is_float == c.kind.is_float:
        raise Unsupported("this mixes integer and float matrices")
    accumulation = None
    if m.options.numerics is not None and c.kind.is_float and a.kind.bits < 64:
        if a.kind is not b.kind or c.kind.dtype not in (a.kind.dtype, F32):
            raise Unsupported(f"the {m.options.numerics} has no instruction for these types")
        factor = F16 if all(map(_is_extended_f16, op.operands[:2])) else a.kind.dtype
        accumulation = CHIPS[m.options.numerics][FACTOR_NAMES[factor]]
    return _to_threads(m, multiply_accumulate(m, a, b, c, accumulation))


def _is_extended_f16(factor: SSAValue) -> bool:
    """No instruction takes such a matrix: the extension folds into the one for f16."""
    op = factor.owner
    return (
        isinstance(op, gpu.SubgroupMmaElementwiseOp)
        and op.kind.data is gpu.Elementwise.EXTF
        and matrix_type(op.args[0]).element_type == f16
    )


@means("gpu.subgroup_mma_constant_matrix")
def constant(m: Machine, op: gpu.SubgroupMmaConstantMatrixOp) -> Value:
    value: Value = m[op.value]
    shape = matrix_type(op.results[0]).shape
    m.check_size(prod(shape) * m.threads)
    if value.lanes > 1:
        _of_waves(m, value.kind.to_bits(value.data), "the constant")
    return rearranged(lambda a: np.broadcast_to(a[:, None, None], (len(a), *shape)), value)


@means("gpu.subgroup_mma_elementwise")
def each_element(m: Machine, op: gpu.SubgroupMmaElementwiseOp) -> Value:
    name, operands = op.kind.data.value, m.values(op.args)
    kind = kind_of(op.result.type.element_type)
    if name != "extf" and any(operand.kind.dtype != kind.dtype for operand in operands):
        raise Unsupported("the operands and the result differ in element type")
    if name == "negates":
        operands.insert(0, zeros(kind, operands[0].shape))
    result = elementwise.apply(m, f"arith.{_ARITH_NAMES.get(name, name)}", *operands, kind=kind)
    return Value(result.data, kind, result.doubt)
