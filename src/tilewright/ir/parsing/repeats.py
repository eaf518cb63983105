"""Most lines of a large file repeat an earlier one but for the names of values.

    %7 = vector.load %a[%i, %i] : memref<8x8xf32>, vector<4xf32>
    %9 = vector.load %b[%j, %j] : memref<8x8xf32>, vector<4xf32>

The second is made as a copy of the first, without running the op's own parser.
"""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.ir.parsing.lexer import SPACE, VALUE_NAME

_MAX_LINE = 1000
_OPERAND = re.compile(f"%({VALUE_NAME})", re.ASCII)
_NEXT = re.compile(rf"{SPACE}([\w$.]+|.?)", re.ASCII)


class Line(NamedTuple):
    """An op's text, from its name to the end of the line or its location."""

    form: Hashable  # all that an op's parser can depend on
    values: list[SSAValue]  # in the order of the text
    next_token: int


def line_at(text: str, start: int, scope: Mapping[str, Sequence[SSAValue]]) -> Line | None:
    """None if the line is too long, or names a value that isn't a defined single result."""
    end = text.find("\n", start, start + _MAX_LINE)
    if end < 0:
        return None
    line = text[start:end].partition(" loc(")[0]
    pieces, values = _OPERAND.split(line), []
    for name in pieces[1::2]:
        if len(found := scope.get(name, ())) != 1:
            return None
        values.append(found[0])
    following = _NEXT.match(text, start + len(line))
    assert following is not None  # it matches the empty string
    # Naming one value twice can matter, as in an affine index. So can what comes after the op.
    uses = [(values.index(value), id(value.type)) for value in values]
    return Line((*pieces[::2], following[1], *uses), values, following.start(1))


class Template(NamedTuple):
    op_type: type[Operation]
    operands: list[int]  # as places in a line's values
    result_types: Sequence[Attribute]
    properties: dict[str, Attribute]
    attributes: dict[str, Attribute]

    @classmethod
    def of(cls, op: Operation, line: Line) -> "Template":
        operands = [line.values.index(operand) for operand in op.operands]
        return cls(type(op), operands, op.result_types, {**op.properties}, {**op.attributes})

    def create(self, line: Line) -> Operation:
        return self.op_type.create(
            operands=[line.values[place] for place in self.operands],
            result_types=self.result_types,
            properties=self.properties,
            attributes=self.attributes,
        )
