"""Loops, variables and the fields of ctypes structures, for llvmlite's `IRBuilder`.

Every value is a 64-bit word, and so is an address until it is used.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

Value = Any  # llvmlite has no annotations

I32, I64, VOID = ir.IntType(32), ir.IntType(64), ir.VoidType()


class Builder(ir.IRBuilder):  # type: ignore[misc]
    @classmethod
    def of_function(cls, module: ir.Module, name: str, result: ir.Type, words: int) -> "Builder":
        """At the start of a new one, which takes so many words."""
        function = ir.Function(module, ir.FunctionType(result, [I64] * words), name)
        function.attributes.add("nounwind")
        entry, body = function.append_basic_block("entry"), function.append_basic_block("body")
        cls(entry).branch(body)
        return cls(body)

    def call_external(self, name: str, *arguments: Value, result: Any = I32) -> None:
        """A function of the C library, or an intrinsic. Its result is dropped."""
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result, [a.type for a in arguments]), name)
        self.call(self.module.globals[name], arguments)

    def pointer(self, address: Value, to: Any = I64) -> Value:
        return self.inttoptr(address, to.as_pointer())

    def element(self, array: Value, index: Value) -> Value:
        """A pointer to one of the words that start at an address."""
        return self.gep(self.pointer(array), [index])

    def reserve(self, words: int) -> Value:
        """The address of stack memory, which is taken once even if this is in a loop."""
        with self.goto_entry_block():
            return self.ptrtoint(self.alloca(I64, words), I64)

    def equal(self, left: Value, right: Value) -> Value:
        return self.icmp_unsigned("==", left, right)

    @contextmanager
    def loop(self) -> Iterator[Callable[[Value], None]]:
        """Repeats its body, and gives it `break_if`."""
        body, end = self.append_basic_block("loop"), self.append_basic_block("end")

        def break_if(condition: Value) -> None:
            with self.if_then(condition):
                self.branch(end)

        self.branch(body)
        self.position_at_end(body)
        yield break_if
        self.branch(body)
        self.position_at_end(end)


class Variable:
    def __init__(self, b: Builder, initial: Value) -> None:
        self._b, self._pointer = b, b.pointer(b.reserve(1))
        self.set(initial)

    def get(self) -> Value:
        return self._b.load(self._pointer)

    def set(self, value: Value) -> None:
        self._b.store(value, self._pointer)


class Record:
    """A structure at an address. Subscripts load and store its fields."""

    def __init__(self, b: Builder, layout: type[ctypes.Structure], address: Value) -> None:
        self._b, self._layout, self.address = b, layout, address

    def field(self, name: str, type: Any = I64) -> Value:
        """A pointer to it."""
        offset = I64(getattr(self._layout, name).offset)
        return self._b.pointer(self._b.add(self.address, offset), type)

    def __getitem__(self, name: str) -> Value:
        return self._b.load(self.field(name))

    def __setitem__(self, name: str, value: Value) -> None:
        self._b.store(value, self.field(name))

    def load_atomic(self, name: str, ordering: str) -> Value:
        return self._b.load_atomic(self.field(name), ordering, align=8)

    def store_atomic(self, name: str, value: Value, ordering: str) -> None:
        self._b.store_atomic(value, self.field(name), ordering, align=8)
