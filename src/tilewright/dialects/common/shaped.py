"""What the ops on tensors and on memrefs share: indices, sizes, boxes and groups of dimensions."""

from collections.abc import Sequence
from math import prod
from typing import Any, TypeAlias

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX as DYNAMIC,
    I64,
    ArrayAttr,
    DenseArrayBase,
    IntegerAttr,
    i64,
)
from xdsl.dialects.utils import (
    DynamicIndexList,
    verify_dynamic_index_list,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import AttrSizedOperandSegments, IRDLOperation, prop_def, var_operand_def
from xdsl.irdl.declarative_assembly_format import (
    AttributeVariable,
    CustomDirective,
    ParsingState,
    PrintingState,
    irdl_custom_directive,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.elementwise import PURE
from tilewright.dialects.common.syntax import write
from tilewright.ir.types import INDEX, shape_of

Mixed: TypeAlias = Sequence[SSAValue | int]

BOX_LISTS = "offsets", "sizes", "strides"
BOX_SYNTAX = [f"custom<DynamicIndexList>(${name}, $static_{name})" for name in BOX_LISTS]


def verify_indices(base: Attribute, indices: Sequence[SSAValue]) -> None:
    if len(indices) != len(shape_of(base)):
        raise VerifyException(f"expected an index for each dimension of {base}")


def verify_dynamic_sizes(type: Attribute, sizes: Sequence[SSAValue]) -> None:
    if len(sizes) != shape_of(type).count(DYNAMIC):
        raise VerifyException(f"expected an operand for each dynamic size of {type}")


def mixed(static: DenseArrayBase[Any], dynamic: Sequence[SSAValue]) -> Mixed:
    """The list as it is written, with each operand in the place of its marker."""
    operands = iter(dynamic)
    return [next(operands) if number == DYNAMIC else int(number) for number in static.get_values()]


def verify_mixed(static: DenseArrayBase[Any], dynamic: Sequence[SSAValue]) -> list[int]:
    """Gives the numbers."""
    numbers = [int(number) for number in static.get_values()]
    verify_dynamic_index_list(numbers, dynamic, DYNAMIC)
    return numbers


def static_part(items: Mixed) -> list[int]:
    return [item if isinstance(item, int) else DYNAMIC for item in items]


class Box(IRDLOperation):
    """Offsets, sizes and strides, which come after the operands of a derived class."""

    offsets = var_operand_def(INDEX)
    sizes = var_operand_def(INDEX)
    strides = var_operand_def(INDEX)
    static_offsets = prop_def(DenseArrayBase.constr(i64))
    static_sizes = prop_def(DenseArrayBase.constr(i64))
    static_strides = prop_def(DenseArrayBase.constr(i64))
    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    custom_directives = (DynamicIndexList,)

    def lists(self) -> tuple[Mixed, Mixed, Mixed]:
        """The offsets, sizes and strides."""
        return (
            mixed(self.static_offsets, self.offsets),
            mixed(self.static_sizes, self.sizes),
            mixed(self.static_strides, self.strides),
        )

    def verify_lists(self, *lengths: int) -> list[list[int]]:
        lists = [
            verify_mixed(self.static_offsets, self.offsets),
            verify_mixed(self.static_sizes, self.sizes),
            verify_mixed(self.static_strides, self.strides),
        ]
        for name, numbers, length in zip(BOX_LISTS, lists, lengths, strict=True):
            if len(numbers) != length:
                raise VerifyException(f"expected {length} {name}, not {len(numbers)}")
            if name != "strides" and any(DYNAMIC != number < 0 for number in numbers):
                raise VerifyException(f"{name} cannot be negative")
        return lists


def verify_inside(whole: Attribute, *lists: Sequence[int]) -> None:
    """`lists` are the static offsets, sizes and strides of a box."""
    for extent, offset, size, step in zip(shape_of(whole), *lists, strict=True):
        last = offset if DYNAMIC in (size, step) else offset + (size - 1) * step
        if DYNAMIC not in (extent, offset) and max(offset, last) >= extent:
            raise VerifyException(f"the slice does not lie inside {whole}")


@irdl_custom_directive
class Groups(CustomDirective):
    """`[[0, 1], [2]]`, without a type after each number."""

    groups: AttributeVariable

    def parse(self, parser: Parser, state: ParsingState) -> None:
        self.groups.set(state, parser.parse_attribute())

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        assert isinstance(op, Regrouping)
        state.print_whitespace(printer)
        write(printer, str(op.groups()))


class Regrouping(IRDLOperation):
    """An `expand_shape` or a `collapse_shape`."""

    reassociation = prop_def(ArrayAttr[ArrayAttr[IntegerAttr[I64]]])
    traits = PURE
    custom_directives = (DynamicIndexList, Groups)

    def groups(self) -> list[list[int]]:
        """For each dimension of the collapsed type, those of the expanded one that make it up."""
        return [[axis.value.data for axis in group] for group in self.reassociation]

    def verify_groups(self, collapsed: Attribute, expanded: Attribute) -> None:
        groups, shape = self.groups(), shape_of(expanded)
        axes = [axis for group in groups for axis in group]
        if not all(groups) or (groups and axes != list(range(len(shape)))):
            raise VerifyException(f"the groups must hold each dimension of {expanded}, in order")
        grouped = [[shape[axis] for axis in group] for group in groups]
        sizes = tuple(DYNAMIC if DYNAMIC in each else prod(each) for each in grouped)
        if sizes != shape_of(collapsed) or (not groups and set(shape) - {1}):
            raise VerifyException(f"these groups do not collapse {expanded} to {collapsed}")


COLLAPSE_SYNTAX = (
    "$source custom<Groups>($reassociation) attr-dict `:` type($source) `into` type($result)"
)
EXPAND_SYNTAX = (
    "$source custom<Groups>($reassociation) `output_shape`"
    " custom<DynamicIndexList>($output_shape, $static_output_shape)"
    " attr-dict `:` type($source) `into` type($result)"
)
