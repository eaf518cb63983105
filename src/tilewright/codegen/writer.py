"""The state of one LLVM function while it is written, and how types map to LLVM's.

An IR value becomes a list of LLVM values, its parts:

    a scalar or 1-D vector   itself
    a 0-D vector             a vector of one element
    an n-D vector            its 1-D rows, in row-major order
    a scalable count of rows a pointer to them
    a memref                 a pointer, an offset, the sizes and the strides
    an unranked memref       its rank, then the parts of a memref of `MAX_RANK` dimensions
    a function               a pointer
    a struct                 its fields
    a target's own type      what `Backend.types` says, such as the registers of a matrix
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from math import prod
from typing import Any, TypeAlias

from xdsl.dialects.builtin import FunctionType, MemRefType, UnrankedMemRefType, VectorType
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tilewright.codegen.symbols import Symbols, Unsupported
from tilewright.dialects.llvm import StructType
from tilewright.ir import types

MAX_RANK = 8


@dataclass(frozen=True, slots=True)
class Part:
    type: str
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


Parts: TypeAlias = Sequence[Part]
Handler: TypeAlias = Callable[["Writer", Any], Sequence[Parts]]  # gives each result's parts
Definer: TypeAlias = Callable[["Writer", Any], str]  # gives the text of a function or a global
# Writes the switch to the default float mode, and gives what writes the switch back.
FloatModeSwitch: TypeAlias = Callable[["Writer"], Callable[[], object]]


def i64(value: int) -> Part:
    return Part("i64", str(value))


def i32(value: int) -> Part:
    return Part("i32", str(value))


def pointer_type(space: int) -> str:
    return f"ptr addrspace({space})" if space else "ptr"


def scalar_of(type: Attribute) -> Attribute:
    """The numbers in a value or in memory, where an element may be a vector."""
    return types.element_of(types.element_of(type))


def stored_bytes(type: Attribute) -> int:
    """In memory, each number takes 1, 2, 4 or 8 whole bytes."""
    return 1 << ((types.bits_of(scalar_of(type)) - 1) // 8).bit_length()


def lies_in_memory(type: Attribute) -> bool:
    """LLVM has no value for a vector with a scalable number of rows."""
    return isinstance(type, VectorType) and any(type.get_scalable_dims()[:-1])


def row_type(type: Attribute, scalar: str) -> str:
    """The LLVM vector of these scalars that is as long as a row."""
    length = (types.shape_of(type) or (1,))[-1]
    return f"<{'vscale x ' * types.is_scalable(type)}{length} x {scalar}>"


@dataclass
class Join:
    """A basic block, whose `parts` are phis of what each jump to it brings."""

    label: str
    parts: Parts
    incoming: list[tuple[str, Parts]] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"{self.label}:"]
        for index, part in enumerate(self.parts):
            pairs = (f"[{parts[index].text}, %{label}]" for label, parts in self.incoming)
            lines.append(f"  {part.text} = phi {part.type} {', '.join(pairs)}")
        return "\n".join(lines)


@dataclass(frozen=True)
class Backend:
    handlers: Mapping[str, Handler]
    floats: Mapping[Attribute, str]  # the float types that it computes with. Others are plain bits
    # A built-in kernel takes a bare pointer for each memref, and its loops cannot overflow.
    is_kernel: bool
    # What a GPU adds: the ops that stand in its modules, and the parts of its types, by name.
    definitions: Mapping[str, Definer] = field(default_factory=dict)
    types: Mapping[str, Callable[["Writer", Any], list[str]]] = field(default_factory=dict)
    # How a kernel's parameter is spelt, for the types that a launch passes by value as a pointer.
    parameters: Mapping[str, str] = field(default_factory=dict)
    stack_space: int = 0
    switch_float_mode: FloatModeSwitch | None = None  # around a CPU kernel
    # Writes what reports a failure by its number, from 1, in code that must not abort.
    fail: Callable[["Writer", int], None] | None = None


class Writer:
    def __init__(self, backend: Backend, symbols: Symbols) -> None:
        self.backend, self.symbols, self.floats = backend, symbols, backend.floats
        self.label = "entry"
        self.parts: dict[SSAValue, Parts] = {}
        self._allocas: list[str] = []
        self._lines: list[str | Join] = []
        self._numbers = count()

    def text(self) -> str:
        return "\n".join(["entry:", *self._allocas, *map(str, self._lines)])

    def scalar_type(self, type: Attribute) -> str:
        scalar = scalar_of(type)
        return self.floats.get(scalar) or f"i{types.bits_of(scalar)}"

    def stored_type(self, type: Attribute) -> str:
        return self.floats.get(scalar_of(type)) or f"i{8 * stored_bytes(type)}"

    def part_types(self, type: Attribute) -> list[str]:
        if isinstance(type, VectorType):
            if lies_in_memory(type):
                return ["ptr"]
            return [row_type(type, self.scalar_type(type))] * prod(type.get_shape()[:-1])
        if isinstance(type, MemRefType):
            return ["ptr", *["i64"] * (1 + 2 * type.get_num_dims())]
        if isinstance(type, UnrankedMemRefType):
            return ["i64", "ptr", *["i64"] * (1 + 2 * MAX_RANK)]
        if isinstance(type, StructType):
            return [part for each in type.fields for part in self.part_types(each)]
        if type.name in self.backend.types:
            return self.backend.types[type.name](self, type)
        return ["ptr" if isinstance(type, FunctionType) else self.scalar_type(type)]

    def one(self, value: SSAValue) -> Part:
        (part,) = self.parts[value]
        return part

    def fresh(self, hint: str) -> str:
        return f"{hint}{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def compute(self, type: str, instruction: str) -> Part:
        part = Part(type, self.fresh("%v"))
        self.do(f"{part.text} = {instruction}")
        return part

    def convert(self, instruction: str, part: Part, type: str) -> Part:
        return part if part.type == type else self.compute(type, f"{instruction} {part} to {type}")

    def select(self, condition: Part, if_true: Part, if_false: Part) -> Part:
        return self.compute(if_true.type, f"select {condition}, {if_true}, {if_false}")

    def compare(self, predicate: str, lhs: Part, rhs: Part) -> Part:
        """Of two scalar integers."""
        return self.compute("i1", f"icmp {predicate} {lhs}, {rhs.text}")

    def call(self, type: str, intrinsic: str, arguments: Iterable[Part]) -> Part:
        # Left undeclared, so that LLVM picks the overload and rejects a wrong name.
        return self.invoke(type, f"@{intrinsic}", arguments)

    def invoke(self, type: str, callee: str, arguments: Iterable[object]) -> Part:
        instruction = f"call {type} {callee}({', '.join(map(str, arguments))})"
        if type != "void":
            return self.compute(type, instruction)
        self.do(instruction)
        return Part(type, "")

    def invoke_for_struct(
        self, fields: Sequence[str], callee: str, arguments: Iterable[Part]
    ) -> list[Part]:
        whole = self.invoke(f"{{{', '.join(fields)}}}", callee, arguments)
        return [self.compute(type, f"extractvalue {whole}, {i}") for i, type in enumerate(fields)]

    def scratch(self, size: int) -> Part:
        """Bytes on the stack, allocated once even when they are asked for in a loop."""
        part = Part("ptr", self.fresh("%v"))
        self._allocas.append(f"  {part.text} = {self._alloca(f'[{size} x i8], align 8')}")
        return self._from_stack(part)

    def allocate(self, what: str) -> Part:
        """More of the stack, each time that this point is reached."""
        return self._from_stack(self.compute("ptr", self._alloca(what)))

    def _alloca(self, what: str) -> str:
        space = self.backend.stack_space
        return f"alloca {what}" + f", addrspace({space})" * bool(space)

    def _from_stack(self, part: Part) -> Part:
        return self.in_space(Part(pointer_type(self.backend.stack_space), part.text))

    def in_space(self, pointer: Part, space: int = 0) -> Part:
        """Memrefs hold generic pointers, and LLVM works out where each one points."""
        return self.convert("addrspacecast", pointer, pointer_type(space))

    def join(self, hint: str, values: Iterable[SSAValue] = ()) -> Join:
        """A new block, with a phi for each part of `values`."""
        parts = [Part(t, self.fresh("%v")) for v in values for t in self.part_types(v.type)]
        return Join(self.fresh(hint), parts)

    def jump(self, join: Join, parts: Parts = (), metadata: str = "") -> None:
        join.incoming.append((self.label, parts))
        self.do(f"br label %{join.label}{metadata}")

    def branch(self, condition: Part) -> tuple[Join, Join]:
        """End this block. Gives the new ones for true and for false."""
        then, otherwise = self.join("then"), self.join("else")
        self.do(f"br {condition}, label %{then.label}, label %{otherwise.label}")
        return then, otherwise

    def start(self, join: Join) -> None:
        self.label = join.label
        self._lines.append(join)

    @contextmanager
    def loop(self, count: Part) -> Iterator[Part]:
        """What is written inside runs for each index below `count`."""
        index = Part("i64", self.fresh("%v"))
        self.jump(head := Join(self.fresh("each"), [index]), [i64(0)])
        self.start(head)
        body, end = self.branch(self.compare("ult", index, count))
        self.start(body)
        yield index
        self.jump(head, [self.compute("i64", f"add {index}, 1")])
        self.start(end)

    def bind(self, values: Sequence[SSAValue], parts: Iterable[Part]) -> None:
        self.parts.update(zip(values, self.grouped(values, parts), strict=True))

    def write_block(self, block: Block) -> list[Part]:
        """Write all but the terminator, and give the parts of its operands."""
        *ops, terminator = block.ops
        for op in ops:
            self.write(op)
        return self.flattened(terminator.operands)

    def write(self, op: Operation) -> None:
        if (handler := self.backend.handlers.get(op.name)) is None:
            raise Unsupported(op, "this target has no lowering for it")
        self.parts.update(zip(op.results, handler(self, op), strict=True))

    def flattened(self, values: Iterable[SSAValue]) -> list[Part]:
        return [part for value in values for part in self.parts[value]]

    def grouped(self, values: Iterable[SSAValue], parts: Iterable[Part]) -> list[Parts]:
        """Undo `flattened`."""
        remaining = iter(parts)
        return [[next(remaining) for _ in self.part_types(value.type)] for value in values]
