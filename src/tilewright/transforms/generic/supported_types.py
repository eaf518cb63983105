"""Refusing, before any rewrite sees them, the types that a CPU has no lowering for."""

from collections.abc import Callable, Container
from math import prod

from xdsl.dialects.builtin import (
    FunctionType,
    IndexType,
    IntegerType,
    MemRefType,
    TensorType,
    UnrankedMemRefType,
    UnrankedTensorType,
    VectorType,
)
from xdsl.ir import Attribute, Operation

from tilewright.ir.diagnostics import IRError
from tilewright.ir.layouts import layout_of
from tilewright.ir.traversal import name_of, nested_ops
from tilewright.ir.types import is_scalable
from tilewright.transforms.arith.float_layouts import LAYOUTS
from tilewright.transforms.matrix.products import only_bounds_contracts
from tilewright.transforms.rewrite import Remark

# A vector lives in registers, and LLVM's time grows faster than its size.
MAX_ELEMENTS = 16384
_MAX_RANK = 32


_Objection = Callable[[Attribute], str | None]


def check_types(
    root: Operation,
    remark: Remark,
    of_scalable: _Objection = "{} is scalable".format,
    *,
    machine: str = "a CPU",
    own: Container[str] = (),
) -> None:
    """`own` names further types that the target has."""
    accepted: set[Attribute] = set()
    for op in nested_ops(root):
        if only_bounds_contracts(op) and not is_scalable(op.results[0].type):
            continue
        arguments = (t for r in op.regions for block in r.blocks for t in block.arg_types)
        stated = (op.properties[key] for key in ("function_type", "type") if key in op.properties)
        for type in (*stated, *op.result_types, *arguments):
            if type not in accepted and (reason := _objection(type, of_scalable, own)):
                raise IRError(op, f"cannot lower {name_of(op)} for {machine}: {reason}")
            accepted.add(type)


def _objection(type: Attribute, of_scalable: _Objection, own: Container[str]) -> str | None:
    if isinstance(type, FunctionType):
        reasons = (_objection(each, of_scalable, own) for each in (*type.inputs, *type.outputs))
        return next(filter(None, reasons), None)
    if isinstance(type, TensorType | UnrankedTensorType):
        return f"{type} is a tensor, and only memrefs have an address"
    if isinstance(type, MemRefType) and layout_of(type) is None:
        return f"{type} has no strides"
    if isinstance(type, MemRefType | UnrankedMemRefType):
        type = type.element_type
        if is_scalable(type):
            return f"its element, {type}, is scalable"
    if isinstance(type, VectorType):
        if is_scalable(type) and (reason := of_scalable(type)):
            return reason
        if prod(type.get_shape()) > MAX_ELEMENTS:
            return f"{type} has more than {MAX_ELEMENTS} elements"
        if type.get_num_dims() > _MAX_RANK:
            return f"{type} has more than {_MAX_RANK} dimensions"
        type = type.element_type
    if isinstance(type, IntegerType):
        return None if 1 <= type.bitwidth <= 64 else f"{type} is not from 1 to 64 bits wide"
    is_known = isinstance(type, IndexType) or type in LAYOUTS or type.name in own
    return None if is_known else f"it has no values of {type}"
