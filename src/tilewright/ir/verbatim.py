"""Attributes, types, locations and ops that are carried along as text."""

from dataclasses import dataclass

from xdsl.ir import Attribute, BuiltinAttribute, TypeAttribute
from xdsl.irdl import IRDLOperation
from xdsl.printer import Printer


@dataclass(frozen=True)
class Verbatim(BuiltinAttribute):
    """An attribute that is only carried along, such as `sparse<...>`: text, and what it nests."""

    name = "builtin.verbatim"
    parts: tuple[str | Attribute, ...]

    def __post_init__(self) -> None:
        """xDSL's would insist on one of its own two kinds of attribute."""

    def print_builtin(self, printer: Printer) -> None:
        for part in self.parts:
            if isinstance(part, str):
                printer.print_string(part, indent=0)
            else:
                printer.print_attribute(part)


class VerbatimType(Verbatim, TypeAttribute):
    """A type of an unregistered dialect."""


class Location(Verbatim):
    """What a `loc(...)` holds."""

    def print_builtin(self, printer: Printer) -> None:
        with printer.in_location():
            super().print_builtin(printer)


class VerbatimOp(IRDLOperation):
    """An op that is kept as the text of its custom form, and so has no generic one."""
