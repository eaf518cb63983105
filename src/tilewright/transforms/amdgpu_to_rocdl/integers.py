"""LLVM has no floats of 8 bits or fewer, so intrinsics take their bits."""

from xdsl.ir import Block, SSAValue
from xdsl.rewriter import InsertPoint

from tilewright.builder import Builder, Value
from tilewright.dialects import types


class IntegerViews:
    """Casts small floats to integers of their width: once each, next to their definition."""

    def __init__(self) -> None:
        self._views: dict[SSAValue, Value] = {}

    def of(self, floats: SSAValue, b: Builder) -> Value:
        if floats not in self._views:
            type = types.with_element(floats.type, types.integer(types.bits_of(floats.type)))
            with b.at(_after_definition(floats)):
                cast = b.value("builtin.unrealized_conversion_cast", [b.wrap(floats)], type)
            self._views[floats] = cast
        return self._views[floats]


def _after_definition(value: SSAValue) -> InsertPoint:
    owner = value.owner
    return InsertPoint.at_start(owner) if isinstance(owner, Block) else InsertPoint.after(owner)
