"""`vector.print`, as under `mlir-runner`."""

from math import copysign, isnan

import numpy as np
from xdsl.dialects.builtin import IntegerType, Signedness, VectorType

from tilewright.dialects import vector
from tilewright.dialects.arm_sme.tile_types import TILE_TYPES
from tilewright.dialects.vector import PrintPunctuation
from tilewright.formats.catalog import Array
from tilewright.interpreter.kinds import INDEX, Kind
from tilewright.interpreter.machine import Machine, Printed
from tilewright.interpreter.meanings import means
from tilewright.interpreter.values import Value, rearranged

_PUNCTUATION = {
    PrintPunctuation.NO_PUNCTUATION: "",
    PrintPunctuation.NEWLINE: "\n",
    PrintPunctuation.COMMA: ", ",
    PrintPunctuation.OPEN: "( ",
    PrintPunctuation.CLOSE: " )",
}
_COST_OF_SPELLING = 64  # in elements of arithmetic


@means("vector.print")
def print_(m: Machine, op: vector.PrintOp) -> None:
    """Each active thread prints, in the order of threads."""
    threads = np.arange(m.threads) if m.active is None else np.flatnonzero(m.active)
    end = _PUNCTUATION[op.punctuation.data]
    if op.source is None:
        text = end if op.string_literal is None else op.string_literal.data.partition("\0")[0]
        m.spend(len(text) * len(threads))
        m.printed.append(text * len(threads))
        return
    value: Value = m[op.source]
    m.require_defined(value, "what is printed")
    m.spend(_COST_OF_SPELLING * len(threads) * value.data[0].size)
    kind, is_tile = value.kind, op.source.type in TILE_TYPES

    def spell(data: Array) -> str:
        # Arm's lowering prints a tile row by row.
        return "".join(_spelled(kind, each) + end for each in (data if is_tile else [data]))

    if value.shape == () and isinstance(op.source.type, VectorType):
        value = rearranged(lambda a: a[:, None], value)
    m.printed.append(Printed(rearranged(lambda a: a[threads % len(a)], value), spell))


def _spelled(kind: Kind, data: Array) -> str:
    if data.ndim > 1:
        return f"( {', '.join(_spelled(kind, row) for row in data)} )"
    row = np.atleast_1d(data)
    if kind.is_float:
        words = map(_float, row.astype(np.float64).tolist())
    else:
        words = map(str, (kind.to_bits(row) if _is_unsigned(kind) else row).tolist())
    return f"( {', '.join(words)} )" if data.ndim else next(words)


def _float(number: float) -> str:
    return "-nan" if isnan(number) and copysign(1, number) < 0 else f"{number:g}"


def _is_unsigned(kind: Kind) -> bool:
    if kind is INDEX or kind.bits == 1:
        return True
    return isinstance(kind.type, IntegerType) and kind.type.signedness.data is Signedness.UNSIGNED
