"""What a function does with its integer arguments, and which numbers matter to it."""

from collections import deque
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from sys import float_info
from typing import Any, cast

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AffineMapAttr,
    AffineSetAttr,
    ArrayAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IntegerAttr,
    MemRefType,
    VectorType,
)
from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineConstantExpr
from xdsl.irdl import IRDLOperation

from tilewright.checker.functions import Function, callees, reachable_ops
from tilewright.checker.outside.calls import is_unknown
from tilewright.interpreter.core.kinds import FLOAT_DTYPES, Kind, is_opaque, kind_of
from tilewright.ir import types
from tilewright.ir.symbols import symbols_used_by


class Role(Enum):
    """In order of precedence: a step of 0 is never valid, and a size of 0 often is."""

    STEP = auto()
    POSITION = auto()
    SIZE = auto()
    DATA = auto()


# By the name of the operand, which the dialects share.
_ROLES = {
    **dict.fromkeys(["step", "steps", "strides"], Role.STEP),
    **dict.fromkeys(["indices", "src_indices", "dst_indices", "index"], Role.POSITION),
    **dict.fromkeys(["offsets", "offset", "byte_shift", "linear_index"], Role.POSITION),
    **dict.fromkeys(["dynamic_position", "tile_slice_index", "multi_index"], Role.POSITION),
    **dict.fromkeys(["lb", "lower_bounds", "lower_operands"], Role.POSITION),
    **dict.fromkeys(["ub", "upper_bounds", "upper_operands", "src_elements"], Role.SIZE),
    **dict.fromkeys(["size", "sizes", "dynamic_sizes", "output_shape"], Role.SIZE),
    **dict.fromkeys(["mask_dim_sizes", "dynamic_basis"], Role.SIZE),
    **{f"{level}_{axis}": Role.SIZE for level in ("grid", "block") for axis in "xyz"},
}
_SHIFTS = ("arith.shli", "arith.shrsi", "arith.shrui", "index.shl", "index.shrs", "index.shru")
_SIZE_QUERIES = ("memref.dim", "tensor.dim")
_INSPECTING = ("arith.cmpf", "arith.fpto", "arith.remf", "math.is")
_LARGEST_LANDMARK = 1 << 20


class Uses:
    """The flow of values through a function and those that it calls."""

    def __init__(self, function: Function) -> None:
        self.arguments = function.body.blocks[0].args
        self._users: dict[SSAValue[Any], list[SSAValue[Any]]] = {}
        self._sources: dict[SSAValue[Any], list[SSAValue[Any]]] = {}
        self._roles: dict[SSAValue[Any], set[Role]] = {}
        for op in reachable_ops(function):
            for operand, role in _operand_roles(op):
                self._roles.setdefault(operand, set()).add(role)
            for source, user in _flows(op):
                self._users.setdefault(source, []).append(user)
                self._sources.setdefault(user, []).append(source)

    def roles(self, argument: SSAValue[Any]) -> list[Role]:
        """Of a scalar, or of the elements in a vector, tensor or memref."""
        found: set[Role] = set()
        seen, pending, is_affine = {argument}, deque([argument]), False
        while pending:
            value = pending.popleft()
            found |= self._roles.get(value, set())
            if value.type == types.INDEX:
                is_affine |= any(use.operation.name.startswith("affine.") for use in value.uses)
            for user in self._users.get(value, ()):
                if user not in seen and _carries_number(user):
                    seen.add(user)
                    pending.append(user)
        # Affine expressions may be rearranged as if nothing overflowed, so they get modest numbers.
        if is_affine and not found:
            found.add(Role.POSITION)
        is_index = types.element_of(argument.type) == types.INDEX
        if not found or not (is_affine or is_index or Role.SIZE in found):
            found.add(Role.DATA)
        return [role for role in Role if role in found]

    def arguments_behind(self, op: Operation) -> set[int]:
        """The positions of the arguments on which the op's operands depend."""
        seen, pending = set(op.operands), list(op.operands)
        while pending:
            fresh = set(self._sources.get(pending.pop(), ())) - seen
            seen |= fresh
            pending += fresh
        return {argument.index for argument in self.arguments if argument in seen}


def _carries_number(value: SSAValue[Any]) -> bool:
    element = types.element_of(types.element_of(value.type))
    is_size = isinstance(value, OpResult) and value.op.name in _SIZE_QUERIES
    return types.is_integer(element) and element != types.integer(1) and not is_size


def _operand_roles(op: Operation) -> Iterator[tuple[SSAValue[Any], Role]]:
    if op.name in _SHIFTS:
        yield op.operands[1], Role.POSITION
    elif op.name == "affine.parallel":
        yield from ((operand, Role.SIZE) for operand in op.operands)
    elif isinstance(op, IRDLOperation):
        for name, _ in op.get_irdl_definition().operands:
            if name in _ROLES and (held := getattr(op, name)) is not None:
                for operand in [held] if isinstance(held, SSAValue) else held:
                    yield operand, _ROLES[name]


def _flows(op: Operation) -> Iterator[tuple[SSAValue[Any], SSAValue[Any]]]:
    """Pairs of a value and one that may depend on it."""
    yield from ((operand, result) for operand in op.operands for result in op.results)
    blocks = [*(block for region in op.regions for block in region.blocks), *op.successors]
    passed_on: list[SSAValue[Any]] = [argument for block in blocks for argument in block.args]
    if op.next_op is None and (parent := op.parent_op()) is not None:
        passed_on += parent.results
    yield from ((a, b) for a in op.operands for b in passed_on if a.type == b.type)
    for callee in callees(op):
        parameters = callee.body.blocks[0].args[: len(callee.function_type.inputs)]
        yield from zip(reversed(op.operands), reversed(parameters), strict=False)


def _types_in(function: Function) -> set[Attribute]:
    found = set(function.function_type.inputs.data)
    return found | {result.type for op in reachable_ops(function) for result in op.results}


def float_kinds(function: Function) -> set[Kind]:
    elements = {types.element_of(types.element_of(type)) for type in _types_in(function)}
    return {kind_of(type) for type in elements if type in FLOAT_DTYPES}


def inspects_floats(function: Function) -> bool:
    """Whether it has an op that does more with floats than move them, without rounding any."""
    return any(op.name.startswith(_INSPECTING) for op in reachable_ops(function))


def _answered_types(function: Function) -> Iterator[Attribute | None]:
    """Of all that the outside world may make up. None stands for its choice of a branch."""
    for op in reachable_ops(function):
        symbols = list(symbols_used_by(op))
        is_import = any(
            s.name == "memref.global" and not s.properties.get("initial_value") for s in symbols
        )
        is_opaque_op = any(map(is_opaque, (*op.operand_types, *op.result_types)))
        if is_import or is_opaque_op or any(map(is_unknown, (op, *symbols))):
            yield from op.result_types
            yield from (type for type in op.operand_types if isinstance(type, MemRefType))
            yield from (type for r in op.regions for block in r.blocks for type in block.arg_types)
            yield from (None for _ in op.successors)


def hears_from_outside(function: Function) -> bool:
    """It may also answer through a global."""
    ops = list(reachable_ops(function))
    calls_out = any(is_unknown(each) for op in ops for each in (op, *symbols_used_by(op)))
    has_global = any(op.name == "memref.get_global" for op in ops)
    return (calls_out and has_global) or any(True for _ in _answered_types(function))


def hears_of_sizes(function: Function) -> bool:
    return any(type and DYNAMIC_INDEX in types.shape_of(type) for type in _answered_types(function))


def depends_on_vscale(function: Function) -> bool:
    elements = (each for type in _types_in(function) for each in (type, types.element_of(type)))
    return any(isinstance(t, VectorType) and any(t.get_scalable_dims()) for t in elements) or any(
        op.name in ("vector.vscale", "arm_sme.streaming_vl") for op in reachable_ops(function)
    )


def landmarks(function: Function) -> list[int]:
    """The static sizes and constants that could be a size or an index, in ascending order."""
    numbers = {size for type in _types_in(function) for size in types.shape_of(type)}
    numbers |= {n for n in constants(function) if isinstance(n, int)}
    return sorted(n for n in numbers if 0 < n <= _LARGEST_LANDMARK)


def constants(function: Function) -> list[int | float]:
    ops = reachable_ops(function)
    held = (a for op in ops for name, a in op.properties.items() if not name.endswith("Sizes"))
    # 1 and 1.0 are one key, so the type is part of it.
    found = {(n, isinstance(n, int)) for n in _numbers_in(held) if abs(n) <= float_info.max}
    return [n for n, _ in sorted(found)]


def _numbers_in(attributes: Iterable[Attribute]) -> Iterator[int | float]:
    for attribute in attributes:
        if isinstance(attribute, IntegerAttr | FloatAttr):
            yield attribute.value.data
        elif isinstance(attribute, DenseArrayBase):
            yield from attribute.get_values()
        elif isinstance(attribute, DenseIntOrFPElementsAttr):
            if len(attribute) and types.element_of(attribute.type) in _PLAIN_ELEMENTS:
                yield cast(float, next(iter(attribute.iter_values())))
        elif isinstance(attribute, ArrayAttr):
            yield from _numbers_in(attribute.data)
        elif isinstance(attribute, AffineMapAttr | AffineSetAttr):
            data: Any = attribute.data
            roots = data.results if isinstance(attribute, AffineMapAttr) else _sides(data)
            leaves = (expression for root in roots for expression in root.dfs())
            yield from (abs(e.value) for e in leaves if isinstance(e, AffineConstantExpr))


def _sides(affine_set: Any) -> list[Any]:
    return [side for each in affine_set.constraints for side in (each.lhs, each.rhs)]


_PLAIN_ELEMENTS = {*types.FLOAT_DTYPES, types.INDEX, *map(types.integer, (8, 16, 32, 64))}
