"""Planning every group, then replacing those that the emitter accepts."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Value
from tilewright.dialects import vector
from tilewright.transforms.gpu.vector_to_gpu.fragments import (
    Fragment,
    Inputs,
    Plan,
    Step,
    plan_group,
)
from tilewright.transforms.gpu.vector_to_gpu.groups import Carried, Group, Refusal, find_groups
from tilewright.transforms.gpu.vector_to_gpu.lanes import Lanes
from tilewright.transforms.gpu.vector_to_gpu.loops import loop_changes
from tilewright.transforms.rewrite import Declined, Remark

HeldT = TypeVar("HeldT")


class Emitter(Protocol[HeldT]):
    """One way to hold fragments. It emits neither loops nor transposes, which loads absorb."""

    needs_a_contract: bool  # or else elementwise ops alone are worth converting

    def inputs(self, producer: Operation | Carried, fragment: Fragment, plain: Inputs) -> Inputs:
        """The fragments from which it makes this one, given those that any emitter would need."""

    def check(self, step: Step) -> Declined | None:
        """Why the step cannot be emitted, if so. Changes nothing."""

    def emit(self, step: Step, inputs: Sequence[HeldT], b: Builder) -> HeldT | None:
        """Write a step that passed the check, and give its fragment. A write gives None."""

    def types_of(self, fragment: Fragment) -> list[Attribute]:
        """Of the values in which a loop carries it."""

    def to_values(self, fragment: Fragment, held: HeldT, b: Builder) -> list[Value]: ...

    def from_values(self, fragment: Fragment, values: Sequence[Value]) -> HeldT: ...


def convert_groups(root: Operation, emitter: Emitter[Any], remark: Remark) -> None:
    lanes, plans = Lanes(root), []
    for group in find_groups(root, needs_a_contract=emitter.needs_a_contract):
        plan = _checked_plan(group, lanes, emitter)
        if isinstance(plan, Refusal):
            remark(plan.op, plan.reason)
        elif plan.steps:
            plans.append(plan)
    if plans:
        _apply(plans, emitter)


def _checked_plan(group: Group, lanes: Lanes, emitter: Emitter[Any]) -> Plan | Refusal:
    plan = group.refusal or plan_group(group, emitter.inputs)
    if isinstance(plan, Refusal):
        return plan
    for step in plan.steps:
        if not isinstance(step.op, vector.TransposeOp) and (declined := emitter.check(step)):
            return Refusal(step.op, declined.reason)
    return lanes.check(plan) or plan


def _apply(plans: Sequence[Plan], emitter: Emitter[HeldT]) -> None:
    """All plans at once, so that a loop which many groups share is rebuilt only once."""
    steps = [step for plan in plans for step in plan.steps]
    b = Builder(InsertPoint.before(steps[0].op))
    held: dict[Fragment, HeldT] = {}
    loops = loop_changes(plans)
    for loop in loops:
        for fragment, values in loop.rebuild(emitter.types_of).items():
            held[fragment] = emitter.from_values(fragment, [b.wrap(each) for each in values])

    for step in steps:
        if isinstance(step.op, vector.TransposeOp):
            held[step.fragment] = held[step.inputs[0]]
            continue
        b.point, b.location = InsertPoint.before(step.op), step.op.location
        result = emitter.emit(step, [held[each] for each in step.inputs], b)
        if result is not None:
            held[step.fragment] = result
        if isinstance(result, Value) and result.ssa.name_hint is None:
            result.ssa.name_hint = step.fragment.value.name_hint

    def values_for(user: Operation, fragment: Fragment) -> list[SSAValue]:
        b.point, b.location = InsertPoint.before(user), user.location
        return [each.ssa for each in emitter.to_values(fragment, held[fragment], b)]

    for loop in loops:
        loop.connect(values_for)
    replaced = dict.fromkeys(op for plan in plans for op in plan.group.ops)
    _erase_together([*replaced, *(loop.old for loop in loops)])


def _erase_together(ops: Sequence[Operation]) -> None:
    for op in ops:
        op.operands = ()
    for op in ops:
        op.detach()
        op.erase()
