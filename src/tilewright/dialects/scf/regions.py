"""`scf.yield`, and the syntax and checks that the ops with regions share."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, traits_def, var_operand_def
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, Pure, RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import write
from tilewright.ir.types import verify_types

OpT = TypeVar("OpT", bound=Operation)

RECURSIVE_EFFECTS = traits_def(RecursiveMemoryEffect())
TERMINATOR = traits_def(IsTerminator(), Pure())


def verify_parent(op: Operation, *names: str) -> None:
    parent = op.parent_op()
    if parent is not None and parent.name not in names:
        raise VerifyException(f"the parent op must be {' or '.join(names)}")


@irdl_op_definition
class YieldOp(IRDLOperation):
    name = "scf.yield"
    arguments = var_operand_def()
    traits = TERMINATOR
    assembly_format = "attr-dict ($arguments^ `:` type($arguments))?"

    def verify_(self) -> None:
        verify_parent(
            self, "scf.execute_region", "scf.for", "scf.if", "scf.index_switch", "scf.while"
        )


def terminator_of(region: Region, kind: type[OpT]) -> OpT:
    if len(region.blocks) != 1 or not isinstance(last := region.block.last_op, kind):
        raise VerifyException(f"the region must be one block that ends with {kind.name}")
    return last


def verify_region(
    region: Region,
    arguments: Sequence[Attribute],
    results: Sequence[Attribute],
    terminator: type[Operation] = YieldOp,
) -> None:
    """One block that takes `arguments` and yields `results`."""
    verify_types("the yielded values", terminator_of(region, terminator).operand_types, results)
    verify_types("the region's arguments", region.block.arg_types, arguments)


def parse_result_types(parser: Parser) -> list[Attribute]:
    """`-> (a, b)`, `-> a` or nothing."""
    if not parser.parse_optional_punctuation("->"):
        return []
    types = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
    return [parser.parse_type()] if types is None else [*types]


def print_result_types(printer: Printer, op: Operation) -> None:
    if op.results:
        write(printer, " -> (", op.result_types, ")")


class Assignments:
    """`(%argument = %initial, ...)`, whose types come later in the text."""

    def __init__(self, parser: Parser, *, present: bool) -> None:
        def parse_one() -> tuple[Parser.UnresolvedArgument, UnresolvedOperand]:
            argument = parser.parse_argument(expect_type=False)
            parser.parse_punctuation("=")
            return argument, parser.parse_unresolved_operand()

        self._parser = parser
        self._pairs = (
            parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_one) if present else []
        )

    def resolve(self, types: Sequence[Attribute]) -> tuple[list[Parser.Argument], list[SSAValue]]:
        if len(types) != len(self._pairs):
            self._parser.raise_error(f"{len(self._pairs)} values are carried, not {len(types)}")
        typed = list(zip(self._pairs, types, strict=True))
        return (
            [argument.resolve(type) for (argument, _), type in typed],
            [self._parser.resolve_operand(operand, type) for (_, operand), type in typed],
        )


def print_assignments(
    printer: Printer, keyword: str, arguments: Sequence[SSAValue], initial: Sequence[SSAValue]
) -> None:
    if initial:
        write(printer, f" {keyword}(")
        pairs = zip(arguments, initial, strict=True)
        printer.print_list(pairs, lambda pair: write(printer, pair[0], " = ", pair[1]))
        write(printer, ")")


def parse_body(
    parser: Parser,
    arguments: Sequence[Parser.Argument] = (),
    terminator: Callable[[], Operation] = YieldOp.create,
) -> Region:
    """A region whose terminator may be left out."""
    region = parser.parse_region(arguments or None)
    if not region.blocks:
        region.add_block(Block())
    block = region.blocks[-1]
    if block.last_op is None or not block.last_op.has_trait(
        IsTerminator, value_if_unregistered=False
    ):
        block.add_op(terminator())
    return region


def print_body(printer: Printer, region: Region, terminator: type[Operation] = YieldOp) -> None:
    """Leaves out the entry block's label, and a terminator that says nothing."""
    last = region.block.last_op
    is_implied = isinstance(last, terminator) and not last.operands and not last.attributes
    write(printer, " ")
    printer.print_region(
        region,
        print_entry_block_args=False,
        print_empty_block=False,
        print_block_terminators=not is_implied,
    )
