"""What stands outside functions in an LLVM module: names, strings and the library that it calls.

Text from the user's IR reaches LLVM only through `quoted`.
"""

import re
from collections.abc import Iterable

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation

from tilewright.ir.diagnostics import IRError
from tilewright.ir.traversal import name_of

_ESCAPES = [chr(b) if 32 <= b < 127 and chr(b) not in '"\\' else f"\\{b:02X}" for b in range(256)]


class Unsupported(IRError):
    def __init__(self, op: Operation, reason: str) -> None:
        super().__init__(op, f"cannot lower {name_of(op)} to LLVM IR: {reason}")


def quoted(data: bytes) -> str:
    return f'"{data.decode("latin-1").translate(_ESCAPES)}"'


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def global_name(name: str) -> str:
    return f"@{name}" if name.isascii() and name.isidentifier() else f"@{quoted(encoded(name))}"


def symbol_name(op: Operation) -> str | None:
    name = op.get_attr_or_prop("sym_name")
    return name.data if isinstance(name, StringAttr) else None


def is_definition(op: Operation) -> bool:
    """Of a function or a global, as opposed to a declaration."""
    return any(region.blocks for region in op.regions) or "initial_value" in op.properties


def is_internal(op: Operation) -> bool:
    visibility = op.properties.get("sym_visibility", StringAttr("public"))
    return is_definition(op) and visibility != StringAttr("public")


class Symbols:
    def __init__(self, ops: Iterable[Operation]) -> None:
        self.lines: list[str] = []
        self.failures: list[IRError] = []  # what the program may report before it aborts
        self._linked: dict[str, Operation] = {}
        self._names: dict[str, str] = {}
        self._strings: dict[bytes, str] = {}
        self._declared: set[str] = set()
        self._count = 0
        named = {name: op for op in ops if (name := symbol_name(op)) is not None}
        for name, op in named.items():
            if is_internal(op):
                continue
            if not name or name.startswith(("llvm.", ".L")) or not name.isprintable():
                raise Unsupported(op, "a linker cannot be given this name")
            self._linked[name], self._names[name] = op, global_name(name)
        for name in (name for name in named if name not in self._linked):
            self._names[name] = self._internal(name)

    def __getitem__(self, name: str) -> str:
        return self._names[name]

    def _internal(self, hint: str) -> str:
        """A name that neither the linker's symbols nor the C library's can meet."""
        while True:
            self._count += 1
            name = f"local.{re.sub(r'[^A-Za-z0-9_]', '_', hint[:64])}.{self._count}"
            if name not in self._linked:
                return f"@{name}"

    def variable(self, hint: str, definition: str) -> str:
        name = self._internal(hint)
        self.lines.append(f"{name} = {definition}")
        return name

    def string(self, text: str) -> str:
        data = encoded(text) + b"\0"
        if data not in self._strings:
            definition = f"private constant [{len(data)} x i8] c{quoted(data)}"
            self._strings[data] = self.variable("text", definition)
        return self._strings[data]

    def reserve(self, name: str, user: Operation) -> None:
        """Make sure that a call to this library function cannot reach the module's own."""
        own = self._linked.get(name)
        if own is not None and (is_definition(own) or own.name != "func.func"):
            reason = f"{user.name} needs the C library's {name}: rename this, or make it private"
            raise Unsupported(own, reason)

    def library(self, name: str, result: str, parameters: str, user: Operation) -> str:
        self.reserve(name, user)
        if name not in self._linked and name not in self._declared:
            self._declared.add(name)
            self.lines.append(f"declare {result} @{name}({parameters}) nounwind")
        return f"@{name}"
