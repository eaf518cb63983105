"""Fragments as `!gpu.mma_matrix` values."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import DYNAMIC_INDEX, IntegerAttr, Signedness, UnitAttr, i8
from xdsl.ir import Attribute, Operation

from tilewright.builder import Builder, Value
from tilewright.dialects import arith, gpu, vector
from tilewright.dialects.gpu import Role
from tilewright.dialects.vector import Transfer
from tilewright.ir.types import INDEX, element_of, is_integer
from tilewright.transforms.gpu.lanes.loops import Carried
from tilewright.transforms.gpu.vector_to_gpu.fragments import Form, Fragment, Inputs, Step
from tilewright.transforms.gpu.vector_to_gpu.groups import ELEMENTWISE, INTEGER_EXTENSIONS, SPLATS
from tilewright.transforms.gpu.vector_to_gpu.tiles import Tile, rows_overlap, tile_of
from tilewright.transforms.rewrite import Declined

_MAX_LEAD = 2**31 - 1  # the instructions take a 32-bit stride


class _Access(NamedTuple):
    tile: Tile
    lead: int
    transposed: bool


class Wmma:
    needs_a_contract = False

    def inputs(self, producer: Operation | Carried, fragment: Fragment, plain: Inputs) -> Inputs:
        """The sign of an integer factor goes into its type."""
        form = fragment.form
        if isinstance(plain, Declined) or isinstance(producer, vector.TransposeOp):
            return plain
        if isinstance(producer, vector.ExtractStridedSliceOp):
            return Declined("an MMA matrix cannot be sliced")
        if isinstance(producer, INTEGER_EXTENSIONS):
            return _extension_input(producer, form)
        if form.role != Role.C and is_integer(fragment.element):
            if element_of(fragment.value.type) != i8 or form.sign == Signedness.SIGNLESS:
                return Declined("an integer factor must be i8 under an arith.extsi or arith.extui")
            if not isinstance(producer, Carried | vector.TransferReadOp):
                return Declined("an integer factor must come from memory")
        return plain

    def check(self, step: Step) -> Declined | None:
        op, fragment = step.op, step.fragment
        if isinstance(op, INTEGER_EXTENSIONS):
            return None
        is_factor = fragment.form.role != Role.C
        if fragment.element not in (gpu.FACTOR_ELEMENTS if is_factor else gpu.ACCUMULATOR_ELEMENTS):
            return Declined(f'an "{fragment.form.role}" matrix cannot hold {fragment.element}')
        if isinstance(op, SPLATS) and fragment.element not in gpu.CONSTANT_ELEMENTS:
            return Declined(f"a constant matrix cannot hold {fragment.element}")
        if isinstance(op, Transfer) and isinstance(access := _access(op, fragment), Declined):
            return access
        return None

    def emit(self, step: Step, inputs: Sequence[Value], b: Builder) -> Value | None:
        if isinstance(op := step.op, INTEGER_EXTENSIONS):
            return inputs[0]  # the multiplication does the extending
        (type,) = self.types_of(step.fragment)
        if isinstance(op, Transfer):
            access = _access(op, step.fragment)
            assert isinstance(access, _Access)
            address = [b.wrap(value) for value in (access.tile.memref, *access.tile.indices)]
            layout: dict[str, Attribute] = {"leadDimension": IntegerAttr(access.lead, INDEX)}
            if access.transposed:
                layout["transpose"] = UnitAttr()
            if isinstance(op, vector.TransferReadOp):
                return b.value(gpu.SubgroupMmaLoadMatrixOp.name, address, type, **layout)
            b.op(gpu.SubgroupMmaStoreMatrixOp.name, [*inputs, *address], [], layout)
            return None
        if isinstance(op, SPLATS):
            scalar = b.splat_like(op.results[0], element_of(op.results[0].type))
            return b.value(gpu.SubgroupMmaConstantMatrixOp.name, [scalar], type)
        if isinstance(op, vector.ContractionOp):
            return b.value(gpu.SubgroupMmaComputeOp.name, inputs, type)
        kind = gpu.ElementwiseAttr(ELEMENTWISE[op.name])
        return b.value(gpu.SubgroupMmaElementwiseOp.name, inputs, type, opType=kind)

    def types_of(self, fragment: Fragment) -> list[Attribute]:
        return [gpu.MmaMatrixType.of(fragment.shape, fragment.element, fragment.form.role)]

    def to_values(self, fragment: Fragment, held: Value, b: Builder) -> list[Value]:
        return [held]

    def from_values(self, fragment: Fragment, values: Sequence[Value]) -> Value:
        return values[0]


def _extension_input(op: Operation, form: Form) -> Inputs:
    if form.role == Role.C:
        return Declined("only the factors of a contract can be extended integers")
    sign = Signedness.SIGNED if isinstance(op, arith.ExtSIOp) else Signedness.UNSIGNED
    # The other order is harmless: after extui the sign bit is clear.
    if (sign, form.sign) == (Signedness.SIGNED, Signedness.UNSIGNED):
        return Declined("a sign extension is followed by a zero extension")
    return (Fragment(op.operands[0], form._replace(sign=sign)),)


def _access(op: Transfer, fragment: Fragment) -> _Access | Declined:
    tile = tile_of(op, transposed=fragment.form.transposed)
    if isinstance(tile, Declined):
        return tile
    down, across = tile.strides
    if 1 not in (down, across):
        return Declined("neither the rows nor the columns of the tile are contiguous")

    transposed = across != 1
    lead = across if transposed else down
    if lead == DYNAMIC_INDEX:
        return Declined("the stride between rows is dynamic")
    if not 0 <= lead <= _MAX_LEAD:
        return Declined("the stride between rows is negative or does not fit 32 bits")
    if isinstance(op, vector.TransferWriteOp) and (
        declined := rows_overlap(fragment.shape[:: -1 if transposed else 1], lead)
    ):
        return declined
    return _Access(tile, lead, transposed)
