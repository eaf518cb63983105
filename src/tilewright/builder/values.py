"""Values with Python's operators, and the core that inserts ops and constants."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from xdsl.dialects.builtin import IntegerAttr, LocationAttr, UnknownLoc, f64, i1, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.dialects.arith import CMPF_PREDICATES, CMPI_PREDICATES, ConstantOp
from tilewright.formats.dtypes import float_info
from tilewright.ir import floats, types
from tilewright.ir.constants import from_bits
from tilewright.ir.registry import op_class
from tilewright.ir.traversal import entry_block

Operand: TypeAlias = "Value | float"  # a number stands for a constant of the type that is needed
Index: TypeAlias = "Value | int"
OpT = TypeVar("OpT", bound=Operation)


def _operator(
    on_integers: str, on_floats: str = "", *, identity: int | None = None
) -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        if not types.is_integer(self.type):
            return self.builder.binary(f"arith.{on_floats}", self, other)
        if other == identity:
            return self
        return self.builder.binary(f"arith.{on_integers}", self, other)

    return apply


def _comparison(predicate: str) -> Callable[["Value", Operand], "Value"]:
    return lambda self, other: self.builder.compare(predicate, self, other)


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """An SSA value. Comparisons are signed; `//`, `%` and `>>` are unsigned."""

    ssa: SSAValue[Any]
    builder: "CoreBuilder"

    @property
    def type(self) -> Attribute:
        type: Attribute = self.ssa.type
        return type

    @property
    def shape(self) -> tuple[int, ...]:
        return types.shape_of(self.type)

    @property
    def element(self) -> Attribute:
        return types.element_of(self.type)

    def named(self, name: str) -> "Value":
        self.ssa.name_hint = name
        return self

    def cast(self, op: str, element: Attribute) -> "Value":
        """Convert each element with the `arith` op of this name."""
        if element == self.element:
            return self
        return self.builder.value(f"arith.{op}", [self], types.with_element(self.type, element))

    def to_float(self, element: Attribute) -> "Value":
        """Convert floats to another float type, with at most one rounding."""
        source, target = types.bits_of(self.type), types.bits_of(element)
        if source == target and element != self.element:
            return self.cast("extf", f64).cast("truncf", element)
        return self.cast("extf" if source < target else "truncf", element)

    def equals(self, other: Operand) -> "Value":
        return self.builder.compare("eq", self, other)

    __add__ = _operator("addi", "addf", identity=0)
    __sub__ = _operator("subi", "subf", identity=0)
    __mul__ = _operator("muli", "mulf", identity=1)
    __floordiv__ = _operator("divui", identity=1)
    __mod__ = _operator("remui")
    __and__ = _operator("andi")
    __or__ = _operator("ori", identity=0)
    __xor__ = _operator("xori", identity=0)
    __lshift__ = _operator("shli", identity=0)
    __rshift__ = _operator("shrui", identity=0)
    __lt__ = _comparison("slt")
    __le__ = _comparison("sle")
    __gt__ = _comparison("sgt")
    __ge__ = _comparison("sge")

    def __bool__(self) -> bool:
        raise TypeError("a Value is known only at run time: use Builder.branch or Builder.select")


class CoreBuilder:
    """Inserts ops at a point. Constants go to the top of their function, once each."""

    def __init__(self, point: InsertPoint) -> None:
        self.point = point
        self.location: LocationAttr = UnknownLoc()  # given to each new op
        self.on_insert: Callable[[Operation], None] = lambda op: None
        self._constants: dict[tuple[Block, Attribute, str], Value] = {}

    @contextmanager
    def at(self, point: InsertPoint) -> Iterator[None]:
        outer, self.point = self.point, point
        try:
            yield
        finally:
            self.point = outer

    def entry_block(self) -> Block:
        """The first block of the function, or other isolated op, that is being written."""
        return entry_block(self.point.block)

    def wrap(self, value: SSAValue[Any]) -> Value:
        return Value(value, self)

    def insert(self, op: OpT) -> OpT:
        op.location = self.location
        Rewriter.insert_op(op, self.point)
        self.on_insert(op)
        return op

    def move(self, ops: Sequence[Operation]) -> None:
        """Insert ops that were detached from elsewhere. They keep their locations."""
        Rewriter.insert_op(ops, self.point)

    def op(
        self,
        name: str,
        operands: Sequence[Value] = (),
        results: Sequence[Attribute] = (),
        properties: Mapping[str, Attribute] = {},
        regions: Sequence[Region] = (),
    ) -> Operation:
        return self.insert(
            op_class(name).create(
                operands=[operand.ssa for operand in operands],
                result_types=results,
                properties=dict(properties),
                regions=regions,
            )
        )

    def value(
        self, name: str, operands: Sequence[Value], type: Attribute, **properties: Attribute
    ) -> Value:
        """The result of a new op that has one."""
        return self.wrap(self.op(name, operands, [type], properties).results[0])

    def results(self, op: Operation) -> list[Value]:
        return [self.wrap(result) for result in op.results]

    def constant(self, value: float | Sequence[float], type: Attribute = types.INDEX) -> Value:
        entry = self.entry_block()
        key = (entry, type, repr(value))  # repr tells -0.0 from 0.0
        known = self._constants.get(key)
        if known is None or known.ssa.owner.parent is None:
            with self.at(InsertPoint.at_start(entry)):
                known = self.value(ConstantOp.name, [], type, value=_attribute(value, type))
            if type == types.INDEX:
                known.named(f"c{value}")
            self._constants[key] = known
        return known

    def local_constant(self, bits: int, type: Attribute) -> Value:
        """With these bits in each element. Unlike `constant`, it is written at the point."""
        return self.value(ConstantOp.name, [], type, value=from_bits(type, [bits]))

    def operand(self, value: Operand, type: Attribute = types.INDEX) -> Value:
        return value if isinstance(value, Value) else self.constant(value, type)

    def binary(self, name: str, lhs: Value, rhs: Operand) -> Value:
        return self.value(name, [lhs, self.operand(rhs, lhs.type)], lhs.type)

    def compare(self, predicate: str, lhs: Value, rhs: Operand) -> Value:
        is_integer = types.is_integer(lhs.type)
        predicates = CMPI_PREDICATES if is_integer else CMPF_PREDICATES
        return self.value(
            "arith.cmpi" if is_integer else "arith.cmpf",
            [lhs, self.operand(rhs, lhs.type)],
            types.with_element(lhs.type, i1),
            predicate=IntegerAttr(predicates.index(predicate), i64),
        )

    def select(self, condition: Value, if_true: Value, if_false: Operand) -> Value:
        operands = [condition, if_true, self.operand(if_false, if_true.type)]
        return self.value("arith.select", operands, if_true.type)

    def min(self, lhs: Value, rhs: Operand) -> Value:
        return self.binary("arith.minsi", lhs, rhs)

    def max(self, lhs: Value, rhs: Operand) -> Value:
        return self.binary("arith.maxsi", lhs, rhs)

    def combine(self, kind: str, lhs: Value, rhs: Value) -> Value:
        """`kind` is as the reductions of `vector` spell it."""
        if kind in ("add", "mul", "and", "or", "xor"):
            kind += "i" if types.is_integer(lhs.type) else "f"
        return self.binary(f"arith.{kind}", lhs, rhs)

    def neutral(self, kind: str, type: Attribute) -> Value:
        """What combining no values gives."""
        if types.is_integer(type):
            top = 1 << types.bits_of(type) - 1
            numbers = {"mul": 1, "and": -1, "minui": -1, "minsi": top - 1, "maxsi": -top}
            return self.constant(numbers.get(kind, 0), type)
        if not kind.startswith(("min", "max")):
            return self.constant(int(kind == "mul"), type)
        dtype = types.FLOAT_DTYPES[types.element_of(type)]
        if "num" in kind and np.isnan(np.array(np.nan).astype(dtype)):
            return self.constant(np.nan, type)
        sign, info = 1 if "min" in kind else -1, float_info(dtype)
        if np.isinf(np.array(np.inf).astype(dtype)):
            return self.constant(sign * np.inf, type)
        return self.constant(float(info.max if sign > 0 else info.min), type)

    def ceil_div(self, size: Value, divisor: Index) -> Value:
        """For sizes that are not negative."""
        return (size + (divisor - 1)) // divisor

    def round_up(self, size: Value, multiple: int) -> Value:
        return self.ceil_div(size, multiple) * multiple


def _attribute(value: Any, type: Attribute) -> Attribute:
    element: Any = types.element_of(type)

    def bits(number: Any) -> int:
        if types.is_integer(type) or (number == 0 and isinstance(number, int)):
            return int(number) % (1 << types.bits_of(type))
        return floats.encode(element, float(number))

    return from_bits(type, list(map(bits, value if isinstance(value, Sequence) else [value])))
