"""Folds that the type of a memref or tensor decides."""

from xdsl.ir import Operation

from tilewright.dialects.arith import constant_int
from tilewright.ir.types import INDEX, shape_of
from tilewright.transforms.generic.canonicalize.folding import Fold, Folded, constant, same_type


def _static_size(op: Operation) -> Folded:
    shape, axis = shape_of(op.operands[0].type), constant_int(op.operands[1])
    if axis is None or not 0 <= axis < len(shape) or shape[axis] < 0:
        return None
    return constant([shape[axis]], INDEX)


FOLDS: dict[str, Fold] = {
    "memref.cast": same_type,
    "memref.dim": _static_size,
    "tensor.cast": same_type,
    "tensor.dim": _static_size,
}
