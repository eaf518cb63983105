"""Which ops call the outside world, and which of them a pass may know more about than we do."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Attribute, Operation
from xdsl.traits import SymbolOpInterface

from tilewright.checker.outside.test_dialect import KNOWN_TO_MLIR
from tilewright.dialects import llvm
from tilewright.dialects.func import FuncOp
from tilewright.interpreter.core.meanings import has_meaning_for
from tilewright.interpreter.core.values import Value
from tilewright.ir.diagnostics import position_of
from tilewright.ir.registry import dialect_names
from tilewright.ir.traversal import name_of

_OTHER_MLIR_DIALECTS = (
    *("acc", "amx", "arm_neon", "arm_sve", "async", "complex", "emitc", "irdl", "ml_program"),
    *("mpi", "omp", "pdl", "pdl_interp", "ptr", "quant", "shape", "shard", "smt", "sparse_tensor"),
    *("spirv", "tosa", "wasmssa", "x86vector", "xegpu", "xevm"),
)


@dataclass(frozen=True)
class Callee:
    """An unknown op or a declared function, by all that tells it from others."""

    name: str
    types: tuple[object, ...]
    attributes: frozenset[str] = frozenset()

    @classmethod
    def of(cls, op: Operation) -> "Callee":
        if isinstance(op, FuncOp | llvm.FuncOp):
            return cls(f"@{op.sym_name.data}", (op.function_type,))
        held = {**op.attributes, **op.properties}.items()
        attributes = (f"{name} = {each}" for name, each in held if not is_annotation(name))
        shape = len(op.regions), len(op.successors)
        given = tuple(map(_without_layout, op.operand_types))
        return cls(name_of(op), (given, op.result_types, shape), frozenset(attributes))

    def may_become(self, other: "Callee") -> bool:
        """A pass may leave notes on an op."""
        is_alike = (self.name, self.types) == (other.name, other.types)
        return is_alike and self.attributes <= other.attributes

    @cached_property
    def is_known_to_mlir(self) -> bool:
        """Then a pass may rightly fold, move or drop it, and not every result is possible."""
        dialect, dot, _ = self.name.partition(".")
        is_real = dialect in (*dialect_names(), *_OTHER_MLIR_DIALECTS) and bool(dot)
        return is_real or self.name.startswith(KNOWN_TO_MLIR)


def _without_layout(type: Attribute) -> Attribute:
    """The outside is shown a memref's elements, wherever they lie."""
    return MemRefType(type.element_type, type.shape) if isinstance(type, MemRefType) else type


def is_annotation(attribute: str) -> bool:
    """Whether it is a note from a test or an analysis, like `__inplace_operands_attr__`."""
    return attribute.startswith(("__", "test.")) or attribute.endswith("__")


def is_unknown(op: Operation) -> bool:
    if isinstance(op, FuncOp):
        return op.is_declaration
    if isinstance(op, llvm.FuncOp):
        return True
    return not (op.has_trait(SymbolOpInterface, value_if_unregistered=False) or has_meaning_for(op))


@dataclass(frozen=True)
class Call:
    """What the outside world sees. A memref is shown by its contents."""

    callee: Callee
    op: Operation
    operands: list[Value]
    threads: tuple[int, ...] = (0,)  # that make it
    globals: tuple[str, ...] = ()  # shown as the last operands

    def describe(self) -> str:
        position = position_of(self.op)
        return f"{self.callee.name} at line {position.line}" if position else self.callee.name

    def names(self, number: int) -> Iterator[str]:
        """For each operand, if this is the call of that number."""
        call = f"in call {number} to the outside, {self.callee.name}"
        own = (f"operand #{each}" for each in range(len(self.operands) - len(self.globals)))
        return (f"{call}: {name}" for name in (*own, *self.globals))
