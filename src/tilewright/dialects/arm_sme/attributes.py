"""The enumerations of `arm_sme`."""

from enum import auto
from typing import ClassVar, TypeVar, cast

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.str_enum import StrEnum

EnumT = TypeVar("EnumT", bound=StrEnum)


class Layout(StrEnum):
    """Whether the slices of a tile are its rows or its columns."""

    HORIZONTAL = auto()
    VERTICAL = auto()


class CombiningKind(StrEnum):
    ADD = auto()
    SUB = auto()


class TypeSize(StrEnum):
    BYTE = auto()
    HALF = auto()
    WORD = auto()
    DOUBLE = auto()


class _EnumAttr(Data[EnumT]):
    """Spelt `<value>`."""

    VALUES: ClassVar[type[StrEnum]]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> EnumT:
        with parser.in_angle_brackets():
            return cast(EnumT, parser.parse_str_enum(cls.VALUES))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


@irdl_attr_definition
class LayoutAttr(_EnumAttr[Layout]):
    name = "arm_sme.layout"
    VALUES: ClassVar = Layout


@irdl_attr_definition
class CombiningKindAttr(_EnumAttr[CombiningKind]):
    name = "arm_sme.kind"
    VALUES: ClassVar = CombiningKind


@irdl_attr_definition
class TypeSizeAttr(_EnumAttr[TypeSize]):
    name = "arm_sme.type_size"
    VALUES: ClassVar = TypeSize


HORIZONTAL = LayoutAttr(Layout.HORIZONTAL)
ADD = CombiningKindAttr(CombiningKind.ADD)
