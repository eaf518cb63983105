"""Barriers in workgroup memory, which count arrivals and bytes in phases.

Their effects are unknown on purpose: no memory access may move across one of these ops.
"""

from xdsl.dialects.builtin import IndexType, IntegerType, i1, i32, i64
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    result_def,
)
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.nvgpu.types import SHORT_FORMS, MBarrierGroupType, MBarrierTokenType

PREDICATE = "(`,` `predicate` `=` $predicate^)?"
_BARRIER = "$barriers `` `[` $mbar_id `]`"
_TYPE = "attr-dict `:` custom<Group>(type($barriers))"


@irdl_op_definition
class MBarrierCreateOp(IRDLOperation):
    """Each of these ops has its own barriers, once in each workgroup."""

    name = "nvgpu.mbarrier.create"

    barriers = result_def(MBarrierGroupType)

    assembly_format = "attr-dict `->` custom<Group>(type($barriers))"
    custom_directives = SHORT_FORMS


@irdl_op_definition
class MBarrierGetOp(IRDLOperation):
    """A barrier's address in workgroup memory."""

    name = "nvgpu.mbarrier.get"

    barriers = operand_def(MBarrierGroupType)
    mbar_id = operand_def(IndexType)
    mbarrier_pointer = result_def(IntegerType)

    assembly_format = f"{_BARRIER} {_TYPE} `->` type($mbarrier_pointer)"
    custom_directives = SHORT_FORMS

    def verify_(self) -> None:
        if self.mbarrier_pointer.type not in (i32, i64):
            raise VerifyException("an address must be an i32 or an i64")


@irdl_op_definition
class MBarrierInitOp(IRDLOperation):
    """Start phase 0. Each phase ends after `count` arrivals and all the bytes that they expect."""

    name = "nvgpu.mbarrier.init"

    barriers = operand_def(MBarrierGroupType)
    count = operand_def(IndexType)
    mbar_id = operand_def(IndexType)
    predicate = opt_operand_def(i1)

    assembly_format = f"{_BARRIER} `,` $count {PREDICATE} {_TYPE}"
    custom_directives = SHORT_FORMS


@irdl_op_definition
class MBarrierArriveOp(IRDLOperation):
    name = "nvgpu.mbarrier.arrive"

    barriers = operand_def(MBarrierGroupType)
    mbar_id = operand_def(IndexType)
    token = result_def(MBarrierTokenType)

    assembly_format = f"{_BARRIER} {_TYPE} `->` type($token)"
    custom_directives = SHORT_FORMS


@irdl_op_definition
class MBarrierArriveNoCompleteOp(IRDLOperation):
    """Arrive `count` times, which must not end the phase."""

    name = "nvgpu.mbarrier.arrive.nocomplete"

    barriers = operand_def(MBarrierGroupType)
    mbar_id = operand_def(IndexType)
    count = operand_def(IndexType)
    token = result_def(MBarrierTokenType)

    assembly_format = f"{_BARRIER} `,` $count {_TYPE} `->` type($token)"
    custom_directives = SHORT_FORMS


@irdl_op_definition
class MBarrierArriveExpectTxOp(IRDLOperation):
    """Make the phase wait for `txcount` more bytes, and arrive."""

    name = "nvgpu.mbarrier.arrive.expect_tx"

    barriers = operand_def(MBarrierGroupType)
    txcount = operand_def(IndexType)
    mbar_id = operand_def(IndexType)
    predicate = opt_operand_def(i1)

    assembly_format = f"{_BARRIER} `,` $txcount {PREDICATE} {_TYPE}"
    custom_directives = SHORT_FORMS


@irdl_op_definition
class MBarrierTestWaitOp(IRDLOperation):
    """Whether the token's phase has ended."""

    name = "nvgpu.mbarrier.test.wait"

    barriers = operand_def(MBarrierGroupType)
    token = operand_def(MBarrierTokenType)
    mbar_id = operand_def(IndexType)
    wait_complete = result_def(i1)

    assembly_format = f"{_BARRIER} `,` $token {_TYPE} `,` type($token)"
    custom_directives = SHORT_FORMS


@irdl_op_definition
class MBarrierTryWaitParityOp(IRDLOperation):
    """Wait until the current phase's parity is not `phase_parity`. `ticks` is only a hint."""

    name = "nvgpu.mbarrier.try_wait.parity"

    barriers = operand_def(MBarrierGroupType)
    phase_parity = operand_def(i1)
    ticks = operand_def(IndexType)
    mbar_id = operand_def(IndexType)

    assembly_format = f"{_BARRIER} `,` $phase_parity `,` $ticks {_TYPE}"
    custom_directives = SHORT_FORMS
