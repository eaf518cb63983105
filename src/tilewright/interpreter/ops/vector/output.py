"""`vector.print`, as under `mlir-runner`."""

import numpy as np
from xdsl.dialects.builtin import VectorType

from tilewright.dialects import vector
from tilewright.dialects.arm_sme.tile_types import TILE_TYPES
from tilewright.dialects.vector import PrintPunctuation
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.kinds import INDEX, Kind
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.meanings import means
from tilewright.interpreter.core.shapes import reshaped
from tilewright.interpreter.runner_library import spell_float

_PUNCTUATION = {
    PrintPunctuation.NO_PUNCTUATION: "",
    PrintPunctuation.NEWLINE: "\n",
    PrintPunctuation.COMMA: ", ",
    PrintPunctuation.OPEN: "( ",
    PrintPunctuation.CLOSE: " )",
}


@means("vector.print")
def print_(m: Machine, op: vector.PrintOp) -> None:
    end = _PUNCTUATION[op.punctuation.data]
    if op.source is None:
        m.print_text(end if op.string_literal is None else op.string_literal.data.split("\0")[0])
        return
    value, type = m[op.source], op.source.type
    if isinstance(type, VectorType) and not value.shape:
        value = reshaped(value, [1])
    kind, is_tile = value.kind, type in TILE_TYPES

    def spell(data: Array) -> str:
        # Arm's lowering prints a tile row by row.
        return "".join(_spelled(kind, each) + end for each in (data if is_tile else [data]))

    m.print(value, spell)


def _spelled(kind: Kind, data: Array) -> str:
    if data.ndim > 1:
        return f"( {', '.join(_spelled(kind, row) for row in data)} )"
    row = np.atleast_1d(data)
    if kind.is_float:
        words = map(spell_float, row)
    else:
        is_unsigned = kind.is_unsigned or kind is INDEX or kind.bits == 1
        words = map(str, (kind.to_bits(row) if is_unsigned else row).tolist())
    return f"( {', '.join(words)} )" if data.ndim else next(words)
