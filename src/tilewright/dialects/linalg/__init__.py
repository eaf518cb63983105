"""The `linalg` dialect. All but `pack`, `unpack` and `softmax` are a `StructuredOp`."""

from xdsl.ir import Dialect

from tilewright.dialects.linalg import attributes, by_axes, generic, named, packing
from tilewright.dialects.linalg.attributes import IteratorType
from tilewright.dialects.linalg.generic import GenericOp
from tilewright.dialects.linalg.packing import PackOp, UnpackOp
from tilewright.dialects.linalg.softmax import SoftmaxOp
from tilewright.dialects.linalg.structured import DestinationOp, IndexOp, StructuredOp, YieldOp

__all__ = [
    "DIALECT",
    "DestinationOp",
    "GenericOp",
    "IndexOp",
    "IteratorType",
    "PackOp",
    "SoftmaxOp",
    "StructuredOp",
    "UnpackOp",
    "YieldOp",
]

DIALECT = Dialect(
    "linalg",
    [IndexOp, SoftmaxOp, YieldOp, *packing.OPS, *generic.OPS, *named.OPS, *by_axes.OPS],
    attributes.ATTRIBUTES,
)
