"""A parser that steps over what it cannot read, so that the rest of a file can be checked."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import StringAttr, UnitAttr, UnregisteredAttr, UnregisteredOp
from xdsl.ir import Block, Operation, Region
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.mlir_lexer import MLIRTokenKind as Kind

from tilewright.checker.sketches import is_sketched, parse_sketch
from tilewright.dialects.llvm.aggregates import parse_aggregate
from tilewright.ir.diagnostics import Position, Source
from tilewright.ir.parsing.operations import OperationParser
from tilewright.ir.registry import find_op
from tilewright.ir.traversal import shrink
from tilewright.ir.verbatim import Verbatim, VerbatimType
from tilewright.ir.verification import is_valid_alone

UNREADABLE = "tilewright.unreadable"  # marks the op that stands for text which was stepped over

# Of these we define every op and attribute that MLIR has, so any other is a mistake in the text.
WHOLE_DIALECTS = ("arith", "builtin", "cf", "func", "index", "math", "scf", "ub", "vector")
# Of the ops that we define in these, MLIR has more forms.
_PARTIAL_DIALECTS = ("llvm", "nvvm", "rocdl")
_FUNCTIONS, _MODULES = ("func.func", "func", "gpu.func"), ("module", "builtin.module", "gpu.module")
_BRACKETS = {"{": 1, "(": 1, "[": 1, "}": -1, ")": -1, "]": -1}
_RESULTS = re.compile(r"^\s*%", re.MULTILINE)


class _Unreadable(ParseError):
    def __init__(self, token: Any) -> None:
        super().__init__(token.span, f"custom op '{token.text}' is unknown")
        self.token = token


def _has_other_types(op: Operation) -> bool:
    """Whether it is one of ours, on an aggregate or a pointer that ours does not take."""
    found = (*op.operand_types, *op.result_types)
    return any("!" in str(type) for type in found) and not (op.regions or is_valid_alone(op))


def _unregistered(op: Operation) -> Operation:
    twin = UnregisteredOp.with_name(op.name).create(
        operands=op.operands,
        result_types=op.result_types,
        properties=op.properties,
        attributes=op.attributes,
    )
    op.drop_all_references()
    return twin


class TolerantParser(OperationParser):
    """A function with an op of unknown syntax keeps its signature, and a stub for its body."""

    def __init__(self, context: Context, source: Source) -> None:
        super().__init__(context, source)
        self._open: list[str] = ["module"]  # the names of the ops that are being read

    def _parse_new_op(self) -> Operation:
        token = self._state.current_token
        name = token.text.strip('"')
        state = self._saved()
        self._open.append(name)
        try:
            return self._parse_somehow(token, name)
        except _Unreadable as error:
            line_start = self.source.text.rfind("\n", 0, token.start) + 1
            has_results = _RESULTS.match(self.source.text, line_start, token.start)
            if self._open[-2] not in _MODULES or has_results:
                raise
            self._restore(state)
            return self._skip_definition(error.token)
        finally:
            self._open.pop()

    def _parse_somehow(self, token: Any, name: str) -> Operation:
        """By our own definition, or else as a sketch."""
        (dialect, dot, _), state = name.partition("."), self._saved()
        is_custom, is_partial = token.kind is Kind.BARE_IDENT, dialect in _PARTIAL_DIALECTS
        if find_op(name) or not (is_custom and dot) or dialect in WHOLE_DIALECTS:
            try:
                op = super()._parse_new_op()
                return _unregistered(op) if is_partial and _has_other_types(op) else op
            except ParseError as error:
                if not is_partial or isinstance(error, _Unreadable):
                    raise
            self._restore(state)
        if is_custom and is_sketched(name):
            with suppress(ParseError, VerifyException, LookupError, ValueError, AttributeError):
                return parse_sketch(self)
        raise _Unreadable(token)

    def _skip_definition(self, culprit: Any) -> Operation:
        """An op in a module ends with the first line that leaves no bracket open."""
        stub, text, depth, has_code = self._stub(culprit), self.source.text, 0, False
        name = None
        while self._current_token.kind is not Kind.EOF:
            if depth + _BRACKETS.get(self._current_token.text, 0) < 0:
                break
            token = self._consume_token()
            depth += _BRACKETS.get(token.text, 0)
            ends_line = "\n" in text[token.end : self.pos]
            has_code |= token.kind is Kind.PERCENT_IDENT or (token.text == "{" and ends_line)
            name = name or (token.text[1:] if token.kind is Kind.AT_IDENT else None)
            if not depth and ends_line:
                break
        if name and not has_code:
            stub.attributes["sym_name"] = StringAttr(name)
        return stub

    def parse_optional_region(
        self, arguments: Sequence[Parser.Argument] | None = None
    ) -> Region | None:
        state = self._saved()
        try:
            return super().parse_optional_region(arguments)
        except _Unreadable as error:
            if self._open[-1] not in _FUNCTIONS:
                raise
            self._restore(state)
            stub = self._stub(error.token)
        self._consume_token()
        found = [argument.type for argument in arguments or ()]
        if self._parse_optional_token(Kind.CARET_IDENT) and self._current_token.text == "(":
            listed = self.parse_comma_separated_list(self.Delimiter.PAREN, self.parse_argument)
            found = [argument.type for argument in listed]
        depth = 1
        while depth:
            if (token := self._consume_token()).kind is Kind.EOF:
                self.raise_error("expected '}' to end this function", state[0])
            depth += (token.text == "{") - (token.text == "}")
        return Region(Block([stub], arg_types=found))

    def _stub(self, token: Any) -> Operation:
        op_type = UnregisteredOp.with_name(token.text.strip('"'))
        stub = op_type.create(attributes={UNREADABLE: UnitAttr()})
        stub.location = Position(self.source, token.start).as_location()
        return stub

    def _saved(self) -> tuple[Any, ...]:
        names = len(self.ssa_values), len(self.forward_ssa_references)
        return self.pos, names, self.blocks, self.forward_block_references, self._regions

    def _restore(self, state: tuple[Any, ...]) -> None:
        start, (values, forward), self.blocks, references, self._regions = state
        self.forward_block_references = defaultdict(list, references)
        shrink(self.ssa_values, values)
        shrink(self.forward_ssa_references, forward)
        self._depth = 0
        self._resume_from(start)

    def _parse_aggregate(self, name: str, is_type: bool) -> Any:
        return parse_aggregate(self, name.removeprefix("llvm."))

    def _parse_extended_type_or_attribute(self, attr_or_dialect_name: str, is_type: Any) -> Any:
        """A type or attribute that we lack is carried along as text."""
        start, depth = self.pos, self._depth
        if attr_or_dialect_name in ("llvm.array", "llvm.struct"):
            for parse in super()._parse_extended_type_or_attribute, self._parse_aggregate:
                with suppress(ParseError, VerifyException):
                    if not isinstance(
                        found := parse(attr_or_dialect_name, is_type), UnregisteredAttr
                    ):
                        return found
                self._resume_from(start)
        try:
            found = super()._parse_extended_type_or_attribute(attr_or_dialect_name, is_type)
            if not isinstance(found, UnregisteredAttr):  # which equals none from another file
                return found
        except (ParseError, VerifyException) as error:
            dialect = attr_or_dialect_name.partition(".")[0]
            is_lacking = "is not registered" in str(getattr(error, "msg", ""))
            if dialect in WHOLE_DIALECTS or not (is_lacking or dialect in _PARTIAL_DIALECTS):
                raise
        self._resume_from(start)
        self._depth, text = depth, "#!"[is_type] + attr_or_dialect_name
        if self._current_token.text == "<":
            text += f"<{self._parse_dialect_symbol_body()}>"
        return (VerbatimType if is_type else Verbatim)((text,))
