"""Values with Python's operators, and the core that inserts ops and constants."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from xdsl.dialects.builtin import (
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IntegerAttr,
    LocationAttr,
    UnknownLoc,
    VectorType,
    i1,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import IsolatedFromAbove

from tilewright.dialects import types
from tilewright.dialects.arith import CMPI_PREDICATES, ConstantOp
from tilewright.dialects.registry import op_class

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
    """An SSA value. Comparisons are signed; `//` and `>>` are unsigned."""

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

    def equals(self, other: Operand) -> "Value":
        return self.builder.compare("eq", self, other)

    __add__ = _operator("addi", "addf", identity=0)
    __sub__ = _operator("subi", "subf", identity=0)
    __mul__ = _operator("muli", "mulf", identity=1)
    __floordiv__ = _operator("divui", identity=1)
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
        block = self.point.block
        while (owner := block.parent_op()) is not None:
            if owner.parent is None or owner.has_trait(IsolatedFromAbove):
                return block.parent.blocks[0] if block.parent is not None else block
            block = owner.parent
        return block

    def wrap(self, value: SSAValue[Any]) -> Value:
        return Value(value, self)

    def insert(self, op: OpT) -> OpT:
        op.location = self.location
        Rewriter.insert_op(op, self.point)
        self.on_insert(op)
        return op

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

    def operand(self, value: Operand, type: Attribute = types.INDEX) -> Value:
        return value if isinstance(value, Value) else self.constant(value, type)

    def binary(self, name: str, lhs: Value, rhs: Operand) -> Value:
        return self.value(name, [lhs, self.operand(rhs, lhs.type)], lhs.type)

    def compare(self, predicate: str, lhs: Value, rhs: Operand) -> Value:
        return self.value(
            "arith.cmpi",
            [lhs, self.operand(rhs, lhs.type)],
            types.with_element(lhs.type, i1),
            predicate=IntegerAttr(CMPI_PREDICATES.index(predicate), i64),
        )

    def select(self, condition: Value, if_true: Value, if_false: Operand) -> Value:
        operands = [condition, if_true, self.operand(if_false, if_true.type)]
        return self.value("arith.select", operands, if_true.type)

    def min(self, lhs: Value, rhs: Operand) -> Value:
        return self.binary("arith.minsi", lhs, rhs)

    def max(self, lhs: Value, rhs: Operand) -> Value:
        return self.binary("arith.maxsi", lhs, rhs)

    def ceil_div(self, size: Value, divisor: Index) -> Value:
        """For sizes that are not negative."""
        return (size + (divisor - 1)) // divisor

    def round_up(self, size: Value, multiple: int) -> Value:
        return self.ceil_div(size, multiple) * multiple


def _attribute(value: Any, type: Any) -> Attribute:
    if isinstance(type, VectorType):
        values = value if isinstance(value, Sequence) else [value]
        return DenseIntOrFPElementsAttr.from_list(type, values)
    return IntegerAttr(value, type) if types.is_integer(type) else FloatAttr(value, type)
