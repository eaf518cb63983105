"""Starting a kernel, written in place or named."""

from collections.abc import Callable, Sequence
from typing import Self, TypeVar

from xdsl.dialects.builtin import IntegerAttr, SymbolRefAttr, i32, i64
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    opt_result_def,
    prop_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import HasParent, IsTerminator, Pure, RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import assemble, print_attributes, write
from tilewright.dialects.gpu.attributes import AddressSpace, AsyncTokenType
from tilewright.dialects.gpu.attributions import KernelOp, parse_attributions, print_attributions
from tilewright.dialects.gpu.functions import FuncOp, ModuleOp
from tilewright.dialects.gpu.host import parse_async, print_async
from tilewright.ir.symbols import symbol_in
from tilewright.ir.types import INDEX

T = TypeVar("T")

# Where each level's three ids and three sizes start among the arguments of a launch's body.
_ARGUMENT_POSITIONS = {"clusters": (12, 15), "blocks": (0, 6), "threads": (3, 9)}


class Launch(IRDLOperation):
    """The operands that both kinds of launch begin with."""

    dependencies = var_operand_def(AsyncTokenType)
    grid_x = operand_def()
    grid_y = operand_def()
    grid_z = operand_def()
    block_x = operand_def()
    block_y = operand_def()
    block_z = operand_def()
    cluster_x = opt_operand_def()
    cluster_y = opt_operand_def()
    cluster_z = opt_operand_def()
    dynamic_shared_memory_size = opt_operand_def(i32)
    token = opt_result_def(AsyncTokenType)
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @property
    def sizes(self) -> dict[str, list[SSAValue]]:
        """The x, y and z sizes of each level that is present, in the order of the syntax."""
        cluster = [s for s in (self.cluster_x, self.cluster_y, self.cluster_z) if s is not None]
        return {
            **({"clusters": cluster} if cluster else {}),
            "blocks": [self.grid_x, self.grid_y, self.grid_z],
            "threads": [self.block_x, self.block_y, self.block_z],
        }

    def verify_sizes(self, *allowed: Attribute) -> None:
        if any(len(sizes) != 3 for sizes in self.sizes.values()):
            raise VerifyException("a cluster needs all three sizes")
        types = {size.type for sizes in self.sizes.values() for size in sizes}
        if len(types) != 1 or types.pop() not in allowed:
            raise VerifyException(f"the sizes must all be {' or '.join(map(str, allowed))}")

    def print_shared_memory_size(self, printer: Printer) -> None:
        if self.dynamic_shared_memory_size is not None:
            write(printer, " dynamic_shared_memory_size ", self.dynamic_shared_memory_size)


def _parse_level(parser: Parser, level: str) -> bool:
    """Whether the level's keyword is there. Only clusters may be left out."""
    if level == "clusters":
        return parser.parse_optional_keyword(level) is not None
    return bool(parser.parse_keyword(level))


def _parse_xyz(parser: Parser, parse_one: Callable[[], T]) -> list[T]:
    items = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_one)
    if len(items) != 3:
        parser.raise_error("expected three values, for x, y and z")
    return items


def _parse_leading_operands(
    parser: Parser,
    dependencies: Sequence[UnresolvedOperand],
    sizes: dict[str, list[UnresolvedOperand]],
    size_type: Attribute,
) -> list[Sequence[SSAValue] | SSAValue | None]:
    """Read the shared memory size, which comes last, and resolve all the operands of `Launch`."""
    has_shared_memory = parser.parse_optional_keyword("dynamic_shared_memory_size")
    ordered = [*sizes["blocks"], *sizes["threads"], *sizes.get("clusters", [None] * 3)]
    return [
        [parser.resolve_operand(token, AsyncTokenType()) for token in dependencies],
        *(None if size is None else parser.resolve_operand(size, size_type) for size in ordered),
        parser.parse_operand(i32) if has_shared_memory else None,
    ]


@irdl_op_definition
class LaunchOp(Launch, KernelOp):
    """Run the body on every thread of a grid.

    Its arguments are the block ids, thread ids, grid sizes and block sizes, then the cluster ids
    and sizes if there are clusters, then the buffers.
    """

    name = "gpu.launch"

    module = opt_prop_def(SymbolRefAttr)
    function = opt_prop_def(SymbolRefAttr)
    traits = traits_def(RecursiveMemoryEffect())

    @property
    def leading_argument_count(self) -> int:
        return 6 * len(self.sizes)

    @property
    def thread_ids(self) -> Sequence[SSAValue]:
        first, _ = _ARGUMENT_POSITIONS["threads"]
        return self.arguments[first : first + 3]

    def verify_(self) -> None:
        self.verify_sizes(INDEX)
        KernelOp.verify_(self)
        if any(
            argument.type != INDEX for argument in self.arguments[: self.leading_argument_count]
        ):
            raise VerifyException("the ids and sizes must have type index")
        for block in self.body.blocks:
            last = block.last_op
            if last is None or not (last.successors or isinstance(last, TerminatorOp)):
                raise VerifyException("the body must end with gpu.terminator")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def parse_id() -> Parser.Argument:
            return parser.parse_argument(expect_type=False).resolve(INDEX)

        def parse_size() -> tuple[Parser.Argument, UnresolvedOperand]:
            argument = parse_id()
            parser.parse_punctuation("=")
            return argument, parser.parse_unresolved_operand()

        token, dependencies = parse_async(parser)
        triples: dict[int, list[Parser.Argument]] = {}
        sizes: dict[str, list[UnresolvedOperand]] = {}
        for level, (first_id, first_size) in _ARGUMENT_POSITIONS.items():
            if _parse_level(parser, level):
                triples[first_id] = _parse_xyz(parser, parse_id)
                parser.parse_keyword("in")
                pairs = _parse_xyz(parser, parse_size)
                triples[first_size] = [argument for argument, _ in pairs]
                sizes[level] = [size for _, size in pairs]
        operands = _parse_leading_operands(parser, dependencies, sizes, INDEX)

        attributes: dict[str, Attribute] = {}
        for name in ("module", "function"):
            if parser.parse_optional_keyword(name):
                with parser.in_parens():
                    attributes[name] = SymbolRefAttr(parser.parse_symbol_name())
        workgroup, _ = parse_attributions(parser, AddressSpace.WORKGROUP)
        private, _ = parse_attributions(parser, AddressSpace.PRIVATE)
        attributes["workgroup_attributions"] = IntegerAttr(len(workgroup), i64)
        indices = [argument for first in sorted(triples) for argument in triples[first]]
        body = parser.parse_region([*indices, *workgroup, *private])
        attributes |= parser.parse_optional_attr_dict()
        return assemble(cls, operands, [token], attributes, regions=[body])

    def print(self, printer: Printer) -> None:
        print_async(printer, self.token is not None, self.dependencies)
        for level, sizes in self.sizes.items():
            first_id, first_size = _ARGUMENT_POSITIONS[level]
            write(printer, f" {level}(", self.arguments[first_id : first_id + 3], ") in ")
            with printer.in_parens():
                printer.print_list(
                    zip(self.arguments[first_size:], sizes, strict=False),
                    lambda pair: write(printer, pair[0], " = ", pair[1]),
                )
        self.print_shared_memory_size(printer)
        for name in ("module", "function"):
            if name in self.properties:
                write(printer, f" {name}(", self.properties[name], ")")
        print_attributions(printer, AddressSpace.WORKGROUP, self.workgroup_buffers)
        print_attributions(printer, AddressSpace.PRIVATE, self.private_buffers)
        write(printer, " ")
        printer.print_region(self.body, print_entry_block_args=False)
        print_attributes(printer, self, ("module", "function", "workgroup_attributions"))


@irdl_op_definition
class TerminatorOp(IRDLOperation):
    name = "gpu.terminator"

    traits = traits_def(HasParent(LaunchOp), IsTerminator(), Pure())

    assembly_format = "attr-dict"


def _parse_typed_operand(parser: Parser) -> SSAValue:
    operand = parser.parse_unresolved_operand()
    parser.parse_punctuation(":")
    return parser.resolve_operand(operand, parser.parse_type())


class _CallOperands(IRDLOperation):
    """A base of its own, since xDSL would put a subclass's operands before those of `Launch`."""

    kernel_operands = var_operand_def()
    async_object = opt_operand_def()


@irdl_op_definition
class LaunchFuncOp(Launch, _CallOperands):
    """`gpu.launch_func @module::@kernel blocks in (...) threads in (...) args(%a : type)`"""

    name = "gpu.launch_func"

    kernel = prop_def(SymbolRefAttr)

    def verify_(self) -> None:
        self.verify_sizes(INDEX, i32, i64)
        container: Operation | None = self.parent_op()
        while container is not None and container.name != "builtin.module":
            container = container.parent_op()
        if container is None or "gpu.container_module" not in container.attributes:
            raise VerifyException("the enclosing module needs the attribute gpu.container_module")

        module = symbol_in(container, self.kernel.root_reference)
        if not isinstance(module, ModuleOp):
            raise VerifyException(f"there is no gpu.module for {self.kernel}")
        kernel: Operation | None = module
        for name in self.kernel.nested_references:
            kernel = symbol_in(kernel, name)
        if kernel is None or "gpu.kernel" not in kernel.attributes:
            raise VerifyException(f"{self.kernel} is not a kernel")
        given = tuple(self.kernel_operands.types)
        if isinstance(kernel, FuncOp) and given != kernel.function_type.inputs.data:
            raise VerifyException(f"the arguments must match the type of {self.kernel}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        token, dependencies = parse_async(parser)
        async_object = None
        if parser.parse_optional_punctuation("<"):
            async_object = _parse_typed_operand(parser)
            parser.parse_punctuation(">")
        kernel = parser.parse_attribute()
        sizes: dict[str, list[UnresolvedOperand]] = {}
        for level in _ARGUMENT_POSITIONS:
            if _parse_level(parser, level):
                parser.parse_keyword("in")
                sizes[level] = _parse_xyz(parser, parser.parse_unresolved_operand)
        size_type = parser.parse_type() if parser.parse_optional_punctuation(":") else INDEX
        operands = _parse_leading_operands(parser, dependencies, sizes, size_type)
        arguments = []
        if parser.parse_optional_keyword("args"):
            arguments = parser.parse_comma_separated_list(
                parser.Delimiter.PAREN, lambda: _parse_typed_operand(parser)
            )
        attributes = {**parser.parse_optional_attr_dict(), "kernel": kernel}
        return assemble(cls, [*operands, arguments, async_object], [token], attributes)

    def print(self, printer: Printer) -> None:
        print_async(printer, self.token is not None, self.dependencies)
        if self.async_object is not None:
            write(printer, " <", self.async_object, " : ", self.async_object.type, ">")
        write(printer, " ", self.kernel)
        for level, sizes in self.sizes.items():
            write(printer, f" {level} in (", sizes, ")")
        if self.grid_x.type != INDEX:
            write(printer, " : ", self.grid_x.type)
        self.print_shared_memory_size(printer)
        if self.kernel_operands:
            write(printer, " args")
            with printer.in_parens():
                printer.print_list(self.kernel_operands, lambda v: write(printer, v, " : ", v.type))
        print_attributes(printer, self, ("kernel",))
