"""The enumerations of `arm_sme`."""

from enum import auto

from xdsl.dialects.utils import EnumAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.utils.str_enum import StrEnum

from tilewright.dialects.common.syntax import InAngleBrackets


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

    @property
    def bits(self) -> int:
        return 8 << list(TypeSize).index(self)


@irdl_attr_definition
class LayoutAttr(InAngleBrackets, EnumAttribute[Layout]):
    name = "arm_sme.layout"


@irdl_attr_definition
class CombiningKindAttr(InAngleBrackets, EnumAttribute[CombiningKind]):
    name = "arm_sme.kind"


@irdl_attr_definition
class TypeSizeAttr(InAngleBrackets, EnumAttribute[TypeSize]):
    name = "arm_sme.type_size"


HORIZONTAL = LayoutAttr(Layout.HORIZONTAL)
ADD = CombiningKindAttr(CombiningKind.ADD)
