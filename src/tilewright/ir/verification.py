"""Checking IR, with each error at the op that causes it.

xDSL's `Operation.verify` knows nothing of dominance, takes quadratic time on many blocks, and
prints the whole module into its errors.
"""

from collections.abc import Callable, Hashable
from copy import copy
from functools import cache
from inspect import getclosurevars
from typing import Any

from xdsl.dialects.builtin import DenseArrayBase, ModuleOp, UnregisteredOp
from xdsl.ir import Block, Operation
from xdsl.irdl import IRDLOperation, traits_def
from xdsl.traits import IsolatedFromAbove, IsTerminator, NoTerminator, OpTrait, SymbolTable
from xdsl.utils.exceptions import VerifyException

from tilewright.ir.diagnostics import IRError, explain
from tilewright.ir.limits import room_for_ir
from tilewright.ir.structure import verify_structure
from tilewright.ir.traversal import name_of, nested_ops

Check = Callable[[Any], None]


@room_for_ir()
def verify(root: Operation) -> None:
    """Raise an `IRError` unless `root`, which is isolated from above, is valid with all in it."""
    verify_structure(root)
    ops = [root, *nested_ops(root)]
    well_typed: set[Hashable] = set()
    confusion: IRError | None = None
    for op in ops:
        try:
            _verify_op(op, well_typed)
        except VerifyException as error:
            raise _error(op, explain(error)) from None
        except Exception as error:  # most often a sign that an op further on is at fault
            confusion = confusion or _error(op, explain(error))
    for op in ops:
        for region in op.regions:
            for block in region.blocks:
                _verify_terminator(op, block)
    if confusion:
        raise confusion


def is_valid_alone(op: Operation) -> bool:
    """By its own checks, without those of the ops inside and around it."""
    try:
        _verify_op(op, set())
    except Exception:  # a check may trip over an op inside, which is not verified yet
        return False
    return True


def _error(op: Operation, message: str) -> IRError:
    return IRError(op, f"'{name_of(op)}' op {message}")


def _verify_op(op: Operation, well_typed: set[Hashable]) -> None:
    if op.successors and op.next_op is not None:
        raise VerifyException("has successors, so it must end its block")
    if not isinstance(op, IRDLOperation):
        return
    constraints, checks = _checks(type(op))
    if op.regions or op.successors:
        constraints(op)
    elif (signature := _signature(op)) not in well_typed:
        constraints(op)
        well_typed.add(signature)
    for check in checks:
        check(op)
    if isinstance(op, ModuleOp) and op.body.block.args:
        raise VerifyException("region should have no arguments")


def _signature(op: Operation) -> Hashable:
    """All that an op's constraints see. Identities are much faster to compare than attributes."""
    return (
        type(op),
        tuple([id(operand.type) for operand in op.operands]),
        tuple([id(result.type) for result in op.results]),
        tuple([(name, _identity(value)) for name, value in op.properties.items()]),
        tuple([(name, _identity(value)) for name, value in op.attributes.items()]),
    )


def _identity(value: object) -> Hashable:
    """Each op has its own copy of its segment sizes."""
    return (id(value.elt_type), value.data.data) if type(value) is DenseArrayBase else id(value)


@cache
def _checks(op_type: type[IRDLOperation]) -> tuple[Check, list[Check]]:
    """xDSL's `verify_` taken apart: the declared constraints, then traits and the op's own code."""
    definition = copy(op_type.get_irdl_definition())
    definition.traits = traits_def()
    checks: list[Check] = [
        trait.verify
        for trait in sorted(op_type.traits, key=lambda trait: type(trait).__name__)
        if type(trait).verify is not OpTrait.verify
        and not isinstance(trait, IsolatedFromAbove | SymbolTable)  # see `verify_structure`
    ]
    own = getclosurevars(op_type.verify_).nonlocals.get("custom_verify", op_type.verify_)
    return definition.verify, checks if own is Operation.verify_ else [*checks, own]


def _verify_terminator(owner: Operation, block: Block) -> None:
    is_alone = block.prev_block is None and block.next_block is None
    if is_alone and (isinstance(owner, UnregisteredOp) or owner.has_trait(NoTerminator)):
        return
    if block.last_op is None:
        raise _error(owner, "has an empty block: expected at least a terminator")
    if not block.last_op.has_trait(IsTerminator):
        raise _error(block.last_op, "ends a block with no terminator")
