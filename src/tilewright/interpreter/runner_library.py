"""The functions that `mlir-runner`'s libraries give to programs that only declare them."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import MemRefType, TensorType, UnrankedTensorType
from xdsl.ir import Attribute

from tilewright.dialects.func import FuncOp
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.faults import Undefined, Unsupported
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.values import Value

_VECTOR_GRANULE, _LONGEST_VECTOR = 128, 2048  # bits
_PUNCTUATION = {"printNewline": "\n", "printComma": ", ", "printOpen": "( ", "printClose": " )"}


def spell_float(number: Any) -> str:
    """As C's `%g`."""
    number = float(number)
    return "-nan" if np.isnan(number) and np.signbit(number) else f"{number:g}"


def _spell_unsigned(number: Any) -> str:
    return str(int(number) % 2**64)


# By the suffix of a function's name: the types that it takes, and how it writes one.
_ELEMENTS: dict[str, tuple[str, Callable[[Any], str]]] = {
    **{name.upper(): (name, spell_float) for name in ("f16", "bf16", "f32", "f64")},
    **{f"I{bits}": (f"[su]?i{bits}", str) for bits in (16, 32)},
    **dict.fromkeys(["U64", "Ind"], ("[su]?i64|index", _spell_unsigned)),
    "I64": ("[su]?i64|index", str),
    "I8": ("[su]?i8", lambda number: chr(int(number) % 256)),  # C++ streams write a character
}
_PRINT = re.compile(
    rf"print(?:(?P<memref>Memref)(?:(?P<shape>Shape)|(?P<rank>\d)d)?)?(?P<type>{'|'.join(_ELEMENTS)})"
)


def call_external(m: Machine, function: FuncOp, arguments: Sequence[Any]) -> list[Any]:
    name = function.sym_name.data
    if name.startswith("printMemref"):
        pairs = zip(arguments, function.function_type.inputs, strict=True)
        arguments = [_bufferized(m, argument, type) for argument, type in pairs]
    action = None if function.function_type.outputs else _action(m, name, arguments)
    if action is None:
        raise Unsupported(f"@{name} has no body, and mlir-runner has no such function of this type")
    action()
    return []


def _bufferized(m: Machine, argument: Any, type: Attribute) -> Any:
    """A tensor, as the memref that it would have become."""
    if not isinstance(type, TensorType | UnrankedTensorType) or layouts.element_shape(m, type):
        return argument
    view = layouts.new_view(m, m.op, MemRefType(argument.kind.type, argument.shape), argument.shape)
    layouts.fill(m, view, argument)
    return view


def _action(m: Machine, name: str, arguments: Sequence[Any]) -> Callable[[], None] | None:
    if name in _PUNCTUATION and not arguments:
        return partial(m.print_text, _PUNCTUATION[name])
    if len(arguments) != 1 or not isinstance(argument := arguments[0], Value | View):
        return None
    is_scalar = isinstance(argument, Value) and not argument.shape
    if name in ("setArmSVLBits", "setArmVLBits") and is_scalar and not argument.kind.is_float:
        return partial(_set_vector_length, m, arguments[0])
    if not (parts := _PRINT.fullmatch(name)):
        return None
    types, spell = _ELEMENTS[parts["type"]]
    if not re.fullmatch(types, str(argument.kind.type)):
        return None
    if isinstance(argument, View) and parts["memref"] and not argument.element_shape:
        heading = "Memref" if parts["rank"] else "Unranked Memref"
        return partial(_print_memref, m, argument, heading, None if parts["shape"] else spell)
    return partial(m.print, arguments[0], spell) if is_scalar and not parts["memref"] else None


def _set_vector_length(m: Machine, length: Value) -> None:
    bits = m.uniform(m.known(length, "a vector length"), "a vector length")
    if bits.bit_count() != 1 or not _VECTOR_GRANULE <= bits <= _LONGEST_VECTOR:
        raise Undefined(f"a vector length is a power of two from 128 to 2048 bits, not {bits}")
    m.set_vscale(bits // _VECTOR_GRANULE)


def _print_memref(m: Machine, view: View, heading: str, spell: Callable[[Any], str] | None) -> None:
    offset, *strides = (m.uniform(each, "a layout") for each in (view.offset, *view.strides))
    sizes = layouts.sizes_of(m, view)
    heading += f" base@ = {m.address_of(view.buffer):#x} rank = {len(sizes)} offset = {offset}"
    heading += f" sizes = {sizes} strides = {strides}"
    if spell is None:
        m.print_text(f"{heading}\n")
        return

    def nested(data: Array, depth: int) -> str:
        items = map(spell, data) if data.ndim == 1 else (nested(row, depth + 1) for row in data)
        separator = ", " + ("\n" if data.ndim > 1 else "") + " " * depth
        return f"[{separator.join(items)}]"

    value = layouts.contents(m, view)
    m.print(value, lambda data: f"{heading} data = \n{nested(np.atleast_1d(data), 1)}\n")
