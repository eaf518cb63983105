"""Memory fences."""

from collections.abc import Mapping
from typing import ClassVar, Self

from xdsl.dialects.builtin import (
    IntegerAttr,
    StringAttr,
)
from xdsl.ir import Attribute, ParametrizedAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.syntax import (
    assemble,
    print_attributes,
    write,
)


@irdl_attr_definition
class MmraTagAttr(ParametrizedAttribute):
    """A "memory model relaxation annotation": it narrows what a fence orders."""

    name = "llvm.mmra_tag"

    prefix: StringAttr
    suffix: StringAttr

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> list[Attribute]:
        with parser.in_angle_brackets():
            prefix = parser.parse_str_literal()
            parser.parse_punctuation(":")
            return [StringAttr(prefix), StringAttr(parser.parse_str_literal())]

    def print_parameters(self, printer: Printer) -> None:
        write(printer, "<", self.prefix, ":", self.suffix, ">")


@irdl_op_definition
class FenceOp(IRDLOperation):
    name = "llvm.fence"
    ORDERINGS: ClassVar = {"acquire": 4, "release": 5, "acq_rel": 6, "seq_cst": 7}

    ordering = prop_def(IntegerAttr)
    syncscope = opt_prop_def(StringAttr)

    @classmethod
    def of(cls, ordering: str, scope: str | None, attributes: Mapping[str, Attribute]) -> Self:
        properties: dict[str, Attribute] = {"ordering": IntegerAttr(cls.ORDERINGS[ordering], 64)}
        if scope is not None:
            properties["syncscope"] = StringAttr(scope)
        return assemble(cls, [], [], {**attributes, **properties})

    @property
    def keyword(self) -> str:
        return {code: name for name, code in self.ORDERINGS.items()}[self.ordering.value.data]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        scope = None
        if parser.parse_optional_keyword("syncscope"):
            with parser.in_parens():
                scope = parser.parse_str_literal()
        start, ordering = parser.pos, parser.parse_identifier()
        if ordering not in cls.ORDERINGS:
            parser.raise_error(f"a fence is one of {', '.join(cls.ORDERINGS)}", start)
        return cls.of(ordering, scope, parser.parse_optional_attr_dict())

    def print(self, printer: Printer) -> None:
        if self.syncscope is not None:
            write(printer, " syncscope(", self.syncscope, ")")
        write(printer, " ", self.keyword)
        print_attributes(printer, self, ["ordering", "syncscope"])

    def verify_(self) -> None:
        if self.ordering.value.data not in self.ORDERINGS.values():
            raise VerifyException(f"a fence is one of {', '.join(self.ORDERINGS)}")
