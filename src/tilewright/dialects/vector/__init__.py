"""The `vector` dialect."""

from xdsl.dialects import vector
from xdsl.dialects.vector import (
    BroadcastOp,
    ExtractOp,
    InsertOp,
    ShuffleOp,
    TransferReadOp,
    TransferWriteOp,
)

from tilewright.dialects.registry import extended
from tilewright.dialects.vector.contraction import ContractionOp, IteratorTypeAttr
from tilewright.dialects.vector.memory import LoadOp, StoreOp
from tilewright.dialects.vector.reshaping import BitcastOp, TransposeOp

__all__ = [
    "DIALECT",
    "BitcastOp",
    "BroadcastOp",
    "ContractionOp",
    "ExtractOp",
    "InsertOp",
    "LoadOp",
    "ShuffleOp",
    "StoreOp",
    "TransferReadOp",
    "TransferWriteOp",
    "TransposeOp",
]

DIALECT = extended(
    vector.Vector, [BitcastOp, ContractionOp, LoadOp, StoreOp, TransposeOp], [IteratorTypeAttr]
)
