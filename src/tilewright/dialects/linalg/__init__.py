"""The `linalg` dialect. All but `pack`, `unpack` and `softmax` are a `StructuredOp`."""

from xdsl.ir import Dialect

from tilewright.dialects.linalg import attributes, by_axes, generic, named
from tilewright.dialects.linalg.attributes import IteratorType
from tilewright.dialects.linalg.generic import GenericOp
from tilewright.dialects.linalg.structured import DestinationOp, IndexOp, StructuredOp, YieldOp

__all__ = [
    "DIALECT",
    "DestinationOp",
    "GenericOp",
    "IndexOp",
    "IteratorType",
    "StructuredOp",
    "YieldOp",
]

DIALECT = Dialect(
    "linalg",
    [IndexOp, YieldOp, *generic.OPS, *named.OPS, *by_axes.OPS],
    attributes.ATTRIBUTES,
)
