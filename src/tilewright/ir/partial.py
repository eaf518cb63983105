"""Ops, types and attributes of which MLIR has more forms than we define.

Where unregistered ones are allowed, a form that fails our checks may well be valid. It is then
carried along as unregistered, if it is an op in the generic form, a type or an attribute.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import UnregisteredOp
from xdsl.ir import Operation, Region
from xdsl.irdl import IRDLOperation

from tilewright.ir.verification import is_valid_alone

_PREFIXES = (
    *("bufferization.", "linalg.", "transform."),
    *("llvm.cconv", "llvm.func", "llvm.inline_asm", "llvm.linkage"),
    *("nvgpu.mbarrier.", "nvgpu.tma.", "nvgpu.warpgroup."),
    *("nvvm.bar", "nvvm.cp.async.bulk.", "nvvm.fence.", "nvvm.setmaxregister", "nvvm.wgmma."),
)


def is_partly_defined(name: str) -> bool:
    return name.startswith(_PREFIXES)


def registered_if_valid(op: UnregisteredOp, op_type: type[IRDLOperation]) -> Operation:
    """`op` is in no block yet. If an `op_type` of the same parts is valid, that takes its place."""
    attributes = {name: each for name, each in op.attributes.items() if name != "op_name__"}
    # The generic form may also give a property among the attributes.
    inherent = attributes.keys() & op_type.get_irdl_definition().properties.keys()
    properties = {name: attributes.pop(name) for name in sorted(inherent)} | op.properties
    registered = op_type.create(
        operands=op.operands,
        result_types=op.result_types,
        properties=properties,
        attributes=attributes,
        location=op.location,
        successors=op.successors,
        regions=_take_regions(op),
    )
    if is_valid_alone(registered):
        op.drop_all_references()
        return registered
    for region in _take_regions(registered):
        op.add_region(region)
    registered.drop_all_references()
    return op


def _take_regions(op: Operation) -> Sequence[Region]:
    return [op.detach_region(region) for region in op.regions]
