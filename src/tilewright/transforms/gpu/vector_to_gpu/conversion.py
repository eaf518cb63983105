"""Planning every group, then replacing those that the emitter accepts."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Protocol, TypeVar

from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.builder import Builder, Value
from tilewright.dialects import gpu, vector
from tilewright.isa.nvidia.mma_sync import LANES
from tilewright.transforms.gpu.lanes.loops import Carried, LoopRetyping
from tilewright.transforms.gpu.lanes.uniformity import Lanes, Uniformity
from tilewright.transforms.gpu.vector_to_gpu.fragments import (
    Fragment,
    Inputs,
    Plan,
    Step,
    plan_group,
)
from tilewright.transforms.gpu.vector_to_gpu.groups import SPLATS, Group, Refusal, find_groups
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
    uniformity, plans = cache(lambda: Uniformity(root, LANES)), []  # often no plan needs it
    for group in find_groups(root, needs_a_contract=emitter.needs_a_contract):
        plan = _checked_plan(group, emitter)
        if isinstance(plan, Plan):
            plan = _check_lanes(plan, uniformity()) or plan
        if isinstance(plan, Refusal):
            remark(plan.op, plan.reason)
        elif plan.steps:
            plans.append(plan)
    if plans:
        _apply(plans, emitter)


def _checked_plan(group: Group, emitter: Emitter[Any]) -> Plan | Refusal:
    plan = group.refusal or plan_group(group, emitter.inputs)
    if isinstance(plan, Refusal):
        return plan
    for step in plan.steps:
        if not isinstance(step.op, vector.TransposeOp) and (declined := emitter.check(step)):
            return Refusal(step.op, declined.reason)
    return plan


def _check_lanes(plan: Plan, uniformity: Uniformity) -> Refusal | None:
    """Only lanes that plainly differ are refused. That they agree can seldom be proved."""
    users = [(step.op, [each.value for each in step.inputs]) for step in plan.steps]
    for op, _ in users:
        if uniformity.of(op.operands) == Lanes.DIFFER:
            return Refusal(op, "an operand differs between the lanes of a subgroup")
    users += [(each.terminator, [each.initial, each.yielded]) for each, _ in plan.carried]
    for op, tiles in users:
        if uniformity.reaching(op) == Lanes.DIFFER:
            return Refusal(op, "only some lanes of a subgroup may reach the op")
        for owner in (tile.owner for tile in tiles):
            if not isinstance(owner, SPLATS) and _launch_around(owner) is not _launch_around(op):
                return Refusal(op, "a vector comes from outside the gpu.launch")
    return None


def _launch_around(item: Operation | Block) -> Operation | None:
    op = item.parent_op()
    while op is not None and not isinstance(op, gpu.LaunchOp):
        op = op.parent_op()
    return op


def _apply(plans: Sequence[Plan], emitter: Emitter[HeldT]) -> None:
    """All plans at once, so that a loop which carries several groups changes only once."""
    steps = [step for plan in plans for step in plan.steps]
    b = Builder(InsertPoint.before(steps[0].op))
    held: dict[Fragment, HeldT] = {}
    loops, added = LoopRetyping(), []
    for plan in plans:
        for old in plan.group.carried:
            loops.replace(old, [])  # it is dropped even if no form of it is needed
        for old, form in plan.carried:
            argument, result = Fragment(old.argument, form), Fragment(old.result, form)
            new = loops.replace(old, emitter.types_of(result))
            held[argument] = emitter.from_values(argument, [b.wrap(each.argument) for each in new])
            held[result] = emitter.from_values(result, [b.wrap(each.result) for each in new])
            added.append((old, form, new))

    for step in steps:
        if isinstance(step.op, vector.TransposeOp):
            held[step.fragment] = held[step.inputs[0]]
            continue
        b.point, b.location = InsertPoint.before(step.op), step.op.location
        made = emitter.emit(step, [held[each] for each in step.inputs], b)
        if made is not None:
            held[step.fragment] = made
        if isinstance(made, Value) and made.ssa.name_hint is None:
            made.ssa.name_hint = step.fragment.value.name_hint

    def values_for(user: Operation, fragment: Fragment) -> list[SSAValue]:
        b.point, b.location = InsertPoint.before(user), user.location
        return [each.ssa for each in emitter.to_values(fragment, held[fragment], b)]

    # Whatever gathers the values is written in the order of the loop's arguments.
    for old, form, new in sorted(added, key=lambda each: each[0].position):
        initial = values_for(old.loop, Fragment(old.initial, form))
        yielded = values_for(old.terminator, Fragment(old.yielded, form))
        for each, *ends in zip(new, initial, yielded, strict=True):
            each.initial, each.yielded = ends
    loops.apply(new_ones_last=True)  # where MLIR's pass puts them

    replaced = dict.fromkeys(op for plan in plans for op in plan.group.ops)
    for op in replaced:
        op.operands = ()
    for op in replaced:
        Rewriter.erase_op(op)
