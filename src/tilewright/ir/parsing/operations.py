"""Ops, regions, and the names of values and blocks."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, NoReturn

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnregisteredOp
from xdsl.ir import Block, BlockArgument, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.utils.exceptions import ParseError
from xdsl.utils.mlir_lexer import MLIRTokenKind as Kind

from tilewright.ir.diagnostics import LocatedError, Position, Source, explain, note_at
from tilewright.ir.limits import MAX_NESTING
from tilewright.ir.parsing.attributes import AttributeParser
from tilewright.ir.parsing.repeats import Template, line_at
from tilewright.ir.partial import is_partly_defined, registered_if_valid
from tilewright.ir.registry import find_op
from tilewright.ir.traversal import shrink

_OP_STARTS = (Kind.PERCENT_IDENT, Kind.BARE_IDENT, Kind.STRING_LIT)
_ONE_RESULT = re.compile(r"%(?:\d+|[A-Za-z_]\w*) =", re.ASCII)
_unregistered_op = cache(UnregisteredOp.with_name)


class OperationParser(AttributeParser):
    def __init__(self, context: Context, source: Source) -> None:
        super().__init__(context, source)
        self._regions = 0  # around the op being read
        self._max_regions = MAX_NESTING
        self._places: dict[str, int] = {}  # of each value's definition, or else its first use
        self._templates: dict[Hashable, tuple[Template, int]] = {}  # each with its alias text
        self._operands_read = 0

    def parse_file(self) -> ModuleOp:
        """The file's one module, or else a new one around its ops."""
        ops = []
        while (token := self._current_token).kind is not Kind.EOF:
            if token.kind in (Kind.HASH_IDENT, Kind.EXCLAMATION_IDENT):
                self._parse_alias_def()
            elif token.kind is Kind.FILE_METADATA_BEGIN:
                self._parse_resources()
            else:
                ops.append(self.parse_operation())
        for name in self.forward_ssa_references:
            self.raise_error(f"use of undeclared SSA value name '%{name}'", self._places[name])
        self._resolve_late_locations()
        if len(ops) == 1 and isinstance(ops[0], ModuleOp):
            return ops[0]
        module = ModuleOp(ops)
        module.location = Position(self.source, 0).as_location()
        return module

    def _parse_resources(self) -> None:
        start = self.pos
        while (token := self._consume_token()).kind is not Kind.FILE_METADATA_END:
            if token.kind is Kind.EOF:
                self.raise_error("expected '#-}' to end these resources", start)
        self.source.resources.append(self.source.text[start : token.end])

    def parse_optional_operation(self) -> Operation | None:
        return self.parse_operation() if self._state.current_token.kind in _OP_STARTS else None

    def parse_operation(self) -> Operation:
        names = self._parse_op_result_list()
        start = self.pos
        op = self._parse_or_repeat_op()
        location = self.parse_optional_location() or op.location  # the generic form has read it
        position = location if isinstance(location, Position) else Position(self.source, start)
        position.offset = start
        op.location = position.as_location()
        self._name_results(op, names, start)
        return op

    def _parse_op_result_list(self) -> list[tuple[Any, int]]:
        if match := _ONE_RESULT.match(self.source.text, self.pos):
            token = self._state.current_token
            self._resume_from(match.end())
            return [(token, 1)]
        return super()._parse_op_result_list()

    def _parse_or_repeat_op(self) -> Operation:
        line = line_at(self.source.text, self.pos, self.ssa_values)
        if line and (known := self._templates.get(line.form)):
            template, alias_text = known
            self._count_alias_text(alias_text)
            self._resume_from(line.next_token)
            return template.create(line)
        before, alias_text = self._operands_read, self._alias_text
        op = self._parse_new_op()
        # A `%` in a string or a comment was not an operand, and must not be treated as one.
        read = self.pos, self._operands_read - before
        if (
            line
            and read == (line.next_token, len(line.values))
            and not (op.regions or op.successors)
        ):
            self._templates[line.form] = Template.of(op, line), self._alias_text - alias_text
        return op

    def _parse_new_op(self) -> Operation:
        token = self._state.current_token
        op_type = self._parse_op_name()
        if self._regions == 0:  # the module that we add must not take a file past the limit
            self._max_regions = MAX_NESTING + (op_type is ModuleOp)
        try:
            is_generic = token.kind is Kind.STRING_LIT
            op = self._parse_generic(op_type) if is_generic else op_type.parse(self)
        except (ParseError, LocatedError):
            raise
        except Exception as error:  # xDSL's readers and constructors raise all kinds on bad input
            name = token.text.strip('"')
            self.raise_error(f"'{name}' op {explain(error)}", token.start)
        if op.attributes and isinstance(op, IRDLOperation):
            for name in op.attributes.keys() & op.get_irdl_definition().properties.keys():
                op.properties[name] = op.attributes.pop(name)
        if isinstance(op, ModuleOp) and "sym_visibility" in op.properties:  # xDSL's has none
            op.attributes["sym_visibility"] = op.properties.pop("sym_visibility")
        return op

    def _parse_generic(self, op_type: type[Operation]) -> Operation:
        if not (self.ctx.allow_unregistered and is_partly_defined(op_type.name)):
            return self._parse_generic_operation(op_type)
        op = self._parse_generic_operation(_unregistered_op(op_type.name))
        assert isinstance(op, UnregisteredOp) and issubclass(op_type, IRDLOperation)
        return registered_if_valid(op, op_type)

    def _parse_op_name(self) -> type[Operation]:
        start = self.pos
        if token := self._parse_optional_token(Kind.BARE_IDENT):
            name = token.text
            if op_type := find_op(name) or find_op(f"builtin.{name}") or find_op(f"func.{name}"):
                return op_type
            self.raise_error(f"custom op '{name}' is unknown", start)
        if not (name := self.parse_optional_str_literal()):
            self.raise_error("expected the name of an op", start)
        if op_type := find_op(name):
            return op_type
        if not self.ctx.allow_unregistered:
            message = f"op '{name}' is unknown, which needs -allow-unregistered-dialect"
            self.raise_error(message, start)
        return _unregistered_op(name)

    def _name_results(self, op: Operation, names: list[tuple[Any, int]], start: int) -> None:
        results, named = tuple(op.results), sum(count for _, count in names)
        if names and (named != len(results) or not all(count for _, count in names)):
            message = f"operation defines {len(results)} results but was provided {named} to bind"
            self.raise_error(message, start)
        first = 0
        for token, count in names:
            self._register_ssa_definition(token.text[1:], results[first : first + count], token)
            first += count

    def _register_ssa_definition(self, name: str, values: Sequence[SSAValue], span: Any) -> None:
        if name in self.ssa_values:
            message = f"redefinition of SSA value '%{name}'"
            self._raise_conflict(name, span.start, message, "previously defined here")
        if name in self.forward_ssa_references:
            for index, used in self.forward_ssa_references[name].items():
                if index < len(values) and (type := values[index].type) != used.type:
                    message = f"definition of SSA value '%{name}#{index}' has type '{type}'"
                    note = f"previously used here with type '{used.type}'"
                    self._raise_conflict(name, span.start, message, note)
            super()._register_ssa_definition(name, values, span)
        self._places[name] = span.start
        self.ssa_values[name] = tuple(values)
        if not name[0].isdigit():
            for value in values:
                value._name = name  # `name_hint` would cut a suffix such as _1 off

    def parse_optional_unresolved_operand(self) -> UnresolvedOperand | None:
        operand = super().parse_optional_unresolved_operand()
        self._operands_read += operand is not None
        return operand

    def resolve_operand(self, operand: UnresolvedOperand, type: Any) -> Any:
        name = operand.span.text[1:]
        if (values := self.ssa_values.get(name)) is not None:
            prior = values[operand.index] if operand.index < len(values) else None
        elif name in self.forward_ssa_references:
            prior = self.forward_ssa_references[name].get(operand.index)
        else:
            prior, self._places[name] = None, operand.span.start
        if prior is None:
            return super().resolve_operand(operand, type)
        if prior.type is not type and prior.type != type:
            message = (
                f"use of value '%{name}' expects different type than prior uses:"
                f" '{type}' vs '{prior.type}'"
            )
            self._raise_conflict(name, operand.span.start, message, "prior use here")
        return prior

    def _raise_conflict(self, name: str, offset: int, message: str, note: str) -> NoReturn:
        earlier = note_at(Position(self.source, self._places[name]), note)
        raise LocatedError(Position(self.source, offset), message, earlier)

    def parse_optional_argument(self, expect_type: bool = True) -> Any:
        argument: Any = super().parse_optional_argument(expect_type)
        if argument is not None:
            argument.location = self.parse_optional_location()
        return argument

    def parse_optional_region(
        self, arguments: Sequence[Parser.Argument] | None = None
    ) -> Region | None:
        if self._current_token.text != "{":
            return None
        self._regions += 1
        if self._regions > self._max_regions:
            self._refuse_nesting("regions")
        self._consume_token()
        outer_values, outer = len(self.ssa_values), (self.blocks, self.forward_block_references)
        self.blocks, self.forward_block_references = {}, defaultdict(list)

        region, has_label = Region(), self._current_token.kind is Kind.CARET_IDENT
        if arguments and has_label:
            self.raise_error("invalid block name in region with named arguments")
        if not has_label and (arguments is not None or self._current_token.text != "}"):
            region.add_block(self._parse_entry_block(arguments or ()))
        while not self.parse_optional_punctuation("}"):
            region.add_block(self._parse_block())
        for name, (first, *_) in self.forward_block_references.items():
            self.raise_error(f"reference to an undefined block '^{name}'", first)

        shrink(self.ssa_values, outer_values)
        self.blocks, self.forward_block_references = outer
        self._regions -= 1
        return region

    def _parse_entry_block(self, arguments: Sequence[Parser.Argument]) -> Block:
        block = Block()
        self._add_arguments(block, arguments)
        self._parse_block_body(block)
        return block

    def _add_arguments(self, block: Block, arguments: Sequence[Parser.Argument]) -> None:
        # All at once, since `insert_arg` copies the earlier ones.
        block._args = tuple(BlockArgument(each.type, block, i) for i, each in enumerate(arguments))
        for value, argument in zip(block.args, arguments, strict=True):
            self._register_ssa_definition(argument.name.text[1:], [value], argument.name)
            value.location = argument.location or value.location

    def _parse_block(self) -> Block:
        label = self._parse_token(Kind.CARET_IDENT, "expected an op, a block or '}'")
        block, name = self._block_named(label), label.text[1:]
        if self.forward_block_references.pop(name, None) is None:
            self.raise_error(f"redefinition of block '{label.text}'", label.span)
        arguments = self.parse_optional_comma_separated_list(
            self.Delimiter.PAREN, self.parse_argument
        )
        self._add_arguments(block, arguments or ())
        self.parse_punctuation(":", " after a block's label")
        self._parse_block_body(block)
        return block

    def parse_optional_successor(self) -> Block | None:
        label = self._parse_optional_token(Kind.CARET_IDENT)
        return None if label is None else self._block_named(label)

    def _block_named(self, label: Any) -> Block:
        name = label.text[1:]
        if name not in self.blocks:
            self.blocks[name] = Block(), None
            self.forward_block_references[name].append(label)
        return self.blocks[name][0]
