"""Address spaces, async tokens and matrix fragments."""

from collections.abc import Sequence
from enum import auto
from typing import Self

from xdsl.dialects.builtin import (
    ArrayAttr,
    IntAttr,
    IntegerType,
    Signedness,
    StringAttr,
    f16,
    f32,
    f64,
)
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from tilewright.dialects.common.syntax import InAngleBrackets

SI8 = IntegerType(8, Signedness.SIGNED)
UI8 = IntegerType(8, Signedness.UNSIGNED)


class AddressSpace(StrEnum):
    GLOBAL = auto()
    WORKGROUP = auto()
    PRIVATE = auto()


@irdl_attr_definition
class AddressSpaceAttr(InAngleBrackets, EnumAttribute[AddressSpace]):
    name = "gpu.address_space"


class MappingId(StrEnum):
    X = auto()
    Y = auto()
    Z = auto()
    LINEAR_DIM_0 = auto()
    LINEAR_DIM_1 = auto()
    LINEAR_DIM_2 = auto()
    LINEAR_DIM_3 = auto()
    LINEAR_DIM_4 = auto()
    LINEAR_DIM_5 = auto()
    LINEAR_DIM_6 = auto()
    LINEAR_DIM_7 = auto()
    LINEAR_DIM_8 = auto()
    LINEAR_DIM_9 = auto()


def _mapping(unit: str) -> type[Attribute]:
    """`#gpu.thread<x>` and its like, which map a dimension of an `scf.forall` to a GPU's ids."""

    @irdl_attr_definition
    class MappingAttr(InAngleBrackets, EnumAttribute[MappingId]):
        name = f"gpu.{unit}"

    return MappingAttr


MAPPINGS = [_mapping(unit) for unit in ("block", "warpgroup", "warp", "thread", "lane")]


@irdl_attr_definition
class AsyncTokenType(ParametrizedAttribute, TypeAttribute):
    name = "gpu.async.token"


class Role(StrEnum):
    """A matrix's place in `A @ B + C`, which decides how it is distributed across the lanes."""

    A = "AOp"
    B = "BOp"
    C = "COp"


def is_mma_element(type: Attribute) -> bool:
    if isinstance(type, IntegerType):
        return type.bitwidth == 32 or type in (SI8, UI8)
    return type in (f16, f32, f64)


@irdl_attr_definition
class MmaMatrixType(ParametrizedAttribute, TypeAttribute):
    """A matrix that a subgroup holds together: `!gpu.mma_matrix<16x16xf16, "AOp">`."""

    name = "gpu.mma_matrix"

    dimensions: ArrayAttr[IntAttr]
    element_type: Attribute
    operand: StringAttr

    @classmethod
    def of(cls, shape: Sequence[int], element: Attribute, role: Role) -> Self:
        return cls(ArrayAttr(map(IntAttr, shape)), element, StringAttr(role.value))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(size.data for size in self.dimensions)

    @property
    def role(self) -> Role:
        return Role(self.operand.data)

    def verify(self) -> None:
        if self.operand.data not in tuple(Role):
            raise VerifyException('the role of an MMA matrix must be "AOp", "BOp" or "COp"')
        if len(self.shape) != 2 or min(self.shape) < 0:
            raise VerifyException("an MMA matrix must have two static dimensions")
        if not is_mma_element(self.element_type):
            raise VerifyException("an MMA matrix must hold si8, ui8, i32, f16, f32 or f64")

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        with parser.in_angle_brackets():
            shape, element = parser.parse_ranked_shape()
            parser.parse_punctuation(",")
            return ArrayAttr(map(IntAttr, shape)), element, StringAttr(parser.parse_str_literal())

    def print_parameters(self, printer: Printer) -> None:
        rows, columns = self.shape
        printer.print_string(f'<{rows}x{columns}x{self.element_type}, "{self.operand.data}">')
