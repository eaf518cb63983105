"""A kernel's arguments as IR types. Every buffer is flat."""

from collections.abc import Iterable

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType
from xdsl.ir import Attribute

from tilewright.ir import types
from tilewright.runtime.signature import Argument


def argument_types(arguments: Iterable[Argument]) -> dict[str, Attribute]:
    return {argument.name: _type(argument) for argument in arguments}


def _type(argument: Argument) -> Attribute:
    if not argument.is_buffer:
        return types.INDEX
    return MemRefType(types.from_dtype(argument.dtype), [DYNAMIC_INDEX])
