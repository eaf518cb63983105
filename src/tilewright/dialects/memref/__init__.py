"""The `memref` dialect."""

from xdsl.ir import Dialect

from tilewright.dialects.common.shaped import Mixed, mixed
from tilewright.dialects.memref import access, allocation, dma, metadata, reshaping, slices
from tilewright.dialects.memref.access import (
    ATOMIC_KINDS,
    AtomicRMWOp,
    AtomicYieldOp,
    CopyOp,
    GenericAtomicRMWOp,
    LoadOp,
    PrefetchOp,
    StoreOp,
)
from tilewright.dialects.memref.allocation import (
    AllocaOp,
    AllocaScopeOp,
    AllocaScopeReturnOp,
    AllocOp,
    DeallocOp,
    GetGlobalOp,
    GlobalOp,
    ReallocOp,
)
from tilewright.dialects.memref.metadata import (
    AssumeAlignmentOp,
    DimOp,
    ExtractAlignedPointerAsIndexOp,
    ExtractStridedMetadataOp,
    RankOp,
)
from tilewright.dialects.memref.reshaping import (
    CastOp,
    CollapseShapeOp,
    ExpandShapeOp,
    MemorySpaceCastOp,
    ReshapeOp,
    TransposeOp,
    ViewOp,
)
from tilewright.dialects.memref.slices import ReinterpretCastOp, SubviewOp
from tilewright.ir.layouts import Layout, has_unit_last_stride, layout_of, memref_type

__all__ = [
    "ATOMIC_KINDS",
    "DIALECT",
    "AllocOp",
    "AllocaOp",
    "AllocaScopeOp",
    "AllocaScopeReturnOp",
    "AssumeAlignmentOp",
    "AtomicRMWOp",
    "AtomicYieldOp",
    "CastOp",
    "CollapseShapeOp",
    "CopyOp",
    "DeallocOp",
    "DimOp",
    "ExpandShapeOp",
    "ExtractAlignedPointerAsIndexOp",
    "ExtractStridedMetadataOp",
    "GenericAtomicRMWOp",
    "GetGlobalOp",
    "GlobalOp",
    "Layout",
    "LoadOp",
    "MemorySpaceCastOp",
    "Mixed",
    "PrefetchOp",
    "RankOp",
    "ReallocOp",
    "ReinterpretCastOp",
    "ReshapeOp",
    "StoreOp",
    "SubviewOp",
    "TransposeOp",
    "ViewOp",
    "has_unit_last_stride",
    "layout_of",
    "memref_type",
    "mixed",
]

DIALECT = Dialect(
    "memref", [*access.OPS, *allocation.OPS, *dma.OPS, *metadata.OPS, *reshaping.OPS, *slices.OPS]
)
