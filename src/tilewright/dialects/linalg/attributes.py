"""The dialect's enumerations."""

from enum import auto

from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute
from xdsl.irdl import irdl_attr_definition
from xdsl.utils.str_enum import StrEnum

from tilewright.dialects.common.syntax import InAngleBrackets


class IteratorType(StrEnum):
    PARALLEL = auto()
    REDUCTION = auto()


@irdl_attr_definition
class IteratorTypeAttr(InAngleBrackets, EnumAttribute[IteratorType]):
    name = "linalg.iterator_type"


class Cast(StrEnum):
    CAST_SIGNED = auto()
    CAST_UNSIGNED = auto()


@irdl_attr_definition
class CastAttr(InAngleBrackets, EnumAttribute[Cast]):
    name = "linalg.type_fn"


class Function(StrEnum):
    EXP = auto()
    LOG = auto()
    ABS = auto()
    CEIL = auto()
    FLOOR = auto()
    NEGF = auto()
    RECIPROCAL = auto()
    ROUND = auto()
    SQRT = auto()
    RSQRT = auto()
    SQUARE = auto()
    TANH = auto()
    ERF = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    DIV_UNSIGNED = auto()
    MAX_SIGNED = auto()
    MIN_SIGNED = auto()
    MAX_UNSIGNED = auto()
    MIN_UNSIGNED = auto()
    POWF = auto()
    SELECT = auto()


@irdl_attr_definition
class FunctionAttr(InAngleBrackets, EnumAttribute[Function]):
    name = "linalg.elementwise_kind"


ATTRIBUTES: list[type[Attribute]] = [CastAttr, FunctionAttr, IteratorTypeAttr]
