"""Planning every group, then replacing those that the emitter accepts."""

from collections.abc import Sequence
from typing import Protocol

from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Value
from tilewright.transforms.rewrite import Declined, Remark
from tilewright.transforms.vector_to_gpu.fragments import ABSORBED, Fragment, Plan, Step, plan_group
from tilewright.transforms.vector_to_gpu.groups import Group, Refusal, find_groups
from tilewright.transforms.vector_to_gpu.lanes import Lanes
from tilewright.transforms.vector_to_gpu.loops import loop_changes


class Emitter(Protocol):
    """One way to hold fragments. It never sees loops, transposes or integer extensions."""

    def type_of(self, fragment: Fragment) -> Attribute: ...

    def check(self, step: Step) -> Declined | None:
        """Why the step cannot be emitted, if so. Changes nothing."""

    def emit(self, step: Step, inputs: Sequence[Value], b: Builder) -> Value | None:
        """Write a step that passed the check, and give its fragment. A write gives None."""


def convert_groups(root: Operation, emitter: Emitter, remark: Remark) -> None:
    lanes, plans = Lanes(root), []
    for group in find_groups(root):
        plan = _checked_plan(group, lanes, emitter)
        if isinstance(plan, Refusal):
            remark(plan.op, plan.reason)
        elif plan.steps:
            plans.append(plan)
    if plans:
        _apply(plans, emitter)


def _checked_plan(group: Group, lanes: Lanes, emitter: Emitter) -> Plan | Refusal:
    plan = group.refusal or plan_group(group)
    if isinstance(plan, Refusal):
        return plan
    for step in plan.steps:
        if not isinstance(step.op, ABSORBED) and (declined := emitter.check(step)):
            return Refusal(step.op, declined.reason)
    return lanes.check(plan) or plan


def _apply(plans: Sequence[Plan], emitter: Emitter) -> None:
    """All plans at once, so that a loop which many groups share is rebuilt only once."""
    steps = [step for plan in plans for step in plan.steps]
    b = Builder(InsertPoint.before(steps[0].op))
    values: dict[Fragment, SSAValue] = {}
    loops = loop_changes(plans)
    for loop in loops:
        values.update(loop.rebuild(emitter.type_of))

    for step in steps:
        if isinstance(step.op, ABSORBED):
            values[step.fragment] = values[step.inputs[0]]
            continue
        b.point, b.location = InsertPoint.before(step.op), step.op.location
        result = emitter.emit(step, [b.wrap(values[each]) for each in step.inputs], b)
        if result is not None:
            values[step.fragment] = result.ssa
            result.ssa.name_hint = step.fragment.value.name_hint

    for loop in loops:
        loop.connect(values)
    replaced = dict.fromkeys(op for plan in plans for op in plan.group.ops)
    _erase_together([*replaced, *(loop.old for loop in loops)])


def _erase_together(ops: Sequence[Operation]) -> None:
    for op in ops:
        op.operands = ()
    for op in ops:
        op.detach()
        op.erase()
