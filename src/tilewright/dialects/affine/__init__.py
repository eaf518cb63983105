"""The `affine` dialect."""

from xdsl.ir import Dialect

from tilewright.dialects.affine import control, dma, indices, memory
from tilewright.dialects.affine.control import ForOp, IfOp, ParallelOp, YieldOp
from tilewright.dialects.affine.indices import (
    ApplyOp,
    DelinearizeIndexOp,
    LinearizeIndexOp,
    MaxOp,
    MinOp,
)
from tilewright.dialects.affine.memory import (
    LoadOp,
    PrefetchOp,
    StoreOp,
    VectorLoadOp,
    VectorStoreOp,
)
from tilewright.dialects.affine.roles import Role, Roles

__all__ = [
    "DIALECT",
    "ApplyOp",
    "DelinearizeIndexOp",
    "ForOp",
    "IfOp",
    "LinearizeIndexOp",
    "LoadOp",
    "MaxOp",
    "MinOp",
    "ParallelOp",
    "PrefetchOp",
    "Role",
    "Roles",
    "StoreOp",
    "VectorLoadOp",
    "VectorStoreOp",
    "YieldOp",
]

DIALECT = Dialect("affine", [*control.OPS, *dma.OPS, *indices.OPS, *memory.OPS])
