"""Making loops carry fragments in place of vectors."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import chain, islice

from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.dialects import scf
from tilewright.transforms.gpu.vector_to_gpu.fragments import Form, Fragment, Plan
from tilewright.transforms.gpu.vector_to_gpu.groups import Carried
from tilewright.transforms.regions import LOOP_BOUNDS, yield_of
from tilewright.transforms.uses import replace_uses


@dataclass
class LoopChange:
    """The arguments that stay come first, then each converted one, once for each of its forms."""

    old: scf.ForOp
    forms: dict[int, list[Form]] = field(default_factory=dict)  # by position; none if it is dead
    _new: scf.ForOp = field(init=False)
    _added: list[tuple[Fragment, Fragment]] = field(init=False)  # the initial and yielded ones

    def rebuild(
        self, types_of: Callable[[Fragment], list[Attribute]]
    ) -> dict[Fragment, list[SSAValue]]:
        """Move the body to a new loop, and give its new arguments and results.

        The loop is not valid until `connect` has fed them.
        """
        old, body = self.old, self.old.body.block
        slots = [Carried(old, position) for position in range(len(old.results))]
        kept = [slot for slot in slots if slot.position not in self.forms]
        added = [(slot, form) for slot in slots for form in self.forms.get(slot.position, ())]
        self._added = [(Fragment(s.initial, f), Fragment(s.yielded, f)) for s, f in added]

        parts = [types_of(Fragment(slot.result, form)) for slot, form in added]
        types = [*(slot.result.type for slot in kept), *chain.from_iterable(parts)]
        block = Block(arg_types=[body.args[0].type, *types])
        self._new = scf.ForOp.create(
            operands=[*old.operands[:LOOP_BOUNDS], *(slot.initial for slot in kept)],
            result_types=types,
            properties=dict(old.properties),
            attributes=dict(old.attributes),
            regions=[Region(block)],
        )
        self._new.location = old.location
        Rewriter.insert_op(self._new, InsertPoint.before(old))
        yield_of(old).operands = [slot.yielded for slot in kept]
        for op in list(body.ops):
            block.add_op(body.detach_op(op))

        _replace(body.args[0], block.args[0])
        new_slots = (Carried(self._new, position) for position in range(len(types)))
        for slot, new in zip(kept, new_slots, strict=False):
            _replace(slot.argument, new.argument)
            _replace(slot.result, new.result)
        values = {}
        for (slot, form), part in zip(added, parts, strict=True):
            taken = list(islice(new_slots, len(part)))
            values[Fragment(slot.argument, form)] = [new.argument for new in taken]
            values[Fragment(slot.result, form)] = [new.result for new in taken]
        return values

    def connect(self, values_for: Callable[[Operation, Fragment], list[SSAValue]]) -> None:
        for side, user in enumerate((self._new, yield_of(self._new))):
            added = (values_for(user, fragments[side]) for fragments in self._added)
            user.operands = [*user.operands, *chain.from_iterable(added)]


def loop_changes(plans: Iterable[Plan]) -> list[LoopChange]:
    changes: dict[scf.ForOp, LoopChange] = {}
    for plan in plans:
        for loop, position in plan.group.carried:
            changes.setdefault(loop, LoopChange(loop)).forms[position] = []
        for (loop, position), form in plan.carried:
            changes[loop].forms[position].append(form)
    return list(changes.values())


def _replace(old: SSAValue, new: SSAValue) -> None:
    new.name_hint = old.name_hint
    replace_uses(old, new)
