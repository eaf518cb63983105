"""Which values may be the dimensions and symbols of an affine op."""

from collections.abc import Sequence
from enum import IntEnum

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.arith import constant_int
from tilewright.ir.types import INDEX

_SCOPES = {"builtin.module", "func.func", "gpu.func", "gpu.launch", "llvm.func"}
_INDEX_ARITHMETIC = {"affine.apply", "affine.delinearize_index", "affine.linearize_index"}
_SIZED_BY_OPERANDS = {"memref.alloc", "memref.subview", "memref.view"}
# Without a limit, verifying each op of a long chain would take quadratic time.
_VERIFIED_STEPS = 16


class Role(IntEnum):
    """A symbol is fixed within the scope, and may also stand for a dimension."""

    NEITHER = 0
    DIMENSION = 1
    SYMBOL = 2


def scope_of(op: Operation | None) -> Operation | None:
    """The function, launch or module that is `op` or is nearest around it."""
    while op is not None and op.name not in _SCOPES:
        op = op.parent_op()
    return op


def _holder(value: SSAValue) -> Operation | None:
    return value.owner.parent_op()


def is_top_level(value: SSAValue) -> bool:
    return (holder := _holder(value)) is None or holder.name in _SCOPES


def size_operands(memref: SSAValue, axis: int | None) -> Sequence[SSAValue] | None:
    """What must be symbols for `memref.dim` to give one. None when it never does."""
    while not is_top_level(memref):
        op, type = memref.owner, memref.type
        if isinstance(op, Block) or axis is None or not isinstance(type, MemRefType):
            return None
        shape = type.get_shape()
        if op.name in _SIZED_BY_OPERANDS and axis in range(len(shape)):
            position = shape[:axis].count(DYNAMIC_INDEX)
            return [op.sizes[position]] if shape[axis] == DYNAMIC_INDEX else []  # type: ignore[attr-defined]
        if op.name != "memref.cast":
            return None
        memref = op.operands[0]
    return []


class Roles:
    """The roles of values within one scope, remembered as they are worked out."""

    def __init__(self, scope: Operation | None) -> None:
        self._scope = scope
        self._known: dict[SSAValue, Role] = {}

    def of(self, value: SSAValue) -> Role:
        role = self.within(value, None)
        assert role is not None
        return role

    def within(self, value: SSAValue, steps: int | None) -> Role | None:
        """None if the answer takes a look at more than `steps` values."""
        rules: dict[SSAValue, tuple[Sequence[SSAValue], Role, Role]] = {}
        pending = [value]
        while pending:
            if (current := pending.pop()) in self._known:
                continue
            if current not in rules:
                if len(rules) == steps:
                    return None
                rules[current] = self._rule(current)
                pending += [current, *rules[current][0]]
                continue
            inputs, on_symbols, on_dimensions = rules[current]
            least = min((self._known.get(v, Role.NEITHER) for v in inputs), default=Role.SYMBOL)
            self._known[current] = (Role.NEITHER, on_dimensions, on_symbols)[least]
        return self._known[value]

    def _rule(self, value: SSAValue) -> tuple[Sequence[SSAValue], Role, Role]:
        """The values that decide, and the role when all are symbols or at least dimensions."""
        holder, op = _holder(value), value.owner
        if value.type != INDEX:
            return (), Role.NEITHER, Role.NEITHER
        if holder is None or holder is self._scope or scope_of(holder) is not self._scope:
            return (), Role.SYMBOL, Role.NEITHER
        if isinstance(op, Block):
            counts = holder.name in ("affine.for", "affine.parallel")
            return (), Role.DIMENSION if counts else Role.NEITHER, Role.NEITHER
        if op.name in ("memref.dim", "tensor.dim"):
            sizes = size_operands(op.operands[0], constant_int(op.operands[1]))
            return sizes or (), Role.NEITHER if sizes is None else Role.SYMBOL, Role.NEITHER
        if op.name in _INDEX_ARITHMETIC:
            return op.operands, Role.SYMBOL, Role.DIMENSION
        if op.has_trait(Pure, value_if_unregistered=False):
            return op.operands, Role.SYMBOL, Role.NEITHER
        return (), Role.NEITHER, Role.NEITHER


def quick_roles(op: Operation, values: Sequence[SSAValue]) -> list[Role | None]:
    """For verifiers, which accept a value whose role takes too long to find."""
    roles = Roles(scope_of(op))
    return [roles.within(value, _VERIFIED_STEPS) for value in values]


def verify_count(operands: Sequence[SSAValue], dimensions: int, symbols: int) -> None:
    if len(operands) != dimensions + symbols:
        raise VerifyException(f"expected {dimensions} dimensions and {symbols} symbols as operands")


def verify_roles(op: Operation, values: Sequence[SSAValue], dimensions: int, symbols: int) -> None:
    verify_count(values, dimensions, symbols)
    for position, role in enumerate(quick_roles(op, values)):
        needed = Role.DIMENSION if position < dimensions else Role.SYMBOL
        if role is not None and role < needed:
            raise VerifyException(f"an operand cannot be used as a {needed.name.lower()}")
