"""What the verifiers of the `amdgpu` ops share."""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from xdsl.dialects import builtin
from xdsl.dialects.builtin import IntegerAttr, VectorType
from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException

from tilewright.ir.types import element_count, element_of, is_scalable

FP4 = (builtin.Float4E2M1FNType(),)
FP6 = (builtin.Float6E2M3FNType(), builtin.Float6E3M2FNType())
FP8 = (builtin.Float8E4M3FNType(), builtin.Float8E5M2Type())
E8M0 = builtin.Float8E8M0FNUType()

SCALAR = None
# For each element type, the lengths of vector that are allowed, or SCALAR.
Lengths: TypeAlias = Mapping[Attribute, Collection[int | None]]


def check_type(role: str, type: Attribute, allowed: Lengths) -> None:
    vector = isinstance(type, VectorType)
    element = element_of(type) if vector else type
    if element not in allowed:
        raise VerifyException(f"{role} must hold {one_of(allowed)}, but is {type}")
    if is_scalable(type):
        raise VerifyException(f"{role} is held in registers of a fixed size, but is {type}")
    if (element_count(type) if vector else SCALAR) not in allowed[element]:
        forms = [f"vector<{n}x{element}>" if n else element for n in allowed[element]]
        raise VerifyException(f"{role} must be {one_of(forms)}, but is {type}")


def check_value(name: str, attribute: IntegerAttr[Any], allowed: Collection[int]) -> None:
    if attribute.value.data not in allowed:
        raise VerifyException(f"{name} must be {one_of(allowed)}, but is {attribute.value.data}")


def one_of(choices: Collection[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last
