"""Following a function on buffers without running it, to find its sizes and what it asks of them.

The result is formulas over the arguments, for `runtime/programs/sizes.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, repeat
from typing import Any, TypeAlias

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, i1
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind, AffineConstantExpr, AffineDimExpr

from tilewright.dialects.arith import CMPI_PREDICATES, constant_int
from tilewright.dialects.common.shaped import mixed
from tilewright.dialects.func import FuncOp, function_named
from tilewright.ir import types
from tilewright.runtime.programs.sizes import OPERATIONS, Term, apply

_MOST_CALLS, _DEEPEST = 10_000, 16
_AFFINE = {
    AffineBinaryOpKind.Add: "addi",
    AffineBinaryOpKind.Mul: "muli",
    AffineBinaryOpKind.FloorDiv: "floordivsi",
    AffineBinaryOpKind.CeilDiv: "ceildivsi",
}
_EXTREMES = {"affine.apply": "", "affine.min": "minsi", "affine.max": "maxsi"}
_ON_BITS = "andi", "ori", "xori", "select"
_KEEP_NUMBERS = "arith.index_cast", "arith.extsi"


@dataclass(frozen=True)
class Memory:
    sizes: tuple[Term | None, ...]
    buffer: str | None = None  # if it is the whole of one that has a name


Known: TypeAlias = Term | Memory | None


@dataclass(frozen=True)
class Check:
    op: Operation  # a cf.assert
    message: str
    holds: Term
    compared: Sequence[Term]


class Tracer:
    """What it cannot follow is unknown. Integers are held as signed, but i1 as 0 or 1."""

    def __init__(self) -> None:
        self.formulas: list[dict[str, Any]] = []
        self.checks: list[Check] = []  # that every call meets
        self.is_complete = True  # whether it has seen each op that can run
        self.values: dict[SSAValue, Known] = {}
        self._names: dict[tuple[object, ...], str] = {}
        self._is_certain, self._calls, self._depth = True, 0, 0

    def trace(self, function: FuncOp) -> list[Known]:
        """Gives the results. The arguments have the names of their C parameters."""
        arguments = [_argument(f"arg{i}", t) for i, t in enumerate(function.function_type.inputs)]
        return self._enter(function, arguments)

    def needed(self, *roots: object) -> list[dict[str, Any]]:
        """The formulas that the terms anywhere in these lists and dicts rest on."""
        names, kept = names_in(roots), []
        for formula in reversed(self.formulas):
            if formula["name"] in names:
                names |= names_in(formula["operands"])
                kept.append(formula)
        return kept[::-1]

    def formula(self, operation: str, *operands: Any) -> Term | None:
        if any(not isinstance(each, int | str) for each in operands):
            return None
        if all(isinstance(each, int) for each in operands):
            return apply(operation, operands)
        if (neutral := {"addi": 0, "muli": 1}.get(operation)) in operands:
            other: Term = operands[operands[0] == neutral]
            return other
        if (key := (operation, *operands)) not in self._names:
            name = self._names[key] = f"size{len(self.formulas)}"
            self.formulas.append({"name": name, "op": operation, "operands": list(operands)})
        return self._names[key]

    def product(self, terms: Sequence[Term | None]) -> Term | None:
        return reduce(lambda a, b: self.formula("muli", a, b), terms, 1)  # type: ignore[arg-type,return-value]

    def term(self, value: SSAValue | int) -> Term | None:
        known = value if isinstance(value, int) else self.values.get(value)
        return None if isinstance(known, Memory) else known

    def memory(self, value: SSAValue) -> Memory:
        known = self.values.get(value)
        return known if isinstance(known, Memory) else _stated(value.type, ())

    def visit(self, op: Any) -> Sequence[Known]:
        """Gives what is known of the results, or of none."""
        if op.name == "func.call":
            return self._call(op, function_named(op.callee, op))
        if op.name == "cf.assert":
            if self._is_certain and (holds := self.term(op.arg)) not in (None, 1):
                is_comparison = getattr(op.arg.owner, "name", "") == "arith.cmpi"
                compared = (
                    [self.term(each) for each in op.arg.owner.operands] if is_comparison else []
                )
                self.checks.append(Check(op, op.msg.data, holds, compared))  # type: ignore[arg-type]
            return []
        self.is_complete &= op.name != "func.call_indirect"
        for region in op.regions:
            self._perhaps(region.blocks)
        if len(op.results) != 1:
            return []
        return [self._view(op) if isinstance(op.results[0].type, MemRefType) else self._number(op)]

    def run(self, block: Block, arguments: Sequence[Known]) -> list[Known]:
        """Gives the operands of its terminator. Arguments that are left out are unknown."""
        self.values.update(zip(block.args, chain(arguments, repeat(None)), strict=False))
        for op in block.ops:
            self.values.update(zip(op.results, chain(self.visit(op), repeat(None)), strict=False))
        return [self.values.get(each) for each in block.last_op.operands] if block.last_op else []

    def _enter(self, function: FuncOp, arguments: Sequence[Known]) -> list[Known]:
        first, *others = function.body.blocks
        outer, self.values = self.values, {}
        results = self.run(first, arguments)
        self._perhaps(others)
        self.values = outer
        return [] if others else results

    def _perhaps(self, blocks: Sequence[Block]) -> None:
        outer, self._is_certain = self._is_certain, False
        for block in blocks:
            self.run(block, [])
        self._is_certain = outer

    def _call(self, op: Operation, callee: FuncOp) -> list[Known]:
        if callee.is_declaration:
            return []
        if self._calls == _MOST_CALLS or self._depth == _DEEPEST:
            self.is_complete = False
            return []
        self._calls, self._depth = self._calls + 1, self._depth + 1
        results = self._enter(callee, [self.values.get(each) for each in op.operands])
        self._depth -= 1
        return results

    def _view(self, op: Any) -> Memory:
        type, source = op.results[0].type, self.memory(op.operands[0]) if op.operands else None
        match op.name.removeprefix("memref."):
            case "alloc" | "alloca":
                return _stated(type, [self.term(each) for each in op.operands])
            case "cast" | "assume_alignment" if source and isinstance(
                op.operands[0].type, MemRefType
            ):
                return source
            case "collapse_shape" if source:
                groups = ([source.sizes[axis] for axis in group] for group in op.groups())
                return replace(source, sizes=tuple(map(self.product, groups)))
            case "expand_shape" if source:
                sizes = mixed(op.static_output_shape, op.output_shape)
                return replace(source, sizes=tuple(map(self.term, sizes)))
            case "subview":
                return _stated(type, [self.term(each) for each in op.sizes])
            case "reinterpret_cast":
                return Memory(tuple(map(self.term, op.lists()[1])))
        return _stated(type, ())

    def _number(self, op: Any) -> Term | None:
        type, operands = op.results[0].type, [self.term(each) for each in op.operands]
        if types.shape_of(type) or not types.is_integer(type) or type != types.element_of(type):
            return None
        bits, name = types.bits_of(type), op.name.removeprefix("arith.")
        if (number := constant_int(op.results[0])) is not None:
            return number & 1 if type == i1 else apply("addi", (number, 0))
        if op.name == "memref.dim":
            sizes, axis = self.memory(op.operands[0]).sizes, operands[1]
            return sizes[axis] if isinstance(axis, int) and 0 <= axis < len(sizes) else None
        if op.name in _EXTREMES:
            map = op.map.data
            found = [self._affine(each, map.num_dims, operands) for each in map.results]
            return reduce(lambda a, b: self.formula(_EXTREMES[op.name], a, b), found)
        if not op.operands or (op.operands[-1].type == i1 and name not in _ON_BITS):
            return None
        if name == "cmpi":
            return self.formula(CMPI_PREDICATES[op.predicate.value.data], *operands)
        if op.name in _KEEP_NUMBERS:
            return operands[0] if bits >= types.bits_of(op.operands[0].type) else None
        is_exact = name in OPERATIONS and (bits == 64 or name in _ON_BITS)
        return self.formula(name, *operands) if is_exact else None

    def _affine(self, index: Any, dimensions: int, operands: Sequence[Term | None]) -> Term | None:
        if isinstance(index, AffineConstantExpr):
            return int(index.value)
        if not isinstance(index, AffineBinaryOpExpr):
            first = 0 if isinstance(index, AffineDimExpr) else dimensions
            return operands[first + int(index.position)]
        a, b = (self._affine(side, dimensions, operands) for side in (index.lhs, index.rhs))
        if index.kind in _AFFINE:
            return self.formula(_AFFINE[index.kind], a, b)
        return self.formula("subi", a, self.formula("muli", self.formula("floordivsi", a, b), b))


def names_in(data: object) -> set[str]:
    if isinstance(data, dict):
        return names_in(list(data.values()))
    if isinstance(data, list | tuple):
        return {name for each in data for name in names_in(each)}
    return {data} if isinstance(data, str) else set()


def _stated(type: Attribute, dynamic: Sequence[Term | None]) -> Memory:
    rest = iter(dynamic)
    return Memory(
        tuple(next(rest, None) if n == DYNAMIC_INDEX else n for n in types.shape_of(type))
    )


def _argument(name: str, type: Attribute) -> Known:
    if isinstance(type, MemRefType):
        sizes = (
            f"{name}_size{i}" if n == DYNAMIC_INDEX else n for i, n in enumerate(type.get_shape())
        )
        return Memory(tuple(sizes), name)
    return name if type == types.element_of(type) else None
