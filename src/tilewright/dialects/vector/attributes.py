"""The dialect's enumerations."""

from enum import auto

from xdsl.dialects.builtin import AnyFloat
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute
from xdsl.irdl import irdl_attr_definition
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from tilewright.dialects.common.syntax import InAngleBrackets
from tilewright.ir.types import element_of, is_integer


class CombiningKind(StrEnum):
    ADD = auto()
    MUL = auto()
    MINUI = auto()
    MINSI = auto()
    MAXUI = auto()
    MAXSI = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    MINNUMF = auto()
    MAXNUMF = auto()
    MINIMUMF = auto()
    MAXIMUMF = auto()


@irdl_attr_definition
class CombiningKindAttr(InAngleBrackets, EnumAttribute[CombiningKind]):
    name = "vector.kind"

    def require_element(self, type: Attribute) -> None:
        """Refuse a type whose elements this kind cannot combine."""
        takes_floats = self.data.endswith("f")
        takes_both = self.data in (CombiningKind.ADD, CombiningKind.MUL)
        if isinstance(element_of(type), AnyFloat):
            supported = takes_floats or takes_both
        else:
            supported = is_integer(type) and not takes_floats
        if not supported:
            raise VerifyException(f"kind '{self.data}' cannot combine {element_of(type)}")


ADD = CombiningKindAttr(CombiningKind.ADD)


class IteratorType(StrEnum):
    PARALLEL = auto()
    REDUCTION = auto()


@irdl_attr_definition
class IteratorTypeAttr(InAngleBrackets, EnumAttribute[IteratorType]):
    name = "vector.iterator_type"


class PrintPunctuation(StrEnum):
    NO_PUNCTUATION = auto()
    NEWLINE = auto()
    COMMA = auto()
    OPEN = auto()
    CLOSE = auto()


@irdl_attr_definition
class PrintPunctuationAttr(InAngleBrackets, EnumAttribute[PrintPunctuation]):
    name = "vector.punctuation"
