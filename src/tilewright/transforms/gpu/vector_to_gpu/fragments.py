"""The roles that each vector of a group plays, found by working back from the group's writes."""

from collections.abc import Callable
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import NamedTuple, TypeAlias

from xdsl.dialects.builtin import IntegerType, Signedness
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.dialects import arith, vector
from tilewright.dialects.gpu import Role
from tilewright.ir.types import bits_of, element_of, is_integer, shape_of
from tilewright.transforms.gpu.lanes.loops import Carried, producer_of
from tilewright.transforms.gpu.vector_to_gpu.groups import Group, Refusal, tile_operands
from tilewright.transforms.gpu.vector_to_gpu.matmuls import factors_of
from tilewright.transforms.rewrite import Declined


class Form(NamedTuple):
    """How a user needs a vector to be held."""

    role: Role
    transposed: bool = False
    sign: Signedness = Signedness.SIGNLESS  # set on the way back through an integer extension
    factor: Attribute | None = None  # what the instruction multiplies, where layouts depend on it


class Fragment(NamedTuple):
    """A vector in one form. A vector that is needed in several is computed once for each."""

    value: SSAValue
    form: Form

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.value.type)[:: -1 if self.form.transposed else 1]

    @property
    def element(self) -> Attribute:
        if self.form.sign == Signedness.SIGNLESS:
            return element_of(self.value.type)
        return IntegerType(bits_of(self.value.type), self.form.sign)


class Step(NamedTuple):
    """`op` gives `fragment` from `inputs`. A write's fragment is the one that it stores."""

    op: Operation
    fragment: Fragment
    inputs: tuple[Fragment, ...]


@dataclass
class Plan:
    group: Group
    steps: list[Step]  # each comes after those of its inputs, but for inputs that a loop carries
    carried: list[tuple[Carried, Form]]


Inputs: TypeAlias = tuple[Fragment, ...] | Declined
# Given a fragment's producer, the fragment, and the inputs that any emitter would need for it.
Refine: TypeAlias = Callable[[Operation | Carried, Fragment, Inputs], Inputs]


def plan_group(group: Group, refine: Refine) -> Plan | Refusal:
    """What the group's writes need. Its other ops are dead."""
    stores = []
    for op in group.ops:
        if isinstance(op, vector.TransferWriteOp):
            stored = Fragment(op.vector, Form(Role.C))
            stores.append(Step(op, stored, (stored,)))

    steps: dict[Fragment, Step] = {}
    carried: dict[tuple[Carried, Form], None] = {}
    pending = [store.fragment for store in stores]
    while pending:
        fragment = pending.pop()
        producer, form = producer_of(fragment.value), fragment.form
        if fragment in steps or (producer, form) in carried:
            continue
        inputs = refine(producer, fragment, _inputs(producer, fragment))
        if isinstance(inputs, Declined):
            op = producer.loop if isinstance(producer, Carried) else producer
            return Refusal(op, inputs.reason)
        if isinstance(producer, Carried):
            carried[producer, form] = None
        else:
            steps[fragment] = Step(producer, fragment, inputs)
        pending += reversed(inputs)

    order = TopologicalSorter({f: step.inputs for f, step in steps.items()}).static_order()
    return Plan(group, [*(steps[f] for f in order if f in steps), *stores], list(carried))


def _inputs(producer: Operation | Carried, fragment: Fragment) -> Inputs:
    type, form = fragment.value.type, fragment.form
    if len(shape_of(type)) != 2 or vector.is_scalable(type):
        return Declined(f"{type} is not a 2-D vector of fixed size")
    if isinstance(producer, vector.ContractionOp):
        return _contract_inputs(producer, form)
    if isinstance(producer, vector.TransposeOp):
        swaps = producer.permutation.get_values()[0] == 1
        return (Fragment(producer.vector, form._replace(transposed=form.transposed != swaps)),)
    if isinstance(producer, Carried):
        return Fragment(producer.initial, form), Fragment(producer.yielded, form)
    if isinstance(producer, vector.BroadcastOp) and producer.source.type != element_of(type):
        return Declined("the broadcast is not of a scalar")
    if isinstance(producer, arith.ConstantOp) and not arith.is_splat(producer.value):
        return Declined("the constant's elements are not all the same")
    return tuple(Fragment(operand, form) for operand in tile_operands(producer) or ())


def _contract_inputs(op: vector.ContractionOp, form: Form) -> Inputs:
    if op.kind != vector.ADD:
        return Declined("the contract is not a sum")
    factors = factors_of(op, transposed=form.transposed)
    if isinstance(factors, Declined):
        return factors
    if form.role != Role.C:
        return Declined("the contract's result is a factor of another")
    factor, acc = element_of(op.lhs.type), element_of(op.acc.type)
    if is_integer(factor) != is_integer(acc) or bits_of(factor) > bits_of(acc):
        return Declined(f"products of {factor} cannot be accumulated in {acc}")
    a, b = factors
    return (
        Fragment(a.value, Form(Role.A, a.transposed)),
        Fragment(b.value, Form(Role.B, b.transposed)),
        Fragment(op.acc, form),
    )
