"""The types of Hopper's ops: mbarriers, tensor maps, and a warpgroup's operands."""

from collections.abc import Callable, Mapping, Sequence
from enum import auto
from typing import Any, Self

from xdsl.dialects.builtin import IntAttr, MemRefType, VectorType
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, ParametrizedAttribute, SpacedOpaqueSyntaxAttribute, TypeAttribute
from xdsl.irdl import IRDLOperation, irdl_attr_definition
from xdsl.irdl.declarative_assembly_format import (
    CustomDirective,
    ParsingState,
    PrintingState,
    TypeDirective,
    irdl_custom_directive,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from tilewright.dialects.common.syntax import write
from tilewright.dialects.gpu import AddressSpace, AddressSpaceAttr
from tilewright.isa.nvidia.descriptors import CHUNK

_WORKGROUP = AddressSpaceAttr(AddressSpace.WORKGROUP)


class Swizzle(StrEnum):
    NONE = auto()
    SWIZZLE_32B = auto()
    SWIZZLE_64B = auto()
    SWIZZLE_128B = auto()


class L2Promotion(StrEnum):
    NONE = auto()
    L2PROMO_64B = auto()
    L2PROMO_128B = auto()
    L2PROMO_256B = auto()


class OutOfBounds(StrEnum):
    ZERO = auto()
    NAN = auto()


class Interleave(StrEnum):
    NONE = auto()
    INTERLEAVE_16B = auto()
    INTERLEAVE_32B = auto()


@irdl_attr_definition
class SwizzleAttr(EnumAttribute[Swizzle], SpacedOpaqueSyntaxAttribute):
    name = "nvgpu.swizzle"


@irdl_attr_definition
class L2PromotionAttr(EnumAttribute[L2Promotion], SpacedOpaqueSyntaxAttribute):
    name = "nvgpu.l2promo"


@irdl_attr_definition
class OutOfBoundsAttr(EnumAttribute[OutOfBounds], SpacedOpaqueSyntaxAttribute):
    name = "nvgpu.oob"


@irdl_attr_definition
class InterleaveAttr(EnumAttribute[Interleave], SpacedOpaqueSyntaxAttribute):
    name = "nvgpu.interleave"


# As `isa.descriptors` has them: rows of one chunk are not swizzled.
_SWIZZLES = dict(zip((CHUNK, 32, 64, 128), Swizzle, strict=True))


def _parse_fields(
    parser: AttrParser,
    readers: Mapping[str, Callable[[], Attribute]],
    defaults: Mapping[str, Attribute] = {},
) -> list[Attribute]:
    """`<name = value, ...>`, in any order."""
    start, found = parser.pos, dict[str, Attribute]()

    def parse_field() -> None:
        at, name = parser.pos, parser.parse_identifier()
        if name not in readers or name in found:
            parser.raise_error(f"expected each of {', '.join(readers)} once", at)
        parser.parse_punctuation("=")
        found[name] = readers[name]()

    parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parse_field)
    fields = {**defaults, **found}
    if missing := [name for name in readers if name not in fields]:
        parser.raise_error(f"this type needs {', '.join(missing)}", start)
    return [fields[name] for name in readers]


@irdl_attr_definition
class MBarrierGroupType(ParametrizedAttribute, TypeAttribute):
    name = "nvgpu.mbarrier.group"

    memory_space: Attribute
    num_barriers: IntAttr

    @classmethod
    def of(cls, count: int) -> Self:
        return cls(_WORKGROUP, IntAttr(count))

    @property
    def count(self) -> int:
        return self.num_barriers.data

    def verify(self) -> None:
        if not 0 <= self.count < 2**32:
            raise VerifyException("num_barriers must fit in 32 unsigned bits")

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        readers = {
            "memorySpace": parser.parse_attribute,
            "num_barriers": lambda: IntAttr(parser.parse_integer(allow_boolean=False)),
        }
        return _parse_fields(parser, readers, {"num_barriers": IntAttr(1)})

    def print_parameters(self, printer: Printer) -> None:
        count = "" if self.count == 1 else f", num_barriers = {self.count}"
        write(printer, "<memorySpace = ", self.memory_space, count, ">")


@irdl_attr_definition
class MBarrierTokenType(ParametrizedAttribute, TypeAttribute):
    """The phase in which a thread arrived."""

    name = "nvgpu.mbarrier.token"


@irdl_attr_definition
class TensorMapType(ParametrizedAttribute, TypeAttribute):
    """How TMA cuts a tensor into boxes. `tensor` is the type of one box, in workgroup memory."""

    name = "nvgpu.tensormap.descriptor"

    tensor: MemRefType
    swizzle: SwizzleAttr
    l2promo: L2PromotionAttr
    oob: OutOfBoundsAttr
    interleave: InterleaveAttr

    @classmethod
    def of(
        cls,
        box: Sequence[int],
        element: Attribute,
        swizzle_bytes: int = CHUNK,
        l2promo: L2Promotion = L2Promotion.NONE,
    ) -> Self:
        return cls(
            MemRefType(element, box, memory_space=_WORKGROUP),
            SwizzleAttr(_SWIZZLES[swizzle_bytes]),
            L2PromotionAttr(l2promo),
            OutOfBoundsAttr(OutOfBounds.ZERO),
            InterleaveAttr(Interleave.NONE),
        )

    @property
    def box(self) -> tuple[int, ...]:
        return self.tensor.get_shape()

    @property
    def swizzle_bytes(self) -> int:
        """The span within which chunks trade places: one chunk, if there is no swizzle."""
        return next(span for span, each in _SWIZZLES.items() if each is self.swizzle.data)

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        readers: dict[str, Callable[[], Attribute]] = {
            "tensor": parser.parse_type,
            "swizzle": lambda: SwizzleAttr(parser.parse_str_enum(Swizzle)),
            "l2promo": lambda: L2PromotionAttr(parser.parse_str_enum(L2Promotion)),
            "oob": lambda: OutOfBoundsAttr(parser.parse_str_enum(OutOfBounds)),
            "interleave": lambda: InterleaveAttr(parser.parse_str_enum(Interleave)),
        }
        return _parse_fields(parser, readers)

    def print_parameters(self, printer: Printer) -> None:
        write(printer, "<tensor = ", self.tensor)
        for name in "swizzle", "l2promo", "oob", "interleave":
            write(printer, f", {name} = {getattr(self, name).data}")
        write(printer, ">")


@irdl_attr_definition
class WarpgroupDescriptorType(ParametrizedAttribute, TypeAttribute):
    """The 64 bits that tell `wgmma` where a factor lies."""

    name = "nvgpu.warpgroup.descriptor"

    tensor: MemRefType

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        return _parse_fields(parser, {"tensor": parser.parse_type})

    def print_parameters(self, printer: Printer) -> None:
        write(printer, "<tensor = ", self.tensor, ">")


@irdl_attr_definition
class WarpgroupAccumulatorType(ParametrizedAttribute, TypeAttribute):
    """A matrix that the threads of a warpgroup hold together."""

    name = "nvgpu.warpgroup.accumulator"

    fragmented: VectorType

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        return _parse_fields(parser, {"fragmented": parser.parse_type})

    def print_parameters(self, printer: Printer) -> None:
        write(printer, "<fragmented = ", self.fragmented, ">")


def _short_form(name: str, type_class: Any) -> type[CustomDirective]:
    """`custom<name>(type($x))`, which also reads `<...>`: MLIR leaves out an implied name."""

    @irdl_custom_directive
    class ShortForm(CustomDirective):
        type: TypeDirective

        def parse(self, parser: Parser, state: ParsingState) -> None:
            found = parser.parse_optional_type()
            self.type.set(state, [found or type_class.new(type_class.parse_parameters(parser))])

        def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
            self.type.print(printer, state, op)

    ShortForm.__name__ = name
    return ShortForm


SHORT_FORMS = (
    _short_form("Group", MBarrierGroupType),
    _short_form("Map", TensorMapType),
    _short_form("Factor", WarpgroupDescriptorType),
    _short_form("Sums", WarpgroupAccumulatorType),
)
