"""The state of one LLVM function while it is written, and how types map to LLVM's.

An IR value becomes a list of LLVM values, its parts:

    a scalar or 1-D vector   itself
    an n-D vector            its 1-D rows, in row-major order
    a memref                 a pointer, an offset, the sizes and the strides
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from math import prod
from typing import Any, TypeAlias

from xdsl.dialects.builtin import MemRefType, VectorType
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tilewright.dialects import types
from tilewright.dialects.diagnostics import IRError


@dataclass(frozen=True, slots=True)
class Part:
    type: str
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


Parts: TypeAlias = Sequence[Part]
Handler: TypeAlias = Callable[["Writer", Any], Sequence[Parts]]  # gives each result's parts


class Unsupported(IRError):
    def __init__(self, op: Operation, reason: str) -> None:
        super().__init__(op, f"cannot lower {op.name} to LLVM IR: {reason}")


def i64(value: int) -> Part:
    return Part("i64", str(value))


class Writer:
    def __init__(self, handlers: Mapping[str, Handler], floats: Mapping[Attribute, str]) -> None:
        """`floats` names the float types that the target computes with. Others are plain bits."""
        self.floats = floats
        self.lines: list[str] = []
        self.label = "entry"
        self.parts: dict[SSAValue, Parts] = {}
        self._handlers = handlers
        self._numbers = count()

    def scalar_type(self, type: Attribute) -> str:
        element = types.element_of(type)
        return self.floats.get(element) or f"i{types.bits_of(element)}"

    def part_types(self, type: Attribute) -> list[str]:
        if isinstance(type, MemRefType):
            return ["ptr", *["i64"] * (1 + 2 * type.get_num_dims())]
        if isinstance(type, VectorType):
            *outer, last = type.get_shape()
            return [f"<{last} x {self.scalar_type(type)}>"] * prod(outer)
        return [self.scalar_type(type)]

    def one(self, value: SSAValue) -> Part:
        (part,) = self.parts[value]
        return part

    def fresh(self, hint: str) -> str:
        return f"{hint}{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def compute(self, type: str, instruction: str) -> Part:
        part = Part(type, self.fresh("%v"))
        self.do(f"{part.text} = {instruction}")
        return part

    def call(self, type: str, intrinsic: str, arguments: Iterable[Part]) -> Part:
        # Left undeclared, so that LLVM picks the overload and rejects a wrong name.
        instruction = f"call {type} @{intrinsic}({', '.join(map(str, arguments))})"
        if type != "void":
            return self.compute(type, instruction)
        self.do(instruction)
        return Part(type, "")

    def start(self, label: str) -> None:
        self.label = label
        self.lines.append(f"{label}:")

    def write_block(self, block: Block) -> list[Part]:
        """Write all but the terminator, and give the parts of its operands."""
        *ops, terminator = block.ops
        for op in ops:
            if op.name not in self._handlers:
                raise Unsupported(op, "no pass of this target removed it")
            self.parts.update(zip(op.results, self._handlers[op.name](self, op), strict=True))
        return self.flattened(terminator.operands)

    def flattened(self, values: Iterable[SSAValue]) -> list[Part]:
        return [part for value in values for part in self.parts[value]]

    def grouped(self, values: Iterable[SSAValue], parts: Iterable[Part]) -> list[Parts]:
        """Undo `flattened`."""
        remaining = iter(parts)
        return [[next(remaining) for _ in self.part_types(value.type)] for value in values]
